// Package gateway serves Pulsar's WebSocket API and REST produce. It plays the part
// of a Pulsar client inside the broker: it routes keys to partitions, packs and
// unpacks entries, and keeps the timers of negative acks.
//
// Any broker in a topic's allowed regions serves it. When it moves, a session attaches again by
// itself. A producer then resends the same bytes, which the topic recognises. A
// consumer remembers what its client holds and which acks are not yet durable, and
// drops those messages when they come again.
//
// # Memory
//
// A session holds at most maxPendingBytes of messages on their way in, maxOutput of
// frames on their way out, maxPrefetch of entries, one opened entry, maxAssembly of
// chunks, and the ids of maxKnown messages. Each limit makes the sender wait.
// All but the ids count in the node's pool, and the first three shrink as that fills.
//
// # Concurrency
//
// A producer's state belongs to one goroutine for each partition that it uses, and
// a consumer's to one goroutine. Topics call sinks under their own locks, so sinks
// only post to a mailbox.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	clientVersion = "Longhaul gateway"
	// attachTimeout outlasts a takeover.
	attachTimeout = 30 * time.Second
	// farewell bounds each wait at the end of a session.
	farewell = 3 * time.Second
	// minWindow is what a limit on bytes falls to when memory is short.
	minWindow = 16 << 10
)

// ErrInvalid is wrapped by the refusal of an option, a frame or a body.
var ErrInvalid = errors.New("invalid request")

var errStopping = fmt.Errorf("the node is stopping: %w", context.Canceled)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Options are what a Gateway works with.
type Options struct {
	Router  *shadow.Router
	Catalog *catalog.Catalog
	Schemas *schema.Registry
	// Memory, if set, bounds the messages of all sessions.
	Memory *budget.Pool
	Logger *slog.Logger
}

// Gateway serves one broker's WebSocket sessions and REST producers.
type Gateway struct {
	options Options
	ctx     context.Context
	stop    context.CancelCauseFunc
	// serving is held for reading by every session.
	serving sync.RWMutex
}

// New returns a Gateway, which must be closed.
func New(o Options) *Gateway {
	g := &Gateway{options: o}
	g.ctx, g.stop = context.WithCancelCause(context.Background())
	return g
}

// Close ends all sessions, and waits for them.
func (g *Gateway) Close() error {
	g.stop(errStopping)
	g.serving.Lock()
	defer g.serving.Unlock()
	return nil
}

// Request is a client's wish for a session.
type Request struct {
	*http.Request
	Topic names.Topic
	// Allowed says why the client may no longer have its session, and MayProduce why
	// it may not publish to another topic. They are asked again and again.
	Allowed    func() error
	MayProduce func(names.Topic) error
}

// refusals are the errors that trying again does not cure.
var refusals = []error{
	ErrInvalid, shadow.ErrOutside, names.ErrInvalid, catalog.ErrTenantNotFound, catalog.ErrNamespaceNotFound, catalog.ErrTopicNotFound,
	catalog.ErrShape, catalog.ErrShadow, catalog.ErrTooManyTopics, catalog.ErrPolicy,
	topic.ErrFenced, topic.ErrTerminated, topic.ErrNotAllowed, topic.ErrQuotaFail, topic.ErrFull,
	subscription.ErrNotFound, subscription.ErrDeleted, subscription.ErrInvalid,
}

func isRefusal(err error) bool {
	return slices.ContainsFunc(refusals, func(kind error) bool { return errors.Is(err, kind) })
}

// reach opens a topic and calls use, until that works or is refused. A first
// attachment may create the topic, and tries again only while the topic is moving.
// A later one also waits for its own predecessor to go.
func (g *Gateway) reach(ctx context.Context, name names.Topic, first bool, use func(shadow.Topic) error) error {
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		t, err := g.options.Router.Reach(ctx, name, first)
		if err == nil {
			err = use(t)
		}
		if _, moved := errors.AsType[*topic.MovedError](err); moved {
			err = topic.ErrClosed
		}
		if err == nil || isRefusal(err) || first && !errors.Is(err, topic.ErrClosed) {
			return err
		}
		if !alarm.Sleep(ctx, pause) {
			return err
		}
	}
}

// mailbox passes items to one goroutine, and never blocks their sender. Senders
// bound what they post.
type mailbox[T any] struct {
	ready chan struct{}
	mu    sync.Mutex
	items []T
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{ready: make(chan struct{}, 1)} }

func (m *mailbox[T]) post(items ...T) {
	m.mu.Lock()
	m.items = append(m.items, items...)
	m.mu.Unlock()
	alarm.Wake(m.ready)
}

// take returns what was posted, in exchange for what it returned last time.
func (m *mailbox[T]) take(spent []T) []T {
	clear(spent)
	m.mu.Lock()
	defer m.mu.Unlock()
	items := m.items
	m.items = spent[:0]
	return items
}
