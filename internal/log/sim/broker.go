package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const logID segment.LogID = 1

// broker is one life of a broker process. It implements log.Clock.
type broker struct {
	process
	w                *world
	env              log.Env
	skew             time.Duration
	connections      map[segment.StoreID]*connection
	toEtcd, fromEtcd pipe
	// owner is its latest attempt to hold the log; nil once that is closed.
	owner *owner
}

func (w *world) addBroker(name, region string) *broker {
	b := &broker{process: process{name: name, region: region}, w: w, connections: map[segment.StoreID]*connection{}}
	b.toEtcd, b.fromEtcd = pipe{w: w, from: &b.process, to: &w.etcd.process}, pipe{w: w, from: &w.etcd.process, to: &b.process}
	b.env = log.Env{
		Node: name, Stores: stores{b}, Metadata: metadata{b}, Clock: b,
		Cache: log.NewCache(w.cacheBytes), Random: w.Uint64, SegmentBytes: w.segmentBytes,
	}
	w.brokers = append(w.brokers, b)
	return b
}

// restart kills a broker and starts another under its name. What it has sent
// still arrives.
func (w *world) restart(b *broker) {
	b.down = true
	w.brokers = slices.DeleteFunc(w.brokers, func(other *broker) bool { return other == b })
	w.addBroker(b.name, b.region)
}

func (b *broker) Now() time.Time { return time.Unix(1e9, 0).Add(b.w.now + b.skew) }

func (b *broker) After(d time.Duration, f func()) { b.w.after(d, func() { b.do(f) }) }

func (b *broker) observe(head log.Head) {
	if b.owner != nil {
		b.owner.Observe(head)
	}
}

// open claims the log from the head at a revision, which may be stale.
func (b *broker) open(revision int64) *owner {
	head := cloneHead(b.w.etcd.heads[revision])
	b.w.tracef("%s claims epoch %d from revision %d of %d", b.name, head.Epoch+1, revision, b.w.etcd.revision())
	o := &owner{broker: b, epoch: head.Epoch + 1, claimed: revision, woken: head.Rest != nil}
	b.owner = o
	o.Log = log.Open(&b.env, logID, head, revision, b.w, o)
	return o
}

// owner is a log with its user. It implements log.Listener.
type owner struct {
	*log.Log
	broker           *broker
	epoch            uint32
	ready, releasing bool
	// claimed is the revision of the head that it claimed, and woken says that that one rested.
	claimed int64
	woken   bool
	closed  error
	// start is the position at which its own records begin.
	start           uint64
	appended        []segment.Record
	next, confirmed log.Edge
}

func (o *owner) Confirmed(edge log.Edge) {
	w := o.broker.w
	w.tracef("%s at epoch %d confirms below %d", o.broker.name, o.epoch, edge.Position)
	if !o.ready {
		o.ready, o.start, o.next = true, edge.Position, edge
		if o.woken {
			o.epoch = o.Tip().ID.Epoch
		}
		w.owners = append(w.owners, o)
	}
	w.checkConfirmed(o, edge)
	o.confirmed = edge
}

func (o *owner) Closed(reason error) {
	o.broker.w.tracef("%s at epoch %d is closed: %q", o.broker.name, o.epoch, reason)
	if o.closed != nil {
		o.broker.w.failf("%s was closed twice", o.broker.name)
	}
	o.closed, o.broker.owner = reason, nil
}

func (o *owner) writable() bool { return o != nil && o.ready && !o.releasing && o.closed == nil }

func (o *owner) settled() bool { return o.ready && o.confirmed == o.next }

// write appends a record whose body is like no other.
func (o *owner) write() {
	w := o.broker.w
	r := segment.Record{
		Position: o.next.Position, Offset: o.next.Offset, Entries: uint32(w.IntN(4)), Checkpoint: o.next.Checkpoint,
		Time: max(o.next.Time, o.broker.Now().UnixMilli()), Body: fmt.Appendf(nil, "epoch %d position %d", o.epoch, o.next.Position),
	}
	checkpoint := r.Entries == 0 && w.oneIn(3)
	if checkpoint {
		r.Checkpoint = r.Position
	}
	w.tracef("%s appends %q", o.broker.name, r.Body)
	o.appended = append(o.appended, r)
	if o.next = o.Append(r.Body, r.Entries, checkpoint); o.next != edgeAfter(&r) {
		w.failf("Append of %q returned %+v, not %+v", r.Body, o.next, edgeAfter(&r))
	}
}

// read asks the cache, if allowed, and then the stores, and checks the answer.
func (o *owner) read(q log.Query, useCache bool, done func(count int, err error)) {
	w := o.broker.w
	answer := func(records []segment.Record, err error) {
		w.checkRead(o, q, records, err)
		done(len(records), err)
	}
	var records []segment.Record
	if useCache && o.Cached(q, func(r *segment.Record) { records = append(records, *r) }) {
		answer(records, nil)
	} else {
		o.Read(q, answer)
	}
}

// trim lets go of the segments that end at or before a position.
func (o *owner) trim(position uint64) {
	w := o.broker.w
	w.tracef("%s trims below %d", o.broker.name, position)
	w.expendable = max(w.expendable, min(position, o.confirmed.Checkpoint))
	o.Trim(func(s *log.Segment) bool { return s.End.Position <= position })
}

// readBack reads all that is retained from the stores.
func (o *owner) readBack() {
	w := o.broker.w
	for position := w.retainedFrom(); position < o.confirmed.Position; {
		answered := false
		o.read(log.Query{From: position, MaxBytes: 1000}, false, func(count int, err error) {
			if errors.Is(err, log.ErrTrimmed) {
				count = 1
			} else if err != nil {
				w.failf("position %d does not read back: %v", position, err)
			}
			answered, position = true, position+uint64(count)
		})
		if !w.runUntil(time.Minute, func() bool { return answered }) {
			w.failf("the read of position %d got no answer", position)
		}
	}
}
