package pilot

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// ticketLife is how old a report may be for an order to rest on it.
	ticketLife = 15 * time.Second
	// settleFor is how long a topic stays after it came to a broker, whatever is ordered.
	settleFor = 10 * time.Second
)

// What the leader asks of each node.
var (
	reportService = service[[]need, []byte]{"pilot-report/1", (*Pilot).report}
	namesService  = service[[]segment.LogID, []names.Topic]{"pilot-names/1", (*Pilot).nameLogs}
	orderService  = service[order, struct{}]{"pilot-order/1", (*Pilot).obey}
)

// need is a region's need of brokers, and since when it has had too few.
type need struct {
	navigator.Need
	ShortSince time.Time `json:"short_since,omitzero"`
}

// order is what the leader wants of one broker.
type order struct {
	// Ticket is that of the report which the moves rest on.
	Ticket   uint64              `json:"ticket,string"`
	Moves    []navigator.Move    `json:"moves,omitempty"`
	Forecast *scheduler.Forecast `json:"forecast,omitempty"`
}

// desk is a node's dealings with the leader.
type desk struct {
	mu sync.Mutex
	// ticket is that of the latest report, or 0 once it is used.
	ticket uint64
	issued time.Time
	needs  []need
}

func (d *desk) issue(now time.Time, needs []need) uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ticket, d.issued = rand.Uint64()|1, now
	if needs != nil { // A new leader has none yet.
		d.needs = needs
	}
	return d.ticket
}

// redeem uses a ticket up, and reports whether it was good.
func (d *desk) redeem(now time.Time, ticket uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ticket == 0 || ticket != d.ticket {
		return false
	}
	d.ticket = 0
	return now.Sub(d.issued) <= ticketLife
}

func (d *desk) lastNeeds() []need {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.needs
}

// forgetIfUnasked bounds what a node keeps for a leader that never comes.
func (p *Pilot) forgetIfUnasked() {
	p.desk.mu.Lock()
	unasked := time.Since(p.desk.issued) > forgottenAfter
	p.desk.mu.Unlock()
	if unasked {
		p.desk.issue(time.Now(), []need{})
		p.Broker.TakeDemand(func(segment.LogID, []topic.Use) {})
	}
}

func (p *Pilot) report(_ context.Context, needs []need) ([]byte, error) {
	r := report{ticket: p.desk.issue(time.Now(), needs), regions: []string{p.Nodes.View().Self.Region}}
	r.span = p.Broker.TakeDemand(r.add)
	return r.encode(), nil
}

// nameLogs gives the name of each log that is served here, and "" for any other.
func (p *Pilot) nameLogs(_ context.Context, ids []segment.LogID) ([]names.Topic, error) {
	found := make([]names.Topic, len(ids))
	for i, id := range ids {
		if t := p.Broker.Serving(id); t != nil {
			found[i] = t.Name()
		}
	}
	return found, nil
}

// obey makes those of the moves that are still right. The leader sees in the topics'
// heads which they were.
func (p *Pilot) obey(ctx context.Context, o order) (struct{}, error) {
	if o.Forecast != nil {
		p.Scheduler.Expect(o.Forecast)
	}
	if len(o.Moves) == 0 || !p.desk.redeem(time.Now(), o.Ticket) || p.Paused() {
		return struct{}{}, nil
	}
	var moves []navigator.Move
	for _, m := range o.Moves {
		name := names.Topic(m.Topic)
		definition, _ := p.Catalog.Cached(name)
		t := p.Broker.Serving(definition.Log)
		if t != nil && time.Since(t.Arrived()) >= settleFor && !t.Stalled() && p.Scheduler.Eligible(name, m.To) {
			moves = append(moves, m)
		}
	}
	p.Scheduler.Carry(ctx, p.Broker, moves)
	return struct{}{}, nil
}
