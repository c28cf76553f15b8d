package batch

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzBatch(f *testing.F) {
	const limit = 64 << 10
	plain := slices.Concat(sized(proto(1, string(proto(1, "a", 2, "b")), 2, "key", 3, 40), bytes.Repeat([]byte("long"), 10)), sized(proto(3, 0, 4, 1), nil), sized(proto(3, 1), []byte("x")))
	seeds := [][]byte{data(proto(6, "key", 4, string(proto(1, "a", 2, "b"))), []byte("one"))}
	for codec, payload := range compressed(f, plain) {
		seeds = append(seeds, data(proto(fieldCompression, codec, fieldUncompressedSize, len(plain), fieldBatchSize, 3), payload))
	}
	fuzztest.Run(f, seeds, func(t *testing.T, input []byte) {
		_, _ = Properties(input)
		require.LessOrEqual(t, len(Retained(&entry.Entry{Messages: 100, Data: input})), 2)
		messages, err := Messages(input, limit)
		if err != nil || len(messages) == 0 {
			return
		}
		last := messages[len(messages)-1]
		require.LessOrEqual(t, len(last.Payload), max(limit, len(input)))
		if last.Index < 0 {
			return
		}
		thin, err := Thin(input, []int{last.Index}, limit)
		require.NoError(t, err)
		kept, err := Messages(thin, limit)
		require.NoError(t, err)
		require.Equal(t, []Message{last}, kept)
	})
}
