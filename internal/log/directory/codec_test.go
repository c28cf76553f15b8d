package directory

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

var fullHead = log.Head{
	Epoch: 4, Owner: "broker", Token: 1<<63 | 5,
	Open: &log.Segment{
		ID: segment.ID{Log: 1<<63 | 1, Epoch: 2, Counter: 3}, Rule: log.Rule{Acks: 2, Regions: 1},
		Ensemble: []log.Member{{Store: "one", Region: "east", Whole: true}, {Store: "two", Region: "west"}},
		First:    6, FirstOffset: 7, End: log.Edge{Position: 8, Offset: 9, Checkpoint: 10, Time: 11}, Bytes: 12,
	},
	Rest: &log.Rest{End: log.Edge{Position: 13, Offset: 14, Checkpoint: 15, Time: 16}, Bytes: 17, FirstEntryTime: 18, Note: "\xff"},
}

func TestHeadsAndSegmentsSurviveTheirCodecs(t *testing.T) {
	for _, head := range []log.Head{{}, tombstone, {Epoch: 1, Owner: "a"}, fullHead} {
		parsed, err := parseHead(compactHead(head))
		require.NoError(t, err)
		require.Equal(t, head, parsed)
	}
	data := compactSegment(*fullHead.Open)
	parsed, err := parseSegment(data)
	require.NoError(t, err)
	require.Equal(t, *fullHead.Open, parsed)
	for size := range data {
		_, err := parseSegment(data[:size])
		require.Error(t, err)
	}
	require.Nil(t, compactSegment(log.Segment{Object: &log.Object{}}))
}

func FuzzHead(f *testing.F) {
	f.Add(compactHead(fullHead))
	f.Fuzz(func(t *testing.T, data []byte) {
		if head, err := parseHead(data); err == nil {
			again, err := parseHead(compactHead(head))
			require.NoError(t, err)
			require.Equal(t, head, again)
		}
	})
}
