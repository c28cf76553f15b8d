package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// A page ends once it has so much text, or has read and opened maxBrowsedBytes.
	maxPageText = 2 << 20
	// maxBlockBytes bounds the entries that are held while reading backwards.
	maxBlockBytes = 8 << 20
	// maxPassed bounds the entries that a page looks at. Aborted ones show nothing.
	maxPassed = 100_000
)

// place is where a message is: its entry's offset, and its index in a batch.
type place struct {
	offset uint64
	index  int
}

func (p place) before(q place) bool {
	return cmp.Or(cmp.Compare(p.offset, q.offset), cmp.Compare(p.index, q.index)) < 0
}

// MarshalText implements encoding.TextMarshaler.
func (p place) MarshalText() ([]byte, error) {
	text := strconv.AppendUint(nil, p.offset, 10)
	if p.index > 0 {
		text = strconv.AppendInt(append(text, ':'), int64(p.index), 10)
	}
	return text, nil
}

// queryPlace reads a place, and keeps it within the page's bounds.
func (p *page) queryPlace(ctx context.Context, name, text string) (place, error) {
	offsetText, indexText, batched := strings.Cut(text, ":")
	offset, err := strconv.ParseUint(offsetText, 10, 64)
	var index uint64
	if batched && err == nil {
		index, err = strconv.ParseUint(indexText, 10, 31)
	}
	switch at, timeErr := time.Parse(time.RFC3339, text); {
	case text == "oldest":
		offset = p.Start
	case text == "latest":
		offset = p.End
	case timeErr == nil:
		if offset, err = p.topic.Subscriptions().OffsetAt(ctx, at.UnixMilli()); err != nil {
			return place{}, err
		}
	case err != nil:
		return place{}, refuse(errBadRequest, "%s must be oldest, latest, OFFSET, OFFSET:INDEX or a time such as 2030-01-02T15:04:05Z, not %.40q", name, text)
	}
	if offset < p.Start || offset >= p.End {
		return place{offset: min(max(offset, p.Start), p.End)}, nil
	}
	return place{offset, int(index)}, nil
}

// page has all the messages from First up to Next, oldest first.
type page struct {
	Start    uint64         `json:"start"`
	End      uint64         `json:"end"`
	First    place          `json:"first"`
	Next     place          `json:"next"`
	Messages []shownMessage `json:"messages"`

	opener
	count, passed, text int
}

// browsePage reads the log as it is, without a subscription: the first messages from a
// place on, or the last ones before a place.
func (s *server) browsePage(r *http.Request, logs logSet, t *topic.Topic) (any, error) {
	count, err := queryCount(r)
	if err := cmp.Or(onlyParameters(r, "from", "before", "count"), err); err != nil {
		return nil, err
	}
	ctx, query := r.Context(), r.URL.Query()
	p := &page{Messages: []shownMessage{}, count: count, opener: opener{topic: t, name: logs.names[0], schemas: s.Schemas, versions: map[int64]schemaVersion{}}}
	p.Start, p.End = t.Bounds()
	from, err1 := p.queryPlace(ctx, "from", cmp.Or(query.Get("from"), "oldest"))
	before, err2 := p.queryPlace(ctx, "before", cmp.Or(query.Get("before"), "latest"))
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	if query.Get("before") == "" {
		err = p.forwards(ctx, from)
	} else {
		err = p.backwards(ctx, from, before)
	}
	if err != nil {
		return nil, err
	}
	return p, p.addOrigins(ctx)
}

func (p *page) full() bool { return len(p.Messages) == p.count || p.text >= maxPageText }

func (p *page) spent() bool { return p.full() || p.opened >= maxBrowsedBytes || p.passed >= maxPassed }

func (p *page) add(ctx context.Context, e *openEntry, i int) {
	m := p.show(ctx, e, i)
	p.Messages, p.text = append(p.Messages, m), p.text+m.textBytes()
}

func (p *page) forwards(ctx context.Context, from place) (err error) {
	p.First, p.Next = from, from
	var entries []entry.Entry
	for p.Next.offset < p.End && !p.spent() {
		if entries, err = p.topic.Read(ctx, p.Next.offset, scanBytes, entries[:0]); err != nil || len(entries) == 0 {
			return err
		}
		for ; len(entries) > 0 && entries[0].Offset < p.End && !p.spent(); entries = entries[1:] {
			e := p.open(&entries[0])
			for i := range e.messages {
				if at := e.place(i); at.before(from) {
					continue
				} else if p.full() {
					p.Next = at
					return nil
				}
				p.add(ctx, e, i)
			}
			p.Next, p.passed = place{offset: e.Offset + 1}, p.passed+1
		}
		if len(entries) > 0 {
			break
		}
	}
	return nil
}

// backwards reads blocks of entries, because a log can only be read forwards. A block is
// about as long as the page needs, and shorter if its entries turn out to be large.
func (p *page) backwards(ctx context.Context, from, before place) error {
	p.First, p.Next = before, before
	defer func() { slices.Reverse(p.Messages) }()
	step := min(max(scanBytes/max(p.topic.MeanEntryBytes(), 1), 1), uint64(p.count))
	for high := before.offset + uint64(min(before.index, 1)); from.before(p.First) && !p.spent(); {
		low := high - min(step, high-from.offset)
		block, fits, err := p.readBlock(ctx, low, high)
		if err != nil {
			return err
		} else if !fits {
			step = max(step/16, 1)
			continue
		}
		shown := len(p.Messages)
		for j := len(block) - 1; j >= 0; j-- {
			e := p.open(&block[j])
			for i := len(e.messages) - 1; i >= 0; i-- {
				if at := e.place(i); at.before(from) || !at.before(before) {
					continue
				} else if p.full() {
					return nil
				}
				p.add(ctx, e, i)
				p.First = e.place(i)
			}
			if p.First, p.passed = (place{offset: e.Offset}), p.passed+1; p.spent() {
				break
			}
		}
		if len(block) == 0 || p.First.before(from) { // The rest has just been trimmed, or is not wanted.
			p.First = from
		}
		if high = low; len(p.Messages) == shown {
			step *= 2
		}
	}
	return nil
}

// readBlock returns the entries from low up to high, unless they are several and too large.
func (p *page) readBlock(ctx context.Context, low, high uint64) (block []entry.Entry, fits bool, err error) {
	for next, size := low, 0; next < high; {
		if size > maxBlockBytes {
			return nil, false, nil
		}
		read := len(block)
		if block, err = p.topic.Read(ctx, next, scanBytes, block); err != nil || len(block) == read {
			break
		}
		for _, e := range block[read:] {
			next, size = e.Offset+1, size+len(e.Data)
		}
	}
	return slices.DeleteFunc(block, func(e entry.Entry) bool { return e.Offset >= high }), true, err
}

func (p *page) addOrigins(ctx context.Context) (err error) {
	var spans []topic.Span
	for i := range p.Messages {
		m := &p.Messages[i]
		holds := func(s topic.Span) bool { return m.Place.offset >= s.Offset && m.Place.offset < s.Offset+s.Count }
		if !slices.ContainsFunc(spans, holds) {
			if spans, err = p.topic.ReadSpans(ctx, m.Place.offset); err != nil {
				return err
			}
		}
		if at := slices.IndexFunc(spans, holds); at >= 0 {
			m.Origin, spans = spans[at].Origin.Cluster, spans[at:]
		}
	}
	return nil
}
