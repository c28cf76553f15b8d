package main

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
)

func chunking(t *trial) {
	const large = 4 << 20
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)})
	producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(0), EnableChunking: true, ChunkMaxMessageSize: 512 << 10})
	t.repeat(t.count(40), func(i int) {
		_, err := producer.Send(t.ctx, &pulsar.ProducerMessage{Payload: payload(i, large)})
		t.check(err)
		t.check(consumer.Ack(t.receive(consumer, i, large)))
	})
}

func encryption(t *trial) {
	reader := crypto.NewFileKeyReader(t.keys.public, t.keys.private)
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Decryption: &pulsar.MessageDecryptionInfo{KeyReader: reader}})
	producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(0), Encryption: &pulsar.ProducerEncryptionInfo{KeyReader: reader, Keys: []string{"key"}}})
	t.flow(producer, consumer, t.count(30_000), size)
}

func exclusive(t *trial) {
	const producers = 4
	turns, consumer := t.count(100), t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)})
	var holders, sent atomic.Int64
	turn := func() {
		producer, err := t.client.CreateProducer(pulsar.ProducerOptions{
			Topic: t.topic(0), DisableBatching: true, ProducerAccessMode: pulsar.ProducerAccessModeWaitForExclusive,
		})
		t.check(err)
		defer producer.Close()
		expect(t, "the number of exclusive producers", holders.Add(1), 1)
		_, err = producer.Send(t.ctx, numbered(int(sent.Add(1)-1)))
		t.check(err)
		holders.Add(-1)
	}
	t.timed(producers*turns, func() {
		t.together(producers, func(int) {
			for range turns {
				turn()
			}
		})
	})
	t.drain(consumer, producers*turns, size)
}

func deduplication(t *trial) {
	n := t.count(30_000)
	t.admin(http.MethodPost, "namespaces/"+t.namespace+"/deduplication", true, nil)
	t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)}).Close()
	sequenced := func(i int) *pulsar.ProducerMessage {
		return &pulsar.ProducerMessage{Payload: payload(i, size), SequenceID: new(int64(i + 1))}
	}
	t.timed(2*n+1, func() {
		for _, count := range []int{n, n + 1} {
			producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(0), Name: "only"})
			t.send(producer, count, sequenced)
			producer.Close()
		}
	})
	t.drain(t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)}), n+1, size)
}

// nonPersistent sends in rounds, because a consumer that lags loses messages. It
// acks none: Pulsar gives them all one id, and the client would drop the next.
func nonPersistent(t *trial) {
	const round = 100
	rounds, topic := t.count(400), "non-"+t.topic(0)
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: topic, ReceiverQueueSize: 100 * round})
	producer := t.producer(pulsar.ProducerOptions{Topic: topic})
	// The client sends its permits some time after it has subscribed.
	t.until(time.Millisecond, func() bool {
		var stats struct {
			Subscriptions map[string]struct {
				Consumers []struct{ AvailablePermits int }
			}
		}
		t.admin(http.MethodGet, "non-"+t.path(0)+"/stats", nil, &stats)
		consumers := stats.Subscriptions[subscription].Consumers
		return len(consumers) == 1 && consumers[0].AvailablePermits > 0
	})
	t.timed(rounds*round, func() {
		for range rounds {
			t.send(producer, round, numbered)
			for i := range round {
				t.receive(consumer, i, size)
			}
		}
	})
}

func overTLS(t *trial) {
	t.client = t.connect(t.tlsURL)
	t.later(t.client.Close)
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)})
	t.flow(t.producer(pulsar.ProducerOptions{Topic: t.topic(0)}), consumer, t.count(30_000), 1<<10)
}

func tokenConnects(t *trial) {
	anonymous := t.target
	anonymous.setup = plain
	_, err := anonymous.request(t.ctx, http.MethodGet, "/admin/v2/namespaces/"+t.namespace, nil)
	expect(t, "whether a token is required", err != nil && strings.Contains(err.Error(), "401 Unauthorized"), true)
	t.admin(http.MethodPut, t.path(0)+"/partitions", 2, nil)
	t.repeat(t.count(2000), func(int) {
		client := t.connect(t.serviceURL)
		defer client.Close()
		partitions, err := client.TopicPartitions(t.topic(0))
		t.check(err)
		expect(t, "the number of partitions", len(partitions), 2)
	})
}

// transactor returns an operation that moves message i from a topic of its own
// to the topic "out", as number first+i.
func transactor(t *trial, name, first, n int) func(i int) {
	t.backlog(name, n)
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(name), Type: pulsar.Shared})
	producer := t.producer(pulsar.ProducerOptions{Topic: t.topic("out")})
	return func(i int) {
		txn, err := t.client.NewTransaction(time.Minute)
		t.check(err)
		t.check(consumer.AckWithTxn(t.receive(consumer, i, size), txn))
		_, err = producer.Send(t.ctx, &pulsar.ProducerMessage{Payload: payload(first+i, size), Transaction: txn})
		t.check(err)
		t.check(txn.Commit(t.ctx))
	}
}

func oneTransaction(t *trial) {
	n, out := t.count(2000), t.consumer(pulsar.ConsumerOptions{Topic: t.topic("out")})
	done := t.repeat(n, transactor(t, 0, 0, n))
	t.drain(out, done, size)
	t.awaitUnacked(0, n-done)
}

func manyTransactions(t *trial) {
	const workers = 16
	n, out := t.count(80), t.consumer(pulsar.ConsumerOptions{Topic: t.topic("out")})
	var operations [workers]func(int)
	t.together(workers, func(w int) { operations[w] = transactor(t, w, w*n, n) })
	t.timed(workers*n, func() {
		t.together(workers, func(w int) {
			for i := range n {
				operations[w](i)
			}
		})
	})
	expect(t, "the number of repeats", t.drainUnordered(out, workers*n, func(int) {}), 0)
	t.together(workers, func(w int) { t.awaitUnacked(w, 0) })
}
