package link

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/feed"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// lateAfter is the age at which an unsent entry counts as a backlog.
	lateAfter = time.Second
	// maxOpening bounds the streams to one cluster that wait for their opening.
	maxOpening = 512
	// maxRedirects is how often in a row a flow follows the owner with no pause.
	maxRedirects = 3
	// A flow that its rate holds up looks again after a time between these.
	minRateWait, maxRateWait = 10 * time.Millisecond, time.Second
)

var errNotSent = errors.New("the topic is no longer sent")

// attempt is a flow's life on one stream.
type attempt struct {
	peer   *peer
	flow   *flow
	source *source
	stream *transport.Stream
	// answered gives back the attempt's place among maxOpening.
	answered func()

	// These are set, under peer.mu, once the opening has arrived.
	sender *feed.Sender
	forks  int
	// endRegain ends the fetching of branches, if there is any.
	endRegain context.CancelFunc
	// parked has why the receiver cannot get what it needs from each origin.
	parked map[topic.Origin]*stall
}

// open gives a flow a stream if it can have one now.
func (p *peer) open(f *flow, s *source) error {
	wanted := func() bool {
		return f.source == s && f.attempt == nil && f.timer == nil && f.namespace.agreed && p.pausedBy == "" && len(p.live) > 0
	}
	p.mu.Lock()
	ready := wanted()
	p.mu.Unlock()
	if !ready {
		return nil
	}
	header, err := p.offer(s)
	if err != nil {
		return err
	}
	select {
	case p.opening <- struct{}{}:
	case <-p.ctx.Done():
		return nil
	}
	a := &attempt{peer: p, flow: f, source: s, answered: sync.OnceFunc(func() { <-p.opening })}
	p.mu.Lock()
	if wanted() {
		session := p.sessionFor(f)
		if a.stream, err = session.Open(topicService, feed.Options(header)); err == nil {
			f.attempt = a
		} else if session.Err() != nil {
			err = nil // The flow is advanced again when the session is forgotten.
		}
	}
	p.mu.Unlock()
	if a.stream == nil {
		a.answered()
		return err
	}
	a.stream.Handle(transport.Handler{Message: a.message, Closed: a.closed})
	return nil
}

func (p *peer) offer(s *source) ([]byte, error) {
	t := s.topic
	shape, exists := p.m.shapeOf(t.Name())
	if shape.Erasures < shape.Lineage.Erasures {
		// The cache has the topic before the erasure that it follows. Offered so, its
		// entries would join the old copy, and be erased with that.
		ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
		defer cancel()
		if err := p.m.o.Meta.Sync(ctx); err != nil {
			return nil, err
		}
		shape, exists = p.m.shapeOf(t.Name())
	}
	// A flow outlives its topic for a moment, and must not have it made again elsewhere.
	if d, _ := p.m.o.Catalog.Cached(t.Name()); !exists || d.Log != t.Origin().Log {
		return nil, fmt.Errorf("%w: %s", catalog.ErrTopicNotFound, t.Name())
	}
	// Escaping could make the longest names too long for a stream's header.
	var header bytes.Buffer
	encoder := json.NewEncoder(&header)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(offer{Topic: t.Name(), Shape: shape, Log: t.Origin().Log, Plan: s.plan.digest})
	return header.Bytes(), err
}

// current reports whether the flow still uses this attempt. It needs peer.mu.
func (a *attempt) current() bool { return a.flow.attempt == a }

func (a *attempt) message(message transport.Message) error {
	defer message.Release()
	a.answered()
	var kind byte
	body := message.Data
	if len(body) > 0 {
		kind, body = body[0], body[1:]
	}
	var o opening
	var parked parking
	switch begun := a.sender != nil; {
	case kind == kindConfirmation && begun:
		return a.confirm(varint.Decoder{Rest: body})
	case kind == kindParking && begun && json.Unmarshal(body, &parked) == nil:
		return a.park(parked)
	case kind != kindOpening || begun || json.Unmarshal(body, &o) != nil:
		return fmt.Errorf("%w: a malformed answer of kind %d", errProtocol, kind)
	case o.Owner != "":
		return a.redirect(o.Owner)
	default:
		return a.begin(o.Held)
	}
}

// redirect has the next attempt go to the broker that owns the topic.
func (a *attempt) redirect(owner string) error {
	p, f := a.peer, a.flow
	p.mu.Lock()
	defer p.mu.Unlock()
	f.owner = owner
	if f.redirects++; p.sessionWith(owner) == nil {
		return fmt.Errorf("%w: %.80q, with which this broker has no session", errMoved, owner)
	} else if f.redirects > maxRedirects {
		return fmt.Errorf("%w: %.80q", errMoved, owner)
	}
	return errAgain
}

func (a *attempt) begin(theirs []holding) error {
	p, s := a.peer, a.source
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	h, err := s.topic.Holdings(ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	hold := s.cursor.hold
	p.mu.Unlock()
	outsets, err := p.compare(ctx, s, h, theirs, hold)
	if err != nil {
		return err
	}
	sender := p.pump.NewSender(a.stream, a)

	defer p.saveHold(s) // It may have gone back.
	p.mu.Lock()
	defer p.mu.Unlock()
	if !a.current() {
		return errNotSent
	}
	s.cursor.begin(outsets, h.End)
	if s.cursor.unsent == 0 {
		a.flow.stall = nil // No entry is missing.
	}
	a.flow.owner, a.flow.redirects = a.stream.Session().Peer().Node, 0
	a.sender, a.forks = sender, len(h.Forks)
	a.regain(h, theirs)
	sender.Wake()
	return nil
}

func (a *attempt) confirm(d varint.Decoder) error {
	p := a.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if !a.current() {
		return nil
	}
	for len(d.Rest) > 0 {
		origin, count := readConfirmation(&d)
		if d.Err != nil {
			return fmt.Errorf("%w: %w", errProtocol, d.Err)
		} else if err := a.source.cursor.confirm(origin, count); err != nil {
			return err
		}
	}
	p.saveSoon(a.source)
	a.unstall()
	return nil
}

func (a *attempt) unstall() {
	if a.flow.stall != nil {
		a.flow.stall = nil
		a.sender.Wake()
	}
}

func (a *attempt) park(parked parking) error {
	a.peer.mu.Lock()
	defer a.peer.mu.Unlock()
	if !a.current() {
		return nil
	}
	if parked.Reason != "" {
		if a.parked == nil {
			a.parked = map[topic.Origin]*stall{}
		}
		a.parked[parked.Origin] = a.parked[parked.Origin].after(fmt.Errorf("%w: %.500q", errOriginNeeded, parked.Reason))
	}
	a.unstall()
	return a.source.cursor.park(parked.Origin)
}

func (a *attempt) closed(reason error) {
	p, f := a.peer, a.flow
	a.answered()
	p.mu.Lock()
	defer p.mu.Unlock()
	if a.endRegain != nil {
		a.endRegain()
	}
	if !a.current() {
		return
	}
	f.attempt = nil
	a.source.cursor.stop()
	if a.stream.Session().Err() == nil && classify(reason) != again {
		p.fail(f, reason)
	}
	p.schedule(f, f.priority())
}

// Next implements feed.Source. A stalled flow risks one record at a time, so a
// receiver that goes on refusing costs the link little.
func (a *attempt) Next(ctx context.Context, maxBytes int) ([]topic.Run, bool, error) {
	p, s := a.peer, a.source
	p.mu.Lock()
	from, probing, awaiting := s.cursor.read, a.flow.stall != nil, s.cursor.awaiting()
	p.mu.Unlock()
	rate := s.topic.Policy().ReplicatorDispatchRate
	if probing && awaiting {
		return nil, false, nil
	} else if probing || rate.Limited() {
		maxBytes = 1
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	scanned, err := s.topic.Scan(ctx, from, maxBytes, s.plan.wants)
	if err != nil {
		return nil, false, err
	} else if scanned.Forks != a.forks {
		return nil, false, errAgain
	}
	now := time.Now()
	admit := s.pace(rate, now)

	p.mu.Lock()
	if !a.current() {
		p.mu.Unlock()
		return nil, false, nil
	}
	runs, heldUp := s.cursor.take(from, scanned, admit)
	if heldUp && !s.paced {
		s.paced = true
		time.AfterFunc(min(max(s.limiter.Wait(rate, now), minRateWait), maxRateWait), func() { p.resume(a.flow, s) })
	}
	p.saveSoon(s)
	p.mu.Unlock()
	for i := range runs {
		run := &runs[i]
		withhold(run, s.plan.legs[run.Origin.Cluster].beyond)
		p.sent.add(run.Entries)
		s.topic.NoteSent(p.cluster, run.Entries)
	}
	return runs, scanned.More && !heldUp, nil
}

// pace returns what admits entries within a rate, for cursor.take; nil for no limit.
func (s *source) pace(rate policy.Rate, now time.Time) func(*entry.Entry) bool {
	if !rate.Limited() {
		return nil
	}
	messages, bytes := s.topic.Appended()
	s.pacing.Lock()
	defer s.pacing.Unlock()
	earnedMessages, earnedBytes := int64(messages-s.messages), int64(bytes-s.bytes)
	if s.bytes == 0 {
		earnedMessages, earnedBytes = 0, 0
	}
	s.messages, s.bytes = messages, bytes
	return func(e *entry.Entry) bool {
		s.limiter.Earn(rate, now, earnedMessages, earnedBytes)
		if earnedMessages, earnedBytes = 0, 0; s.limiter.Wait(rate, now) > 0 {
			return false
		}
		s.limiter.Spend(rate, now, int64(e.Messages), int64(len(e.Data)))
		return true
	}
}

// resume wakes a flow that its rate has held up.
func (p *peer) resume(f *flow, s *source) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.paced = false
	f.wake()
}

// Late implements feed.Source.
func (a *attempt) Late() bool {
	a.peer.mu.Lock()
	defer a.peer.mu.Unlock()
	unsent := a.source.cursor.unsent
	return unsent != 0 && time.Since(time.UnixMilli(unsent)) > lateAfter
}
