package pulsar_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"
)

func TestOfficialClient(t *testing.T) {
	runAll(t, map[string]func(*testing.T, *rig, string){
		"compression":      testCompression,
		"empty":            testEmptyMessages,
		"large":            testLargeMessages,
		"partitions":       testPartitions,
		"exclusive":        testExclusive,
		"shared":           testShared,
		"failover":         testFailover,
		"key shared":       testKeyShared,
		"batch index acks": testBatchIndexAcks,
		"dead letters":     testDeadLetters,
		"readers":          testReaders,
		"seek":             testSeek,
		"subscribe rate":   testSubscribeRate,
		"unsubscribe":      testUnsubscribe,
		"producer names":   testProducerNames,
		"refusals":         testRefusals,
	})
}

func testCompression(t *testing.T, r *rig, topic string) {
	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic})
	want := append(texts(0, 1500), strings.Repeat("long ", 2000))
	for _, compression := range []client.CompressionType{client.NoCompression, client.LZ4, client.ZLib, client.ZSTD, client.SNAPPY} {
		for _, unbatched := range []bool{false, true} {
			publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, CompressionType: compression, DisableBatching: unbatched}), want)
			require.Equal(t, want, payloads(take(t, consumer.Receive, len(want))), "compression %d, unbatched %v", compression, unbatched)
		}
	}
}

// The Go consumer takes an empty message for a corrupt one, unless it is in a
// batch or has properties. The server stores it, and logs that it was dropped.
func testEmptyMessages(t *testing.T, r *rig, topic string) {
	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic})
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true}), []string{""})
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic}), []string{"", "last"})
	require.Equal(t, []string{"", "last"}, payloads(take(t, consumer.Receive, 2)))
	r.log.await(t, `could not read" topic=`+topic)
}

func testLargeMessages(t *testing.T, r *rig, topic string) {
	noise := make([]byte, 12<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, Type: client.Shared})
	for _, c := range []struct {
		size    int
		chunked bool
	}{{5<<20 - 200, false}, {len(noise), true}} {
		producer := newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true, EnableChunking: c.chunked})
		publish(t, producer, []string{string(noise[:c.size])})
		require.True(t, bytes.Equal(noise[:c.size], take(t, consumer.Receive, 1)[0].Payload()))
	}
}

func testPartitions(t *testing.T, r *rig, topic string) {
	r.createPartitioned(t, topic, 4)
	consumer := newConsumer(t, r.client, client.ConsumerOptions{TopicsPattern: topic + ".*"})
	sent := map[string]client.MessageID{}
	for i, id := range publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic}), texts(0, 400)) {
		sent[texts(i, i+1)[0]] = id
	}
	used := map[string]bool{}
	for _, message := range take(t, consumer.Receive, 400) {
		id := sent[string(message.Payload())]
		delete(sent, string(message.Payload()))
		require.Equal(t, fmt.Sprint(topic, "-partition-", id.PartitionIdx()), message.Topic())
		require.Equal(t, [2]int64{id.LedgerID(), id.EntryID()}, [2]int64{message.ID().LedgerID(), message.ID().EntryID()})
		used[message.Topic()] = true
	}
	require.Empty(t, sent)
	require.Greater(t, len(used), 1)
}

func testExclusive(t *testing.T, r *rig, topic string) {
	options := client.ConsumerOptions{Topic: topic, SubscriptionName: "s", AckWithResponse: true}
	consumer := newConsumer(t, r.client, options)
	_, err := newClient(t, r.ServiceURL()).Subscribe(options)
	require.ErrorContains(t, err, "ConsumerBusy")

	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true}), texts(0, 10))
	messages := take(t, consumer.Receive, 10)
	require.NoError(t, consumer.AckCumulative(messages[4]))
	require.NoError(t, consumer.Ack(messages[7]))
	consumer.Close()
	require.Equal(t, append(texts(5, 7), texts(8, 10)...), payloads(take(t, newConsumer(t, r.client, options).Receive, 4)))
}

// takeFrom acks and returns n messages of two consumers, by consumer.
func takeFrom(t *testing.T, consumers [2]client.Consumer, n int) (got [2][]client.Message) {
	ctx := bounded(t)
	for range n {
		var message client.ConsumerMessage
		select {
		case message = <-consumers[0].Chan():
			got[0] = append(got[0], message.Message)
		case message = <-consumers[1].Chan():
			got[1] = append(got[1], message.Message)
		case <-ctx.Done():
			t.Fatalf("got %d and %d of %d messages", len(got[0]), len(got[1]), n)
		}
		require.NoError(t, message.Ack(message.Message))
	}
	return got
}

func testShared(t *testing.T, r *rig, topic string) {
	options := client.ConsumerOptions{Topic: topic, Type: client.Shared, ReceiverQueueSize: 10, NackRedeliveryDelay: time.Millisecond}
	consumers := [2]client.Consumer{newConsumer(t, r.client, options), newConsumer(t, r.client, options)}
	producer := newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true})
	publish(t, producer, texts(0, 200))
	got := takeFrom(t, consumers, 200)
	require.NotEmpty(t, got[0])
	require.NotEmpty(t, got[1])
	require.ElementsMatch(t, texts(0, 200), payloads(slices.Concat(got[:]...)))

	consumers[1].Close()
	publish(t, producer, []string{"again"})
	for count := range uint32(3) {
		message := take(t, consumers[0].Receive, 1)[0]
		require.Equal(t, "again", string(message.Payload()))
		require.Equal(t, count, message.RedeliveryCount())
		consumers[0].Nack(message)
	}
}

type roles chan bool

func (r roles) BecameActive(client.Consumer, string, int32)   { r <- true }
func (r roles) BecameInactive(client.Consumer, string, int32) { r <- false }

func (r roles) next(t *testing.T) bool {
	select {
	case active := <-r:
		return active
	case <-bounded(t).Done():
		t.Fatal("the consumer was not told its role")
		return false
	}
}

func testFailover(t *testing.T, r *rig, topic string) {
	firstRole, secondRole := make(roles, 8), make(roles, 8)
	first := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, Type: client.Failover, EventListener: firstRole, AckWithResponse: true})
	require.True(t, firstRole.next(t))
	second := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, Type: client.Failover, EventListener: secondRole})
	require.False(t, secondRole.next(t))

	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true}), texts(0, 10))
	require.NoError(t, first.AckCumulative(take(t, first.Receive, 10)[3]))
	first.Close()
	require.True(t, secondRole.next(t))
	require.Equal(t, texts(4, 10), payloads(take(t, second.Receive, 6)))
}

func testKeyShared(t *testing.T, r *rig, topic string) {
	sticky := func(first, last int) client.ConsumerOptions {
		policy, err := client.NewKeySharedPolicySticky([]int{first, last})
		require.NoError(t, err)
		return client.ConsumerOptions{Topic: topic, SubscriptionName: "s", Type: client.KeyShared, KeySharedPolicy: policy}
	}
	auto := client.ConsumerOptions{Topic: topic + "-auto", Type: client.KeyShared}
	for _, pair := range [][2]client.ConsumerOptions{{sticky(0, 32767), sticky(32768, 65535)}, {auto, auto}} {
		consumers := [2]client.Consumer{newConsumer(t, r.client, pair[0]), newConsumer(t, r.client, pair[1])}
		publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: pair[0].Topic, DisableBatching: true}), texts(0, 300))
		owner, last := map[string]int{}, map[string]int64{}
		for i, messages := range takeFrom(t, consumers, 300) {
			for _, message := range messages {
				if previous, seen := owner[message.Key()]; seen {
					require.Equal(t, previous, i)
					require.Greater(t, message.ID().EntryID(), last[message.Key()])
				}
				owner[message.Key()], last[message.Key()] = i, message.ID().EntryID()
			}
		}
	}
	_, err := r.client.Subscribe(sticky(5, 9))
	require.ErrorContains(t, err, "ConsumerAssignError")
}

func testBatchIndexAcks(t *testing.T, r *rig, topic string) {
	options := client.ConsumerOptions{Topic: topic, EnableBatchIndexAcknowledgment: true, AckWithResponse: true}
	consumer := newConsumer(t, r.client, options)
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, BatchingMaxPublishDelay: time.Hour}), texts(0, 100))
	var unacked []string
	for i, message := range take(t, consumer.Receive, 100) {
		if i%30 == 7 {
			unacked = append(unacked, string(message.Payload()))
		} else {
			require.NoError(t, consumer.Ack(message))
		}
	}
	consumer.Close()
	require.Equal(t, unacked, payloads(take(t, newConsumer(t, r.client, options).Receive, len(unacked))))
}

func testDeadLetters(t *testing.T, r *rig, topic string) {
	consumer := newConsumer(t, r.client, client.ConsumerOptions{
		Topic: topic, Type: client.Shared, NackRedeliveryDelay: time.Millisecond,
		DLQ: &client.DLQPolicy{MaxDeliveries: 1, DeadLetterTopic: topic + "-dead", InitialSubscriptionName: "s"},
	})
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic}), []string{"poison"})
	consumer.Nack(take(t, consumer.Receive, 1)[0])
	require.Eventually(t, func() bool { return len(contents(t, r.client, topic+"-dead")) > 0 }, patience, 20*time.Millisecond)
	// A subscription made only now would start after that message.
	dead := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic + "-dead"})
	require.Equal(t, []string{"poison"}, payloads(take(t, dead.Receive, 1)))
}

func testReaders(t *testing.T, r *rig, topic string) {
	require.Empty(t, contents(t, r.client, topic))
	producer := newProducer(t, r.client, client.ProducerOptions{Topic: topic, BatchingMaxMessages: 5, BatchingMaxPublishDelay: time.Hour})
	ids := publish(t, producer, texts(0, 20))
	require.Equal(t, texts(0, 20), contents(t, r.client, topic))

	from := func(id client.MessageID, inclusive bool) client.Reader {
		return newReader(t, r.client, client.ReaderOptions{Topic: topic, StartMessageID: id, StartMessageIDInclusive: inclusive})
	}
	require.Equal(t, texts(7, 20), payloads(take(t, from(ids[7], true).Next, 13)))
	require.Equal(t, texts(8, 20), payloads(take(t, from(ids[7], false).Next, 12)))
	require.Equal(t, texts(19, 20), payloads(take(t, from(client.LatestMessageID(), true).Next, 1)))
	latest := from(client.LatestMessageID(), false)
	require.False(t, latest.HasNext())
	publish(t, producer, texts(20, 21))
	require.Equal(t, texts(20, 21), payloads(take(t, latest.Next, 1)))

	for _, foreign := range []client.MessageID{client.NewMessageID(ids[0].LedgerID()+9, 0, -1, 0), client.NewMessageID(ids[0].LedgerID(), 999, -1, 0)} {
		_, err := r.client.CreateReader(client.ReaderOptions{Topic: topic, StartMessageID: foreign})
		require.ErrorContains(t, err, "is not from "+topic)
	}
}

func testSeek(t *testing.T, r *rig, topic string) {
	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, AckWithResponse: true, StartMessageIDInclusive: true})
	producer := newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true})
	ids := publish(t, producer, texts(0, 5))
	time.Sleep(2 * time.Millisecond) // publish times count milliseconds
	publish(t, producer, texts(5, 10))
	messages := take(t, consumer.Receive, 10)
	require.NoError(t, consumer.AckCumulative(messages[9]))

	require.NoError(t, consumer.Seek(ids[3]))
	require.Equal(t, texts(3, 10), payloads(take(t, consumer.Receive, 7)))

	reader := newReader(t, r.client, client.ReaderOptions{Topic: topic, StartMessageID: client.EarliestMessageID()})
	require.NoError(t, reader.SeekByTime(messages[5].PublishTime()))
	require.True(t, reader.HasNext())
	require.Equal(t, texts(5, 10), payloads(take(t, reader.Next, 5)))
	require.False(t, reader.HasNext())
}

// The client closes a consumer for good if a refusal of its return has certain words.
func testSubscribeRate(t *testing.T, r *rig, topic string) {
	ids := publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true}), texts(0, 2))
	r.administer(t, http.MethodPost, topic, "subscribeRate", `{"subscribeThrottlingRatePerConsumer": 1, "ratePeriodInSecond": 1}`)
	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, Name: "AuthorizationErrors", StartMessageIDInclusive: true})
	require.NoError(t, consumer.Seek(ids[0]))
	require.Equal(t, texts(0, 2), payloads(take(t, consumer.Receive, 2)))
}

func testUnsubscribe(t *testing.T, r *rig, topic string) {
	options := client.ConsumerOptions{Topic: topic, Type: client.Shared}
	first, second := newConsumer(t, r.client, options), newConsumer(t, r.client, options)
	producer := newProducer(t, r.client, client.ProducerOptions{Topic: topic})
	publish(t, producer, []string{"before"})
	require.ErrorContains(t, first.Unsubscribe(), "ConsumerBusy")
	second.Close()
	require.NoError(t, first.Unsubscribe())

	again := newConsumer(t, r.client, options)
	publish(t, producer, []string{"after"})
	require.Equal(t, []string{"after"}, payloads(take(t, again.Receive, 1)))
}

func testProducerNames(t *testing.T, r *rig, topic string) {
	unnamed := client.ProducerOptions{Topic: topic}
	require.NotEqual(t, newProducer(t, r.client, unnamed).Name(), newProducer(t, r.client, unnamed).Name())

	named := client.ProducerOptions{Topic: topic, Name: "mine"}
	holder := newProducer(t, r.client, named)
	_, err := r.client.CreateProducer(named)
	require.ErrorContains(t, err, "ProducerBusy")
	holder.Close()
	require.Equal(t, "mine", newProducer(t, r.client, named).Name())
}

func testRefusals(t *testing.T, r *rig, topic string) {
	for want, options := range map[string]client.ProducerOptions{
		"no such namespace":                          {Topic: "public/missing/t"},
		"must be UTF-8 without control characters":   {Topic: topic, Name: "two\nlines"},
		"no such topic: " + topic + "-x-partition-0": {Topic: topic + "-x-partition-0"},
	} {
		_, err := r.client.CreateProducer(options)
		require.ErrorContains(t, err, want)
	}

	producer := newProducer(t, r.client, client.ProducerOptions{Topic: topic, Schema: client.NewBytesSchema(nil)})
	_, err := producer.Send(bounded(t), &client.ProducerMessage{Payload: []byte("bytes")})
	require.NoError(t, err)
}
