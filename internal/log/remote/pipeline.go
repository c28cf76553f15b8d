package remote

import (
	"context"
	"errors"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// messageBytes is the size at which a message of appends is cut.
	messageBytes = 512 << 10
	// appendOverhead is what a queued append costs besides its body.
	appendOverhead = 128
)

var errTooFarBehind = errors.New("the store has fallen too far behind")

// pipeline sends one broker's appends to one store.
type pipeline struct {
	nodes     *netmap.Map
	store     segment.StoreID
	wake      chan struct{}
	maxBehind int

	mu     sync.Mutex
	queue  []segment.Append
	queued int
	// flights are the segments with appends that are queued or not yet answered.
	flights map[segment.ID]flight
	// abort ends the current stream.
	abort context.CancelCauseFunc
}

type flight struct {
	acker segment.Acker
	end   uint64
}

func (p *pipeline) enqueue(request segment.Append, acker segment.Acker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flights[request.Segment] = flight{acker, max(p.flights[request.Segment].end, request.Record.Position+1)}
	if p.queued > p.maxBehind && p.abort != nil {
		p.abort(errTooFarBehind)
		return
	}
	p.queued += len(request.Record.Body) + appendOverhead
	if p.queue = append(p.queue, request); len(p.queue) == 1 {
		alarm.Wake(p.wake)
	}
}

// run opens a stream whenever there is work and none.
func (p *pipeline) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
			p.fail(p.converse(ctx))
		}
	}
}

// converse sends appends on one stream until it ends, and says why it did.
func (p *pipeline) converse(ctx context.Context) error {
	node := p.nodes.View().Store(p.store)
	if node == nil {
		return errNoSuchStore
	}
	ctx, done := p.nodes.WhileAnswering(ctx, node.Name)
	defer done()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	p.mu.Lock()
	p.abort = abort
	p.mu.Unlock()

	session, err := p.nodes.Session(ctx, node)
	if err != nil {
		abort(err)
		return context.Cause(ctx)
	}
	stream, err := session.Open(appendService, transport.StreamOptions{Header: []byte(p.store)})
	if err != nil {
		return err
	}
	stream.Handle(transport.Handler{Message: p.acked, Closed: abort})
	abort(p.send(ctx, stream))
	stream.Close(context.Cause(ctx))
	return context.Cause(ctx)
}

func (p *pipeline) send(ctx context.Context, stream *transport.Stream) error {
	var batch []segment.Append
	var f segment.Frame
	for {
		clear(batch)
		p.mu.Lock()
		batch, p.queue = p.queue, batch[:0]
		p.mu.Unlock()
		for rest := batch; len(rest) > 0; {
			n := 0
			for f.Reset(); n < len(rest) && f.Size() < messageBytes; n++ {
				f.Add(&rest[n])
			}
			if err := stream.Send(ctx, f.Parts()...); err != nil {
				return err
			}
			clear(rest[:n])
			rest = rest[n:]
			p.mu.Lock()
			p.queued -= f.Size() + n*appendOverhead
			p.mu.Unlock()
		}
		f.Reset()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.wake:
		}
	}
}

func (p *pipeline) acked(m transport.Message) error {
	defer m.Release()
	d := varint.Decoder{Rest: m.Data}
	for len(d.Rest) > 0 {
		id, end, refusal := readAck(&d)
		if d.Err != nil {
			break
		}
		p.mu.Lock()
		f, ok := p.flights[id]
		// A refusal names the position that was refused.
		if end >= f.end || refusal != nil && end+1 >= f.end {
			delete(p.flights, id)
		}
		p.mu.Unlock()
		if ok {
			f.acker.Acked(p.store, id, end, refusal)
		}
	}
	return d.Err
}

// fail answers every append that is queued or in flight.
func (p *pipeline) fail(reason error) {
	p.mu.Lock()
	flights := p.flights
	p.flights, p.queue, p.queued, p.abort = map[segment.ID]flight{}, nil, 0, nil
	p.mu.Unlock()
	for id, f := range flights {
		f.acker.Acked(p.store, id, 0, reason)
	}
}
