package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
)

// maxAsked bounds the partitions that one request asks the leader about, because
// each answer takes it a pass over all active topics.
const maxAsked = 32

// mappedLogs returns a topic's logs, which for a shadow topic are its source's.
func (s *server) mappedLogs(ctx context.Context, name names.Topic) (logSet, error) {
	logs, err := s.logsOf(ctx, name)
	if err == nil && logs.shadow.Orphaned {
		err = logs.shadow.Check()
	}
	return logs, err
}

func askEach[A any](ctx context.Context, logs []names.Topic, ask func(context.Context, names.Topic) (A, error)) ([]A, error) {
	answers := make([]A, len(logs))
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range logs {
		group.Go(func() (err error) {
			answers[i], err = ask(ctx, name)
			return err
		})
	}
	return answers, group.Wait()
}

func (s *server) explain(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.mappedLogs(r.Context(), name)
	if err != nil {
		return nil, err
	}
	moves := s.Pilot.Moves()
	all, err := askEach(r.Context(), logs.sources[:min(len(logs.sources), maxAsked)], func(ctx context.Context, log names.Topic) (e client.Explanation, err error) {
		e.Pin = s.Scheduler.PinOf(log)
		if at := slices.IndexFunc(moves, func(m scheduler.Moved) bool { return m.Topic == string(log) }); at >= 0 {
			e.LastMove = &moves[at]
		}
		e.Explanation, err = s.Pilot.Explain(ctx, log)
		return e, err
	})
	if logs.Partitions == 0 {
		return all[0], err
	}
	return client.Explanation{
		Explanation: navigator.Explanation{Topic: string(name), Goal: all[0].Goal, Candidates: []navigator.Candidate{}},
		Pin:         s.Scheduler.PinOf(cmp.Or(logs.shadow.Source, name)), Partitions: all, Unlisted: logs.Partitions - len(all),
	}, err
}

// topicMoves also answers for a topic that is deleted, if the log still has its moves.
func (s *server) topicMoves(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.mappedLogs(r.Context(), name)
	name = cmp.Or(logs.shadow.Source, name)
	moves := slices.DeleteFunc(s.Pilot.Moves(), func(m scheduler.Moved) bool {
		whole, _ := names.Topic(m.Topic).SplitPartition()
		return m.Topic != string(name) && whole != name
	})
	if err != nil && len(moves) == 0 {
		return nil, err
	}
	return latest(r, moves)
}

func (s *server) route(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.mappedLogs(r.Context(), name)
	if err != nil {
		return nil, err
	}
	sample := make([]names.Topic, min(len(logs.sources), maxAsked))
	for i := range sample {
		sample[i] = logs.sources[i*len(logs.sources)/len(sample)]
	}
	rankings, err := askEach(r.Context(), sample, func(ctx context.Context, log names.Topic) ([]navigator.Stop, error) {
		if !s.hasOwner(log) {
			return nil, nil
		}
		return s.Pilot.Route(ctx, log)
	})
	if err != nil {
		return nil, err
	}
	rankings = slices.DeleteFunc(rankings, func(stops []navigator.Stop) bool { return len(stops) == 0 })
	route := client.Route{Topic: name, Stops: list(joinRankings(rankings, len(logs.sources)*len(rankings)/len(sample)))}
	v := s.Roster.View()
	for _, n := range append([]*netmap.Node{v.Self}, v.Nodes...) {
		// A topic without an owner goes to its first client, so any allowed region will do.
		fits := s.Scheduler.Admits(sample[0].Namespace(), n.Region)
		if len(route.Stops) > 0 {
			fits = n.Region == route.Stops[0].Region && route.Stops[0].Excluded == ""
		}
		if fits && whyNotBroker(n) == "" {
			route.Region, route.ServiceURL, route.ServiceURLTLS = n.Region, n.ServiceURL, n.ServiceURLTLS
			break
		}
	}
	return route, nil
}

func (s *server) hasOwner(log names.Topic) bool {
	definition, _ := s.Catalog.Cached(log)
	head, _ := s.Catalog.Logs().Head(definition.Log)
	return s.Roster.View().Node(head.Owner) != nil
}

// joinRankings ranks the regions for a consumer of all partitions, given the rankings
// of some. A region's place is the mean of its places, and its source that of its
// slowest partition.
func joinRankings(rankings [][]navigator.Stop, partitions int) (stops []navigator.Stop) {
	places, slowest, share := map[string]int{}, map[string]float64{}, 1/float64(len(rankings))
	for _, ranking := range rankings {
		for place, stop := range ranking {
			at := slices.IndexFunc(stops, func(s navigator.Stop) bool { return s.Region == stop.Region })
			if at < 0 {
				at, stops = len(stops), append(stops, navigator.Stop{Region: stop.Region})
			}
			sum := &stops[at]
			sum.Excluded, sum.Load = cmp.Or(sum.Excluded, stop.Excluded), max(sum.Load, stop.Load)
			sum.Latency += stop.Latency * share
			sum.Bill += stop.Bill * share * float64(partitions)
			if stop.Latency >= slowest[stop.Region] {
				sum.Source, sum.Via, slowest[stop.Region] = stop.Source, stop.Via, stop.Latency
			}
			places[stop.Region] += place
		}
	}
	slices.SortStableFunc(stops, func(a, b navigator.Stop) int {
		return cmp.Or(cmp.Compare(oneIf(a.Excluded != ""), oneIf(b.Excluded != "")), cmp.Compare(places[a.Region], places[b.Region]))
	})
	return stops
}

// oneIf lets conditions be compared.
func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
