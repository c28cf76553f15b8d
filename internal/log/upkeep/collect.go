package upkeep

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
)

// collect frees what the metadata positively says the store need not keep, and
// trailing copies that are past retention, cold, damaged, or in the way. starts has
// the first position that is not in S3 alone, of each log that has sealed segments.
func (k *Keeper) collect(held []store.Held, heads map[segment.LogID]log.Head, starts map[segment.LogID]uint64, mine map[segment.ID]*log.Segment,
	barred map[segment.LogID]bool,
) error {
	var garbage, erased []segment.ID
	for _, h := range held {
		head := heads[h.ID.Log]
		unneeded := mine[h.ID] == nil && head.LeftBehind(h.ID)
		if h.ID.IsTrailing() {
			start, hasSealed := starts[h.ID.Log]
			if !hasSealed && head.Open != nil {
				start = head.Open.First
			}
			unneeded = h.End <= start || k.Store.Full() || k.isRotten(h.ID) || barred[h.ID.Log]
		}
		if head.Deleted || unneeded {
			if k.forgetRot(h.ID); barred[h.ID.Log] {
				erased = append(erased, h.ID)
			} else {
				garbage = append(garbage, h.ID)
			}
		}
	}
	if len(erased) > 0 {
		if err := k.Store.Erase(erased...); err != nil {
			return err
		}
	}
	if len(garbage) == 0 {
		return nil
	}
	return k.Store.Drop(garbage...)
}

// dropDeleted frees the segments and fences of the logs that have been deleted.
func (k *Keeper) dropDeleted(ctx context.Context) error {
	deleted, through, err := k.Directory.Tombstones(ctx, k.freed.Load())
	if err != nil {
		return err
	}
	// Drops that wait together share a sync.
	var group errgroup.Group
	group.SetLimit(256)
	for _, id := range deleted {
		group.Go(func() error { return k.Store.DropLog(id) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.rotten, func(id segment.ID, _ time.Time) bool { return slices.Contains(deleted, id.Log) })
	k.freed.Store(through)
	return nil
}
