package traffic

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
)

// The topics of a hub and its edges.
const (
	SalesTopic  = "demo-sales"
	TotalsTopic = "demo-totals"
)

const saleInterval = 200 * time.Millisecond

// sale is what an edge collects. Each numbers its own from 1.
type sale struct {
	Edge   string        `json:"edge"`
	Number uint64        `json:"number"`
	Amount uint64        `json:"amount"`
	Sent   time.Duration `json:"sent_ns"`
}

// totals is the hub's answer to a sale.
type totals struct {
	World uint64 `json:"world_total"`
	Edge  uint64 `json:"edge_total"`
	After sale   `json:"after"`
}

// Site is a region's client.
type Site struct {
	Region string
	Client pulsar.Client
}

// Hub is a running computation. Each edge publishes its sales. The hub adds them up,
// and answers each with the new totals. An edge checks the hub's total of its sales
// against its own, which a lost or repeated sale would change.
type Hub struct {
	run     string // as in Traffic
	started time.Time
	retry   func() backoff.Policy
	edges   []*edge

	mu    sync.Mutex
	world uint64
}

type edge struct {
	name  string
	index uint64
	tally tally
	// Hub.mu guards these.
	collected, total, known uint64
}

// amount is the worth of a sale. Edges differ in how much they sell.
func (e *edge) amount(number uint64) uint64 { return 1 + (number*37+e.index*11)%(40+e.index*25) }

// HubReport is the state of the computation at one moment.
type HubReport struct {
	// World is the hub's total.
	World uint64
	Edges []EdgeReport
}

// EdgeReport counts an edge's sales as Published, and the answers to them as Arrived.
type EdgeReport struct {
	Report
	Name string
	// Collected counts the sales that the hub has added up, and Total is their worth.
	Collected, Total uint64
	// Known is the latest world total that has reached the edge.
	Known uint64
}

// StartHub runs the computation until the context ends. Retry paces reconnects.
func StartHub(ctx context.Context, hub Site, edges []Site, retry func() backoff.Policy) (*Hub, error) {
	h := &Hub{run: rand.Text(), started: time.Now(), retry: retry}
	type job struct {
		owner *edge
		run   func() error
	}
	var jobs []job
	for i, site := range edges {
		e := &edge{name: site.Region, index: uint64(i)}
		consumer, producer, err := h.open(site, TotalsTopic, SalesTopic)
		if err != nil {
			return nil, err
		}
		h.edges = append(h.edges, e)
		jobs = append(jobs, job{e, func() error { return h.sell(ctx, e, producer) }}, job{e, func() error { return h.check(ctx, e, consumer) }})
	}
	consumer, producer, err := h.open(hub, SalesTopic, TotalsTopic)
	if err != nil {
		return nil, err
	}
	for _, j := range append(jobs, job{h.edges[0], func() error { return h.compute(ctx, consumer, producer) }}) {
		go func() {
			if err := j.run(); ctx.Err() == nil {
				j.owner.tally.fail(err)
			}
		}()
	}
	return h, nil
}

func (h *Hub) open(site Site, in, out string) (pulsar.Consumer, pulsar.Producer, error) {
	consumer, err := site.Client.Subscribe(pulsar.ConsumerOptions{Topic: in, SubscriptionName: "demo-screen", BackOffPolicyFunc: h.retry})
	if err != nil {
		return nil, nil, fmt.Errorf("subscribe to %s in %s: %w", in, site.Region, err)
	}
	producer, err := site.Client.CreateProducer(pulsar.ProducerOptions{Topic: out, DisableBatching: true, SendTimeout: -1, BackOffPolicyFunc: h.retry})
	if err != nil {
		return nil, nil, fmt.Errorf("publish to %s in %s: %w", out, site.Region, err)
	}
	return consumer, producer, nil
}

// Report says how the computation is doing.
func (h *Hub) Report() HubReport {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := HubReport{World: h.world}
	for _, e := range h.edges {
		r.Edges = append(r.Edges, EdgeReport{e.tally.report(time.Since(h.started)), e.name, e.collected, e.total, e.known})
	}
	return r
}

func (h *Hub) send(ctx context.Context, producer pulsar.Producer, value any) error {
	payload, err := json.Marshal(value)
	if err == nil {
		_, err = producer.Send(ctx, &pulsar.ProducerMessage{Payload: payload, Properties: map[string]string{"run": h.run}})
	}
	if err != nil {
		return fmt.Errorf("publishing stopped: %w", err)
	}
	return nil
}

// decode reports whether a message is one of this run's.
func (h *Hub) decode(message pulsar.Message, value any) bool {
	return message.Properties()["run"] == h.run && json.Unmarshal(message.Payload(), value) == nil
}

func (h *Hub) sell(ctx context.Context, e *edge, producer pulsar.Producer) error {
	ticker := time.NewTicker(saleInterval)
	defer ticker.Stop()
	for number := uint64(1); ; number++ {
		s := sale{e.name, number, e.amount(number), time.Since(h.started)}
		if err := h.send(ctx, producer, s); err != nil {
			return err
		}
		if e.tally.publish(number, s.Sent); !e.tally.pause(ctx, ticker) {
			return nil
		}
	}
}

func (h *Hub) compute(ctx context.Context, sales pulsar.Consumer, answers pulsar.Producer) error {
	byName := map[string]*edge{}
	for _, e := range h.edges {
		byName[e.name] = e
	}
	return receive(ctx, sales, func(message pulsar.Message) error {
		var s sale
		if !h.decode(message, &s) || byName[s.Edge] == nil {
			return nil
		}
		e := byName[s.Edge]
		h.mu.Lock()
		h.world, e.total, e.collected = h.world+s.Amount, e.total+s.Amount, e.collected+1
		answer := totals{h.world, e.total, s}
		h.mu.Unlock()
		return h.send(ctx, answers, answer)
	})
}

func (h *Hub) check(ctx context.Context, e *edge, answers pulsar.Consumer) error {
	var counted, own uint64
	return receive(ctx, answers, func(message pulsar.Message) error {
		var t totals
		if !h.decode(message, &t) {
			return nil
		}
		h.mu.Lock()
		e.known = t.World
		h.mu.Unlock()
		if t.After.Edge != e.name {
			return nil
		}
		e.tally.arrive(t.After.Number, Arrival{Latency: time.Since(h.started) - t.After.Sent})
		for counted < t.After.Number {
			counted++
			own += e.amount(counted)
		}
		if t.Edge != own {
			e.tally.fail(fmt.Errorf("the hub makes %d of the first %d sales, not %d", t.Edge, counted, own))
		}
		return nil
	})
}
