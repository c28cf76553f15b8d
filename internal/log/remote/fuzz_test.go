package remote

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
	"github.com/longhaul-mq/longhaul/internal/vfs/memfs"
)

// FuzzMessages sends requests to a real store, which has a segment and a trailing copy of it.
func FuzzMessages(f *testing.F) {
	local, err := store.Open(store.Options{Dir: "store", FS: memfs.New(64 << 20)})
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, local.Close()) })
	s := &server{store: local, reading: semaphore.NewWeighted(maxReading)}
	id := segment.ID{Log: 1, Epoch: 2, Counter: 3}
	var coder segment.Coder
	var appends []byte
	for _, id := range []segment.ID{id, segment.Trailing(id.Log, 0)} {
		for i := range uint64(3) {
			request := segment.Append{Segment: id, Copy: id.IsTrailing(), Record: segment.Record{Position: i, Offset: i, Entries: 1, Body: []byte("x")}}
			appends = append(coder.AppendRequest(appends, &request), request.Record.Body...)
		}
	}
	appendAll := func(message []byte) error {
		err := s.appendAll(transport.Message{Data: message}, new(segment.Coder), &acks{ready: make(chan struct{}, 1)})
		return errors.Join(err, local.Drop()) // which queues behind the appends
	}
	require.NoError(f, appendAll(appends))
	copies, err := trailingOn(local, id.Log)
	require.NoError(f, err)
	require.Len(f, copies, 1)

	seeds := [][]byte{
		appendAck(nil, id, 9, nil), appendAck(nil, id, 9, segment.ErrFenced), appends, appendTrailing(nil, copies),
		varint.Append(appendID(nil, id), 0, 0, 3, 1000), varint.Append(appendID(nil, id), 1, 1, 3, 0), varint.Append(appendID(nil, id), 2),
	}
	fuzztest.Run(f, seeds,
		func(t *testing.T, message []byte) {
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
		},
		func(t *testing.T, answer []byte) {
			if copies, err := readTrailing(varint.Decoder{Rest: answer}); err == nil {
				again, err := readTrailing(varint.Decoder{Rest: appendTrailing(nil, copies)})
				require.NoError(t, err)
				require.Equal(t, copies, again)
			}
		},
		func(t *testing.T, message []byte) {
			require.NotErrorIs(t, appendAll(message), segment.ErrFailed)
		},
		func(t *testing.T, message []byte) {
			for _, request := range [][]byte{message, append(varint.AppendBlob(nil, local.ID()), message...)} {
				if parts, err := s.read(t.Context(), nil, request); err == nil {
					require.NotEmpty(t, parts)
				}
				if answer, err := s.list(t.Context(), nil, request); err == nil {
					_, err = readTrailing(varint.Decoder{Rest: answer})
					require.NoError(t, err)
				}
				answer, _ := s.fence(t.Context(), nil, request)
				for d := (varint.Decoder{Rest: answer}); len(d.Rest) > 0; {
					_, err := readFenced(&d)
					require.NoError(t, d.Err)
					require.NotErrorIs(t, err, segment.ErrFailed)
				}
			}
		})
}
