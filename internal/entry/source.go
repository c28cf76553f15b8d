package entry

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// These start the names of producers that forward a Pulsar cluster's entries. The
// cluster's name follows.
const (
	ReplicatorPrefix = "pulsar.repl."
	ImporterPrefix   = "longhaul.import."
)

const (
	fieldProperty       = 4
	fieldReplicatedFrom = 5
	// FieldSource is Longhaul's own field of the metadata, which clients skip. It
	// holds the ledger and the entry as uvarints, and then the cluster's name.
	FieldSource = 2000
	// positionProperty is where Pulsar's replicator puts "ledger:entry".
	positionProperty = "__MSG_PROP_REPL_SOURCE_POSITION"
)

// Position is an entry's place in a topic of a Pulsar cluster. Entry -1 is the
// place before a ledger's first.
type Position struct{ Ledger, Entry int64 }

// Compare orders positions as their topic does.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Ledger, q.Ledger), cmp.Compare(p.Entry, q.Entry))
}

func (p Position) String() string { return fmt.Sprintf("%d:%d", p.Ledger, p.Entry) }

// ParsePosition is the inverse of String.
func ParsePosition(text []byte) (p Position, ok bool) {
	ledger, entry, _ := bytes.Cut(text, []byte(":"))
	var ledgerErr, entryErr error
	p.Ledger, ledgerErr = strconv.ParseInt(string(ledger), 10, 64)
	p.Entry, entryErr = strconv.ParseInt(string(entry), 10, 64)
	return p, ledgerErr == nil && entryErr == nil
}

// AppendSource adds FieldSource to encoded metadata.
func AppendSource(metadata []byte, cluster string, at Position) []byte {
	ledger, entry := uint64(at.Ledger), uint64(at.Entry)
	metadata = protowire.AppendTag(metadata, FieldSource, protowire.BytesType)
	metadata = protowire.AppendVarint(metadata, uint64(protowire.SizeVarint(ledger)+protowire.SizeVarint(entry)+len(cluster)))
	return append(protowire.AppendVarint(protowire.AppendVarint(metadata, ledger), entry), cluster...)
}

// Source returns the place that an entry had in a Pulsar cluster, if it was imported
// or replicated from that one. ParseMetadata must accept the data.
func Source(data []byte, cluster string) (at Position, ok bool) {
	var from, replicated []byte
	for rest := data[HeaderSize : len(data)-len(Payload(data))]; len(rest) > 0; {
		var field protowire.Number
		var value []byte
		switch field, value, rest = cutField(rest); field {
		case FieldSource:
			ledger, n := binary.Uvarint(value)
			entry, m := binary.Uvarint(value[max(n, 0):])
			if n > 0 && m > 0 && string(value[n+m:]) == cluster {
				return Position{int64(ledger), int64(entry)}, true
			}
		case fieldReplicatedFrom:
			from = value
		case fieldProperty:
			// The last counts: an application may have copied an earlier message's.
			if _, key, pair := cutField(value); string(key) == positionProperty {
				_, replicated, _ = cutField(pair)
			}
		}
	}
	if replicated == nil || string(from) != cluster {
		return Position{}, false
	}
	return ParsePosition(replicated)
}

// cutField takes the first field off a message. value is nil unless it is of bytes,
// and rest is nil if the message is malformed.
func cutField(message []byte) (field protowire.Number, value, rest []byte) {
	field, kind, n := protowire.ConsumeField(message)
	if n < 0 {
		return 0, nil, nil
	}
	if kind == protowire.BytesType {
		_, _, tag := protowire.ConsumeTag(message)
		value, _ = protowire.ConsumeBytes(message[tag:])
	}
	return field, value, message[n:]
}
