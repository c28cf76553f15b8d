package shadow

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	statusTimeout = 2 * time.Second
	// lostGrace hides the moments in which a topic changes owner.
	lostGrace = 5 * time.Second
)

// Status describes one topic's shadow on one broker.
type Status struct {
	Node   string `json:"node"`
	Region string `json:"region"`
	// Relays counts its relayed producers and consumers.
	Relays  int `json:"relays"`
	Readers int `json:"readers"`
	// Homes names the subscriptions that it dispatches.
	Homes []string `json:"homes"`
	// Copy is nil if no consumer has needed the topic's entries there.
	Copy *regional.Status `json:"copy"`
}

func (s *shadow) status() *Status {
	status := &Status{Node: s.router.self, Region: s.router.here, Relays: int(s.producers.Load() + s.consumers.Load()), Readers: s.readers.Consumers(), Homes: []string{}}
	for _, h := range *s.homeList.Load() {
		if h.set.Load() != nil {
			status.Homes = append(status.Homes, h.name)
		}
	}
	slices.Sort(status.Homes)
	if c := s.copy.Load(); c != nil {
		status.Copy = new(c.Status())
	}
	return status
}

func (r *Router) statusOf(id segment.LogID) *Status {
	r.mu.Lock()
	s := r.shadows[id]
	r.mu.Unlock()
	if s == nil {
		return nil
	}
	return s.status()
}

func (r *Router) answerStatus(_ context.Context, ref regional.Ref) ([]byte, error) {
	return json.Marshal(r.statusOf(ref.Log))
}

// Shadows describes a topic's shadows on all brokers that answer.
func (r *Router) Shadows(ctx context.Context, name names.Topic) []Status {
	definition, _ := r.options.Catalog.Cached(name)
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	v := r.options.Nodes.View()
	brokers := v.Where(func(n *netmap.Node) bool { return n.Has(netmap.Broker) && n.Reachable })
	answers := make([]*Status, len(brokers))
	var asking sync.WaitGroup
	for i, n := range brokers {
		if n == v.Self {
			answers[i] = r.statusOf(definition.Log)
			continue
		}
		asking.Go(func() {
			answer, err := relay.Call(ctx, r.options.Nodes, n, statusService, transport.Control, regional.Ref{Topic: name, Log: definition.Log})
			if err != nil || json.Unmarshal(answer, &answers[i]) != nil {
				answers[i] = nil
			}
		})
	}
	asking.Wait()
	shadows := []Status{}
	for _, status := range answers {
		if status != nil {
			shadows = append(shadows, *status)
		}
	}
	return shadows
}

// Summary adds up this broker's shadows.
func (r *Router) Summary() (summary netmap.Shadows) {
	for _, s := range r.allShadows() {
		status := s.status()
		summary.Count++
		summary.Relays += status.Relays
		summary.Homes += len(status.Homes)
		if status.Copy != nil {
			summary.Lag += status.Copy.Lag
		}
	}
	return summary
}

// Conditions reports the shadows that have lost their owners, once for all.
func (r *Router) Conditions() []health.Condition {
	condition := health.Condition{
		Code: health.ShadowsCutOff, Severity: health.Critical, Subject: r.self,
		Advice: "Consumers here finish what this region holds, and producers wait. All resumes by itself once the owners can be reached.",
	}
	var count int
	var example names.Topic
	for _, s := range r.allShadows() {
		c := s.status().Copy
		if c == nil || c.LostSince.IsZero() || time.Since(c.LostSince) < lostGrace {
			continue
		}
		if count++; count == 1 || c.LostSince.Before(condition.Since) {
			condition.Since, example = c.LostSince, s.ref.Topic
		}
	}
	if count == 0 {
		return nil
	}
	condition.Problem = fmt.Sprintf("consumers in region %s get nothing from the owners of %s, such as %s", r.here, english.Plural(count, "topic", ""), example)
	return []health.Condition{condition}
}
