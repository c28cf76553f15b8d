package failover

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
)

const (
	// messageRuns is about how many runs of acks go in one message, and maxQueued how
	// many may wait for a cluster before it gets whole states instead.
	messageRuns = 32 << 10
	maxQueued   = 64 << 10
	// updateRuns is what an update counts as besides its acks.
	updateRuns = 128
	minBackoff = 50 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// acksMessage is the question opAcks.
type acksMessage struct {
	// Ledger is above the ids that the sender's consumers get, if it has had any.
	Ledger  int64    `json:"ledger,omitempty"`
	Updates []update `json:"updates,omitempty"`
}

type update struct {
	Name string `json:"name"`
	// Body is an encoded replica.Update.
	Body []byte `json:"body"`
}

// acksReply names the subscriptions whose updates were not taken.
type acksReply struct {
	// Incomplete need their whole state.
	Incomplete []string          `json:"incomplete,omitempty"`
	Refused    map[string]string `json:"refused,omitempty"`
}

// errRefused is wrapped if a cluster took all subscriptions but some.
var errRefused = errors.New("refuses subscription")

// outbox sends one topic's states to one cluster.
type outbox struct {
	f       *follower
	cluster string

	// sending is held for each delivery. ledger is the last that was announced.
	sending sync.Mutex
	ledger  int64

	mu sync.Mutex
	// sent has the header of each state that the cluster has, but for the queue. It
	// is nil until the two have agreed on their origins.
	sent         map[string]replica.Header
	queue        map[string][]replica.Update
	queued       int
	due, running bool
	// timer is set between a failure and the next attempt.
	timer   *time.Timer
	backoff time.Duration
	// warned says that a refusal is logged, and reminded that it will be tried again.
	warned, reminded bool
}

func (o *outbox) add(name string, news replica.Update) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sent == nil {
		return
	} else if o.queue == nil {
		o.queue = map[string][]replica.Update{}
	}
	o.queue[name] = append(o.queue[name], news)
	if o.queued += news.Acks.Len() + updateRuns; o.queued > maxQueued {
		for name := range o.queue {
			delete(o.sent, name)
		}
		o.queue, o.queued = nil, 0
	}
}

// forget has a subscription's whole state sent next.
func (o *outbox) forget(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.sent, name)
}

// behind reports whether the cluster may lack anything that was translated.
func (o *outbox) behind() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.sent == nil || o.running || o.timer != nil
}

// retry ends any wait after a failure, and with anew starts from the beginning.
func (o *outbox) retry(anew bool) {
	o.mu.Lock()
	waited := o.timer != nil
	if waited {
		o.timer.Stop()
	}
	if o.timer, o.backoff = nil, 0; anew {
		o.sent = nil
	}
	o.mu.Unlock()
	if waited || anew {
		o.poke()
	}
}

func (o *outbox) poke() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.due = true; !o.running && o.timer == nil {
		o.running = true
		go o.run()
	}
}

func (o *outbox) run() {
	for {
		o.mu.Lock()
		o.running, o.due = o.due && o.timer == nil, false
		more := o.running
		o.mu.Unlock()
		if !more {
			return
		}
		if !o.f.over() && o.f.outboxTo(o.cluster) == o {
			o.note(o.deliver(o.f.t.Context()))
		}
	}
}

// note follows the outcome of a delivery.
func (o *outbox) note(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		o.backoff, o.warned = 0, false
		return
	}
	o.backoff = min(max(2*o.backoff, minBackoff), maxBackoff)
	if errors.Is(err, errRefused) && !o.warned {
		o.warned = true
		o.f.s.o.Logger.Warn("a subscription cannot be replicated", "topic", o.f.t.Name(), "error", err)
	}
	again := func() {
		o.mu.Lock()
		o.timer = nil
		o.mu.Unlock()
		o.poke()
	}
	if !errors.Is(err, errRefused) {
		o.timer = time.AfterFunc(o.backoff, again)
	} else if !o.reminded {
		// The other subscriptions must not wait for that one.
		o.reminded = true
		time.AfterFunc(maxBackoff, func() {
			o.mu.Lock()
			o.reminded = false
			o.mu.Unlock()
			o.poke()
		})
	}
}

// deliver returns once the cluster has durably taken all that was translated.
func (o *outbox) deliver(ctx context.Context) (err error) {
	o.sending.Lock()
	defer o.sending.Unlock()
	if headers, _ := o.f.t.Subscriptions().Replicas(); len(headers) == 0 {
		return nil
	}
	window := o.f.s.window(o.cluster)
	if err := window.Acquire(ctx, 1); err != nil {
		return err
	}
	defer window.Release(1)
	for complete := false; !complete && err == nil; {
		complete, err = o.exchange(ctx)
	}
	if err != nil && !errors.Is(err, errRefused) {
		o.mu.Lock()
		o.sent, o.queue, o.queued = nil, nil, 0
		o.mu.Unlock()
	}
	return err
}

// exchange sends what is due, and reports whether the cluster asks for nothing more.
func (o *outbox) exchange(ctx context.Context) (complete bool, err error) {
	o.mu.Lock()
	agreed := o.sent != nil
	if !agreed {
		o.sent, o.ledger = map[string]replica.Header{}, 0
	}
	o.mu.Unlock()
	if !agreed {
		if err := o.f.checkOrigins(ctx, o.cluster); err != nil {
			return false, err
		}
	}
	messages, ledger := o.compose()
	complete = true
	for _, m := range messages {
		reply, failure := link.Ask[acksReply](ctx, o.f.s.links, o.cluster, link.OfTopic(o.f.t.Name()), opAcks, m)
		if failure != nil {
			return false, failure
		}
		for _, name := range reply.Incomplete {
			o.forget(name)
			complete = false
		}
		for name, reason := range reply.Refused {
			o.forget(name)
			err = fmt.Errorf("cluster %s %w %q: %s", o.cluster, errRefused, name, reason)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ledger = ledger
	return complete && o.sent != nil, err
}

// compose takes what is due, as messages.
func (o *outbox) compose() (messages []acksMessage, ledger int64) {
	set := o.f.t.Subscriptions()
	headers, used := set.Replicas()
	if used {
		ledger = o.f.s.highestLedger(o.f.t)
	}
	due := map[string][]replica.Update{}
	o.mu.Lock()
	if o.sent == nil {
		o.mu.Unlock()
		return nil, 0
	}
	for name, header := range headers {
		if sent, ok := o.sent[name]; !ok || sent != header {
			due[name], o.sent[name] = nil, header
		} else if news := o.queue[name]; news != nil {
			due[name] = news
		}
	}
	for name := range o.sent {
		if _, ok := headers[name]; !ok {
			delete(o.sent, name)
		}
	}
	o.queue, o.queued = nil, 0
	o.mu.Unlock()

	room := 0
	if ledger > o.ledger {
		messages, room = []acksMessage{{Ledger: ledger}}, messageRuns
	}
	for name, updates := range due {
		if updates == nil {
			set.ViewReplica(name, func(r *replica.State) {
				if !r.Active() {
					updates = append(updates, replica.Update{Header: r.Header})
				} else if r.Placed() {
					updates = append(updates, r.Snapshot())
				}
			})
		}
		for _, u := range updates {
			for _, piece := range u.Split(messageRuns) {
				if room <= 0 {
					messages, room = append(messages, acksMessage{}), messageRuns
				}
				m, body := &messages[len(messages)-1], piece.Encode()
				m.Updates, room = append(m.Updates, update{name, body}), room-updateRuns-len(body)/8
			}
		}
	}
	return messages, ledger
}
