package link

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// replicateTo is the field of a message's metadata that lists the clusters
	// it may be copied to. localOnly in that list means none.
	replicateTo protowire.Number = 7
	localOnly                    = "__local__"
)

// withhold returns entries with a placeholder for each one that its producer
// kept from cluster. It does not change its argument.
func withhold(entries []entry.Entry, cluster string) []entry.Entry {
	shared := true
	for i := range entries {
		if !entries[i].Hidden && allowed(entries[i].Data, cluster) {
			continue
		}
		if shared {
			entries, shared = slices.Clone(entries), false
		}
		entries[i].Messages, entries[i].Data = 0, topic.Placeholder(entries[i].Data)
	}
	return entries
}

// allowed reports whether a stored entry may be copied to cluster. Brokers
// refuse metadata that does not parse, so there is none here.
func allowed(data []byte, cluster string) bool {
	metadata := data[entry.HeaderSize:][:binary.BigEndian.Uint32(data[entry.HeaderSize-4:])]
	restricted, listed := false, false
	for {
		field, kind, tagSize := protowire.ConsumeTag(metadata)
		if tagSize < 0 {
			break
		}
		metadata = metadata[tagSize:]
		size := protowire.ConsumeFieldValue(field, kind, metadata)
		if size < 0 {
			break
		}
		if field == replicateTo && kind == protowire.BytesType {
			name, _ := protowire.ConsumeBytes(metadata)
			if string(name) == localOnly {
				return false
			}
			restricted, listed = true, listed || string(name) == cluster
		}
		metadata = metadata[size:]
	}
	return listed || !restricted
}
