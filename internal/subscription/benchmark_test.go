package subscription

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// endless is a Host that repeats some entries up to its end.
type endless struct {
	entries []entry.Entry
	end     uint64
}

func (h *endless) Bounds() (start, end uint64) { return 0, h.end }
func (h *endless) Changed()                    {}
func (h *endless) Sync(done func(error))       { done(nil) }

func (h *endless) Read(_ context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	for ; from < h.end && maxBytes > 0; from++ {
		e := h.entries[from%uint64(len(h.entries))]
		e.Offset = from
		into, maxBytes = append(into, e), maxBytes-len(e.Data)
	}
	return into, nil
}

// acker is a Sink that passes what it gets to the goroutine that acks it.
type acker struct {
	*Consumer
	receipts chan receipt
}

type receipt struct {
	by   *acker
	acks []Position
}

func (a *acker) Room() int      { return math.MaxInt }
func (a *acker) Active(bool)    {}
func (a *acker) Detached(error) {}

func (a *acker) Deliver(deliveries []Delivery) {
	acks := make([]Position, len(deliveries))
	for i := range deliveries {
		acks[i].Offset = deliveries[i].Offset
	}
	a.receipts <- receipt{a, acks}
}

// consume delivers and individually acks so many unbatched 1 KB entries, with
// 1,000 permits for each consumer.
func consume(t testing.TB, kind Type, consumers, entries int) {
	const window = 1000
	host := &endless{end: uint64(entries)}
	for i := range 500 {
		host.entries = append(host.entries, message{key: fmt.Sprint(i), size: 1000}.entry())
	}
	set := NewSet(host, slog.New(slog.DiscardHandler))
	defer set.Close(nil)
	receipts := make(chan receipt, consumers*window)
	ackers := make([]*acker, consumers)
	for i := range ackers {
		a := &acker{receipts: receipts}
		var err error
		a.Consumer, err = set.Attach(t.Context(), Options{Subscription: "s", Type: kind, Durable: true}, a)
		require.NoError(t, err)
		a.Start()
		ackers[i] = a
	}
	for _, a := range ackers {
		a.Flow(window)
	}
	for entries > 0 {
		r := <-receipts
		r.by.Ack(r.acks)
		r.by.Flow(uint32(len(r.acks)))
		entries -= len(r.acks)
	}
	require.Zero(t, set.Stats()[0].Backlog)
}

func TestNoAllocationPerEntry(t *testing.T) {
	const entries = 200_000
	for _, kind := range []Type{Exclusive, Shared, KeyShared} {
		require.Less(t, testing.AllocsPerRun(1, func() { consume(t, kind, 1, entries) }), entries/10.0, kind)
	}
}

func BenchmarkDeliverAndAck(b *testing.B) {
	for _, c := range []struct {
		kind      Type
		consumers int
	}{{Exclusive, 1}, {Shared, 1}, {Shared, 8}, {KeyShared, 1}, {KeyShared, 8}} {
		b.Run(fmt.Sprint(c.kind, "/", c.consumers), func(b *testing.B) {
			b.ReportAllocs()
			consume(b, c.kind, c.consumers, b.N)
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "entries/s")
		})
	}
}

func (*endless) Policy() *policy.Effective { return &policy.Builtin }
func (*endless) Terminated() bool          { return false }
