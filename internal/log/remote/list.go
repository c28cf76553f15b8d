package remote

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Trailing describes a trailing copy on a store.
type Trailing struct {
	store.Held
	// FirstOffset and EndOffset bound its entries.
	FirstOffset, EndOffset uint64
}

// Trailing lists a store's trailing copies of one log.
func (s *Stores) Trailing(target segment.StoreID, id segment.LogID) ([]Trailing, error) {
	if target == s.localID {
		return trailingOn(s.local, id)
	}
	return readTrailing(s.call(target, listService, transport.Live, varint.Append(nil, uint64(id))))
}

func appendTrailing(b []byte, copies []Trailing) []byte {
	for _, c := range copies {
		b = varint.Append(appendID(b, c.ID), c.First, c.End, c.FirstOffset, c.EndOffset, uint64(c.Bytes))
	}
	return b
}

func readTrailing(d varint.Decoder) (copies []Trailing, _ error) {
	for len(d.Rest) > 0 {
		c := Trailing{Held: store.Held{ID: readID(&d), First: d.Number(), End: d.Number()}, FirstOffset: d.Number(), EndOffset: d.Number()}
		c.Bytes = int64(d.Number())
		copies = append(copies, c)
	}
	if d.Err != nil {
		return nil, d.Err
	}
	return copies, nil
}

func (s *server) list(_ context.Context, _ *transport.Session, request []byte) ([]byte, error) {
	d := varint.Decoder{Rest: request}
	target, id := d.Blob(), segment.LogID(d.Number())
	if d.Err != nil {
		return nil, d.Err
	} else if err := s.check(target); err != nil {
		return nil, err
	}
	copies, err := trailingOn(s.store, id)
	return appendTrailing(nil, copies), err
}

// trailingOn leaves out a copy that cannot be read: it is fetched again.
func trailingOn(local *store.Store, id segment.LogID) ([]Trailing, error) {
	held, err := local.SegmentsOf(id)
	var copies []Trailing
	for _, h := range held {
		if !h.ID.IsTrailing() {
			continue
		}
		first, firstErr := local.Read(segment.Read{Segment: h.ID, From: h.First, Below: h.First + 1})
		last, lastErr := local.Read(segment.Read{Segment: h.ID, From: h.End - 1, Below: h.End})
		if firstErr == nil && lastErr == nil {
			copies = append(copies, Trailing{Held: h, FirstOffset: first[0].Offset, EndOffset: last[0].EndOffset()})
		}
	}
	return copies, err
}
