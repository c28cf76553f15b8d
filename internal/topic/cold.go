package topic

import (
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// worthMoving is a size for which a segment may be sealed at any time, and which
// needs no company in an object.
const worthMoving = 4 << 20

// Archive keeps cold segments in S3.
type Archive interface {
	log.Archive
	// Due says that Cool has work for the archive. It must not block.
	Due(*Topic)
}

// Cooling is what an archive is to do for a topic now.
type Cooling struct {
	// The sealed segments that end by position MoveBelow are to get an object in To.
	// With Lag they also stay on their stores.
	MoveBelow uint64
	To        log.Place
	Lag       bool
	// Those that end by position FreeBelow and have an object are to leave their stores.
	FreeBelow uint64
	// Epoch is that of this owner.
	Epoch uint32
}

// Any reports whether there is something to do.
func (c Cooling) Any() bool { return c.MoveBelow > 0 || c.FreeBelow > 0 }

// Tiers says where a topic's records are. During a deletion lag they count twice.
type Tiers struct {
	// HotBytes are on stores, and ColdBytes in S3.
	HotBytes, ColdBytes int64
	// ColdEnd is the offset below which every retained entry is in S3.
	ColdEnd uint64
}

// Tiers says where the topic's records are. It does no I/O.
func (t *Topic) Tiers() Tiers {
	e := t.log.Extent()
	tiers := Tiers{HotBytes: e.Bytes, ColdEnd: e.Start}
	t.log.ViewSealed(func(sealed []log.Segment) {
		for i := 0; i < len(sealed) && sealed[i].Object != nil; i++ {
			tiers.ColdBytes, tiers.ColdEnd = tiers.ColdBytes+sealed[i].Bytes, sealed[i].End.Offset
			if sealed[i].Offloaded() {
				tiers.HotBytes -= sealed[i].Bytes
			}
		}
	})
	return tiers
}

// Refresh tells the topic of its sealed segments as the metadata lists them.
func (t *Topic) Refresh(sealed []log.Segment) { t.log.Refresh(sealed) }

// mayCool leaves out logs that store nothing, and those that are read whole when they load.
func (t *Topic) mayCool() bool { return t.name.Persistent() && !t.IsJournal() }

// HasBucket reports whether the topic's segments can move to S3.
func (t *Topic) HasBucket() bool {
	_, _, ok := t.Policy().Cold.Bucket()
	return ok && t.mayCool()
}

// cool applies the topic's policy for cold segments.
func (t *Topic) cool(now time.Time) {
	if t.Cool(now, 0).Any() {
		t.broker.archive.Due(t)
	}
}

// Cool returns what is due for the topic, counting as cold all entries below an
// offset, and everything while its stores are full. Cold entries take a few calls
// to get there: their segment is sealed, and then passed by a checkpoint, so that
// the topic can always be loaded from stores alone.
func (t *Topic) Cool(now time.Time, below uint64) (due Cooling) {
	if !t.mayCool() || !t.is(serving) {
		return due
	}
	p, e := t.Policy().Cold, t.log.Extent()
	bucket, prefix, toBucket := p.Bucket()
	full := toBucket && t.placement.Full()
	if full {
		p.HotBytes = 0
	}
	if toBucket && below > e.OpenOffset {
		t.log.Seal()
	} else if p.To != "" {
		t.sealIfCold(p, e, now)
	}

	var coldEnd uint64
	t.log.ViewSealed(func(sealed []log.Segment) {
		moved := 0
		for ; moved < len(sealed) && sealed[moved].Object != nil; moved++ {
			if s := &sealed[moved]; !s.Offloaded() && p.DeletionLag >= 0 && now.Sub(time.UnixMilli(s.Object.Stored)) >= p.DeletionLag {
				due.FreeBelow = s.End.Position
			}
		}
		if !toBucket {
			return
		}
		for _, s := range coldAmong(sealed[moved:], p, e.OpenBytes, below, now) {
			if coldEnd = s.End.Position; coldEnd <= e.Confirmed.Checkpoint {
				due.MoveBelow = coldEnd
			}
		}
	})
	if coldEnd > due.MoveBelow {
		// All of them wait for the checkpoint, to go together. But full stores may have
		// no room for it until the others have gone.
		if !full {
			due.MoveBelow = 0
		}
		t.checkpointPast(coldEnd)
	}
	due.To = log.Place{Endpoint: p.S3Endpoint, Region: p.S3Region, Bucket: bucket, Prefix: prefix}
	due.Lag, due.Epoch = p.DeletionLag != 0, t.log.Tip().ID.Epoch
	return due
}

// coldAmong returns the oldest of the sealed segments that are to move now.
func coldAmong(sealed []log.Segment, p policy.Cold, openBytes int64, below uint64, now time.Time) []log.Segment {
	if p.HotBytes > 0 {
		p.HotBytes = max(p.HotBytes-openBytes, 0)
	}
	n := log.ColdPrefix(sealed, p.After, p.HotBytes, now)
	for n < len(sealed) && sealed[n].FirstOffset < below {
		n++
	}
	var bytes int64
	for i := range n {
		bytes += sealed[i].Bytes
	}
	switch {
	case n == 0 || bytes >= worthMoving:
	case sealed[n-1].End.Offset == sealed[0].FirstOffset:
		// Every takeover leaves a segment of mere state, which can wait for entries.
		return nil
	case sealed[0].FirstOffset < below, log.ColdPrefix(sealed, -1, p.HotBytes, now) > 0:
	case now.Sub(sealed[0].Written()) < p.After+p.After/8 && log.ColdPrefix(sealed, p.After-p.After/8, -1, now) > n:
		// The next will be cold in a moment, and can share the object.
		return nil
	}
	return sealed[:n]
}

// sealIfCold ends an open segment whose start has gone cold, or that is a large
// part of the hot allowance.
func (t *Topic) sealIfCold(p policy.Cold, e log.Extent, now time.Time) {
	old := p.After >= 0 && e.OpenTime != 0 && now.Sub(time.UnixMilli(e.OpenTime)) >= p.After
	switch {
	case p.HotBytes >= 0 && e.OpenBytes >= max(p.HotBytes/4, worthMoving):
		t.log.Seal()
	case old, p.HotBytes >= 0 && e.OpenBytes > p.HotBytes && e.OpenTime != 0:
		t.sealIfHarmless(e, now)
	}
}

// checkpointPast writes a checkpoint, unless there is one at or after a position.
func (t *Topic) checkpointPast(position uint64) {
	t.mu.Lock()
	defer t.unlock()
	if t.phase == serving && t.next.Checkpoint < position {
		t.checkpoint()
	}
}

// coldConditions reports topics that are to go cold, and have nowhere to go.
func (b *Broker) coldConditions() []health.Condition {
	for _, t := range b.all() {
		if p := t.Policy().Cold; p.Bounded() && p.To == "" && t.mayCool() {
			return []health.Condition{{
				Code: health.ColdNowhere, Severity: health.Warning, Subject: b.env.Node,
				Problem: fmt.Sprintf("%s has an offload threshold, but no place for cold segments: its messages stay on the stores", t.name),
				Advice:  "Set --cold-to on its namespace, or unset the threshold.",
			}}
		}
	}
	return nil
}
