package feed

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The data of a message's entries is laid out so that it compresses well:
//
//	columns  count | sizes | metadata | payloads | u32 check
//	size     metadata length + 1 | payload length
//
// Each byte of metadata has that of the entry before subtracted from it, which
// leaves mostly zeros. Headers are left out, as checksums do not compress: the
// receiver computes them, and compares a check over them all. Data that is not in
// an entry's form has a 0 for its metadata, and is all payload.
const (
	// columnsOverhead is the most that columns take besides their entries.
	columnsOverhead = binary.MaxVarintLen32 + 4
)

// split returns nil metadata for data that is not in an entry's form.
func split(data []byte) (metadata, payload []byte) {
	if len(data) < entry.HeaderSize || binary.BigEndian.Uint16(data) != entry.Magic {
		return nil, data
	}
	rest, size := data[entry.HeaderSize:], binary.BigEndian.Uint32(data[entry.HeaderSize-4:])
	if uint64(size) > uint64(len(rest)) {
		return nil, data
	}
	return rest[:size], rest[size:]
}

// mixChecksum changes the check whenever a single checksum changes.
func mixChecksum(check uint32, data []byte) uint32 {
	return (check ^ entry.Checksum(data)) * 0x9e3779b1
}

func appendColumns(buf []byte, runs []topic.Run) []byte {
	parts := func(visit func(data, metadata, payload []byte)) {
		for r := range runs {
			for i := range runs[r].Entries {
				data := runs[r].Entries[i].Data
				metadata, payload := split(data)
				visit(data, metadata, payload)
			}
		}
	}
	var (
		count    uint64
		check    uint32
		previous []byte
	)
	for r := range runs {
		count += uint64(len(runs[r].Entries))
	}
	buf = binary.AppendUvarint(buf, count)
	parts(func(data, metadata, payload []byte) {
		var head uint64
		if metadata != nil {
			head, check = uint64(len(metadata))+1, mixChecksum(check, data)
		}
		buf = binary.AppendUvarint(binary.AppendUvarint(buf, head), uint64(len(payload)))
	})
	parts(func(_, metadata, _ []byte) {
		buf = append(buf, metadata...)
		delta := buf[len(buf)-len(metadata):]
		for i := range min(len(delta), len(previous)) {
			delta[i] -= previous[i]
		}
		previous = metadata
	})
	parts(func(_, _, payload []byte) { buf = append(buf, payload...) })
	return binary.LittleEndian.AppendUint32(buf, check)
}

// columns puts entries' data back together, in memory that it reuses.
type columns struct {
	// data has an element for each entry, valid until the next decode.
	data [][]byte
	buf  []byte
}

// decode reads the columns at the start of message, and returns what follows.
func (c *columns) decode(message []byte) (rest []byte, err error) {
	d := varint.Decoder{Rest: message}
	count := d.Number()
	sizes, limit := d, uint64(len(message))
	var metadataBytes, payloadBytes uint64
	for i := uint64(0); i < min(count, maxEntries) && d.Err == nil; i++ {
		metadataBytes += min(max(d.Number(), 1)-1, limit)
		payloadBytes += min(d.Number(), limit)
	}
	if count > maxEntries || d.Err != nil || metadataBytes+payloadBytes+4 > uint64(len(d.Rest)) {
		return nil, fmt.Errorf("%w: it has no room for the %d entries that it claims", ErrMalformed, count)
	}
	deltas, payloads, rest := d.Rest[:metadataBytes], d.Rest[metadataBytes:], d.Rest[metadataBytes+payloadBytes:]

	var check uint32
	var previous []byte
	buf := slices.Grow(c.buf[:0], int(metadataBytes+payloadBytes+count*entry.HeaderSize))
	c.data, c.buf = c.data[:0], buf
	for range count {
		head, size, start := sizes.Number(), sizes.Number(), len(buf)
		var metadata []byte
		if head > 0 {
			buf = binary.BigEndian.AppendUint32(append(buf, 0, 0, 0, 0, 0, 0), uint32(head-1))
			buf, deltas = append(buf, deltas[:head-1]...), deltas[head-1:]
			metadata = buf[start+entry.HeaderSize:]
			for i := range min(len(metadata), len(previous)) {
				metadata[i] += previous[i]
			}
		}
		buf, payloads, previous = append(buf, payloads[:size]...), payloads[size:], metadata
		data := buf[start:len(buf):len(buf)]
		if head > 0 {
			entry.Seal(data)
			check = mixChecksum(check, data)
		} else if metadata, _ := split(data); metadata != nil {
			return nil, fmt.Errorf("%w: an entry has come without a check", ErrMalformed)
		}
		c.data = append(c.data, data)
	}
	if check != binary.LittleEndian.Uint32(rest) {
		return nil, fmt.Errorf("%w: one of its %d entries is damaged", ErrMalformed, count)
	}
	return rest[4:], nil
}

// forget lets go of the memory that an unusually large message took.
func (c *columns) forget() {
	if cap(c.buf) > 4*maxPooled {
		*c = columns{}
	}
}
