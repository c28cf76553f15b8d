package regional

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The first byte of an input is its kind. A tip is plain JSON.
func FuzzFeed(f *testing.F) {
	records := new(segment.Coder).AppendRecords(nil, []segment.Record{{Entries: 2, Body: []byte("ab")}})
	seeds := [][]byte{
		append(varint.Append(relay.Start(kindProgress, 0), 2, 1, flagged(0, true), 1), records...),
		varint.Append(relay.Start(kindVisibility, 0), flagged(9, true), 0, 1, 1, 2, 9, 3),
	}
	fuzztest.Run(f, seeds, func(t *testing.T, message []byte) {
		if len(message) == 0 || relay.Kind(message[0]) == kindTip {
			return
		}
		region := &Region{cache: log.NewReadCache(1 << 10), options: Options{Keeper: func(names.Topic) (_ segment.StoreID, _ bool) { return }}}
		c := &Copy{region: region, subject: Subject{Grew: func() {}}, changed: make(chan struct{})}
		if c.receive(new(segment.Coder), relay.Kind(message[0]), &varint.Decoder{Rest: message[1:]}) != nil {
			require.Zero(t, c.end.Load(), "a malformed message shows nothing to readers")
		}
		require.LessOrEqual(t, c.end.Load(), c.decided)
	})
}
