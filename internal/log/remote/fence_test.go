package remote

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/varint"
	"github.com/longhaul-mq/longhaul/internal/vfs/memfs"
)

func TestEachFenceOfACallHasItsOwnAnswer(t *testing.T) {
	local, err := store.Open(store.Options{Dir: "store", FS: memfs.New(64 << 20)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, local.Close()) })
	held, empty := segment.ID{Log: 1, Epoch: 1}, segment.ID{Log: 2, Epoch: 1}
	local.Append(segment.Append{Segment: held, Record: segment.Record{Entries: 1, Body: []byte("abc")}}, &acks{ready: make(chan struct{}, 1)})

	request := varint.AppendBlob(nil, local.ID())
	for _, f := range []fence{{id: empty, epoch: 3}, {id: empty, epoch: 2}, {id: held, epoch: 2}} {
		request = varint.Append(appendID(request, f.id), uint64(f.epoch))
	}
	answer, err := (&server{store: local}).fence(t.Context(), nil, request)
	require.NoError(t, err)
	d := varint.Decoder{Rest: answer}
	for _, want := range []struct {
		segment.Fenced
		err error
	}{{}, {err: segment.ErrFenced}, {Fenced: segment.Fenced{End: 1, Bytes: 3}}, {err: varint.ErrMalformed}} {
		fenced, err := readFenced(&d)
		require.ErrorIs(t, err, want.err)
		require.Equal(t, want.Fenced, fenced)
	}
}
