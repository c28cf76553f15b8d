package pulsar

import (
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// coordinatorTopic is the first thing that a client with transactions asks for.
const coordinatorTopic names.Topic = "persistent://pulsar/system/transaction_coordinator_assign"

var errTransactions = unsupported("transactions are")

var txnCodes []errorCode

// transact handles the commands of a transaction coordinator.
func (c *conn) transact(command *pb.Command, _ int) {
	// Each of these responses is numbered one above its request.
	answer := &pb.Command{Type: (command.GetType() + 1).Enum()}
	code, message := explain(errTransactions)
	txn := func(request, low, high *uint64) *pb.TxnResponse {
		return &pb.TxnResponse{RequestId: request, TxnLow: low, TxnHigh: high, Code: code, Message: message}
	}
	switch command.GetType() {
	case pb.Command_TC_CLIENT_CONNECT_REQUEST:
		answer.CoordinatorConnectResponse = &pb.CoordinatorConnectResponse{RequestId: command.CoordinatorConnect.RequestId, Code: code, Message: message}
	case pb.Command_NEW_TXN:
		answer.NewTxnResponse = txn(command.NewTxn.RequestId, nil, nil)
	case pb.Command_ADD_PARTITION_TO_TXN:
		r := command.AddPartitionToTxn
		answer.AddPartitionToTxnResponse = txn(r.RequestId, r.TxnLow, r.TxnHigh)
	case pb.Command_ADD_SUBSCRIPTION_TO_TXN:
		r := command.AddSubscriptionToTxn
		answer.AddSubscriptionToTxnResponse = txn(r.RequestId, r.TxnLow, r.TxnHigh)
	case pb.Command_END_TXN:
		r := command.EndTxn
		answer.EndTxnResponse = txn(r.RequestId, r.TxnLow, r.TxnHigh)
	}
	c.reply(answer)
}
