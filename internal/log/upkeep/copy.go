package upkeep

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
)

const (
	// copyBytes is how much of one segment is fetched at a time. Segments are
	// copied side by side within copyMemory, each counting for at least minCopy.
	copyBytes  = 4 << 20
	minCopy    = 256 << 10
	copyMemory = 64 << 20
)

// fill completes the store's copies that are not known to be whole, and reports
// whether there were any. One that fails is tried again in the next pass, and
// shows in the cluster's status meanwhile.
func (k *Keeper) fill(ctx context.Context, held []store.Held, mine map[segment.ID]*log.Segment) (found bool) {
	ends := make(map[segment.ID]uint64, len(held))
	for _, h := range held {
		ends[h.ID] = h.End
	}
	memory := semaphore.NewWeighted(copyMemory)
	var copies sync.WaitGroup
	defer copies.Wait()
	for id, s := range mine {
		if s.WholeOn(k.Store.ID()) || k.isRotten(id) {
			continue
		}
		found = true
		weight := min(max(s.Bytes, minCopy), copyBytes)
		if memory.Acquire(ctx, weight) != nil {
			break
		}
		copies.Go(func() {
			defer memory.Release(weight)
			if err := k.complete(ctx, s, max(ends[id], s.First)); err != nil {
				k.Logger.Debug("could not copy a segment", "segment", id, "error", err)
			}
		})
	}
	return found
}

// complete copies a segment from a position on, and records the copy as whole.
func (k *Keeper) complete(ctx context.Context, s *log.Segment, from uint64) error {
	err := s.Walk(ctx, k.Others, k.othersOf(s), from, copyBytes, func(records []segment.Record) error {
		if k.Store.Full() {
			return segment.ErrFull
		}
		synced := &syncWaiter{end: records[len(records)-1].Position + 1, done: make(chan error, 1)}
		for _, record := range records {
			k.Store.Append(segment.Append{Segment: s.ID, First: s.First, Confirmed: record.Position, Copy: true, Record: record}, synced)
		}
		return <-synced.done
	})
	if err != nil {
		return err
	}
	return k.Directory.SetWhole(ctx, s, k.Store.ID(), true)
}

func (k *Keeper) othersOf(s *log.Segment) []log.Member {
	return slices.DeleteFunc(slices.Clone(s.Ensemble), func(m log.Member) bool { return m.Store == k.Store.ID() })
}

// syncWaiter hears when a store has synced up to a position, or refused.
type syncWaiter struct {
	end  uint64
	done chan error
}

func (w *syncWaiter) Acked(_ segment.StoreID, _ segment.ID, end uint64, err error) {
	if err != nil || end >= w.end {
		select {
		case w.done <- err:
		default:
		}
	}
}
