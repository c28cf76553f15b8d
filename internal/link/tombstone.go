package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Bury looks every confirmPoll, for up to confirmWait, whether the last confirmations
// have come. Those from behind a relay take a round or two of reachEvery.
const confirmPoll, confirmWait = 50 * time.Millisecond, 3 * reachEvery

// ErrUncopied is a topic that cannot be deleted because links still need it.
var ErrUncopied = errors.New("has messages that are not yet copied")

// Bury records what a topic holds of each origin, just before it is deleted. If the
// name is used again, links bring only what comes after that. Without force it
// refuses a topic whose entries some cluster still waits for.
func (m *Manager) Bury(ctx context.Context, t *topic.Topic, force bool) error {
	h, err := t.Holdings(ctx)
	if err != nil {
		return err
	}
	own, relayed := m.waitingFor(t, h)
	for giveUp := time.Now().Add(confirmWait); !force && len(own)+len(relayed) > 0; own, relayed = m.waitingFor(t, h) {
		if time.Now().After(giveUp) {
			waiting := slices.Compact(slices.Sorted(slices.Values(slices.Concat(own, relayed))))
			return fmt.Errorf("%s %w to %s", t.Name(), ErrUncopied, strings.Join(waiting, ", "))
		}
		if !alarm.Sleep(ctx, confirmPoll) {
			return ctx.Err()
		}
	}
	// With a stale count, an earlier erasure would seem to settle what is owed.
	if err := m.o.Meta.Sync(ctx); err != nil {
		return err
	}
	base, _ := t.Name().SplitPartition()
	var waters []catalog.HighWater
	for origin, mark := range h.Marks {
		w := catalog.HighWater{Cluster: origin.Cluster, Log: origin.Log, Next: mark.Next, Hash: mark.Hash}
		if origin.Cluster == m.cluster {
			w.Owed, w.Erasures = own, m.o.Catalog.Erasure(base).Counter
		}
		if mark.Next > 0 {
			waters = append(waters, w)
		}
	}
	return m.o.Catalog.Bury(ctx, t.Name(), waters)
}

// waitingFor lists the clusters that have not confirmed all of h: this cluster's own
// entries, and those that it passes on.
func (m *Manager) waitingFor(t *topic.Topic, h topic.Holdings) (own, relayed []string) {
	holds := func(hold string, origins ...string) bool {
		for origin, mark := range h.Marks {
			if mark.Next > 0 && slices.Contains(origins, origin.Cluster) {
				return t.Hold(hold) < h.Open
			}
		}
		return false
	}
	routes := m.routes(OfTopic(t.Name()))
	for _, cluster := range routes.Destinations(m.cluster) {
		if holds(topic.LinkHold(cluster), m.cluster) {
			own = append(own, cluster)
		}
	}
	for cluster, origins := range routes.Relayed(m.cluster) {
		if holds(topic.RelayHold(cluster, origins), origins...) {
			relayed = append(relayed, cluster)
		}
	}
	return own, relayed
}

// buried returns how much of an origin a deleted topic of this name held, if any.
func (m *Manager) buried(ctx context.Context, name names.Topic, origin topic.Origin) (topic.Mark, bool, error) {
	waters, _, err := m.o.Catalog.Tombstone(ctx, name)
	for _, w := range waters {
		if w.Cluster == origin.Cluster && w.Log == origin.Log {
			return topic.Mark{Next: w.Next, Hash: w.Hash}, true, nil
		}
	}
	return topic.Mark{}, false, err
}
