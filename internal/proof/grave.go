package proof

import (
	"context"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// grave is what a cluster had published in a topic that it deleted before all
// destinations had confirmed that.
type grave struct {
	Topic  names.Topic  `json:"topic"`
	Origin topic.Origin `json:"origin"`
	Mark   topic.Mark   `json:"mark"`
	// To lists those destinations.
	To []string `json:"to,omitempty"`
}

func gravesFor(all []grave, to string) (owed []grave) {
	for _, g := range all {
		if slices.Contains(g.To, to) {
			owed = append(owed, grave{Topic: g.Topic, Origin: g.Origin, Mark: g.Mark})
		}
	}
	return owed
}

// received counts the entries of an origin that came, even if they were deleted since.
func (r *row) received(origin topic.Origin) uint64 {
	return max(r.mark(origin).Next, markOf(r.Buried, origin).Next)
}

// addTombstones completes a survey with what deleted topics have left.
func (s *Service) addTombstones(ctx context.Context, ns names.Namespace, q query, result *survey) error {
	if !q.All && !slices.ContainsFunc(q.Probes, func(p probe) bool { return p.Buried }) {
		return nil
	}
	tombstones, err := s.o.Catalog.Tombstones(ctx, ns)
	if err != nil {
		return fmt.Errorf("in cluster %s: %w", s.cluster, err)
	}
	erasures := func(name names.Topic) uint64 {
		base, _ := name.SplitPartition()
		return s.o.Catalog.Erasure(base).Counter
	}
	live := map[names.Topic]*row{}
	for i, p := range q.Probes {
		r := &result.Rows[i]
		if live[p.Topic] = r; p.Buried {
			r.Erased = erasures(p.Topic) > 0
			for _, w := range tombstones[p.Topic] {
				r.Buried = append(r.Buried, held{topic.Origin{Cluster: w.Cluster, Log: w.Log}, topic.Mark{Next: w.Next, Hash: w.Hash}})
			}
		}
	}
	if !q.All {
		return nil
	}
	for name, waters := range tombstones {
		for _, w := range waters {
			origin := topic.Origin{Cluster: w.Cluster, Log: w.Log}
			// A deletion that was refused or is under way leaves a living topic a tombstone.
			if r := live[name]; len(w.Owed) > 0 && w.Erasures == erasures(name) && (r == nil || r.Origin != origin) {
				result.Graves = append(result.Graves, grave{Topic: name, Origin: origin, Mark: topic.Mark{Next: w.Next, Hash: w.Hash}, To: w.Owed})
			}
		}
	}
	return nil
}
