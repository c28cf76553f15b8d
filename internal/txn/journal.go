package txn

import (
	"context"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// minReplay is how much may follow even the smallest snapshot.
	minReplay = 256 << 10
	// sealEvery is the size of a journal's segments, which are freed whole.
	sealEvery   = 16 << 20
	replayBytes = 1 << 20
)

// journal keeps a machine's events in a topic. Its caller's lock orders them.
type journal struct {
	topic *topic.Topic
	// seal ends the topic's open segment.
	seal                                   func()
	sinceSnapshot, snapshotSize, sinceSeal int
}

// write is an entry on its way to being confirmed.
type write struct {
	done chan struct{}
	err  error
}

func (w *write) wait(ctx context.Context) error {
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return fmt.Errorf("the transaction coordinator's stores have not confirmed: %w", ctx.Err())
	}
}

// frame makes an entry with no metadata.
func frame(events []byte) []byte {
	b := make([]byte, entry.HeaderSize, entry.HeaderSize+1+len(events))
	b = append(append(b, formatVersion), events...)
	entry.Seal(b)
	return b
}

func unframe(data []byte) (events []byte, err error) {
	if len(data) <= entry.HeaderSize || data[entry.HeaderSize] != formatVersion {
		return nil, fmt.Errorf("the entry does not have format %d, which this version of Longhaul reads", formatVersion)
	}
	return data[entry.HeaderSize+1:], nil
}

// load replays the journal into a new machine.
func (j *journal) load(m *machine) error {
	var entries []entry.Entry
	j.sinceSnapshot = 0
	for from := j.topic.Hold(topic.JournalHold); ; {
		var err error
		if entries, err = j.topic.Read(j.topic.Context(), from, replayBytes, entries[:0]); err != nil || len(entries) == 0 {
			return err
		}
		for _, e := range entries {
			events, err := unframe(e.Data)
			if err == nil {
				err = m.replay(events)
			}
			if err != nil {
				return fmt.Errorf("entry %d: %w", e.Offset, err)
			}
			from, j.sinceSnapshot = e.Offset+1, j.sinceSnapshot+len(e.Data)
		}
	}
}

// append writes the machine's unwritten events, or an entry without any. confirmed
// runs when the write has ended either way, and must not block.
func (j *journal) append(m *machine, confirmed func()) *write {
	w, data := &write{done: make(chan struct{})}, frame(m.take())
	j.topic.Journal(data, func(_ uint64, err error) {
		w.err = err
		close(w.done)
		confirmed()
	})
	if j.sinceSnapshot += len(data); j.sinceSnapshot > max(minReplay, 4*j.snapshotSize) {
		j.snapshot(m)
	}
	return w
}

// snapshot writes the whole state, and lets go of what came before once all of it
// is confirmed.
func (j *journal) snapshot(m *machine) {
	if j.sinceSeal += j.sinceSnapshot + j.snapshotSize; j.sinceSeal >= sealEvery {
		j.sinceSeal = 0
		go j.seal()
	}
	j.sinceSnapshot, j.snapshotSize = 0, 0
	var parts uint64
	m.snapshot(func(events []byte) {
		parts, j.snapshotSize = parts+1, j.snapshotSize+len(events)
		j.topic.Journal(frame(events), func(uint64, error) {})
	})
	j.topic.Journal(frame(nil), func(offset uint64, err error) {
		if err == nil {
			j.topic.SetHold(topic.JournalHold, offset-parts)
		}
	})
}
