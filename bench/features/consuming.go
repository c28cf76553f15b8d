package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// keyCount is how many keys a keyed topic has.
const keyCount = 1000

func keyed(i int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Payload: payload(i, size), Key: strconv.Itoa(i % keyCount)}
}

// scatter visits the numbers below n out of order.
func scatter(i, n int) int { return i * 7919 % n }

func batchIndexAcks(t *trial) {
	n := 2 * t.count(40_000)
	options := pulsar.ConsumerOptions{Topic: t.topic(0), EnableBatchIndexAcknowledgment: true}
	t.consumer(options).Close()
	t.send(t.producer(pulsar.ProducerOptions{Topic: t.topic(0), BatchingMaxMessages: 100}), n, numbered)
	t.timed(n, func() {
		consumer := t.consumer(options)
		for i := range n {
			if message := t.receive(consumer, i, size); i%2 == 0 {
				t.check(consumer.Ack(message))
			}
		}
		consumer.Close()
		consumer = t.consumer(options)
		for i := 1; i < n; i += 2 {
			t.check(consumer.Ack(t.receive(consumer, i, size)))
		}
		consumer.Close()
	})
}

func ackReceipts(t *trial) {
	n := len(t.backlog(0, t.count(10_000)))
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Type: pulsar.Shared, AckWithResponse: true})
	acked := t.repeat(n, func(i int) { t.check(consumer.Ack(t.receive(consumer, i, size))) })
	t.awaitUnacked(0, n-acked)
}

func deadLetters(t *trial) {
	const deliveries = 2
	n := len(t.backlog(0, t.count(15_000)))
	dead := t.consumer(pulsar.ConsumerOptions{Topic: t.topic("dead")})
	t.timed(n, func() {
		consumer := t.consumer(pulsar.ConsumerOptions{
			Topic: t.topic(0), Type: pulsar.Shared, NackRedeliveryDelay: 3 * time.Millisecond, NackPrecisionBit: new(int64),
			DLQ: &pulsar.DLQPolicy{MaxDeliveries: deliveries, DeadLetterTopic: t.topic("dead")},
		})
		nacking, finish := context.WithCancel(t.ctx)
		t.both(func() {
			for message, err := consumer.Receive(nacking); err == nil; message, err = consumer.Receive(nacking) {
				consumer.Nack(message)
			}
		}, func() {
			defer finish()
			t.drainUnordered(dead, n, func(int) {})
		})
	})
	t.awaitUnacked(0, 0)
}

// priorities gives the first consumer room for every message, so all are its.
func priorities(t *trial) {
	n := t.count(40_000)
	first := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Type: pulsar.Shared, ReceiverQueueSize: n})
	t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Type: pulsar.Shared, PriorityLevel: 1})
	t.flow(t.producer(pulsar.ProducerOptions{Topic: t.topic(0)}), first, n, size)
}

func keyShared(t *trial) {
	n := t.count(40_000)
	consumers := make([]pulsar.Consumer, 4)
	for i := range consumers {
		consumers[i] = t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Type: pulsar.KeyShared})
	}
	producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(0)})
	receiving, finish := context.WithCancel(t.ctx)
	defer finish()
	var received atomic.Int64
	consume := func(c int) {
		var seen [keyCount]int // A consumer gets all of a key's messages, in order.
		for {
			message, err := consumers[c].Receive(receiving)
			if receiving.Err() != nil {
				return
			}
			t.check(err)
			i := t.number(message.Payload(), size)
			expect(t, "a message's place in its key", i/keyCount, seen[i%keyCount])
			seen[i%keyCount]++
			t.check(consumers[c].Ack(message))
			if received.Add(1) == int64(n) {
				finish()
			}
		}
	}
	t.timed(n, func() { t.both(func() { t.send(producer, n, keyed) }, func() { t.together(len(consumers), consume) }) })
}

// seeker opens a consumer that reads little ahead.
func seeker(t *trial) pulsar.Consumer {
	return t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), ReceiverQueueSize: 10, StartMessageIDInclusive: true, BackOffPolicyFunc: newEager})
}

func seekID(t *trial) {
	ids, consumer := t.backlog(0, t.count(10_000)), seeker(t)
	t.repeat(unlimited, func(i int) {
		i = scatter(i, len(ids))
		t.check(consumer.Seek(ids[i]))
		t.receive(consumer, i, size)
	})
}

func seekTime(t *trial) {
	n, reading := len(t.backlog(0, t.count(10_000))), t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)})
	var (
		times  []time.Time
		firsts []int // the first message of each time
	)
	for i := range n {
		if at := t.receive(reading, i, size).PublishTime(); i == 0 || at.After(times[len(times)-1]) {
			times, firsts = append(times, at), append(firsts, i)
		}
	}
	reading.Close()
	consumer := seeker(t)
	t.repeat(unlimited, func(i int) {
		i = scatter(i, len(times))
		t.check(consumer.SeekByTime(times[i]))
		t.receive(consumer, firsts[i], size)
	})
}

func (t *trial) reader(options pulsar.ReaderOptions) pulsar.Reader {
	reader, err := t.client.CreateReader(options)
	t.check(err)
	return reader
}

func (t *trial) read(reader pulsar.Reader, i int) {
	message, err := reader.Next(t.ctx)
	t.check(err)
	expect(t, "the next message", t.number(message.Payload(), size), i)
}

func readers(t *trial) {
	ids := t.backlog(0, t.count(10_000))
	t.repeat(unlimited, func(i int) {
		i = scatter(i, len(ids))
		reader := t.reader(pulsar.ReaderOptions{Topic: t.topic(0), StartMessageID: ids[i], StartMessageIDInclusive: true, ReceiverQueueSize: 10})
		defer reader.Close()
		t.read(reader, i)
	})
}

func lastID(t *trial) {
	last := t.backlog(0, 100)[99]
	reader := t.reader(pulsar.ReaderOptions{Topic: t.topic(0), StartMessageID: pulsar.EarliestMessageID()})
	defer reader.Close()
	t.repeat(unlimited, func(int) {
		id, err := reader.GetLastMessageID()
		t.check(err)
		expect(t, "the last id", [2]int64{id.LedgerID(), id.EntryID()}, [2]int64{last.LedgerID(), last.EntryID()})
	})
}

// delayed allows repeats, which Pulsar sometimes makes.
func delayed(t *trial) {
	// Pulsar rounds a due time down to its tick.
	const tick = 2 * time.Millisecond
	n := t.count(10_000)
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Type: pulsar.Shared})
	producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(0)})
	start := time.Now().Add(t.length / 2)
	due := func(i int) time.Time {
		return start.Add(t.length * time.Duration(scatter(i, n)) / time.Duration(n)).Truncate(time.Millisecond)
	}
	late := make([]float64, n)
	t.timed(n, func() {
		t.both(func() {
			t.send(producer, n, func(i int) *pulsar.ProducerMessage {
				return &pulsar.ProducerMessage{Payload: payload(i, size), DeliverAt: due(i)}
			})
		}, func() {
			t.drainUnordered(consumer, n, func(i int) {
				by := time.Since(due(i))
				expect(t, "whether a message came early", by < -tick, false)
				late[i] = by.Seconds() * 1000
			})
		})
	})
	t.value = quantile(late, 0.99)
}

func pattern(t *trial) {
	const matching = 20
	t.together(2*matching, func(i int) {
		t.send(t.producer(pulsar.ProducerOptions{Topic: t.topic(i)}), 1, func(int) *pulsar.ProducerMessage { return numbered(i) })
	})
	subscribe := func(int) {
		consumer := t.consumer(pulsar.ConsumerOptions{TopicsPattern: t.topic("[0-9]*[02468]$")})
		defer consumer.Close()
		seen := map[int]bool{}
		for range matching {
			i := t.number(t.next(consumer).Payload(), size)
			expect(t, "whether a topic matches and is new", i%2 == 0 && !seen[i], true)
			seen[i] = true
		}
	}
	subscribe(0) // creates the subscriptions
	t.repeat(unlimited, subscribe)
}
