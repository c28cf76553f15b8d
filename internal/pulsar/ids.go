package pulsar

import (
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// offsetOf returns the offset of the entry that an id names, and false if the
// topic never had such an entry.
func offsetOf(t shadow.Topic, ledger, entry int64) (uint64, bool) {
	_, end := t.Bounds()
	offset, ok := t.Numbering().Offset(ledger, entry, end)
	return uint64(offset), ok && offset >= 0 && uint64(offset) < end
}

// startOf returns the first offset to deliver to a client that starts at an id.
// That is the id's own entry: a client that wants to start after it drops it.
func startOf(t shadow.Topic, id *pb.MessageId) (uint64, error) {
	ledger, entry := int64(id.GetLedger()), int64(id.GetEntry())
	if first := id.FirstChunk; first != nil {
		ledger, entry = int64(first.GetLedger()), int64(first.GetEntry())
	}
	if ledger < 0 {
		return subscription.Earliest, nil
	}
	if ledger == math.MaxInt64 {
		return subscription.Latest, nil
	}
	_, end := t.Bounds()
	offset, ok := t.Numbering().Offset(ledger, max(entry, 0), end) // entry -1 is the place before a ledger's first
	if !ok || uint64(offset) > end {
		return 0, fmt.Errorf("%w, or is held back by an open transaction", foreignID(t, ledger, entry))
	}
	return uint64(offset), nil
}

func foreignID(t shadow.Topic, ledger, entry int64) error {
	return fmt.Errorf("%w: message id %d:%d is not from %s in this cluster, or is from before the topic was deleted and created again",
		errNotAllowed, ledger, entry, t.Name())
}

// idBefore returns the id of the place just before an offset.
func (k *consumer) idBefore(offset uint64) *pb.MessageId {
	ledger, entry := k.ids.MessageID(max(offset, 1) - 1)
	if offset == 0 {
		entry--
	}
	return &pb.MessageId{Ledger: new(uint64(ledger)), Entry: new(uint64(entry)), Partition: &k.partition}
}
