// Package pilot steers a running cluster: it gathers demand, forecasts it, plans
// with the navigator and has owners move their topics.
//
// A Pilot runs on every node, and the first live node by name leads. Each round the
// leader takes from every broker what its topics' clients did since the last, plans,
// and sends each owner its moves. Rounds come every 2 s, and up to 20 s apart
// when they are costly. Only topics that are or lately were in use are
// planned, so an idle one costs nothing.
//
// # Safety
//
// Nothing waits for the pilot: topics are placed, taken over, drained and held to
// their pins without it. A move is the owner's own planned move, and an order is
// only advice. The owner takes one only with the ticket of its latest report, once,
// and within seconds by its own clock; and it checks the pause, the pin and the
// allowed regions itself. So a leader that was frozen, or a second one, does no harm,
// and no election is needed. Without etcd nothing moves.
//
// # Formats
//
// The name of each service between nodes carries its version. All are JSON but the
// report (report.go). etcd has the table "pilot", with the pause, and "forecasts"
// (history.go). Pins and the log of moves are package scheduler's.
//
// # Concurrency
//
// All methods are safe for concurrent use. Those that need the plan are answered by
// the leader, one at a time.
package pilot

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	roundEvery = 2 * time.Second
	// restFactor is how many times as long as it has computed the leader rests.
	restFactor  = 15
	longestRest = 20 * time.Second
	// forgottenAfter is when a node that no leader asks drops its counts, and what it
	// was last told.
	forgottenAfter = 2 * time.Minute
	// shortGrace is how long a region lacks brokers before that is reported.
	shortGrace = 30 * time.Second

	pausedKey = "paused"
)

// Options configures a Pilot.
type Options struct {
	Meta      *meta.Store
	Catalog   *catalog.Catalog
	Nodes     *netmap.Map
	Scheduler *scheduler.Scheduler
	Broker    *topic.Broker
	Transport *transport.Endpoint
	Logger    *slog.Logger
}

// Pilot is one node's part in steering the cluster.
type Pilot struct {
	Options
	// pauses has the time of the pause, if there is one.
	pauses *meta.CachedTable[time.Time]
	desk   desk
	// helm is nil unless this node leads.
	helm atomic.Pointer[helm]

	mu sync.Mutex
	// broken is since when some pin could not be kept.
	broken time.Time
}

// Open returns a pilot that answers other nodes. Run does its own work.
func Open(ctx context.Context, o Options) (*Pilot, error) {
	pauses, err := meta.NewCachedTable[time.Time](ctx, o.Meta, "pilot")
	if err != nil {
		return nil, err
	}
	p := &Pilot{Options: o, pauses: pauses}
	p.desk.issued = time.Now()
	reportService.serve(p)
	namesService.serve(p)
	orderService.serve(p)
	mapService.serve(p)
	planService.serve(p)
	explainService.serve(p)
	routeService.serve(p)
	return p, nil
}

// leader is the first node by name that is alive and stays.
func leader(v *netmap.View) *netmap.Node {
	for _, n := range v.Nodes {
		if n.Presence != netmap.Absent && !n.Leaving {
			return n
		}
	}
	return v.Self
}

// Run leads whenever it is this node's turn, until the context ends.
func (p *Pilot) Run(ctx context.Context) {
	defer p.resign()
	for wait := time.Duration(0); ; {
		if !alarm.Sleep(ctx, wait) {
			return
		}
		wait = roundEvery
		if v := p.Nodes.View(); leader(v) != v.Self {
			p.resign()
			p.forgetIfUnasked()
			continue
		}
		h := p.helm.Load()
		if h == nil {
			h = newHelm(p)
		}
		wait = min(max(wait, restFactor*h.round(ctx)), longestRest)
		p.helm.Store(h)
	}
}

func (p *Pilot) resign() {
	if h := p.helm.Swap(nil); h != nil {
		ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
		defer cancel()
		h.save(ctx)
	}
}

// Pause stops planned moves in the whole cluster, also across restarts. Measuring and
// planning go on, and so do takeovers, drains and the moves that pins ask for.
func (p *Pilot) Pause(ctx context.Context) error {
	_, err := p.pauses.Update(ctx, pausedKey, func(since *time.Time, paused bool) error {
		if !paused {
			*since = time.Now()
		}
		return nil
	})
	return err
}

// Resume ends a pause.
func (p *Pilot) Resume(ctx context.Context) error { return p.pauses.Delete(ctx, pausedKey) }

// Paused reports whether planned moves are stopped.
func (p *Pilot) Paused() bool { return p.pauses.Len() > 0 }

// Pin holds a topic, or all partitions of one, on a node or in a region. The move
// follows within about a second. A pin that a setting rules out is a catalog.ErrPolicy.
func (p *Pilot) Pin(ctx context.Context, name names.Topic, pin navigator.Pin) error {
	if pin == (navigator.Pin{}) {
		return fmt.Errorf("%w: a pin must name a node or a region", catalog.ErrPolicy)
	}
	return p.Scheduler.SetPin(ctx, name, pin)
}

// Unpin removes a topic's pin, if it has one.
func (p *Pilot) Unpin(ctx context.Context, name names.Topic) error {
	return p.Scheduler.SetPin(ctx, name, navigator.Pin{})
}

// Pins lists the pins by topic.
func (p *Pilot) Pins() []scheduler.Pinned { return p.Scheduler.Pins() }

// Moves returns the latest moves, the newest first.
func (p *Pilot) Moves() []scheduler.Moved { return p.Scheduler.Moves() }

// BrokersNeeded is the leader's last word on each region. It makes no call, and is
// empty if no leader has been heard for minutes.
func (p *Pilot) BrokersNeeded() []navigator.Need {
	needs := []navigator.Need{}
	for _, n := range p.desk.lastNeeds() {
		needs = append(needs, n.Need)
	}
	return needs
}

// Conditions reports a pause, regions over capacity and pins that cannot be kept.
func (p *Pilot) Conditions() (conditions []health.Condition) {
	if pause, paused := p.pauses.Get(pausedKey); paused {
		conditions = append(conditions, health.Condition{
			Code: health.SchedulerPaused, Severity: health.Warning, Subject: "cluster", Since: pause.Value,
			Problem: "the scheduler is paused, so topics do not follow load, clients or prices",
			Advice:  "Run `longhaul map resume`. Takeovers, drains and pins work meanwhile.",
		})
	}
	for _, n := range p.desk.lastNeeds() {
		if !n.ShortSince.IsZero() && time.Since(n.ShortSince) >= shortGrace {
			conditions = append(conditions, health.Condition{
				Code: health.RegionOverCapacity, Severity: health.Warning, Subject: n.Region, Since: n.ShortSince,
				Problem: fmt.Sprintf("region %s has %s, and needs %d for the topics that belong there", n.Region, english.Plural(n.Have, "broker", ""), n.Need.Need),
				Advice:  "Add brokers there. Until then its brokers are overloaded, or some topics are served from further away.",
			})
		}
	}
	return append(conditions, p.pinConditions()...)
}

func (p *Pilot) pinConditions() []health.Condition {
	var count int
	var example scheduler.Pinned
	for _, pin := range p.Pins() {
		if pin.Broken != "" {
			count, example = count+1, pin
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if count == 0 {
		p.broken = time.Time{}
		return nil
	} else if p.broken.IsZero() {
		p.broken = time.Now()
	}
	return []health.Condition{{
		Code: health.PinNotKept, Severity: health.Warning, Subject: "cluster", Since: p.broken,
		Problem: fmt.Sprintf("%s cannot be kept, such as that of %s: %s", english.Plural(count, "pin", ""), example.Topic, example.Broken),
		Advice:  "The topics are served elsewhere, and return by themselves when they can. Or remove the pins with `longhaul topic unpin`.",
	}}
}
