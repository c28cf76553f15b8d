package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	retryPause = time.Second
	// A state is folded when it has foldHoles holes that its cursor lacks, which is
	// looked at every foldEvery rounds.
	foldHoles = 4096
	foldEvery = 128
)

// follower keeps one topic's replicated subscriptions and their states in step.
type follower struct {
	s *Service
	t *topic.Topic
	// expectant says that some acks are for entries that have yet to come.
	expectant atomic.Bool

	// work guards the fields up to mu.
	work       sync.Mutex
	translator translator
	// awaited has, by subscription, the sequences from which its state is yet to be
	// applied to its cursor. With nil starts, all of the state is.
	awaited map[string]replica.Starts
	rounds  int

	mu           sync.Mutex
	due, running bool
	// configured is the configuration that was last taken, if that still holds.
	configured string
	peers      []*outbox
}

// configuration sums up all that configure depends on.
func (f *follower) configuration() string {
	p := f.s.routesOf(f.t.Name())
	item, _ := f.s.numberings.Get(f.t.Name().Path())
	return fmt.Sprint(p.RoutesVersion, p.Primary, len(p.Routes), f.s.peersOf(f.t.Name()), item.Revision)
}

func (f *follower) reconfigureIfChanged() {
	now := f.configuration()
	f.mu.Lock()
	changed := f.configured != now
	f.mu.Unlock()
	if changed {
		f.reconfigure()
	}
}

func (f *follower) reconfigure() {
	f.mu.Lock()
	f.configured = ""
	f.mu.Unlock()
	f.poke()
}

// configure takes the routes, if they may have changed. The caller holds work.
func (f *follower) configure() {
	f.mu.Lock()
	if f.configured != "" {
		f.mu.Unlock()
		return
	}
	f.configured = f.configuration()
	clusters, before := f.s.peersOf(f.t.Name()), f.peers
	f.peers = nil
	for _, cluster := range clusters {
		if i := slices.IndexFunc(before, func(o *outbox) bool { return o.cluster == cluster }); i >= 0 {
			f.peers = append(f.peers, before[i])
		} else {
			f.peers = append(f.peers, &outbox{f: f, cluster: cluster})
		}
	}
	f.mu.Unlock()
	f.s.noteOwnRoutes(f.t.Name())
	set := f.t.Subscriptions()
	if f.awaited = nil; len(clusters) == 0 {
		set.Follow(nil, false)
		return
	}
	for _, name := range set.Follow(f.poke, f.s.routesOf(f.t.Name()).Primary != "") {
		f.await(name, nil)
	}
}

func (f *follower) outboxes() []*outbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.peers
}

func (f *follower) outboxTo(cluster string) *outbox {
	for _, o := range f.outboxes() {
		if o.cluster == cluster {
			return o
		}
	}
	return nil
}

func (f *follower) over() bool { return f.s.ctx.Err() != nil || f.t.Context().Err() != nil }

// poke makes sure that a round follows. It never blocks.
func (f *follower) poke() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.due = true; !f.running {
		f.running = true
		go f.run()
	}
}

func (f *follower) run() {
	for {
		f.mu.Lock()
		f.running, f.due = f.due, false
		more := f.running
		f.mu.Unlock()
		if !more {
			return
		}
		if f.over() || f.s.rounds.Acquire(f.s.ctx, 1) != nil {
			continue
		}
		err := f.round(f.t.Context())
		if f.s.rounds.Release(1); err != nil && !f.over() {
			f.s.o.Logger.Warn("cannot translate replicated acks, and will try again", "topic", f.t.Name(), "error", err)
			time.Sleep(retryPause)
			f.poke()
		}
	}
}

// working runs a job that may translate.
func (f *follower) working(job func() error) error {
	f.work.Lock()
	defer f.work.Unlock()
	f.configure()
	f.translator.look()
	defer f.translator.rest()
	return job()
}

// round passes new acks from the cursors to the states and the outboxes, and from
// the states to the entries that have come.
func (f *follower) round(ctx context.Context) error {
	return f.working(func() (err error) {
		set := f.t.Subscriptions()
		var all []subscription.Untranslated
		if f.rounds++; f.rounds%foldEvery == 0 && !slices.ContainsFunc(f.outboxes(), (*outbox).behind) {
			all = set.Foldable(foldHoles) // First, so that it passes no ack that is yet to be sent.
		}
		all = append(all, set.TakeAcks()...)
		f.translator.look() // Every entry that those acks name is readable now.
		for _, u := range all {
			if failure := f.share(ctx, u); failure != nil {
				set.Untaken(u)
				err = failure
			}
		}
		for name := range f.awaited {
			err = errors.Join(err, f.apply(ctx, name, nil))
		}
		f.settle()
		for _, o := range f.outboxes() {
			o.poke()
		}
		return err
	})
}

func (f *follower) share(ctx context.Context, u subscription.Untranslated) (err error) {
	var starts replica.Starts
	if u.Unplaced {
		if starts, err = f.translator.startsAt(ctx, u.Begin); err != nil {
			return err
		}
	}
	acks, err := f.translator.toOrigins(ctx, u.Acks)
	if err != nil {
		return err
	}
	if news := f.t.Subscriptions().Translated(u, starts, acks); len(news.Acks) > 0 {
		for _, o := range f.outboxes() {
			o.add(u.Name, news)
		}
	}
	return nil
}

func (f *follower) await(name string, from replica.Starts) {
	if f.awaited == nil {
		f.awaited = map[string]replica.Starts{}
	}
	f.awaited[name] = from
}

// settle notes whether new entries call for a round. The caller holds work.
func (f *follower) settle() {
	f.expectant.Store(len(f.awaited) > 0)
	if _, end := f.t.Bounds(); len(f.awaited) > 0 && end != f.translator.end {
		f.poke()
	}
}

// apply acks in a cursor the news of its state, and what was awaited and has come.
func (f *follower) apply(ctx context.Context, name string, news replica.Acks) error {
	set, t := f.t.Subscriptions(), &f.translator
	from, awaiting := f.awaited[name]
	var header replica.Header
	var active bool
	later, wanted := replica.Starts{}, replica.Acks{}
	set.ViewReplica(name, func(r *replica.State) {
		if header, active = r.Header, r.Active(); !awaiting {
			return
		} else if from == nil {
			wanted = r.Everything()
		}
		for origin, first := range from {
			next := max(first, t.origins[origin].Next)
			var more bool
			if wanted[origin], more = r.Between(origin, first, next); more {
				later[origin] = next
			}
		}
	})
	delete(f.awaited, name)
	floor, exists := set.Unacked(name, 1)
	if !exists {
		floor = t.end
	}
	var local []ackset.List
	for _, acks := range []replica.Acks{wanted, news} {
		if !active || len(acks) == 0 {
			continue
		}
		found, rest, err := t.toOffsets(ctx, acks, min(floor, t.end))
		if err != nil {
			f.await(name, nil)
			return err
		}
		for origin, first := range rest {
			if known, ok := later[origin]; !ok || first < known {
				later[origin] = first
			}
		}
		local = append(local, found)
	}
	if active {
		set.AckReplicated(name, header.Generation, f.expect(name, later), local...)
	}
	return nil
}

// expect notes the acks whose entries have yet to come, and returns the gate for them.
func (f *follower) expect(name string, later replica.Starts) (gate uint64) {
	routes := f.s.routesOf(f.t.Name())
	for origin := range later {
		// An edge hears of acks for every other edge's entries, and gets none of them.
		_, known := f.translator.origins[origin]
		if !known && origin.Cluster != f.s.cluster && !routes.Routed(origin.Cluster, f.s.cluster) {
			delete(later, origin)
		}
	}
	if len(later) == 0 {
		return subscription.NoGate
	}
	f.await(name, later)
	return f.translator.end
}
