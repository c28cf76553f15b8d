package topic

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// adoptDelay leaves the first moments after a start or a failure to the
	// topics that clients are waiting for.
	adoptDelay       = 3 * time.Second
	adoptEvery       = time.Minute
	adoptConcurrency = 64
	adoptTimeout     = 30 * time.Second

	// A look at very many topics takes seconds. The next follows after so many times
	// its length: when something has changed, when a resting topic is due, and anyway.
	changedRatio, dueRatio, routineRatio = 4, 20, 100
	// misplacedFor is how long resting topics put up with a broker or a store that is
	// wrong for them. The restart of a node should not wake them all.
	misplacedFor = time.Minute
	// maxUnsettled is how many idle topics may wait to move, or for their policies to
	// finish, before no more are loaded.
	maxUnsettled = 16_000
)

// dormitory is what a broker keeps of all its resting topics together.
type dormitory struct {
	keepLoaded int
	// unsettled counts the idle topics that could not rest yet.
	unsettled atomic.Int64
	// cutoff is that of the last sweep on a full disk, in Unix seconds.
	cutoff atomic.Int64

	// mu is taken inside every other lock.
	mu sync.Mutex
	// census is that of the last look, kept up since.
	census
	// arrivals has the topics that went to rest since the last look began.
	arrivals census
	toSeal   map[segment.LogID]bool
	// misplacedSince is when looks began to find misplaced topics.
	misplacedSince time.Time
}

// census sums up notes.
type census struct {
	held map[*totals]holdings
	// due and spare are the earliest.
	due, spare int64
}

func (c *census) count(namespace *totals, n *note, sign int64) {
	h := c.held[namespace]
	h.add(n.holdings, sign)
	put(&c.held, namespace, h)
	c.due, c.spare = earlier(c.due, n.due), earlier(c.spare, n.spare)
}

func (d *dormitory) enter(namespace *totals, n *note) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.count(namespace, n, 1)
	d.arrivals.count(namespace, n, 1)
}

func (b *Broker) noteWaking(name names.Topic, head log.Head) {
	if head.Rest == nil || head.Owner != b.env.Node {
		return
	}
	if n, ok := readNote(head.Rest.Note); ok {
		namespace := b.ledger.of(name.Namespace())
		b.dormitory.mu.Lock()
		defer b.dormitory.mu.Unlock()
		b.dormitory.count(namespace, &n, -1)
	}
}

func (d *dormitory) gauges() map[*totals]holdings {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.held)
}

func (d *dormitory) wantSealed(id segment.LogID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	put(&d.toSeal, id, true)
}

func (d *dormitory) isDue(now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.due != 0 && d.due <= now.Unix()
}

// squeezeResting has the topics woken that a sweep's cutoff would free something
// of, and returns the time of the oldest entries that resting topics can spare.
func (b *Broker) squeezeResting(cutoff time.Time) time.Time {
	d := &b.dormitory
	d.cutoff.Store(cutoff.Unix())
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.spare == 0 {
		return time.Time{}
	} else if d.spare <= cutoff.Unix() {
		b.wake()
	}
	return time.Unix(d.spare, 0)
}

func (b *Broker) squeezes(n *note, placement Placement) bool {
	return n.spare != 0 && n.spare <= b.dormitory.cutoff.Load() && placement.Full()
}

// wellPlaced reports whether a topic may stay with this broker and its open segment.
func (b *Broker) wellPlaced(name names.Topic, open *log.Segment) bool {
	return b.cluster.MayOwn(name) && b.cluster.Placement(name).Suits(open)
}

// adopt loads the topics that are this broker's and that no client has asked
// for. Only a loaded topic frees space, or moves off a lost store.
func (b *Broker) adopt(ctx context.Context) {
	ticker := time.NewTicker(roundEvery)
	defer ticker.Stop()
	var took time.Duration
	for ended := time.Now(); ; ended = time.Now() {
		var changed time.Time
		if took == 0 {
			changed = ended
		}
		for ready := false; !ready; {
			select {
			case <-ctx.Done():
				return
			case <-b.changed:
				changed = cmp.Or(changed, time.Now())
			case <-ticker.C:
			}
			since := time.Since(ended)
			ready = !changed.IsZero() && time.Since(changed) >= adoptDelay && since >= changedRatio*took ||
				b.dormitory.isDue(time.Now()) && since >= dueRatio*took || since >= max(adoptEvery, routineRatio*took)
		}
		took = b.adoptDue(ctx)
	}
}

// look is one pass over all topics.
type look struct {
	*Broker
	now            time.Time
	policies       fingerprints
	toSeal         map[segment.LogID]bool
	misplacedSince time.Time
	found          census
	// misplaced says that some resting topic was.
	misplaced bool
}

// adoptDue returns how long it looked, without the waits for topics to load.
func (b *Broker) adoptDue(ctx context.Context) time.Duration {
	d, l := &b.dormitory, look{Broker: b, now: time.Now(), policies: fingerprints{}}
	d.mu.Lock()
	l.toSeal, d.toSeal, d.arrivals = d.toSeal, nil, census{}
	l.misplacedSince = d.misplacedSince
	d.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(adoptConcurrency)
	var waited time.Duration
	complete := true
	for id, name := range b.catalog.EachLog() {
		if complete = ctx.Err() == nil; !complete {
			break
		} else if !l.wants(id, name) {
			continue
		}
		began := time.Now()
		if complete = b.catalog.Logs().Available() && d.unsettled.Load() < maxUnsettled; !complete {
			break
		}
		seal := l.toSeal[id]
		delete(l.toSeal, id)
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
			defer cancel()
			t, err := b.Open(ctx, name, false)
			if seal && err == nil {
				t.log.Seal()
			} else if seal {
				d.wantSealed(id)
			}
			return err
		})
		waited += time.Since(began)
	}
	took := time.Since(l.now) - waited
	if err := group.Wait(); err != nil || !complete {
		b.logger.Debug("could not load every idle topic", "error", err)
		b.wake()
	}
	if complete {
		l.conclude()
	} else {
		for id := range l.toSeal {
			d.wantSealed(id)
		}
	}
	return max(took, 1)
}

// wants reports whether a topic is to be loaded here, and counts it if it is to go on resting.
func (l *look) wants(id segment.LogID, name names.Topic) bool {
	if l.topic(id) != nil {
		return false
	}
	head, revision := l.catalog.Logs().Head(id)
	switch {
	case !l.ownsBy(name, head):
		return false
	case revision == 0:
		// One that was never used has nothing to look after, unless that is a reason to delete it.
		return l.catalog.PolicyOf(name).Inactive.Delete
	case head.Rest == nil:
		return true
	}
	n, readable := readNote(head.Rest.Note)
	if !readable || n.policies != l.policies.of(l.Broker, l.catalog.PolicyOf(name)) || n.due != 0 && n.due <= l.now.Unix() ||
		l.toSeal[id] || l.watched(name) || l.cluster.AnyFull() && l.squeezes(&n, l.cluster.Placement(name)) {
		return true
	}
	if head.Owner != l.env.Node || !l.wellPlaced(name, head.Open) {
		l.misplaced = true
		if since := l.misplacedSince; !since.IsZero() && l.now.Sub(since) >= misplacedFor {
			return true
		}
	}
	if head.Owner != l.env.Node {
		n.holdings = holdings{}
	}
	l.found.count(l.ledger.of(name.Namespace()), &n, 1)
	return false
}

// conclude replaces the census. A topic that went to rest or woke during the look
// may be miscounted until the next, but is not overlooked when it is due.
func (l *look) conclude() {
	d := &l.dormitory
	d.mu.Lock()
	defer d.mu.Unlock()
	if !l.misplaced {
		d.misplacedSince = time.Time{}
	} else {
		d.misplacedSince = cmp.Or(d.misplacedSince, l.now)
		l.found.due = earlier(l.found.due, d.misplacedSince.Add(misplacedFor).Unix()+1)
	}
	d.census = census{l.found.held, earlier(l.found.due, d.arrivals.due), earlier(l.found.spare, d.arrivals.spare)}
}
