package tier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// pollEvery is the pace at which a request waits for a seal and a checkpoint.
	pollEvery = 20 * time.Millisecond
	// A move that fails is tried again after half as long as it has been failing.
	minRetry = time.Second
	maxRetry = 15 * time.Second
)

// Why Offload refuses.
var (
	ErrRunning  = errors.New("an offload of the topic is already running")
	ErrNoBucket = errors.New("the topic has no bucket to move segments to: set --cold-to s3://BUCKET on its namespace")
)

// State is how far a request has got, in Pulsar's words.
type State string

// The states.
const (
	NotRun    State = "NOT_RUN"
	Running   State = "RUNNING"
	Succeeded State = "SUCCESS"
	Failed    State = "ERROR"
)

// Status describes the last request since a topic was loaded.
type Status struct {
	State State
	// Err is why it failed.
	Err string
	// FirstHot is the offset below which all is in S3.
	FirstHot uint64
}

// job is a topic's entry. The service's lock guards it.
type job struct {
	topic *topic.Topic
	// active says that it is queued, has a worker, or waits to be queued again.
	active  bool
	trouble trouble
	// status is that of the request to move all below an offset.
	status Status
	below  uint64
	// unwatch stops waiting for the topic to close.
	unwatch func() bool
}

// Due implements topic.Archive.
func (s *Service) Due(t *topic.Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.activate(t)
}

// Offload starts to move every segment that has an entry below an offset, whatever
// its age. The open segment is sealed if it has one.
func (s *Service) Offload(t *topic.Topic, below uint64) error {
	if !t.HasBucket() {
		return ErrNoBucket
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.activate(t)
	if j.status.State == Running {
		return ErrRunning
	}
	j.status, j.below = Status{State: Running}, min(below, t.Written())
	return nil
}

// Status describes the last Offload of a topic.
func (s *Service) Status(t *topic.Topic) Status {
	status := Status{State: NotRun}
	s.mu.Lock()
	if j := s.jobs[t]; j != nil {
		status = j.status
	}
	s.mu.Unlock()
	status.FirstHot = t.Tiers().ColdEnd
	return status
}

func (s *Service) activate(t *topic.Topic) *job {
	j := s.jobs[t]
	if j == nil {
		j = &job{topic: t, status: Status{State: NotRun}}
		j.unwatch = context.AfterFunc(t.Context(), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.jobs, t)
		})
		s.jobs[t] = j
	}
	if !j.active {
		j.active = true
		s.enqueue(j)
	}
	return j
}

func (s *Service) enqueue(j *job) {
	s.queue.Push(j)
	s.work.Signal()
}

// serveJobs gives topics turns of one object each, until the service ends.
func (s *Service) serveJobs() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.life.Err() == nil {
		if s.queue.Len() == 0 {
			s.queue.Trim()
			s.work.Wait()
			continue
		}
		j := s.queue.Pop()
		below := j.below
		s.mu.Unlock()
		worked, err := s.turn(j.topic, below)
		reached := j.topic.Tiers().ColdEnd
		s.mu.Lock()
		if j.topic.Context().Err() == nil && s.life.Err() == nil {
			s.settle(j, worked, reached, err)
		}
	}
}

// turn does the next piece of a topic's work, and reports whether there was any.
func (s *Service) turn(t *topic.Topic, below uint64) (worked bool, err error) {
	due := t.Cool(time.Now(), below)
	if !due.Any() {
		return false, nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	sealed, err := s.step(ctx, t.Tip().ID.Log, due)
	t.Refresh(sealed)
	if err != nil && due.MoveBelow > 0 {
		err = fmt.Errorf("%s: %w", due.To, err)
	}
	return true, err
}

// settle decides what follows a turn, after which all below reached is in S3.
func (s *Service) settle(j *job, worked bool, reached uint64, err error) {
	if err != nil && j.trouble.err == nil {
		s.o.Logger.Debug("cannot move cold segments to S3; they stay on the stores", "topic", j.topic.Name(), "error", err)
	}
	j.trouble.note(err)
	switch {
	case j.status.State != Running:
	case reached >= j.below:
		j.status, j.below = Status{State: Succeeded}, 0
	case err != nil:
		j.status, j.below = Status{State: Failed, Err: err.Error()}, 0
	case !j.topic.HasBucket():
		j.status, j.below = Status{State: Failed, Err: ErrNoBucket.Error()}, 0
	}
	pause := pollEvery
	switch {
	case err != nil:
		pause = min(max(time.Since(j.trouble.since)/2, minRetry), maxRetry)
	case worked, j.status.State == Running:
	default:
		if j.active = false; j.status.State == NotRun {
			j.unwatch()
			delete(s.jobs, j.topic)
		}
		return
	}
	time.AfterFunc(pause, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.enqueue(j)
	})
}
