//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Only what a single node needs is set. %[1]s is its address.
const kafkaBroker = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s:9092,CONTROLLER://127.0.0.1:9093
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:9093
log.dirs=data
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
`

// MirrorMaker runs beside its target, as Kafka's manual advises.
const kafkaMirror = `clusters=east,west
east.bootstrap.servers=%s:9092
west.bootstrap.servers=%s:9092
east->west.enabled=true
replication.factor=1
checkpoints.topic.replication.factor=1
heartbeats.topic.replication.factor=1
offset-syncs.topic.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
config.storage.replication.factor=1
`

// kafkaSettings are lines to add for the brokers and for MirrorMaker.
type kafkaSettings struct{ broker, mirror string }

// kafkaTuning leaves socket buffers to the kernel, and fetches and writes in large steps.
var kafkaTuning = kafkaSettings{
	broker: "socket.send.buffer.bytes=-1\nsocket.receive.buffer.bytes=-1\n",
	mirror: "east.consumer.receive.buffer.bytes=-1\neast.consumer.max.partition.fetch.bytes=16777216\nwest.producer.batch.size=524288\n",
}

func fetchKafka(ctx context.Context, s *settings) error {
	_, err := s.KafkaClass(ctx, "", "")
	return err
}

func (k kafkaSettings) start(r *rig) (driver, error) {
	eastern, eastErr := k.startBroker(r, r.east)
	western, westErr := k.startBroker(r, r.west)
	if err := errors.Join(eastErr, westErr); err != nil {
		return nil, err
	}
	d := &kafkaDriver{eastern, western}
	if err := r.until("the brokers to start", func(ctx context.Context) error { return errors.Join(eastern.Ping(ctx), western.Ping(ctx)) }); err != nil {
		return nil, err
	}
	if err := d.create(r.ctx, randomTopic, logTopic); err != nil {
		return nil, err
	}
	dir, err := r.directory("mirror", fmt.Sprintf(kafkaMirror, r.east.address, r.west.address)+k.mirror)
	if err != nil {
		return nil, err
	}
	command, err := r.KafkaClass(r.ctx, dir, "org.apache.kafka.connect.mirror.MirrorMaker", "conf", "--clusters", "west")
	if err != nil {
		return nil, err
	}
	return d, r.launch(r.west, dir, command)
}

// startBroker returns a client that batches as Java's does by default: up to
// 16 KiB, without compression.
func (k kafkaSettings) startBroker(r *rig, at *site) (*kgo.Client, error) {
	dir, err := r.directory(at.name, "")
	if err != nil {
		return nil, err
	}
	broker, err := r.KafkaNode(r.ctx, dir, at.name, fmt.Sprintf(kafkaBroker, at.address)+k.broker)
	if err != nil {
		return nil, err
	}
	if err := r.launch(at, dir, broker); err != nil {
		return nil, err
	}
	c, err := kgo.NewClient(kgo.SeedBrokers(at.address+":9092"), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(16<<10), kgo.RequestTimeoutOverhead(patience))
	if err == nil {
		r.closers = append(r.closers, c.Close)
	}
	return c, err
}

// kafkaDriver works topics of one partition.
type kafkaDriver struct{ east, west *kgo.Client }

// mirrored is what MirrorMaker calls a topic in the west.
func mirrored(topic string) string { return "east." + topic }

func (d *kafkaDriver) create(ctx context.Context, topics ...string) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: 1, ReplicationFactor: 1})
	}
	response, err := request.RequestWith(ctx, d.east)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
	}
	return err
}

func (d *kafkaDriver) publish(ctx context.Context, w *workload, first, end int64) error {
	var (
		pending sync.WaitGroup
		failure error // promises run one at a time
	)
	settle := func(_ *kgo.Record, err error) {
		failure = cmp.Or(failure, err)
		pending.Done()
	}
	for n := first; n < end; n++ {
		pending.Add(1)
		d.east.Produce(ctx, &kgo.Record{Topic: w.topic, Value: w.payload(n)}, settle)
	}
	pending.Wait()
	return failure
}

func (d *kafkaDriver) arrived(ctx context.Context, topic string) (int64, error) {
	const latest = -1
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = latest
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: mirrored(topic), Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, d.west)
	if err != nil {
		return 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, fmt.Errorf("no offset for %s", mirrored(topic))
	}
	answer := response.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

func (d *kafkaDriver) read(ctx context.Context, topic string, count int64, check func([]byte) error) error {
	d.west.AddConsumeTopics(mirrored(topic))
	defer d.west.PurgeTopicsFromConsuming(mirrored(topic))
	for count > 0 {
		fetches := d.west.PollRecords(ctx, int(count))
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if err := check(record.Value); err != nil {
				return err
			}
			count--
		}
	}
	return nil
}
