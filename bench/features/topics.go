package main

import (
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
)

// prepare makes n things, a few at a time.
func (t *trial) prepare(n int, one func(i int)) {
	const workers = 8
	t.together(workers, func(w int) {
		for i := w; i < n; i += workers {
			one(i)
		}
	})
}

func growPartitions(t *trial) {
	n := t.count(20)
	t.prepare(n, func(i int) {
		t.admin(http.MethodPut, t.path(i)+"/partitions", 2, nil)
		t.consumer(pulsar.ConsumerOptions{Topic: t.topic(i)}).Close()
	})
	grown := t.repeat(n, func(i int) {
		t.admin(http.MethodPost, t.path(i)+"/partitions", 4, nil)
		partitions, err := t.client.TopicPartitions(t.topic(i))
		t.check(err)
		expect(t, "the number of partitions", len(partitions), 4)
	})
	t.awaitUnacked(fmt.Sprint(grown-1, "-partition-3"), 0)
}

func compact(t *trial) {
	t.admin(http.MethodPut, t.path(0)+"/compaction", nil, nil)
	t.until(5*time.Millisecond, func() bool {
		var state struct{ Status, LastError string }
		t.admin(http.MethodGet, t.path(0)+"/compaction", nil, &state)
		expect(t, "the compaction's error", state.LastError, "")
		return state.Status == "SUCCESS"
	})
}

// keyedBacklog writes each key that many times, and returns the number of messages.
func keyedBacklog(t *trial, times int) int {
	schema := pulsar.NewStringSchema(nil)
	t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Schema: schema}).Close()
	return len(t.send(t.producer(pulsar.ProducerOptions{Topic: t.topic(0), Schema: schema}), times*keyCount, keyed))
}

func compaction(t *trial) {
	n := keyedBacklog(t, t.count(30))
	t.timed(n, func() { compact(t) })
	reader := t.reader(pulsar.ReaderOptions{Topic: t.topic(0), StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: true})
	defer reader.Close()
	for i := n - keyCount; i < n; i++ {
		t.read(reader, i)
	}
}

func tableView(t *trial) {
	n := keyedBacklog(t, 5)
	compact(t)
	t.repeat(unlimited, func(int) {
		table, err := t.client.CreateTableView(pulsar.TableViewOptions{
			Topic: t.topic(0), Schema: pulsar.NewStringSchema(nil), SchemaValueType: reflect.TypeFor[*string](), Logger: log.DefaultNopLogger(),
		})
		t.check(err)
		defer table.Close()
		expect(t, "the number of keys", table.Size(), keyCount)
		for i := n - keyCount; i < n; i++ {
			value, ok := table.Get(strconv.Itoa(i % keyCount)).(*string)
			expect(t, "whether a key is there", ok, true)
			expect(t, "a key's value", t.number([]byte(*value), size), i)
		}
	})
}

func terminate(t *trial) {
	last := make([]pulsar.MessageID, t.count(50))
	t.prepare(len(last), func(i int) {
		producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(i)})
		last[i] = t.send(producer, 1, numbered)[0]
		producer.Close()
	})
	t.repeat(len(last), func(i int) {
		var id struct{ LedgerID, EntryID int64 }
		t.admin(http.MethodPost, t.path(i)+"/terminate", nil, &id)
		expect(t, "the last id", [2]int64{id.LedgerID, id.EntryID}, [2]int64{last[i].LedgerID(), last[i].EntryID()})
	})
}

// avroSchema is a record with one required field, and so many optional ones.
func avroSchema(optional int) string {
	fields := `{"name":"data","type":"bytes"}`
	for i := range optional {
		fields += fmt.Sprintf(`,{"name":"f%d","type":"long","default":0}`, i)
	}
	return `{"type":"record","name":"Event","fields":[` + fields + `]}`
}

func schemaRegister(t *trial) {
	const versions = 5
	path := func(i int) string {
		return "schemas" + strings.TrimPrefix(t.path(i/versions), "persistent") + "/schema"
	}
	last := t.repeat(t.count(1000), func(i int) {
		t.admin(http.MethodPost, path(i), map[string]any{"type": "AVRO", "schema": avroSchema(i % versions), "properties": struct{}{}}, nil)
	}) - 1
	var stored struct {
		Version int
		Data    string
	}
	t.admin(http.MethodGet, path(last), nil, &stored)
	expect(t, "the latest version", stored.Version, last%versions)
	expect(t, "the latest schema", stored.Data, avroSchema(last%versions))
}

func schemaProduce(t *trial) {
	type event struct {
		Data []byte `avro:"data"`
	}
	schema, err := pulsar.NewAvroSchemaWithValidation(avroSchema(0), nil)
	t.check(err)
	n, consumer := t.count(40_000), t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Schema: schema})
	producer := t.producer(pulsar.ProducerOptions{Topic: t.topic(0), Schema: schema})
	t.timed(n, func() {
		t.both(func() {
			t.send(producer, n, func(i int) *pulsar.ProducerMessage { return &pulsar.ProducerMessage{Value: event{payload(i, size)}} })
		}, func() {
			for i := range n {
				var value event
				message := t.next(consumer)
				t.check(message.GetSchemaValue(&value))
				expect(t, "the next message", t.number(value.Data, size), i)
				t.check(consumer.Ack(message))
			}
		})
	})
}

func namespacePolicy(t *trial) { setAndGet(t, "namespaces/"+t.namespace+"/maxProducersPerTopic") }

func topicPolicy(t *trial) {
	t.backlog(0, 1)
	setAndGet(t, t.path(0)+"/maxProducers")
}

func setAndGet(t *trial, path string) {
	t.repeat(unlimited, func(i int) {
		t.admin(http.MethodPost, path, 10+i, nil)
		t.until(0, func() bool {
			var value int
			t.admin(http.MethodGet, path, nil, &value)
			return value == 10+i
		})
	})
}

// A limited rate is measured over two periods, once the first burst is over.
const (
	rateLimit = 2000
	rateFrom  = rateLimit * 3 / 2
	rateTo    = rateFrom + 2*rateLimit
)

// limitedRate times steps that a rate limit holds back.
func limitedRate(t *trial, step func(i int)) {
	for i := range rateFrom {
		step(i)
	}
	t.timed(rateTo-rateFrom, func() {
		for i := rateFrom; i < rateTo; i++ {
			step(i)
		}
	})
	t.value = 100 * math.Abs(t.figure(perSecond)/rateLimit-1)
}

func publishRate(t *trial) {
	const window = 100
	t.admin(http.MethodPost, "namespaces/"+t.namespace+"/publishRate",
		map[string]int{"publishThrottlingRateInMsg": rateLimit, "publishThrottlingRateInByte": -1}, nil)
	consumer, producer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)}), t.producer(pulsar.ProducerOptions{Topic: t.topic(0)})
	consumer.Close()
	limitedRate(t, func(i int) {
		if i%window == 0 {
			t.send(producer, window, func(j int) *pulsar.ProducerMessage { return numbered(i + j) })
		}
	})
	t.awaitUnacked(0, rateTo)
}

func dispatchRate(t *trial) {
	t.admin(http.MethodPost, "namespaces/"+t.namespace+"/dispatchRate",
		map[string]int{"dispatchThrottlingRateInMsg": rateLimit, "dispatchThrottlingRateInByte": -1, "ratePeriodInSecond": 1}, nil)
	t.backlog(0, rateTo+rateLimit)
	consumer := t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)})
	limitedRate(t, func(i int) { t.check(consumer.Ack(t.receive(consumer, i, size))) })
}

func adminCreate(t *trial) {
	created := t.repeat(t.count(200), func(i int) { t.admin(http.MethodPut, t.path(i), nil, nil) })
	var topics []string
	t.admin(http.MethodGet, "persistent/"+t.namespace, nil, &topics)
	expect(t, "the number of topics", len(topics), created)
}

func adminStats(t *trial) {
	n := len(t.backlog(0, 100))
	t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)})
	t.repeat(unlimited, func(int) { expect(t, "the backlog", t.unacked(0), n) })
}

func adminPeek(t *trial) {
	n := len(t.backlog(0, 100))
	t.repeat(unlimited, func(i int) {
		data, err := t.request(t.ctx, http.MethodGet, fmt.Sprintf("/admin/v2/%s/subscription/%s/position/%d", t.path(0), subscription, i%n+1), nil)
		t.check(err)
		expect(t, "the message", t.number(data, size), i%n)
	})
}
