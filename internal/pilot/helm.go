package pilot

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/forecast"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	callTimeout = 5 * time.Second
	// reportLife is how long a broker's last report stands in for those that it misses.
	// Without one it would seem to be free.
	reportLife = 30 * time.Second
	// Each broker hears of the demand on its forecastTopics busiest topics.
	forecastEvery  = 10 * time.Second
	forecastTopics = 512
)

// helm is what the leader keeps.
type helm struct {
	*Pilot
	// These belong to the rounds.
	reports  map[string]heard
	history  history
	effort   effort
	watch    *navigator.Watch
	needs    []need
	foretold time.Time

	// asking is held while a question is planned.
	asking sync.Mutex
	// mu guards the rest against questions. Only rounds write.
	mu      sync.Mutex
	ledger  ledger
	tracker *forecast.Tracker
	chart   *navigator.Map
	plan    navigator.Result
	planned time.Time
	took    time.Duration
}

// heard is a node's latest report.
type heard struct {
	*report
	at time.Time
}

func newHelm(p *Pilot) *helm {
	return &helm{
		Pilot: p, reports: map[string]heard{}, history: newHistory(p.Meta), watch: &navigator.Watch{},
		ledger: ledger{index: map[segment.LogID]int{}}, tracker: forecast.NewTracker(forecast.Options{}),
	}
}

// round measures, plans and steers once, and returns how long it computed.
func (h *helm) round(ctx context.Context) time.Duration {
	h.remember(ctx)
	reports, chart := h.gather(ctx), h.Scheduler.Chart().Clone()
	h.learnNames(ctx, chart, reports)

	h.mu.Lock()
	now := time.Now()
	h.ledger.enter(now, chart, reports, h.ownerOf)
	h.addLimits(h.ledger.topics)
	h.think(now, chart)
	h.took = time.Since(now)
	h.mu.Unlock()

	h.needs = followNeeds(h.needs, h.plan.Brokers, now)
	h.foretell(ctx, now)
	if !h.Paused() && h.Meta.Available() {
		h.steer(ctx)
	}
	return h.took
}

// think forecasts and plans. The caller holds mu.
func (h *helm) think(now time.Time, chart *navigator.Map) {
	topics := h.ledger.topics
	h.effort.apply(chart, topics)
	h.tracker.Update(now, chart, topics)
	h.chart, h.planned, h.plan = chart, now, navigator.Plan(chart, topics, navigator.Options{Now: now, Watch: h.watch})
}

// each runs one call for each named node that answers probes, and waits for all.
func each[T any](ctx context.Context, v *netmap.View, work map[string]T, call func(context.Context, *netmap.Node, T) error, failed func(error)) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for name, w := range work {
		if n := v.Node(name); n != nil && !n.Silent {
			calls.Go(func() {
				if err := call(ctx, n, w); err != nil {
					failed(err)
				}
			})
		}
	}
	calls.Wait()
}

func (h *helm) missed(err error) { h.Logger.Debug("a node missed a round of planning", "error", err) }

// gather asks every node for its report, and tells it the needs of the last round.
func (h *helm) gather(ctx context.Context) (reports []*report) {
	v, latest := h.Nodes.View(), map[string]*heard{}
	for _, n := range v.Where(func(n *netmap.Node) bool { return n.Presence != netmap.Absent }) {
		latest[n.Name] = new(h.reports[n.Name])
	}
	each(ctx, v, latest, func(ctx context.Context, n *netmap.Node, into *heard) error {
		answer, err := reportService.call(ctx, h.Pilot, n, h.needs)
		if err != nil {
			return err
		}
		r, err := decodeReport(answer)
		if err == nil {
			*into = heard{r, time.Now()}
		}
		return err
	}, h.missed)
	clear(h.reports)
	for name, r := range latest {
		if time.Since(r.at) <= reportLife {
			h.reports[name], reports = *r, append(reports, r.report)
		}
	}
	return reports
}

func (h *helm) ownerOf(id segment.LogID) (owner string, exists bool) {
	head, revision := h.Catalog.Logs().Head(id)
	return head.Owner, revision != 0 && !head.Deleted
}

// learnNames asks their owners for the names of logs that are new to the ledger.
func (h *helm) learnNames(ctx context.Context, chart *navigator.Map, reports []*report) {
	unknown := map[string][]segment.LogID{}
	joining := 0
	for _, r := range reports {
		_ = r.each(chart, func(id segment.LogID, d navigator.Demand) { // It was read once when it came.
			if _, known := h.ledger.index[id]; !known && h.ledger.admits(d, joining) {
				joining++
				owner, _ := h.ownerOf(id)
				unknown[owner] = append(unknown[owner], id)
			}
		})
	}
	each(ctx, h.Nodes.View(), unknown, func(ctx context.Context, n *netmap.Node, ids []segment.LogID) error {
		slices.Sort(ids)
		ids = slices.Compact(ids)
		found, err := namesService.call(ctx, h.Pilot, n, ids)
		h.mu.Lock()
		defer h.mu.Unlock()
		for i, name := range found[:min(len(found), len(ids))] {
			if name != "" {
				h.ledger.open(ids[i], name, time.Now())
			}
		}
		return err
	}, h.missed)
}

// addLimits gives topics their pins and their namespaces' policies.
func (p *Pilot) addLimits(topics []navigator.Topic) {
	policies := map[names.Namespace]navigator.Policy{}
	for i := range topics {
		name := names.Topic(topics[i].Name)
		policy, known := policies[name.Namespace()]
		if !known {
			policy = p.Scheduler.PolicyOf(name.Namespace())
			policies[name.Namespace()] = policy
		}
		topics[i].Policy, topics[i].Pin = policy, p.Scheduler.PinOf(name)
	}
}

func followNeeds(before []need, brokers []navigator.Need, now time.Time) []need {
	needs := make([]need, len(brokers))
	for i, b := range brokers {
		if needs[i].Need = b; b.Need <= b.Have || b.Have == 0 {
			continue
		}
		needs[i].ShortSince = now
		if j := slices.IndexFunc(before, func(n need) bool { return n.Region == b.Region }); j >= 0 {
			needs[i].ShortSince = cmp.Or(before[j].ShortSince, now)
		}
	}
	return needs
}

func (h *helm) send(ctx context.Context, orders map[string]order) {
	each(ctx, h.Nodes.View(), orders, func(ctx context.Context, n *netmap.Node, o order) error {
		_, err := orderService.call(ctx, h.Pilot, n, o)
		return err
	}, h.missed)
}

// foretell tells brokers of the demand on their topics, from time to time and before
// moves, so that a topic's next owner knows it when it opens a segment.
func (h *helm) foretell(ctx context.Context, now time.Time) {
	owners, moving := h.plan.Owners, len(h.plan.Moves) > 0
	if moving && h.Paused() {
		owners, moving = slices.Clone(owners), false
		for _, m := range h.plan.Moves {
			owners[m.Index] = h.ledger.topics[m.Index].Owner
		}
	}
	if moving || now.Sub(h.foretold) >= forecastEvery {
		h.foretold = now
		h.send(ctx, forecasts(h.chart, h.ledger.topics, owners))
	}
}

// steer sends each owner its moves.
func (h *helm) steer(ctx context.Context) {
	orders := map[string]order{}
	for _, m := range h.plan.Moves {
		// A broker that has not reported is of unknown load.
		if from, to := h.reports[m.From], h.reports[m.To]; from.report != nil && to.report != nil {
			orders[m.From] = order{Ticket: from.ticket, Moves: append(orders[m.From].Moves, m)}
		}
	}
	h.send(ctx, orders)
}

// forecasts lists for each broker the demand on its busiest topics that have clients
// in other regions.
func forecasts(chart *navigator.Map, topics []navigator.Topic, owners []int) map[string]order {
	type weighed struct {
		topic *navigator.Topic
		bytes float64
	}
	wide := map[int][]weighed{}
	for i, owner := range owners {
		if t := &topics[i]; owner >= 0 && slices.ContainsFunc(t.Demand, func(d navigator.Demand) bool { return d.Region != chart.Nodes[owner].Region }) {
			wide[owner] = append(wide[owner], weighed{t, navigator.Load(t.Demand).Network})
		}
	}
	var regions []string
	for _, r := range chart.Regions {
		regions = append(regions, r.Name)
	}
	orders := map[string]order{}
	for i, n := range chart.Nodes {
		slices.SortFunc(wide[i], func(a, b weighed) int { return cmp.Compare(b.bytes, a.bytes) })
		f := &scheduler.Forecast{Regions: regions, Topics: map[names.Topic][]navigator.Demand{}}
		for _, w := range wide[i][:min(len(wide[i]), forecastTopics)] {
			f.Topics[names.Topic(w.topic.Name)] = w.topic.Demand
		}
		orders[n.Name] = order{Forecast: f}
	}
	return orders
}
