package budget

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

// client leaves when it is evicted.
type client struct {
	*Account
	reason chan error
}

func newClient(p *Pool) *client {
	c := &client{reason: make(chan error, 1)}
	c.Account = p.Client(func(reason error) {
		c.reason <- reason
		c.Close()
	})
	return c
}

// inBubble gives a test a pool of 32 MiB and virtual time, and checks that it leaves nothing behind.
func inBubble(t *testing.T, test func(*testing.T, *Pool)) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(32 * mib)
		test(t, p)
		time.Sleep(2 * calmSweep)
		p.mu.Lock()
		defer p.mu.Unlock()
		require.Zero(t, p.Used())
		require.Empty(t, p.accounts)
		require.Zero(t, p.next, "an idle pool has no timer")
	})
}

func TestOnlyStalledClientsAreEvictedAndOnlyForOthers(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool) {
		stalled, slow, excused, newcomer := newClient(p), newClient(p), newClient(p), newClient(p)
		excused.Excuse(true)
		for _, c := range []*client{stalled, slow, excused} {
			require.NoError(t, c.Take(t.Context(), 8*mib))
		}
		time.Sleep(time.Minute)
		require.Zero(t, p.Evicted(), "nobody waits")

		taken := make(chan error, 1)
		go func() { taken <- newcomer.Take(t.Context(), 8*mib) }()
		for len(taken) == 0 {
			slow.Moved()
			time.Sleep(leastPatience / 2)
		}
		require.NoError(t, <-taken)
		require.ErrorIs(t, <-stalled.reason, ErrStalled)
		require.EqualValues(t, 1, p.Evicted())
		for _, c := range []*client{slow, excused, newcomer} {
			c.Close()
		}
	})
}

func TestALongQueueHurriesOnlyThoseThatMoveNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool) {
		silent, trickling, slow, crowd := newClient(p), newClient(p), newClient(p), p.Own()
		defer slow.Close()
		defer crowd.Close()
		for _, c := range []*client{silent, trickling, slow} {
			c.Add(8 * mib)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 1000 {
			go func() { _ = crowd.Take(ctx, 5*mib) }()
		}
		pass := func(d time.Duration) {
			for range d / (100 * time.Millisecond) {
				trickling.Arrived(1)
				slow.Arrived(5000)
				time.Sleep(100 * time.Millisecond)
			}
		}
		pass(2 * leastPatience)
		require.Len(t, silent.reason, 1)
		require.Empty(t, trickling.reason)
		pass(3 * patience)
		require.Len(t, trickling.reason, 1)
		require.Empty(t, slow.reason)
	})
}

func TestWhatASocketDeliversIsTraffic(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer near.Close()
	account := NewPool(mib).Own()
	account.Watch(tls.Client(near, &tls.Config{}))
	before := account.traffic()
	_, err = near.Write(make([]byte, 1000))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return account.traffic() >= before+1000 }, time.Minute, time.Millisecond)
}

func TestCachesGoBeforeClients(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool) {
		var cache *Account
		cache = p.Cache(func() { cache.Set(0) })
		stalled, newcomer := newClient(p), newClient(p)
		stalled.Add(mib)
		time.Sleep(time.Minute)
		cache.Add(30 * mib)
		start := time.Now()
		require.NoError(t, newcomer.Take(t.Context(), mib))
		require.Less(t, time.Since(start), leastPatience)
		stalled.Close()
		newcomer.Close()
	})
}

func TestSmallRequestsPassLargeOnesWithoutStarvingThem(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool) {
		own := p.Own()
		defer own.Close()
		own.Add(30 * mib)
		taken := make(chan error, 1)
		go func() { taken <- own.Take(t.Context(), 8*mib) }()
		synctest.Wait()
		start := time.Now()
		require.NoError(t, own.Take(t.Context(), 1000))
		require.Zero(t, time.Since(start))
		require.NoError(t, <-taken)
		require.GreaterOrEqual(t, time.Since(start), starving)

		// The pool is overdrawn now, and stays so.
		require.ErrorIs(t, own.Take(t.Context(), 1), ErrBusy)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, own.Take(ctx, 1), context.DeadlineExceeded)
	})
}

func TestAllowancesLeaveHalfOfThePool(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool) {
		own := p.Own()
		defer own.Close()
		require.Equal(t, mib, p.Allowance(0, 4*mib))
		for range 10_000 {
			own.Add(p.Allowance(0, 4*mib))
		}
		require.LessOrEqual(t, p.Used(), int64(16*mib))
	})
}

func TestIntakePaysBeforeItReads(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool) {
		for _, known := range []bool{false, true} {
			c, source := newClient(p), bytes.NewReader(make([]byte, 2*mib))
			in := Intake{Context: t.Context(), Account: c.Account, Source: source, Most: 3 * mib, Known: known, Copies: 2}
			for buf, err := make([]byte, mib), error(nil); err == nil; {
				if _, err = in.Read(buf); err != nil {
					require.Equal(t, io.EOF, err)
				}
				require.LessOrEqual(t, 2*(2*mib-source.Len()-freeIntake), int(p.Used()))
			}
			require.EqualValues(t, 4*mib, p.Used(), "what did not come is given back")
			c.Close()
		}
	})
}

func TestTheCollectorAlwaysHasRoomToWork(t *testing.T) {
	require.EqualValues(t, 1024*mib-foreignBytes, heapLimit(1024*mib, 600*mib, 50*mib, 30*mib))
	require.Greater(t, heapLimit(1024*mib, 2000*mib, 1800*mib, 100*mib), int64(3000*mib))
	require.Greater(t, heapLimit(64*mib, 30*mib, 10*mib, 10*mib), int64(40*mib+minHeadroom))
	require.Equal(t, 100, growthPercent(2000*mib, 1800*mib))
	require.Equal(t, 50, growthPercent(2*ampleHeadroom, 10*mib))
}
