package admin

import (
	"context"
	"iter"
	"net/http"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// sourceOf returns the topic that has a topic's messages, which is itself unless it is a
// shadow topic, and the logs that are in use.
func (s *server) sourceOf(name names.Topic) (names.Topic, iter.Seq[segment.LogID]) {
	is, ok := s.Catalog.ShadowTopic(name)
	switch {
	case !ok:
		return name, s.Catalog.LogsOf(name)
	case is.Orphaned: // Another topic may have taken the source's name.
		return is.Source, slices.Values([]segment.LogID{})
	}
	return is.Source, s.Catalog.LogsOf(is.Source)
}

// figures asks each owner once, about all of its topics. An owner answers for the logs
// that it has loaded, so looking at a list wakes no topic.
func (s *server) figures(r *http.Request) (any, error) {
	texts, err := onlyParameter(r, "topic")
	if err != nil {
		return nil, err
	} else if len(texts) > maxRows {
		return nil, refuse(errBadRequest, "a request takes at most %d topics, not %d", maxRows, len(texts))
	}
	reply := client.TopicFigures{Topics: map[names.Topic]client.Figures{}, Unanswered: []string{}}
	elsewhere := map[string][]names.Topic{}
	for _, text := range texts {
		name, err := names.ParseTopic(text)
		if err == nil {
			err = s.Guard.Check(s.identity(r), auth.Lookup, auth.OnTopic(name, ""))
		}
		if err != nil {
			return nil, err
		} else if _, repeated := reply.Topics[name]; repeated || name.IsCoordinator() {
			continue
		}
		if reply.Topics[name] = s.ownFigures(name); callerOf(r.Context()).forwarded {
			continue
		}
		for _, node := range s.ownersOf(name) {
			if node != s.Node.Name {
				elsewhere[node] = append(elsewhere[node], name)
			}
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), ownerTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for node, topics := range elsewhere {
		asking.Go(func() {
			answer, err := s.peer(node).Figures(ctx, topics)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				reply.Unanswered = append(reply.Unanswered, node)
			}
			for name, more := range answer.Topics {
				more.Add(reply.Topics[name])
				reply.Topics[name] = more
			}
		})
	}
	asking.Wait()
	slices.Sort(reply.Unanswered)
	return reply, nil
}

func (s *server) ownFigures(name names.Topic) (sum client.Figures) {
	var scope shadow.Scope
	if is, ok := s.Catalog.ShadowTopic(name); ok {
		scope = shadow.ScopeOf(is)
	}
	_, logs := s.sourceOf(name)
	for id := range logs {
		t := s.Broker.Serving(id)
		if t == nil {
			continue
		}
		stats := t.Stats()
		f := client.Figures{Loaded: 1, MessagesIn: stats.Rates.Messages, Bytes: stats.Bytes}
		for _, sub := range stats.Subscriptions {
			if _, visible := scope.Visible(sub.Name); visible {
				f.MessagesOut, f.Backlog = f.MessagesOut+sub.Rates.Messages, max(f.Backlog, sub.Backlog)
			}
		}
		sum.Add(f)
	}
	return sum
}

func (s *server) holdings(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	each := make([]client.Holdings, len(logs.names))
	err = s.forEach(r.Context(), logs, action{
		skipUnused: true, repeatable: true,
		here: func(_ context.Context, i int, t *topic.Topic) error {
			each[i] = s.holdingsOf(t)
			return nil
		},
		there: func(ctx context.Context, i int, owner *client.Client) (err error) {
			each[i], err = owner.Holdings(ctx, logs.names[i])
			return err
		},
	})
	if logs.Partitions == 0 {
		return each[0], err
	}
	sum := client.Holdings{Origins: map[string]uint64{}, Links: map[string]client.LinkedCopy{}}
	for _, h := range each {
		for cluster, count := range h.Origins {
			sum.Origins[cluster] += count
		}
		for cluster, l := range h.Links {
			if others, ok := sum.Links[cluster]; ok {
				l.Connected, l.LagEntries, l.LagSeconds = l.Connected && others.Connected, l.LagEntries+others.LagEntries, max(l.LagSeconds, others.LagSeconds)
			}
			sum.Links[cluster] = l
		}
	}
	return sum, err
}

func (s *server) holdingsOf(t *topic.Topic) client.Holdings {
	h := client.Holdings{Origins: map[string]uint64{}, Links: map[string]client.LinkedCopy{}}
	h.Start, h.End = t.Bounds()
	for origin, count := range t.Counts() {
		h.Origins[origin.Cluster] += count
	}
	for cluster, l := range s.Links.TopicStatus(t) {
		h.Links[cluster] = client.LinkedCopy{Connected: l.Connected, Sends: l.Sends, Receives: l.Receives, LagEntries: l.LagEntries, LagSeconds: l.Lag.Seconds()}
	}
	return h
}
