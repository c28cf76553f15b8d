package directory

import (
	"encoding/binary"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The stored forms start with codecVersion. Numbers are uvarints unless marked, and
// texts have a length.
//
//	head:    epoch, owner, u64 token, deleted, resting,
//	         [edge, bytes, time of the first entry, note], [the open segment]
//	segment: u64 log, epoch, counter, acks, regions, first, first offset,
//	         count, then each: store, region, whole;
//	         edge, bytes
//	edge:    position, offset, checkpoint, time
//
// A segment that has an object is stored as JSON.
const codecVersion = 1

var (
	headCodec    = meta.Codec[log.Head]{Compact: compactHead, Parse: parseHead}
	segmentCodec = meta.Codec[log.Segment]{Compact: compactSegment, Parse: parseSegment}
)

func compactHead(h log.Head) []byte {
	b := varint.AppendBlob(varint.Append(make([]byte, 0, 192), codecVersion, uint64(h.Epoch)), h.Owner)
	b = appendFlag(appendFlag(binary.LittleEndian.AppendUint64(b, h.Token), h.Deleted), h.Rest != nil)
	if r := h.Rest; r != nil {
		b = varint.AppendBlob(varint.Append(appendEdge(b, r.End), uint64(r.Bytes), uint64(r.FirstEntryTime)), r.Note)
	}
	if h.Open != nil {
		b = appendSegment(b, h.Open)
	}
	return b
}

func parseHead(data []byte) (log.Head, error) {
	d := open(data)
	h := log.Head{Epoch: uint32(d.Number()), Owner: d.text(), Token: d.Word64(), Deleted: d.Number() != 0}
	if d.Number() != 0 {
		h.Rest = &log.Rest{End: d.edge(), Bytes: int64(d.Number()), FirstEntryTime: int64(d.Number()), Note: d.text()}
	}
	if len(d.Rest) > 0 {
		h.Open = new(d.segment())
	}
	return h, d.Err
}

func compactSegment(s log.Segment) []byte {
	if s.Object != nil {
		return nil
	}
	return appendSegment(append(make([]byte, 0, 160), codecVersion), &s)
}

func parseSegment(data []byte) (log.Segment, error) {
	d := open(data)
	s := d.segment()
	return s, d.Err
}

func appendSegment(b []byte, s *log.Segment) []byte {
	b = varint.Append(binary.LittleEndian.AppendUint64(b, uint64(s.ID.Log)), uint64(s.ID.Epoch), uint64(s.ID.Counter),
		uint64(s.Rule.Acks), uint64(s.Rule.Regions), s.First, s.FirstOffset, uint64(len(s.Ensemble)))
	for _, m := range s.Ensemble {
		b = appendFlag(varint.AppendBlob(varint.AppendBlob(b, m.Store), m.Region), m.Whole)
	}
	return varint.Append(appendEdge(b, s.End), uint64(s.Bytes))
}

func appendEdge(b []byte, e log.Edge) []byte {
	return varint.Append(b, e.Position, e.Offset, e.Checkpoint, uint64(e.Time))
}

func appendFlag(b []byte, flag bool) []byte {
	if flag {
		return append(b, 1)
	}
	return append(b, 0)
}

// decoder cuts all texts from one copy of its input.
type decoder struct {
	varint.Decoder
	input string
}

func open(data []byte) decoder {
	d := decoder{varint.Decoder{Rest: data}, string(data)}
	if d.Number() != codecVersion {
		d.Fail()
	}
	return d
}

func (d *decoder) text() string {
	size := len(d.Blob())
	end := len(d.input) - len(d.Rest)
	return d.input[end-size : end]
}

func (d *decoder) edge() log.Edge {
	return log.Edge{Position: d.Number(), Offset: d.Number(), Checkpoint: d.Number(), Time: int64(d.Number())}
}

func (d *decoder) segment() log.Segment {
	s := log.Segment{
		ID:    segment.ID{Log: segment.LogID(d.Word64()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())},
		Rule:  log.Rule{Acks: int(d.Number()), Regions: int(d.Number())},
		First: d.Number(), FirstOffset: d.Number(),
	}
	if count := d.Count(); count > 0 {
		s.Ensemble = make([]log.Member, count)
	}
	for i := range s.Ensemble {
		s.Ensemble[i] = log.Member{Store: segment.StoreID(d.text()), Region: d.text(), Whole: d.Number() != 0}
	}
	s.End, s.Bytes = d.edge(), int64(d.Number())
	if len(d.Rest) > 0 {
		d.Fail()
	}
	return s
}
