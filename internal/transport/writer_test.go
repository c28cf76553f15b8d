package transport

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// offline returns a listener's session that does not run: the test feeds it
// frames and fills its batches.
func offline(t testing.TB, e *Endpoint) *Session {
	var lanes [laneCount]*lane
	for i := range lanes {
		conn, _ := net.Pipe()
		lanes[i] = &lane{wire: &wire{Conn: conn}, wake: make(chan struct{}, 1)}
	}
	s := newSession(e, Peer{Own: true}, lanes, defaultTimeout, false)
	t.Cleanup(func() { s.Close(nil) })
	return s
}

func backlogged(t *testing.T, s *Session, class Class, message []byte, count int) *Stream {
	st, err := s.Open("test", StreamOptions{Class: class})
	require.NoError(t, err)
	for range count {
		require.NoError(t, st.Queue(nil, message))
	}
	return st
}

// fill makes up to count batches and returns the bytes of messages in them, by stream.
func fill(t *testing.T, s *Session, count, limit int) map[uint64]int {
	sent := map[uint64]int{}
	var b batch
	for i := 0; count > 0 && s.data.live.Len()+s.data.bulk.Len() > 0; i++ {
		class, ready, _ := s.data.choose(i%len(s.data.lanes) == 0)
		if !ready {
			continue
		}
		count--
		b = batch{class: class, limit: limit, buf: b.buf[:0]}
		s.data.fill(&b)
		require.Less(t, len(b.buf), limit+slack)
		for frames := b.buf; len(frames) > 0; {
			f, rest, err := parseFrame(frames)
			require.NoError(t, err)
			if frames = rest; f.kind == frameBegin || f.kind == frameMore {
				sent[f.stream] += len(f.payload)
			}
		}
	}
	return sent
}

func TestSharesOfThePath(t *testing.T) {
	for _, limit := range []int{minFill, 100_000, maxFill} {
		s := offline(t, new(Endpoint))
		huge := make([]byte, 8<<20)
		bulk1, bulk2 := backlogged(t, s, Bulk, huge, 1), backlogged(t, s, Bulk, huge[:5000], 1500)
		live1, live2 := backlogged(t, s, Live, huge, 1), backlogged(t, s, Live, huge[:1000], 8000)
		require.Equal(t, []uint64{live1.id}, keys(fill(t, s, 1, minFill)))

		const total = 16 << 20
		sent := fill(t, s, total/limit, limit)
		require.InEpsilon(t, total/4, sent[bulk1.id]+sent[bulk2.id], 0.1)
		require.InEpsilon(t, sent[live1.id], sent[live2.id], 0.1, "limit %d", limit)
		require.InDelta(t, sent[bulk1.id], sent[bulk2.id], float64(2*limit), "limit %d", limit)
	}
}

func keys(m map[uint64]int) (ids []uint64) {
	for id := range m {
		ids = append(ids, id)
	}
	return ids
}

func TestSmallMessagesShareABatch(t *testing.T) {
	s := offline(t, new(Endpoint))
	for range 100 {
		backlogged(t, s, Live, make([]byte, 100), 10)
	}
	require.Len(t, fill(t, s, 1, maxFill), 100)
	require.Zero(t, s.data.live.Len())
}

func TestFullWindowServesWaitersInOrder(t *testing.T) {
	s := offline(t, new(Endpoint))
	s.data.inFlight = maxWindow - 1000
	large := backlogged(t, s, Live, make([]byte, 5000), 1)
	leaves := backlogged(t, s, Live, make([]byte, 9000), 1)
	prepaid := backlogged(t, s, Live, make([]byte, 10), 1)
	small := backlogged(t, s, Live, make([]byte, 10), 1)
	require.Empty(t, fill(t, s, 1, maxFill))

	require.NoError(t, s.onCredit(frame{value: 4200}))
	require.Equal(t, map[uint64]int{large.id: 5000}, fill(t, s, 1, maxFill))
	require.NoError(t, s.onCredit(frame{stream: large.id, value: uint64(s.data.chargeFor(5000))}))
	require.Empty(t, fill(t, s, 1, maxFill))
	leaves.Close(errors.New("gave up"))
	prepaid.Close(errors.New("gave up"))
	require.Equal(t, map[uint64]int{small.id: 10}, fill(t, s, 1, maxFill))
	require.Equal(t, maxWindow-5200+s.data.chargeFor(10), s.data.inFlight)
}
