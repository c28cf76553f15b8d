package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyDataThatStaysBehindIsABacklog(t *testing.T) {
	var b backlog
	var received uint64
	now := time.Unix(1e9, 0)
	pings := func(rate uint64, behind ...uint64) bool {
		for _, bytes := range behind {
			now, received = now.Add(500*time.Millisecond), received+rate/2
			b.pinged(now, received+bytes, received)
		}
		return b.lasts(now)
	}
	require.False(t, pings(1e6, 0, 1e6, 1e6, 0, 1e6, 1e6), "bursts")
	require.False(t, pings(100e6, 5e5, 5e5, 5e5, 5e5), "lanes a few milliseconds apart")
	require.True(t, pings(1e6, 5e5, 5e5, 5e5))
	require.False(t, b.lasts(now.Add(2*time.Second)), "a cut")
	require.False(t, pings(1e6, 0))
}

func TestTheKernelCountsASessionsPackets(t *testing.T) {
	p := newPair(t)
	near, far := p.stream(StreamOptions{})
	require.NoError(t, near.Send(deadline(t), []byte("x")))
	recv(t, far)
	tcp, ok := p.TCP()
	require.True(t, ok)
	require.GreaterOrEqual(t, tcp.Packets, uint64(laneCount))
	require.Positive(t, tcp.Window)
	require.Equal(t, []*Session{p.Session}, p.endpoint.Sessions())
	p.Close(nil)
	eventually(t, func() bool { return len(p.endpoint.Sessions()) == 0 })
	_, ok = p.TCP()
	require.False(t, ok)
}
