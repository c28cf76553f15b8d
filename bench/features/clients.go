package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	"github.com/apache/pulsar-client-go/pulsar/log"
)

const (
	subscription = "bench"
	// size is that of a payload, unless a feature says otherwise.
	size = 100
	// numberWidth is how many digits at the start of a payload hold its number.
	numberWidth = 8
	unlimited   = math.MaxInt
)

// payload is the content of message i: its number, then letters that depend on it.
func payload(i, size int) []byte {
	data := bytes.Repeat([]byte{'a' + byte(i%26)}, size)
	copy(data, fmt.Sprintf("%0*d", numberWidth, i))
	return data
}

// number checks a payload, and returns its number.
func (t *trial) number(data []byte, size int) int {
	expect(t, "a payload's size", len(data), size)
	i, err := strconv.Atoi(string(data[:numberWidth]))
	t.check(err)
	expect(t, "a payload's unchanged bytes", bytes.Count(data[numberWidth:], []byte{'a' + byte(i%26)}), size-numberWidth)
	return i
}

func numbered(i int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Payload: payload(i, size)}
}

// eager reconnects at once, where the client's default would wait 100 ms.
type eager struct{}

func (eager) Next() time.Duration       { return 0 }
func (eager) IsMaxBackoffReached() bool { return false }
func (eager) Reset()                    {}

func newEager() backoff.Policy { return eager{} }

func (t *trial) connect(url string) pulsar.Client {
	options := pulsar.ClientOptions{
		URL: url, Logger: log.DefaultNopLogger(), MetricsCardinality: pulsar.MetricsCardinalityNone,
		EnableTransaction: t.setup == systemTopics, TLSTrustCertsFilePath: t.keys.certificate, TLSValidateHostname: true,
	}
	if t.setup == secured {
		options.Authentication = pulsar.NewAuthenticationToken(t.keys.token)
	}
	client, err := pulsar.NewClient(options)
	t.check(err)
	return client
}

// topic is the full name of one of the trial's topics.
func (t *trial) topic(name any) string { return fmt.Sprint("persistent://", t.namespace, "/t-", name) }

// path is the same topic in a URL.
func (t *trial) path(name any) string { return fmt.Sprint("persistent/", t.namespace, "/t-", name) }

// producer opens one that batches only if the options give a batch's size.
func (t *trial) producer(options pulsar.ProducerOptions) pulsar.Producer {
	options.DisableBatching = options.BatchingMaxMessages == 0
	producer, err := t.client.CreateProducer(options)
	t.check(err)
	t.later(producer.Close)
	return producer
}

func (t *trial) consumer(options pulsar.ConsumerOptions) pulsar.Consumer {
	options.SubscriptionName, options.SubscriptionInitialPosition = subscription, pulsar.SubscriptionPositionEarliest
	consumer, err := t.client.Subscribe(options)
	t.check(err)
	t.later(consumer.Close)
	return consumer
}

// send publishes n messages without waiting between them, and returns their ids.
func (t *trial) send(producer pulsar.Producer, n int, message func(i int) *pulsar.ProducerMessage) []pulsar.MessageID {
	ids, done := make([]pulsar.MessageID, n), make(chan error, n)
	for i := range n {
		producer.SendAsync(t.ctx, message(i), func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			ids[i] = id
			done <- err
		})
	}
	t.check(producer.FlushWithCtx(t.ctx))
	for range n {
		t.check(<-done)
	}
	return ids
}

// backlog makes a topic whose subscription holds n numbered messages.
func (t *trial) backlog(name any, n int) []pulsar.MessageID {
	t.consumer(pulsar.ConsumerOptions{Topic: t.topic(name)}).Close()
	return t.send(t.producer(pulsar.ProducerOptions{Topic: t.topic(name)}), n, numbered)
}

func (t *trial) next(consumer pulsar.Consumer) pulsar.Message {
	message, err := consumer.Receive(t.ctx)
	t.check(err)
	return message
}

// receive returns the next message, which must be number i.
func (t *trial) receive(consumer pulsar.Consumer, i, size int) pulsar.Message {
	message := t.next(consumer)
	expect(t, "the next message", t.number(message.Payload(), size), i)
	return message
}

// drain receives and acks the first n messages, in order.
func (t *trial) drain(consumer pulsar.Consumer, n, size int) {
	for i := range n {
		t.check(consumer.Ack(t.receive(consumer, i, size)))
	}
}

// drainUnordered receives and acks each of the first n messages, and calls
// arrived the first time. It returns how many came again.
func (t *trial) drainUnordered(consumer pulsar.Consumer, n int, arrived func(i int)) (repeats int) {
	seen := make([]bool, n)
	for received := 0; received < n+repeats; received++ {
		message := t.next(consumer)
		i := t.number(message.Payload(), size)
		expect(t, "whether a message was sent", i < n, true)
		if seen[i] {
			repeats++
		} else {
			arrived(i)
		}
		seen[i] = true
		t.check(consumer.Ack(message))
	}
	return repeats
}

// flow times n messages from a producer to a consumer.
func (t *trial) flow(producer pulsar.Producer, consumer pulsar.Consumer, n, size int) {
	message := func(i int) *pulsar.ProducerMessage { return &pulsar.ProducerMessage{Payload: payload(i, size)} }
	t.timed(n, func() { t.both(func() { t.send(producer, n, message) }, func() { t.drain(consumer, n, size) }) })
}

// request makes an HTTP call that must succeed, and returns the answer's body.
func (at target) request(ctx context.Context, method, path string, body any) ([]byte, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, at.adminURL+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept-Encoding", "identity")
	if at.setup == secured {
		request.Header.Set("Authorization", "Bearer "+at.keys.token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %.300s", method, path, response.Status, answer)
	}
	return answer, err
}

// call is request with an answer in JSON, which is decoded if there is one.
func (t *trial) call(method, path string, body, answer any) {
	data, err := t.request(t.ctx, method, path, body)
	t.check(err)
	if answer != nil && len(data) > 0 {
		t.check(json.Unmarshal(data, answer))
	}
}

func (t *trial) admin(method, path string, body, answer any) {
	t.call(method, "/admin/v2/"+path, body, answer)
}

// unacked is the backlog of a topic's subscription.
func (t *trial) unacked(name any) int {
	var stats struct {
		Subscriptions map[string]struct{ MsgBacklog int }
	}
	t.admin(http.MethodGet, t.path(name)+"/stats", nil, &stats)
	held, ok := stats.Subscriptions[subscription]
	expect(t, "whether the subscription exists", ok, true)
	return held.MsgBacklog
}

func (t *trial) awaitUnacked(name any, n int) {
	t.until(10*time.Millisecond, func() bool { return t.unacked(name) == n })
}
