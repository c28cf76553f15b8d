package pulsar

import (
	"context"
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// IDs knows the message ids of linked clusters. A *failover.Service is one.
type IDs interface {
	// Numberings returns those of a topic, the first of which is above a ledger.
	Numberings(ctx context.Context, name names.Topic, base topic.Numbering, above int64) (topic.Numberings, error)
	// Translate returns the offset to start from for another cluster's id.
	Translate(ctx context.Context, name names.Topic, ledger, entry int64) (offset uint64, found bool, err error)
}

// chooseIDs gives the consumer ids above a ledger, and above any that it can have
// had from another cluster: clients drop those below their last cumulative ack.
func (k *consumer) chooseIDs(ctx context.Context, above int64) (err error) {
	if k.known, err = k.numberings(ctx, above); err == nil {
		k.ids = k.known[0]
	}
	return err
}

func (k *consumer) numberings(ctx context.Context, above int64) (topic.Numberings, error) {
	if ids := k.conn.server.options.IDs; ids != nil {
		return ids.Numberings(ctx, k.topicName, k.topic.Numbering(), above)
	}
	return topic.Numberings{k.topic.Numbering()}, nil
}

// offsetOf returns the offset of the entry that an id names, and false if the
// topic never had such an entry.
func (k *consumer) offsetOf(ledger, entry int64) (uint64, bool) {
	_, end := k.topic.Bounds()
	offset, _, ok := k.known.Offset(ledger, entry, end)
	return uint64(offset), ok && offset >= 0 && uint64(offset) < end
}

func placeOf(id *pb.MessageId) (ledger, entry int64) {
	ledger, entry = int64(id.GetLedger()), int64(id.GetEntry())
	if first := id.FirstChunk; first != nil {
		ledger, entry = int64(first.GetLedger()), int64(first.GetEntry())
	}
	return ledger, max(entry, 0) // entry -1 is the place before a ledger's first
}

// startOf returns the first offset to deliver to a client that starts at an id.
// That is the id's own entry: a client that wants to start after it drops it.
func (k *consumer) startOf(ctx context.Context, id *pb.MessageId) (uint64, error) {
	ledger, entry := placeOf(id)
	if ledger < 0 {
		return subscription.Earliest, nil
	}
	if ledger == math.MaxInt64 {
		return subscription.Latest, nil
	}
	known, err := k.numberings(ctx, 0)
	if err != nil {
		return 0, err
	}
	_, end := k.topic.Bounds()
	offset, _, own := known.Offset(ledger, entry, end)
	if own && uint64(offset) <= end {
		return uint64(offset), nil
	}
	if ids := k.conn.server.options.IDs; ids != nil && !own {
		if offset, found, err := ids.Translate(ctx, k.topicName, ledger, entry); found || err != nil {
			if err == nil {
				_, err = k.topic.CatchUp(ctx)
			}
			return offset, err
		}
	}
	return 0, fmt.Errorf("%w, or is held back by an open transaction", foreignID(k.topic, ledger, entry))
}

// resume is startOf for a new consumer. A reader compares the ids that it gets with
// its start, so it keeps its numbering, or gets a higher one than another cluster's.
func (k *consumer) resume(ctx context.Context, id *pb.MessageId, durable bool) (uint64, error) {
	start, err := k.startOf(ctx, id)
	ledger, entry := placeOf(id)
	if err != nil || ledger < 0 || ledger == math.MaxInt64 {
		return start, err
	}
	_, end := k.topic.Bounds()
	if _, numbering, own := k.known.Offset(ledger, entry, end); !own {
		err = k.chooseIDs(ctx, ledger)
	} else if !durable {
		k.ids = numbering
	}
	return start, err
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
