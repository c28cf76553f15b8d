package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// maxPayload bounds an entry's payload once it is decompressed.
	maxPayload = 64 << 20
	// Browsing stops after so many messages, or once it has read and opened so many bytes.
	maxBrowsed, maxBrowsedBytes = 1000, 32 << 20
	// An analysis stops after so many entries, as Pulsar's does.
	maxAnalyzed = 10_000
	scanBytes   = 1 << 20
)

func (s *server) messageRoutes() []route {
	return []route{
		handle("GET "+topicPath+"/messageid/{milliseconds}", auth.Consume, onTopic(s.messageIDAt)),
		handle("GET "+topicPath+"/lastMessageId", auth.Consume, s.onLog(lastMessageID)),
		handle("GET "+topicPath+"/ledger/{ledger}/entry/{entry}", auth.Consume, s.onLog(getEntry)).withMessages(),
		handle("GET "+topicPath+"/examinemessage", auth.Consume, s.onLog(examine)).withMessages(),
		handle("GET "+subscriptionPath+"/position/{position}", auth.Consume, s.onLog(peek)).withMessages(),
		handle("POST "+subscriptionPath+"/analyzeBacklog", auth.Consume, s.onSubscription(s.analyzeBacklog)),
		handle("GET "+ownTopicPath+"/messages", auth.Consume, s.onLog(browse)).withMessages(),
		handle("GET "+ownTopicPath+"/subscription/{subscription}/messages", auth.Consume, s.onLog(browse)).withMessages(),
	}
}

func (s *server) messageIDAt(r *http.Request, name names.Topic) (any, error) {
	millis, err := pathNumber(r, "milliseconds")
	if err != nil {
		return nil, err
	}
	return s.withLog(r, name, func(r *http.Request, _ logSet, t *topic.Topic) (any, error) {
		offset, err := t.Subscriptions().OffsetAt(r.Context(), millis)
		return idAt(t, offset), err
	})
}

func lastMessageID(r *http.Request, _ logSet, t *topic.Topic) (any, error) {
	_, end := t.Bounds()
	last := client.Position{MessageID: idBefore(t, end), BatchIndex: -1}
	e, err := readEntry(r.Context(), t, max(end, 1)-1)
	if end == 0 || errors.Is(err, errNoMessage) {
		return last, nil
	}
	m, _ := entry.ParseMetadata(e.Data) // Without metadata it is no batch.
	last.BatchIndex = int(m.BatchSize) - 1
	return last, err
}

func getEntry(r *http.Request, _ logSet, t *topic.Topic) (any, error) {
	ledger, err1 := pathNumber(r, "ledger")
	index, err2 := pathNumber(r, "entry")
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	_, end := t.Bounds()
	offset, ok := t.Numbering().Offset(ledger, index, end)
	if !ok || index < 0 {
		return nil, refuse(errNoMessage, "%s has no message %d:%d", t.Name(), ledger, index)
	}
	return rawEntry(r.Context(), t, uint64(offset))
}

// examine counts entries from either end of the topic, and stops at the other.
func examine(r *http.Request, _ logSet, t *topic.Topic) (any, error) {
	position, err := queryNumber(r, "messagePosition", 1)
	if err != nil {
		return nil, err
	}
	start, end := t.Bounds()
	if start >= end {
		return nil, refuse(errPrecondition, "%s has no messages", t.Name())
	}
	n := min(uint64(max(position, 1)), end-start)
	switch from := r.URL.Query().Get("initialPosition"); from {
	case "earliest":
		return rawEntry(r.Context(), t, start+n-1)
	case "latest", "":
		return rawEntry(r.Context(), t, end-n)
	default:
		return nil, refuse(errPrecondition, "initialPosition must be earliest or latest, not %.40q", from)
	}
}

func peek(r *http.Request, logs logSet, t *topic.Topic) (any, error) {
	sub, err1 := subscriptionName(r)
	position, err2 := pathNumber(r, "position")
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	} else if position < 1 {
		return nil, refuse(errPrecondition, "positions count from 1")
	}
	if _, exists := t.Subscriptions().Properties(logs.scope.Stored(sub)); !exists {
		if !t.Policy().AutoCreateSubscriptions {
			return nil, fmt.Errorf("%w: %q", subscription.ErrNotFound, sub)
		}
		// In Pulsar a peek creates its subscription, as a consumer would.
		if err := t.Subscriptions().Create(r.Context(), logs.scope.Stored(sub), subscription.Earliest); err != nil && !errors.Is(err, subscription.ErrExists) {
			return nil, err
		}
	}
	offset, ok := t.Subscriptions().Unacked(logs.scope.Stored(sub), int(position))
	if !ok {
		return nil, refuse(errNoMessage, "the backlog of %q has fewer than %d entries", sub, position)
	}
	return rawEntry(r.Context(), t, offset)
}

// scan visits entries from an offset on, until visit returns false: all, or those that
// a subscription has not acked.
func scan(ctx context.Context, t *topic.Topic, stored string, from uint64, visit func(*entry.Entry) bool) (err error) {
	var entries []entry.Entry
	for _, end := t.Bounds(); ; {
		wanted := []subscription.Range{{Start: from, End: end}}
		if stored != "" {
			if wanted, err = t.Subscriptions().Pending(stored, from, maxAckedRanges); err != nil {
				return err
			}
		}
		if len(wanted) == 0 || wanted[0].Start >= end {
			return nil
		}
		if entries, err = t.Read(ctx, wanted[0].Start, scanBytes, entries[:0]); err != nil || len(entries) == 0 {
			return err
		}
		for i := 0; i < len(entries) && len(wanted) > 0; i++ {
			e := &entries[i]
			if from = e.Offset + 1; e.Offset >= wanted[0].Start && e.Offset < wanted[0].End && !e.Hidden && !visit(e) {
				return nil
			}
			if from >= wanted[0].End {
				wanted = wanted[1:]
			}
		}
	}
}

// backlogAnalysis is Pulsar's AnalyzeSubscriptionBacklogResult. There are no
// filters, so all is accepted.
type backlogAnalysis struct {
	Entries          int64  `json:"entries"`
	Messages         int64  `json:"messages"`
	AcceptedEntries  int64  `json:"filterAcceptedEntries"`
	AcceptedMessages int64  `json:"filterAcceptedMessages"`
	Aborted          bool   `json:"aborted"`
	First            string `json:"firstMessageId,omitempty"`
	Last             string `json:"lastMessageId,omitempty"`
}

func (s *server) analyzeBacklog(r *http.Request, c cursors) (any, error) {
	from, err := readPosition(r, client.Earliest)
	if err != nil {
		return nil, err
	}
	return s.withLog(r, c.topic, func(r *http.Request, _ logSet, t *topic.Topic) (any, error) {
		at, err := locate(r.Context(), t, from)
		if err != nil {
			return nil, err
		}
		var a backlogAnalysis
		giveUp := time.Now().Add(requestTimeout / 2)
		err = scan(r.Context(), t, c.stored(), at.Offset, func(e *entry.Entry) bool {
			if a.Aborted = a.Entries == maxAnalyzed || time.Now().After(giveUp); !a.Aborted {
				a.Entries, a.Messages, a.Last = a.Entries+1, a.Messages+int64(e.Messages), idText(idAt(t, e.Offset))
				a.First = cmp.Or(a.First, a.Last)
			}
			return !a.Aborted
		})
		a.AcceptedEntries, a.AcceptedMessages = a.Entries, a.Messages
		return a, err
	})
}

func browse(r *http.Request, logs logSet, t *topic.Topic) (any, error) {
	from, err1 := queryNumber(r, "from", math.MinInt64)
	count, err2 := queryNumber(r, "count", 10)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	} else if count < 1 || count > maxBrowsed {
		return nil, refuse(errBadRequest, "count must be from 1 to %d", maxBrowsed)
	}
	var stored string
	if r.PathValue("subscription") != "" {
		sub, err := subscriptionName(r)
		if err != nil {
			return nil, err
		}
		stored = logs.scope.Stored(sub)
	}
	offset, err := t.Subscriptions().OffsetAt(r.Context(), from)
	if err != nil {
		return nil, err
	}
	shown, size := []client.Message{}, 0
	err = scan(r.Context(), t, stored, offset, func(e *entry.Entry) bool {
		metadata, _ := entry.ParseMetadata(e.Data) // If that fails, so does opening the batch.
		whole := client.Message{Topic: logs.names[0], ID: idText(idAt(t, e.Offset)), Producer: string(metadata.Producer)}
		whole.Published = time.UnixMilli(min(max(metadata.PublishTime, 0), lastDate)).UTC()
		messages, err := batch.Messages(e.Data, maxPayload)
		if err != nil {
			whole.Unreadable = err.Error()
			shown = append(shown, whole)
		}
		size += len(e.Data)
		for _, m := range messages[:min(len(messages), int(count)-len(shown))] {
			shown, size = append(shown, describeMessage(whole, m)), size+len(m.Payload)
		}
		return len(shown) < int(count) && size < maxBrowsedBytes
	})
	return shown, err
}

func describeMessage(out client.Message, m batch.Message) client.Message {
	if m.Index >= 0 {
		out.ID += ":" + strconv.Itoa(m.Index)
	}
	if m.HasKey {
		out.Key = &m.Key
	}
	if !m.NullValue {
		out.Payload = append([]byte{}, m.Payload...)
	}
	out.Properties = propertyMap(m.Properties)
	return out
}

func propertyMap(properties []batch.Property) map[string]string {
	all := make(map[string]string, len(properties))
	for _, p := range properties {
		all[p.Key] = p.Value
	}
	return all
}
