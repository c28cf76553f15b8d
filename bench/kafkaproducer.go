package main

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// kafkaProducer sends one connection's share of a job.
type kafkaProducer struct {
	client *kgo.Client
	job    job
	index  int
	topics []string

	// The rest belongs to the promises, which the client calls one at a time.
	acked        int64
	failure      error
	latency      perf.Histogram // of a paced job
	lastAck      time.Time
	longestPause time.Duration
}

func (d *kafkaDriver) produce(ctx context.Context, j job) (result perf.Result, err error) {
	producers := make([]*kafkaProducer, j.Connections)
	var group errgroup.Group
	for i := range producers {
		if producers[i], err = d.newProducer(j, i); err != nil {
			return result, err
		}
		defer producers[i].client.Close()
		group.Go(func() error { return d.prime(ctx, producers[i]) })
	}
	if err := group.Wait(); err != nil {
		return result, err
	}
	payloads := perf.NewPayloads(j.size, 1)
	j.begin()
	began := time.Now()
	for _, p := range producers {
		group.Go(func() error { return p.run(ctx, payloads, began) })
	}
	err = group.Wait()
	elapsed := time.Since(began)
	j.end()
	if err != nil {
		return result, err
	}
	latency := perf.NewHistogram()
	for _, p := range producers {
		result.Messages += p.acked
		result.LongestPause = max(result.LongestPause, p.longestPause.Seconds()*1000)
		latency.Add(p.latency)
	}
	result.Bytes, result.Latency = result.Messages*int64(j.size), latency.Latency()
	result.SetElapsed(elapsed)
	return result, nil
}

// newProducer makes an idempotent client that waits for all replicas. Unless the
// job is batched it never lingers, and sends together only what has queued up.
func (d *kafkaDriver) newProducer(j job, index int) (*kafkaProducer, error) {
	const recordOverhead = 400 // of a batch of one, with room to spare but none for a second
	batchBytes, linger := j.BatchKiB<<10, time.Duration(0)
	if j.strict {
		batchBytes = j.size + recordOverhead
	}
	if j.batch > 1 {
		linger = 5 * time.Millisecond // the Java client's default
	}
	c, err := d.client(j, kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerLinger(linger), kgo.ProducerBatchMaxBytes(int32(batchBytes)),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(j.Window/j.Connections),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProduceRequestTimeout(kafkaPatience), kgo.UnknownTopicRetries(-1))
	p := &kafkaProducer{client: c, job: j, index: index, latency: perf.NewHistogram()}
	topics := kafkaTopics(j)
	for i := index; i < max(len(topics), j.Connections); i += j.Connections {
		p.topics = append(p.topics, topics[i%len(topics)])
	}
	return p, err
}

// prime sends an empty record to each topic, since a client fetches a topic's
// metadata and its own producer id only when it has something to send.
func (d *kafkaDriver) prime(ctx context.Context, p *kafkaProducer) error {
	records := make([]*kgo.Record, len(p.topics))
	for i, topic := range p.topics {
		records[i] = &kgo.Record{Topic: topic}
	}
	if err := p.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.primers[p.job.topic] += int64(len(records))
	return nil
}

func (p *kafkaProducer) run(ctx context.Context, payloads *perf.Payloads, began time.Time) error {
	const slabRecords = 256
	clock := alarm.New(ctx)
	defer clock.Close()
	j, settle := p.job, p.settle
	p.lastAck = began
	var slab []kgo.Record
	for n, turn := int64(p.index), 0; n < j.count && ctx.Err() == nil; n, turn = n+int64(j.Connections), turn+1 {
		now, promise := time.Now(), settle
		at := now.Sub(began)
		if j.pace > 0 {
			at = time.Duration(float64(n) / j.pace * float64(time.Second))
			due := began.Add(at)
			if wait := due.Sub(now); wait > 0 {
				if err := clock.Sleep(wait); err != nil {
					return err
				}
			}
			promise = func(r *kgo.Record, err error) {
				p.settle(r, err)
				p.latency.Record(p.lastAck.Sub(due), 1)
			}
		}
		if j.duration > 0 && at >= j.duration {
			break
		}
		if len(slab) == 0 {
			slab = make([]kgo.Record, slabRecords)
		}
		record := &slab[0]
		record.Topic, record.Value, record.Timestamp, slab = p.topics[turn%len(p.topics)], payloads.At(n, 1), now, slab[1:]
		p.client.Produce(ctx, record, promise)
	}
	if err := p.client.Flush(ctx); err != nil {
		return err
	}
	return cmp.Or(p.failure, ctx.Err())
}

func (p *kafkaProducer) settle(_ *kgo.Record, err error) {
	if err != nil {
		p.failure = cmp.Or(p.failure, err)
		return
	}
	now := time.Now()
	p.acked, p.longestPause, p.lastAck = p.acked+1, max(p.longestPause, now.Sub(p.lastAck)), now
}
