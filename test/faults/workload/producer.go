package workload

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/longhaul-mq/longhaul/test/faults/check"
)

const (
	// burst is how many messages a batching producer sends to one log at once.
	burst = 4
	// maxPending bounds what a producer keeps through an outage.
	maxPending = 2000
	// txnCost is how much slower a topic is written whose messages each take a transaction.
	txnCost = 6
	// lastingEvery is how many messages of a compacted topic come to one whose key is
	// never used again, and which must so outlast every compaction.
	lastingEvery = 100
	partitionKey = "partition"
	regionKey    = "region"
)

var keys = []string{"a", "b", "c", "d", "e", "f", "g"}

// producer sends to each log of one topic in turn.
type producer struct {
	workload  *Workload
	site      site
	topic     Topic
	logs      []*log
	histories []*check.Producer
	client    pulsar.Producer

	pending, acked atomic.Int64
	newestAcked    []atomic.Int64 // by log: when that message was sent, in Unix nanoseconds
}

func newProducer(w *Workload, s site, topic Topic, logs []*log) *producer {
	p := &producer{workload: w, site: s, topic: topic, logs: logs, newestAcked: make([]atomic.Int64, len(logs))}
	for _, l := range logs {
		p.histories = append(p.histories, l.history.Producer(s.Region))
	}
	return p
}

func (p *producer) open() (err error) {
	p.client, err = p.site.client.CreateProducer(pulsar.ProducerOptions{
		Topic:                   p.topic.Name,
		DisableBatching:         !p.topic.Batched,
		SendTimeout:             -1,
		BackOffPolicyFunc:       newSteadyBackoff,
		BatchingMaxMessages:     burst,
		BatchingMaxPublishDelay: 200 * time.Millisecond,
		MaxPendingMessages:      2 * maxPending,
		MessageRouter: func(m *pulsar.ProducerMessage, _ pulsar.TopicMetadata) int {
			partition, _ := strconv.Atoi(m.Properties[partitionKey]) // send wrote it.
			return partition
		},
	})
	if err != nil {
		return fmt.Errorf("%s: open a producer in %s: %w", p.topic.Name, p.site.Region, err)
	}
	return nil
}

func (p *producer) run(ctx context.Context, every time.Duration) {
	count := 1
	if p.topic.Batched {
		count = burst
	}
	if p.topic.Feeds != "" {
		every *= txnCost
	}
	ticker := time.NewTicker(every * time.Duration(count))
	defer ticker.Stop()
	for turn := 0; ; turn++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if p.pending.Load() >= maxPending {
			continue
		}
		key := keys[turn%len(keys)]
		if p.topic.Batched {
			// Key_Shared goes by a batch's first key, so all in it must be the same.
			key = p.site.Region
		} else if p.topic.Compacted && turn%lastingEvery == 0 {
			key = fmt.Sprint(p.site.Region, turn)
		}
		for range count * p.share() {
			p.send(turn%len(p.logs), key)
		}
	}
}

// share is how many regions' messages the producer sends at present.
func (p *producer) share() int {
	switch p.workload.favoured.Load().publishing {
	case "":
		return 1
	case p.site.Region:
		return len(p.workload.sites)
	}
	return 0
}

func (p *producer) send(partition int, key string) {
	payload, acked := p.histories[partition].Send(key)
	now := time.Now()
	message := &pulsar.ProducerMessage{
		Payload: payload, Key: key, EventTime: now, Properties: map[string]string{partitionKey: strconv.Itoa(partition), regionKey: p.site.Region},
	}
	p.pending.Add(1)
	p.client.SendAsync(context.Background(), message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		defer p.pending.Add(-1)
		if err == nil {
			acked(idOf(id))
			p.acked.Add(1)
			p.newestAcked[partition].Store(now.UnixNano())
		} else if !p.workload.mayRefuse.Load() || !errors.Is(err, pulsar.ErrProducerBlockedQuotaExceeded) {
			p.workload.Report(check.Failed, "%s: a send from %s: %v", p.logs[partition].name, p.site.Region, err)
		}
	})
}
