package perf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

const (
	// parallelRequests bounds the lookups and registrations under way.
	parallelRequests = 256
	// Retries stay frequent, since their spacing is the error in a timed failover.
	shortestBackoff = 2 * time.Millisecond
	longestBackoff  = 25 * time.Millisecond
	watchInterval   = 100 * time.Millisecond
	// grace is how long a run that is over waits for the last answers.
	grace = 3 * time.Second
)

// ErrInterrupted is returned when the context ends a run before its limit does.
var ErrInterrupted = errors.New("interrupted")

// run is one call of Produce or Consume.
type run struct {
	Options
	hosts  []string
	topics []names.Topic
	lanes  []*lane
	epoch  time.Time
	// began is when the load started. The writers start after it is set.
	began time.Duration

	// ctx ends with the run, and tasks holds every goroutine that it ends.
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup
	turns  chan struct{} // holds a token per request under way

	ids, hostTurn atomic.Uint64
	prepared      atomic.Int64 // steps of preparation that are done
	started       atomic.Bool  // preparation is over
	stopping      atomic.Bool  // no new message is to be sent or counted
	trouble       atomic.Pointer[error]
}

func newRun(options Options) (*run, error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	r := &run{Options: options, epoch: time.Now(), turns: make(chan struct{}, parallelRequests)}
	var err error
	if r.hosts, err = reach.Addresses(r.ServiceURL); err != nil {
		return nil, invalid("%v", err)
	}
	if r.topics, err = r.TopicNames(); err != nil {
		return nil, err
	}
	for i := range r.Connections {
		r.lanes = append(r.lanes, &lane{run: r, index: i, wake: make(chan struct{}, 1), conns: map[reach.Route]*conn{}, latency: NewHistogram()})
	}
	return r, nil
}

func (r *run) now() time.Duration { return time.Since(r.epoch) }

// fail ends the run, unless err is nil. The first error is the one reported.
func (r *run) fail(err error) {
	if err != nil {
		r.cancel(err)
	}
}

// noteTrouble keeps an error that is being retried, to explain a timeout.
func (r *run) noteTrouble(err error) { r.trouble.Store(&err) }

func (r *run) stop() {
	r.stopping.Store(true)
	for _, l := range r.lanes {
		l.wakeWriter()
	}
}

func (r *run) sleep(d time.Duration) {
	alarm.Sleep(r.ctx, d)
}

// retry repeats a request about a topic until it works, fails for good, or the
// run ends. The pauses take turns too, which bounds the rate of all retries.
func (r *run) retry(topic names.Topic, attempt func() error) error {
	for backoff := shortestBackoff; r.ctx.Err() == nil; backoff = min(2*backoff, longestBackoff) {
		r.turns <- struct{}{}
		err := attempt()
		if err == nil {
			<-r.turns
			return nil
		}
		err = fmt.Errorf("%s: %w", topic, err)
		if isFinal(err) {
			<-r.turns
			return err
		}
		r.noteTrouble(err)
		r.sleep(backoff)
		<-r.turns
	}
	return context.Cause(r.ctx)
}

// each runs step for 0 to n-1, several at a time. An error ends the run.
func (r *run) each(n int, step func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for i := 0; i < n && r.ctx.Err() == nil; i++ {
		group.Go(func() error {
			err := step(i)
			r.fail(err)
			r.prepared.Add(1)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(r.ctx)
}

// execute carries out the run. Cast gives each lane its role, once the lanes
// have their seats; it is told how many topics and partitions there are.
func (r *run) execute(ctx context.Context, cast func(l *lane, targets int) (role, error)) error {
	r.ctx, r.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	r.tasks.Go(func() { r.watch(ctx) })
	finished := errors.New("the run is over")
	r.fail(r.load(cast))
	r.cancel(finished)
	r.tasks.Wait()
	if err := context.Cause(r.ctx); !errors.Is(err, finished) {
		return err
	}
	if ctx.Err() != nil && (r.Count > 0 || r.Duration > 0) {
		return ErrInterrupted
	}
	return nil
}

func (r *run) load(cast func(l *lane, targets int) (role, error)) error {
	partitions := make([][]names.Topic, len(r.topics))
	if err := r.each(len(r.topics), func(i int) error {
		return r.retry(r.topics[i], func() (err error) {
			partitions[i], err = r.lanes[0].partitions(r.topics[i])
			return err
		})
	}); err != nil {
		return err
	}

	// Every target gets a seat, and so does every lane.
	targets := slices.Concat(partitions...)
	seats := make([]*seat, max(len(targets), len(r.lanes)))
	laneOf := func(i int) *lane { return r.lanes[i%len(r.lanes)] }
	for i := range seats {
		l := laneOf(i)
		seats[i] = &seat{index: len(l.seats), topic: targets[i%len(targets)]}
		l.seats = append(l.seats, seats[i])
	}
	for _, l := range r.lanes {
		role, err := cast(l, len(targets))
		if err != nil {
			return err
		}
		l.mu.Lock()
		l.role = role
		l.mu.Unlock()
	}
	if err := r.each(len(seats), func(i int) error { return laneOf(i).register(seats[i], "") }); err != nil {
		return err
	}

	if r.Begin != nil {
		r.Begin()
	}
	r.began = r.now()
	r.started.Store(true)
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, r.stop).Stop()
	}
	var writers sync.WaitGroup
	for _, l := range r.lanes {
		writers.Go(func() { r.fail(l.write()) })
	}
	writers.Wait()
	if r.End != nil {
		r.End()
	}

	left := make(chan struct{})
	r.tasks.Go(func() {
		defer close(left)
		_ = r.each(len(seats), func(i int) error { laneOf(i).leave(seats[i]); return nil })
	})
	select {
	case <-left:
	case <-time.After(grace):
	}
	return nil
}

// watch reports progress, and ends a run that makes none or is interrupted.
func (r *run) watch(caller context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	interrupted := caller.Done()
	var graceOver <-chan time.Time
	for mark, since := int64(0), r.now(); ; {
		select {
		case <-r.ctx.Done():
			return
		case <-graceOver:
			r.fail(ErrInterrupted)
		case <-interrupted:
			interrupted, graceOver = nil, time.After(grace)
			if r.stop(); !r.started.Load() {
				r.fail(ErrInterrupted)
			}
		case <-ticker.C:
		}
		messages, waiting := r.survey()
		if r.Progress != nil {
			r.Progress(messages)
		}
		if progress := messages + r.prepared.Load(); progress != mark || !waiting {
			mark, since = progress, r.now()
		} else if r.now()-since >= r.Timeout {
			err := fmt.Errorf("no progress for %v", r.Timeout)
			if cause := r.trouble.Load(); cause != nil {
				err = fmt.Errorf("%w; the last error was: %w", err, *cause)
			}
			r.fail(err)
		}
	}
}

// survey returns the messages so far, and whether the server owes anything.
func (r *run) survey() (messages int64, waiting bool) {
	if !r.started.Load() {
		return 0, true
	}
	for _, l := range r.lanes {
		l.mu.Lock()
		messages += l.total.Messages
		waiting = waiting || l.seated < len(l.seats) || l.role.waiting()
		l.mu.Unlock()
	}
	return messages, waiting
}

// result adds up the lanes of a run that has ended, timed from the given start.
func (r *run) result(from time.Duration) Result {
	var total Result
	var last, pause time.Duration
	latency := NewHistogram()
	for _, l := range r.lanes {
		total.Messages += l.total.Messages
		total.Bytes += l.total.Bytes
		total.Reconnects += l.total.Reconnects
		total.Repeated += l.total.Repeated
		last, pause = max(last, l.last), max(pause, l.longestPause)
		latency.Add(l.latency)
	}
	total.Latency, total.LongestPause = latency.Latency(), float64(pause.Microseconds())/1000
	total.SetElapsed(last - from)
	return total
}
