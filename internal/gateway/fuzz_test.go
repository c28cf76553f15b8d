package gateway

import (
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func FuzzFrames(f *testing.F) {
	const message = `{"payload":"aGk=","key":"k\u00e9","properties":{"a":1},"eventTime":"2030-01-31T12:00:00Z","deliverAfterMs":5,"context":null}`
	id := messageID{ledger: 1, entry: 2, partition: 3, index: 4, batchSize: 5}
	seeds := []string{
		message, `{"valueSchema":"{}","messages":[` + message + `]}`, `{"type":"AVRO","schema":"ImludCI="}`,
		`{"type":"permit","permitMessages":3,"messageId":` + string(id.appendJSON(nil)) + `}`,
	}
	fuzztest.Run(f, seeds,
		func(t *testing.T, frame []byte) {
			var p producerFrame
			var m pb.Metadata
			if json.Unmarshal(frame, &p, lenient) == nil && p.apply(&m) == nil {
				require.Len(t, m.Properties, len(p.Properties))
				require.GreaterOrEqual(t, m.GetDeliverAt(), int64(0))
			}
		},
		func(t *testing.T, frame []byte) {
			var c, again command
			if json.Unmarshal(frame, &c, lenient) != nil {
				return
			}
			if id, err := parseID(c.Data.data); err == nil {
				require.NoError(t, again.Data.UnmarshalJSON(id.appendJSON(nil)))
				same, err := parseID(again.Data.data)
				require.NoError(t, err)
				require.Equal(t, []int64{id.ledger, id.entry, int64(id.index)}, []int64{same.ledger, same.entry, int64(same.index)})
			}
		},
		func(_ *testing.T, body []byte) {
			_, _ = schemaInfo("valueSchema", string(body))
			_, _ = decodeOption(string(body))
			var r restRequest
			_ = json.Unmarshal(body, &r, lenient)
			plain := func(text string) ([]byte, error) { return []byte(text), nil }
			for _, m := range r.Messages {
				_, _ = m.encode(plain, plain)
			}
		})
}
