package tier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
)

const (
	// A request is given up after silence, and the time that its data takes at slowestRate.
	silence     = 10 * time.Second
	slowestRate = 64 << 10
	// patience is how long requests wait for a server to come back. In a longer outage
	// each is tried at most once, so that nothing piles up behind it.
	patience = 15 * time.Second
	// A server that has just started may briefly deny what it has, so an answer that
	// should be final is asked for finalTries times.
	finalTries = 3
	minPause   = 20 * time.Millisecond
	maxPause   = 500 * time.Millisecond
	// probeEvery is how long the outcome of a failed probe stands.
	probeEvery = time.Second
)

var errSilent = errors.New("the server does not answer")

// site is a place, with what this node has lately seen of its server.
type site struct {
	place log.Place
	// folder is the start of this cluster's keys.
	folder   string
	bucket   bucket.Bucket
	patience time.Duration

	mu     sync.Mutex
	outage trouble
	// works says that a probe succeeded, and that nothing has failed since.
	works bool
}

// trouble is a run of failures, or zero.
type trouble struct {
	since, last time.Time
	err         error
}

// note adds an outcome. A success or a long pause ends the run.
func (t *trouble) note(err error) {
	now := time.Now()
	if err == nil {
		*t = trouble{}
		return
	}
	if !t.current() {
		t.since = now
	}
	t.last, t.err = now, err
}

func (t *trouble) current() bool { return t.err != nil && time.Since(t.last) < time.Minute }

func (s *Service) site(place log.Place) (*site, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.sites[place]; known != nil {
		return known, nil
	}
	b, err := s.o.Open(place.Endpoint, place.Region, place.Bucket)
	if err != nil {
		return nil, err
	}
	at := &site{place: place, folder: path.Join(place.Prefix, "longhaul-"+s.o.Cluster) + "/", bucket: b, patience: s.patience}
	s.sites[place] = at
	return at, nil
}

func isDamage(err error) bool {
	return errors.Is(err, errCorrupt) || errors.Is(err, bucket.ErrNoObject) || errors.Is(err, bucket.ErrShort)
}

// request is one attempt at something. It calls expect whenever it has made
// progress, with the bytes that its next step moves.
type request func(ctx context.Context, expect func(bytes int64)) error

// try makes one attempt, and returns for how long the server has been failing.
func (s *site) try(ctx context.Context, r request) (time.Duration, error) {
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(silence, func() { cancel(errSilent) })
	defer watchdog.Stop()
	err := r(attempt, func(bytes int64) { watchdog.Reset(silence + time.Duration(bytes/slowestRate)*time.Second) })
	if err != nil && attempt.Err() != nil {
		err = context.Cause(attempt)
	}
	if ctx.Err() != nil || isDamage(err) {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.works = s.works && err == nil
	s.outage.note(err)
	return s.outage.last.Sub(s.outage.since), err
}

// retry repeats a request through a short outage.
func (s *site) retry(ctx context.Context, r request) error {
	if err := s.knownDown(); err != nil {
		return err
	}
	var firstFailure time.Time
	for tries, pause := 1, minPause; ; tries, pause = tries+1, min(2*pause, maxPause) {
		outage, err := s.try(ctx, r)
		if tries == 1 {
			firstFailure = time.Now()
		}
		final := isDamage(err) || errors.Is(err, bucket.ErrNoBucket) || errors.Is(err, bucket.ErrRefused)
		if err == nil || final && tries >= finalTries || max(outage, time.Since(firstFailure)) >= s.patience {
			return err
		}
		if !alarm.Sleep(ctx, pause) {
			return err
		}
	}
}

// knownDown returns the last failure of a long outage while that is fresh. Otherwise
// work that goes over all topics would wait for a silent server once for each.
func (s *site) knownDown() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o := s.outage; o.last.Sub(o.since) >= patience && time.Since(o.last) < probeEvery {
		return o.err
	}
	return nil
}

// send is retry for a request of one step.
func (s *site) send(ctx context.Context, bytes int, step func(context.Context) error) error {
	return s.retry(ctx, func(ctx context.Context, expect func(int64)) error {
		expect(int64(bytes))
		return step(ctx)
	})
}

// probe finds out whether the bucket is there for this node, unless that is known.
// So a wrong bucket or a long outage leaves no records, and costs few requests.
func (s *site) probe(ctx context.Context) error {
	s.mu.Lock()
	works, outage := s.works, s.outage
	s.mu.Unlock()
	if works {
		return nil
	} else if s.patience > 0 && time.Since(outage.last) < probeEvery {
		return outage.err
	}
	_, err := s.try(ctx, func(ctx context.Context, _ func(int64)) error {
		return s.bucket.List(ctx, s.folder+"-", func(string, int64) bool { return false })
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.works = err == nil
	return err
}

func (s *site) readIndex(ctx context.Context, of *log.Segment) (blocks []block, err error) {
	err = s.send(ctx, int(of.Object.IndexBytes), func(ctx context.Context) error {
		body, err := s.bucket.Get(ctx, of.Object.Key, of.Object.Index, of.Object.IndexBytes)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }() // The checksum speaks for what was read.
		data := make([]byte, of.Object.IndexBytes)
		if _, err = io.ReadFull(body, data); err == nil {
			blocks, err = decodeIndex(data, of)
		}
		return err
	})
	return blocks, s.describe(of, err)
}

// readBlocks gives take each of some consecutive blocks as it arrives. After a
// failure it goes on from the first that is missing.
func (s *site) readBlocks(ctx context.Context, of *log.Segment, blocks []block, take func([]segment.Record)) error {
	for len(blocks) > 0 {
		left := len(blocks)
		err := s.retry(ctx, func(ctx context.Context, expect func(int64)) error {
			last := &blocks[len(blocks)-1]
			body, err := s.bucket.Get(ctx, of.Object.Key, blocks[0].start, last.start+last.bytes-blocks[0].start)
			if err != nil {
				return err
			}
			defer func() { _ = body.Close() }() // The checksums speak for what was read.
			for ; len(blocks) > 0; blocks = blocks[1:] {
				expect(blocks[0].bytes)
				// Each block has its own memory, which readers may keep.
				data := make([]byte, blocks[0].bytes)
				if _, err := io.ReadFull(body, data); err != nil {
					return err
				}
				records, err := blocks[0].decode(data)
				if err != nil {
					return err
				}
				take(records)
			}
			return nil
		})
		if err != nil && len(blocks) == left {
			return s.describe(of, err)
		}
	}
	return nil
}

func (s *site) describe(of *log.Segment, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read s3://%s/%s: %w", s.place.Bucket, of.Object.Key, err)
}
