package regional

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// feedBytes is the size of one message of records. A feed has at most
	// feedAhead waiting for the transport, whose credit covers the path itself.
	feedBytes = 256 << 10
	feedAhead = 1 << 20
	// maxFetch is the most that one fetch brings.
	maxFetch = 8 << 20
	// noticeEvery spaces the messages that only say how far the region's own store
	// is confirmed. One for each lone entry would add a twentieth to what crosses.
	noticeEvery = 7 * time.Millisecond
)

// tip is where a topic's log stands.
type tip struct {
	Start uint64 `json:"start"`
	// Open has its End set to where the confirmed records stop.
	Open log.Segment `json:"open"`
	// EntryBytes is the mean size of an entry, by which a replay plans its fetches.
	EntryBytes uint64 `json:"entry_bytes"`
}

func tipOf(t *topic.Topic) tip {
	start, _ := t.Bounds()
	return tip{Start: start, Open: t.Tip(), EntryBytes: t.MeanEntryBytes()}
}

// welcome opens a feed.
type welcome struct {
	tip
	Visibility topic.Visibility `json:"visibility"`
}

// fetch asks for records, from the one that holds an entry on.
type fetch struct {
	Ref
	Offset uint64 `json:"offset"`
	// Below is an offset at which the region has the entries already.
	Below    uint64 `json:"below"`
	MaxBytes int    `json:"max_bytes"`
	// Continues leaves a record that begins before Offset to the fetch that ends there.
	Continues bool `json:"continues,omitempty"`
}

func (r *Region) answerEnd(ctx context.Context, ref Ref) ([]byte, error) {
	t, err := r.options.Owned(ctx, ref)
	if err != nil {
		return nil, err
	}
	_, end := t.Bounds()
	return varint.Append(nil, end), nil
}

func (r *Region) answerFetch(ctx context.Context, f fetch) ([][]byte, error) {
	t, err := r.options.Owned(ctx, f.Ref)
	if err != nil {
		return nil, err
	}
	var all []segment.Record
	query := log.Query{From: f.Offset, ByOffset: true, MaxBytes: min(f.MaxBytes, maxFetch)}
	// A read stops at the end of a segment, and a round trip is dear.
	for query.MaxBytes > 0 && (len(all) == 0 || all[len(all)-1].EndOffset() < f.Below) {
		records, err := t.Records(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			if record.Offset < f.Below {
				all, query.MaxBytes = append(all, record), query.MaxBytes-len(record.Body)
			}
		}
		if len(all) == 0 {
			return nil, errors.New("nothing was asked for")
		}
		query.From, query.ByOffset = all[len(all)-1].Position+1, false
	}
	if f.Continues && len(all) > 0 && all[0].Offset < f.Offset {
		all = all[1:]
	}
	return segment.Parts(all), nil
}

// feeds are the lines to the copies of this broker's topics.
type feeds struct {
	mu      sync.RWMutex
	byTopic map[*topic.Topic][]*feed
}

func (fs *feeds) of(t *topic.Topic) []*feed {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	return fs.byTopic[t]
}

func (fs *feeds) edit(t *topic.Topic, change func([]*feed) []*feed) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byTopic[t] = change(slices.Clone(fs.byTopic[t])); len(fs.byTopic[t]) == 0 {
		delete(fs.byTopic, t)
	}
}

func (fs *feeds) wake(t *topic.Topic) {
	for _, f := range fs.of(t) {
		f.wake()
	}
}

func (fs *feeds) close(t *topic.Topic) {
	for _, f := range fs.of(t) {
		f.line.Farewell(topic.ErrClosed)
	}
}

// feed keeps one copy up to date. It has a goroutine only while there is news.
type feed struct {
	topic *topic.Topic
	line  *relay.Line
	// wakes counts the calls of wake that the goroutine has not caught up with.
	wakes atomic.Int64

	// told is what the copy knows. Below offered, each record was either sent or
	// is on a store of the copy's region.
	told    tip
	offered log.Edge
	coder   segment.Coder
	sight   sight
}

func (r *Region) acceptFollower(ctx context.Context, line *relay.Line, ref Ref) (any, relay.Handler, error) {
	t, err := r.options.Owned(ctx, ref)
	if err != nil {
		return nil, relay.Handler{}, err
	}
	now := tipOf(t)
	visible, version := t.Visibility(0)
	f := &feed{topic: t, line: line, told: now, offered: now.Open.End, sight: sight{visible.End, version, visible.Terminated}}
	r.feeds.edit(t, func(all []*feed) []*feed { return append(all, f) })
	if t.Closed() {
		line.Farewell(topic.ErrClosed)
	}
	f.wake()
	return welcome{now, visible}, relay.Handler{
		Ended: func(error) {
			r.feeds.edit(t, func(all []*feed) []*feed { return slices.DeleteFunc(all, func(other *feed) bool { return other == f }) })
		},
	}, nil
}

func (f *feed) wake() {
	if f.wakes.Add(1) > 1 {
		return
	}
	go func() {
		for seen := int64(1); seen > 0; seen = f.wakes.Add(-seen) {
			if err := f.catchUp(); err != nil {
				f.line.Farewell(err)
				return
			}
		}
	}()
}

// catchUp sends what is new, until the line has enough to do.
func (f *feed) catchUp() error {
	for f.line.Queued() < feedAhead {
		now := tipOf(f.topic)
		if now.Start != f.told.Start || now.Open.ID != f.told.Open.ID {
			body, err := json.Marshal(now)
			if err != nil {
				return err
			}
			f.line.Send(append(relay.Start(kindTip, len(body)), body...))
		}
		f.told = now
		end := now.Open.End
		decided := min(f.tellVisibility(), end.Offset)
		var records []segment.Record
		// Records without entries wait for the next that has some.
		if f.offered.Offset < end.Offset {
			var err error
			if records, err = f.next(&now.Open); err != nil {
				return err
			}
		} else if decided <= f.sight.decided {
			return nil
		}
		f.sight.decided = max(f.sight.decided, decided)
		message := varint.Append(relay.Start(kindProgress, 30), end.Offset, end.Position, flagged(end.Offset-f.offered.Offset, decided < end.Offset))
		if decided < end.Offset {
			message = varint.Append(message, end.Offset-decided)
		}
		if !f.line.SendThen(f.coder.AppendRecords(message, records), f.wake) {
			return topic.ErrClosed
		}
		if len(records) == 0 && f.offered.Offset == end.Offset {
			time.Sleep(noticeEvery)
		}
	}
	return nil
}

// next moves offered on, and returns the records passed that the region lacks.
func (f *feed) next(open *log.Segment) ([]segment.Record, error) {
	s := *open
	if f.offered.Position < open.First {
		var err error
		if s, err = f.topic.Locate(f.offered.Position); err != nil {
			return nil, err
		}
	}
	if s.End.Position > open.End.Position {
		s.End = open.End
	}
	if slices.ContainsFunc(s.Ensemble, func(m log.Member) bool { return m.Region == f.line.Peer.Region }) {
		f.offered = s.End
		return nil, nil
	}
	records, err := f.topic.Records(f.line.Context(), log.Query{From: f.offered.Position, MaxBytes: feedBytes})
	if err != nil {
		return nil, err
	}
	records = records[:min(uint64(len(records)), s.End.Position-f.offered.Position)]
	last := &records[len(records)-1]
	f.offered = log.Edge{Position: last.Position + 1, Offset: last.EndOffset()}
	return records, nil
}
