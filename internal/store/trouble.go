package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store/sorted"
)

const maxRotten = 1024 // segments remembered for Conditions

// trouble is what has gone wrong with a store, and since when.
type trouble struct {
	failed atomic.Pointer[failure]

	mu      sync.Mutex
	rotten  map[segment.ID]time.Time
	missing map[uint32]time.Time
	lost    time.Time
}

type failure struct {
	err   error
	since time.Time
}

// failure returns the error that stopped the store, if one has.
func (t *trouble) failure() error {
	if f := t.failed.Load(); f != nil {
		return f.err
	}
	return nil
}

func (t *trouble) fail(err error) (first bool) {
	return t.failed.CompareAndSwap(nil, &failure{err, time.Now()})
}

func (t *trouble) reset() { *t = trouble{} }

// Failed reports whether the store has stopped taking writes. It takes no lock.
func (s *Store) Failed() bool { return s.trouble.failure() != nil }

// check stops the store if err is not nil, and returns why it is stopped.
func (s *Store) check(err error) error {
	if err == nil {
		return nil
	}
	if s.trouble.fail(fmt.Errorf("%w: %w", segment.ErrFailed, err)) {
		s.logger.Error("the store has stopped taking writes", "dir", s.dir, "error", err)
	}
	return s.trouble.failure()
}

// indexError passes on an error from the index. A corrupt index stops the
// store, and is discarded so that the next Open rebuilds it.
func (s *Store) indexError(err error) error {
	if !errors.Is(err, sorted.ErrCorrupt) {
		return err
	}
	return s.check(errors.Join(fmt.Errorf("%w; a restart rebuilds it", err), s.index.Abandon()))
}

func (s *Store) noteRot(id segment.ID, at address) {
	t := &s.trouble
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.rotten[id]; known || len(t.rotten) == maxRotten {
		return
	}
	if t.rotten == nil {
		t.rotten = map[segment.ID]time.Time{}
	}
	t.rotten[id] = time.Now()
	s.logger.Error("a segment has a damaged record", "segment", id, "file", s.dataPath(at.file()), "offset", at.offset())
}

func (t *trouble) clearRot(id segment.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.rotten, id)
}

func (t *trouble) noteMissing(file uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.missing == nil {
		t.missing = map[uint32]time.Time{}
	}
	t.missing[file] = time.Now()
}

func (t *trouble) clearMissing(file uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.missing, file)
}

func (t *trouble) noteLoss() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lost = time.Now()
}

// Conditions reports what is wrong with the store now.
func (s *Store) Conditions() []health.Condition {
	var all []health.Condition
	add := func(code string, since time.Time, problem, advice string) {
		all = append(all, health.Condition{Code: code, Severity: health.Critical, Subject: "store " + s.dir, Since: since, Problem: problem, Advice: advice})
	}
	t := &s.trouble
	if f := t.failed.Load(); f != nil {
		add(health.StoreFailed, f.since, f.err.Error(), "Check the disk, then restart the node.")
	}
	if since := s.space.fullSince.Load(); since != nil {
		add(health.DiskFull, *since, fmt.Sprintf("the disk is full (the store uses %d MiB), so new messages are not accepted", s.space.used.Load()>>20),
			"Consume or delete a backlog, free space on the disk, or raise --max-disk. Publishing resumes by itself.")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.lost.IsZero() {
		add(health.StoreDamaged, t.lost, "some records are unreadable, so the store cannot vouch for the segments that it held then",
			"Check the disk, and replace this store with an empty one or a backup.")
	}
	if len(t.missing) > 0 {
		file, since := earliest(t.missing)
		add(health.StoreFileMissing, since, fmt.Sprintf("data files are missing: %d, among them %s", len(t.missing), s.dataPath(file)),
			"Put the files back and restart the node, or restore their segments from another copy.")
	}
	if len(t.rotten) > 0 {
		id, since := earliest(t.rotten)
		add(health.StoreRot, since, fmt.Sprintf("segments with damaged records: %d, among them %s", len(t.rotten), id),
			"Check the disk. Those records can be read only from another copy.")
	}
	return all
}

func earliest[K comparable](m map[K]time.Time) (key K, since time.Time) {
	for k, t := range m {
		if since.IsZero() || t.Before(since) {
			key, since = k, t
		}
	}
	return key, since
}
