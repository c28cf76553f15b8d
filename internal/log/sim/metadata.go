package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

var (
	errConflict = errors.New("the head has changed")
	errAway     = errors.New("the metadata store is away")
)

// etcd is the model of the metadata store. While it is frozen or cut off, swaps
// wait, and land later even if their broker has died.
type etcd struct {
	process
	// heads holds the head at every revision.
	heads  []log.Head
	sealed []log.Segment
	// unnoticedUntil is when brokers find out that it is frozen.
	unnoticedUntil time.Duration
	proposals      int
}

func (e *etcd) revision() int64 { return int64(len(e.heads) - 1) }

func (e *etcd) head() log.Head { return e.heads[e.revision()] }

func short(id segment.ID) string { return fmt.Sprintf("%d.%d", id.Epoch, id.Counter) }

func describe(s *log.Segment) string {
	if s == nil {
		return "none"
	}
	return fmt.Sprintf("%s [%d,%d) on %v", short(s.ID), s.First, s.End.Position, s.Ensemble)
}

func clone(s log.Segment) log.Segment {
	s.Ensemble = slices.Clone(s.Ensemble)
	return s
}

func cloneHead(head log.Head) log.Head {
	if head.Open != nil {
		head.Open = new(clone(*head.Open))
	}
	return head
}

// publish writes the head. Each broker's watch may or may not keep up.
func (w *world) publish(head log.Head) {
	w.etcd.heads, w.changed = append(w.etcd.heads, head), true
	for _, b := range w.brokers {
		if w.watches && !w.oneIn(3) {
			b.fromEtcd.send(func() { b.observe(head) })
		}
	}
}

// metadata implements log.Metadata for one broker.
type metadata struct{ *broker }

func (b metadata) Swap(_ segment.LogID, revision int64, head log.Head, sealed *log.Segment, done func(int64, error)) {
	w, e := b.w, &b.w.etcd
	e.proposals++
	head = cloneHead(head)
	if sealed != nil {
		sealed = new(clone(*sealed))
	}
	b.toEtcd.send(func() {
		if revision != e.revision() {
			w.tracef("etcd refuses the swap of %s at epoch %d", b.name, head.Epoch)
			b.fromEtcd.send(func() { done(0, errConflict) })
			return
		}
		if w.trace != nil {
			w.tracef("etcd takes the swap of %s: epoch %d, owner %s, open %s, sealed %s", b.name, head.Epoch, head.Owner, describe(head.Open), describe(sealed))
		}
		if sealed != nil {
			e.sealed = append(e.sealed, *sealed)
		}
		w.publish(head)
		b.fromEtcd.send(func() { done(revision+1, nil) })
	})
}

func (b metadata) Sealed(_ segment.LogID, done func([]log.Segment, error)) {
	if !b.Available() {
		b.After(time.Second, func() { done(nil, errAway) })
		return
	}
	b.toEtcd.send(func() {
		var list []log.Segment
		for _, s := range b.w.etcd.sealed {
			list = append(list, clone(s))
		}
		b.fromEtcd.send(func() { done(list, nil) })
	})
}

func (b metadata) Forget(_ segment.LogID, revision int64, segments []log.Segment, done func(error)) {
	w, e := b.w, &b.w.etcd
	b.toEtcd.send(func() {
		err := errConflict
		if revision == e.revision() {
			w.tracef("etcd forgets %d segments for %s", len(segments), b.name)
			for _, gone := range segments {
				e.sealed = slices.DeleteFunc(e.sealed, func(s log.Segment) bool { return s.First == gone.First })
			}
			err, w.changed = nil, true
		}
		b.fromEtcd.send(func() { done(err) })
	})
}

func (b metadata) Available() bool {
	w, e := b.w, &b.w.etcd
	return (!e.frozen || w.now < e.unnoticedUntil) && !w.isCut(&b.process, &e.process) && !w.isCut(&e.process, &b.process)
}
