package subscription

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

var seeds = flag.Uint64("seeds", 40, "seeds for each case of the dispatch model; pick one with -run")

// model follows what the consumers of one subscription were given.
type model struct {
	t       *testing.T
	h       *topic
	rng     *rand.Rand
	options Options
	chunked bool

	messages []message
	clients  []*client
	permits  map[*client]int
	unacked  map[uint64]bool
	holder   map[uint64]*client
	// staked has the transaction, numbered from 1, that has acked an entry. unordered
	// are the entries that were ever in one.
	staked    map[uint64]uint64
	unordered map[uint64]bool
	txn       uint64
}

func TestDispatchMatchesModel(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		chunked bool
	}{
		"Failover":         {Options{Type: Failover}, false},
		"Shared":           {Options{Type: Shared}, true},
		"KeyShared":        {Options{Type: KeyShared}, false},
		"KeyShared chunks": {Options{Type: KeyShared}, true},
		"out of order":     {Options{Type: KeyShared, AllowOutOfOrder: true}, true},
		"sticky":           {Options{Type: KeyShared, Sticky: true}, false},
	} {
		for seed := range *seeds {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				scenario(t, func(t *testing.T, h *topic) {
					if seed%2 == 0 {
						h.limits = &limits{lookAhead: 8, delayed: 3, delayedRun: 2, packedBytes: 200, queueBytes: 300, pendingBytes: 1 << 20}
						h.rule(func(p *policy.Effective) { p.MaxUnackedPerConsumer, p.MaxUnackedPerSubscription = 12, 30 })
					}
					if seed%5 == 0 {
						h.rule(func(p *policy.Effective) { p.DispatchRate.Messages, p.SubscriptionDispatchRate.Bytes = 9, 700 })
					}
					m := model{
						t: t, h: h, rng: rand.New(rand.NewPCG(seed, 0)), options: c.options, chunked: c.chunked,
						permits: map[*client]int{}, unacked: map[uint64]bool{}, holder: map[uint64]*client{},
						staked: map[uint64]uint64{}, unordered: map[uint64]bool{}, txn: 1,
					}
					m.options.Durable = true
					for range 400 {
						m.act()
						m.observe()
					}
					m.finish()
				})
			})
		}
	}
}

func (m *model) join(part int32) {
	o := m.options
	o.Name, o.Priority = fmt.Sprint("c", m.rng.IntN(6)), m.rng.Int32N(2)
	if o.Sticky {
		o.Ranges = []HashRange{{part << 14, (part+1)<<14 - 1}}
	}
	c, err := m.h.try(o)
	if err != nil {
		require.ErrorIs(m.t, err, ErrHashRanges)
		return
	}
	c.Start()
	m.clients = append(m.clients, c)
}

func (m *model) publish() {
	msg := message{key: fmt.Sprint("k", m.rng.IntN(8)), batch: m.rng.IntN(3), size: m.rng.IntN(100)}
	if m.rng.IntN(8) == 0 {
		msg.deliverAt = time.Now().UnixMilli() + m.rng.Int64N(3000)
	} else if m.chunked && m.rng.IntN(2) == 0 {
		msg.uuid, msg.batch = fmt.Sprint(msg.key, len(m.messages)/20), 0
	}
	if msg.hidden = m.rng.IntN(20) == 0; !msg.hidden {
		m.unacked[uint64(len(m.messages))] = true
	}
	m.messages = append(m.messages, msg)
	m.h.publish(msg)
}

// some picks among the offsets that a client holds.
func (m *model) some(c *client) []uint64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.holder)), func(o uint64) bool {
		return m.holder[o] != c || m.rng.IntN(2) == 0
	})
}

func (m *model) ack(c *client, offsets ...uint64) {
	c.ack(offsets...)
	for _, o := range offsets {
		delete(m.unacked, o)
		delete(m.holder, o)
	}
}

func (m *model) flow(c *client, permits int) {
	m.permits[c] += permits
	c.Flow(uint32(permits))
}

func (m *model) release(c *client) {
	maps.DeleteFunc(m.holder, func(_ uint64, by *client) bool { return by == c })
}

func (m *model) ackInTxn(c *client) {
	n := m.txn + m.rng.Uint64N(2)
	for _, o := range m.some(c) {
		if err := c.ackIn(n, false, Position{Offset: o}); m.staked[o] != 0 {
			require.ErrorIs(m.t, err, ErrTxnConflict)
		} else {
			require.NoError(m.t, err)
			m.staked[o], m.unordered[o] = n, true
		}
	}
}

// endTxn ends the oldest transaction.
func (m *model) endTxn(commit bool) {
	require.NoError(m.t, m.h.EndTxn(m.t.Context(), txn(m.txn), commit))
	for o, n := range m.staked {
		if n != m.txn {
			continue
		}
		if commit {
			delete(m.unacked, o)
		} else if m.options.Type.ordered() && m.unacked[o] && (m.holder[o] != nil || m.passed(o)) {
			clear(m.holder)
		}
		delete(m.holder, o)
		delete(m.staked, o)
	}
	m.txn++
}

// passed reports whether a later entry is held.
func (m *model) passed(offset uint64) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.holder)), func(o uint64) bool { return o > offset })
}

func (m *model) forgetBelow(start uint64) {
	maps.DeleteFunc(m.unacked, func(o uint64, _ bool) bool { return o < start })
	maps.DeleteFunc(m.holder, func(o uint64, _ *client) bool { return o < start })
}

func (m *model) act() {
	op := m.rng.IntN(45)
	if len(m.clients) == 0 || op < 2 {
		m.join(m.rng.Int32N(4))
		return
	}
	i := m.rng.IntN(len(m.clients))
	c := m.clients[i]
	switch {
	case op < 4:
		c.Close()
		m.release(c)
		m.clients = slices.Delete(m.clients, i, i+1)
	case op < 16:
		m.publish()
	case op < 24:
		m.flow(c, m.rng.IntN(6))
	case op < 31:
		m.ack(c, m.some(c)...)
	case op < 32 && len(m.messages) > 0:
		m.ack(c, m.rng.Uint64N(uint64(len(m.messages))))
	case op < 35:
		offsets := m.some(c)
		c.Redeliver(offsets)
		for _, o := range offsets {
			maps.DeleteFunc(m.holder, func(held uint64, by *client) bool {
				uuid := m.messages[held].uuid
				return held == o || by == c && uuid != "" && uuid == m.messages[o].uuid
			})
		}
		if len(offsets) == 0 || m.options.Type.ordered() {
			m.release(c)
		}
	case op < 37:
		c.setRoom([]int{0, 100, math.MaxInt, math.MaxInt}[m.rng.IntN(4)])
	case op < 38 && m.rng.IntN(4) == 0:
		start := min(m.h.start.Load()+m.rng.Uint64N(20), m.h.end.Load())
		m.h.start.Store(start)
		m.h.Floor()
		m.forgetBelow(start)
	case op == 40 || op == 41:
		m.ackInTxn(c)
	case op == 42:
		m.endTxn(m.rng.IntN(2) == 0)
	case op == 43 && m.rng.IntN(3) == 0:
		end := min(c.Stats().Floor+m.rng.Uint64N(6), m.h.end.Load())
		_, err := m.h.AckThrough(m.t.Context(), "s", end)
		require.NoError(m.t, err)
		m.forgetBelow(end)
	case op == 44 && m.rng.IntN(3) == 0:
		// A checkpoint has even the few delayed entries that changes leave out.
		m.h.log = [][]byte{m.h.AppendCheckpoint(nil)}
		m.h.takeOver()
		m.clients = nil
		clear(m.holder)
	default:
		time.Sleep(time.Duration(m.rng.IntN(800)) * time.Millisecond)
	}
}

// observe checks and records the new deliveries.
func (m *model) observe() {
	for _, c := range m.clients {
		if slices.Contains(c.notices, false) { // Its successor starts over.
			m.release(c)
		}
		c.notices = nil
	}
	for _, c := range m.clients {
		for _, d := range c.take() {
			m.check(c, d)
			m.holder[d.Offset] = c
			m.permits[c] -= int(d.Messages)
		}
	}
}

func (m *model) check(c *client, d Delivery) {
	t, msg, kind := m.t, m.messages[d.Offset], m.options.Type
	require.Equal(t, m.h.entries[d.Offset], d.Entry)
	require.True(t, m.unacked[d.Offset], "%d is delivered after its ack", d.Offset)
	require.True(t, m.holder[d.Offset] == nil, "%d is delivered while it is held", d.Offset)
	require.Zero(t, m.staked[d.Offset], "%d is delivered while a transaction has it", d.Offset)
	require.Positive(t, m.permits[c])
	if !kind.ordered() {
		require.LessOrEqual(t, msg.deliverAt, time.Now().UnixMilli())
	}
	if m.options.Sticky {
		require.True(t, covers(c.member.Ranges, hashOf(msg)))
	}
	for o := range m.unacked {
		other, by := m.messages[o], m.holder[o]
		sameKey := kind == KeyShared && !m.options.AllowOutOfOrder && other.key == msg.key
		sameMessage := msg.uuid != "" && other.uuid == msg.uuid
		if by != nil && by != c && (kind.ordered() || sameKey || sameMessage) {
			t.Fatalf("%d and %d are at different consumers", o, d.Offset)
		}
		// A delayed entry has no place in its key's order, and the rest of a
		// chunked message may pass other entries of its key.
		sameKey = sameKey && other.deliverAt == 0 && msg.deliverAt == 0 && msg.uuid == ""
		if by == nil && o < d.Offset && m.staked[o] == 0 && (kind.ordered() || !m.unordered[o]) && (kind.ordered() || sameKey || sameMessage) {
			t.Fatalf("%d overtakes %d", d.Offset, o)
		}
	}
}

// finish lets every consumer work freely: then nothing may be left.
func (m *model) finish() {
	for _, commit := range []bool{true, false} {
		m.endTxn(commit)
		m.observe()
	}
	for part := range int32(4) {
		m.join(part)
		m.observe()
	}
	for _, c := range m.clients {
		m.flow(c, 1_000_000)
		c.setRoom(math.MaxInt)
	}
	for {
		time.Sleep(5 * time.Second)
		m.observe()
		if len(m.holder) == 0 {
			break
		}
		m.ack(m.clients[0], slices.Collect(maps.Keys(m.holder))...)
	}
	require.Empty(m.t, m.unacked, "entries were never delivered")
	require.Zero(m.t, m.clients[0].Stats().Backlog)
	if s, ok := m.clients[0].sub.dispatcher.strategy.(*shared); ok {
		require.Zero(m.t, len(s.held.pages)+len(s.waiting)+len(s.keys)+len(s.chunks)+len(s.parked)+len(s.redeliveries.pages)+len(s.withheld))
		require.Zero(m.t, s.again.size+s.again.bytes+int(s.unacked))
	}
}

// Real goroutines publish, save, join, consume and leave at once. A lost wake-up
// or a lock taken out of order keeps the backlog from draining.
func TestConcurrentUseDrainsTheBacklog(t *testing.T) {
	const total = 5000
	for _, kind := range []Type{Failover, Shared, KeyShared} {
		h := newTopic(t)
		require.NoError(t, h.Create(t.Context(), "s", Earliest))
		deadline := time.Now().Add(time.Minute)
		unfinished := func() bool {
			floor, _ := h.Floor()
			return floor < total && time.Now().Before(deadline)
		}
		var workers sync.WaitGroup
		for i := range 3 {
			workers.Go(func() {
				o := Options{Type: kind, Durable: true, Name: fmt.Sprint(i), Partition: -1}
				c := h.join(o, 10)
				for taken := 0; unfinished(); runtime.Gosched() {
					for _, d := range c.drain() {
						if taken++; taken%700 == 0 {
							c.Close()
							c = h.join(o, 10)
							break
						}
						c.ack(d.Offset)
						c.Flow(1)
					}
				}
			})
		}
		for i := range total {
			h.publish(message{key: fmt.Sprint(i % 50)})
			if i%100 == 0 {
				h.save()
				h.locked(func() { h.AppendCheckpoint(nil) })
			}
			runtime.Gosched()
		}
		workers.Wait()
		require.Zero(t, h.Stats()[0].Backlog, kind)
	}
}
