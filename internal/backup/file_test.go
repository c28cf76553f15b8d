package backup

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/meta"
)

func TestAFileIsWholeOrRefused(t *testing.T) {
	file := &File{Cluster: "shop", Generation: 7, Taken: time.Unix(1e9, 0).UTC(), Authority: "key", Metadata: meta.Snapshot{
		Format: 1, Serial: 42, Entries: []meta.Entry{{Key: "topics/\xff\r\n", Value: []byte("{}")}},
	}}
	data, err := file.Encode()
	require.NoError(t, err)
	decoded, err := Decode(data)
	require.NoError(t, err)
	require.Equal(t, file, decoded)
	for i := range data {
		_, err := Decode(data[:i])
		require.Error(t, err)
		damaged := slices.Clone(data)
		damaged[i] ^= 1
		_, err = Decode(damaged)
		require.Error(t, err)
	}
	data[len(magic)]++
	_, err = Decode(data)
	require.ErrorContains(t, err, "run a newer longhaul")
}
