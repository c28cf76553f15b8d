package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/longhaul-mq/longhaul/test/faults/check"
)

const (
	// txnTimeout ends the transactions that fail halfway, which the client cannot abort.
	txnTimeout = 10 * time.Second
	abortEvery = 4
	// maxTaken is the most messages that one transaction acks.
	maxTaken = 8
)

// worker takes messages from one log in transactions, each of which publishes to
// several others. The workers of a cluster share one subscription.
type worker struct {
	workload  *Workload
	site      site
	input     *log
	outputs   []*log
	histories []*check.Producer

	client    pulsar.Client
	consumer  pulsar.Consumer
	producers []pulsar.Producer
}

func newWorker(w *Workload, s site, input *log, outputs []*log) *worker {
	k := &worker{workload: w, site: s, input: input, outputs: outputs}
	for _, l := range outputs {
		k.histories = append(k.histories, l.history.Producer("the transactions of "+s.Region))
	}
	return k
}

// open goes on from where its last call failed.
func (k *worker) open() error {
	if k.client == nil {
		options := clientOptions(k.site.ServiceURL, true)
		options.EnableTransaction = true
		client, err := pulsar.NewClient(options)
		if err != nil {
			return fmt.Errorf("reach the coordinators from %s: %w", k.site.Region, err)
		}
		k.client = client
	}
	for _, l := range k.outputs[len(k.producers):] {
		producer, err := k.client.CreateProducer(pulsar.ProducerOptions{
			Topic: l.name, DisableBatching: true, SendTimeout: -1, BackOffPolicyFunc: newSteadyBackoff,
		})
		if err != nil {
			return fmt.Errorf("%s: open a producer for transactions in %s: %w", l.name, k.site.Region, err)
		}
		k.producers = append(k.producers, producer)
	}
	var err error
	k.consumer, err = k.client.Subscribe(pulsar.ConsumerOptions{
		Topic: k.input.name, SubscriptionName: "workers", Type: pulsar.Shared, ReceiverQueueSize: maxTaken,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, NackRedeliveryDelay: time.Second,
		AckGroupingOptions: &pulsar.AckGroupingOptions{MaxSize: 1}, BackOffPolicyFunc: newSteadyBackoff,
	})
	return err
}

func (k *worker) close() {
	if k.client != nil {
		k.client.Close()
	}
}

func (k *worker) run(ctx context.Context) {
	for turn := 1; ; turn++ {
		messages := k.receive(ctx)
		if ctx.Err() != nil {
			return
		}
		if k.transact(ctx, messages, turn) == nil {
			continue
		}
		// An ack that never arrived leaves its message with this consumer.
		for _, m := range messages {
			k.consumer.Nack(m)
		}
		time.Sleep(retryDelay)
	}
}

// receive waits for a message, and adds those that are at hand.
func (k *worker) receive(ctx context.Context) (messages []pulsar.Message) {
	seen := map[check.ID]bool{}
	for len(messages) == 0 || len(messages) < maxTaken && len(k.consumer.Chan()) > 0 {
		m, err := k.consumer.Receive(ctx)
		if err != nil {
			break
		}
		if id := idOf(m.ID()); !seen[id] {
			seen[id], messages = true, append(messages, m)
		}
	}
	return messages
}

// transact gives an error unless the queue has confirmed a commit or an abort.
func (k *worker) transact(ctx context.Context, messages []pulsar.Message, turn int) error {
	counts, history := &k.workload.txns, k.workload.Begin()
	txn, err := k.client.NewTransaction(txnTimeout)
	if err == nil {
		err = k.fill(ctx, txn, history, messages, keys[turn%len(keys)])
	}
	if err == nil && turn%abortEvery == 0 {
		if err = txn.Abort(ctx); err == nil {
			counts.aborted.Add(1)
			return nil
		}
	}
	if err != nil {
		counts.failed.Add(1)
		return err
	}
	history.Committing()
	if err := txn.Commit(ctx); err != nil {
		counts.unknown.Add(1)
		return err
	}
	history.Committed()
	counts.committed.Add(1)
	return nil
}

func (k *worker) fill(ctx context.Context, txn pulsar.Transaction, history *check.Txn, messages []pulsar.Message, key string) error {
	for _, m := range messages {
		history.Takes(k.input.history, messageOf(m))
		if err := k.consumer.AckWithTxn(m, txn); err != nil {
			return err
		}
	}
	for i, producer := range k.producers {
		payload, acked := k.histories[i].SendIn(history, key)
		id, err := producer.Send(ctx, &pulsar.ProducerMessage{
			Payload: payload, Key: key, EventTime: time.Now(), Transaction: txn,
		})
		if err != nil {
			return err
		}
		acked(idOf(id))
	}
	return nil
}

// Transactions counts transactions by how they ended for their clients.
type Transactions struct {
	Committed, Aborted int64
	// Unknown had an error for their commit. Failed had one earlier, and were left to time out.
	Unknown, Failed int64
}

// Transactions counts those so far.
func (w *Workload) Transactions() Transactions {
	return Transactions{w.txns.committed.Load(), w.txns.aborted.Load(), w.txns.unknown.Load(), w.txns.failed.Load()}
}
