package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// kafkaAlone is what a single node needs. Groups form at once, a share group may
// have as many records out as Kafka allows, and deleted files do not wait for a later run.
const kafkaAlone = `process.roles=broker,controller
node.id=1
listeners=%s
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL
controller.quorum.voters=1@%s
log.dirs=data
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
group.share.partition.max.record.locks=10000
group.share.min.heartbeat.interval.ms=500
group.share.heartbeat.interval.ms=500
log.segment.delete.delay.ms=0
`

const (
	// kafkaTopicsAtOnce keeps a request well within the controller's limit on records.
	kafkaTopicsAtOnce = 500
	kafkaPatience     = time.Minute
)

func prepareKafka(synced bool) func(context.Context, *settings, string) (*exec.Cmd, driver, error) {
	return func(ctx context.Context, s *settings, dir string) (*exec.Cmd, driver, error) {
		ports, err := peers.FreePorts(3)
		if err != nil {
			return nil, nil, err
		}
		at, controller := endpoints{addresses: []string{peers.Loopback(ports[0])}}, peers.Loopback(ports[1])
		listeners, config := "PLAINTEXT://"+at.addresses[0]+",CONTROLLER://"+controller, peers.KafkaTuning
		if s.keys != nil {
			at.secure, at.trust = []string{peers.Loopback(ports[2])}, s.keys.trust
			listeners += ",SSL://" + at.secure[0]
			config += "ssl.keystore.type=PEM\nssl.keystore.location=" + s.keys.both + "\n"
		}
		command, err := s.KafkaNode(ctx, dir, "alone", fmt.Sprintf(kafkaAlone, listeners, controller)+config)
		return command, newKafkaDriver(at, synced), err
	}
}

// kafkaDriver loads Kafka through franz-go. A topic has one partition.
type kafkaDriver struct {
	endpoints
	synced bool

	mu sync.Mutex
	// primers counts, by job's topic, the empty records that opened producers' paths.
	primers map[string]int64
}

func newKafkaDriver(at endpoints, synced bool) *kafkaDriver {
	return &kafkaDriver{endpoints: at, synced: synced, primers: map[string]int64{}}
}

func (d *kafkaDriver) tunings(w workload) []tuning {
	// A connection for each of the broker's I/O threads lets partitions sync together.
	wide := tuning{Connections: 8, Window: w.window(64 << 20), BatchKiB: 1 << 10}
	switch {
	case w.java || w.subscription == perf.KeyShared:
		return nil
	case w.strict: // a deep queue would only take long to drain
		return []tuning{{Connections: 1, Window: 64}, {Connections: 8, Window: 256}}
	case w.topics >= manyTopics:
		return []tuning{wide}
	}
	tunings := []tuning{
		{Connections: 1, Window: w.window(16 << 20), BatchKiB: 1 << 10},
		{Connections: 1, Window: w.window(64 << 20), BatchKiB: 8 << 10},
		{Connections: 2, Window: w.window(16 << 20), BatchKiB: 4 << 10},
		{Connections: 4, Window: w.window(64 << 20), BatchKiB: 4 << 10},
	}
	if w.topics > 1 {
		tunings[2] = wide
	}
	return tunings
}

func (d *kafkaDriver) client(j job, options ...kgo.Opt) (*kgo.Client, error) {
	addresses, secure := d.route(j)
	if secure != nil {
		options = append(options, kgo.DialTLSConfig(secure))
	}
	return kgo.NewClient(append(options, kgo.SeedBrokers(addresses...), kgo.RequestTimeoutOverhead(kafkaPatience),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 25 * time.Millisecond }))...)
}

func kafkaTopics(j job) []string {
	topics := make([]string, j.topics)
	for i := range topics {
		topics[i] = fmt.Sprint(j.topic, "-", i)
	}
	return topics
}

// eachShare calls ask with the job's topics, some at a time.
func (d *kafkaDriver) eachShare(j job, ask func(c *kgo.Client, topics []string) error) error {
	c, err := d.client(j)
	if err != nil {
		return err
	}
	defer c.Close()
	for topics := range slices.Chunk(kafkaTopics(j), kafkaTopicsAtOnce) {
		if err := ask(c, topics); err != nil {
			return err
		}
	}
	return nil
}

func (d *kafkaDriver) create(ctx context.Context, j job) error {
	configs := []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(strconv.Itoa(d.copies()/2 + 1))}}
	if d.synced {
		configs = append(configs, kmsg.CreateTopicsRequestTopicConfig{Name: "flush.messages", Value: new("1")})
	}
	if err := d.eachShare(j, func(c *kgo.Client, topics []string) error {
		request := kmsg.NewPtrCreateTopicsRequest()
		for _, topic := range topics {
			request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: 1, ReplicationFactor: int16(d.copies()), Configs: configs})
		}
		response, err := request.RequestWith(ctx, c)
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			if err := kerr.ErrorForCode(topic.ErrorCode); err != nil && topic.ErrorCode != kerr.TopicAlreadyExists.Code {
				return fmt.Errorf("creating %s: %w", topic.Topic, err)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	// The controller answers before the brokers have made the logs.
	_, err := d.held(ctx, j, 0)
	return err
}

// held adds up the topics' end offsets. It waits for a topic that has no leader.
func (d *kafkaDriver) held(ctx context.Context, j job, _ int64) (total int64, err error) {
	err = d.eachShare(j, func(c *kgo.Client, topics []string) error {
		for {
			records, err := kafkaRecords(ctx, c, topics)
			if !kerr.IsRetriable(err) || ctx.Err() != nil {
				total += records
				return err
			}
			alarm.Sleep(ctx, 50*time.Millisecond)
		}
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	return total - d.primers[j.topic], err
}

func kafkaRecords(ctx context.Context, c *kgo.Client, topics []string) (records int64, err error) {
	const latest = -1
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = latest
	request := kmsg.NewPtrListOffsetsRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}})
	}
	response, err := request.RequestWith(ctx, c)
	if err != nil {
		return 0, err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return 0, fmt.Errorf("%s: %w", topic.Topic, err)
			}
			records += p.Offset
		}
	}
	return records, nil
}

func (d *kafkaDriver) remove(ctx context.Context, j job) error {
	return d.eachShare(j, func(c *kgo.Client, topics []string) error {
		request := kmsg.NewPtrDeleteTopicsRequest()
		request.TopicNames = topics
		for _, topic := range topics {
			request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &topic})
		}
		response, err := request.RequestWith(ctx, c)
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
				return fmt.Errorf("deleting the topics of %s: %w", j.topic, err)
			}
		}
		return nil
	})
}
