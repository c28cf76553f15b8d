package tier

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// This file is for restored metadata, which is older than the buckets. It is used
// before any node's Run.

const walkConcurrency = 16

// tag starts the last part of the names that this generation gives to objects.
func (s *Service) tag() string { return fmt.Sprintf("%08x", uint32(s.o.Generation)) }

// madeHere reports whether an object is of this generation. If it is not, the lack of
// a record says nothing: the record may have been lost.
func (s *Service) madeHere(name string) bool {
	return s.o.Generation == 0 || strings.Contains(name, "-"+s.tag())
}

// FollowPlaces returns the way to the places that have been used, from a cache.
func FollowPlaces(ctx context.Context, store *meta.Store) (func() []log.Place, error) {
	table, err := meta.NewCachedTable[usedPlace](ctx, store, placesTable)
	return func() (places []log.Place) {
		for _, item := range table.List("") {
			places = append(places, item.Value.Place)
		}
		return places
	}, err
}

// NotePlaces adds to the places that have been used.
func NotePlaces(ctx context.Context, store *meta.Store, places []log.Place) error {
	table := meta.NewTable[usedPlace](store, placesTable)
	for _, p := range places {
		if _, err := store.Commit(ctx, nil, table.Put(placeKey(p), usedPlace{Place: p, Used: time.Now().UnixMilli()})); err != nil {
			return err
		}
	}
	return nil
}

// Survey returns the segments in all places that have been used, each with its Object.
// Those that are listed are taken as they are if their objects exist. Other objects are
// walked. Those that are damaged are left out, and their logs named.
func (s *Service) Survey(ctx context.Context, listed []log.Segment) (found []log.Segment, damaged []segment.LogID, err error) {
	if found, damaged, err = s.findSegments(ctx, listed); err != nil {
		return nil, nil, err
	}
	// A segment gets a second object if its first was damaged.
	copies := map[segment.ID]int{}
	for i := range found {
		copies[found[i].ID]++
	}
	found = slices.DeleteFunc(found, func(of log.Segment) bool {
		if copies[of.ID] == 1 || err != nil {
			return false
		} else if err = s.verify(ctx, &of); !isDamage(err) {
			return false
		}
		copies[of.ID], err = copies[of.ID]-1, nil
		return true
	})
	return found, damaged, err
}

func (s *Service) findSegments(ctx context.Context, listed []log.Segment) (found []log.Segment, damaged []segment.LogID, _ error) {
	used, err := s.places.Scan(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	for _, u := range used {
		at, err := s.site(u.Value.Place)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", u.Value.Place, err)
		}
		sizes, _, err := at.inventory(ctx)
		if err != nil && !errors.Is(err, bucket.ErrNoBucket) {
			return nil, nil, fmt.Errorf("%s: %w", at.place, err)
		}
		known := map[string]bool{}
		for _, l := range listed {
			if o := l.Object; o != nil && o.Place == at.place && sizes[nameOf(o)] > 0 {
				found, known[nameOf(o)] = append(found, l), true
			}
		}
		var mu sync.Mutex
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(walkConcurrency)
		for name, size := range sizes {
			if known[name] {
				continue
			}
			group.Go(func() error {
				segments, err := at.walk(ctx, at.folder+name, size)
				mu.Lock()
				defer mu.Unlock()
				if isDamage(err) {
					id, _ := strconv.ParseUint(name[:16], 16, 64) // inventory has checked its form.
					damaged = append(damaged, segment.LogID(id))
					s.o.Logger.Warn("an object cannot be read, and is left where it is", "place", at.place, "key", at.folder+name, "error", err)
					return nil
				}
				found = append(found, segments...)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", at.place, err)
		}
	}
	return found, damaged, nil
}

// walk returns the segments in an object, from the last to the first.
func (s *site) walk(ctx context.Context, key string, end int64) (segments []log.Segment, _ error) {
	for end > 0 {
		footer, err := s.bytesBefore(ctx, key, end, int64(footerBytes))
		if err != nil {
			return nil, err
		} else if string(footer[8:]) != magic {
			return nil, fmt.Errorf("%w: no index ends at byte %d", errCorrupt, end)
		}
		size := int64(binary.LittleEndian.Uint32(footer)) + int64(footerBytes)
		index, err := s.bytesBefore(ctx, key, end, size)
		if err != nil {
			return nil, err
		}
		of := claimedBy(index)
		of.Object = &log.Object{Place: s.place, Key: key, Index: end - size, IndexBytes: size, Stored: time.Now().UnixMilli()}
		blocks, err := decodeIndex(index, &of)
		if err != nil {
			return nil, err
		} else if len(blocks) == 0 {
			return nil, fmt.Errorf("%w: segment %s is empty", errCorrupt, of.ID)
		}
		if err := s.readBlocks(ctx, &of, blocks[len(blocks)-1:], func(records []segment.Record) {
			of.End.Checkpoint, of.End.Time = records[len(records)-1].Checkpoint, records[len(records)-1].Time
		}); err != nil {
			return nil, err
		}
		segments, end = append(segments, of), blocks[0].start
	}
	return segments, nil
}

// claimedBy returns the segment that an index says it is of. decodeIndex checks it.
func claimedBy(index []byte) (s log.Segment) {
	d := varint.Decoder{Rest: index}
	_ = d.Number() // The version.
	s.ID = segment.ID{Log: segment.LogID(d.Number()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())}
	s.First, s.FirstOffset = d.Number(), d.Number()
	s.End = log.Edge{Position: s.First, Offset: s.FirstOffset}
	for range d.Count() {
		s.Bytes += int64(d.Number())
		s.End.Position += d.Number()
		s.End.Offset += d.Number()
		_ = d.Number() // The checksum.
	}
	return s
}

func (s *site) bytesBefore(ctx context.Context, key string, end, size int64) ([]byte, error) {
	if size > end {
		return nil, fmt.Errorf("%w: it ends too soon", errCorrupt)
	}
	data := make([]byte, size)
	return data, s.send(ctx, len(data), func(ctx context.Context) error {
		body, err := s.bucket.Get(ctx, key, end-size, size)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }() // The checksum speaks for what was read.
		_, err = io.ReadFull(body, data)
		return err
	})
}

// Reinstate makes these the only objects with records. The sweep then deletes those of
// them that no segment refers to, and never touches the others that Survey saw.
func (s *Service) Reinstate(ctx context.Context, objects []*log.Object) error {
	if _, err := s.o.Meta.Commit(ctx, nil, s.records.RemovePrefix("")); err != nil {
		return err
	}
	var ops []meta.Op
	seen := map[string]bool{}
	for _, o := range objects {
		if name := nameOf(o); !seen[name] {
			seen[name], ops = true, append(ops, s.records.Put(name, record{Place: o.Place, State: stored, Started: o.Stored}))
		}
	}
	for batch := range slices.Chunk(ops, 256) {
		if _, err := s.o.Meta.Commit(ctx, nil, batch...); err != nil {
			return err
		}
	}
	return nil
}
