package link

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Fields of a message's metadata.
const (
	// replicateTo lists the clusters that it may be copied to. localOnly in that list
	// means none.
	replicateTo   protowire.Number = 7
	schemaVersion protowire.Number = 16

	localOnly = "__local__"
)

// label is what links read of an entry's metadata.
type label struct {
	// restricted says that only the listed clusters may see the entry.
	restricted bool
	listed     []string
	// schemaVersion points into the entry.
	schemaVersion []byte
}

// readLabel reads as far as the metadata parses.
func readLabel(data []byte) (l label) {
	metadata := data[entry.HeaderSize:][:binary.BigEndian.Uint32(data[entry.HeaderSize-4:])]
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
			name, _ := protowire.ConsumeString(metadata)
			l.restricted, l.listed = true, append(l.listed, name)
		} else if field == schemaVersion && kind == protowire.BytesType {
			l.schemaVersion, _ = protowire.ConsumeBytes(metadata)
		}
		metadata = metadata[size:]
	}
	if slices.Contains(l.listed, localOnly) {
		l.listed = nil
	}
	return l
}

// allows reports whether any of the clusters may see an entry of that origin.
func (l *label) allows(origin topic.Origin, clusters []string) bool {
	return !l.restricted || slices.ContainsFunc(clusters, func(cluster string) bool {
		return cluster == origin.Cluster || slices.Contains(l.listed, cluster)
	})
}

// withhold puts a placeholder for each entry of a run that was aborted, or that none of
// the clusters may see. After its header a placeholder names the clusters that may, so
// that one of them knows what it misses if it comes to lie behind these.
func withhold(run *topic.Run, clusters []string) {
	for i := range run.Entries {
		e := &run.Entries[i]
		if e.Messages == 0 {
			continue
		}
		l := label{restricted: true}
		if !e.Hidden {
			if l = readLabel(e.Data); l.allows(run.Origin, clusters) {
				continue
			}
		}
		placeholder := topic.Placeholder(e.Data)
		binary.BigEndian.PutUint32(placeholder[2:], run.Checksum(i))
		for _, cluster := range l.listed {
			placeholder = varint.AppendBlob(placeholder, cluster)
		}
		e.Messages, e.Hidden, e.Data = 0, false, placeholder
	}
}

// owedTo reports whether e is the placeholder of an entry that a cluster may see.
func owedTo(e *entry.Entry, cluster string) bool {
	if e.Messages != 0 || len(e.Data) < entry.HeaderSize {
		return false
	}
	for d := (varint.Decoder{Rest: e.Data[entry.HeaderSize:]}); len(d.Rest) > 0 && d.Err == nil; {
		if string(d.Blob()) == cluster {
			return true
		}
	}
	return false
}
