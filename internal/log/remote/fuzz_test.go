package remote

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzAcks(f *testing.F) {
	id := segment.ID{Log: 1, Epoch: 2, Counter: 3}
	fuzztest.Run(f, [][]byte{appendAck(nil, id, 9, nil), appendAck(nil, id, 9, segment.ErrFenced)}, func(t *testing.T, message []byte) {
		d := varint.Decoder{Rest: message}
		id, end, refusal := readAck(&d)
		if d.Err != nil {
			return
		}
		sameID, sameEnd, sameRefusal := readAck(&varint.Decoder{Rest: appendAck(nil, id, end, refusal)})
		require.True(t, id == sameID && end == sameEnd && (refusal == nil) == (sameRefusal == nil))
		for _, kind := range storeErrors {
			require.Equal(t, errors.Is(refusal, kind), errors.Is(sameRefusal, kind))
		}
	})
}
