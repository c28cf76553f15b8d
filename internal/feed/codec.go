package feed

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	formatVersion = 1

	// maxEntries and maxRuns bound what decoding one message may allocate.
	maxEntries = 1 << 20
	maxRuns    = 1 << 16

	// runOverhead and entryOverhead are the most that the framing takes.
	runOverhead   = 5*binary.MaxVarintLen64 + 16
	entryOverhead = 2*binary.MaxVarintLen64 + 3*binary.MaxVarintLen32 + 4
)

// ErrMalformed is wrapped by the error for a message that cannot be decoded.
var ErrMalformed = errors.New("malformed feed message")

// sizeBound is at least the length of the message that holds runs.
func sizeBound(runs []topic.Run) int {
	size := 1 + columnsOverhead
	for _, run := range runs {
		size += runOverhead + len(run.Origin.Cluster) + len(run.Skipped) + entryOverhead*len(run.Entries)
		for i := range run.Entries {
			size += len(run.Entries[i].Data)
		}
	}
	return size
}

func appendMessage(buf []byte, runs []topic.Run) []byte {
	buf = appendColumns(append(buf, formatVersion), runs)
	var offset uint64
	var time int64
	for _, run := range runs {
		buf = binary.AppendUvarint(buf, uint64(len(run.Origin.Cluster)))
		buf = append(buf, run.Origin.Cluster...)
		buf = binary.LittleEndian.AppendUint64(buf, uint64(run.Origin.Log))
		buf = binary.AppendUvarint(buf, run.From.Next)
		buf = binary.LittleEndian.AppendUint64(buf, run.From.Hash)
		if buf = binary.AppendUvarint(buf, uint64(len(run.Entries))); len(run.Entries) == 0 {
			buf = varint.AppendBlob(buf, run.Skipped)
			continue
		}
		buf = binary.AppendUvarint(buf, uint64(len(run.Checksums)))
		for _, checksum := range run.Checksums {
			buf = binary.LittleEndian.AppendUint32(buf, checksum)
		}
		for i := range run.Entries {
			e := &run.Entries[i]
			buf = binary.AppendUvarint(buf, e.Offset-offset)
			buf = binary.AppendUvarint(buf, uint64(e.Time-time))
			buf = binary.AppendUvarint(buf, uint64(e.Messages))
			offset, time = e.Offset, e.Time
		}
	}
	return buf
}

// Encode returns the message that holds runs, for a user with no stream.
func Encode(runs []topic.Run) []byte { return appendMessage(make([]byte, 0, sizeBound(runs)), runs) }

// Decode is the inverse of Encode.
func Decode(message []byte) ([]topic.Run, error) { return new(decoder).decode(message) }

// decoder reuses its slices from one message to the next.
type decoder struct {
	runs    []topic.Run
	entries []entry.Entry
	columns columns
	varint.Decoder
}

// decode returns runs that point into the decoder.
func (d *decoder) decode(message []byte) ([]topic.Run, error) {
	if len(message) == 0 || message[0] != formatVersion {
		return nil, fmt.Errorf("%w: it is not of version %d", ErrMalformed, formatVersion)
	}
	rest, err := d.columns.decode(message[1:])
	if err != nil {
		return nil, err
	}
	d.runs, d.entries, d.Decoder = d.runs[:0], d.entries[:0], varint.Decoder{Rest: rest}
	var e entry.Entry
	for len(d.Rest) > 0 {
		var run topic.Run
		run.Origin.Cluster = string(d.Blob())
		run.Origin.Log = segment.LogID(d.Word64())
		run.From.Next = d.Number()
		run.From.Hash = d.Word64()
		count, first := d.Number(), len(d.entries)
		if count == 0 {
			run.Skipped = topic.GapReason(d.Blob())
		} else {
			for range d.Count() {
				run.Checksums = append(run.Checksums, d.Word32())
			}
		}
		switch {
		case d.Err != nil:
			return nil, fmt.Errorf("%w: it ends inside a run's header", ErrMalformed)
		case run.Checksums != nil && uint64(len(run.Checksums)) != count:
			return nil, fmt.Errorf("%w: %d checksums for %d entries", ErrMalformed, len(run.Checksums), count)
		case count == 0 && run.Skipped == "" || count > uint64(len(d.columns.data)-first) || len(d.runs) == maxRuns:
			return nil, fmt.Errorf("%w: a run of %d entries follows %d entries in %d runs", ErrMalformed, count, first, len(d.runs))
		case run.From.Next > math.MaxUint64-count:
			return nil, fmt.Errorf("%w: the sequence number overflows", ErrMalformed)
		}
		for range count {
			e.Offset += d.Number()
			e.Time += int64(d.Number())
			messages := d.Number()
			e.Messages, e.Data = int32(messages), d.columns.data[len(d.entries)]
			if d.Err != nil {
				return nil, fmt.Errorf("%w: it ends inside an entry", ErrMalformed)
			}
			if metadata, _ := split(e.Data); messages > math.MaxInt32 || messages > 0 && metadata == nil {
				return nil, fmt.Errorf("%w: the entry at offset %d is damaged", ErrMalformed, e.Offset)
			}
			d.entries = append(d.entries, e)
		}
		if count > 0 {
			run.Entries = d.entries[first:len(d.entries):len(d.entries)]
		}
		d.runs = append(d.runs, run)
	}
	if len(d.entries) < len(d.columns.data) {
		return nil, fmt.Errorf("%w: its runs have %d of its %d entries", ErrMalformed, len(d.entries), len(d.columns.data))
	}
	return d.runs, nil
}

// forget drops the references to the last message.
func (d *decoder) forget() {
	clear(d.runs)
	clear(d.entries)
	d.columns.forget()
	d.Rest = nil
}
