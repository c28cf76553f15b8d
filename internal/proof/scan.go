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
)

// scan is how far one topic has been read again. The asker carries it from one
// question to the next, so a scan outlives a move of its topic.
type scan struct {
	// Origin is the topic's own. It is zero until the scan has begun.
	Origin topic.Origin `json:"origin,omitzero"`
	// Next and End are offsets. Claimed has the topic's marks from when it ended at End.
	Next    uint64 `json:"next,omitempty"`
	End     uint64 `json:"end,omitempty"`
	Claimed []held `json:"claimed,omitempty"`
	// Found has the marks that the entries so far give.
	Found   []held  `json:"found,omitempty"`
	Entries uint64  `json:"entries,omitempty"`
	Bytes   uint64  `json:"bytes,omitempty"`
	Damage  []Range `json:"damage,omitempty"`
	Done    bool    `json:"done,omitempty"`
}

// advance reads on until a time.
func (s *Service) advance(ctx context.Context, t *topic.Topic, from *scan, r *row, until time.Time) (*scan, error) {
	sc := *from
	sc.Found, sc.Damage = slices.Clone(sc.Found), slices.Clone(sc.Damage)
	if sc.Origin != r.Origin {
		sc = scan{Origin: r.Origin, End: r.Readable, Claimed: append(slices.Clone(r.Copied), held{r.Origin, r.Decided})}
	}
	if err := s.scans.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.scans.Release(1)
	for sc.Next < sc.End && time.Now().Before(until) {
		runs, err := t.ReadRuns(ctx, sc.Next, scanBytes)
		if err != nil {
			return nil, fmt.Errorf("cannot read offset %d: %w", sc.Next, err)
		}
		start, _ := t.Bounds()
		sc.take(runs, start)
	}
	sc.Done = sc.Next >= sc.End
	return &sc, nil
}

// take checks what was read at Next from a topic that now starts at an offset.
// Each record states its origin's mark, and the topic the last ones: each must
// be what the entries before it give. Counts may jump, over entries that were
// withheld or freed.
func (sc *scan) take(runs []topic.Run, start uint64) {
	if len(runs) == 0 {
		if sc.Next = max(sc.Next, start); sc.Next < sc.End {
			sc.damaged(topic.Origin{}, 0, 0, fmt.Sprintf("offsets %d to %d are not stored", sc.Next, sc.End-1))
		}
		sc.Next = max(sc.Next, sc.End)
	}
	for _, run := range runs {
		i := slices.IndexFunc(sc.Found, func(h held) bool { return h.Origin == run.Origin })
		if i < 0 {
			i, sc.Found = len(sc.Found), append(sc.Found, held{Origin: run.Origin})
		}
		if found := sc.Found[i].Mark; run.From.Next <= found.Next && !run.From.Matches(found) {
			sc.damaged(run.Origin, max(run.From.Next, 1)-1, max(found.Next, 1), "the entries up to here do not give the hash that the next record states")
		}
		claimed := markOf(sc.Claimed, run.Origin)
		for len(run.Entries) > 0 {
			e, mark := &run.Entries[0], run.From
			if e.Offset > max(sc.Next, start) {
				sc.damaged(run.Origin, mark.Next, mark.Next+1, fmt.Sprintf("offsets %d to %d, before it, are not stored", max(sc.Next, start), e.Offset-1))
			}
			if !entry.Intact(e.Data) {
				sc.damaged(run.Origin, mark.Next, mark.Next+1, fmt.Sprintf("the entry at offset %d does not match its checksum", e.Offset))
			}
			_, run = run.Cut(1)
			if mark = run.From; mark.Next == claimed.Next && mark != claimed || mark.Next > claimed.Next && e.Offset < sc.End {
				sc.damaged(run.Origin, mark.Next-1, mark.Next, "the entries up to here do not give the topic's mark")
			}
			sc.Next, sc.Entries, sc.Bytes = e.Offset+1, sc.Entries+1, sc.Bytes+uint64(len(e.Data))
		}
		sc.Found[i].Mark = run.From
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
		if r.Written > 0 || r.Error != "" {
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
