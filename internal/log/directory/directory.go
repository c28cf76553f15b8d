// Package directory keeps the logs' heads and sealed segments in the metadata
// store. Heads are in every node's watched cache. Sealed segments have a key
// each, and a node caches them from when it first needs them all. Every store does;
// a broker may never.
package directory

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const listTimeout = 10 * time.Second

var tombstone = log.Head{Deleted: true}

// Directory implements log.Metadata.
type Directory struct {
	store  *meta.Store
	heads  *meta.PagedTable[log.Head]
	sealed *meta.LazyTable[log.Segment]
}

// Open loads the heads.
func Open(ctx context.Context, store *meta.Store) (*Directory, error) {
	heads, err := meta.NewPagedTable(ctx, store, "logs", headCodec)
	if err != nil {
		return nil, err
	}
	return &Directory{store: store, heads: heads, sealed: meta.NewLazyTable(store, "segments", segmentCodec)}, nil
}

func sealedPrefix(id segment.LogID) string { return id.String() + "/" }

func sealedKey(s *log.Segment) string { return fmt.Sprintf("%s%016x", sealedPrefix(s.ID.Log), s.First) }

// Head returns a log's head from the cache, which may be behind. A log that was
// never opened has the zero head at revision 0.
func (d *Directory) Head(id segment.LogID) (log.Head, int64) {
	item, _ := d.heads.Get(id.String())
	return item.Value, item.Revision
}

// Refresh brings the cached head of one log up to date.
func (d *Directory) Refresh(ctx context.Context, id segment.LogID) error {
	_, err := d.heads.Fetch(ctx, id.String())
	if errors.Is(err, meta.ErrNotFound) {
		return nil
	}
	return err
}

// Watch calls changed with every new head. changed must not block.
func (d *Directory) Watch(changed func(segment.LogID, log.Head)) (stop func()) {
	return d.heads.Watch(func(key string, _, now meta.Item[log.Head]) {
		if id, err := strconv.ParseUint(key, 16, 64); err == nil {
			// Only a tombstone is ever removed, and a watch may skip to that.
			now.Value.Deleted = now.Value.Deleted || now.Revision == 0
			changed(segment.LogID(id), now.Value)
		}
	})
}

// Delete returns the writes that delete a log, whoever owns it. They leave a
// tombstone, because a store frees only what is positively known to be gone.
func (d *Directory) Delete(id segment.LogID) []meta.Op {
	return []meta.Op{d.heads.Put(id.String(), tombstone), d.sealed.RemovePrefix(sealedPrefix(id))}
}

// Unchanged is the condition that a log's head is still at a revision.
func (d *Directory) Unchanged(id segment.LogID, revision int64) meta.Guard {
	return d.heads.At(id.String(), revision)
}

// Tombstones lists the logs that were deleted after a revision, and returns the
// revision up to which that list is complete.
func (d *Directory) Tombstones(ctx context.Context, after int64) (deleted []segment.LogID, through int64, err error) {
	through = d.store.Revision()
	if err := d.store.Sync(ctx); err != nil {
		return nil, 0, err
	}
	for item := range d.heads.Holding(tombstone) {
		if id, err := strconv.ParseUint(item.Key, 16, 64); err == nil && item.Revision > after {
			deleted = append(deleted, segment.LogID(id))
		}
	}
	return deleted, through, nil
}

// ForgetTombstones removes, in the background, those written up to a revision.
// Every store must have freed their logs. It reports whether later ones are left.
func (d *Directory) ForgetTombstones(through int64) (left bool) {
	for item := range d.heads.Holding(tombstone) {
		if item.Revision <= through {
			// One that stays is found again by the next call.
			d.store.CommitAsync([]meta.Guard{d.heads.At(item.Key, item.Revision)}, []meta.Op{d.heads.Remove(item.Key)}, func(int64, error) {})
		} else {
			left = true
		}
	}
	return left
}

// Swap implements log.Metadata.
func (d *Directory) Swap(id segment.LogID, revision int64, head log.Head, sealed *log.Segment, done func(int64, error)) {
	ops := []meta.Op{d.heads.Put(id.String(), head)}
	if sealed != nil {
		ops = append(ops, d.sealed.Put(sealedKey(sealed), *sealed))
	}
	d.store.CommitAsync([]meta.Guard{d.heads.At(id.String(), revision)}, ops, done)
}

// Sealed implements log.Metadata.
func (d *Directory) Sealed(id segment.LogID, done func([]log.Segment, error)) {
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
		defer cancel()
		done(d.SealedOf(ctx, id))
	}()
}

// SealedOf lists one log's sealed segments in order.
func (d *Directory) SealedOf(ctx context.Context, id segment.LogID) ([]log.Segment, error) {
	return values(d.sealed.Scan(ctx, sealedPrefix(id)))
}

// AllHeads yields every log's head, as it was at the call or later.
func (d *Directory) AllHeads(ctx context.Context) (iter.Seq2[segment.LogID, log.Head], error) {
	return func(yield func(segment.LogID, log.Head) bool) {
		for item := range d.heads.All() {
			if id, err := strconv.ParseUint(item.Key, 16, 64); err == nil && !yield(segment.LogID(id), item.Value) {
				return
			}
		}
	}, d.heads.CatchUp(ctx)
}

func values[T any](items []meta.Item[T], err error) ([]T, error) {
	list := make([]T, len(items))
	for i, item := range items {
		list[i] = item.Value
	}
	return list, err
}

// Listed is a sealed segment with the revision at which it was read.
type Listed struct {
	log.Segment
	Revision int64
}

// AllSealed lists the sealed segments of every log, log by log and in order, each as
// it was at the call or later. Their ensembles and objects must not be changed in place.
func (d *Directory) AllSealed(ctx context.Context) ([]Listed, error) {
	items, err := d.sealed.All(ctx)
	list := make([]Listed, len(items))
	for i, item := range items {
		list[i] = Listed{item.Value, item.Revision}
	}
	return list, err
}

// ListedOf reads one log's sealed segments from etcd, in order.
func (d *Directory) ListedOf(ctx context.Context, id segment.LogID) ([]Listed, error) {
	items, err := d.sealed.Scan(ctx, sealedPrefix(id))
	list := make([]Listed, len(items))
	for i, item := range items {
		list[i] = Listed{item.Value, item.Revision}
	}
	return list, err
}

// Amend rewrites a sealed segment, unless it has changed since it was listed:
// the caller then finds the change in its next pass.
func (d *Directory) Amend(ctx context.Context, s Listed) error {
	guard, op := d.Rewrite(s)
	_, err := d.store.Commit(ctx, []meta.Guard{guard}, op)
	if errors.Is(err, meta.ErrConflict) {
		return nil
	}
	return err
}

// Rewrite returns the parts of Amend, for a commit that does more.
func (d *Directory) Rewrite(s Listed) (meta.Guard, meta.Op) {
	key := sealedKey(&s.Segment)
	return d.sealed.At(key, s.Revision), d.sealed.Put(key, s.Segment)
}

// SetWhole records whether a store holds all of a sealed segment. It does
// nothing if the segment is gone, or no longer lists the store.
func (d *Directory) SetWhole(ctx context.Context, s *log.Segment, store segment.StoreID, whole bool) error {
	errUnlisted := errors.New("unlisted")
	_, err := d.sealed.Update(ctx, sealedKey(s), func(now *log.Segment, exists bool) error {
		for i := range now.Ensemble {
			if exists && now.ID == s.ID && now.Ensemble[i].Store == store {
				now.Ensemble[i].Whole = whole
				return nil
			}
		}
		return errUnlisted
	})
	if errors.Is(err, errUnlisted) {
		return nil
	}
	return err
}

// Forget implements log.Metadata.
func (d *Directory) Forget(id segment.LogID, revision int64, segments []log.Segment, done func(error)) {
	ops := make([]meta.Op, len(segments))
	for i := range segments {
		ops[i] = d.sealed.Remove(sealedKey(&segments[i]))
	}
	d.store.CommitAsync([]meta.Guard{d.heads.At(id.String(), revision)}, ops, func(_ int64, err error) { done(err) })
}

// Available implements log.Metadata.
func (d *Directory) Available() bool { return d.store.Available() }
