package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store/sorted"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// MinBytes is the lowest Options.MaxBytes.
const MinBytes = 1 << 20

// ErrInUse is returned by Open when another store has the directory open.
var ErrInUse = errors.New("the directory is in use by another process")

var errClosed = fmt.Errorf("%w: it is closed", segment.ErrFailed)

// Options configure a store.
type Options struct {
	// Dir is the store's directory. It is created if it is missing.
	Dir string
	// FS is the file system; nil means the real disk.
	FS vfs.FS
	// MaxBytes caps the store's use of the disk; 0 means the whole disk.
	MaxBytes int64
	// Logger may be nil.
	Logger *slog.Logger
	// Timed, if set, hears of each write and how long it took to sync.
	Timed func(bytes int, took time.Duration)
}

// tuning holds the sizes that trade start-up time and memory against work.
type tuning struct {
	fileSize        int64  // at most; a small disk gets smaller files
	checkpointBytes int64  // written between checkpoints
	checkpointWork  uint64 // records and segment loads between checkpoints
	collectRate     int    // bytes copied per second while space is not short
}

var defaultTuning = tuning{fileSize: 64 << 20, checkpointBytes: 128 << 20, checkpointWork: 256 << 10, collectRate: 64 << 20}

// Store keeps segments in one directory. It is safe for concurrent use.
type Store struct {
	fs      vfs.FS
	dir     string
	id      segment.StoreID
	seed    seed
	tuning  tuning
	logger  *slog.Logger
	lock    io.Closer
	index   *sorted.Table
	space   space
	trouble trouble
	blocks  blockCache
	marks   bookmarks
	timed   func(int, time.Duration)

	queueMu sync.Mutex
	queue   []request
	closed  bool
	wake    chan struct{}

	// Changed by the writer under mu.
	mu       sync.RWMutex
	segments map[segment.ID]*segmentState
	files    fileList

	// The writer's own.
	writer
	checkpoints
	logs     map[segment.LogID]*logState
	controls []control
	erasing  bool   // the drops under way are for Erase
	work     uint64 // records applied and segments loaded; a clock for the cache

	loss   loss          // fixed by Open
	synced atomic.Uint64 // the address below which everything is on disk

	// Counts of what a read may race with.
	drops, retirements atomic.Uint64

	collecting             sync.Mutex
	wakeCollect, wakeMerge chan struct{}
	stopChores             context.CancelFunc
	chores, pipeline       sync.WaitGroup
	closeOnce              func() error
}

// Open opens or creates a store, and recovers it from any crash.
func Open(o Options) (*Store, error) { return open(o, defaultTuning) }

func open(o Options, t tuning) (*Store, error) {
	if o.Dir == "" {
		return nil, errors.New("open store: no directory given")
	}
	s := &Store{
		fs: cmp.Or[vfs.FS](o.FS, vfs.Disk{}), dir: o.Dir, tuning: t, timed: o.Timed,
		logger:   cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		segments: map[segment.ID]*segmentState{}, logs: map[segment.LogID]*logState{},
		wake: make(chan struct{}, 1), wakeCollect: make(chan struct{}, 1), wakeMerge: make(chan struct{}, 1),
	}
	if err := s.load(o.MaxBytes); err != nil {
		if vfs.IsFull(err) {
			err = fmt.Errorf("%w: %w", segment.ErrFull, err)
		}
		return nil, fmt.Errorf("open store %s: %w", o.Dir, errors.Join(err, s.closeFiles()))
	}
	s.closeOnce = sync.OnceValue(s.shutDown)
	var ctx context.Context
	ctx, s.stopChores = context.WithCancel(context.Background())
	s.batches, s.spare, s.checkpointDone = make(chan *batch), make(chan *batch, 2), make(chan *checkpoint, 1)
	s.batch = &batch{number: 1}
	s.pipeline.Go(s.runWriter)
	s.pipeline.Go(s.runSyncer)
	s.chores.Go(func() { s.runMerges(ctx) })
	s.chores.Go(func() { s.runCollector(ctx) })
	alarm.Wake(s.wakeMerge)
	alarm.Wake(s.wakeCollect)
	return s, nil
}

func (s *Store) load(maxBytes int64) (err error) {
	if maxBytes != 0 && maxBytes < MinBytes {
		return fmt.Errorf("a disk limit of %d bytes is below the minimum of %d", maxBytes, MinBytes)
	}
	if err := s.fs.MkdirAll(s.dir); err != nil {
		return err
	}
	if s.lock, err = s.fs.Lock(s.path("lock")); errors.Is(err, vfs.ErrLocked) {
		return ErrInUse
	} else if err != nil {
		return err
	}
	if err := s.identify(); err != nil {
		return err
	}
	if err := s.openSpace(maxBytes); err != nil {
		return err
	}
	if err := s.recover(); err != nil {
		return err
	}
	s.measure()
	return nil
}

// Close answers the requests already made, writes a checkpoint and releases
// the directory. Later requests get segment.ErrFailed.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) shutDown() error {
	s.stopChores()
	s.chores.Wait()
	s.queueMu.Lock()
	s.closed = true
	s.queueMu.Unlock()
	alarm.Wake(s.wake)
	s.pipeline.Wait()
	err := s.trouble.failure()
	s.trouble.fail(errClosed)
	return errors.Join(err, s.closeFiles())
}

func (s *Store) closeFiles() (err error) {
	if s.index != nil {
		s.index.Close()
	}
	for _, c := range []io.Closer{s.active, s.space.reserve.file, s.lock} {
		if c != nil {
			err = errors.Join(err, c.Close())
		}
	}
	return err
}

// ID returns the random identity of the store's directory.
func (s *Store) ID() segment.StoreID { return s.id }

// Append queues a record, and later tells acker the outcome; with an error,
// end is the record's position. It never blocks, and calls back from another
// goroutine with no lock held. It keeps the body by reference until then, so
// the caller bounds the bytes in flight. A position that the store already
// holds is acked without being written again.
func (s *Store) Append(a segment.Append, acker segment.Acker) {
	if !s.enqueue(&request{append: a, acker: acker}) {
		id, position := a.Segment, a.Record.Position
		go acker.Acked(s.id, id, position, errClosed)
	}
}

// Fence durably refuses later appends, other than copies, to every segment of
// id.Log whose epoch is below epoch, and then reports on id. It is queued
// behind earlier appends and calls back as Append does. A fence lower than one
// already there answers segment.ErrFenced.
func (s *Store) Fence(id segment.ID, epoch uint32, done func(segment.Fenced, error)) {
	var fenced segment.Fenced
	s.submit(func() (err error) {
		fenced, err = s.fence(id, epoch)
		return err
	}, func(err error) {
		if err != nil {
			fenced = segment.Fenced{}
		}
		done(fenced, err)
	})
}

// Drop durably forgets segments. Their space comes back through collection.
// Fences stay, and a segment may be appended again from its first position.
func (s *Store) Drop(ids ...segment.ID) error {
	return s.call(func() error { return s.drop(ids) })
}

// DropLog durably forgets the segments and the fence of a deleted log.
func (s *Store) DropLog(log segment.LogID) error {
	return s.call(func() error { return s.dropLog(log) })
}

// Held describes a store's copy of a segment.
type Held struct {
	ID segment.ID
	// First and End bound its positions; End is excluded.
	First, End uint64
	// Bytes is the size of its records' bodies.
	Bytes int64
}

// Segments lists what the store holds once earlier requests are synced, in
// order of log, epoch and counter.
func (s *Store) Segments() ([]Held, error) { return s.list(nil) }

// SegmentsOf is Segments for one log.
func (s *Store) SegmentsOf(log segment.LogID) ([]Held, error) { return s.list(&log) }

func (s *Store) list(only *segment.LogID) ([]Held, error) {
	from, depth := key{space: spaceSegment}, 0
	if only != nil {
		from.a, depth = uint64(*only), 1
	}
	var c *sorted.Cursor
	recent := map[segment.ID]summary{}
	err := s.call(func() error {
		c = s.index.Cursor()
		for id, st := range s.segments {
			if st.changed >= s.indexed.at && (only == nil || id.Log == *only) {
				recent[id] = st.summary
			}
		}
		return nil
	})
	if c == nil {
		return nil, err
	}
	var held []Held
	add := func(id segment.ID, m summary) {
		if m.end > 0 {
			held = append(held, Held{id, m.first, m.end, m.bytes})
		}
	}
	each(c, from, depth, func(k key, value []byte) bool {
		if _, ok := recent[k.segment()]; !ok {
			add(k.segment(), parseSummary(value))
		}
		return true
	})
	if err = cmp.Or(err, s.indexError(c.Close())); err != nil {
		return nil, err
	}
	for id, m := range recent {
		add(id, m)
	}
	slices.SortFunc(held, func(a, b Held) int { return compareIDs(a.ID, b.ID) })
	return held, nil
}
