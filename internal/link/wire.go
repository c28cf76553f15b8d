package link

import (
	"encoding/binary"
	"encoding/json"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// offer is the header of a stream of topicService.
type offer struct {
	Topic names.Topic `json:"topic"`
	Shape topicShape  `json:"shape"`
	// Log is the sender's own origin, together with its cluster.
	Log segment.LogID `json:"log,string"`
	// Plan is the digest of the sender's plan.
	Plan uint32 `json:"plan"`
}

// The first byte of a receiver's message says what follows.
const (
	// An opening, as JSON. It comes first.
	kindOpening byte = iota + 1
	// To the end, for each origin: cluster, u64 log, and the count that is durable.
	kindConfirmation
	// A parking, as JSON.
	kindParking
)

// opening says what the receiver has of the plan's origins.
type opening struct {
	// Owner, if set, is the broker to offer the topic to instead.
	Owner string    `json:"owner,omitempty"`
	Held  []holding `json:"held,omitempty"`
}

type holding struct {
	Origin topic.Origin `json:"origin"`
	Mark   topic.Mark   `json:"mark"`
	// Parent is set for a branch.
	Parent *topic.Origin `json:"parent,omitempty"`
}

// parking says that the receiver first needs entries that only their origin can give.
// It comes again, with a Reason, each time that asking for them fails.
type parking struct {
	Origin topic.Origin `json:"origin"`
	Reason string       `json:"reason,omitempty"`
}

func jsonMessage[T opening | parking](kind byte, value T) []byte {
	body, _ := json.Marshal(value) // These types always marshal.
	return append([]byte{kind}, body...)
}

func appendConfirmation(b []byte, origin topic.Origin, count uint64) []byte {
	return varint.Append(binary.LittleEndian.AppendUint64(varint.AppendBlob(b, origin.Cluster), uint64(origin.Log)), count)
}

func readConfirmation(d *varint.Decoder) (topic.Origin, uint64) {
	return topic.Origin{Cluster: string(d.Blob()), Log: segment.LogID(d.Word64())}, d.Number()
}
