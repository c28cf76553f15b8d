package transport

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOrderSurvivesChangesOfClass(t *testing.T) {
	const count = 3000
	p, ctx := newPair(t), deadline(t)
	near, far := p.stream(StreamOptions{Compress: true})
	go func() {
		random, filler := rand.New(rand.NewPCG(1, 2)), noise(1<<20)
		for i := range uint32(count) {
			near.SetClass(Class(random.IntN(2)))
			if near.Send(ctx, binary.BigEndian.AppendUint32(nil, i), filler[:random.IntN(1<<random.IntN(20))]) != nil {
				return
			}
		}
	}()
	for i := range uint32(count) {
		require.Equal(t, i, binary.BigEndian.Uint32(recv(t, far)))
	}
	require.Positive(t, inspect(p.Session, func() uint64 { return min(p.data.sent[Live], p.data.sent[Bulk]) }))
	settled(t, p.Session)
}

func TestLivePassesBulkThatIsStuck(t *testing.T) {
	a, b := twoNodes(t)
	way := newPath(t, b.Addr(), nil)
	p, ctx := pairOf(t, dial(t, a, way.Addr(), DialOptions{}), b), deadline(t)
	live, liveFar := p.stream(StreamOptions{})
	bulk, bulkFar := p.stream(StreamOptions{Class: Bulk})
	way.swallow.Store(new(func(from net.Addr) bool {
		return from.String() != p.lanes[0].wire.LocalAddr().String() && from.String() != p.lanes[1].wire.LocalAddr().String()
	}))
	require.NoError(t, bulk.Queue(nil, noise(1<<20)))
	eventually(t, func() bool { return bulk.Queued() < 1<<20 })
	require.NoError(t, live.Send(ctx, []byte("now")))
	require.Equal(t, "now", string(recv(t, liveFar)))
	require.Zero(t, inspect(bulkFar.session, bulkFar.inbox.Len))
}

func TestBulkKeepsItsShareOfABudget(t *testing.T) {
	p := newPair(t)
	live, _ := p.stream(StreamOptions{})
	bulk, _ := p.stream(StreamOptions{Class: Bulk})
	const size = 16 << 20
	p.SetBudget(4 << 20)
	require.NoError(t, live.Queue(nil, make([]byte, size)))
	require.NoError(t, bulk.Queue(nil, make([]byte, size)))
	eventually(t, func() bool { return bulk.Queued() < size-size/32 })
	require.Positive(t, live.Queued())
	require.Less(t, live.Queued(), size)
}

func TestEffortFollowsTheWaitForThePath(t *testing.T) {
	var e effort
	after := func(worked, waited time.Duration) int {
		e.worked, e.waited = e.worked+worked, e.waited+waited
		e.adjust()
		return e.level
	}
	require.Equal(t, 0, after(effortSpan, 0))
	require.Equal(t, 1, after(effortSpan, time.Second))
	require.Equal(t, 2, after(0, time.Second))
	require.Equal(t, 2, after(effortSpan, time.Second))
	require.Equal(t, 2, after(effortSpan, 10*effortSpan))
	require.Equal(t, 2, after(effortSpan/2, 0))
	require.Equal(t, 1, after(effortSpan/2, 0))
}
