package store

import (
	"cmp"
	"reflect"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// A sync into space that was only allocated must also commit the file system's
// journal; into space that was written before, it need not. So during a streak
// of small batches, where latency counts and bandwidth is spare, the syncer
// writes zeros ahead.
const (
	smallBatch  = 32 << 10
	smallStreak = 8
	zeroAhead   = 128 << 10 // small, since the next batch may wait for it
)

var zeros = sync.OnceValue(func() []byte { return vfs.Aligned(zeroAhead) })

// batch is the records of one write, and the answers that wait for its sync.
// It may have only answers.
type batch struct {
	number    uint64
	header    batchHeader
	buf       *buffer
	answers   []answer
	file      vfs.File
	allocated int64
}

// answer is an ack if it has an acker, and otherwise a call of done.
type answer struct {
	acker         segment.Acker
	id            segment.ID
	position, end uint64 // the appends that it answers
	done          func(error)
	err           error
}

func (b *batch) empty() bool { return b.buf == nil && len(b.answers) == 0 }

func (b *batch) recordBytes() int {
	if b.buf == nil {
		return 0
	}
	return len(b.buf.b) - batchHeaderSize
}

func (b *batch) size() int64 {
	if b.buf == nil {
		return 0
	}
	return batchSize(b.recordBytes())
}

// reserve lets the batch grow to size on disk. It is likely to reach hint.
func (b *batch) reserve(size, hint int64) {
	if b.buf == nil {
		b.buf = getBuffer(max(size, hint))
		b.buf.b = b.buf.b[:batchHeaderSize]
	} else if size > int64(cap(b.buf.b)) {
		old := b.buf
		b.buf = getBuffer(min(2*size, maxBatchSize))
		b.buf.b = append(b.buf.b, old.b...)
		old.release()
	}
}

// add encodes a record, for which there must be room, and returns its bytes.
func (b *batch) add(h *header, body []byte, s seed) []byte {
	start := len(b.buf.b)
	b.buf.b = append(h.appendTo(b.buf.b, s), body...)
	if h.kind != kindData {
		b.header.controls++
	}
	return b.buf.b[start:]
}

func (b *batch) then(done func(error), err error) {
	b.answers = append(b.answers, answer{done: done, err: err})
}

// ack answers an append, together with the segment's last if it has the same
// acker.
func (b *batch) ack(st *segmentState, acker segment.Acker, position uint64) {
	if st.ackBatch == b.number {
		if a := &b.answers[st.ackIndex]; reflect.TypeOf(acker).Comparable() && a.acker == acker {
			a.end = max(a.end, position+1)
			return
		}
	}
	st.ackBatch, st.ackIndex = b.number, len(b.answers)
	b.answers = append(b.answers, answer{acker: acker, id: st.id, position: position, end: position + 1})
}

// refuse answers an append with an error. Later acks do not overtake it.
func (b *batch) refuse(st *segmentState, acker segment.Acker, a *segment.Append, err error) {
	if st != nil {
		st.ackBatch = 0
	}
	b.answers = append(b.answers, answer{acker: acker, id: a.Segment, position: a.Record.Position, err: err})
}

func (s *Store) runSyncer() {
	var z zeroer
	for b := range s.batches {
		err := s.trouble.failure()
		if err == nil && b.buf != nil {
			err = s.check(s.writeBatch(b))
		}
		for i := range b.answers {
			b.answers[i].deliver(s.id, err)
		}
		if err == nil && b.buf != nil {
			_ = s.check(z.after(b)) // the next batch reports it
		}
		b.buf.release()
		clear(b.answers)
		*b = batch{answers: b.answers[:0]}
		select {
		case s.spare <- b:
		default:
		}
	}
}

func (s *Store) writeBatch(b *batch) error {
	b.header.synced = address(s.synced.Load())
	data := b.header.seal(b.buf.b, s.seed)
	began := time.Now()
	if _, err := b.file.WriteAt(data, b.header.at.offset()); err != nil {
		return err
	}
	if err := b.file.Sync(); err != nil {
		return err
	}
	s.synced.Store(uint64(b.header.at) + uint64(len(data)))
	if s.timed != nil {
		s.timed(len(data), time.Since(began))
	}
	return nil
}

// deliver gives the answer. If the batch failed, even a refusal is unknown,
// because it may rest on records that are not on disk.
func (a *answer) deliver(store segment.StoreID, failure error) {
	switch err := cmp.Or(failure, a.err); {
	case a.done != nil:
		a.done(err)
	case err != nil:
		a.acker.Acked(store, a.id, a.position, err)
	default:
		a.acker.Acked(store, a.id, a.end, nil)
	}
}

// zeroer writes zeros ahead of small batches.
type zeroer struct {
	streak int
	zeroed address
}

func (z *zeroer) after(b *batch) error {
	if z.streak++; b.size() > smallBatch {
		z.streak = 0
	}
	end := b.header.at + address(b.size())
	z.zeroed = max(z.zeroed, end)
	size := min(zeroAhead, b.allocated-z.zeroed.offset())
	if z.streak < smallStreak || z.zeroed-end >= smallBatch || size <= 0 {
		return nil
	}
	_, err := b.file.WriteAt(zeros()[:size], z.zeroed.offset())
	z.zeroed += address(size)
	return err
}
