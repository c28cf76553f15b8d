package regional

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	retryPause = 50 * time.Millisecond
	// cutOffAfter is how long without an owner a copy is taken to be all that
	// there is. It is longer than a takeover.
	cutOffAfter = 5 * time.Second
)

// Subject is the topic that a Copy follows.
type Subject struct {
	Ref
	// Owner waits for the topic to have a live owner.
	Owner func(context.Context) (*netmap.Node, error)
	// Grew is called when the bounds have changed. It must not block.
	Grew func()
}

// Copy is a region's copy of one topic, as one broker reads it.
type Copy struct {
	region  *Region
	subject Subject
	ctx     context.Context
	stop    context.CancelFunc

	// start and end bound the decided entries, as far as is known here.
	start, end atomic.Uint64
	terminated atomic.Bool
	aborted    topic.Aborted
	reads      singleflight.Group
	// fetching has room for the one fetch that readers may wait for. Whoever holds
	// it owns listedAt.
	fetching chan struct{}
	listedAt time.Time

	mu sync.Mutex
	// changed is closed and replaced whenever the owner has said something.
	changed chan struct{}
	owner   *netmap.Node
	// lostAt is when the last line to an owner ended; zero while there is one.
	lostAt time.Time
	// followed is set by the first tip.
	followed bool
	// offered is the offset below which nothing more will be sent unasked.
	offered uint64
	// decided is the offset below which aborted is complete. end may be ahead of it.
	decided uint64
	// sealed and open are the segments that have a store in this region. outdated
	// says that a segment was sealed since they were listed.
	sealed   []log.Segment
	open     log.Segment
	outdated bool
	trails   []*trail
	replay   replay
	flights  []*flight
	// received is the bytes of the records that came from owners.
	received uint64
}

// Follow starts a copy. It follows the topic from owner to owner until it is
// closed or the context ends.
func (r *Region) Follow(ctx context.Context, subject Subject) *Copy {
	c := &Copy{region: r, subject: subject, fetching: make(chan struct{}, 1), changed: make(chan struct{}), lostAt: time.Now()}
	c.ctx, c.stop = context.WithCancel(ctx)
	go c.connect()
	return c
}

// Close stops following, and ends all reads.
func (c *Copy) Close() { c.stop() }

// Bounds returns the offsets that are known to be readable. It takes no lock.
func (c *Copy) Bounds() (start, end uint64) { return c.start.Load(), c.end.Load() }

// connect finds the owner and opens a line. When that ends it starts again.
func (c *Copy) connect() {
	for ; c.ctx.Err() == nil; alarm.Sleep(c.ctx, retryPause) {
		owner, err := c.subject.Owner(c.ctx)
		if err != nil {
			continue
		}
		var first welcome
		line, err := relay.Dial(c.ctx, c.region.options.Nodes, owner, followService, c.subject.Ref, &first)
		if err != nil {
			continue
		}
		if c.see(first.Visibility) != nil {
			line.Close()
			continue
		}
		c.update(func() {
			c.setTip(first.tip)
			c.owner, c.lostAt, c.followed, c.offered = owner, time.Time{}, true, first.Open.End.Offset
		})
		unwatch := context.AfterFunc(c.ctx, line.Close)
		var coder segment.Coder
		receive := func(kind relay.Kind, d *varint.Decoder) error { return c.receive(&coder, kind, d) }
		line.Handle(relay.Handler{Message: receive, Ended: func(error) {
			unwatch()
			c.update(func() { c.owner, c.lostAt = nil, time.Now() })
			go c.connect()
		}})
		// A region that is cut off can no longer ask where its copies are.
		c.exclusively(c.ctx, func() { c.survey(c.ctx) })
		return
	}
}

// update changes the state, and wakes those who wait for that.
func (c *Copy) update(change func()) {
	c.mu.Lock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
	c.mu.Unlock()
	c.subject.Grew()
}

func raise(bound *atomic.Uint64, to uint64) {
	for old := bound.Load(); old < to && !bound.CompareAndSwap(old, to); old = bound.Load() {
	}
}

func (c *Copy) setTip(now tip) {
	if now.Open.ID != c.open.ID {
		// Until the list says where it was sealed, it holds what was confirmed in it.
		c.sealed, c.outdated = append(c.sealed, c.open), true
	}
	c.open = c.inRegion(now.Open)
	if c.replay.entryBytes == 0 {
		c.replay.entryBytes = now.EntryBytes
	}
	raise(&c.end, now.Start)
	raise(&c.start, now.Start)
	c.aborted.Trim(now.Start)
	c.sealed = slices.DeleteFunc(c.sealed, func(s log.Segment) bool { return len(s.Ensemble) == 0 || s.End.Offset <= now.Start })
	c.trails = slices.DeleteFunc(c.trails, func(t *trail) bool { return t.EndOffset <= now.Start })
}

// inRegion leaves only this region's members in a segment.
func (c *Copy) inRegion(s log.Segment) log.Segment {
	here := c.region.options.Nodes.View().Self.Region
	s.Ensemble = slices.DeleteFunc(s.Ensemble, func(m log.Member) bool { return m.Region != here })
	return s
}

func (c *Copy) receive(coder *segment.Coder, kind relay.Kind, d *varint.Decoder) error {
	switch kind {
	case kindTip:
		var now tip
		err := json.Unmarshal(d.Rest, &now)
		if err == nil {
			c.update(func() { c.setTip(now) })
		}
		return err
	case kindVisibility:
		end, terminated := readFlagged(d)
		return c.see(topic.Visibility{End: end, Terminated: terminated, Aborted: d.Rest})
	}
	confirmed := log.Edge{Offset: d.Number(), Position: d.Number()}
	unoffered, held := readFlagged(d)
	offered, decided := confirmed.Offset-unoffered, confirmed.Offset
	if held {
		decided -= d.Number()
	}
	d.Rest = slices.Clone(d.Rest)
	records := coder.ReadRecords(d)
	if kind != kindProgress || d.Err != nil {
		return varint.ErrMalformed
	}
	c.region.cache.Add(c.subject.Log, records)
	written := c.keep(records)
	c.update(func() {
		c.open.End, c.offered = confirmed, offered
		c.decide(decided)
	})
	written.throttle(c.ctx)
	return nil
}

// await waits until a condition on the state holds.
func (c *Copy) await(ctx context.Context, holds func() bool) error {
	for {
		c.mu.Lock()
		ok, changed := holds(), c.changed
		c.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.ctx.Done():
			return log.ErrClosed
		}
	}
}

// Reach tells the copy that the topic is readable up to an offset, which the
// caller has from the owner.
func (c *Copy) Reach(end uint64) {
	if end > c.end.Load() {
		c.update(func() { raise(&c.end, end) })
	}
}

// CatchUp makes Bounds include every entry that was readable before the call.
// In a region that is cut off it settles for what is known, and reports false.
func (c *Copy) CatchUp(ctx context.Context) (current bool, err error) {
	for {
		c.mu.Lock()
		owner, cutOff := c.owner, c.followed && c.owner == nil && time.Since(c.lostAt) >= cutOffAfter
		c.mu.Unlock()
		if cutOff {
			return false, nil
		}
		if owner != nil {
			answer, err := relay.Call(ctx, c.region.options.Nodes, owner, endService, transport.Control, c.subject.Ref)
			if d := (varint.Decoder{Rest: answer}); err == nil {
				c.Reach(d.Number())
				return true, d.Err
			}
		}
		if c.ctx.Err() != nil {
			return false, log.ErrClosed
		} else if !alarm.Sleep(ctx, retryPause/5) {
			return false, errors.Join(errors.New("the topic's owner cannot be reached"), ctx.Err())
		}
	}
}

// Status describes a copy.
type Status struct {
	// LostSince is when it last had an owner; zero while it has one.
	LostSince time.Time `json:"lost_since,omitzero"`
	// Via is the region through which the entries come, if they take a detour.
	Via string `json:"via,omitempty"`
	// End is how far the topic is known to be readable, and Lag how many of
	// those entries are still on their way.
	End uint64 `json:"end"`
	Lag uint64 `json:"lag_entries"`
	// ReceivedBytes came from the owner for this copy alone.
	ReceivedBytes uint64 `json:"received_bytes"`
	// Trailing are the ranges of offsets, each [first, end), in trailing copies.
	Trailing [][2]uint64 `json:"trailing,omitempty"`
}

// Status describes the copy now.
func (c *Copy) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Status{LostSince: c.lostAt, End: c.end.Load(), ReceivedBytes: c.received}
	if c.owner != nil && c.owner.Via() != nil {
		s.Via = c.owner.Via().Region
	}
	s.Lag = s.End - min(c.offered, s.End)
	for _, t := range c.trails {
		if last := len(s.Trailing) - 1; last >= 0 && s.Trailing[last][1] >= t.FirstOffset {
			s.Trailing[last][1] = max(s.Trailing[last][1], t.EndOffset)
		} else {
			s.Trailing = append(s.Trailing, [2]uint64{t.FirstOffset, t.EndOffset})
		}
	}
	return s
}
