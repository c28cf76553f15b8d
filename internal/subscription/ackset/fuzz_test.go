package ackset

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzDecoders(f *testing.F) {
	var sample Set
	sample.AckBelow(5)
	sample.Ack(7)
	sample.AckRange(70_000, 70_100)
	sample.Ack(1 << 33)
	sample.AckPart(9, []int64{5, 1})
	fuzztest.Run(f, [][]byte{sample.AppendState(nil), sample.List(0, All).AppendTo(nil)},
		func(t *testing.T, saved []byte) {
			var s, again Set
			if s.Merge(saved) != nil {
				return
			}
			require.NoError(t, again.Merge(s.AppendState(nil)))
			require.NoError(t, again.Merge(saved), "merging twice does no harm")
			require.Equal(t, s.List(0, All), again.List(0, All))
		},
		func(t *testing.T, message []byte) {
			d := varint.Decoder{Rest: message}
			if l := ReadList(&d); d.Err == nil {
				require.Equal(t, l, ReadList(&varint.Decoder{Rest: l.AppendTo(nil)}))
			}
		})
}
