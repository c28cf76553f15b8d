package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/feed"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// fetchAgain is the pause after a receiver could not fetch what it needs.
const fetchAgain = time.Second

// receiver stores what one stream of topicService brings, and confirms it.
type receiver struct {
	peer   *peer
	stream *transport.Stream
	intake *intake
	// origins are the clusters whose entries the stream may bring.
	origins []string
	met     []topic.Origin
	// parked has the origins that are being fetched, with what ends that.
	parked map[topic.Origin]context.CancelFunc

	// At most one confirmation waits for the transport; later ones merge.
	mu      sync.Mutex
	untold  []confirmation
	telling bool
}

type confirmation struct {
	origin topic.Origin
	count  uint64
}

// receive answers topicService.
func (p *peer) receive(stream *transport.Stream) {
	r := &receiver{peer: p, stream: stream}
	o, err := r.begin()
	if moved, ok := errors.AsType[*topic.MovedError](err); ok {
		o, err = opening{Owner: moved.To.Node}, nil
	}
	if err == nil {
		err = stream.Queue(nil, jsonMessage(kindOpening, o))
	}
	switch {
	case err != nil:
		stream.Close(r.refusal(err))
	case o.Owner != "":
		stream.Close(nil)
	default:
		stream.Handle(transport.Handler{Message: feed.Receive(r.apply), Closed: r.closed})
	}
}

func (r *receiver) refusal(err error) error { return refusal(r.peer.m.cluster, err) }

// begin opens the offered topic, and returns what it has.
func (r *receiver) begin() (opening, error) {
	p, m := r.peer, r.peer.m
	var o offer
	var answer opening
	if err := json.Unmarshal(r.stream.Header(), &o); err != nil {
		return answer, fmt.Errorf("malformed offer: %w", err)
	}
	name, err := names.ParseTopic(string(o.Topic))
	if err != nil {
		return answer, err
	} else if !name.Persistent() {
		return answer, fmt.Errorf("malformed offer: %s is not persistent", name)
	} else if err := p.checkGrant(name.Namespace()); err != nil {
		return answer, err
	} else if p.paused.Load() {
		return answer, errPaused
	}
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	if err := p.prepare(ctx, name, o.Shape); err != nil {
		return answer, err
	}
	plan := newPlan(m.routes(OfTopic(name)), p.cluster, m.cluster)
	if plan == nil || plan.digest != o.Plan {
		return answer, fmt.Errorf("%w: from %s to %s", errNotRouted, p.cluster, m.cluster)
	}
	t, err := m.o.Broker.Open(ctx, name, false)
	if err != nil {
		return answer, err
	}
	r.intake, r.origins = m.newIntake(t, p.cluster), slices.Collect(maps.Keys(plan.legs))
	if plan.carries(p.cluster) {
		if err := r.meet(ctx, topic.Origin{Cluster: p.cluster, Log: o.Log}); err != nil {
			return answer, err
		}
	}
	h, err := t.Holdings(ctx)
	for origin, mark := range h.Marks {
		if plan.carries(origin.Cluster) {
			held := holding{Origin: origin, Mark: mark}
			if at := slices.IndexFunc(h.Forks, func(f topic.Fork) bool { return f.Branch == origin }); at >= 0 {
				held.Parent = &h.Forks[at].Parent
			}
			answer.Held = append(answer.Held, held)
		}
	}
	return answer, err
}

// meet is for an origin that the stream has not brought yet. What a deleted topic of this
// name had of it does not come again.
func (r *receiver) meet(ctx context.Context, origin topic.Origin) error {
	t := r.intake.topic
	if r.met = append(r.met, origin); t.Counts()[origin] > 0 {
		return nil
	}
	mark, buried, err := r.peer.m.buried(ctx, t.Name(), origin)
	if !buried {
		return err
	}
	return t.AppendRun(ctx, topic.Run{Origin: origin, From: mark, Skipped: topic.GapDeleted}, nil)
}

// apply returns once the topic has taken the runs, not once they are durable:
// that is what keeps many of them under way.
func (r *receiver) apply(runs []topic.Run) error {
	p, began := r.peer, time.Now()
	defer func() { p.storeWait.Add(int64(time.Since(began))) }()
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return r.refusal(errors.New("the link has ended"))
	} else if p.paused.Load() {
		return r.refusal(errPaused)
	}
	for _, run := range runs {
		if err := r.take(ctx, run); err != nil {
			return r.refusal(err)
		}
	}
	return nil
}

// take stores a run. What a relay lacks, its origin may still have.
func (r *receiver) take(ctx context.Context, run topic.Run) error {
	p, origin := r.peer, run.Origin
	if !slices.Contains(r.origins, origin.Cluster) {
		return fmt.Errorf("%w: for entries of %.80q", errNotRouted, origin.Cluster)
	} else if r.parked[origin] != nil {
		return nil
	} else if !slices.Contains(r.met, origin) {
		if err := r.meet(ctx, origin); err != nil {
			return err
		}
	}
	if origin.Cluster != p.cluster {
		if run.Skipped != "" && run.Skipped != topic.GapBeforeStart {
			return r.park(origin, run.From)
		}
		if at := slices.IndexFunc(run.Entries, func(e entry.Entry) bool { return owedTo(&e, p.m.cluster) }); at >= 0 {
			head, rest := run.Cut(at)
			// No confirmation: the sender must still wait for the rest.
			if err := r.intake.store(ctx, head, nil); err != nil {
				return err
			}
			return r.park(origin, rest.Since(rest.From.Next+1).From)
		}
	}
	stored := confirmation{origin, run.Next()}
	if err := r.intake.store(ctx, run, func(err error) { r.appended(stored, err) }); err != nil {
		return err
	}
	p.received.add(run.Entries)
	r.intake.topic.NoteReceived(p.cluster, run.Entries)
	return nil
}

// park sets an origin aside while the topic fetches its entries up to a mark from the
// cluster that published them. Then the stream starts anew. Other origins go on.
func (r *receiver) park(origin topic.Origin, need topic.Mark) error {
	p := r.peer
	ctx, cancel := context.WithCancel(p.ctx)
	if r.parked == nil {
		r.parked = map[topic.Origin]context.CancelFunc{}
	}
	r.parked[origin] = cancel
	if err := r.stream.Queue(nil, jsonMessage(kindParking, parking{Origin: origin})); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spawn(func() {
		for t := r.intake.topic; ctx.Err() == nil; {
			err := p.m.fetch(ctx, t, origin.Cluster, origin, need)
			if err == nil || t.Closed() {
				r.stream.Close(r.refusal(errAgain))
				return
			}
			if r.stream.Send(ctx, jsonMessage(kindParking, parking{origin, err.Error()})) != nil {
				return
			}
			alarm.Sleep(ctx, fetchAgain)
		}
	})
	return nil
}

func (r *receiver) closed(error) {
	for _, cancel := range r.parked {
		cancel()
	}
}

func (r *receiver) appended(stored confirmation, err error) {
	if err != nil {
		r.stream.Close(r.refusal(err))
		return
	}
	r.mu.Lock()
	if at := slices.IndexFunc(r.untold, func(c confirmation) bool { return c.origin == stored.origin }); at >= 0 {
		r.untold[at].count = max(r.untold[at].count, stored.count)
	} else {
		r.untold = append(r.untold, stored)
	}
	idle := !r.telling
	r.telling = true
	r.mu.Unlock()
	if idle {
		r.tell()
	}
}

// tell confirms what is stored, and runs again when that has been written.
func (r *receiver) tell() {
	r.mu.Lock()
	if r.telling = len(r.untold) > 0; !r.telling {
		r.mu.Unlock()
		return
	}
	message := append(make([]byte, 0, 48), kindConfirmation)
	for _, c := range r.untold {
		message = appendConfirmation(message, c.origin, c.count)
	}
	r.untold = r.untold[:0]
	r.mu.Unlock()
	// An error means that the stream has ended; the next one starts with marks.
	_ = r.stream.Queue(r.tell, message)
}
