package topic

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	roundEvery = time.Second
	// A round checks the topics that have grown and so many others, in turn.
	roundTopics = 5000
	// roundSeals bounds the writes to etcd that retention causes in one round.
	roundSeals       = 1024
	checkConcurrency = 64
	checkTimeout     = 10 * time.Second
)

// upkeep is what a topic keeps for its policies and rates.
type upkeep struct {
	// listed and hurried say which of the broker's rounds has the topic, and checking
	// that a check is running.
	listed, hurried, checking atomic.Bool
	// overQuota is why producers are refused, or nil.
	overQuota atomic.Pointer[error]
	// sealed is when retention last ended a segment, and active when the topic was
	// last seen in use, in Unix milliseconds. traffic is the topic's count as of then.
	sealed, active atomic.Int64
	traffic        atomic.Uint64
	// idleSince is when the broker found the topic idle, in Unix milliseconds, or 0,
	// and idleTraffic the topic's count as of then.
	idleSince   atomic.Int64
	idleTraffic atomic.Uint64
	meter       meter
	sizeBound   atomic.Pointer[sizeBound]

	// mu is taken inside every other lock.
	mu      sync.Mutex
	limiter policy.Limiter
	// oldest and newest are the ends of the backlog, as last looked up.
	oldest, newest place
	links          map[string]*linkCounts
}

// governed reports whether a policy has to be checked from time to time. Other
// topics cost the rounds nothing.
func (t *Topic) governed() bool {
	p := t.Policy()
	timed := p.Retention.Explicit || p.TTL > 0 || p.SubscriptionExpiry > 0 || p.Inactive.Delete ||
		p.CompactionThreshold > 0 || p.Cold.To != ""
	return (timed || p.SizeQuota.Limit > 0 || p.AgeQuota.Limit > 0) && !t.IsJournal()
}

// rounds decides which topics have their policies checked, and when.
type rounds struct {
	policiesChanged atomic.Bool
	// seals is what is left of this round's allowance.
	seals atomic.Int64

	mu sync.Mutex
	// hurried are the governed topics that were loaded or have grown since the last round.
	hurried []*Topic

	// listed are all governed topics. It belongs to Broker.govern.
	listed fifo.Queue[*Topic]
}

func (r *rounds) hurry(t *Topic) {
	if t.upkeep.hurried.Load() || !t.governed() || t.upkeep.hurried.Swap(true) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hurried = append(r.hurried, t)
}

func (r *rounds) list(t *Topic) {
	if !t.upkeep.listed.Load() && t.governed() {
		t.upkeep.listed.Store(true)
		r.listed.Push(t)
	}
}

// next returns the topics of one round. Some may come twice.
func (r *rounds) next() []*Topic {
	r.seals.Store(roundSeals)
	r.mu.Lock()
	due := r.hurried
	r.hurried = nil
	r.mu.Unlock()
	for range min(r.listed.Len(), roundTopics) {
		t := r.listed.Pop()
		if t.upkeep.listed.Store(false); !t.upkeep.hurried.Load() {
			due = append(due, t)
		} else if !t.Closed() {
			r.list(t)
		}
	}
	for _, t := range due {
		if t.upkeep.hurried.Store(false); !t.Closed() {
			r.list(t)
		}
	}
	r.listed.Trim()
	return due
}

// govern makes the policies of the broker's topics act.
func (b *Broker) govern(ctx context.Context) {
	ticker := time.NewTicker(roundEvery)
	defer ticker.Stop()
	// A round does not wait for the checks of the one before, which may be slow.
	var checks errgroup.Group
	checks.SetLimit(checkConcurrency)
	for {
		select {
		case <-ctx.Done():
			_ = checks.Wait() // They return no errors.
			return
		case <-ticker.C:
		}
		if b.rounds.policiesChanged.Swap(false) {
			for _, t := range b.all() {
				b.rounds.list(t)
			}
		}
		for _, t := range b.rounds.next() {
			if !t.is(serving) || t.log.Stall().Reason != nil || t.upkeep.checking.Swap(true) {
				continue
			}
			checks.Go(func() error {
				defer t.upkeep.checking.Store(false)
				ctx, cancel := context.WithTimeout(ctx, checkTimeout)
				defer cancel()
				if err := t.enforce(ctx, time.Now()); err != nil {
					b.logger.Debug("a topic's policies will be applied in a later round", "topic", t.name, "error", err)
				}
				return nil
			})
		}
	}
}
