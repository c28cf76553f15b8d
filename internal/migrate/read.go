package migrate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// permits is so high that TCP, and not the round trip, sets a reader's pace.
	permits = 200_000
	// quietFor is how often a reader that gets nothing checks whether it is at the end.
	quietFor = time.Second
)

var (
	earliest = entry.Position{Ledger: -1, Entry: -1}
	// errEnough is how a visit ends a reading without fault.
	errEnough = errors.New("read enough")
)

func positionOf(id *pb.MessageId) entry.Position {
	return entry.Position{Ledger: int64(id.GetLedger()), Entry: int64(id.GetEntry())}
}

// reading goes through a topic's entries in order, up to the last that it had at the start.
type reading struct {
	topic names.Topic
	// after is the last entry that is not wanted. It advances.
	after entry.Position
	// start is where the broker is asked to begin, at or before after.
	start     entry.Position
	compacted bool
	// end, if set, is where to stop if the broker names no last entry.
	end *entry.Position
	// visit gets a verified entry, which is valid until it returns. pause, if set, is
	// called when the next ones are yet to arrive.
	visit func(entry.Position, *wire.Entry) error
	pause func() error
	// passed, if set, says whether the broker's cursor of this name is beyond a place.
	// Older brokers name as the last entry a marker, which they never deliver.
	passed func(cursor string, last entry.Position) (bool, error)

	conn    *conn
	last    entry.Position
	message wire.Message
	flow    wire.Flow
	// activity is odd while the entries of a read are being handled, and rises with each.
	activity atomic.Uint64
}

func (r *reading) run(ctx context.Context, service reach.Service) (err error) {
	if r.conn, err = connect(ctx, service, r.topic); err != nil {
		return err
	}
	defer r.conn.close()
	request := &pb.Subscribe{
		Topic: new(string(r.topic)), Subscription: new("longhaul-import-" + rand.Text()), Type: pb.Subscribe_EXCLUSIVE.Enum(),
		Durable: new(false), ReadCompacted: &r.compacted, InitialPosition: pb.Subscribe_EARLIEST.Enum(),
		Start: &pb.MessageId{Ledger: new(uint64(r.start.Ledger)), Entry: new(uint64(r.start.Entry))},
	}
	ends, err := r.conn.subscribe(request)
	if reach.Refused(err, pb.Code_NotAllowedError) { // A policy may leave only the other type that keeps order.
		request.Type = pb.Subscribe_FAILOVER.Enum()
		ends, err = r.conn.subscribe(request)
	}
	if err != nil {
		return err
	}
	if r.last = positionOf(ends.GetLast()); r.last.Entry < 0 && r.end != nil {
		r.last = *r.end
	}
	if r.last.Entry < 0 || r.last.Compare(r.after) <= 0 {
		return nil
	}
	r.flow.Consumer = request.GetConsumerId()
	first := wire.Flow{Consumer: r.flow.Consumer, Permits: permits}
	r.conn.setReceiver(r)
	if err = r.conn.write(first.Append(nil)); err == nil {
		err = r.await(request)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// await returns why the reading has ended.
func (r *reading) await(request *pb.Subscribe) error {
	var seen uint64
	var quiet time.Duration
	for passed := false; ; {
		if !alarm.Sleep(r.conn.ctx, quietFor) {
			return context.Cause(r.conn.ctx)
		}
		if now := r.activity.Load(); now != seen || now%2 == 1 {
			seen, quiet, passed = now, 0, false
			continue
		}
		switch quiet += quietFor; {
		case passed:
			return errEnough
		case quiet > silence:
			return r.conn.blame(fmt.Errorf("no message for %v, although there are some up to %v", silence, r.last))
		case r.passed == nil:
			continue
		}
		var err error
		if passed, err = r.passed(request.GetSubscription(), r.last); passed {
			_, err = r.conn.last(request.GetConsumerId()) // Its answer follows what is on the way.
		}
		if err != nil && r.conn.ctx.Err() == nil {
			return err
		}
	}
}

func (r *reading) receive(frame *wire.Frame) error {
	r.activity.Or(1)
	var e wire.Entry
	err := errors.Join(r.message.Parse(frame.Body), e.Parse(frame.Payload), e.Verify())
	at := entry.Position{Ledger: r.message.ID.Ledger, Entry: r.message.ID.Entry}
	var summary wire.Summary
	if err == nil {
		summary, err = e.Summarize()
	}
	if err != nil {
		return finalf("entry %v: %w", at, err)
	}
	r.flow.Permits += uint32(summary.Messages)
	if at.Compare(r.after) > 0 && at.Compare(r.last) <= 0 && !summary.Marker {
		if err := r.visit(at, &e); err != nil {
			return err
		}
		r.after = at
	}
	if at.Compare(r.last) >= 0 {
		return errEnough
	}
	return nil
}

func (r *reading) flush() error {
	if r.activity.Load()%2 == 0 {
		return nil
	}
	defer r.activity.Add(1)
	if r.pause != nil {
		if err := r.pause(); err != nil {
			return err
		}
	}
	if r.flow.Permits < permits/4 {
		return nil
	}
	frame := r.flow.Append(nil)
	r.flow.Permits = 0
	return r.conn.write(frame)
}
