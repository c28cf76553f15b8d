package migrate

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func FuzzParsers(f *testing.F) {
	metadata, err := (&pb.Metadata{
		ProducerName: new("p"), SequenceId: new(uint64(1)), PublishTime: new(uint64(2)), BatchSize: new(int32(2)), SchemaVersion: make([]byte, 8),
	}).MarshalVT()
	require.NoError(f, err)
	items := []byte("\x00\x00\x00\x02\x18\x01x\x00\x00\x00\x04\x18\x00\x20\x01")
	fuzztest.Run(f, [][]byte{metadata, items, []byte("[(3:4..3:9],(3:11\u20254:2]]")},
		func(t *testing.T, text []byte) {
			if set, err := parseAcked(cursor{Floor: "3:1", Acked: string(text)}); err == nil {
				require.True(t, set.advance(entry.Position{Ledger: 3, Entry: 1}))
			}
		},
		func(t *testing.T, metadata []byte) {
			at := entry.Position{Ledger: 3, Entry: 4}
			if rewritten, _, err := rewrite(nil, metadata, "old", at, func(v int64) (int64, bool, error) { return v + 1, true, nil }); err == nil {
				source, _ := entry.Source(wire.AppendEntry(nil, rewritten, nil), "old")
				require.Equal(t, at, source)
			}
		},
		func(t *testing.T, payload []byte) {
			e := wire.Entry{Metadata: metadata, Payload: payload}
			if left, err := closeUp(&e); left && err == nil {
				require.LessOrEqual(t, len(e.Payload), len(payload))
			}
		})
}
