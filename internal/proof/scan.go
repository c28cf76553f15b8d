package proof

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// scanSlice is how long a broker reads for one question.
	scanSlice = 3 * time.Second
	scanBytes = 1 << 20
	// scanTopics bounds the topics in one question, and maxDamage the ranges of each.
	scanTopics = 1024
	maxDamage  = 16

	notStored = "they are counted, but not stored"
)

// scan is how far one topic has been read again. The asker carries it from one
// question to the next, so a scan outlives a move of its topic.
type scan struct {
	// Origin is the topic's own. It is zero until the scan has begun.
	Origin topic.Origin `json:"origin,omitzero"`
	// Next and End are positions. Claimed has the topic's marks from when it ended at End.
	Next    uint64 `json:"next,omitempty"`
	End     uint64 `json:"end,omitempty"`
	Claimed []held `json:"claimed,omitempty"`
	// Chains follow the origins that have been met since anything was freed.
	Chains []chain `json:"chains,omitempty"`
	// Freed says that the scan has missed records, so an origin may begin anywhere.
	Freed   bool    `json:"freed,omitempty"`
	Entries uint64  `json:"entries,omitempty"`
	Bytes   uint64  `json:"bytes,omitempty"`
	Damage  []Range `json:"damage,omitempty"`
	Done    bool    `json:"done,omitempty"`
}

// chain is the mark that an origin's entries give, from the last stated one on,
// which had the count Stated.
type chain struct {
	held
	Stated uint64
}

// advance reads on until a time.
func (s *Service) advance(ctx context.Context, t *topic.Topic, sc scan, until time.Time) (*scan, error) {
	sc.Chains, sc.Damage = slices.Clone(sc.Chains), slices.Clone(sc.Damage)
	if sc.Origin != t.Origin() {
		holdings, err := t.Holdings(ctx)
		if err != nil {
			return nil, err
		}
		sc = scan{Origin: t.Origin(), End: holdings.End}
		for origin, mark := range holdings.Marks {
			sc.Claimed = append(sc.Claimed, held{origin, mark})
		}
	}
	if err := s.scans.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.scans.Release(1)
	for !sc.Done && time.Now().Before(until) {
		read, err := t.Scan(ctx, sc.Next, scanBytes, func([]byte) bool { return true })
		if err != nil {
			return nil, fmt.Errorf("cannot read position %d: %w", sc.Next, err)
		}
		if t.FirstPosition() > sc.Next {
			sc.Chains, sc.Freed = nil, true
		}
		for _, run := range read.Runs {
			sc.take(run)
		}
		// An open transaction ends it early.
		if sc.Next, sc.Done = read.Next, read.Next >= sc.End || !read.More; sc.Next >= sc.End {
			sc.finish()
		}
	}
	return &sc, nil
}

// take checks a run. Each states its origin's mark, and the topic the last ones:
// every one must be what the entries before it give, except after a gap.
func (sc *scan) take(run topic.Run) {
	i := slices.IndexFunc(sc.Chains, func(c chain) bool { return c.Origin == run.Origin })
	first := i < 0
	if first {
		i, sc.Chains = len(sc.Chains), append(sc.Chains, chain{held: held{Origin: run.Origin}})
	}
	c, claimed := &sc.Chains[i], markOf(sc.Claimed, run.Origin)
	switch {
	case run.Skipped != "", first && sc.Freed, run.From.Matches(c.Mark):
	case run.From.Next > c.Next:
		sc.damaged(run.Origin, c.Next, run.From.Next, notStored)
	default:
		sc.damaged(run.Origin, c.Stated, c.Next, "they do not give the hash that the next record states")
	}
	for c.Stated = run.From.Next; len(run.Entries) > 0; {
		e, sequence := &run.Entries[0], run.From.Next
		if e.Messages > 0 && !entry.Intact(e.Data) {
			sc.damaged(run.Origin, sequence, sequence+1, "it does not match its checksum")
		}
		if _, run = run.Cut(1); run.From.Next == claimed.Next && run.From != claimed {
			sc.damaged(run.Origin, c.Stated, claimed.Next, "they do not give the topic's hash")
		}
		sc.Entries, sc.Bytes = sc.Entries+1, sc.Bytes+uint64(len(e.Data))
	}
	c.Mark = run.From
}

// finish checks that no origin ends too soon.
func (sc *scan) finish() {
	for _, claimed := range sc.Claimed {
		found := uint64(0)
		if i := slices.IndexFunc(sc.Chains, func(c chain) bool { return c.Origin == claimed.Origin }); i >= 0 {
			found = sc.Chains[i].Next
		} else if sc.Freed {
			continue
		}
		if found < claimed.Next {
			sc.damaged(claimed.Origin, found, claimed.Next, notStored)
		}
	}
}

func (sc *scan) damaged(origin topic.Origin, from, end uint64, reason string) {
	if len(sc.Damage) < maxDamage {
		sc.Damage = append(sc.Damage, Range{Kind: KindDamaged, Origin: origin.Cluster, From: from, End: end, Reason: reason})
	}
}

// scanCluster has a cluster read all its topics of the namespace.
func (v *verification) scanCluster(ctx context.Context, cluster string) (ScanReport, []Range) {
	report := ScanReport{Cluster: cluster}
	var problems []Range
	var left []probe
	// The first survey may lack topics that arrived during the wait.
	listing, err := v.insist(ctx, cluster, query{All: true, OwnOnly: true})
	for _, r := range listing.Rows {
		if r.Log != 0 || r.Error != "" {
			left = append(left, probe{Topic: r.Topic, Scan: &scan{}})
		}
	}
	for len(left) > 0 && err == nil {
		var answer survey
		n := min(len(left), scanTopics)
		answer, err = v.insist(ctx, cluster, query{Probes: left[:n]})
		left = left[n:]
		for _, r := range answer.Rows {
			switch {
			case r.Error != "":
				problems = append(problems, Range{Kind: KindUnreachable, Cluster: cluster, Topic: r.Topic, Reason: r.Error})
			case r.Scan == nil: // It has been deleted.
			case !r.Scan.Done:
				left = append(left, probe{Topic: r.Topic, Scan: r.Scan})
			default:
				report.Entries, report.Bytes = report.Entries+r.Scan.Entries, report.Bytes+r.Scan.Bytes
				for _, d := range r.Scan.Damage {
					d.Cluster, d.Topic = cluster, r.Topic
					problems = append(problems, d)
				}
			}
		}
	}
	if err != nil {
		problems = append(problems, Range{Kind: KindUnreachable, Cluster: cluster, Reason: silent(cluster, err).Error()})
	}
	return report, problems
}
