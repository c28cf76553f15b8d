package failover

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

type message struct {
	origin   topic.Origin
	sequence uint64
}

// modelTopic is a topic as a list of its entries.
type modelTopic struct {
	entries []message
	// end is that of Bounds, and recent how many entries the layout has spans of.
	end, recent int
	read        int
}

func (m *modelTopic) spans(from, end int) (spans []topic.Span) {
	for i := from; i < min(end, len(m.entries)); i++ {
		e := m.entries[i]
		if last := len(spans) - 1; last >= 0 && spans[last].Origin == e.origin && spans[last].Sequence+spans[last].Count == e.sequence {
			spans[last].Count++
		} else {
			spans = append(spans, topic.Span{Origin: e.origin, Sequence: e.sequence, Offset: uint64(i), Count: 1})
		}
	}
	return spans
}

func (m *modelTopic) Bounds() (start, end uint64) { return 0, uint64(m.end) }

func (m *modelTopic) Layout() (l topic.Layout) {
	for offset, e := range m.entries {
		i := slices.IndexFunc(l.Origins, func(s topic.Stretch) bool { return s.Origin == e.origin })
		if i < 0 {
			i, l.Origins = len(l.Origins), append(l.Origins, topic.Stretch{Origin: e.origin, First: uint64(offset)})
		}
		l.Origins[i].End, l.Origins[i].Next = uint64(offset)+1, e.sequence+1
	}
	l.Recent = m.spans(max(len(m.entries)-m.recent, 0), len(m.entries))
	return l
}

func (m *modelTopic) ReadSpans(_ context.Context, from uint64) ([]topic.Span, error) {
	const record = 16
	m.read += record
	return m.spans(int(from)/record*record, int(from)/record*record+record), nil
}

// interleave makes a topic of three origins, from which some entries are withheld.
func interleave(random *rand.Rand, each uint64) *modelTopic {
	m, next := &modelTopic{recent: 1 + random.IntN(int(4*each))}, [3]uint64{}
	for next != [3]uint64{each, each, each} {
		i := random.IntN(3)
		for range 1 + random.IntN(12) {
			if next[i] < each && random.IntN(20) > 0 {
				m.entries = append(m.entries, message{topic.Origin{Cluster: fmt.Sprint("c", i), Log: 7}, next[i]})
			}
			next[i] = min(next[i]+1, each)
		}
	}
	m.end = len(m.entries)
	return m
}

func looking(m *modelTopic) *translator {
	t := &translator{source: m}
	t.look()
	return t
}

func randomAcks(random *rand.Rand, end int) (acks ackset.Set) {
	for range random.IntN(40) {
		switch at := uint64(random.IntN(end)); random.IntN(8) {
		case 0:
			acks.AckBelow(at / 2)
		case 1, 2:
			acks.AckRange(at, min(at+uint64(random.IntN(30)), uint64(end)))
		case 3, 4:
			acks.AckPart(at, []int64{random.Int64N(16)})
		default:
			acks.Ack(at)
		}
	}
	return acks
}

func TestAcksMeanTheSameMessagesEverywhere(t *testing.T) {
	for seed := range uint64(400) {
		random, ctx := rand.New(rand.NewPCG(seed, 1)), t.Context()
		a, b := interleave(random, 80), interleave(random, 80)

		// Two sets of acks travel in small pieces, out of order, and some of them twice.
		var atA ackset.Set
		var pieces []replica.Update
		for range 2 {
			some := randomAcks(random, a.end)
			atA.AddList(some.List(0, ackset.All))
			acks, err := looking(a).toOrigins(ctx, some.List(0, ackset.All))
			require.NoError(t, err)
			pieces = append(pieces, replica.Update{Acks: acks}.Split(3)...)
		}
		pieces = append(pieces, pieces[:len(pieces)/2]...)
		random.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
		var state replica.State
		for _, piece := range pieces {
			u, err := replica.Decode(piece.Encode())
			require.NoError(t, err)
			state.Add(u.Acks)
		}

		// The entries come to b bit by bit, and the last few are not readable yet.
		var atB ackset.Set
		all, wanted, at := b.entries, state.Everything(), &translator{source: b}
		for b.end = 0; b.end < len(all); {
			b.end = min(b.end+random.IntN(100), len(all))
			b.entries = all[:min(b.end+random.IntN(2)*random.IntN(20), len(all))]
			at.look()
			local, rest, err := at.toOffsets(ctx, wanted, atB.Floor())
			require.NoError(t, err)
			atB.AddList(local)
			require.LessOrEqual(t, atB.End(), uint64(b.end), "seed %d", seed)
			wanted = replica.Acks{}
			for origin, from := range rest {
				wanted[origin], _ = state.Between(origin, from, ackset.All)
			}
		}
		for offset, e := range all {
			there := slices.Index(a.entries, e)
			require.Equal(t, there >= 0 && atA.Has(uint64(there)), atB.Has(uint64(offset)), "seed %d: %v", seed, e)
			if there >= 0 {
				require.Equal(t, atA.Unacked(uint64(there)), atB.Unacked(uint64(offset)), "seed %d: %v", seed, e)
			}
		}
	}
}

func TestATranslatedStartMissesNothing(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 2))
		a, b := interleave(random, 60), interleave(random, 60)
		offset := random.IntN(a.end + 1)
		starts, err := looking(a).startsAt(t.Context(), uint64(offset))
		require.NoError(t, err)
		for i, e := range a.entries {
			require.Equal(t, i < offset, e.sequence < starts[e.origin.Replica()], "seed %d", seed)
		}
		there, err := looking(b).offsetAt(t.Context(), starts)
		require.NoError(t, err)
		first := slices.IndexFunc(b.entries, func(e message) bool { return e.sequence >= starts[e.origin.Replica()] })
		if first < 0 {
			first = b.end
		}
		require.EqualValues(t, first, there, "seed %d", seed)
	}
}

func TestTranslationReadsByTheAcksAndNotByTheBacklog(t *testing.T) {
	m := interleave(rand.New(rand.NewPCG(1, 3)), 3000)
	m.recent = 100
	at := looking(m)
	const step = 50
	for offset := uint64(step); offset+step < uint64(m.end); offset += step {
		// The first entries are never acked, so the floor is no help.
		acks, err := at.toOrigins(t.Context(), ackset.List{Runs: []ackset.Run{{From: offset, End: offset + step}}})
		require.NoError(t, err)
		local, _, err := at.toOffsets(t.Context(), acks, 0)
		require.NoError(t, err)
		require.Equal(t, []ackset.Run{{From: offset, End: offset + step}}, local.Runs)
	}
	require.Less(t, m.read, 5*m.end)

	m.read, m.recent = 0, m.end
	_, err := looking(m).toOrigins(t.Context(), ackset.List{Runs: []ackset.Run{{From: 0, End: uint64(m.end)}}})
	require.NoError(t, err)
	require.Zero(t, m.read, "what the layout covers is not read")
}
