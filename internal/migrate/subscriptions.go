package migrate

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// idsPerAck is how many entries one ACK names.
const idsPerAck = 1000

// createSubscriptions creates those that are missing here, at the start of the topic,
// and returns the names of all.
func (l *logCopy) createSubscriptions(ctx context.Context) (all []string, err error) {
	subscriptions, err := l.m.source.subscriptions(ctx, l.name)
	if err != nil {
		return nil, err
	}
	for name, s := range subscriptions {
		all = append(all, name)
		if _, known := l.acked[name]; known {
			continue
		}
		start := client.Position{MessageID: client.Earliest, BatchIndex: -1, Properties: s.SubscriptionProperties}
		err := l.m.Longhaul.CreateSubscriptionAt(ctx, l.name, name, start, s.Replicated || s.IsReplicated)
		if err != nil && !client.HasStatus(err, http.StatusConflict) {
			return nil, fmt.Errorf("subscription %q: %w", name, err)
		}
		l.topic.countSubscription(name)
	}
	return all, nil
}

// acker is a consumer that is sent nothing, and acks here what is acked at the source.
type acker struct {
	name   string
	cursor cursor
	// floor is the id here through which all is acked already.
	floor entry.Position
	acked acked
	ack   wire.Ack
}

// copyAcks brings subscriptions up to their cursors. It never takes back an ack.
func (l *logCopy) copyAcks(ctx context.Context, subscriptions []string, state *ledgers) error {
	var c *conn
	var ackers []*acker
	for _, name := range subscriptions {
		now, ok := state.cursor(name)
		if now.Next = ""; !ok || now == l.acked[name] {
			continue
		}
		set, err := parseAcked(now)
		if err == nil && c == nil {
			if c, err = connect(ctx, l.m.to, l.name); err == nil {
				defer c.close()
			}
		}
		a := &acker{name: name, cursor: now, acked: set}
		if err == nil {
			err = l.attach(c, a)
		}
		if reach.Refused(err, pb.Code_ConsumerBusy) {
			return fmt.Errorf("subscription %q has consumers in Longhaul, so its acks cannot be copied; stop them: %w", name, err)
		} else if err != nil {
			return fmt.Errorf("subscription %q: %w", name, err)
		}
		ackers = append(ackers, a)
	}
	if err := l.replay(ctx, c, slices.Clone(ackers)); err != nil {
		return err
	}
	for _, a := range ackers {
		a.ack.Request, a.ack.HasRequest = c.ids.Add(1), true
		reply, err := c.exchange(a.ack.Request, a.ack.Append(nil))
		if err != nil {
			return err
		} else if answer := reply.GetAckResponse(); answer.GetMessage() != "" {
			return &reach.Refusal{Code: answer.GetCode(), Message: answer.GetMessage()}
		} else if err := c.leave(a.ack.Consumer); err != nil {
			return err
		}
		l.acked[a.name] = a.cursor
	}
	return nil
}

// attach subscribes as the first type that the policies, and any other consumers, allow.
// It joins none that would give it a share of the keys, or make it the active consumer.
func (l *logCopy) attach(c *conn, a *acker) (err error) {
	types := []pb.Subscribe_Type{pb.Subscribe_EXCLUSIVE, pb.Subscribe_SHARED, pb.Subscribe_FAILOVER, pb.Subscribe_KEY_SHARED}
	var busy error
	for _, kind := range types {
		if busy != nil && kind != pb.Subscribe_SHARED {
			return busy
		}
		request := &pb.Subscribe{Topic: new(string(l.name)), Subscription: &a.name, Type: &kind, InitialPosition: pb.Subscribe_EARLIEST.Enum()}
		var ends *pb.LastMessageIdResponse
		switch ends, err = c.subscribe(request); {
		case err == nil:
			a.ack.Consumer, a.floor = request.GetConsumerId(), positionOf(ends.GetAckedThrough())
			return nil
		case reach.Refused(err, pb.Code_ConsumerBusy):
			busy = err
		case !reach.Refused(err, pb.Code_NotAllowedError):
			return err
		}
	}
	return err
}

// replay reads the copy back to learn the ids that the source's entries have here. One
// reading serves all ackers, and skips the stretches that none of them needs.
func (l *logCopy) replay(ctx context.Context, c *conn, ackers []*acker) error {
	slices.SortFunc(ackers, func(a, b *acker) int { return a.floor.Compare(b.floor) })
	var frame []byte
	for more := true; more && len(ackers) > 0; {
		more = false
		r := reading{topic: l.name, after: ackers[0].floor, start: ackers[0].floor}
		r.visit = func(id entry.Position, e *wire.Entry) error {
			at, ok := entry.Source(e.Data, l.m.SourceCluster)
			if !ok {
				return nil
			}
			for _, a := range ackers {
				if a.floor.Compare(id) >= 0 || !a.acked.advance(at) {
					continue
				}
				if a.ack.IDs = append(a.ack.IDs, wire.ID{Ledger: id.Ledger, Entry: id.Entry, Partition: -1}); len(a.ack.IDs) == idsPerAck {
					frame, a.ack.IDs = a.ack.Append(frame[:0]), a.ack.IDs[:0]
					if err := c.write(frame); err != nil {
						return err
					}
				}
			}
			ackers = slices.DeleteFunc(ackers, func(a *acker) bool { return len(a.acked) == 0 })
			if more = len(ackers) == 0 || ackers[0].floor.Compare(id) > 0; more {
				return errEnough
			}
			return nil
		}
		if err := r.run(ctx, l.m.to); err != nil {
			return err
		}
	}
	return nil
}
