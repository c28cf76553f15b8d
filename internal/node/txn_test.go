package node

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

const transactionsPath = "/admin/v3/transactions/"

// transacting is three regions whose clients have transactions. The topics are in
// the east, so the west uses them through shadows.
type transacting struct{ *regions }

func TestTransactions(t *testing.T) {
	t.Parallel()
	r := transacting{threeRegions(t, catalog.Durability{Local: true})}
	require.Zero(t, r.east.catalog.KnownCoordinators())
	for n := range r.clients {
		c, err := pulsar.NewClient(pulsar.ClientOptions{URL: n.ServiceURL(), EnableTransaction: true, Logger: pulsarlog.DefaultNopLogger()})
		require.NoError(t, err)
		t.Cleanup(c.Close)
		r.clients[n] = c
	}
	t.Run("together", func(t *testing.T) {
		run := func(name string, test func(*testing.T)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
		run("a stray transaction", r.testStray)
		for _, at := range []*Node{r.east, r.west} {
			run("visibility at "+at.self.Name, func(t *testing.T) { r.testVisibility(t, at) })
			run("a pipeline at "+at.self.Name, func(t *testing.T) { r.testPipeline(t, at) })
		}
		run("a timeout", r.testTimeout)
		run("a shadow topic", r.testAckOnShadowTopic)
		run("termination", r.testTerminated)
		run("refusals", r.testRefusals)
		run("REST", r.testTransactionEndpoints)
	})
	t.Run("moves", r.testMoves)
	t.Run("a long journal", r.testLongJournal)
	t.Run("a decision outlives its coordinator", r.testDecisionOutlives)
	t.Run("a shadow beside the owner", r.testReach)
}

func (r transacting) begin(t *testing.T, at *Node) pulsar.Transaction {
	tx, err := r.clients[at].NewTransaction(time.Hour)
	require.NoError(t, err)
	return tx
}

func idOfTxn(tx pulsar.Transaction) entry.Txn {
	return entry.Txn{Coordinator: tx.GetTxnID().MostSigBits, Sequence: tx.GetTxnID().LeastSigBits}
}

func journalOf(id entry.Txn) names.Topic { return names.Coordinators.Partition(txn.CoordinatorOf(id)) }

func sendIn(t *testing.T, tx pulsar.Transaction, p pulsar.Producer, payload any) {
	t.Helper()
	_, err := p.Send(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, payload), Transaction: tx})
	require.NoError(t, err)
}

func (r transacting) ownerOf(t *testing.T, name names.Topic) *Node {
	require.NoError(t, r.east.meta.Sync(t.Context()))
	location, err := r.east.broker.Lookup(t.Context(), name)
	require.NoError(t, err)
	return map[string]*Node{"east-1": r.east, "central-1": r.central, "west-1": r.west}[location.Node]
}

// moveOn moves a topic to the next region.
func (r transacting) moveOn(t *testing.T, name names.Topic) {
	from := r.ownerOf(t, name)
	r.move(t, name, from, map[*Node]*Node{r.east: r.central, r.central: r.west, r.west: r.east}[from])
}

func (r transacting) testVisibility(t *testing.T, at *Node) {
	name := r.ownedInTheEast(t)
	p, c := r.producer(t, at, name), r.consumer(t, at, name, pulsar.Exclusive)
	kept, dropped := r.begin(t, at), r.begin(t, at)
	require.Same(t, at, r.ownerOf(t, journalOf(idOfTxn(kept))), "the coordinator is the client's own broker")
	publish(t, p, 0, 1)
	sendIn(t, kept, p, 1)
	sendIn(t, dropped, p, "aborted")
	publish(t, p, 2, 3)
	sendIn(t, dropped, p, "aborted")
	sendIn(t, kept, p, 3)
	consume(t, c, 0, 1)
	require.Len(t, r.readAll(t, at, name), 1)

	require.NoError(t, kept.Commit(t.Context()))
	consume(t, c, 1, 2)
	require.Len(t, r.readAll(t, at, name), 2)
	require.NoError(t, dropped.Abort(t.Context()))
	consume(t, c, 2, 4)

	last := r.begin(t, at)
	sendIn(t, last, p, "aborted")
	require.NoError(t, last.Abort(t.Context()))
	// The centre has not followed the topic, so all of this is history there.
	for _, reader := range []*Node{at, r.central} {
		require.Len(t, r.readAll(t, reader, name), 4)
	}
	publish(t, p, 4, 5)
	consume(t, c, 4, 5)
}

// testPipeline copies each message to another topic, and aborts every first attempt.
func (r transacting) testPipeline(t *testing.T, at *Node) {
	const count = 10
	in := r.ownedInTheEast(t)
	out, feed := in+"-out", r.producer(t, r.east, in)
	c, p := r.consumer(t, at, in, pulsar.Shared), r.producer(t, r.central, out)
	p.Close()
	p = r.producer(t, at, out)
	for i := range count {
		publish(t, feed, i, i+1)
		for _, commit := range []bool{false, true} {
			m, tx := next(t, c), r.begin(t, at)
			sendIn(t, tx, p, string(m.Payload()))
			require.NoError(t, c.AckWithTxn(m, tx))
			if commit {
				require.ErrorContains(t, c.AckWithTxn(m, r.begin(t, at)), "TransactionConflict")
				require.NoError(t, tx.Commit(t.Context()))
			} else {
				require.NoError(t, tx.Abort(t.Context()))
			}
		}
	}
	require.Len(t, r.readAll(t, r.east, out), count)
	c.Close()
	publish(t, feed, count, count+1)
	consume(t, r.consumer(t, r.central, in, pulsar.Exclusive), count, count+1)
}

func (r transacting) testTimeout(t *testing.T) {
	name := r.ownedInTheEast(t)
	p, c := r.producer(t, r.west, name), r.consumer(t, r.west, name, pulsar.Shared)
	publish(t, p, 0, 1)
	m := next(t, c)
	// A slow machine may need longer to get both done in time.
	var tx pulsar.Transaction
	for timeout := time.Second; ; timeout *= 2 {
		var err error
		tx, err = r.clients[r.west].NewTransaction(timeout)
		require.NoError(t, err)
		if c.AckWithTxn(m, tx) != nil {
			continue
		}
		if _, err = p.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("late"), Transaction: tx}); err == nil {
			break
		}
	}
	publish(t, p, 1, 2)
	require.ElementsMatch(t, []string{"0", "1"}, []string{string(next(t, c).Payload()), string(next(t, c).Payload())})
	require.ErrorIs(t, r.east.txns.End(t.Context(), idOfTxn(tx), "", true), txn.ErrEnded)
	require.Len(t, r.readAll(t, r.east, name), 2)
}

// testStray has a topic hold a transaction that no coordinator began.
func (r transacting) testStray(t *testing.T) {
	owned, err := r.east.broker.Open(t.Context(), r.ownedInTheEast(t), false)
	require.NoError(t, err)
	open := r.begin(t, r.east)
	sendIn(t, open, r.producer(t, r.east, owned.Name()), 0)
	for _, coordinator := range []uint64{0, 200} {
		require.NoError(t, owned.JoinTxn(t.Context(), entry.Txn{Sequence: 1<<40 + coordinator}, time.Now().Add(time.Hour)))
	}
	eventually(t, func(c *assert.CollectT) { require.Len(c, owned.OpenTxns(), 1) })
	require.NoError(t, open.Commit(t.Context()))
	require.Len(t, r.readAll(t, r.east, owned.Name()), 1)
}

func (r transacting) testAckOnShadowTopic(t *testing.T) {
	source := r.ownedInTheEast(t)
	twin, p := source+"-ro", r.producer(t, r.east, source)
	rest(t, r.west, "PUT", pathOf(twin), sourceProperty(source), 204)
	rest(t, r.west, "PUT", pathOf(source)+"/shadowTopics", `["`+string(twin)+`"]`, 204)
	c, dropped := r.consumer(t, r.west, twin, pulsar.Exclusive), r.begin(t, r.east)
	sendIn(t, dropped, p, "aborted")
	publish(t, p, 0, 2)
	require.NoError(t, dropped.Abort(t.Context()))

	m, tx := next(t, c), r.begin(t, r.west)
	require.Equal(t, "0", string(m.Payload()))
	require.NoError(t, c.AckWithTxn(m, tx))
	require.JSONEq(t, `{"state": "Ready", "ongoingTxnSize": 1}`, rest(t, r.west, "GET", transactionsPath+"pendingAckStats/"+twin.Path()+"/s", "", 200))
	require.ErrorIs(t, r.west.txns.Add(t.Context(), idOfTxn(tx), "", []txn.Participant{{Name: string(twin)}}), txn.ErrInvalid)
	require.NoError(t, tx.Commit(t.Context()))
	require.JSONEq(t, `{"state": "Ready", "ongoingTxnSize": 0}`, rest(t, r.west, "GET", transactionsPath+"pendingAckStats/"+twin.Path()+"/s", "", 200))
	c.Close()
	consume(t, r.consumer(t, r.central, twin, pulsar.Exclusive), 1, 2)
}

func (r transacting) testTerminated(t *testing.T) {
	name := r.ownedInTheEast(t)
	p, c, tx := r.producer(t, r.east, name), r.consumer(t, r.west, name, pulsar.Exclusive), r.begin(t, r.east)
	sendIn(t, tx, p, 0)
	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	_, err = owned.Terminate(t.Context())
	require.NoError(t, err)
	far, err := r.west.router.Reach(t.Context(), name, false)
	require.NoError(t, err)
	require.False(t, far.Terminated(), "the transaction's message may yet come")
	require.NoError(t, tx.Commit(t.Context()))
	consume(t, c, 0, 1)
	eventually(t, func(c *assert.CollectT) { require.True(c, far.Terminated()) })
}

func (r transacting) testRefusals(t *testing.T) {
	ctx, txns, name := t.Context(), r.central.txns, r.ownedInTheEast(t)
	_, err := txns.Begin(ctx, 200, "ann", 0)
	require.ErrorIs(t, err, txn.ErrNoCoordinator)
	_, err = txns.Begin(ctx, 0, "ann", txn.MaxTimeout+1)
	require.ErrorIs(t, err, txn.ErrInvalid)

	id, err := r.west.txns.Begin(ctx, 5, "ann", 0)
	require.NoError(t, err)
	require.EqualValues(t, 5, id.Coordinator)
	add := func(role, name string) error { return txns.Add(ctx, id, role, []txn.Participant{{Name: name}}) }
	require.ErrorIs(t, add("bob", string(name)), txn.ErrNotFound)
	require.ErrorIs(t, txns.End(ctx, id, "bob", false), txn.ErrNotFound)
	require.ErrorIs(t, add("ann", "missing"), catalog.ErrTopicNotFound)
	require.ErrorIs(t, add("ann", "non-persistent://public/default/t"), txn.ErrInvalid)
	require.ErrorIs(t, add("ann", string(journalOf(id))), catalog.ErrReserved)
	require.NoError(t, add("ann", string(name)))
	require.NoError(t, add("ann", string(name)))

	// A participant that is deleted holds nothing up.
	require.NoError(t, r.east.catalog.DeleteTopic(ctx, name))
	require.NoError(t, txns.End(ctx, id, "ann", true))
	r.awaitStatus(t, id, txn.Committed)
	require.NoError(t, txns.End(ctx, id, "ann", true))
	require.ErrorIs(t, txns.End(ctx, id, "ann", false), txn.ErrEnded)
	require.ErrorIs(t, txns.End(ctx, entry.Txn{}, "ann", true), txn.ErrNotFound)

	_, err = r.clients[r.west].CreateProducer(pulsar.ProducerOptions{Topic: string(journalOf(id))})
	require.ErrorContains(t, err, "reserved")
	_, err = r.subscribe(r.west, journalOf(id), pulsar.Exclusive)
	require.ErrorContains(t, err, "reserved")
	require.ErrorIs(t, r.west.catalog.DeleteTopic(ctx, names.Coordinators), catalog.ErrReserved)
}

func (r transacting) awaitStatus(t *testing.T, id entry.Txn, want txn.Status) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		status, err := r.east.txns.Status(t.Context(), id)
		require.NoError(c, err)
		require.Equal(c, want, status)
	})
}

func (r transacting) testTransactionEndpoints(t *testing.T) {
	get := func(path string, status int) string {
		return rest(t, r.central, "GET", transactionsPath+path, "", status)
	}
	name := r.ownedInTheEast(t)
	p, c, tx := r.producer(t, r.west, name), r.consumer(t, r.west, name, pulsar.Exclusive), r.begin(t, r.west)
	ledger, id := publish(t, p, 0, 1)[0].LedgerID(), idOfTxn(tx)
	halves := fmt.Sprintf("/%d/%d", id.Coordinator, id.Sequence)
	sendIn(t, tx, p, "aborted")
	require.NoError(t, c.AckWithTxn(next(t, c), tx))

	var metadata map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(get("transactionMetadata"+halves, 200)), &metadata))
	inBuffer := fmt.Sprintf(`{"startPosition": "%d:1", "aborted": false}`, ledger)
	require.JSONEq(t, `"OPEN"`, string(metadata["status"]))
	require.JSONEq(t, fmt.Sprintf(`{%q: %s}`, name, inBuffer), string(metadata["producedPartitions"]))
	require.JSONEq(t, fmt.Sprintf(`{%q: {"s": {}}}`, name), string(metadata["ackedPartitions"]))
	require.JSONEq(t, inBuffer, get("transactionInBufferStats/"+name.Path()+halves, 200))
	require.JSONEq(t, `{}`, get("transactionInPendingAckStats/"+name.Path()+"/s"+halves, 200))
	require.JSONEq(t, fmt.Sprintf(`{"state": "Ready", "maxReadPosition": "%d:0", "ongoingTxnSize": 1}`, ledger), get("transactionBufferStats/"+name.Path(), 200))
	require.Contains(t, get("slowTransactions/0", 200), id.String())
	require.JSONEq(t, `{}`, get("slowTransactions/3600000", 200))
	require.Contains(t, get("coordinators", 200), fmt.Sprintf(`{"id":%d,"brokerServiceUrl":%q}`, txn.CoordinatorOf(id), r.west.ServiceURL()))
	require.Equal(t, 16, strings.Count(get("coordinatorStats", 200), "Ready"))
	require.NotContains(t, get(fmt.Sprint("coordinatorStats?coordinatorId=", txn.CoordinatorOf(id)), 200), `"ongoingTxnSize":0`)
	require.Contains(t, get(fmt.Sprint("coordinatorInternalStats/", txn.CoordinatorOf(id)), 200), journalOf(id))
	get("coordinatorStats?coordinatorId=999", 404)
	get("transactionMetadata/0/x", 400)
	get("pendingAckStats/"+name.Path()+"/other", 404)

	rest(t, r.central, "POST", transactionsPath+"abortTransaction"+halves, "", 204)
	r.awaitStatus(t, id, txn.Aborted)
	get("transactionMetadata"+halves, 404)
	require.JSONEq(t, `{"aborted": true}`, get("transactionInBufferStats/"+name.Path()+halves, 200))
	require.ErrorContains(t, tx.Commit(t.Context()), "InvalidTxnStatus")

	rest(t, r.central, "POST", transactionsPath+"transactionCoordinator/replicas", "8", 400)
	rest(t, r.central, "POST", transactionsPath+"transactionCoordinator/replicas", "20", 204)
	require.NoError(t, r.west.txns.Check(t.Context(), 19))
}

// testMoves moves the coordinator and the participant after every step.
func (r transacting) testMoves(t *testing.T) {
	name := r.ownedInTheEast(t)
	p, kept, dropped := r.producer(t, r.west, name), r.begin(t, r.west), r.begin(t, r.west)
	for _, step := range []func(){
		func() { sendIn(t, kept, p, 0) },
		func() { sendIn(t, dropped, p, "aborted") },
		func() { sendIn(t, kept, p, 1) },
		func() { require.NoError(t, kept.Commit(t.Context())) },
		func() { require.NoError(t, dropped.Abort(t.Context())) },
	} {
		r.moveOn(t, journalOf(idOfTxn(kept)))
		step()
		r.moveOn(t, name)
	}
	r.moveOn(t, journalOf(idOfTxn(kept)))
	require.NoError(t, r.east.txns.End(t.Context(), idOfTxn(kept), "", true))
	require.ErrorIs(t, r.east.txns.End(t.Context(), idOfTxn(dropped), "", true), txn.ErrEnded)
	require.Len(t, r.readAll(t, r.east, name), 2)
}

func (r transacting) testLongJournal(t *testing.T) {
	ctx, txns, name := t.Context(), r.central.txns, r.ownedInTheEast(t)
	old, err := txns.Begin(ctx, 0, "", time.Hour)
	require.NoError(t, err)
	var many []txn.Participant
	for i := range 100 {
		many = append(many, txn.Participant{Name: string(name), Subscription: fmt.Sprintf("%01000d", i)})
	}
	var ids []entry.Txn
	for i := range 4 {
		id, err := txns.Begin(ctx, 0, "", time.Hour)
		require.NoError(t, err)
		require.NoError(t, txns.Add(ctx, id, "", many))
		require.NoError(t, txns.End(ctx, id, "", i%2 == 0))
		ids = append(ids, id)
	}
	journal, err := r.ownerOf(t, journalOf(old)).broker.Open(ctx, journalOf(old), false)
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) { require.NotZero(c, journal.Hold(topic.JournalHold)) })

	r.moveOn(t, journalOf(old))
	for i, id := range ids {
		r.awaitStatus(t, id, []txn.Status{txn.Committed, txn.Aborted}[i%2])
	}
	require.NoError(t, txns.End(ctx, old, "", true))
}

// testDecisionOutlives decides while the participant's only store is away, and then
// moves the coordinator. No client asks again.
func (r transacting) testDecisionOutlives(t *testing.T) {
	name := names.TopicAt("public/default/away")
	_, err := r.west.broker.Open(t.Context(), name, true)
	require.NoError(t, err)
	p, tx := r.producer(t, r.east, name), r.begin(t, r.east)
	id := idOfTxn(tx)
	sendIn(t, tx, p, 0)
	p.Close()
	if from := r.ownerOf(t, journalOf(id)); from != r.east {
		r.move(t, journalOf(id), from, r.east)
	}
	r.clients[r.west].Close()
	require.NoError(t, r.west.Close())

	ctx, giveUp := context.WithCancel(t.Context())
	go func() { _ = r.east.txns.End(ctx, id, "", true) }() // Its client does not wait.
	r.awaitStatus(t, id, txn.Committing)
	giveUp()
	r.move(t, journalOf(id), r.east, r.central)
	restart(t, r.west)
	r.awaitStatus(t, id, txn.Committed)
	require.Len(t, r.readAll(t, r.east, name), 1)
}

func (r transacting) testReach(t *testing.T) {
	ctx, name := t.Context(), r.ownedInTheEast(t)
	neighbour := join(t, r.east, "east-2", roles(netmap.Broker))
	p, tx := r.producer(t, r.east, name), r.begin(t, r.east)
	publish(t, p, 0, 2)
	sendIn(t, tx, p, 2)
	reached, err := neighbour.router.Reach(ctx, name, false)
	require.NoError(t, err)
	end := func() uint64 {
		_, err := reached.CatchUp(ctx)
		require.NoError(t, err)
		_, end := reached.Bounds()
		return end
	}
	require.EqualValues(t, 2, end())

	// A Pulsar client is still sent to the owner.
	var moved *topic.MovedError
	_, err = neighbour.router.Open(ctx, name, false)
	require.ErrorAs(t, err, &moved)
	require.NoError(t, neighbour.txns.End(ctx, idOfTxn(tx), "", true))
	require.EqualValues(t, 3, end())
}
