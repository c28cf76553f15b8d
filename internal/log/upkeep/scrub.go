package upkeep

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	scrubRate = 32 << 20
	// firstScrub is early, so that a node that restarts daily is scrubbed too.
	firstScrub = 10 * time.Minute
)

func (k *Keeper) scrub(ctx context.Context) {
	for pause := min(firstScrub, k.ScrubEvery); ; pause = k.ScrubEvery {
		if !alarm.Sleep(ctx, pause) {
			return
		}
		damaged, err := k.Store.Scrub(ctx, scrubRate)
		if err != nil && ctx.Err() == nil {
			k.Logger.Warn("could not check the whole store", "error", err)
		}
		k.mu.Lock()
		for _, id := range damaged {
			if k.rotten[id].IsZero() {
				k.Logger.Error("a segment is damaged on disk", "segment", id)
				k.rotten[id] = time.Now()
			}
			k.follower.Poke()
		}
		k.mu.Unlock()
	}
}

func (k *Keeper) isRotten(id segment.ID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.rotten[id].IsZero()
}

func (k *Keeper) forgetRot(id segment.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.rotten, id)
}

// replaceRotten fetches damaged segments again. Most of a damaged copy is still
// good, so it is given up only after another store has been seen to supply the
// whole segment. An open segment is first sealed, by asking its owner.
func (k *Keeper) replaceRotten(ctx context.Context, mine map[segment.ID]*log.Segment) error {
	k.mu.Lock()
	rotten := slices.Collect(maps.Keys(k.rotten))
	k.mu.Unlock()
	for _, id := range rotten {
		s := mine[id]
		if s == nil {
			if head, _ := k.Directory.Head(id.Log); head.Open != nil && head.Open.ID == id && len(head.Open.Ensemble) > 1 {
				if err := k.Seal(ctx, head.Owner, id.Log); err != nil {
					k.Logger.Debug("could not have a damaged segment sealed", "segment", id, "error", err)
				}
			}
			continue
		}
		// From now on no other copy is given up on the strength of this one.
		if s.WholeOn(k.Store.ID()) {
			if err := k.Directory.SetWhole(ctx, s, k.Store.ID(), false); err != nil {
				return err
			}
			k.follower.Poke()
			continue
		}
		if !slices.ContainsFunc(k.othersOf(s), func(m log.Member) bool {
			return m.Whole && s.Walk(ctx, k.Others, []log.Member{m}, s.First, copyBytes, func([]segment.Record) error { return nil }) == nil
		}) {
			continue
		}
		if err := k.Store.Drop(id); err != nil {
			return err
		}
		k.forgetRot(id)
		if err := k.complete(ctx, s, s.First); err != nil {
			return err
		}
		k.Logger.Info("replaced a damaged segment from another store", "segment", id)
	}
	return nil
}

// Conditions reports damage that has not been repaired.
func (k *Keeper) Conditions() []health.Condition {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.rotten) == 0 {
		return nil
	}
	return []health.Condition{{
		Code: health.SegmentsDamaged, Severity: health.Critical, Subject: string(k.Store.ID()),
		Since:   slices.MinFunc(slices.Collect(maps.Values(k.rotten)), time.Time.Compare),
		Problem: fmt.Sprintf("this store's disk has %s that no other store has replaced yet", english.Plural(len(k.rotten), "damaged segment", "")),
		Advice:  "Check the disk, and bring back any store that is down. Damaged messages are never delivered.",
	}}
}
