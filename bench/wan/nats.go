//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsTuning replaces the compression that a leaf node picks for a long round
// trip, which takes much CPU, with its lightest.
const natsTuning = "compression: s2_fast"

func fetchNATS(ctx context.Context, s *settings) error {
	_, err := s.NATSProgram(ctx)
	return err
}

// natsWith starts the west as a leaf node of the east, with this setting at both ends.
func natsWith(setting string) func(*rig) (driver, error) {
	return func(r *rig) (driver, error) {
		eastern, eastErr := startNATS(r, r.east, "port: 7422\n"+setting)
		western, westErr := startNATS(r, r.west, fmt.Sprintf("remotes: [{url: \"nats-leaf://%s:7422\"\n%s}]", r.east.address, setting))
		if err := errors.Join(eastErr, westErr); err != nil {
			return nil, err
		}
		for _, topic := range []string{randomTopic, logTopic} {
			_, sourceErr := eastern.CreateStream(r.ctx, jetstream.StreamConfig{Name: topic})
			_, mirrorErr := western.CreateStream(r.ctx, jetstream.StreamConfig{Name: topic, Mirror: &jetstream.StreamSource{Name: topic, Domain: r.east.name}})
			if err := errors.Join(sourceErr, mirrorErr); err != nil {
				return nil, err
			}
		}
		return &natsDriver{eastern, western}, nil
	}
}

func startNATS(r *rig, at *site, leaf string) (jetstream.JetStream, error) {
	dir, err := r.directory(at.name, fmt.Sprintf("server_name: %[1]s\njetstream {\nstore_dir: data\ndomain: %[1]s\n}\nleafnodes {\n%[2]s\n}\n", at.name, leaf))
	if err != nil {
		return nil, err
	}
	program, err := r.NATSProgram(r.ctx)
	if err != nil {
		return nil, err
	}
	if err := r.launch(at, dir, exec.Command(program, "--config", "conf")); err != nil {
		return nil, err
	}
	var conn *nats.Conn
	if err := r.until("NATS to start", func(context.Context) (err error) { conn, err = nats.Connect(at.address); return err }); err != nil {
		return nil, err
	}
	r.closers = append(r.closers, conn.Close)
	return jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
}

// natsDriver works streams in files, each with one subject of its own name.
type natsDriver struct{ east, west jetstream.JetStream }

func (d *natsDriver) publish(ctx context.Context, w *workload, first, end int64) error {
	const window = 2000
	acks := make([]jetstream.PubAckFuture, window)
	for n := first; n < end+window; n++ {
		ack := &acks[n%window]
		if n-window >= first {
			select {
			case <-(*ack).Ok():
			case err := <-(*ack).Err():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if n < end {
			var err error
			if *ack, err = d.east.PublishAsync(w.topic, w.payload(n)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *natsDriver) arrived(ctx context.Context, topic string) (int64, error) {
	stream, err := d.west.Stream(ctx, topic)
	if err != nil {
		return 0, err
	}
	return int64(stream.CachedInfo().State.Msgs), nil
}

func (d *natsDriver) read(ctx context.Context, topic string, count int64, check func([]byte) error) error {
	consumer, err := d.west.OrderedConsumer(ctx, topic, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(5000))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for range count {
		message, err := messages.Next()
		if err != nil {
			return err
		}
		if err := check(message.Data()); err != nil {
			return err
		}
	}
	return nil
}
