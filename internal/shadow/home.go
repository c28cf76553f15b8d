package shadow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// sendDelay is how long acks gather before they go to the owner, and
	// reportEvery how often stats go with them.
	sendDelay   = 50 * time.Millisecond
	reportEvery = time.Second
	// returnTimeout is how long a home that must end tries to deliver its acks.
	returnTimeout = 3 * time.Second
	// lingerFor is how long a home outlives its last consumer, unless one elsewhere
	// wants the subscription. A consumer that restarts finds its redelivery counts.
	lingerFor = 15 * time.Second
	// outsideMemory covers the moments between the ends of two lines that the same
	// fault has cut.
	outsideMemory = 3 * time.Second
)

// home dispatches one subscription on a shadow, under a loan from the owner. It
// is the subscription.Host of its set.
type home struct {
	*shadow
	name string
	// set is nil until the loan is granted. ready is closed then, or when the home
	// has gone without one.
	set   atomic.Pointer[subscription.Set]
	ready chan struct{}
	// life ends when the home has gone.
	life    context.Context
	endLife context.CancelFunc

	mu sync.Mutex
	// line is nil while the home looks for the owner again.
	line *relay.Line
	// attaching counts consumers on their way in, and ending refuses more.
	attaching int
	ending    bool
	// unsynced wait for a line to ask on.
	unsynced  []unasked
	sendArmed bool
	// reported are the stats that were last sent on this line, and lastReport when
	// they were last looked at.
	reported   []byte
	lastReport time.Time
	// outsideLeft is when a consumer in another region last went.
	outsideLeft time.Time
	linger      *time.Timer
}

type unasked struct {
	operation string
	question  any
	done      func(error)
}

func newHome(s *shadow, name string) *home {
	h := &home{shadow: s, name: name, ready: make(chan struct{})}
	h.life, h.endLife = context.WithCancel(context.Background())
	return h
}

// borrow asks the owner for the subscription.
func (h *home) borrow(ctx context.Context, o subscription.Options) error {
	defer close(h.ready)
	var granted grant
	line, err := atOwner(ctx, h.shadow, func(owner *netmap.Node) (*relay.Line, error) {
		return h.ask(ctx, owner, borrowHello{Ref: h.ref, Options: o}, &granted)
	})
	var set *subscription.Set
	if err == nil {
		h.follow().Reach(granted.End)
		if set, err = h.readers.Borrow(h, granted.Cursor); err != nil {
			line.Close()
		}
	}
	if err != nil {
		h.vanish(err)
		return err
	}
	h.set.Store(set)
	h.use(line)
	return nil
}

func (h *home) ask(ctx context.Context, owner *netmap.Node, hello borrowHello, granted *grant) (*relay.Line, error) {
	line, err := relay.Dial(ctx, h.router.options.Nodes, owner, borrowService, hello, granted)
	if err == nil && granted.Home != "" {
		line.Close()
		return nil, &subscription.ElsewhereError{Home: granted.Home}
	}
	return line, err
}

// use makes a line the home's way to the owner.
func (h *home) use(line *relay.Line) {
	context.AfterFunc(h.life, line.Part)
	h.mu.Lock()
	unsynced := h.unsynced
	h.line, h.unsynced, h.reported, h.lastReport = line, nil, nil, time.Time{}
	h.mu.Unlock()
	line.Handle(relay.Handler{Message: h.learn, Ended: h.lost})
	h.Changed()
	for _, u := range unsynced {
		h.confirm(u.operation, u.question, u.done)
	}
}

func (h *home) learn(kind relay.Kind, d *varint.Decoder) error {
	if kind != kindChanges {
		return varint.ErrMalformed
	}
	return h.set.Load().Learn(d.Rest)
}

// lost handles the end of the loan.
func (h *home) lost(reason error) {
	h.mu.Lock()
	h.line = nil
	stats, _ := h.stats(h.name)
	shared := hasConsumerOutside(stats, h.router.here) || time.Since(h.outsideLeft) < outsideMemory
	h.mu.Unlock()
	if !errors.Is(reason, topic.ErrClosed) || h.life.Err() != nil {
		h.vanish(reason)
		return
	}
	// Consumers in other regions will get a new home, and this one must not go on
	// beside it. Its acks are still offered.
	if shared {
		h.stopDispatch(reason)
	}
	go h.resume()
}

// resume offers the home's acks to whoever owns the topic now. Its consumers stay
// if nobody else has used the subscription meanwhile.
func (h *home) resume() {
	var granted grant
	var held []byte
	line, err := persist(h.life, func() bool { return false }, func() (*relay.Line, error) {
		owner, err := h.owner(h.life, false)
		if err != nil {
			return nil, errors.Join(topic.ErrClosed, err)
		}
		held = h.set.Load().AppendCheckpoint(nil)
		o := subscription.Options{Subscription: h.name, MustExist: true}
		return h.ask(h.life, owner, borrowHello{Ref: h.ref, Options: o, Held: held}, &granted)
	})
	if err != nil {
		h.vanish(topic.ErrClosed)
		return
	}
	if !subscription.SameCursor(granted.Cursor, held) {
		// The owner took the acks that were still valid. Later ones may not be.
		line.Close()
		h.vanish(topic.ErrClosed)
		return
	}
	h.use(line)
	h.returnIfUnused()
}

// Policy implements subscription.Host.
func (h *home) Policy() *policy.Effective { return h.shadow.Policy() }

// Changed implements subscription.Host.
func (h *home) Changed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sendArmed {
		return
	}
	h.sendArmed = true
	time.AfterFunc(sendDelay, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.sendArmed = false
		h.send()
	})
}

// send passes new acks to the owner. Without a line they stay in the set, whose
// whole state opens the next one. The caller holds mu.
func (h *home) send() {
	if h.line == nil {
		return
	}
	if message := h.set.Load().AppendChanges(relay.Start(kindAcks, 64)); len(message) > 1 {
		h.line.Send(message)
	}
	if time.Since(h.lastReport) >= reportEvery {
		stats, _ := h.stats(h.name)
		stats.LastActive = time.Time{} // The owner knows better, and it would always differ.
		if body, err := json.Marshal(stats); err == nil && !bytes.Equal(body, h.reported) {
			h.reported = body
			h.line.Send(append(relay.Start(kindReport, len(body)), body...))
		}
		h.lastReport = time.Now()
	}
}

// report keeps the owner's stats current while nothing is acked.
func (h *home) report() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.send()
}

// Sync implements subscription.Host. It waits out a change of owner.
func (h *home) Sync(done func(error)) { h.confirm(askSync, nil, done) }

// vouch shows that the loan stands, that its lender still owns the topic, and that
// the topic has room for a consumer that has just attached. A home that has gone
// gives topic.ErrClosed, whatever ended it.
func (h *home) vouch(replicated bool, done func(error)) {
	h.mu.Lock()
	h.lastReport = time.Time{}
	h.mu.Unlock()
	h.confirm(askVouch, replicated, func(err error) {
		if err != nil && !errors.Is(err, subscription.ErrConsumerBusy) {
			err = topic.ErrClosed
		}
		done(err)
	})
}

// confirm sends the acks so far, and puts a question that waits for the log. It
// asks again if the answer is lost.
func (h *home) confirm(operation string, question any, done func(error)) {
	h.mu.Lock()
	line, gone := h.line, h.life.Err() != nil
	if h.send(); line == nil && !gone {
		h.unsynced = append(h.unsynced, unasked{operation, question, done})
	}
	h.mu.Unlock()
	if gone {
		done(topic.ErrClosed)
	} else if line != nil {
		line.AskThen(operation, question, func(_ []byte, err error) {
			if !errors.Is(err, topic.ErrClosed) {
				done(err)
				return
			}
			if a, ok := question.(subscription.TxnAck); ok {
				a.Repeated = true
				question = a
			}
			time.AfterFunc(retryPause, func() { h.confirm(operation, question, done) })
		})
	}
}

// attach adds a consumer, of this broker or relayed.
func (h *home) attach(ctx context.Context, o subscription.Options, sink subscription.Sink) (relay.Consumer, error) {
	defer h.returnIfUnused()
	select {
	case <-h.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	h.mu.Lock()
	ending := h.ending
	h.attaching++
	h.mu.Unlock()
	c, err := attached{}, topic.ErrClosed
	if !ending {
		c, err = attachVouched(ctx, h.set.Load(), func(done func(error)) { h.vouch(o.Replicated, done) }, o, sink)
	}
	h.mu.Lock()
	h.attaching--
	h.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return &homeConsumer{reader: reader{c, h.shadow}, home: h, sink: sink, outside: o.Region != h.router.here}, nil
}

// attachRelayed is attach, except that a home with no consumers makes way.
func (h *home) attachRelayed(ctx context.Context, o subscription.Options, sink subscription.Sink) (relay.Consumer, error) {
	if h.endIfUnused() {
		return nil, topic.ErrClosed
	}
	return h.attach(ctx, o, sink)
}

// returnIfUnused tells the owner who the consumers are. If there are none, the
// home ends after a while, or at once if it can have no more.
func (h *home) returnIfUnused() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastReport = time.Time{}
	if h.send(); h.linger != nil {
		h.linger.Stop()
	}
	wait := lingerFor
	if h.ending {
		wait = 0
	}
	h.linger = time.AfterFunc(wait, func() { h.endIfUnused() })
}

// endIfUnused starts to end a home that has no consumers, if it has a line to
// return its acks on.
func (h *home) endIfUnused() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.line == nil || h.attaching > 0 || h.set.Load().Consumers() > 0 {
		return false
	}
	h.ending = true
	go h.end(topic.ErrClosed, "")
	return true
}

func (h *home) stopDispatch(reason error) {
	h.mu.Lock()
	h.ending = true
	h.mu.Unlock()
	if set := h.set.Load(); set != nil {
		set.Close(reason)
	}
}

// end gives the subscription back with all its acks, for a broker of a region to
// have next if one is named. The consumers go only once the owner has what they
// acked, or they would get it again wherever they attach.
func (h *home) end(reason error, next string) {
	ctx, cancel := context.WithTimeout(h.life, returnTimeout)
	defer cancel()
	defer h.vanish(reason)
	select {
	case <-h.ready:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		h.mu.Lock()
		line := h.line
		h.mu.Unlock()
		if line != nil {
			// The loan keeps them waiting until the owner has it back.
			h.stopDispatch(reason)
			h.mu.Lock()
			h.send()
			h.mu.Unlock()
			if line.Ask(ctx, askReturn, next, nil) == nil {
				return
			}
		}
		alarm.Sleep(ctx, retryPause)
	}
}

// vanish ends the home at once.
func (h *home) vanish(reason error) {
	h.stopDispatch(reason)
	h.shadow.mu.Lock()
	if h.homes[h.name] == h {
		h.setHome(h.name, nil)
	}
	h.shadow.mu.Unlock()
	h.mu.Lock()
	unsynced := h.unsynced
	h.unsynced = nil
	h.endLife()
	h.mu.Unlock()
	for _, u := range unsynced {
		u.done(cmp.Or(reason, topic.ErrClosed))
	}
}

func (h *home) stats(name string) (subscription.Stats, bool) { return statsOf(h.set.Load(), name) }

func (h *home) handOver(_, region string) { go h.end(errHomeMoved, region) }

// askOwner puts a question once, as soon as the home has a line.
func (h *home) askOwner(ctx context.Context, operation string, question any) error {
	line, err := persist(ctx, func() bool { return h.life.Err() != nil }, func() (*relay.Line, error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.line == nil || h.ending {
			return nil, topic.ErrClosed
		}
		return h.line, nil
	})
	if err != nil {
		return err
	}
	return line.Ask(ctx, operation, question, nil)
}
