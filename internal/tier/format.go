package tier

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	formatVersion = 1
	magic         = "LHob"
	footerBytes   = 8 + len(magic)
	// blockBytes is the size at which a block ends. It is the least that a read fetches.
	blockBytes = 256 << 10
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errCorrupt = errors.New("the object is corrupt")
)

// block is an index's entry for one block.
type block struct {
	// start and bytes place it in its object.
	start, bytes int64
	// position and offset are those of its first record.
	position, offset uint64
	records, entries uint64
	checksum         uint32
}

// encoder writes one segment after another.
type encoder struct {
	// out is what has been written and not yet taken, and taken is the size of the rest.
	out   []byte
	taken int64

	coder  segment.Coder
	open   block
	blocks []block
}

func (e *encoder) add(records []segment.Record) {
	for i := range records {
		before := len(e.out)
		e.out = e.coder.AppendRecords(e.out, records[i:i+1])
		b := &e.open
		b.checksum = crc32.Update(b.checksum, castagnoli, e.out[before:])
		b.bytes, b.records, b.entries = b.bytes+int64(len(e.out)-before), b.records+1, b.entries+uint64(records[i].Entries)
		if b.bytes >= blockBytes {
			e.endBlock()
		}
	}
}

func (e *encoder) endBlock() {
	if e.open.records > 0 {
		e.blocks, e.open, e.coder = append(e.blocks, e.open), block{}, segment.Coder{}
	}
}

// endSegment writes the index of the records added since the last, and returns its place.
func (e *encoder) endSegment(s *log.Segment) (at, bytes int64) {
	e.endBlock()
	start := len(e.out)
	b := varint.Append(e.out, formatVersion, uint64(s.ID.Log), uint64(s.ID.Epoch), uint64(s.ID.Counter), s.First, s.FirstOffset, uint64(len(e.blocks)))
	for _, k := range e.blocks {
		b = varint.Append(b, uint64(k.bytes), k.records, k.entries, uint64(k.checksum))
	}
	length, checksum := uint32(len(b)-start), crc32.Checksum(b[start:], castagnoli)
	e.out = append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, length), checksum), magic...)
	e.blocks = nil
	return e.taken + int64(start), int64(len(e.out) - start)
}

// drop forgets the first bytes of out.
func (e *encoder) drop(bytes int) {
	e.out, e.taken = e.out[:copy(e.out, e.out[bytes:])], e.taken+int64(bytes)
}

// decodeIndex checks that an index is whole, and is that of the segment.
func decodeIndex(data []byte, s *log.Segment) ([]block, error) {
	length := len(data) - footerBytes
	if length < 0 || string(data[length+8:]) != magic || binary.LittleEndian.Uint32(data[length:]) != uint32(length) ||
		binary.LittleEndian.Uint32(data[length+4:]) != crc32.Checksum(data[:length], castagnoli) {
		return nil, fmt.Errorf("%w: an index fails its checksum", errCorrupt)
	}
	d := varint.Decoder{Rest: data[:length]}
	if version := d.Number(); version != formatVersion {
		return nil, fmt.Errorf("the object has format %d and this build reads %d: run a newer longhaul", version, formatVersion)
	}
	id := segment.ID{Log: segment.LogID(d.Number()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())}
	position, offset := d.Number(), d.Number()
	fits := id == s.ID && position == s.First && offset == s.FirstOffset
	blocks := make([]block, d.Count())
	var bytes int64
	for i := range blocks {
		b := block{start: bytes, position: position, offset: offset, bytes: int64(d.Number()), records: d.Number(), entries: d.Number(), checksum: uint32(d.Number())}
		blocks[i], bytes, position, offset = b, bytes+b.bytes, position+b.records, offset+b.entries
		fits = fits && b.bytes > 0 && b.bytes <= 2*blockBytes+segment.MaxBody
	}
	if d.Err != nil || !fits || position != s.End.Position || offset != s.End.Offset || bytes > s.Object.Index {
		return nil, fmt.Errorf("%w: an index is not that of segment %s", errCorrupt, s.ID)
	}
	for i := range blocks {
		blocks[i].start += s.Object.Index - bytes
	}
	return blocks, nil
}

// decode returns the block's records, whose bodies are part of data.
func (b *block) decode(data []byte) ([]segment.Record, error) {
	if crc32.Checksum(data, castagnoli) != b.checksum {
		return nil, fmt.Errorf("%w: the block at byte %d fails its checksum", errCorrupt, b.start)
	}
	records := new(segment.Coder).ReadRecords(&varint.Decoder{Rest: data})
	position, offset, consecutive := b.position, b.offset, true
	for i := range records {
		consecutive = consecutive && records[i].Position == position && records[i].Offset == offset
		position, offset = position+1, records[i].EndOffset()
	}
	if !consecutive || position != b.position+b.records || offset != b.offset+b.entries {
		return nil, fmt.Errorf("%w: the block at byte %d has other records than its index says", errCorrupt, b.start)
	}
	return records, nil
}

// blockOf finds the block in which a read starts, or returns len(blocks).
func blockOf(blocks []block, request segment.Read) int {
	return sort.Search(len(blocks), func(i int) bool {
		if request.ByOffset {
			return request.From < blocks[i].offset+blocks[i].entries
		}
		return request.From < blocks[i].position+blocks[i].records
	})
}

// recordOf finds the record at which a read starts, in the block that has it.
func recordOf(records []segment.Record, request segment.Read) int {
	if request.ByOffset {
		return sort.Search(len(records), func(i int) bool { return request.From < records[i].EndOffset() })
	}
	return int(request.From - records[0].Position)
}
