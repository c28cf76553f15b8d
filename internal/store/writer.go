package store

import (
	"errors"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	maxBatchSize    = 1 << maxBufferShift // unless one record is larger
	maxBatchAnswers = 64 << 10
	idleQueue       = 1024 // requests for which an idle store keeps memory
	tickInterval    = 500 * time.Millisecond
)

// request is an append, or a function to run on the writer goroutine.
type request struct {
	append segment.Append
	acker  segment.Acker
	run    func() error
	done   func(error)
}

// writer is the state of the goroutine that fills batches.
type writer struct {
	active    vfs.File
	allocated int64   // the size of active
	next      address // where the batch being filled will start
	written   int64   // bytes of all batches before it
	lastSize  int64   // of the batch before it
	unproven  bool    // no batch follows the last one with records
	complete  bool    // during replay: the current file was read to its end
	batch     *batch
	batches   chan *batch // to the syncer, which takes one when it is idle
	spare     chan *batch
	leaving   leaving
}

func (s *Store) enqueue(r *request) bool {
	s.queueMu.Lock()
	if s.closed {
		s.queueMu.Unlock()
		return false
	}
	s.queue = append(s.queue, *r)
	first := len(s.queue) == 1
	s.queueMu.Unlock()
	if first {
		alarm.Wake(s.wake)
	}
	return true
}

// submit calls run on the writer, and done once all that it saw or wrote is
// synced.
func (s *Store) submit(run func() error, done func(error)) {
	if !s.enqueue(&request{run: run, done: done}) {
		go done(errClosed)
	}
}

// call is submit that waits.
func (s *Store) call(run func() error) error {
	result := make(chan error, 1)
	s.submit(run, func(err error) { result <- err })
	return <-result
}

func (s *Store) runWriter() {
	defer close(s.batches)
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	var requests []request
	atLastTick := s.next
	for closed := false; !closed; {
		var syncer chan *batch
		if !s.batch.empty() {
			syncer = s.batches
			s.prepare()
		}
		select {
		case syncer <- s.batch:
			s.startBatch()
		case <-s.wake:
			s.queueMu.Lock()
			requests, s.queue, closed = s.queue, requests[:0], s.closed
			s.queueMu.Unlock()
			for i := range requests {
				s.serve(&requests[i])
			}
			clear(requests)
		case c := <-s.checkpointDone:
			s.finishCheckpoint(c)
		case <-ticker.C:
			if s.next == atLastTick {
				s.prove()
				requests = s.shed(requests)
			}
			atLastTick = s.next
			s.measure()
			s.blocks.expire()
		}
		s.publishUsage()
		s.considerCheckpoint()
	}
	s.prove()
	s.lastCheckpoint()
	s.flush()
}

// shed frees the queues that a burst has left large.
func (s *Store) shed(requests []request) []request {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	if len(s.queue) == 0 && cap(s.queue)+cap(requests) > idleQueue {
		s.queue, requests = nil, nil
	}
	return requests
}

func (s *Store) serve(r *request) {
	if len(s.batch.answers) >= maxBatchAnswers {
		s.flush()
	}
	s.considerCheckpoint()
	if r.run == nil {
		s.append(&r.append, r.acker)
		return
	}
	err := s.trouble.failure()
	if err == nil {
		err = r.run()
	}
	s.batch.then(r.done, err)
}

// prove follows the last batch with an empty one, which shows a later Open
// that the last was synced, whatever happens to its bytes.
func (s *Store) prove() {
	if s.unproven && s.batch.buf == nil && s.next.offset() < s.allocated {
		s.batch.reserve(vfs.Block, 0)
	}
}

// makeRoom makes sure that the batch, the file and the disk can take a record
// of up to size bytes, and returns the address that it will have.
func (s *Store) makeRoom(size int, c class) (address, error) {
	if !s.affords(size, c) {
		s.publishUsage()
		return 0, segment.ErrFull
	}
	need := batchSize(s.batch.recordBytes() + size)
	if s.batch.buf != nil && (need > maxBatchSize || s.next.offset()+need > s.tuning.fileSize) {
		s.flush()
		need = batchSize(size)
	}
	if s.next.offset() > 0 && s.next.offset()+need > s.tuning.fileSize {
		if err := s.roll(); err != nil {
			return 0, err
		}
	}
	if end := s.next.offset() + need; end > s.allocated {
		if err := s.extend(end, size, c); err != nil {
			return 0, err
		}
	}
	s.batch.reserve(need, min(s.lastSize, maxBatchSize))
	return s.next + address(len(s.batch.buf.b)), nil
}

// prepare tells the batch where it goes. The writer may not touch a batch once
// the syncer has it, so it notes here what it needs for the next.
func (s *Store) prepare() {
	b := s.batch
	b.file, b.header.at, b.allocated = s.active, s.next, s.allocated
	s.leaving = leaving{b.number, b.size(), b.recordBytes() > 0}
}

// leaving is what the writer remembers of the batch that it hands over.
type leaving struct {
	number  uint64
	size    int64
	records bool
}

func (s *Store) startBatch() {
	if size := s.leaving.size; size > 0 {
		s.next += address(size)
		s.written, s.lastSize, s.unproven = s.written+size, size, s.leaving.records
		s.mu.Lock()
		s.files.last().size = s.next.offset()
		s.mu.Unlock()
	}
	select {
	case s.batch = <-s.spare:
	default:
		s.batch = new(batch)
	}
	s.batch.number = s.leaving.number + 1
}

// flush hands the batch to the syncer, waiting until that is idle.
func (s *Store) flush() {
	if !s.batch.empty() {
		s.prepare()
		s.batches <- s.batch
		s.startBatch()
	}
}

// roll ends the active file and starts the next. The old one is complete and
// synced before the new one exists, so only the last file can have a torn tail.
func (s *Store) roll() error {
	s.flush()
	idle := make(chan error, 1)
	s.batch.then(func(err error) { idle <- err }, nil)
	s.flush()
	if err := <-idle; err != nil {
		return err
	}
	s.allocated = s.next.offset()
	if err := errors.Join(s.active.Truncate(s.allocated), s.active.Sync()); err != nil {
		return s.check(err)
	}
	var f vfs.File
	number := s.next.file() + 1
	err := s.space.reserve.spend(vfs.Block, func() (err error) {
		f, err = s.createData(number)
		return err
	})
	if err != nil {
		return s.allocationError(err)
	}
	err = s.active.Close()
	s.active, s.allocated, s.next, s.unproven = f, 0, addressOf(number, 0), false
	s.mu.Lock()
	s.files = append(s.files, dataFile{number: number, unmoved: true})
	s.mu.Unlock()
	alarm.Wake(s.wakeCollect)
	return s.check(err)
}
