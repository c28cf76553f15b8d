package batch

import (
	"encoding/binary"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// fieldRetained lists, in MessageMetadata, the messages of a batch that Thin has kept.
const fieldRetained = 31

// Thin returns a batch with only the messages whose indexes are given, in rising
// order. The others leave an empty slot, so that every message keeps its id. The
// result is not compressed. limit is as for Payload.
func Thin(data []byte, keep []int, limit int) ([]byte, error) {
	e, err := open(data)
	if err != nil {
		return nil, err
	}
	rest, err := e.plain(limit)
	if err != nil {
		return nil, err
	}
	removed := appendNumber(appendNumber(nil, fieldPayloadSize, 0), fieldCompactedOut, 1)
	metadata := without(e.metadata, fieldCompression, fieldUncompressedSize, fieldRetained)
	var payload []byte
	for i := range int(e.count) {
		var size uint64
		own, after, ok := cutSized(rest)
		if !ok || !walk(own, func(field protowire.Number, number uint64, _ []byte) {
			if field == fieldPayloadSize {
				size = number
			}
		}) || size > uint64(len(after)) {
			return nil, fmt.Errorf("%w: message %d of its batch is cut short", ErrMalformed, i)
		}
		if len(keep) > 0 && keep[0] == i {
			payload, keep = append(appendSized(payload, own), after[:size]...), keep[1:]
			metadata = appendNumber(metadata, fieldRetained, uint64(i))
		} else {
			payload = appendSized(payload, removed)
		}
		rest = after[size:]
	}
	metadata = appendNumber(metadata, fieldUncompressedSize, uint64(len(payload)))
	thin := append(make([]byte, 0, entry.HeaderSize+len(metadata)+len(payload)), data[:entry.HeaderSize-4]...)
	thin = append(appendSized(thin, metadata), payload...)
	entry.Seal(thin)
	return thin, nil
}

// Retained returns a bit set of the messages that Thin has kept in an entry, or
// nil if it has not been thinned.
func Retained(e *entry.Entry) (set []int64) {
	opened, _ := open(e.Data) // One that cannot be opened was not thinned.
	walk(opened.metadata, func(field protowire.Number, index uint64, _ []byte) {
		if field == fieldRetained && index < min(uint64(e.Messages), maxMessages) {
			set = append(set, make([]int64, max(int(index/64)+1-len(set), 0))...)
			set[index/64] |= 1 << (index % 64)
		}
	})
	return set
}

func appendNumber(b []byte, field protowire.Number, number uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), number)
}

func appendSized(b, sized []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(sized))), sized...)
}

// without copies a valid protobuf message but for some of its fields.
func without(message []byte, fields ...protowire.Number) (rest []byte) {
	for len(message) > 0 {
		field, _, n := protowire.ConsumeField(message)
		if !slices.Contains(fields, field) {
			rest = append(rest, message[:n]...)
		}
		message = message[n:]
	}
	return rest
}
