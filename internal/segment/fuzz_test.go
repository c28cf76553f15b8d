package segment

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzWire(f *testing.F) {
	records := []Record{{Position: 5, Offset: 9, Time: 1e12, Entries: 2, Body: []byte("ab")}, {Position: 6, Offset: 11, Checkpoint: 6, Body: []byte("c")}}
	request := Append{Segment: ID{Log: 1, Epoch: 2, Counter: 3}, First: 4, Copy: true, Confirmed: 5, Record: records[0]}
	fuzztest.Run(f, [][]byte{new(Coder).AppendRecords(nil, records), append(new(Coder).AppendRequest(nil, &request), "ab"...)},
		func(t *testing.T, message []byte) {
			records := new(Coder).ReadRecords(&varint.Decoder{Rest: message})
			require.Equal(t, records, new(Coder).ReadRecords(&varint.Decoder{Rest: new(Coder).AppendRecords(nil, records)}))
		},
		func(t *testing.T, message []byte) {
			var reader, writer, rereader Coder
			for d := (varint.Decoder{Rest: message}); len(d.Rest) > 0; {
				if a := reader.ReadRequest(&d); d.Err == nil {
					require.Equal(t, a, rereader.ReadRequest(&varint.Decoder{Rest: append(writer.AppendRequest(nil, &a), a.Record.Body...)}))
				}
			}
		})
}
