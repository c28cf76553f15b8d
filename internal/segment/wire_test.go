package segment

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

func TestAnyAppendsSurviveTheWire(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func() uint64 { return random.Uint64() >> random.IntN(65) }
	var writer, reader Coder
	var a Append
	for range 5000 {
		if random.IntN(3) == 0 {
			a.Segment, a.First = ID{Log: LogID(number()), Epoch: uint32(number()), Counter: uint32(number())}, number()
		}
		a.Confirmed, a.Copy = number(), random.IntN(2) == 0
		a.Record = Record{Position: number(), Offset: number(), Entries: uint32(number()), Checkpoint: number(), Time: int64(number()), Body: []byte("body")}
		d := varint.Decoder{Rest: append(writer.AppendRequest(nil, &a), a.Record.Body...)}
		require.Equal(t, a, reader.ReadRequest(&d))
		require.NoError(t, d.Err)
		require.Empty(t, d.Rest)
	}
}

func TestAnAppendThatFollowsOnTakesFewBytes(t *testing.T) {
	var c Coder
	a := Append{Segment: ID{Log: 1 << 63}, Confirmed: 1 << 40, Record: Record{Position: 1 << 40, Offset: 1 << 41, Entries: 1, Time: 1 << 42}}
	c.AppendRequest(nil, &a)
	a.Record.Position, a.Record.Offset = a.Record.Position+1, a.Record.Offset+1
	require.Len(t, c.AppendRequest(nil, &a), 8)
}
