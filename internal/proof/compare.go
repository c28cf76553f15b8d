package proof

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// searchPoints is how many hashes one round of the search for a difference compares.
	searchPoints = 15
	// maxPoll is the longest pause between two looks at topics that are behind.
	maxPoll = time.Second
)

// comparison verifies one route.
type comparison struct {
	*verification
	pair
	problems []Range
	// beforeStart counts the entries in gaps that are no problem.
	beforeStart uint64
}

// claim is that the destination holds what the origin had in one topic.
type claim struct {
	name   names.Topic
	origin topic.Origin
	want   topic.Mark
	// buried says that the origin no longer has the topic.
	buried bool
	// copy is the destination's latest answer.
	copy *row
	// If the sides differ, their hashes are the same at the count same and not at
	// different. None is known between same and floor.
	same, floor, different uint64
}

func (c *claim) have() topic.Mark { return c.copy.mark(c.origin) }

func (c *comparison) report(kind string, name names.Topic, from, end uint64, reason string) {
	c.problems = append(c.problems, Range{Kind: kind, Origin: c.from, Cluster: c.to, Topic: name, From: from, End: end, Reason: reason})
}

func (c *comparison) run(ctx context.Context) RouteReport {
	result := RouteReport{From: c.from, To: c.to}
	if err := c.compare(ctx, &result); err != nil {
		c.report(KindUnreachable, "", 0, 0, err.Error())
	}
	result.Verified, result.BeforeStart = len(c.problems) == 0, c.beforeStart
	return result
}

func (c *comparison) compare(ctx context.Context, result *RouteReport) error {
	source, destination := c.sites[c.from], c.sites[c.to]
	for _, cluster := range []string{c.from, c.to} {
		if err := c.sites[cluster].err; err != nil {
			return silent(cluster, err)
		}
	}
	if hasPair(c.shared, c.pair) && !hasPair(source.Routes, c.pair) {
		c.report(KindNotRouted, "", 0, 0, fmt.Sprintf("cluster %s does not have the route", c.from))
	}
	var claims []*claim
	for i := range source.Rows {
		r := &source.Rows[i]
		if !slices.Contains(r.To, c.to) {
			continue
		}
		if result.Topics++; r.Error != "" {
			c.report(KindUnreachable, r.Topic, 0, 0, fmt.Sprintf("in cluster %s: %s", c.from, r.Error))
			continue
		}
		result.Entries, result.Undecided = result.Entries+r.Decided.Next, result.Undecided+r.Own.Next-r.Decided.Next
		copied := destination.byTopic[r.Topic]
		if copied == nil {
			copied = &row{}
		}
		claims = append(claims, &claim{name: r.Topic, origin: r.Origin, want: r.Decided, copy: copied})
		for _, h := range r.Copied {
			if h.Cluster == c.from { // A restored origin has fetched back what it had lost.
				claims, result.Entries = append(claims, &claim{name: r.Topic, origin: h.Origin, want: h.Mark, copy: copied}), result.Entries+h.Next
			}
		}
	}
	for _, g := range gravesFor(source.Graves, c.to) {
		claims = append(claims, &claim{name: g.Topic, origin: g.Origin, want: g.Mark, buried: true, copy: &row{}})
	}
	if err := c.findOrphans(ctx, result); err != nil {
		return err
	} else if err := c.await(ctx, claims); err != nil {
		return err
	}
	differing, err := c.judge(ctx, claims)
	if err != nil {
		return err
	}
	return c.narrow(ctx, differing)
}

// findOrphans looks at the destination's entries that the origin has no count of.
// Unless it deleted their topic, it has lost them.
func (c *comparison) findOrphans(ctx context.Context, result *RouteReport) error {
	counts := func(r *row, origin topic.Origin) bool { return r.Origin == origin || r.mark(origin).Next > 0 }
	var orphans []*claim
	for _, r := range c.sites[c.to].Rows {
		for _, h := range r.Copied {
			if now := c.sites[c.from].byTopic[r.Topic]; h.Cluster == c.from && h.Next > 0 && (now == nil || now.Error == "" && !counts(now, h.Origin)) {
				orphans = append(orphans, &claim{name: r.Topic, origin: h.Origin, want: h.Mark, buried: true})
			}
		}
	}
	// The origin's first survey may be older than the topic.
	rows, err := c.probe(ctx, c.from, orphans, func(*claim) []uint64 { return nil })
	if err != nil {
		return err
	}
	for i, cl := range orphans {
		switch source := &rows[i]; {
		case source.Error != "":
			c.report(KindUnreachable, cl.name, 0, 0, fmt.Sprintf("in cluster %s: %s", c.from, source.Error))
		case counts(source, cl.origin):
		case source.Erased || source.received(cl.origin) > 0:
			result.Orphaned += cl.want.Next
		default:
			c.report(KindAhead, cl.name, 0, cl.want.Next, "the origin has lost their topic")
		}
	}
	return nil
}

func silent(cluster string, err error) error {
	return fmt.Errorf("cluster %s did not answer: %w", cluster, err)
}

// probe asks a cluster about some claims, and for the hashes at some counts.
func (c *comparison) probe(ctx context.Context, cluster string, claims []*claim, at func(*claim) []uint64) ([]row, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	var q query
	for _, cl := range claims {
		q.Probes = append(q.Probes, probe{Topic: cl.name, Origin: cl.origin, At: at(cl), Buried: cl.buried})
	}
	answer, err := c.insist(ctx, cluster, q)
	if err != nil {
		return nil, silent(cluster, err)
	}
	return answer.Rows, nil
}

// await looks at the copies that are behind until none is or the wait is over. It
// looks at least once, because their first survey may be older than the origin's.
func (c *comparison) await(ctx context.Context, claims []*claim) error {
	behind := slices.Clone(claims)
	for pause, last := time.Duration(0), false; ; pause = min(2*pause+retryPause/4, maxPoll) {
		behind = slices.DeleteFunc(behind, func(cl *claim) bool { return cl.copy.Error == "" && cl.copy.received(cl.origin) >= cl.want.Next })
		if len(behind) == 0 || last {
			return nil
		}
		if !alarm.Sleep(ctx, min(pause, time.Until(c.deadline))) {
			return ctx.Err()
		}
		last = !time.Now().Before(c.deadline)
		rows, err := c.probe(ctx, c.to, behind, func(*claim) []uint64 { return nil })
		if err != nil {
			return err
		}
		for i, cl := range behind {
			cl.copy = &rows[i]
		}
	}
}

// judge reports what the copies lack, and returns those whose hash is wrong.
func (c *comparison) judge(ctx context.Context, claims []*claim) (differing []*claim, _ error) {
	var uneven []*claim
	late, listed := startsLate(c.sites[c.from].Routes, c.pair), map[names.Topic]bool{}
	for _, cl := range claims {
		for _, gap := range gapsOf(cl.copy, c.from) {
			switch {
			case listed[cl.name]:
			case gap.beforeStart(late):
				c.beforeStart += gap.End - gap.From
			default:
				c.report(KindGap, cl.name, gap.From, gap.End, gap.Reason)
			}
		}
		listed[cl.name] = true
		switch have := cl.have(); {
		case cl.copy.Error != "":
			c.report(KindUnreachable, cl.name, 0, 0, fmt.Sprintf("in cluster %s: %s", c.to, cl.copy.Error))
		case have.Matches(cl.want):
		case cl.buried && have.Next != cl.want.Next:
			if received := cl.copy.received(cl.origin); received < cl.want.Next {
				c.report(KindGap, cl.name, received, cl.want.Next, deletedReason)
			}
		case cl.copy.Log == 0:
			c.report(KindMissing, cl.name, 0, cl.want.Next, "")
		case have.Next == cl.want.Next:
			cl.different, differing = have.Next, append(differing, cl)
		default:
			uneven = append(uneven, cl)
		}
	}

	// The origin usually still knows its hash at the copy's count.
	rows, err := c.probe(ctx, c.from, uneven, func(cl *claim) []uint64 { return []uint64{cl.have().Next} })
	if err != nil {
		return nil, err
	}
	var longer []*claim
	for i, cl := range uneven {
		have, source := cl.have(), &rows[i]
		theirs, known := source.markAt(cl.origin, have.Next)
		switch {
		case source.Error != "":
			c.report(KindUnreachable, cl.name, 0, 0, fmt.Sprintf("in cluster %s: %s", c.from, source.Error))
		case known && !theirs.Matches(have):
			cl.different, differing = have.Next, append(differing, cl)
		case have.Next < cl.want.Next:
			c.report(KindBehind, cl.name, have.Next, cl.want.Next, "")
		case !known:
			if longer = append(longer, cl); source.Origin == cl.origin && source.Own.Next < have.Next {
				c.report(KindAhead, cl.name, source.Own.Next, have.Next, "the origin has lost them")
			}
		}
	}

	// If not, the copy may know its own at the origin's count.
	if rows, err = c.probe(ctx, c.to, longer, func(cl *claim) []uint64 { return []uint64{cl.want.Next} }); err != nil {
		return nil, err
	}
	for i, cl := range longer {
		switch ours, known := rows[i].markAt(cl.origin, cl.want.Next); {
		case rows[i].Error != "":
			c.report(KindUnreachable, cl.name, 0, 0, fmt.Sprintf("in cluster %s: %s", c.to, rows[i].Error))
		case !known:
			c.report(KindUnproven, cl.name, 0, cl.want.Next, "both sides freed the entries while they were being compared")
		case !ours.Matches(cl.want):
			cl.different, differing = cl.want.Next, append(differing, cl)
		}
	}
	return differing, nil
}

// points spreads counts evenly between floor and different.
func (c *claim) points() (points []uint64) {
	step := (c.different-c.floor)/(searchPoints+1) + 1
	for at := c.floor + step; at < c.different && at > c.floor; at += step {
		points = append(points, at)
	}
	return points
}

// narrow finds the first entry in which the sides differ, as far as both still
// know their hashes.
func (c *comparison) narrow(ctx context.Context, differing []*claim) error {
	defer func() {
		for _, cl := range differing {
			c.report(KindDiverged, cl.name, cl.same, cl.different, "the first difference; later entries cannot be compared")
		}
	}()
	for open := slices.Clone(differing); ; {
		if open = slices.DeleteFunc(open, func(cl *claim) bool { return len(cl.points()) == 0 }); len(open) == 0 {
			return nil
		}
		sources, err := c.probe(ctx, c.from, open, (*claim).points)
		if err != nil {
			return err
		}
		copies, err := c.probe(ctx, c.to, open, (*claim).points)
		if err != nil {
			return err
		}
		for i, cl := range open {
			for _, at := range cl.points() {
				theirs, known := sources[i].markAt(cl.origin, at)
				ours, alsoKnown := copies[i].markAt(cl.origin, at)
				if known && alsoKnown && theirs != ours {
					cl.different = at
					break
				}
				if cl.floor = at; known && alsoKnown {
					cl.same = at
				}
			}
		}
	}
}
