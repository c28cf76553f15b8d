package sim

import (
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
)

const (
	// stormTime is how long faults keep coming.
	stormTime = 15 * time.Second
	// recoveryTime bounds the wait for a confirmation once no fault is left. It
	// allows for a clock that has jumped back.
	recoveryTime = 30 * time.Second
	// quietTime bounds the wait for an idle log's last timer.
	quietTime = 70 * time.Second
)

var shapes = []shape{
	{regions: "a", rule: log.Rule{Acks: 1, Regions: 1}, copies: 1},
	{regions: "aaa", rule: log.Rule{Acks: 1, Regions: 1}, copies: 2},
	{regions: "aa", rule: log.Rule{Acks: 2, Regions: 1}, copies: 2},
	{regions: "aaa", rule: log.Rule{Acks: 2, Regions: 1}, copies: 3},
	{regions: "aaaaa", rule: log.Rule{Acks: 2, Regions: 1}, copies: 3},
	{regions: "ab", rule: log.Rule{Acks: 2, Regions: 2}, copies: 2, fallback: log.Rule{Acks: 1, Regions: 1}},
	{regions: "aabb", rule: log.Rule{Acks: 2, Regions: 2}, copies: 4, fallback: log.Rule{Acks: 2, Regions: 1}},
	{regions: "aab", rule: log.Rule{Acks: 2, Regions: 2}, copies: 3},
	{regions: "abc", rule: log.Rule{Acks: 2, Regions: 2}, copies: 3},
	{regions: "aabbcc", rule: log.Rule{Acks: 2, Regions: 2}, copies: 3},
	{regions: "aabbc", rule: log.Rule{Acks: 3, Regions: 2}, copies: 5},
	{regions: "aabbcc", rule: log.Rule{Acks: 3, Regions: 3}, copies: 4},
}

// Result counts what a run got done.
type Result struct {
	Confirmed, Owners, Swaps int
}

// Run simulates one seed, and writes each step to trace unless that is nil. The
// error names the seed and the invariant that broke.
func Run(seed uint64, trace io.Writer) (result Result, err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("seed %d: %s", seed, p)
		default:
			err = fmt.Errorf("seed %d: panic: %v\n%s", seed, p, debug.Stack())
		}
	}()
	w := newWorld(seed, shapes[seed%uint64(len(shapes))], trace)
	w.segmentBytes = oneOf(&w.loop, []int64{100, 1000, 1 << 30})
	w.cacheBytes = oneOf(&w.loop, []int64{0, 2000, 1 << 30})
	w.jitter = oneOf(&w.loop, []time.Duration{time.Millisecond, 10 * time.Millisecond, 80 * time.Millisecond})
	w.watches = w.oneIn(2)
	for i := range 2 + w.IntN(3) {
		w.addBroker(fmt.Sprintf("broker%d", i), w.anyStore().region)
	}
	w.tracef("stores %s, %v of %d copies, segments of %d bytes, cache of %d", w.regions, w.rule, w.copies, w.segmentBytes, w.cacheBytes)
	w.storm()
	w.recovery()
	return Result{Confirmed: len(w.history), Owners: len(w.owners), Swaps: int(w.etcd.revision())}, nil
}

// storm runs traffic under a random subset of the faults, until the last has ended.
func (w *world) storm() {
	chosen := []func(*world){(*world).rivalClaim}
	for _, fault := range faults {
		if w.oneIn(2) {
			chosen = append(chosen, fault)
		}
	}
	w.repeat(oneOf(&w.loop, []time.Duration{400 * time.Millisecond, 1500 * time.Millisecond}), func() { oneOf(&w.loop, chosen)(w) })
	w.repeat(150*time.Millisecond, w.use)
	w.repeat(time.Second, w.repair)
	w.repeat(time.Second, func() { w.collect(w.anyStore(), w.etcd.heads[w.staleRevision()]) })
	w.repeat(500*time.Millisecond, func() {
		if w.current() == nil {
			w.claim(w.anyBroker())
		}
	})
	w.runFor(stormTime + longestFault + time.Second)
}

// repeat acts at random intervals while the storm lasts.
func (w *world) repeat(longestPause time.Duration, act func()) {
	w.after(w.upTo(longestPause), func() {
		if w.now < stormTime {
			act()
			w.repeat(longestPause, act)
		}
	})
}

func (w *world) staleRevision() int64 {
	if w.oneIn(4) {
		return max(w.etcd.revision()-w.Int64N(4), 0)
	}
	return w.etcd.revision()
}

func (w *world) claim(b *broker) {
	if b.running() && b.owner == nil {
		b.open(w.staleRevision())
	}
}

// current returns the live owner or claimant with the highest epoch, unless the
// head has passed it.
func (w *world) current() (latest *owner) {
	for _, b := range w.brokers {
		if o := b.owner; o != nil && o.epoch >= w.etcd.head().Epoch && (latest == nil || o.epoch > latest.epoch) {
			latest = o
		}
	}
	return latest
}

// use has every broker that believes it owns the log do something with it.
func (w *world) use() {
	for _, b := range w.brokers {
		o := b.owner
		if !b.running() || !o.writable() {
			continue
		}
		switch n := w.IntN(100); {
		case n < 60:
			for range 1 + w.IntN(3) {
				o.write()
			}
		case n < 80:
			q := log.Query{From: w.Uint64N(o.next.Position + 1), MaxBytes: w.IntN(200)}
			if w.oneIn(2) {
				q.From, q.ByOffset = w.Uint64N(o.next.Offset+1), true
			}
			o.read(q, true, func(int, error) {})
		case n < 85:
			w.tracef("%s seals", b.name)
			o.Seal()
		case n < 90:
			o.trim(w.Uint64N(o.confirmed.Position + 1))
		case n < 92:
			b.env.Cache.Expire()
		case n < 94:
			if o.releasing = o.Rest(""); o.releasing {
				w.tracef("%s rests", b.name)
				b.After(w.upTo(time.Second), func() { w.claim(b) })
			}
		case n < 98:
			if e := o.Extent(); e.Confirmed != o.confirmed || e.Start > w.edgeAt(w.expendable).Offset {
				w.failf("the extent is %+v with %+v confirmed", e, o.confirmed)
			}
		case n < 99:
			w.tracef("%s releases", b.name)
			o.releasing = true
			o.Release(w.anyBroker().name)
		default:
			o.Close(log.ErrClosed)
		}
	}
}

// recovery requires progress from whoever has the log, and then from a successor.
func (w *world) recovery() {
	w.tracef("no fault is left")
	for range 2 {
		o := w.awaitOwner()
		o.write()
		if !w.runUntil(recoveryTime, o.settled) {
			w.failf("%s does not confirm: %v (closed: %v)", o.broker.name, o.Stall().Reason, o.closed)
		}
		if !w.runUntil(quietTime, func() bool { return len(w.events) == 0 }) {
			w.failf("the idle log is still busy, at revision %d", w.etcd.revision())
		}
		open := w.etcd.head().Open
		if stall := o.Stall(); stall.Reason != nil || !w.Suits(open) || o.confirmed.Position != uint64(len(w.history)) {
			w.failf("the log came to rest at %d of %d on segment %s, stalled by %v", o.confirmed.Position, len(w.history), describe(open), stall.Reason)
		}
		o.readBack()
		w.restart(o.broker)
	}
}

// awaitOwner waits for a ready owner that nobody competes with, and starts a
// claim only when none is under way.
func (w *world) awaitOwner() *owner {
	for deadline := w.now + recoveryTime; w.now < deadline; w.runFor(time.Second) {
		claims := 0
		for _, b := range w.brokers {
			if b.observe(w.etcd.head()); b.owner != nil {
				claims++
			}
		}
		if o := w.current(); claims == 0 {
			w.anyBroker().open(w.etcd.revision())
		} else if claims == 1 && o.writable() {
			return o
		}
	}
	var stall log.Stall
	if o := w.current(); o != nil {
		stall = o.Stall()
	}
	w.failf("no broker manages to take over: %v", stall.Reason)
	return nil
}
