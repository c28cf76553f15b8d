package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

// driver loads one running system.
type driver interface {
	// tunings lists what is worth trying for the highest rate, the likeliest first.
	// It is empty if the system has nothing like the workload.
	tunings(w workload) []tuning
	// create makes the job's topics, such that they keep every message.
	create(ctx context.Context, j job) error
	produce(ctx context.Context, j job) (perf.Result, error)
	// consume reads and acks the job's topic from its start, through a new
	// subscription. The job's duration counts from the first delivery, since a server
	// may take a while to choose a consumer.
	consume(ctx context.Context, j job, subscription string) (perf.Result, error)
	// held counts the messages that the server holds, of which acked are expected.
	held(ctx context.Context, j job, acked int64) (int64, error)
	remove(ctx context.Context, j job) error
}

// endpoints say how a driver reaches a system. Addresses are host:port.
type endpoints struct {
	addresses []string
	// admins serve Pulsar's admin API.
	admins []string
	// secure addresses take TLS, with a certificate that trust accepts.
	secure []string
	trust  *tls.Config
	// replicas is how many copies a topic has; 0 means 1.
	replicas int
}

func (e endpoints) copies() int { return max(e.replicas, 1) }

// route returns a job's addresses, and its TLS settings if it has any.
func (e endpoints) route(j job) ([]string, *tls.Config) {
	if j.tls {
		return e.secure, e.trust
	}
	return e.addresses, nil
}

// tuning is one way for a client to send a workload.
type tuning struct {
	Connections int `json:"connections"`
	Window      int `json:"window"`
	// Mode and Streams apply to NATS.
	Mode    natsMode `json:"mode,omitempty"`
	Streams int      `json:"streams,omitempty"`
	// BatchKiB bounds a record batch of Kafka's.
	BatchKiB int `json:"batch_kib,omitempty"`
}

func (t tuning) String() string {
	text := fmt.Sprintf("%dc w%d", t.Connections, t.Window)
	if t.Streams > 1 {
		text += fmt.Sprintf(" %ds", t.Streams)
	}
	if t.Mode != "" {
		text += " " + string(t.Mode)
	}
	if t.BatchKiB > 0 {
		text += fmt.Sprintf(" %d KiB", t.BatchKiB)
	}
	return text
}

// job is one run. It ends after count messages or after duration, if that is set.
type job struct {
	workload
	tuning
	topic    string
	count    int64
	duration time.Duration
	pace     float64 // messages a second; 0: as fast as the window allows
	keys     int     // how many keys the messages have, where subscriptions use them
	// onBegin and onEnd, if set, enclose the load, without its setting up.
	onBegin, onEnd func()
}

// begin is what a driver calls when its clients are ready. It may block.
func (j job) begin() {
	if j.onBegin != nil {
		j.onBegin()
	}
}

// end is what a driver calls after the last ack or delivery.
func (j job) end() {
	if j.onEnd != nil {
		j.onEnd()
	}
}

// readAhead is how many messages each consumer may have been sent and not yet taken.
func (j job) readAhead() int { return max(20_000/max(j.subscriptions, 1), 1000) }
