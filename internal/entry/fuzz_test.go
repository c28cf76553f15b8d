package entry

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzParsers(f *testing.F) {
	imported := AppendSource(fullMetadata(), "old", Position{7, 9})
	relayed := Entry{Offset: 3, Time: 4, Messages: 1, Data: withMetadata(imported)}
	fuzztest.Run(f, [][]byte{fullMetadata(), imported, withMetadata(imported), relayed.Append(nil), []byte("12:-1")},
		func(t *testing.T, data []byte) {
			if _, err := ParseMetadata(data); err != nil {
				require.ErrorIs(t, err, ErrMetadata)
			}
		},
		func(t *testing.T, metadata []byte) {
			at, imported := Source(withMetadata(metadata), "old")
			want, err := ParseMetadata(withMetadata(metadata))
			if err != nil {
				return
			}
			want.DeliverAt = 42
			got, err := ParseMetadata(withMetadata(numberField(metadata, 19, 42)))
			require.NoError(t, err)
			require.Equal(t, want, got)
			stamped, ok := Source(withMetadata(AppendSource(metadata, "old", Position{1, 2})), "old")
			require.True(t, ok && (stamped == Position{1, 2} || imported && stamped == at))
		},
		func(t *testing.T, message []byte) {
			d := varint.Decoder{Rest: message}
			if e := Read(&d); d.Err == nil {
				require.Equal(t, e, Read(&varint.Decoder{Rest: e.Append(nil)}))
			}
		},
		func(t *testing.T, text []byte) {
			if at, ok := ParsePosition(text); ok {
				again, _ := ParsePosition([]byte(at.String()))
				require.Equal(t, at, again)
			}
		})
}
