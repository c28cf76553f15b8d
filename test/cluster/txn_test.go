package cluster

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/txn"
	"github.com/longhaul-mq/longhaul/test/faults"
)

// pipeline moves messages from one topic to two others, a transaction for each.
type pipeline struct {
	t        *testing.T
	client   pulsar.Client
	consumer pulsar.Consumer
	outputs  []pulsar.Producer

	mu                 sync.Mutex
	committed, aborted []string
}

const (
	// transactionSteps is the length of what steps returns, and endStep ends the transaction.
	transactionSteps, endStep = 5, 3
	// racers are ended raceGap apart just before a kill, which catches each at another
	// point on the way between the regions.
	racers, raceGap = 6, 30 * time.Millisecond
	perKill         = 2*transactionSteps + racers
)

// steps returns the rest of a transaction that has begun.
func (p *pipeline) steps(tx pulsar.Transaction, m pulsar.Message, commit bool) []func() error {
	ctx := patiently(p.t)
	send := func(to pulsar.Producer) func() error {
		return func() error {
			_, err := to.Send(ctx, &pulsar.ProducerMessage{Payload: m.Payload(), Transaction: tx})
			return err
		}
	}
	ack := func() error {
		// An ack that finds the consumer between two connections fails its transaction.
		for _, err := p.consumer.GetLastMessageIDs(); err != nil && ctx.Err() == nil; _, err = p.consumer.GetLastMessageIDs() {
			time.Sleep(poll)
		}
		return p.consumer.AckWithTxn(m, tx)
	}
	end, outcomes := tx.Abort, &p.aborted
	if commit {
		end, outcomes = tx.Commit, &p.committed
	}
	return []func() error{send(p.outputs[0]), ack, send(p.outputs[1]), func() error { return end(ctx) }, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		*outcomes = append(*outcomes, string(m.Payload()))
		return nil
	}}
}

func (p *pipeline) subscribe(topic string) pulsar.Consumer {
	c, err := p.client.Subscribe(pulsar.ConsumerOptions{
		Topic: topic, SubscriptionName: "s", Type: pulsar.Shared, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	require.NoError(p.t, err)
	return c
}

// rest returns what a topic still has for its subscription.
func (p *pipeline) rest(at *demo.Node, topic string) (texts []string) {
	send(newProducer(p.t, at, topic), "end").comes(p.t)
	c := p.subscribe(topic)
	defer c.Close()
	for {
		m, err := c.Receive(patiently(p.t))
		require.NoError(p.t, err)
		if string(m.Payload()) == "end" {
			return texts
		}
		texts = append(texts, string(m.Payload()))
	}
}

// TestTransactionsSurviveAKill has a transaction that commits and one that aborts
// waiting after each step when a broker is killed, and some whose end is under way.
// The client stays in the west.
func TestTransactionsSurviveAKill(t *testing.T) {
	t.Parallel()
	d := start(t, faults.ThreeRegions.Nodes...)
	east, central, west := d.Node("east"), d.Node("central"), d.Node("west")
	client, err := pulsar.NewClient(pulsar.ClientOptions{
		URL: west.ServiceURL, EnableTransaction: true, OperationTimeout: patience, Logger: pulsarlog.DefaultNopLogger(),
	})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	p := &pipeline{t: t, client: client}
	topics := []string{"in", "out-0", "out-1"}
	for _, topic := range topics[1:] {
		producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true, SendTimeout: -1})
		require.NoError(t, err)
		p.outputs = append(p.outputs, producer)
	}
	p.consumer = p.subscribe("in")
	input := newProducer(t, west, "in")
	messages := make([]pulsar.Message, 2*perKill)
	for i := range messages {
		input.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, i)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			assert.NoError(t, err)
		})
	}
	for i := range messages {
		messages[i], err = p.consumer.Receive(patiently(t))
		require.NoError(t, err)
	}

	// The coordinator's broker dies first, and then the participants' owner.
	for round, victim := range []*demo.Node{east, central} {
		var journal names.Topic
		var waiting, finishing sync.WaitGroup
		race, killed := make(chan struct{}), make(chan struct{})
		for i, m := range messages[round*perKill:][:perKill] {
			tx, err := client.NewTransaction(time.Hour)
			require.NoError(t, err)
			journal = names.Coordinators.Partition(txn.CoordinatorOf(entry.Txn{Sequence: tx.GetTxnID().LeastSigBits}))
			waiting.Add(1)
			finishing.Go(func() {
				for done, step := range p.steps(tx, m, i%2 == 0) {
					if racer := i - 2*transactionSteps; racer < 0 && done == i/2 {
						waiting.Done()
						<-killed
					} else if racer >= 0 && done == endStep {
						waiting.Done()
						<-race
						time.Sleep(time.Duration(racer) * raceGap)
					}
					assert.NoError(t, step(), "message %s, step %d", m.Payload(), done)
				}
			})
		}
		waiting.Wait()
		for _, topic := range [][]string{{string(journal)}, topics}[round] {
			longhaul(t, west, "topic", "move", topic, "--to", victim.Name)
		}
		close(race)
		time.Sleep(racers * raceGap)
		require.NoError(t, d.Kill(victim.Name))
		close(killed)
		finishing.Wait()
		if round == 0 {
			require.NoError(t, d.Start(patiently(t), victim.Name))
		}
	}

	p.consumer.Close()
	require.ElementsMatch(t, p.aborted, p.rest(west, "in"))
	require.ElementsMatch(t, p.committed, p.rest(west, "out-0"))
	require.ElementsMatch(t, p.committed, p.rest(west, "out-1"))
}
