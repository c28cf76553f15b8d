package link

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// saveDelay is how long changed holds gather before their topics are told.
const saveDelay = 200 * time.Millisecond

// flow is the copy of one topic to one cluster. peer.mu guards it.
type flow struct {
	name      names.Topic
	namespace *namespace
	// source is nil until the topic is loaded, and again once it has closed.
	source  *source
	attempt *attempt
	stall   *stall
	// timer runs from a failure until the next try.
	timer *time.Timer
	// owner is the other cluster's broker that was last said to own the topic, and
	// redirects counts how often that has changed since a stream began.
	owner     string
	redirects int

	queued [priorities]bool
	// busy is set while a worker advances the flow, and again if there has been
	// news since it began.
	busy, again, dropped bool
}

// source is one loaded incarnation of a flow's topic, under one plan.
type source struct {
	topic *topic.Topic
	plan  *plan

	// Guarded by peer.mu. unsaved says that it is in peer.unsaved, and paced that a
	// timer will wake it.
	cursor         cursor
	limiter        policy.Limiter
	unsaved, paced bool

	// saving orders the changes to the topic's holds.
	saving sync.Mutex
	// pacing guards what the topic had appended when the limiter last earned from it.
	pacing          sync.Mutex
	messages, bytes uint64
}

func nowMillis() int64 { return time.Now().UnixMilli() }

// saveHold gives the cursor's hold to the topic.
func (p *peer) saveHold(s *source) {
	s.saving.Lock()
	defer s.saving.Unlock()
	p.mu.Lock()
	hold := s.cursor.hold
	s.unsaved = false
	p.mu.Unlock()
	for _, name := range s.plan.holds {
		s.topic.SetLinkHold(name, hold)
	}
}

// saveSoon is saveHold for a hold that has only risen. It needs p.mu.
func (p *peer) saveSoon(s *source) {
	if s.unsaved {
		return
	}
	if s.unsaved, p.unsaved = true, append(p.unsaved, s); len(p.unsaved) == 1 {
		time.AfterFunc(saveDelay, p.saveHolds)
	}
}

func (p *peer) saveHolds() {
	p.mu.Lock()
	unsaved := p.unsaved
	p.unsaved = nil
	p.mu.Unlock()
	for _, s := range unsaved {
		p.saveHold(s)
	}
}

func (f *flow) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
}

func (f *flow) wake() {
	if f.attempt != nil && f.attempt.sender != nil {
		f.attempt.sender.Wake()
	}
}

// flowFor returns a topic's flow, made if need be; nil if the link cannot carry it.
// A flow that turns out to have nothing to send is dropped when it is advanced.
func (p *peer) flowFor(name names.Topic) *flow {
	f := p.flows[name]
	if f == nil && name.Persistent() {
		if ns := p.namespaces[name.Namespace()]; ns != nil {
			f = &flow{name: name, namespace: ns}
			p.flows[name] = f
		}
	}
	return f
}

// topicChanged looks at a topic that may be new, grown, routed anew or gone.
func (p *peer) topicChanged(name names.Topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.flowFor(name); f != nil {
		p.schedule(f, routine)
	}
}

// topicGrew is on the path of every publish. own are the topic's own clusters, if any.
func (p *peer) topicGrew(t *topic.Topic, own []string, frontier topic.Frontier, now int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch f := p.flows[t.Name()]; {
	case f == nil:
		ns := p.namespaces[t.Name().Namespace()]
		if ns != nil && (own == nil && ns.plan != nil || slices.Contains(own, p.cluster) && slices.Contains(own, p.m.cluster)) {
			p.schedule(p.flowFor(t.Name()), urgent)
		}
	case f.source == nil || f.source.topic != t:
		p.schedule(f, urgent)
	case f.source.cursor.grew(frontier, now):
		f.wake()
	default:
		p.saveSoon(f.source)
	}
}

func (p *peer) topicClosed(t *topic.Topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.flows[t.Name()]; f != nil && f.source != nil && f.source.topic == t {
		f.unbind()
		p.schedule(f, routine)
	}
}

// interrupt ends the flow's stream, if it has one.
func (f *flow) interrupt() {
	if f.attempt != nil {
		f.attempt.stream.Close(errNotSent)
		f.source.cursor.stop()
	}
	f.stopTimer()
	f.attempt, f.stall = nil, nil
}

// unbind forgets the loaded topic, and all that was known of its copy.
func (f *flow) unbind() {
	f.interrupt()
	f.source = nil
}

func (p *peer) drop(f *flow) {
	f.unbind()
	f.dropped = true
	delete(p.flows, f.name)
}

// advance does whatever a flow needs next, short of sending.
func (p *peer) advance(f *flow) {
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	s, err := p.load(ctx, f)
	if s != nil {
		err = errors.Join(p.open(f, s), p.survey(f, s))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case f.dropped:
	case err != nil && f.attempt != nil:
		f.attempt.stream.Close(err)
	case err != nil:
		p.fail(f, err)
	case s == nil && !f.again:
		p.drop(f)
	}
}

// load returns the topic's current incarnation; nil if this broker has no such
// topic to send.
func (p *peer) load(ctx context.Context, f *flow) (*source, error) {
	c := p.m.o.Catalog
	p.mu.Lock()
	plan := f.namespace.plan
	p.mu.Unlock()
	if c.TopicConfig(f.name).Policy.Replication != nil {
		plan = newPlan(p.m.routes(OfTopic(f.name)), p.m.cluster, p.cluster)
	}
	if _, isShadow := c.ShadowTopic(f.name); isShadow {
		return nil, nil // It has no messages of its own.
	} else if _, cached := c.Cached(f.name); plan == nil && !cached {
		return nil, nil
	}
	partitions, err := c.Partitions(ctx, f.name)
	if err != nil {
		return nil, unlessGone(err)
	}
	for i := range partitions {
		p.topicChanged(f.name.Partition(i))
	}
	if plan == nil || partitions > 0 || !p.m.o.Broker.Owns(f.name) {
		return nil, nil
	}
	t, err := p.m.o.Broker.Open(ctx, f.name, false)
	if err != nil {
		return nil, unlessGone(err)
	} else if c.Whole(f.name).LocalOnly && t.Frontier().End == 0 {
		return nil, nil // Its first entry makes a new flow.
	}
	hold := uint64(math.MaxUint64)
	for _, name := range plan.holds {
		hold = min(hold, t.Hold(name))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !f.dropped && (f.source == nil || f.source.topic != t || !f.source.plan.equal(plan)) {
		f.unbind()
		f.source = &source{topic: t, plan: plan, cursor: newCursor(plan, t.Origin(), hold)}
	}
	return f.source, nil
}

// unlessGone returns nil if err says that the topic is not here.
func unlessGone(err error) error {
	var moved *topic.MovedError
	if errors.Is(err, catalog.ErrTopicNotFound) || errors.Is(err, catalog.ErrNamespaceNotFound) || errors.As(err, &moved) {
		return nil
	}
	return err
}

// survey works out from the hold what waits in a flow that has never had a stream, so
// that its lag is known while the link is down.
func (p *peer) survey(f *flow, s *source) error {
	p.mu.Lock()
	wanted, hold := f.source == s && f.attempt == nil && !s.cursor.known, s.cursor.hold
	p.mu.Unlock()
	if !wanted {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	h, err := s.topic.Holdings(ctx)
	if err != nil {
		return err
	}
	var outsets []outset
	for origin := range h.Marks {
		if !s.plan.carries(origin.Cluster) {
			continue
		}
		confirmed, err := s.topic.MarkFrom(ctx, h, origin, hold)
		if err != nil {
			return err
		}
		o, _, err := locate(ctx, s.topic, h, origin, confirmed.Next, 0, hold)
		if err != nil {
			return err
		}
		outsets = append(outsets, o)
	}
	frontier := s.topic.Frontier()
	p.mu.Lock()
	defer p.mu.Unlock()
	s.cursor.place(outsets, h.End)
	s.cursor.grew(frontier, nowMillis())
	p.saveSoon(s)
	return nil
}

// fail stalls a flow, and has it tried again.
func (p *peer) fail(f *flow, err error) {
	if p.ctx.Err() != nil {
		return
	}
	before := f.stall
	f.stall = before.after(err)
	if r := f.stall.reason; !r.passing && (before == nil || before.reason != r) {
		p.logger.Debug("a topic's copy has stalled", "topic", f.name, "code", r.name(), "reason", err)
	} else if r == notRouted {
		f.namespace.told = false
		alarm.Wake(p.untold)
	}
	f.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(f.stall.delay(), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if f.timer == timer {
			f.timer = nil
			p.schedule(f, routine)
		}
	})
	f.timer = timer
}
