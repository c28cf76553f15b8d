package topic

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A broker with very many topics puts the idle ones to rest: it forgets them, and
// leaves a note in each one's head that says when it next needs looking after. A
// client wakes a topic by asking for it, and adopt.go wakes those that are due.
const (
	// memoryPerLoaded sets how many topics may stay loaded however idle they are.
	memoryPerLoaded = 16 << 10
	// restAfter is how long a topic must have been idle.
	restAfter   = 4 * time.Second
	retireEvery = 2 * time.Second
	// busyPause follows a round that found no topic idle, unless more are loaded meanwhile.
	busyPause = 10 * time.Second
	// maxRetiring bounds the writes to etcd in one round.
	maxRetiring = 50_000
	noteVersion = 1
)

// note is what a broker knows of a resting topic. It is stored as noteVersion, a
// u32 for policies, and uvarints for the others.
type note struct {
	// policies is the fingerprint of those that the topic was at rest under.
	policies uint32
	// due is when they next have work, and spare the age of the oldest entries that a
	// full disk may take. They are in Unix seconds, or 0 for never and none.
	due, spare int64
	holdings
}

// holdings are the Gauges that a topic without clients has.
type holdings struct{ topics, subscriptions, backlog, bytes, backlogBytes int64 }

func (h *holdings) add(other holdings, sign int64) {
	h.topics, h.subscriptions, h.backlog = h.topics+sign*other.topics, h.subscriptions+sign*other.subscriptions, h.backlog+sign*other.backlog
	h.bytes, h.backlogBytes = h.bytes+sign*other.bytes, h.backlogBytes+sign*other.backlogBytes
}

func (h holdings) addTo(g *Gauges) {
	g.Topics, g.Subscriptions, g.Backlog = g.Topics+max(h.topics, 0), g.Subscriptions+max(h.subscriptions, 0), g.Backlog+max(h.backlog, 0)
	g.Bytes, g.HotBytes, g.BacklogBytes = g.Bytes+max(h.bytes, 0), g.HotBytes+max(h.bytes, 0), g.BacklogBytes+max(h.backlogBytes, 0)
}

func (n *note) encode() string {
	b := binary.LittleEndian.AppendUint32(append(make([]byte, 0, 48), noteVersion), n.policies)
	return string(varint.Append(b, uint64(n.due), uint64(n.spare),
		uint64(n.subscriptions), uint64(n.backlog), uint64(n.bytes), uint64(n.backlogBytes)))
}

// readNote reports false for a note that it cannot read, whose topic had better wake.
func readNote(text string) (note, bool) {
	d := varint.Decoder{Rest: []byte(text)}
	number := func() int64 { return int64(d.Number()) }
	version := number()
	n := note{d.Word32(), number(), number(), holdings{1, number(), number(), number(), number()}}
	return n, version == noteVersion && d.Err == nil
}

// fingerprints remembers, for one pass over many topics, a hash of the policies that
// act on an idle one.
type fingerprints map[*policy.Effective]uint32

func (f fingerprints) of(b *Broker, p *policy.Effective) uint32 {
	sum, known := f[p]
	if !known {
		sum = uint32(xxhash.Sum64String(fmt.Sprint(p.Retention, p.TTL, p.SubscriptionExpiry, p.SizeQuota, p.AgeQuota,
			p.Inactive, p.CompactionThreshold, p.Cold, p.Regions)))
		f[p] = sum
	}
	if b.keepingAll() {
		return ^sum
	}
	return sum
}

// watched reports whether a link or a shadow topic needs the topic loaded.
func (b *Broker) watched(name names.Topic) bool {
	policies, err := b.catalog.RoutesOf(name)
	return err != nil || len(policies.Routes) > 0 || b.catalog.Whole(name).Shadowed
}

// retire puts topics to rest while the broker has too many.
func (b *Broker) retire(ctx context.Context) {
	ticker := time.NewTicker(retireEvery)
	defer ticker.Stop()
	var busyAt time.Time
	var busyCount int
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			count := b.Count()
			if count <= busyCount && now.Sub(busyAt) < busyPause {
				continue
			}
			if b.retireIdle(ctx, now, count-b.dormitory.keepLoaded) {
				busyAt, busyCount = now, count
			}
		}
	}
}

// retireIdle puts up to so many topics to rest, the longest idle first. It reports
// whether it looked and found none idle.
func (b *Broker) retireIdle(ctx context.Context, now time.Time, count int) (allBusy bool) {
	var unsettled int64
	defer func() { b.dormitory.unsettled.Store(unsettled) }()
	if count <= 0 || !b.catalog.Logs().Available() {
		return false
	}
	type candidate struct {
		topic *Topic
		since int64
	}
	var idle []candidate
	for _, t := range b.all() {
		if since := t.idleSince(now); now.Sub(time.UnixMilli(since)) >= restAfter {
			idle = append(idle, candidate{t, since})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })
	count, policies := min(count, maxRetiring), fingerprints{}
	for _, c := range idle {
		if count == 0 || ctx.Err() != nil || !b.catalog.Logs().Available() {
			break
		} else if !c.topic.mayRest() {
			c.topic.upkeep.idleSince.Store(now.Add(sweepEvery).UnixMilli()) // That seldom changes.
		} else if c.topic.rest(ctx, now, policies) {
			count--
		} else {
			unsettled++
		}
	}
	return len(idle) == 0
}

// idleSince is when the topic was first seen to be without clients and traffic.
func (t *Topic) idleSince(now time.Time) int64 {
	t.mu.Lock()
	used := t.hasClients() || t.phase != serving
	t.mu.Unlock()
	u, traffic := &t.upkeep, t.traffic.Load()
	since := u.idleSince.Load()
	if u.idleTraffic.Swap(traffic) != traffic || used || since == 0 {
		since = now.UnixMilli()
		u.idleSince.Store(since)
	}
	return since
}

// hasClients needs the lock.
func (t *Topic) hasClients() bool {
	return len(t.producers) > 0 || t.state.tenure.held || t.state.subscriptions.Consumers() > 0
}

// mayRest reports whether nothing but retention and TTL can have work for the topic.
func (t *Topic) mayRest() bool {
	p, subscriptions := t.Policy(), t.state.subscriptions.Stats()
	switch {
	case !t.name.Persistent(), t.IsJournal(), t.broker.watched(t.name), t.usedUnseen(),
		p.Cold.To != "", t.Tiers().ColdBytes > 0, p.CompactionThreshold > 0,
		p.SubscriptionExpiry > 0 && len(subscriptions) > 0,
		slices.ContainsFunc(subscriptions, inUse), len(t.state.subscriptions.PendingTxns()) > 0:
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.compacting() && (!p.Inactive.Delete || t.wanted(p.Inactive))
}

// rest puts the topic to rest, unless it has been used meanwhile, is about to move,
// or its policies have work left, which it then helps along.
func (t *Topic) rest(ctx context.Context, now time.Time, policies fingerprints) bool {
	t.mu.Lock()
	position := t.next.Position
	t.mu.Unlock()
	p := t.Policy()
	fingerprint := policies.of(t.broker, p)
	n, settled := t.settle(ctx, p, now)
	if !settled || !t.broker.wellPlaced(t.name, new(t.log.Tip())) {
		return false
	}
	var g Gauges
	t.AddTo(&g)
	n.policies, n.holdings = fingerprint, holdings{1, g.Subscriptions, g.Backlog, g.Bytes, g.BacklogBytes}

	t.mu.Lock()
	defer t.unlock()
	if t.phase != serving || t.hasClients() || t.compacting() || t.upkeep.idleSince.Load() == 0 {
		return false
	}
	if t.save(); t.next.Position != position || !t.log.Rest(n.encode()) {
		return false
	}
	t.phase = leaving
	t.broker.dormitory.enter(t.meter.totals, &n)
	return true
}

// settle finds out when the topic's policies next have work, and reports false if that is now.
func (t *Topic) settle(ctx context.Context, p *policy.Effective, now time.Time) (n note, settled bool) {
	f := t.free(t.keepAt(now), now)
	if f.spent {
		t.sealIfHarmless(f.extent, now)
	}
	if f.spent || f.unfinished {
		return n, false
	}
	keepingAll := t.broker.keepingAll() // The end of that changes the fingerprint.
	if !f.oldestKept.IsZero() {
		if p.Retention.Time >= 0 && !keepingAll {
			n.due = f.oldestKept.Add(p.Retention.Time).Unix() + 1
		}
		if t.retentionIsOptional() {
			n.spare = f.oldestKept.Unix()
		}
	}
	if floor, ok := t.state.subscriptions.Floor(); ok && floor < t.end.Load() && t.governed() && !keepingAll {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		backlog, err := t.Backlog(ctx, floor)
		if err != nil || p.SizeQuota.Action == policy.EvictBacklog && p.SizeQuota.Limit > 0 && backlog.Bytes >= p.SizeQuota.Limit {
			return n, false
		}
		if ttl := timeToLive(p); ttl > 0 {
			n.due = earlier(n.due, backlog.Appended.Add(ttl).Unix()+1)
		}
	}
	return n, (n.due == 0 || n.due > now.Unix()) && !t.broker.squeezes(&n, t.placement)
}

// earlier takes 0 for never.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
