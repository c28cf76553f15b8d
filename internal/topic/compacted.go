package topic

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// view is what survived the last compaction. The survivors are copied into records
// of the topic's own log, so that they outlast the segments they came from and
// are as safe as any entry. A view never changes; the next one replaces it.
//
//	survivors  to the end, as entry.Append writes them
//	view       horizon, last, entries, bytes, before, count, then each page: position, first offset
type view struct {
	subscription.View
	entries, bytes uint64
	// before is the size of all entries that the topic had when it was made.
	before uint64
	pages  []page
}

// page is one record of survivors.
type page struct{ position, first uint64 }

// noView is that of a topic that was never compacted.
var noView view

func (s *state) currentView() *view {
	if v := s.view.Load(); v != nil {
		return v
	}
	return &noView
}

func (v *view) appendTo(b []byte) []byte {
	b = varint.Append(b, v.Horizon, v.Last, v.entries, v.bytes, v.before, uint64(len(v.pages)))
	for _, p := range v.pages {
		b = varint.Append(b, p.position, p.first)
	}
	return b
}

func (s *state) readView(d *varint.Decoder) {
	v := &view{View: subscription.View{Horizon: d.Number(), Last: d.Number()}, entries: d.Number(), bytes: d.Number(), before: d.Number()}
	for range d.Count() {
		v.pages = append(v.pages, page{d.Number(), d.Number()})
	}
	s.setView(v)
}

func (s *state) setView(v *view) {
	if v.First = v.Horizon; len(v.pages) > 0 {
		v.First = v.pages[0].first
	} else if v.Horizon == 0 {
		v = nil
	}
	s.view.Store(v)
}

// View implements subscription.CompactedHost. It takes no lock.
func (t *Topic) View() subscription.View { return t.state.currentView().View }

// ViewSize returns how many entries survived the last compaction, and their bytes.
func (t *Topic) ViewSize() (entries, bytes uint64) {
	v := t.state.currentView()
	return v.entries, v.bytes
}

// ReadView implements subscription.CompactedHost.
func (t *Topic) ReadView(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	for {
		v := t.state.currentView()
		if start, _ := t.Bounds(); from >= v.Horizon && from < start {
			return append(into, entry.Entry{Offset: start - 1, Hidden: true}), nil
		} else if from >= v.Horizon {
			// If the entries are freed meanwhile, it is because a new view has their survivors.
			if entries, err := t.Read(ctx, from, maxBytes, into); t.state.currentView() == v {
				return entries, err
			}
			continue
		}
		entries, err := t.readSurvivors(ctx, v, from, maxBytes, into)
		if !errors.Is(err, log.ErrTrimmed) || t.state.currentView() == v {
			return entries, err
		}
	}
}

func (t *Topic) readSurvivors(ctx context.Context, v *view, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	if len(v.pages) == 0 || from > v.Last {
		return append(into, entry.Entry{Offset: v.Horizon - 1, Hidden: true}), nil
	}
	at := max(sort.Search(len(v.pages), func(i int) bool { return v.pages[i].first > from })-1, 0)
	for bytes := 0; at < len(v.pages) && (bytes == 0 || bytes+runBytes <= maxBytes); at++ {
		records, err := t.Records(ctx, log.Query{From: v.pages[at].position, MaxBytes: 1})
		if err != nil {
			return into, err
		}
		k, d := openBody(records[0].Body)
		if k != kindSurvivors {
			d.Fail()
		}
		for len(d.Rest) > 0 {
			if e := entry.Read(&d); e.Offset >= from {
				into, bytes = append(into, e), bytes+len(e.Data)
			}
		}
		if d.Err != nil {
			return into, fmt.Errorf("%s, position %d: %w", t.name, records[0].Position, d.Err)
		}
	}
	return into, nil
}

// View implements subscription.CompactedHost.
func (h *host) View() subscription.View { return (*Topic)(h).View() }

// ReadView implements subscription.CompactedHost.
func (h *host) ReadView(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	return (*Topic)(h).ReadView(ctx, from, maxBytes, into)
}

// RefreshView implements subscription.CompactedHost.
func (*host) RefreshView(context.Context) error { return nil }
