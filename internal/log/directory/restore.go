package directory

import (
	"context"
	"reflect"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// This file is for restored metadata, while no log has an owner.

// replaceBatch is how many segments one commit of Replace changes.
const replaceBatch = 128

// Replace turns a log that lists some segments into a released one that has others.
// The head comes last: until then it leaves no segment behind that is still to be listed.
func (d *Directory) Replace(ctx context.Context, id segment.LogID, epoch uint32, listed, sealed []log.Segment) error {
	stale := make(map[uint64]*log.Segment, len(listed))
	for i := range listed {
		stale[listed[i].First] = &listed[i]
	}
	var ops []meta.Op
	for i := range sealed {
		s := &sealed[i]
		if !reflect.DeepEqual(stale[s.First], s) {
			ops = append(ops, d.sealed.Put(sealedKey(s), *s))
		}
		delete(stale, s.First)
	}
	for _, s := range stale {
		ops = append(ops, d.sealed.Remove(sealedKey(s)))
	}
	for batch := range slices.Chunk(append(ops, d.heads.Put(id.String(), log.Head{Epoch: epoch})), replaceBatch) {
		if _, err := d.store.Commit(ctx, nil, batch...); err != nil {
			return err
		}
	}
	return nil
}

// Disown removes all trace of a log. Stores keep what they have of it for ever.
func (d *Directory) Disown(ctx context.Context, id segment.LogID) error {
	_, err := d.store.Commit(ctx, nil, d.heads.Remove(id.String()), d.sealed.RemovePrefix(sealedPrefix(id)))
	return err
}
