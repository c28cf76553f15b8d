package admin

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Pulsar's tools ask about ledgers and cursors. A ledger here is only a range of
// message ids, and has nothing to do with how entries are stored.

// maxAckedRanges is the most ranges of acks that are listed for one cursor.
const maxAckedRanges = 1000

// partitioned is what each partition of a topic answered.
type partitioned[T any] struct {
	Metadata   client.Partitioning `json:"metadata"`
	Partitions map[names.Topic]T   `json:"partitions"`
}

// describeLogs describes a plain topic, or each used partition of another.
func describeLogs[T any](ctx context.Context, s *server, logs logSet,
	here func(*topic.Topic, shadow.Scope) T, there func(*client.Client, context.Context, names.Topic) (T, error),
) (any, error) {
	var mu sync.Mutex
	all := partitioned[T]{logs.Partitioning, map[names.Topic]T{}}
	note := func(i int, description T, err error) error {
		mu.Lock()
		defer mu.Unlock()
		all.Partitions[logs.names[i]] = description
		return err
	}
	err := s.forEach(ctx, logs, action{
		skipUnused: true, repeatable: true,
		here: func(_ context.Context, i int, t *topic.Topic) error { return note(i, here(t, logs.scope), nil) },
		there: func(ctx context.Context, i int, owner *client.Client) error {
			description, err := there(owner, ctx, logs.names[i])
			return note(i, description, err)
		},
	})
	if logs.Partitions == 0 {
		return all.Partitions[logs.names[0]], err
	}
	return all, err
}

func (s *server) getInternalStats(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.statsLogs(r.Context(), name, false)
	if err != nil {
		return nil, err
	}
	return describeLogs(r.Context(), s, logs, internalStats, (*client.Client).InternalStats)
}

func (s *server) getPartitionedInternalStats(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.statsLogs(r.Context(), name, true)
	if err != nil {
		return nil, err
	}
	return describeLogs(r.Context(), s, logs, internalStats, (*client.Client).InternalStats)
}

func (s *server) getInternalInfo(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	return describeLogs(r.Context(), s, logs, internalInfo, (*client.Client).InternalInfo)
}

func internalStats(t *topic.Topic, scope shadow.Scope) client.InternalStats {
	in := t.Stats()
	in.End = t.Written()
	out := client.InternalStats{
		EntriesAdded: in.End, Entries: in.End - in.Start, Size: in.Bytes, LastConfirmed: idText(idBefore(t, in.End)), State: "LedgerOpened",
		Ledgers: ledgersOf(t, &in), Cursors: map[string]client.CursorStats{}, Compacted: client.Ledger{ID: -1},
	}
	if view := t.View(); view.Horizon > 0 {
		entries, bytes := t.ViewSize()
		out.Compacted = client.Ledger{ID: idBefore(t, view.Horizon).Ledger, Entries: entries, Size: int64(bytes)}
	}
	if t.Terminated() {
		out.State = "Terminated"
	}
	current := out.Ledgers[len(out.Ledgers)-1]
	out.LedgerEntries, out.LedgerSize = current.Entries, current.Size
	for _, sub := range in.Subscriptions {
		name, ok := scope.Visible(sub.Name)
		if !ok {
			continue
		}
		var acked []string
		for _, r := range ackedRanges(t, sub.Name, in.End) {
			acked = append(acked, fmt.Sprintf("(%s..%s]", idText(r.From), idText(r.To)))
		}
		out.Cursors[name] = client.CursorStats{
			MarkDelete: idText(idBefore(t, sub.Floor)), Read: idText(idAt(t, sub.Next)), Acked: "[" + strings.Join(acked, ",") + "]",
			AckHoles: uint64(sub.AckHoles), Consumed: sub.Floor + sub.AckedBeyondFloor, Span: sub.Next - min(sub.Floor, sub.Next) + 1,
			Active: len(sub.Consumers) > 0,
		}
	}
	return out
}

func internalInfo(t *topic.Topic, scope shadow.Scope) client.InternalInfo {
	in := t.Stats()
	out := client.InternalInfo{Ledgers: ledgersOf(t, &in), Cursors: map[string]client.CursorInfo{}}
	if t.Terminated() {
		out.Terminated = new(idBefore(t, in.End))
	}
	for _, sub := range in.Subscriptions {
		if name, ok := scope.Visible(sub.Name); ok && sub.Durable {
			out.Cursors[name] = client.CursorInfo{MarkDelete: idBefore(t, sub.Floor), Acked: list(ackedRanges(t, sub.Name, in.End))}
		}
	}
	return out
}

// ledgersOf returns at least one ledger. They share the topic's size by their entries.
// One is offloaded when all that it retains is in S3.
func ledgersOf(t *topic.Topic, in *topic.Stats) []client.Ledger {
	var ledgers []client.Ledger
	coldEnd := t.Tiers().ColdEnd
	for end := in.End; ; {
		last := idAt(t, max(end, in.Start+1)-1)
		entries := min(uint64(last.Entry)+1, end-in.Start)
		size := int64(float64(in.Bytes) * float64(entries) / float64(max(in.End-in.Start, 1)))
		ledgers = append([]client.Ledger{{ID: last.Ledger, Entries: entries, Size: size, Offloaded: entries > 0 && end <= coldEnd}}, ledgers...)
		if end -= entries; end == in.Start {
			return ledgers
		}
	}
}

// ackedRanges returns the first ranges that a subscription has acked beyond its floor.
func ackedRanges(t *topic.Topic, stored string, end uint64) (acked []client.AckedRange) {
	pending, _ := t.Subscriptions().Pending(stored, 0, maxAckedRanges+1) // One that has just gone has none.
	for i, r := range pending[:min(len(pending), maxAckedRanges)] {
		next := end
		if i+1 < len(pending) {
			next = pending[i+1].Start
		}
		if r.End < next {
			acked = append(acked, client.AckedRange{From: idBefore(t, r.End), To: idBefore(t, next)})
		}
	}
	return acked
}

// getBacklog answers with Pulsar's PersistentOfflineTopicStats.
func (s *server) getBacklog(_ *http.Request, logs logSet, t *topic.Topic) (any, error) {
	stats := s.topicStats(t, logs.scope)
	type cursor struct {
		Backlog uint64 `json:"cursorBacklog"`
	}
	cursors, backlog := map[string]cursor{}, uint64(0)
	for name, sub := range stats.Subscriptions {
		if sub.Durable {
			cursors[name], backlog = cursor{sub.Backlog}, backlog+sub.Backlog
		}
	}
	return map[string]any{
		"topicName": logs.names[0], "brokerName": stats.Owner, "statGeneratedAt": time.Now().UnixMilli(),
		"storageSize": stats.StorageSize, "totalMessages": stats.Entries, "messageBacklog": backlog, "cursorDetails": cursors,
	}, nil
}

// getBacklogSize counts the bytes from a message on.
func (s *server) getBacklogSize(r *http.Request, name names.Topic) (any, error) {
	from, err := readPosition(r, client.Earliest)
	if err != nil {
		return nil, err
	}
	return s.withLog(r, name, func(r *http.Request, _ logSet, t *topic.Topic) (any, error) {
		at, err := locate(r.Context(), t, from)
		if err != nil {
			return nil, err
		}
		backlog, err := t.Backlog(r.Context(), at.Offset)
		return backlog.Bytes, err
	})
}
