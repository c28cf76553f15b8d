package gateway

import (
	"encoding/base64"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// messageID is Pulsar's MessageIdData. Clients see it serialized, in base64.
type messageID struct {
	ledger, entry int64
	// partition is -1 for a plain topic, and index -1 for a message that is not in a batch.
	partition, index, batchSize int32
}

func (id messageID) String() string {
	if id.index >= 0 {
		return fmt.Sprintf("%d:%d:%d:%d", id.ledger, id.entry, id.partition, id.index)
	}
	return fmt.Sprintf("%d:%d:%d", id.ledger, id.entry, id.partition)
}

func appendNumber(data []byte, field protowire.Number, value int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, field, protowire.VarintType), uint64(value))
}

// appendJSON appends the id as a JSON string.
func (id messageID) appendJSON(frame []byte) []byte {
	data := appendNumber(appendNumber(make([]byte, 0, 64), 1, id.ledger), 2, id.entry)
	if id.partition >= 0 {
		data = appendNumber(data, 3, int64(id.partition))
	}
	if id.index >= 0 {
		data = appendNumber(appendNumber(data, 4, int64(id.index)), 6, int64(id.batchSize))
	}
	return append(base64.StdEncoding.AppendEncode(append(frame, '"'), data), '"')
}

func parseID(data []byte) (messageID, error) {
	var given pb.MessageId
	if given.UnmarshalVT(data) != nil || given.GetBatchSize() > wire.MaxBatch {
		return messageID{}, invalid("messageId is not the id of a message")
	}
	return messageID{int64(given.GetLedger()), int64(given.GetEntry()), given.GetPartition(), max(given.GetBatchIndex(), -1), given.GetBatchSize()}, nil
}
