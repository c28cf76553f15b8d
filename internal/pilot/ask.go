package pilot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/forecast"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// leaderPatience is how long a question waits for a new leader's first round.
	leaderPatience = 8 * time.Second
	askAgain       = 100 * time.Millisecond
	// maxListed bounds the moves that one answer lists.
	maxListed = 1000
)

// What any node asks of the leader.
var (
	mapService     = service[struct{}, Overview]{"pilot-map/1", (*Pilot).overviewHere}
	planService    = service[[]string, Plan]{"pilot-plan/1", aside((*helm).whatIf)}
	explainService = service[subject, navigator.Explanation]{"pilot-explain/1", aside(about(navigator.Explain))}
	routeService   = service[subject, []navigator.Stop]{"pilot-route/1", aside(about(navigator.Route))}
)

// Overview is the map and the demand as of the latest round.
type Overview struct {
	// Leader is the node that plans. Planned is when it last did, and Took how long for.
	Leader  string        `json:"leader"`
	Planned time.Time     `json:"planned"`
	Took    time.Duration `json:"took_ns"`
	Paused  bool          `json:"paused"`

	Map *navigator.Map `json:"map"`
	// Owned goes with Map.Nodes, and Demand with Map.Regions.
	Owned  []Owned            `json:"owned"`
	Demand []navigator.Demand `json:"demand"`
	// Active counts the topics that are planned: those that are or lately were in use.
	Active int              `json:"active"`
	Totals navigator.Totals `json:"totals"`
	// Waiting counts the moves that are worth making and held back.
	Waiting  int              `json:"waiting"`
	Brokers  []navigator.Need `json:"brokers"`
	Forecast forecast.Status  `json:"forecast"`
}

// Owned is one broker's topics.
type Owned struct {
	// Topics counts all that it has loaded, and Active those that are planned. Load is
	// what the latter are taken to use.
	Topics int                 `json:"topics"`
	Active int                 `json:"active"`
	Load   navigator.Resources `json:"load"`
}

// Plan is where the active topics would go if all moves were made at once.
type Plan struct {
	navigator.Result
	// Unlisted counts the moves beyond the first thousand.
	Unlisted int `json:"unlisted"`
}

// Map describes the cluster as the leader last planned it.
func (p *Pilot) Map(ctx context.Context) (Overview, error) {
	overview, err := ask(ctx, p, mapService, struct{}{})
	overview.Paused = p.Paused()
	return overview, err
}

// Plan plans for the map with some what-ifs of navigator.WhatIf, and moves nothing.
func (p *Pilot) Plan(ctx context.Context, whatIfs ...string) (Plan, error) {
	return ask(ctx, p, planService, whatIfs)
}

// Explain says why a plain topic or a partition is where it is.
func (p *Pilot) Explain(ctx context.Context, name names.Topic) (navigator.Explanation, error) {
	return askAbout(ctx, p, explainService, name)
}

// Route ranks the regions for a new consumer of a plain topic or a partition.
func (p *Pilot) Route(ctx context.Context, name names.Topic) ([]navigator.Stop, error) {
	return askAbout(ctx, p, routeService, name)
}

// subject is the topic that a question is about.
type subject struct {
	Topic names.Topic   `json:"topic"`
	Log   segment.LogID `json:"log,string"`
}

func askAbout[A any](ctx context.Context, p *Pilot, s service[subject, A], name names.Topic) (answer A, err error) {
	if is, ok := p.Catalog.ShadowTopic(name); ok {
		name = is.Source
	}
	definition, err := p.Catalog.Resolve(ctx, name, false)
	if err != nil {
		return answer, err
	}
	return ask(ctx, p, s, subject{name, definition.Log})
}

func ask[Q, A any](ctx context.Context, p *Pilot, s service[Q, A], question Q) (A, error) {
	for deadline := time.Now().Add(leaderPatience); ; {
		answer, err := s.call(ctx, p, leader(p.Nodes.View()), question)
		if errors.Is(err, errUnreached) {
			err = fmt.Errorf("%w: %w", ErrNoLeader, err)
		}
		if !errors.Is(err, ErrNoLeader) || time.Now().After(deadline) {
			return answer, err
		}
		if !alarm.Sleep(ctx, askAgain) {
			return answer, err
		}
	}
}

// aside answers a question that takes a plan of its own. Such questions wait for each
// other, but no round waits for them.
func aside[Q, A any](answer func(*helm, Q) (A, error)) func(*Pilot, context.Context, Q) (A, error) {
	return func(p *Pilot, ctx context.Context, question Q) (none A, err error) {
		h := p.helm.Load()
		if h == nil {
			return none, ErrNoLeader
		}
		h.asking.Lock()
		defer h.asking.Unlock()
		if err := ctx.Err(); err != nil {
			return none, err
		}
		return answer(h, question)
	}
}

func (p *Pilot) overviewHere(context.Context, struct{}) (Overview, error) {
	h := p.helm.Load()
	if h == nil {
		return Overview{}, ErrNoLeader
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	v := h.Nodes.View()
	o := Overview{
		Leader: v.Self.Name, Planned: h.planned, Took: h.took, Map: h.chart, Active: len(h.ledger.topics),
		Owned: make([]Owned, len(h.chart.Nodes)), Totals: h.plan.Before, Waiting: h.plan.Waiting, Brokers: h.plan.Brokers,
		Forecast: h.tracker.Status(),
	}
	for i := range h.chart.Regions {
		o.Demand = append(o.Demand, navigator.Demand{Region: i})
	}
	for i := range o.Owned {
		if n := v.Node(h.chart.Nodes[i].Name); n != nil {
			o.Owned[i].Topics = n.Topics
		}
	}
	for _, t := range h.ledger.topics {
		for _, d := range t.Demand {
			o.Demand = addDemand(o.Demand, d)
		}
		if t.Owner >= 0 {
			o.Owned[t.Owner].add(t.Demand)
		}
	}
	return o, nil
}

func (o *Owned) add(demand []navigator.Demand) {
	load := navigator.Load(demand)
	o.Active++
	o.Load = navigator.Resources{CPU: o.Load.CPU + load.CPU, Memory: o.Load.Memory + load.Memory, Network: o.Load.Network + load.Network}
}

// current returns the map of the latest round and a copy of its topics, with their
// owners and limits as of now.
func (h *helm) current() (*navigator.Map, []navigator.Topic) {
	h.mu.Lock()
	defer h.mu.Unlock()
	topics := slices.Clone(h.ledger.topics)
	for i, a := range h.ledger.accounts {
		topics[i].Demand, topics[i].Forecast = slices.Clone(topics[i].Demand), slices.Clone(topics[i].Forecast)
		if owner, _ := h.ownerOf(a.log); owner != a.owner {
			topics[i].Owner = h.chart.NodeIndex(owner)
		}
	}
	h.addLimits(topics)
	return h.chart, topics
}

func (h *helm) whatIf(edits []string) (Plan, error) {
	chart, topics := h.current()
	chart, err := navigator.WhatIf(chart, edits...)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{Result: navigator.Plan(chart, topics, navigator.Options{Now: time.Now(), MaxMoves: -1})}
	if len(plan.Moves) > maxListed {
		plan.Moves, plan.Unlisted = plan.Moves[:maxListed], len(plan.Moves)-maxListed
	}
	return plan, nil
}

// about answers a question on one topic, which may be idle and so not in the ledger.
func about[A any](answer func(*navigator.Map, []navigator.Topic, string) (A, error)) func(*helm, subject) (A, error) {
	return func(h *helm, s subject) (A, error) {
		chart, topics := h.current()
		if !slices.ContainsFunc(topics, func(t navigator.Topic) bool { return t.Name == string(s.Topic) }) {
			owner, _ := h.ownerOf(s.Log)
			topics = append(topics, navigator.Topic{Name: string(s.Topic), Owner: chart.NodeIndex(owner)})
			h.addLimits(topics[len(topics)-1:])
		}
		return answer(chart, topics, string(s.Topic))
	}
}
