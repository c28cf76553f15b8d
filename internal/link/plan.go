package link

import (
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// plan is what a topic's routes have one cluster send to a neighbour. It is never
// changed, and the topics of a namespace share it.
type plan struct {
	// legs has the clusters whose entries go.
	legs map[string]leg
	// holds names the topic's holds that keep those entries.
	holds []string
	// relays is set if some are not the sender's own.
	relays bool
	// digest is the same on both sides if they agree on the clusters.
	digest uint32
}

// leg is one origin's part of a plan.
type leg struct {
	start int64
	// beyond lists the neighbour, and the clusters that it passes the entries on to.
	beyond []string
}

// newPlan returns nil if from sends nothing to to.
func newPlan(routes catalog.Policies, from, to string) *plan {
	p := &plan{legs: map[string]leg{}}
	for _, r := range routes.Routes {
		if r.To == to && r.Upstream() == from {
			p.legs[r.From] = leg{start: r.Start, beyond: routes.Beyond(r.From, to)}
		}
	}
	if len(p.legs) == 0 {
		return nil
	}
	origins := slices.Sorted(maps.Keys(p.legs))
	p.digest = crc32.ChecksumIEEE([]byte(strings.Join(origins, ",")))
	if at := slices.Index(origins, from); at >= 0 {
		p.holds, origins = append(p.holds, topic.LinkHold(to)), slices.Delete(origins, at, at+1)
	}
	if p.relays = len(origins) > 0; p.relays {
		p.holds = append(p.holds, topic.RelayHold(to, origins))
	}
	return p
}

func (p *plan) carries(cluster string) bool {
	_, carried := p.legs[cluster]
	return carried
}

// wants is carries for Topic.Scan.
func (p *plan) wants(cluster []byte) bool {
	_, carried := p.legs[string(cluster)]
	return carried
}

func (p *plan) equal(other *plan) bool {
	return p == other || p != nil && other != nil && maps.EqualFunc(p.legs, other.legs, func(a, b leg) bool {
		return a.start == b.start && slices.Equal(a.beyond, b.beyond)
	})
}
