package topic

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// The ways in which a run can fail to continue what a topic holds of its origin.
var (
	ErrOriginGap      = errors.New("the entries do not follow those already copied")
	ErrOriginDiverged = errors.New("the entries already copied differ from the origin's")
)

// Origin is where an entry was published: a cluster, and the incarnation of
// the topic there.
type Origin struct {
	Cluster string
	Log     segment.LogID
}

// Mark is how many of an origin's entries have been seen, with a running hash
// over them. Two topics with the same mark hold the same entries.
type Mark struct {
	Next uint64
	Hash uint64
}

// Add returns the mark after one more entry, given as its data or as its
// placeholder.
func (m Mark) Add(data []byte) Mark {
	size := uint32(len(data))
	if data[0] == 0 {
		size = binary.BigEndian.Uint32(data[6:])
	}
	// The finaliser of SplitMix64, so that order matters and errors do not cancel.
	h := m.Hash + 0x9e3779b97f4a7c15 + (uint64(entry.Checksum(data))<<32 | uint64(size))
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return Mark{Next: m.Next + 1, Hash: h ^ h>>31}
}

// Placeholder stands for an entry that another cluster must count but not see:
// two zero bytes, the entry's checksum and its length.
func Placeholder(data []byte) []byte {
	b := binary.BigEndian.AppendUint32(make([]byte, 2, entry.HeaderSize), entry.Checksum(data))
	return binary.BigEndian.AppendUint32(b, uint32(len(data)))
}

// Run is consecutive entries of one origin. An entry with no messages is a
// placeholder.
type Run struct {
	Origin Origin
	// From is the origin's mark before the first entry.
	From    Mark
	Entries []entry.Entry
}

// Origin is the origin of the entries that are published to this topic.
func (t *Topic) Origin() Origin { return t.origin }

// Published returns how many of the readable entries, which end at offset
// end, were published here.
func (t *Topic) Published() (count, end uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.horizon.published, t.horizon.end
}

// Marks returns what the topic holds of each origin, once that is confirmed. Its
// own mark stops where Bounds does.
func (t *Topic) Marks(ctx context.Context) (map[Origin]Mark, error) {
	marks := map[Origin]Mark{}
	err := t.await(ctx, func() {
		maps.Copy(marks, t.state.copied)
		_, marks[t.origin] = t.stable()
	})
	if err != nil {
		return nil, err
	}
	return marks, nil
}

// AppendRun stores the entries of another cluster that the topic does not hold
// yet. Unless it returns an error, done runs once all of them are confirmed or
// the topic is closed; done must not block.
func (t *Topic) AppendRun(ctx context.Context, run Run, done func(error)) error {
	if run.Origin == t.origin {
		return fmt.Errorf("%w: they were published here", ErrOriginDiverged)
	}
	for i := range run.Entries {
		if e := &run.Entries[i]; len(e.Data) < entry.HeaderSize || (e.Messages == 0) != (e.Data[0] == 0) || e.Messages < 0 {
			return fmt.Errorf("entry %d from %s is malformed", run.From.Next+uint64(i), run.Origin.Cluster)
		}
	}
	mark, rest := run.From, run.Entries
	for len(rest) > 0 {
		n, size := cutRun(len(rest), func(i int) int {
			if (rest[i].Messages == 0) != (rest[0].Messages == 0) {
				return runBytes
			}
			return len(rest[i].Data)
		})
		if t.placement.Full() {
			return ErrFull
		}
		if err := t.share.Take(ctx, size); err != nil {
			return err
		}
		var err error
		if mark, err = t.appendCopies(run.Origin, mark, rest[:n], size); err != nil {
			t.share.Give(size)
			return err
		}
		rest = rest[n:]
	}
	t.mu.Lock()
	defer t.unlock()
	t.afterConfirmed(done)
	return nil
}

// cutRun takes as many of n entries as fit in one record, and at least one. It
// returns their number and the room that they need.
func cutRun(n int, dataSize func(i int) int) (count, size int) {
	for count < n {
		next := dataSize(count) + entryOverhead
		if count > 0 && size+next > runBytes {
			break
		}
		count, size = count+1, size+next
	}
	return count, size
}

// appendCopies appends one record's worth of entries, all real or all
// placeholders, and returns the mark after them.
func (t *Topic) appendCopies(origin Origin, mark Mark, entries []entry.Entry, size int) (Mark, error) {
	t.mu.Lock()
	defer t.unlock()
	if t.phase != serving {
		return mark, ErrClosed
	}
	held := t.state.copied[origin]
	for len(entries) > 0 && mark.Next < held.Next {
		mark, entries = mark.Add(entries[0].Data), entries[1:]
	}
	switch {
	case mark.Next > held.Next:
		return mark, fmt.Errorf("%w: %s sent entry %d, and %d is next", ErrOriginGap, origin.Cluster, mark.Next, held.Next)
	case mark.Next == held.Next && mark.Hash != held.Hash:
		return mark, fmt.Errorf("%w: the first %d entries from %s", ErrOriginDiverged, held.Next, origin.Cluster)
	case len(entries) == 0:
		t.share.Give(size)
		return mark, nil
	case t.state.terminated:
		return mark, ErrTerminated
	}

	if entries[0].Messages == 0 {
		for i := range entries {
			mark = mark.Add(entries[i].Data)
		}
		t.appendRecord(appendOriginMark(newBody(kindMark, 64), origin, mark), 0)
	} else {
		body := t.state.startCopiedRun(origin, mark, size)
		for i := range entries {
			e := &entries[i]
			body, mark = appendEntry(body, e.Data, e.Messages, 0), mark.Add(e.Data)
			t.state.count(e.Messages, len(e.Data))
		}
		t.appendRecord(body, len(entries))
	}
	t.state.setMark(origin, mark)
	t.wait(waiter{bytes: size})
	t.checkpointIfDue()
	return mark, nil
}
