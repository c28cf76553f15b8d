package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/admin/client"
)

const crashTopic = "crash"

// pulsarClient is Pulsar's Go client.
type pulsarClient struct {
	cluster  *peers.Cluster
	client   pulsar.Client
	producer pulsar.Producer
}

// openLonghaulClient puts the topic on the node that leads etcd, whose loss
// takes longest to make good.
func openLonghaulClient(ctx context.Context, _ *benchmark, c *peers.Cluster) (officialClient, error) {
	opened, err := newPulsarClient(c)
	if err != nil {
		return nil, err
	}
	if err := client.New(c.Nodes[0].AdminURL()).MoveTopic(ctx, "persistent://public/default/"+crashTopic, c.Nodes[0].Name); err != nil {
		opened.close()
		return nil, err
	}
	return opened, nil
}

// openPulsarClient goes back to Pulsar's default of two copies. With three it
// could open no ledger while one of three bookies is dead.
func openPulsarClient(ctx context.Context, _ *benchmark, c *peers.Cluster) (officialClient, error) {
	if _, err := peers.Ask(ctx, http.MethodPost, c.Nodes[0].AdminURL()+"/admin/v2/namespaces/public/default/persistence",
		`{"bookkeeperEnsemble":2,"bookkeeperWriteQuorum":2,"bookkeeperAckQuorum":2,"managedLedgerMaxMarkDeleteRate":1}`); err != nil {
		return nil, err
	}
	return newPulsarClient(c)
}

func newPulsarClient(cluster *peers.Cluster) (_ officialClient, err error) {
	c := &pulsarClient{cluster: cluster}
	if c.client, err = pulsar.NewClient(pulsar.ClientOptions{URL: "pulsar://" + strings.Join(cluster.Addresses(), ","), Logger: pulsarlog.DefaultNopLogger()}); err != nil {
		return nil, err
	}
	keeper, err := c.subscribe()
	if err == nil {
		keeper.Close()
		c.producer, err = c.client.CreateProducer(pulsar.ProducerOptions{Topic: crashTopic})
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// subscribe joins the subscription that keeps the topic's messages.
func (c *pulsarClient) subscribe() (pulsar.Consumer, error) {
	return c.client.Subscribe(pulsar.ConsumerOptions{Topic: crashTopic, SubscriptionName: keeper})
}

func (c *pulsarClient) send(ctx context.Context, payload []byte, done func(error)) {
	c.producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: payload}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { done(err) })
}

func (c *pulsarClient) leader(ctx context.Context) (string, error) {
	var (
		answer []byte
		err    error
	)
	for _, n := range c.cluster.Nodes {
		if answer, err = peers.Ask(ctx, http.MethodGet, n.AdminURL()+"/lookup/v2/topic/persistent/public/default/"+crashTopic, ""); err == nil {
			break
		}
	}
	if err != nil {
		return "", err
	}
	var found struct{ BrokerURL string }
	if err := json.Unmarshal(answer, &found); err != nil {
		return "", err
	}
	i := slices.Index(c.cluster.Addresses(), strings.TrimPrefix(found.BrokerURL, "pulsar://"))
	if i < 0 {
		return "", fmt.Errorf("%q is no node of the cluster", found.BrokerURL)
	}
	return c.cluster.Nodes[i].Name, nil
}

func (c *pulsarClient) read(ctx context.Context, more func([]byte) bool) error {
	consumer, err := c.subscribe()
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		message, err := consumer.Receive(ctx)
		if err != nil || !more(message.Payload()) {
			return err
		}
	}
}

func (c *pulsarClient) close() { c.client.Close() }

// natsClient is NATS's Go client, on a stream with one subject.
type natsClient struct {
	jetStream jetstream.JetStream
	stream    jetstream.Stream
}

func openNATSClient(ctx context.Context, _ *benchmark, cluster *peers.Cluster) (officialClient, error) {
	conn, err := nats.Connect(strings.Join(cluster.Addresses(), ","))
	if err != nil {
		return nil, err
	}
	c := &natsClient{}
	if c.jetStream, err = jetstream.New(conn); err == nil {
		c.stream, err = c.jetStream.CreateStream(ctx, jetstream.StreamConfig{Name: crashTopic, Replicas: peers.ClusterSize})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

func (c *natsClient) send(ctx context.Context, payload []byte, done func(error)) {
	ack, err := c.jetStream.PublishAsync(crashTopic, payload)
	if err != nil {
		done(err)
		return
	}
	go func() {
		select {
		case <-ack.Ok():
			done(nil)
		case err := <-ack.Err():
			done(err)
		case <-ctx.Done():
		}
	}()
}

func (c *natsClient) leader(ctx context.Context) (string, error) {
	info, err := c.stream.Info(ctx)
	if err != nil {
		return "", err
	}
	return info.Cluster.Leader, nil
}

// read needs no consumer, which the cluster might place on the dead node.
func (c *natsClient) read(ctx context.Context, more func([]byte) bool) error {
	for sequence := uint64(1); ; sequence++ {
		var message *jetstream.RawStreamMsg
		// The API is away until the cluster has a leader again, and the stream's may come first.
		err := peers.Retry(ctx, func(ctx context.Context) (err error) {
			ctx, cancel := context.WithTimeout(ctx, c.jetStream.Options().DefaultTimeout)
			defer cancel()
			message, err = c.stream.GetMsg(ctx, sequence)
			return err
		})
		if err != nil || !more(message.Data) {
			return err
		}
	}
}

func (c *natsClient) close() { c.jetStream.Conn().Close() }

// kafkaClient sends with Kafka's Java client, in a child process, and does the rest with franz-go.
type kafkaClient struct {
	cluster  *peers.Cluster
	topic    string
	reader   *kgo.Client
	producer *exec.Cmd
	input    io.Writer

	mu      sync.Mutex
	waiting []func(error) // by line
}

func openKafkaClient(ctx context.Context, b *benchmark, cluster *peers.Cluster) (_ officialClient, err error) {
	j := job{workload: plain(1), topic: crashTopic}
	if err := b.driver.create(ctx, j); err != nil {
		return nil, err
	}
	c := &kafkaClient{cluster: cluster, topic: kafkaTopics(j)[0]}
	if c.producer, err = b.KafkaLineProducer(ctx, cluster, c.topic); err != nil {
		return nil, err
	}
	output, err := c.producer.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if c.input, err = c.producer.StdinPipe(); err != nil {
		return nil, err
	}
	if c.reader, err = kgo.NewClient(kgo.SeedBrokers(cluster.Addresses()...)); err != nil {
		return nil, err
	}
	if err := c.producer.Start(); err != nil {
		c.reader.Close()
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.producer.Process.Kill() }) // A send may be waiting for the pipe.
	go c.settle(output)
	return c, nil
}

// settle passes on the outcomes that the producer prints.
func (c *kafkaClient) settle(output io.Reader) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		index, reason, failed := bytes.Cut(lines.Bytes(), []byte(" "))
		n, err := strconv.Atoi(string(index))
		if err != nil {
			continue // a notice of the JVM's
		}
		if failed {
			err = errors.New(string(reason))
		}
		c.mu.Lock()
		done := c.waiting[n]
		c.mu.Unlock()
		done(err)
	}
}

func (c *kafkaClient) send(_ context.Context, payload []byte, done func(error)) {
	c.mu.Lock()
	c.waiting = append(c.waiting, done)
	c.mu.Unlock()
	if _, err := c.input.Write(append(payload, '\n')); err != nil {
		done(err)
	}
}

func (c *kafkaClient) leader(ctx context.Context) (string, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &c.topic}}
	response, err := request.RequestWith(ctx, c.reader)
	if err != nil {
		return "", err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if partition.Leader >= 0 {
				return c.cluster.Nodes[partition.Leader].Name, nil
			}
		}
	}
	return "", errors.New("it has none")
}

func (c *kafkaClient) read(ctx context.Context, more func([]byte) bool) error {
	c.reader.AddConsumeTopics(c.topic)
	for {
		fetches := c.reader.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			if !more(record.Value) {
				return nil
			}
		}
		if err := fetches.Err(); err != nil {
			return err
		}
	}
}

func (c *kafkaClient) close() {
	c.reader.Close()
	_ = c.producer.Process.Kill() // fails only if it has ended
	_ = c.producer.Wait()
}
