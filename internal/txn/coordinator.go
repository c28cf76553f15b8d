package txn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// maxUnconfirmed bounds the requests that wait for one journal.
	maxUnconfirmed = 4096
	// parallelParticipants is how many one transaction speaks to at a time.
	parallelParticipants = 256
	// finishPatience is how long the answer to an end waits for the participants,
	// so that the client finds its effects. The decision stands either way.
	finishPatience = 10 * time.Second
	// reloadPause follows a replay that failed.
	reloadPause = 5 * time.Second
)

// coordinator runs a machine for as long as this broker has its journal.
type coordinator struct {
	service *Service
	index   int
	// ctx ends when the journal's topic is closed.
	ctx context.Context
	// ready is closed once the journal is replayed, which took from loading to loaded.
	ready           chan struct{}
	loading, loaded time.Time
	// unconfirmed has an element for each request's entry that is on its way.
	unconfirmed chan struct{}

	mu      sync.Mutex
	journal journal
	machine *machine
	chores  map[entry.Txn]*chore
}

// chore is what an unfinished transaction waits for: its timeout, and once it is
// decided its participants, after whom finished is closed.
type chore struct {
	timeout  *time.Timer
	finished chan struct{}
}

func newCoordinator(s *Service, t *topic.Topic) *coordinator {
	_, index := t.Name().SplitPartition()
	return &coordinator{
		service: s, index: index, ctx: t.Context(), ready: make(chan struct{}), loading: time.Now(),
		unconfirmed: make(chan struct{}, maxUnconfirmed), chores: map[entry.Txn]*chore{},
		journal: journal{topic: t, seal: func() { s.options.Broker.Seal(t.Origin().Log) }},
	}
}

// load replays the journal, and takes up the transactions in it.
func (c *coordinator) load() {
	for {
		c.machine = newMachine(c.index, usualLimits)
		err := c.journal.load(c.machine)
		if err == nil {
			break
		} else if c.ctx.Err() == nil && !errors.Is(err, topic.ErrClosed) {
			c.service.options.Logger.Error("a transaction coordinator cannot read its journal", "coordinator", c.index, "error", err)
		}
		if !alarm.Sleep(c.ctx, reloadPause) {
			return
		}
	}
	replayed := &write{done: make(chan struct{})}
	close(replayed.done)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range c.machine.live {
		c.attend(u, replayed)
	}
	c.loaded = time.Now()
	close(c.ready)
	context.AfterFunc(c.ctx, c.stopTimeouts)
}

func (c *coordinator) stopTimeouts() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.chores {
		ch.timeout.Stop()
	}
}

// change runs a step of the machine, and starts to write what it did. The step
// returns the transaction that it touched, if that is unfinished.
func (c *coordinator) change(ctx context.Context, step func(m *machine, now int64) *unfinished) (*write, error) {
	select {
	case c.unconfirmed <- struct{}{}:
	case <-ctx.Done():
		return nil, fmt.Errorf("transaction coordinator %d is waiting for its stores: %w", c.index, ctx.Err())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	u := step(c.machine, time.Now().UnixMilli())
	w := c.journal.append(c.machine, func() { <-c.unconfirmed })
	if u != nil {
		c.attend(u, w)
	}
	return w, nil
}

// decide is change that waits for the write.
func (c *coordinator) decide(ctx context.Context, step func(m *machine, now int64) *unfinished) error {
	w, err := c.change(ctx, step)
	if err != nil {
		return err
	}
	return w.wait(ctx)
}

// attend starts what a transaction needs next. Its state is durable once w is.
func (c *coordinator) attend(u *unfinished, w *write) {
	ch := c.chores[u.id]
	if ch == nil {
		ch = &chore{timeout: time.AfterFunc(u.timeLeft(time.Now().UnixMilli()), func() { c.expire(u.id) })}
		c.chores[u.id] = ch
	}
	if u.status != Open && ch.finished == nil {
		ch.timeout.Stop()
		ch.finished = make(chan struct{})
		go c.announce(decision{ID: u.id, Commit: u.status.Commits()}, u.logs(), w)
	}
}

func (c *coordinator) expire(id entry.Txn) {
	// It fails only if the journal is lost, and then the next owner does the same.
	_, _ = c.change(c.ctx, func(m *machine, _ int64) *unfinished {
		m.expire(id)
		_, u := m.find(id)
		return u
	})
}

// announce tells the participants of a decision once it is durable, for as long as
// that takes.
func (c *coordinator) announce(d decision, logs []names.Topic, decided *write) {
	if decided.wait(c.ctx) != nil || each(logs, func(log names.Topic) error { return c.service.tell(c.ctx, log, d) }) != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// This goes out with the next entry. Without it a new owner only tells them again.
	c.machine.finish(d.ID)
	close(c.chores[d.ID].finished)
	delete(c.chores, d.ID)
}

// each does something for all the items, many at a time.
func each[T any](items []T, do func(T) error) error {
	if len(items) == 1 {
		return do(items[0])
	}
	var group errgroup.Group
	group.SetLimit(parallelParticipants)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

type beginning struct {
	Asked   uint64        `json:"asked"`
	Role    string        `json:"role,omitempty"`
	Timeout time.Duration `json:"timeout"`
}

func (c *coordinator) begin(ctx context.Context, b beginning) (id entry.Txn, refusal error) {
	if err := c.decide(ctx, func(m *machine, now int64) (u *unfinished) {
		if u, refusal = m.begin(b.Asked, b.Role, now, b.Timeout); u != nil {
			id = u.id
		}
		return u
	}); err != nil {
		return entry.Txn{}, err
	}
	return id, refusal
}

type addition struct {
	caller
	ID           entry.Txn     `json:"id"`
	Participants []Participant `json:"participants"`
}

// add opens the transaction in the topics while its own entry is being confirmed.
// Should that entry be lost, the client is not answered and sends nothing.
func (c *coordinator) add(ctx context.Context, a addition) (none, error) {
	var refusal error
	j := joining{ID: a.ID}
	w, err := c.change(ctx, func(m *machine, now int64) (u *unfinished) {
		if u, refusal = m.add(a.ID, a.caller, now, a.Participants); u != nil {
			j.Deadline = u.deadline
		}
		return u
	})
	if err != nil {
		return none{}, err
	}
	if refusal == nil {
		refusal = each(a.Participants, func(p Participant) (err error) {
			if p.Subscription == "" {
				_, err = c.service.join.ask(ctx, p.Log, j)
			}
			return err
		})
	}
	if err := w.wait(ctx); err != nil {
		return none{}, err
	}
	return none{}, refusal
}

type ending struct {
	caller
	decision
}

func (c *coordinator) end(ctx context.Context, e ending) (none, error) {
	var refusal error
	if err := c.decide(ctx, func(m *machine, now int64) (u *unfinished) {
		u, refusal = m.end(e.ID, e.caller, now, e.Commit)
		return u
	}); err != nil {
		return none{}, err
	}
	c.mu.Lock()
	ch := c.chores[e.ID]
	c.mu.Unlock()
	if refusal != nil || ch == nil {
		return none{}, refusal
	}
	patience := time.NewTimer(finishPatience)
	defer patience.Stop()
	select {
	case <-ch.finished:
	case <-patience.C:
	case <-ctx.Done():
	case <-c.ctx.Done():
		return none{}, topic.ErrClosed // The next owner finishes it, and says when.
	}
	return none{}, nil
}

// statuses says how far transactions have got. Only an answer that ends one needs a
// confirmed entry behind it.
func (c *coordinator) statuses(ctx context.Context, ids []entry.Txn) ([]Status, error) {
	statuses, allOpen := make([]Status, len(ids)), true
	c.mu.Lock()
	for i, id := range ids {
		statuses[i], _ = c.machine.find(id)
		allOpen = allOpen && statuses[i] == Open
	}
	c.mu.Unlock()
	if allOpen {
		return statuses, nil
	}
	return statuses, c.decide(ctx, func(*machine, int64) *unfinished { return nil })
}
