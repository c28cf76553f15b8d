package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

var (
	errWrongKind = errors.New("not for this kind of topic")
	errNoMessage = errors.New("no such message")
)

var subscriptionStatuses = []errorStatus{
	{http.StatusNotFound, []error{errNoMessage}},
	{http.StatusMethodNotAllowed, []error{errWrongKind}},
	{http.StatusPreconditionFailed, []error{topic.ErrNeeded}},
}

// logEndpoint answers a request about one log of this broker.
type logEndpoint func(*http.Request, logSet, *topic.Topic) (any, error)

// onLog makes an endpoint for a plain topic or one partition. It must read no body,
// because it runs again if the log moves meanwhile.
func (s *server) onLog(e logEndpoint) endpoint {
	return onTopic(func(r *http.Request, name names.Topic) (any, error) { return s.withLog(r, name, e) })
}

func (s *server) withLog(r *http.Request, name names.Topic, e logEndpoint) (reply any, err error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	if logs.Partitions > 0 {
		return nil, refuse(errWrongKind, "%s is partitioned, and this is for one partition, such as %s", name, name.Partition(0))
	}
	err = s.forEach(r.Context(), logs, action{here: func(_ context.Context, _ int, t *topic.Topic) (err error) {
		reply, err = e(r, logs, t)
		return logs.scope.Explain(err)
	}})
	return reply, err
}

// pathNumber reads a whole number in the path.
func pathNumber(r *http.Request, name string) (int64, error) {
	n, err := strconv.ParseInt(r.PathValue(name), 10, 64)
	if err != nil {
		return 0, refuse(errBadRequest, "%s must be a whole number, not %.40q", name, r.PathValue(name))
	}
	return n, nil
}

// queryNumber reads one in the query.
func queryNumber(r *http.Request, name string, otherwise int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, refuse(errBadRequest, "%s must be a whole number, not %.40q", name, text)
	}
	return n, nil
}

// noID is for a body that must have an id. No topic has ledger 0.
var noID client.MessageID

func readPosition(r *http.Request, otherwise client.MessageID) (client.Position, error) {
	p := client.Position{MessageID: otherwise, BatchIndex: -1}
	err := readBody(r, &p)
	if err == nil && p.MessageID == noID {
		err = refuse(errBadRequest, `the body must be a message id, such as {"ledgerId": 12, "entryId": 0}`)
	}
	return p, err
}

// locate returns the first message at a position, or after it if it is excluded.
func locate(ctx context.Context, t *topic.Topic, p client.Position) (subscription.Position, error) {
	start, end := t.Bounds()
	switch p.Ledger {
	case client.Earliest.Ledger:
		return subscription.Position{Offset: start}, nil
	case client.Latest.Ledger:
		return subscription.Position{Offset: end}, nil
	}
	offset, ok := t.Numbering().Offset(p.Ledger, p.Entry, t.Written())
	if !ok {
		return subscription.Position{}, refuse(errPrecondition, "%s is not a message id of %s", idText(p.MessageID), t.Name())
	}
	if offset < int64(start) || uint64(offset) >= end {
		return subscription.Position{Offset: min(uint64(max(offset, int64(start))), end)}, nil
	}
	at, first := subscription.Position{Offset: uint64(offset)}, p.BatchIndex
	if first < 0 || first == 0 && !p.Excluded {
		if p.Excluded {
			at.Offset++
		}
		return at, nil
	}
	if p.Excluded {
		first++
	}
	e, err := readEntry(ctx, t, at.Offset)
	if err != nil {
		return at, err
	}
	if uint(first) >= uint(e.Messages) {
		return subscription.Position{Offset: at.Offset + 1}, nil
	}
	at.Unacked = make([]int64, (int(e.Messages)+63)/64)
	for i := first; i < int(e.Messages); i++ {
		at.Unacked[i/64] |= 1 << (i % 64)
	}
	return at, nil
}

func readEntry(ctx context.Context, t *topic.Topic, offset uint64) (entry.Entry, error) {
	entries, err := t.Read(ctx, offset, 1, nil)
	if err != nil {
		return entry.Entry{}, err
	}
	if len(entries) == 0 || entries[0].Offset != offset {
		return entry.Entry{}, refuse(errNoMessage, "%s has no message %s", t.Name(), idText(idAt(t, offset)))
	}
	return entries[0], nil
}

func idAt(t *topic.Topic, offset uint64) (id client.MessageID) {
	id.Ledger, id.Entry = t.Numbering().MessageID(offset)
	_, id.Partition = t.Name().SplitPartition()
	return id
}

// idBefore is the id of the entry before an offset. Before the first it has entry -1.
func idBefore(t *topic.Topic, offset uint64) client.MessageID {
	if offset > 0 {
		return idAt(t, offset-1)
	}
	id := idAt(t, 0)
	id.Entry = -1
	return id
}

func idText(id client.MessageID) string { return fmt.Sprintf("%d:%d", id.Ledger, id.Entry) }
