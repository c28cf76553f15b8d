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

// Matches reports whether two marks stand for the same entries. Before the first
// entry the hash says nothing: a branch starts with that of its parent.
func (m Mark) Matches(other Mark) bool { return m == other || m.Next == 0 && other.Next == 0 }

// Add returns the mark after one more entry, given as its data as published or as
// its placeholder. For the entries of a Run, use Run.Cut or Run.End.
func (m Mark) Add(data []byte) Mark { return m.add(data, entry.Checksum(data)) }

func (m Mark) add(data []byte, checksum uint32) Mark {
	size := uint32(len(data))
	if data[0] == 0 {
		size = binary.BigEndian.Uint32(data[6:])
	}
	// The finaliser of SplitMix64, so that order matters and errors do not cancel.
	h := m.Hash + 0x9e3779b97f4a7c15 + (uint64(checksum)<<32 | uint64(size))
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return Mark{Next: m.Next + 1, Hash: h ^ h>>31}
}

// Admit returns the part of a run that a topic with this mark lacks, or why the run
// does not continue what it holds.
func (m Mark) Admit(run Run) (Run, error) {
	switch run = run.Since(m.Next); {
	case run.From.Next > m.Next:
		return Run{}, fmt.Errorf("%w: %s sent entry %d, and %d is next", ErrOriginGap, run.Origin.Cluster, run.From.Next, m.Next)
	case run.From.Next == m.Next && !run.From.Matches(m):
		return Run{}, fmt.Errorf("%w: the first %d entries from %s", ErrOriginDiverged, m.Next, run.Origin.Cluster)
	}
	return run, nil
}

// Placeholder stands for an entry that another cluster must count but not see:
// two zero bytes, the entry's checksum and its length. Its maker may add to it.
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
	// Checksums is nil, or has the checksum that each entry was published with. That
	// is not its own once its schema version has been rewritten.
	Checksums []uint32
	// Skipped is set in a run with no entries. It says why those before From, as far
	// as a topic lacks them, will never come.
	Skipped GapReason
}

// Checksum returns the checksum that an entry was published with.
func (r *Run) Checksum(i int) uint32 {
	if r.Checksums != nil {
		return r.Checksums[i]
	}
	return entry.Checksum(r.Entries[i].Data)
}

// KeepChecksums lets the entries' own checksums be changed.
func (r *Run) KeepChecksums() {
	if r.Checksums == nil {
		r.Checksums = make([]uint32, len(r.Entries))
		for i := range r.Entries {
			r.Checksums[i] = entry.Checksum(r.Entries[i].Data)
		}
	}
}

// Next is the sequence number after the last entry.
func (r *Run) Next() uint64 { return r.From.Next + uint64(len(r.Entries)) }

// Cut divides the run after its first n entries.
func (r Run) Cut(n int) (head, tail Run) {
	head, tail = r, r
	head.Entries, tail.Entries = r.Entries[:n:n], r.Entries[n:]
	if r.Checksums != nil {
		head.Checksums, tail.Checksums = r.Checksums[:n:n], r.Checksums[n:]
	}
	for i := range n {
		tail.From = tail.From.add(r.Entries[i].Data, r.Checksum(i))
	}
	return head, tail
}

// Since returns the part of the run from a sequence number on.
func (r Run) Since(sequence uint64) Run {
	_, tail := r.Cut(int(min(max(sequence, r.From.Next), r.Next()) - r.From.Next))
	return tail
}

// End is the origin's mark after the last entry.
func (r Run) End() Mark { return r.Since(r.Next()).From }

// Origin is the origin of the entries that are published to this topic.
func (t *Topic) Origin() Origin { return t.origin }

// Published returns how many of the readable entries, which end at offset
// end, were published here.
func (t *Topic) Published() (count, end uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.horizon.published, t.horizon.end
}

// Appended counts all that the topic has ever taken.
func (t *Topic) Appended() (messages, bytes uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state.messages, t.state.bytes
}

// Counts returns how many entries the topic has of each origin, without waiting.
// Those of other origins may not be confirmed yet.
func (t *Topic) Counts() map[Origin]uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := map[Origin]uint64{t.origin: t.horizon.published}
	for origin, mark := range t.state.copied {
		counts[origin] = mark.Next
	}
	return counts
}

// Marks returns what the topic holds of each origin, once that is confirmed. Its
// own mark stops where Bounds does.
func (t *Topic) Marks(ctx context.Context) (map[Origin]Mark, error) {
	var marks map[Origin]Mark
	if err := t.await(ctx, func() { marks = t.marks() }); err != nil {
		return nil, err
	}
	return marks, nil
}

func (t *Topic) marks() map[Origin]Mark {
	marks := make(map[Origin]Mark, len(t.state.copied)+1)
	maps.Copy(marks, t.state.copied)
	_, marks[t.origin] = t.stable()
	return marks
}

// AppendRun stores the entries of another origin that the topic does not hold yet,
// or records their gap. Placeholders and Hidden entries get no offset: only Scan
// returns them, for links to pass on. Unless AppendRun returns an error, done runs
// once all is confirmed or the topic is closed; done must not block.
func (t *Topic) AppendRun(ctx context.Context, run Run, done func(error)) error {
	if run.Origin == t.origin {
		return fmt.Errorf("%w: they were published here", ErrOriginDiverged)
	}
	for i := range run.Entries {
		if e := &run.Entries[i]; len(e.Data) < entry.HeaderSize || (e.Messages == 0) != (e.Data[0] == 0) || e.Messages < 0 {
			return fmt.Errorf("entry %d from %s is malformed", run.From.Next+uint64(i), run.Origin.Cluster)
		}
	}
	unseen := run.Skipped != ""
	if unseen {
		if err := t.skip(run); err != nil {
			return err
		}
	}
	for len(run.Entries) > 0 {
		entries := run.Entries
		n, size := cutRun(len(entries), func(i int) int {
			if withheld(&entries[i]) != withheld(&entries[0]) {
				return runBytes
			}
			return len(entries[i].Data)
		})
		if t.placement.Full() {
			return ErrFull
		}
		if err := t.share.Take(ctx, size); err != nil {
			return err
		}
		var head Run
		head, run = run.Cut(n)
		if err := t.appendCopies(head, run.From, size); err != nil {
			t.share.Give(size)
			return err
		}
		unseen = unseen || withheld(&entries[0])
	}
	t.mu.Lock()
	defer t.unlock()
	if unseen {
		// The bounds do not move, so nothing else would tell the observers.
		t.afterConfirmed(func(err error) {
			if err == nil {
				t.broker.grew(t)
			}
		})
	}
	t.afterConfirmed(done)
	return nil
}

func withheld(e *entry.Entry) bool { return e.Messages == 0 || e.Hidden }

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

// appendCopies appends one record's worth of entries, all or none of them withheld.
// end is the mark after them.
func (t *Topic) appendCopies(run Run, end Mark, size int) error {
	t.mu.Lock()
	defer t.unlock()
	if t.phase != serving {
		return ErrClosed
	}
	run, err := t.state.copied[run.Origin].Admit(run)
	switch {
	case err != nil:
		return err
	case len(run.Entries) == 0:
		t.share.Give(size)
		return nil
	case t.state.terminated:
		return ErrTerminated
	}

	if withheld(&run.Entries[0]) {
		t.appendOffsetless(appendCopiedEntries(startWithheldRun(&run, size), &run))
	} else {
		t.appendRecord(appendCopiedEntries(t.state.startCopiedRun(run.Origin, run.From, size), &run), len(run.Entries))
		t.meter.published("", size, len(run.Entries))
		messages, bytes := t.state.messages, t.state.bytes
		for i := range run.Entries {
			t.state.count(run.Entries[i].Messages, len(run.Entries[i].Data))
		}
		t.took(messages, bytes)
	}
	t.state.setMark(run.Origin, end)
	t.wait(waiter{bytes: size})
	t.checkpointIfDue()
	return nil
}

// appendOffsetless appends a record that only links read.
func (t *Topic) appendOffsetless(body []byte) {
	t.appendRecord(body, 0)
	t.state.dataEnd = t.next.Position
}
