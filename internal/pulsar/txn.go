package pulsar

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

var txnCodes = []errorCode{
	{txn.ErrNoCoordinator, pb.Code_TransactionCoordinatorNotFound},
	{txn.ErrNotFound, pb.Code_TransactionNotFound},
	{txn.ErrEnded, pb.Code_InvalidTxnStatus},
	{txn.ErrInvalid, pb.Code_NotAllowedError},
	{txn.ErrLimit, pb.Code_TooManyRequests},
}

// endsRemembered is how many ended transactions a connection knows of.
const endsRemembered = 64

// endedTxns are the latest transactions whose end a connection has confirmed. Pulsar
// answers any second end with "not found". That misleads a client which repeats a
// request because the answer was lost, so here only a client that has had the answer
// gets it.
type endedTxns struct {
	mu     sync.Mutex
	latest []entry.Txn
}

func (e *endedTxns) add(id entry.Txn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = append(e.latest[max(0, len(e.latest)+1-endsRemembered):], id)
}

func (e *endedTxns) has(id entry.Txn) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Contains(e.latest, id)
}

// txnRequest is a command about transactions. What all of them have is here.
type txnRequest struct {
	kind    pb.Command_Type
	request uint64
	// id names the transaction, or by its first half only the coordinator. The Java
	// client finds a response's request by that half, even after an error.
	id entry.Txn
}

func txnRequestOf(command *pb.Command) txnRequest {
	var about interface {
		GetRequestId() uint64
		GetTxnHigh() uint64
		GetTxnLow() uint64
	}
	switch kind := command.GetType(); kind {
	case pb.Command_TC_CLIENT_CONNECT_REQUEST:
		r := command.CoordinatorConnect
		return txnRequest{kind, r.GetRequestId(), entry.Txn{Coordinator: r.GetCoordinator()}}
	case pb.Command_NEW_TXN:
		r := command.NewTxn
		return txnRequest{kind, r.GetRequestId(), entry.Txn{Coordinator: r.GetCoordinator()}}
	case pb.Command_ADD_PARTITION_TO_TXN:
		about = command.AddPartitionToTxn
	case pb.Command_ADD_SUBSCRIPTION_TO_TXN:
		about = command.AddSubscriptionToTxn
	default:
		about = command.EndTxn
	}
	return txnRequest{command.GetType(), about.GetRequestId(), entry.Txn{Coordinator: about.GetTxnHigh(), Sequence: about.GetTxnLow()}}
}

// response answers the request, with an error unless that is nil.
func (r txnRequest) response(err error) *pb.Command {
	body := &pb.TxnResponse{RequestId: &r.request, TxnHigh: &r.id.Coordinator, TxnLow: &r.id.Sequence}
	if err != nil {
		body.Code, body.Message = explain(err)
	}
	// Each of these responses is numbered one above its request.
	answer := &pb.Command{Type: (r.kind + 1).Enum()}
	switch r.kind {
	case pb.Command_TC_CLIENT_CONNECT_REQUEST:
		answer.CoordinatorConnectResponse = &pb.CoordinatorConnectResponse{RequestId: body.RequestId, Code: body.Code, Message: body.Message}
	case pb.Command_NEW_TXN:
		answer.NewTxnResponse = body
	case pb.Command_ADD_PARTITION_TO_TXN:
		answer.AddPartitionToTxnResponse = body
	case pb.Command_ADD_SUBSCRIPTION_TO_TXN:
		answer.AddSubscriptionToTxnResponse = body
	default:
		answer.EndTxnResponse = body
	}
	return answer
}

// transact handles the commands of a transaction coordinator.
func (c *conn) transact(command *pb.Command, size int) {
	r, role, txns := txnRequestOf(command), c.role(), c.server.options.Txns
	c.submit(size, func(ctx context.Context) (err error) {
		switch r.kind {
		case pb.Command_TC_CLIENT_CONNECT_REQUEST:
			err = txns.Check(ctx, r.id.Coordinator)
		case pb.Command_NEW_TXN:
			millis := min(command.NewTxn.GetTimeoutMillis(), uint64(txn.MaxTimeout.Milliseconds())+1)
			var id entry.Txn
			id, err = txns.Begin(ctx, r.id.Coordinator, role, time.Duration(millis)*time.Millisecond)
			r.id.Sequence = id.Sequence
		case pb.Command_END_TXN:
			err = c.endTxn(ctx, r.id, role, command.EndTxn.GetAction())
		default:
			var participants []txn.Participant
			if participants, err = participantsOf(command); err == nil {
				err = txns.Add(ctx, r.id, role, participants)
			}
		}
		if err == nil {
			c.reply(r.response(nil))
		}
		return err
	}, func(err error) {
		// A client repeats a request whose connection closed, and gives up on one that failed.
		if c.ctx.Err() == nil {
			c.logRefusal(err)
			c.reply(r.response(err))
		}
	})
}

func participantsOf(command *pb.Command) (participants []txn.Participant, err error) {
	if command.GetType() == pb.Command_ADD_PARTITION_TO_TXN {
		for _, partition := range command.AddPartitionToTxn.GetPartitions() {
			participants = append(participants, txn.Participant{Name: partition})
		}
		return participants, nil
	}
	for _, target := range command.AddSubscriptionToTxn.GetTargets() {
		if err := names.CheckText("subscription", target.GetSubscription()); err != nil {
			return nil, err
		}
		participants = append(participants, txn.Participant{Name: target.GetTopic(), Subscription: target.GetSubscription()})
	}
	return participants, nil
}

func (c *conn) endTxn(ctx context.Context, id entry.Txn, role string, action pb.EndTxn_Action) error {
	if action != pb.EndTxn_COMMIT && action != pb.EndTxn_ABORT {
		return fmt.Errorf("%w: action %d is neither commit nor abort", txn.ErrInvalid, action)
	} else if c.ended.has(id) {
		return fmt.Errorf("%w: this client has already ended %v", txn.ErrNotFound, id)
	}
	err := c.server.options.Txns.End(ctx, id, role, action == pb.EndTxn_COMMIT)
	if err == nil {
		c.ended.add(id)
	}
	return err
}
