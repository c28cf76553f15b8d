package txn

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// A report lists transactions up to about maxListedBytes, and at most maxListed.
const (
	maxListed      = 1000
	maxListedBytes = 1 << 20
)

// Selection says which unfinished transactions a Report lists. The zero Selection
// is none.
type Selection struct {
	ID entry.Txn `json:"id,omitzero"`
	// BeganBy selects the oldest of those that began by a Unix millisecond.
	BeganBy int64 `json:"began_by,omitempty"`
}

// Report describes a coordinator. That of one which was never used is zero.
type Report struct {
	// Latest is the second half of the newest transaction's id. No transaction is
	// unfinished at or below Finished.
	Latest     uint64 `json:"latest"`
	Finished   uint64 `json:"finished"`
	Unfinished int    `json:"unfinished"`
	// Loading and Loaded are when its broker began and finished replaying the journal.
	Loading time.Time `json:"loading"`
	Loaded  time.Time `json:"loaded"`
	// JournalStart and JournalEnd bound the offsets that the journal holds.
	JournalStart uint64          `json:"journal_start"`
	JournalEnd   uint64          `json:"journal_end"`
	Numbering    topic.Numbering `json:"numbering"`
	Transactions []Transaction   `json:"transactions,omitempty"`
}

func (c *coordinator) report(_ context.Context, selection Selection) (Report, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.machine
	r := Report{Unfinished: len(m.live), Loading: c.loading, Loaded: c.loaded, Numbering: c.journal.topic.Numbering()}
	r.JournalStart, r.JournalEnd = c.journal.topic.Bounds()
	r.Latest = m.idOf(0, m.begun).Sequence
	r.Finished = r.Latest
	var selected []*unfinished
	for _, u := range m.live {
		if r.Finished = min(r.Finished, u.id.Sequence-1); u.id == selection.ID || u.began <= selection.BeganBy {
			selected = append(selected, u)
		}
	}
	slices.SortFunc(selected, func(a, b *unfinished) int { return cmp.Compare(a.id.Sequence, b.id.Sequence) })
	for i, bytes := 0, 0; i < min(len(selected), maxListed) && bytes < maxListedBytes; i++ {
		r.Transactions, bytes = append(r.Transactions, selected[i].describe()), bytes+selected[i].bytes
	}
	return r, nil
}

// Report describes a coordinator, wherever it is.
func (s *Service) Report(ctx context.Context, coordinator int, selection Selection) (Report, error) {
	if err := s.Check(ctx, uint64(coordinator)); err != nil {
		return Report{}, err
	}
	journal := names.Coordinators.Partition(coordinator)
	if _, used := s.options.Catalog.Cached(journal); !used {
		return Report{}, nil
	}
	return s.report.ask(ctx, journal, selection)
}

// Holdings is what a participant holds of unfinished transactions.
type Holdings struct {
	// Readable is the id of the last entry that consumers may have.
	Readable string `json:"readable"`
	Count    int    `json:"count"`
	// Position is the id of a given transaction's first entry or, on a subscription,
	// of its cumulative ack. It is empty if there is none.
	Position string `json:"position,omitempty"`
}

type inquiry struct {
	ID entry.Txn `json:"id"`
	// Subscription is as the log stores it.
	Subscription string `json:"subscription,omitempty"`
}

// Position writes the id of the entry before an offset, as Pulsar does.
func Position(n topic.Numbering, end uint64) string {
	ledger, entry := n.MessageID(max(end, 1) - 1)
	if end == 0 {
		entry = -1
	}
	return fmt.Sprintf("%d:%d", ledger, entry)
}

func holdingsOf(_ context.Context, t *topic.Topic, q inquiry) (Holdings, error) {
	_, end := t.Bounds()
	h := Holdings{Readable: Position(t.Numbering(), end)}
	if q.Subscription == "" {
		for _, open := range t.OpenTxns() {
			if h.Count++; open.ID == q.ID && open.Sent {
				h.Position = Position(t.Numbering(), open.First+1)
			}
		}
		return h, nil
	}
	if _, ok := t.Subscriptions().StatsOf(q.Subscription); !ok {
		return h, subscription.ErrNotFound
	}
	for _, pending := range t.Subscriptions().PendingOf(q.Subscription) {
		if h.Count++; pending.Txn == q.ID && pending.Cumulative {
			h.Position = Position(t.Numbering(), pending.Through+1)
		}
	}
	return h, nil
}

// Holdings asks a participant, of which it reads Name and Subscription, what it
// holds. The transaction may be zero.
func (s *Service) Holdings(ctx context.Context, p Participant, id entry.Txn) (Holdings, error) {
	log, scope, err := s.logOf(ctx, p)
	if err != nil {
		return Holdings{}, err
	}
	return s.holdings.ask(ctx, log, inquiry{id, scope.Stored(p.Subscription)})
}
