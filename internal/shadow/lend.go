package shadow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// borrowService is a line from a home to the owner. It carries kindAcks, as
	// package subscription writes them, and kindReport, the home's stats as JSON.
	// kindChanges goes the other way, with what the owner has decided.
	borrowService = "borrow/1"
	kindAcks      = relay.FirstKind
	kindReport    = relay.FirstKind + 1
	kindChanges   = relay.FirstKind + 2
	// askSync is answered once the acks so far are durable, and askVouch once the
	// owner has also admitted a new consumer and shown that it still is the owner.
	// It says whether that consumer wants the subscription replicated. askReturn ends
	// the loan, and may name the region that is to have the subscription next. askSeek and
	// askDelete end it too: asked here, they act at most once, and only for the home.
	askSync   = "sync"
	askVouch  = "vouch"
	askReturn = "return"
	askSeek   = "seek"
	askDelete = "delete"
	// askAckInTxn carries a subscription.TxnAck, and is answered once that is durable.
	askAckInTxn = "ack-in-txn"
)

type borrowHello struct {
	regional.Ref
	Options subscription.Options `json:"options"`
	// Held is the cursor of a home that has lost its line.
	Held []byte `json:"held,omitempty"`
}

// grant answers a borrowHello with the cursor, or with the home that it has.
type grant struct {
	Home   string `json:"home,omitempty"`
	Cursor []byte `json:"cursor,omitempty"`
	// End is how far the topic is confirmed.
	End uint64 `json:"end"`
}

// borrower is a home as the owner sees it.
type borrower struct{ line *relay.Line }

func (b borrower) Recalled(reason error) { b.line.Farewell(reason) }

func (b borrower) Tell(changes []byte) {
	b.line.Send(append(relay.Start(kindChanges, len(changes)), changes...))
}

// lend makes the broker at the other end of a line a subscription's home.
func (r *Router) lend(ctx context.Context, line *relay.Line, hello borrowHello) (any, relay.Handler, error) {
	key := subscriptionKey{hello.Log, hello.Options.Subscription}
	t, err := r.owned(ctx, hello.Ref)
	if err == nil && hello.Held == nil {
		err = r.awaitTurn(ctx, key, line.Peer.Region)
	}
	if err != nil {
		return nil, relay.Handler{}, err
	}
	loan, cursor, err := t.Subscriptions().Lend(ctx, hello.Options, line.Peer.Name, hello.Held, borrower{line})
	if elsewhere, ok := errors.AsType[*subscription.ElsewhereError](err); ok {
		return grant{Home: cmp.Or(elsewhere.Home, r.self)}, relay.Handler{}, nil
	} else if err != nil {
		return nil, relay.Handler{}, err
	}
	_, end := t.Bounds()
	return grant{Cursor: cursor, End: end}, relay.Handler{
		Message: func(kind relay.Kind, d *varint.Decoder) error {
			var stats subscription.Stats
			var err error
			if kind == kindAcks {
				err = loan.Update(d.Rest)
			} else if err = json.Unmarshal(d.Rest, &stats); err == nil {
				err = loan.Report(stats)
			}
			if errors.Is(err, subscription.ErrRecalled) {
				return nil // The farewell that says why is on its way.
			}
			return err
		},
		Ask: func(ctx context.Context, operation string, question []byte) (any, error) {
			switch operation {
			case askSync:
				return nil, relay.Await(ctx, loan.Sync)
			case askAckInTxn:
				var a subscription.TxnAck
				if err := json.Unmarshal(question, &a); err != nil {
					return nil, err
				}
				return nil, relay.Await(ctx, func(done func(error)) { loan.AckInTxn(a, done) })
			case askVouch:
				if err := loan.Admit(string(question) == "true"); err != nil {
					return nil, err
				}
				if err := relay.Await(ctx, t.Vouch); err != nil {
					return nil, err
				}
				return nil, relay.Await(ctx, loan.Sync)
			case askDelete:
				return nil, loan.Delete(ctx)
			case askSeek:
				var to subscription.Position
				if err := json.Unmarshal(question, &to); err != nil {
					return nil, err
				}
				return nil, loan.Seek(ctx, to)
			}
			var next string
			err := json.Unmarshal(question, &next)
			if next != "" {
				r.reserve(key, next)
			}
			return nil, errors.Join(err, loan.Return())
		},
		Ended: func(error) { _ = loan.Return() }, // It may have ended already.
	}, nil
}
