package subscription

import (
	"cmp"
	"context"
	"encoding/binary"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// message describes an entry to publish.
type message struct {
	key, uuid                      string
	base64, hidden                 bool
	batch, size                    int
	sequence, published, deliverAt int64
}

func (m message) entry() entry.Entry {
	var meta []byte
	number := func(field protowire.Number, value int64) {
		if value != 0 {
			meta = protowire.AppendVarint(protowire.AppendTag(meta, field, protowire.VarintType), uint64(value))
		}
	}
	text := func(field protowire.Number, value string) {
		if value != "" {
			meta = protowire.AppendString(protowire.AppendTag(meta, field, protowire.BytesType), value)
		}
	}
	text(1, "producer")
	number(2, m.sequence)
	number(3, m.published)
	text(6, m.key)
	number(11, int64(m.batch))
	if m.base64 {
		number(17, 1)
	}
	number(19, m.deliverAt)
	if m.uuid != "" {
		text(26, m.uuid)
		number(27, 3)
	}
	data := binary.BigEndian.AppendUint32([]byte{0x0e, 0x01, 0, 0, 0, 0}, uint32(len(meta)))
	return entry.Entry{Hidden: m.hidden, Messages: int32(max(m.batch, 1)), Data: slices.Concat(data, meta, make([]byte, m.size))}
}

// topic is a Host in memory. Like a real one, it calls the Set under its lock.
type topic struct {
	*Set
	t                   testing.TB
	start, end          atomic.Uint64
	changed, terminated atomic.Bool
	rules               atomic.Pointer[policy.Effective]

	mu               sync.Mutex
	entries          []entry.Entry
	reads, readBytes int
	readError        error
	log              [][]byte
	holdSyncs        bool
	heldSyncs        []func(error)
}

func newTopic(t testing.TB) *topic {
	h := &topic{t: t}
	h.Set = NewSet(h, slog.New(slog.DiscardHandler))
	h.RunBy(new(Runner))
	t.Cleanup(func() { h.Close(nil) })
	return h
}

// scenario runs a test in virtual time.
func scenario(t *testing.T, test func(*testing.T, *topic)) {
	synctest.Test(t, func(t *testing.T) { test(t, newTopic(t)) })
}

func (h *topic) Bounds() (start, end uint64) { return h.start.Load(), h.end.Load() }
func (h *topic) Changed()                    { h.locked(func() { h.changed.Store(true) }) }

func (h *topic) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *topic) Read(_ context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reads++
	if h.readError != nil {
		return nil, h.readError
	}
	size := 0
	for _, e := range h.entries[max(from, h.start.Load()):] {
		if size > 0 && size+len(e.Data) > maxBytes {
			break
		}
		into, size = append(into, e), size+len(e.Data)
	}
	h.readBytes += size
	return into, nil
}

func (h *topic) Sync(done func(error)) {
	held := false
	h.locked(func() {
		if held = h.holdSyncs; held {
			h.heldSyncs = append(h.heldSyncs, done)
		}
	})
	if !held {
		h.save()
		done(nil)
	}
}

func (h *topic) save() {
	h.locked(func() {
		h.changed.Store(false)
		if changes := h.AppendChanges(nil); len(changes) > 0 {
			h.log = append(h.log, changes)
		}
	})
}

func (h *topic) publish(messages ...message) {
	h.locked(func() {
		for _, m := range messages {
			e := m.entry()
			e.Offset = uint64(len(h.entries))
			h.entries = append(h.entries, e)
		}
		h.end.Store(uint64(len(h.entries)))
		h.Wake()
	})
}

// takeOver replaces the Set with one that has only what was saved.
func (h *topic) takeOver() {
	h.save()
	old := h.Set
	old.Close(nil)
	synctest.Wait()
	h.Set = NewSet(h, old.logger)
	h.limits = old.limits
	for _, changes := range h.log {
		require.NoError(h.t, h.Apply(changes))
	}
}

func (h *topic) fill(n int, m message) { h.publish(slices.Repeat([]message{m}, n)...) }

// client is a Sink that records what it is given.
type client struct {
	*Consumer
	mu       sync.Mutex
	room     int
	got      []Delivery
	notices  []bool
	detached []error
	drained  int
}

func (h *topic) try(o Options) (*client, error) {
	if o.Subscription == "" {
		o.Subscription = "s"
	}
	c := &client{room: math.MaxInt}
	var err error
	c.Consumer, err = h.Attach(context.Background(), o, c)
	return c, err
}

func (h *topic) join(o Options, permits uint32) *client {
	c, err := h.try(o)
	require.NoError(h.t, err)
	c.Start()
	c.Flow(permits)
	return c
}

func (c *client) Room() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.room
}

func (c *client) setRoom(room int) {
	c.mu.Lock()
	wasFull := c.room <= 0
	c.room = room
	c.mu.Unlock()
	if wasFull {
		c.Resume()
	}
}

func (c *client) Deliver(deliveries []Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range deliveries {
		d.Unacked = slices.Clone(d.Unacked)
		c.got = append(c.got, d)
		c.room -= len(d.Data)
	}
}

func (c *client) Drained()              { c.drained++ }
func (c *client) Active(active bool)    { c.notices = append(c.notices, active) }
func (c *client) Detached(reason error) { c.detached = append(c.detached, reason) }

func (c *client) drain() []Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	got := c.got
	c.got = nil
	return got
}

// take waits until dispatch rests, and returns the new deliveries.
func (c *client) take() []Delivery {
	synctest.Wait()
	return c.drain()
}

func (c *client) offsets() []uint64 {
	var offsets []uint64
	for _, d := range c.take() {
		offsets = append(offsets, d.Offset)
	}
	return offsets
}

func (c *client) expect(t *testing.T, offsets ...uint64) {
	t.Helper()
	require.Equal(t, offsets, c.offsets())
}

func (c *client) ack(offsets ...uint64) {
	acks := make([]Position, len(offsets))
	for i, offset := range offsets {
		acks[i].Offset = offset
	}
	c.Ack(acks)
}

func txn(n uint64) entry.Txn { return entry.Txn{Coordinator: 1, Sequence: n} }

// ackIn acks in a transaction, on a host that syncs at once.
func (c *client) ackIn(n uint64, cumulative bool, acks ...Position) (err error) {
	c.AckInTxn(txn(n), acks, cumulative, func(result error) { err = result })
	return err
}

func hashOf(m message) uint16 {
	e := m.entry()
	meta := metadata(&e)
	return new(hasher).hash(&meta)
}

// only returns the range that holds just a key's hash.
func only(key string) []HashRange {
	hash := int32(hashOf(message{key: key}))
	return []HashRange{{hash, hash}}
}

func (h *topic) Policy() *policy.Effective { return cmp.Or(h.rules.Load(), &policy.Builtin) }
func (h *topic) Terminated() bool          { return h.terminated.Load() }

// rule changes the topic's policy.
func (h *topic) rule(change func(*policy.Effective)) {
	rules := *h.Policy()
	change(&rules)
	h.rules.Store(&rules)
	h.PolicyChanged()
}
