package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/twmb/murmur3"
	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	maxPendingBytes = 16 << 20
	// messageOverhead is what a pending message is taken to cost beyond its bytes.
	messageOverhead = 512
	sendTimeout     = 30 * time.Second
)

// outgoing is a message on its way to a topic.
type outgoing struct {
	// metadata lacks the producer, the time, and unless the client chose it, the sequence id.
	metadata pb.Metadata
	payload  []byte
	// context is the sender's own.
	context *text
	// done gets the outcome, on the partition's goroutine.
	done func(m *outgoing, id messageID, err error)

	// cost is its part of the publisher's room, and size the memory that it takes.
	cost, size int64
	submitted  time.Time
	sequence   uint64
	published  uint64
}

// publishing says how a publisher works.
type publishing struct {
	info topic.ProducerInfo
	// author is the producer's name in the messages, if it is not info.Name.
	author string
	// patient waits for another producer of the same name to leave.
	patient bool
	// prepaid says that the caller has paid for the messages' memory.
	prepaid            bool
	murmur, roundRobin bool
	// firstSequence is nil to go on from the last that the topic knows of.
	firstSequence *uint64
	// timeout and maxPending are 0 for no limit, and maxBatch for no batches.
	timeout              time.Duration
	maxPending, maxBatch int
	compression          pb.Metadata_Compression
}

// publisher sends messages to a topic, or to its partitions. One goroutine uses it.
type publisher struct {
	publishing
	gateway *Gateway
	topic   names.Topic
	room    *semaphore.Weighted
	// account pays for the pending messages, of pendingBytes in all. finished has a
	// token once some have left.
	account      *budget.Account
	pendingBytes atomic.Int64
	finished     chan struct{}
	// leaving is closed when no more messages will come, and ctx ends when the rest are given up.
	leaving chan struct{}
	ctx     context.Context
	abort   context.CancelFunc
	running sync.WaitGroup

	partitions int
	counted    time.Time
	// turn is the partition for messages without a key.
	turn    int
	outlets map[int]*outlet
}

// newPublisher attaches to one partition, so that a refusal comes before any message.
func (g *Gateway) newPublisher(ctx context.Context, name names.Topic, how publishing) (*publisher, error) {
	partitions, err := g.options.Catalog.PartitionsOnUse(ctx, name)
	if err != nil {
		return nil, err
	}
	how.info.Generated = how.info.Name == ""
	how.info.Name = cmp.Or(how.info.Name, "gateway-"+rand.Text())
	how.info.ClientVersion, how.info.Since, how.info.SkipsRefused = clientVersion, time.Now(), true
	how.author = cmp.Or(how.author, how.info.Name)
	p := &publisher{
		publishing: how, gateway: g, topic: name, room: semaphore.NewWeighted(maxPendingBytes), leaving: make(chan struct{}),
		partitions: partitions, counted: time.Now(), turn: mathrand.IntN(max(partitions, 1)), outlets: map[int]*outlet{},
	}
	o := p.newOutlet(p.turn)
	if o.current, err = o.attach(ctx, !how.patient); err != nil {
		return nil, err
	}
	p.ctx, p.abort = context.WithCancel(context.Background())
	if p.finished = make(chan struct{}, 1); !how.prepaid {
		p.account = g.options.Memory.Own()
	}
	p.running.Go(o.run)
	return p, nil
}

// submit takes a message whose frame had the given size. It waits while too much is pending.
func (p *publisher) submit(ctx context.Context, m *outgoing, size int) error {
	m.cost = min(int64(size+messageOverhead), maxPendingBytes)
	if p.maxPending > 0 {
		m.cost = max(m.cost, maxPendingBytes/int64(p.maxPending))
	}
	if err := p.room.Acquire(ctx, m.cost); err != nil {
		return err
	}
	if err := p.pay(ctx, m, size); err != nil {
		p.room.Release(m.cost)
		return err
	}
	if m.submitted = time.Now(); p.partitions > 0 && m.submitted.Sub(p.counted) > tick {
		p.partitions, p.counted = p.gateway.recount(ctx, p.topic, p.partitions), m.submitted
	}
	index := p.route(m.metadata.PartitionKey)
	o := p.outlets[index]
	if o == nil {
		o = p.newOutlet(index)
		p.running.Go(o.run)
	}
	o.inbox.post(m)
	return nil
}

// pay counts a message, which is held once as it came and once in its entry. While
// memory is short it first waits for the earlier ones to leave.
func (p *publisher) pay(ctx context.Context, m *outgoing, size int) error {
	if p.account == nil {
		return nil
	}
	m.size = int64(2*size + messageOverhead)
	for {
		pending := p.pendingBytes.Load()
		if pending == 0 || pending+m.size <= int64(p.gateway.options.Memory.Allowance(minWindow, 2*maxPendingBytes)) {
			p.pendingBytes.Add(m.size)
			p.account.Add(int(m.size))
			return nil
		}
		select {
		case <-p.finished:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// release gives back what a message took.
func (p *publisher) release(m *outgoing) {
	p.room.Release(m.cost)
	p.pendingBytes.Add(-m.size)
	p.account.Add(-int(m.size))
	alarm.Wake(p.finished)
}

// recount returns the partitions that a topic has now. Its clients hear of any trouble anyway.
func (g *Gateway) recount(ctx context.Context, name names.Topic, before int) int {
	ctx, cancel := context.WithTimeout(ctx, tick)
	defer cancel()
	now, _ := g.options.Catalog.Partitions(ctx, name)
	return max(now, before)
}

// route picks a partition as the Java client does.
func (p *publisher) route(key *string) int {
	var hash uint32
	switch {
	case p.partitions == 0:
		return 0
	case key == nil:
		index := p.turn
		if p.roundRobin {
			p.turn = (p.turn + 1) % p.partitions
		}
		return index
	case p.murmur:
		hash = murmur3.StringSum32(*key)
	default:
		for _, unit := range utf16.Encode([]rune(*key)) {
			hash = 31*hash + uint32(unit)
		}
	}
	return int(hash&(1<<31-1)) % p.partitions
}

// close returns once every message has its outcome. Those still pending after patience fail.
func (p *publisher) close(patience time.Duration) {
	close(p.leaving)
	defer p.abort()
	defer time.AfterFunc(patience, p.abort).Stop()
	p.running.Wait()
}
