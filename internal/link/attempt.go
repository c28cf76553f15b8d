package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/feed"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	// lateAfter is the age at which an unsent entry counts as a backlog.
	lateAfter = time.Second

	markSize         = 16
	confirmationSize = 8
)

var errNotSent = errors.New("the topic is no longer sent")

// offer is the header of a stream of topicService.
type offer struct {
	Topic names.Topic `json:"topic"`
	// Partitions is the count of the topic that this is a partition of, or 0.
	Partitions int `json:"partitions"`
	// Log is the origin, together with the sender's cluster.
	Log segment.LogID `json:"log,string"`
}

// attempt is a flow's life on one stream.
type attempt struct {
	peer   *peer
	flow   *flow
	source *source
	stream *transport.Stream
	// answered is raised when the mark has arrived, or will not.
	answered signal
	// sender is set, under peer.mu, once the mark has arrived.
	sender *feed.Sender
}

// open gives a flow a stream if it can have one now, and waits for the answer.
func (p *peer) open(ctx context.Context, f *flow, s *source) error {
	wanted := func() bool {
		return f.source == s && f.attempt == nil && f.timer == nil && f.namespace.agreed
	}
	p.mu.Lock()
	session, ready := p.session, wanted()
	p.mu.Unlock()
	if !ready {
		return nil
	}
	header, err := p.offer(ctx, s.topic)
	if err != nil {
		return err
	}
	stream, err := session.Open(topicService, feed.Options(header))
	if err != nil {
		if session.Err() != nil {
			return nil // The next session schedules the flow.
		}
		return err
	}
	a := &attempt{peer: p, flow: f, source: s, stream: stream, answered: newSignal()}
	p.mu.Lock()
	if ready = wanted(); ready {
		f.attempt = a
	}
	p.mu.Unlock()
	if !ready {
		stream.Close(nil)
		return nil
	}
	stream.Handle(transport.Handler{Message: a.message, Closed: a.closed})
	select {
	case <-a.answered:
	case <-ctx.Done():
		stream.Close(&transport.Error{Text: fmt.Sprintf("cluster %s did not open the topic in time", p.cluster)})
	}
	return nil
}

func (p *peer) offer(ctx context.Context, t *topic.Topic) ([]byte, error) {
	base, _ := t.Name().SplitPartition()
	partitions, err := p.m.o.Catalog.Partitions(ctx, base)
	if err != nil {
		return nil, err
	}
	// Escaping could make the longest names too long for a stream's header.
	var header bytes.Buffer
	encoder := json.NewEncoder(&header)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(offer{Topic: t.Name(), Partitions: partitions, Log: t.Origin().Log})
	return header.Bytes(), err
}

// current reports whether the flow still uses this attempt. It needs peer.mu.
func (a *attempt) current() bool { return a.flow.attempt == a }

func (a *attempt) message(message transport.Message) error {
	defer message.Release()
	switch data := message.Data; {
	case a.sender == nil && len(data) == markSize:
		return a.begin(topic.Mark{Next: binary.BigEndian.Uint64(data), Hash: binary.BigEndian.Uint64(data[8:])})
	case a.sender != nil && len(data) == confirmationSize:
		return a.confirm(binary.BigEndian.Uint64(data))
	default:
		return fmt.Errorf("%w: an answer of %d bytes", errProtocol, len(data))
	}
}

func (a *attempt) begin(theirs topic.Mark) error {
	p, t := a.peer, a.source.topic
	a.answered.raise()
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	_, end := t.Bounds()
	marks, err := t.Marks(ctx)
	if err != nil {
		return err
	}
	sender := p.pump.NewSender(a.stream, a)

	p.mu.Lock()
	defer p.mu.Unlock()
	if !a.current() {
		return errNotSent
	}
	if err := a.source.cursor.begin(theirs, marks[t.Origin()], end); err != nil {
		return err
	}
	if a.source.cursor.phase == sending {
		a.flow.stall = nil // Nothing is missing.
	}
	a.sender = sender
	sender.Wake()
	return nil
}

func (a *attempt) confirm(count uint64) error {
	p := a.peer
	defer p.saveHold(a.source)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !a.current() {
		return nil
	}
	if err := a.source.cursor.confirm(count); err != nil {
		return err
	}
	if a.flow.stall != nil {
		a.flow.stall = nil
		a.sender.Wake()
	}
	return nil
}

func (a *attempt) closed(reason error) {
	p, f := a.peer, a.flow
	a.answered.raise()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !a.current() {
		return
	}
	f.attempt = nil
	a.source.cursor.stop()
	if a.stream.Session().Err() == nil {
		p.fail(f, reason)
	}
	p.schedule(f, routine)
}

// Next implements feed.Source. A stalled flow risks one record at a time, so a
// receiver that goes on refusing costs the link little.
func (a *attempt) Next(ctx context.Context, maxBytes int) ([]topic.Run, bool, error) {
	p, c := a.peer, &a.source.cursor
	p.mu.Lock()
	probing, waiting := a.flow.stall != nil, len(c.flights) > 0
	if probing && !c.rewound {
		maxBytes = 1
	}
	p.mu.Unlock()
	if probing && waiting {
		return nil, false, nil
	}
	run, more, err := p.step(ctx, a.source, maxBytes, a.current)
	if err != nil || len(run.Entries) == 0 {
		return nil, more, err
	}
	run.Entries = withhold(run.Entries, p.cluster)
	p.sent.add(run.Entries)
	a.source.topic.NoteSent(p.cluster, run.Entries)
	return []topic.Run{run}, more, nil
}

// Late implements feed.Source.
func (a *attempt) Late() bool {
	a.peer.mu.Lock()
	defer a.peer.mu.Unlock()
	unsent := a.source.cursor.unsent
	return unsent != 0 && time.Since(time.UnixMilli(unsent)) > lateAfter
}
