package upkeep

import (
	"maps"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
)

// expel takes out of mine the segments of barred logs that would have to be
// fetched, and reports whether the disk may still have records of such logs.
func (k *Keeper) expel(held []store.Held, mine map[segment.ID]*log.Segment, barred map[segment.LogID]bool) bool {
	held = slices.DeleteFunc(slices.Clone(held), func(h store.Held) bool { return !barred[h.ID.Log] })
	ends := make(map[segment.ID]uint64, len(held))
	for _, h := range held {
		ends[h.ID] = h.End
	}
	maps.DeleteFunc(mine, func(id segment.ID, s *log.Segment) bool {
		return barred[id.Log] && (ends[id] < s.End.Position || k.isRotten(id))
	})
	left := len(held) > 0 || k.Store.Erasing()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !left {
		k.barredSince = time.Time{}
	} else if k.barredSince.IsZero() {
		k.barredSince = time.Now()
	}
	return left
}

// BarredConditions reports records that may not be in the store's region.
func (k *Keeper) BarredConditions() []health.Condition {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.barredSince.IsZero() {
		return nil
	}
	return []health.Condition{{
		Code: health.OutsideRegions, Severity: health.Warning, Subject: string(k.Store.ID()), Since: k.barredSince,
		Problem: "this store's disk still has messages of namespaces that no longer allow its region",
		Advice:  "They are erased once the allowed regions have their copies. Erasing needs free space, and leaves a damaged file alone.",
	}}
}
