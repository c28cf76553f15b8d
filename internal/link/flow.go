package link

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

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

	queued [priorities]bool
	// busy is set while a worker advances the flow, and again if there has been
	// news since it began.
	busy, again, dropped bool
}

// source is one loaded incarnation of a flow's topic.
type source struct {
	topic  *topic.Topic
	cursor cursor
	// saving orders the changes to the topic's hold, and guards saved.
	saving sync.Mutex
	saved  uint64
}

func (s *source) extent() extent {
	start, _ := s.topic.Bounds()
	published, end := s.topic.Published()
	return extent{start: start, end: end, published: published}
}

// saveHold gives the cursor's hold to the topic.
func (p *peer) saveHold(s *source) {
	s.saving.Lock()
	defer s.saving.Unlock()
	p.mu.Lock()
	hold := s.cursor.hold
	p.mu.Unlock()
	if f := s.topic.Frontier(); hold >= s.topic.Written() {
		s.topic.SetLinkHold(p.holdName, f.End)
		s.saved = hold
	}
}

func (f *flow) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
}

// flowFor returns a topic's flow, made if need be; nil if it is not routed.
func (p *peer) flowFor(name names.Topic) *flow {
	f := p.flows[name]
	if f == nil {
		if ns := p.namespaces[name.Namespace()]; ns != nil && ns.routed {
			f = &flow{name: name, namespace: ns}
			p.flows[name] = f
		}
	}
	return f
}

// topicChanged looks at a topic that may be new, grown or gone.
func (p *peer) topicChanged(name names.Topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.flowFor(name); f != nil {
		p.schedule(f, routine)
	}
}

// topicGrew is on the path of every publish.
func (p *peer) topicGrew(t *topic.Topic) {
	if !t.Name().Persistent() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.flowFor(t.Name())
	if f == nil {
		return
	}
	if f.source == nil || f.source.topic != t {
		p.schedule(f, urgent)
		return
	}
	f.source.cursor.grew(time.Now().UnixMilli())
	switch {
	case f.attempt == nil && !f.source.cursor.found:
		p.schedule(f, urgent)
	case f.attempt != nil && f.attempt.sender != nil:
		f.attempt.sender.Wake()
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

// unbind forgets the loaded topic, and all that was known of its copy.
func (f *flow) unbind() {
	if f.attempt != nil {
		f.attempt.stream.Close(errNotSent)
	}
	f.stopTimer()
	f.source, f.attempt, f.stall = nil, nil, nil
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
		if err = p.survey(f, s); err == nil {
			err = p.open(ctx, f, s)
		}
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
	partitions, err := p.m.o.Catalog.Partitions(ctx, f.name)
	if err != nil {
		return nil, unlessGone(err)
	}
	if _, isShadow := p.m.o.Catalog.ShadowTopic(f.name); isShadow {
		return nil, nil // It has no messages of its own.
	}
	for i := range partitions {
		p.topicChanged(f.name.Partition(i))
	}
	if partitions > 0 || !p.m.o.Broker.Owns(f.name) {
		return nil, nil
	}
	t, err := p.m.o.Broker.Open(ctx, f.name, false)
	if err != nil {
		return nil, unlessGone(err)
	}
	var hold uint64
	p.mu.Lock()
	defer p.mu.Unlock()
	if !f.dropped && (f.source == nil || f.source.topic != t) {
		f.unbind()
		f.source = &source{topic: t, cursor: newCursor(t.Origin(), hold), saved: hold}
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

// survey finds the oldest entry that waits in a flow with no stream, so that
// lag is known and other clusters' entries are not held while the link is down.
func (p *peer) survey(f *flow, s *source) error {
	const maxBytes = 64 << 10
	for {
		_, more, err := p.step(p.ctx, s, maxBytes, func() bool { return f.source == s && f.attempt == nil })
		if !more || err != nil {
			return err
		}
	}
}

// step reads once for a cursor, and returns what to send. current is asked,
// under the lock, whether the caller still has the use of the cursor.
func (p *peer) step(ctx context.Context, s *source, maxBytes int, current func() bool) (run topic.Run, more bool, err error) {
	defer p.saveHold(s)
	now := s.extent()
	p.mu.Lock()
	if current() {
		more, err = s.cursor.plan(now)
		if _, end := s.topic.Bounds(); end > now.end {
			s.cursor.grew(time.Now().UnixMilli())
		}
	}
	from := s.cursor.read
	p.mu.Unlock()
	if !more {
		return run, false, err
	}

	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	runs, err := s.topic.ReadRuns(ctx, from, maxBytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !current() {
		return run, false, nil
	}
	if err == nil {
		_, end := s.topic.Bounds()
		run, err = s.cursor.take(runs, end)
	}
	return run, true, err
}

// fail stalls a flow, and has it tried again.
func (p *peer) fail(f *flow, err error) {
	if p.ctx.Err() != nil {
		return
	}
	before := f.stall
	f.stall = before.after(err)
	if r := f.stall.reason; !r.passing && (before == nil || before.reason != r) {
		p.logger.Warn("a topic's copy has stalled", "topic", f.name, "code", r.name, "reason", err)
	} else if r == notRouted {
		f.namespace.told = false
		p.untold.raise()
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
