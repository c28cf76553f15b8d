package proof

import (
	"cmp"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// maxListed bounds the ranges in a report.
const maxListed = 1000

// The kinds of Range.
const (
	// KindBehind is entries that have not arrived yet.
	KindBehind = "behind"
	// KindMissing is the entries of a topic that the destination does not have.
	KindMissing = "topic-missing"
	// KindGap is entries that the destination counts, but never got.
	KindGap = "gap"
	// KindDiverged holds the first entry in which the two sides differ.
	KindDiverged = "diverged"
	// KindAhead is entries that the destination has and their origin has lost.
	KindAhead = "ahead"
	// KindDamaged is stored entries that do not give the hash that was recorded.
	KindDamaged = "damaged"
	// KindNotRouted is a route that its origin does not have.
	KindNotRouted = "not-routed"
	// KindUnreachable is a cluster or a topic that did not answer.
	KindUnreachable = "unreachable"
	// KindUnproven is a topic whose sides retain no hash at a common count.
	KindUnproven = "unproven"
)

// Range is something that is wrong with the entries [From, End) of one origin in
// one topic. They are numbered from 0, in the order of that origin alone. What
// concerns a whole route or cluster has no Topic.
type Range struct {
	Kind   string `json:"kind"`
	Origin string `json:"origin,omitempty"`
	// Cluster is the one that should hold the entries.
	Cluster string      `json:"cluster,omitempty"`
	Topic   names.Topic `json:"topic,omitempty"`
	From    uint64      `json:"from"`
	End     uint64      `json:"end"`
	Reason  string      `json:"reason,omitempty"`
}

// Report is the outcome of Verify.
type Report struct {
	Namespace names.Namespace `json:"namespace"`
	// Verified means that there are no problems.
	Verified bool          `json:"verified"`
	Routes   []RouteReport `json:"routes"`
	// Scans are set by a deep verification.
	Scans []ScanReport `json:"scans,omitempty"`
	// Problems lists up to 1,000 of ProblemCount.
	ProblemCount int     `json:"problem_count"`
	Problems     []Range `json:"problems"`
}

// RouteReport says what was compared between an origin and a destination.
type RouteReport struct {
	From     string `json:"from"`
	To       string `json:"to"`
	Verified bool   `json:"verified"`
	Topics   int    `json:"topics"`
	// Entries counts those that the origin had when the verification began, without
	// the Undecided ones, which are in or behind an open transaction.
	Entries   uint64 `json:"entries"`
	Undecided uint64 `json:"undecided_entries"`
	// BeforeStart counts those of Entries that the route leaves out by starting late.
	BeforeStart uint64 `json:"before_start_entries"`
	// Orphaned counts the destination's entries whose topic the origin has deleted.
	Orphaned uint64 `json:"orphaned_entries"`
}

// ScanReport says what one cluster has read again.
type ScanReport struct {
	Cluster string `json:"cluster"`
	Entries uint64 `json:"entries"`
	Bytes   uint64 `json:"bytes"`
}

func gapsOf(r *row, origin string) (gaps []Range) {
	for _, g := range r.Gaps {
		if g.Origin.Cluster == origin {
			gaps = append(gaps, Range{Kind: KindGap, Topic: r.Topic, From: g.From, End: g.End, Reason: string(g.Reason)})
		}
	}
	return gaps
}

// beforeStart reports whether a gap is one that its route was told to leave. For a
// route that starts late, so is what had been freed when it was set.
func (r Range) beforeStart(late bool) bool {
	return r.Reason == string(topic.GapBeforeStart) || late && r.Reason == string(topic.GapLateJoin)
}

// startsLate reports whether a route has a start time.
func startsLate(routes []catalog.Route, p pair) bool {
	return slices.ContainsFunc(routes, func(r catalog.Route) bool { return r.From == p.from && r.To == p.to && r.Start != 0 })
}

// firstRanges sorts ranges and cuts the list short. Those with no topic come first.
func firstRanges(all []Range) []Range {
	slices.SortFunc(all, func(a, b Range) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.From, b.From))
	})
	return all[:min(len(all), maxListed)]
}
