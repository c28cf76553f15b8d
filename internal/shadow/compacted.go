package shadow

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// viewService answers a viewRead with the view's horizon, first and last as
	// uvarints, and then entries. A region keeps no copy of a compacted view.
	viewService = "view/1"
	// A round trip is dear, so a read of more than one entry brings this much.
	viewReadBytes = 4 << 20
)

// viewRead asks the owner for entries of a topic's compacted view, or with no
// bytes only for its bounds.
type viewRead struct {
	regional.Ref
	From  uint64 `json:"from"`
	Bytes int    `json:"bytes"`
}

func (r *Router) answerView(ctx context.Context, q viewRead) ([]byte, error) {
	t, err := r.owned(ctx, q.Ref)
	if err != nil {
		return nil, err
	}
	var entries []entry.Entry
	if q.Bytes > 0 {
		entries, err = t.ReadView(ctx, q.From, min(q.Bytes, viewReadBytes), nil)
	}
	v := t.View()
	answer := varint.Append(nil, v.Horizon, v.First, v.Last)
	for i := range entries {
		answer = entries[i].Append(answer)
	}
	return answer, err
}

func (s *shadow) askView(ctx context.Context, from uint64, bytes int, into []entry.Entry) ([]entry.Entry, error) {
	answer, err := atOwner(ctx, s, func(owner *netmap.Node) ([]byte, error) {
		return relay.Call(ctx, s.router.options.Nodes, owner, viewService, transport.Bulk, viewRead{s.ref, from, bytes})
	})
	if err != nil {
		return into, err
	}
	d := varint.Decoder{Rest: answer}
	v := subscription.View{Horizon: d.Number(), First: d.Number(), Last: d.Number()}
	for len(d.Rest) > 0 {
		into = append(into, entry.Read(&d))
	}
	if d.Err == nil {
		s.view.Store(&v)
	}
	return into, d.Err
}

// View implements subscription.CompactedHost, with what the owner said last.
func (s *shadow) View() subscription.View {
	if v := s.view.Load(); v != nil {
		return *v
	}
	return subscription.View{}
}

// RefreshView implements subscription.CompactedHost.
func (s *shadow) RefreshView(ctx context.Context) error {
	_, err := s.askView(ctx, 0, 0, nil)
	return err
}

// ReadView implements subscription.CompactedHost.
func (s *shadow) ReadView(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	if start, _ := s.Bounds(); from >= max(start, s.View().Horizon) {
		// If the entry has been freed meanwhile, a newer view has its survivors.
		if entries, err := s.follow().Read(ctx, from, maxBytes, into); err != nil || len(entries) > len(into) && entries[len(into)].Offset == from {
			return entries, err
		}
	}
	if maxBytes > 1 {
		maxBytes = viewReadBytes
	}
	return s.askView(ctx, from, maxBytes, into)
}

// View implements subscription.CompactedHost.
func (h *home) View() subscription.View { return h.shadow.View() }

// RefreshView implements subscription.CompactedHost.
func (h *home) RefreshView(ctx context.Context) error { return h.shadow.RefreshView(ctx) }

// ReadView implements subscription.CompactedHost.
func (h *home) ReadView(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	return h.shadow.ReadView(ctx, from, maxBytes, into)
}
