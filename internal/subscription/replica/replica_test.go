package replica

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
)

var east, branch = Origin{"east", 1}, Origin{"east", 2}

func runs(bounds ...uint64) (l ackset.List) {
	for i := 0; i < len(bounds); i += 2 {
		l.Add(bounds[i], bounds[i+1])
	}
	return l
}

func TestUpdatesMergeInAnyOrder(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var updates []Update
		var top Generation
		for range 12 {
			from := random.Uint64N(60)
			acks := runs(from, from+1+random.Uint64N(9))
			acks.Parts = []ackset.Part{{At: random.Uint64N(70), Unacked: []int64{1 + random.Int64N(7)}}}
			u := Update{Header: Header{Generation{Counter: random.Uint64N(2), Tie: random.Uint64N(2)}, random.Uint64N(4)}, Acks: Acks{east: acks}}
			if updates = append(updates, u); u.After(top) {
				top = u.Generation
			}
		}
		var a, b, latest State
		for i, j := range random.Perm(len(updates)) {
			a.Replay(updates[i])
			b.Replay(updates[j])
			b.Replay(updates[random.IntN(len(updates))])
			if updates[i].Generation == top {
				latest.Add(updates[i].Acks)
			}
		}
		require.Equal(t, a.Snapshot(), b.Snapshot(), "seed %d", seed)
		require.Equal(t, latest.Everything(), a.Everything(), "seed %d", seed)
	}
}

func TestAStartIsNoAck(t *testing.T) {
	var late, early State
	late.Place(Starts{east: 100})
	require.Equal(t, Acks{east: runs(100, 105)}, late.Add(Acks{east: runs(90, 105)}))
	early.Add(late.Snapshot().Acks)
	require.Equal(t, Acks{east: runs(100, 105)}, early.Everything())
	require.Equal(t, Acks{east: runs(0, 105)}, late.Snapshot().WithStarts())
}

func TestAForkTakesItsAcksAlong(t *testing.T) {
	var s State
	s.Add(Acks{east: runs(0, 12, 15, 16)})
	s.Fork(east, branch, 10)
	require.Equal(t, Acks{east: runs(0, 10), branch: runs(0, 2, 5, 6)}, s.Everything())
}

func TestDamagedUpdatesAreRefused(t *testing.T) {
	data := Update{Whole: true, Starts: Starts{east: 3}, Acks: Acks{east: runs(5, 9)}}.Encode()
	for n := range data {
		_, err := Decode(data[:n])
		require.Error(t, err, "%d bytes", n)
	}
	_, err := Decode(Update{Acks: Acks{east: runs(5, 1<<62)}}.Encode())
	require.Error(t, err)
}
