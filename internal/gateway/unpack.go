package gateway

import (
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	// maxAssembly bounds a decompressed entry, and the chunks that a session has collected.
	maxAssembly = 128 << 20
	// maxPartials bounds the messages of one partition that lack chunks.
	maxPartials = 100
	// chunkOverhead is what a chunk is taken to cost beyond its bytes.
	chunkOverhead = 16
)

// opened is an entry whose messages are being given to the client.
type opened struct {
	held
	feed        *feed
	offset      uint64
	unacked     []int64
	publishTime int64
	// encrypted is the metadata of an entry that stays whole because it is encrypted.
	encrypted *pb.Metadata
	messages  []batch.Message
	// size is the memory that they take.
	size int
}

// partial is a chunked message whose last chunk is still to come.
type partial struct {
	group   string
	next    int32
	offsets []uint64
	payload []byte
}

func (p *partial) size() int { return len(p.payload) + chunkOverhead*len(p.offsets) }

func metadataOf(data []byte) (*pb.Metadata, []byte, error) {
	var parts wire.Entry
	meta := &pb.Metadata{}
	err := parts.Parse(data)
	if err == nil {
		err = meta.UnmarshalVT(parts.Metadata)
	}
	return meta, parts.Payload, err
}

// entryOf makes the entry that a producer would have sent with this metadata.
func entryOf(meta *pb.Metadata, payload []byte) ([]byte, error) {
	metadata, err := meta.MarshalVT()
	return wire.AppendEntry(nil, metadata, payload), err
}

// unpack makes a delivery the opened entry, unless it is a chunk that completes nothing.
func (c *consumer) unpack(f *feed, d *subscription.Delivery) error {
	summary, err := entry.ParseMetadata(d.Data)
	if err != nil {
		return err
	}
	o := opened{feed: f, offset: d.Offset, unacked: d.Unacked, publishTime: summary.PublishTime}
	o.batchSize, o.redeliveries = summary.BatchSize, d.Redeliveries
	data := d.Data
	if summary.Chunks > 1 {
		if data, o.chunks, err = c.assemble(f, d); data == nil || err != nil {
			return err
		}
	}
	if o.messages, err = batch.Messages(data, maxAssembly); errors.Is(err, batch.ErrEncrypted) {
		o.encrypted, o.messages, err = openEncrypted(data)
	}
	if err != nil {
		return err
	}
	for i := range o.messages {
		o.size += len(o.messages[i].Payload) + eventBytes
	}
	c.opened = o
	return nil
}

// payForUnpacked counts the opened entry and the partials.
func (c *consumer) payForUnpacked() {
	more := c.opened.size + c.assembling - c.unpacked
	c.unpacked += more
	c.account.Add(more)
}

// openEncrypted returns an entry as one message, whose payload is as it was stored.
func openEncrypted(data []byte) (*pb.Metadata, []batch.Message, error) {
	meta, payload, err := metadataOf(data)
	m := batch.Message{
		Index: -1, Payload: payload, Key: meta.GetPartitionKey(), HasKey: meta.PartitionKey != nil, KeyIsBase64: meta.GetPartitionKeyIsBase64(),
		OrderingKey: meta.OrderingKey, EventTime: int64(meta.GetEventTime()),
	}
	for _, p := range meta.Properties {
		m.Properties = append(m.Properties, batch.Property{Key: p.GetKey(), Value: p.GetValue()})
	}
	return meta, []batch.Message{m}, err
}

// assemble takes a chunk. For the last one it returns the whole message as an
// entry, and the offsets of the others.
func (c *consumer) assemble(f *feed, d *subscription.Delivery) (data []byte, others []uint64, err error) {
	meta, payload, err := metadataOf(d.Data)
	if err != nil {
		return nil, nil, err
	}
	index := meta.GetChunkIndex()
	i := slices.IndexFunc(f.partials, func(p *partial) bool { return p.group == meta.GetChunkGroup() })
	if i < 0 && index > 0 {
		return nil, nil, nil // Its start is before the subscription's, or was given up.
	} else if i < 0 {
		i, f.partials = len(f.partials), append(f.partials, &partial{group: meta.GetChunkGroup()})
	}
	p := f.partials[i]
	c.assembling -= p.size()
	if index == p.next {
		p.next, p.payload = p.next+1, append(p.payload, payload...)
	}
	if p.next == meta.GetChunkCount() {
		f.partials = slices.Delete(f.partials, i, i+1)
		meta.ChunkCount = nil
		data, err = entryOf(meta, p.payload)
		return data, p.offsets, err
	}
	// A chunk that the producer sent twice is acked with the rest.
	if index < p.next && (len(p.offsets) == 0 || d.Offset > p.offsets[len(p.offsets)-1]) {
		p.offsets = append(p.offsets, d.Offset)
	}
	for c.assembling += p.size(); len(f.partials) > maxPartials || c.assembling > maxAssembly && len(f.partials) > 0; {
		err = fmt.Errorf("the chunks of message %.100q do not fit in memory", f.partials[0].group)
		c.dropPartials(f, 1)
	}
	return nil, nil, err
}

func (c *consumer) dropPartials(f *feed, oldest int) {
	for _, p := range f.partials[:oldest] {
		c.assembling -= p.size()
	}
	f.partials = slices.Delete(f.partials, 0, oldest)
}
