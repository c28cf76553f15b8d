package migrate

import (
	"context"
	"fmt"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// question is the entry of a marker. Its receipt says how far the topic has got with
// the source, once all before it are confirmed.
var question = func() []byte {
	metadata, err := (&pb.Metadata{ProducerName: new("import"), SequenceId: new(uint64(0)), PublishTime: new(uint64(0)), MarkerType: new(int32(0))}).MarshalVT()
	if err != nil {
		panic(err)
	}
	return wire.AppendEntry(nil, metadata, nil)
}()

// pending is a send that awaits its receipt. A question has no messages or bytes.
type pending struct{ messages, bytes int32 }

// publisher writes one log in Longhaul. It never waits for a receipt but in position;
// the broker's own limits hold it back. One goroutine at a time may send.
type publisher struct {
	log     *logCopy
	conn    *conn
	send    wire.Send
	out     []byte
	answers chan entry.Position
	// confirmed belongs to the connection's goroutine.
	confirmed Counts

	mu      sync.Mutex
	pending fifo.Queue[pending]
}

func (l *logCopy) openPublisher(ctx context.Context) (*publisher, error) {
	c, err := connect(ctx, l.m.to, l.name)
	if err != nil {
		return nil, err
	}
	p := &publisher{log: l, conn: c, answers: make(chan entry.Position, 1)}
	c.setReceiver(p)
	// The topic may admit only producers that have a schema, or that encrypt.
	latest, err := c.request(func(id uint64) *pb.Command {
		return &pb.Command{Type: pb.Command_GET_SCHEMA.Enum(), FetchSchema: &pb.FetchSchema{RequestId: &id, Topic: new(string(l.name))}}
	})
	if err == nil {
		_, err = c.request(func(id uint64) *pb.Command {
			return &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{
				RequestId: &id, ProducerId: &p.send.Producer, Topic: new(string(l.name)), Name: new(entry.ImporterPrefix + l.m.SourceCluster),
				Encrypted: new(true), Schema: latest.FetchSchemaResponse.GetSchema(),
			}}
		})
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) close() {
	// If this fails, the end of the connection closes the producer.
	_, _ = p.conn.request(func(id uint64) *pb.Command {
		return &pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{ProducerId: &p.send.Producer, RequestId: &id}}
	})
	p.conn.close()
	_ = p.flush() // it cannot fail
}

func (p *publisher) expect(sent pending) {
	p.send.Sequence++
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending.Push(sent)
}

// add queues an entry, of so many whole messages, for the next write.
func (p *publisher) add(metadata, payload []byte, messages int32) {
	size := wire.EntrySize(metadata, payload)
	p.expect(pending{messages, int32(size)})
	p.out = wire.AppendEntry(p.send.Append(p.out, size), metadata, payload)
}

func (p *publisher) write() error {
	err := p.conn.write(p.out)
	p.out = p.out[:0]
	return err
}

// position waits until all that was added is stored. It returns the place at the source
// of the last entry that the topic has taken from there, or earliest.
func (p *publisher) position() (entry.Position, error) {
	p.expect(pending{})
	p.out = append(p.send.Append(p.out, len(question)), question...)
	if err := p.write(); err != nil {
		return earliest, err
	}
	select {
	case at := <-p.answers:
		return at, nil
	case <-p.conn.ctx.Done():
		return earliest, context.Cause(p.conn.ctx)
	}
}

func (p *publisher) receive(frame *wire.Frame) error {
	var receipt wire.Receipt
	if err := receipt.Parse(frame.Body); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending.Len() == 0 {
		return fmt.Errorf("%w: a receipt for nothing", wire.ErrMalformed)
	}
	sent := p.pending.All()[0]
	p.pending.Drop(1)
	switch {
	case sent.bytes > 0 && receipt.Ledger < 0:
		return finalf("later messages have come from %s meanwhile, so these cannot be added; was geo-replication turned on?", p.log.m.SourceCluster)
	case sent.bytes > 0:
		p.confirmed.Entries++
		p.confirmed.Messages += int64(sent.messages)
		p.confirmed.Bytes += int64(sent.bytes)
	case receipt.Sequence == 0:
		p.answers <- earliest
	default:
		p.answers <- entry.Position{Ledger: int64(receipt.Sequence) - 1, Entry: int64(receipt.HighestSequence)}
	}
	return nil
}

func (p *publisher) flush() error {
	p.log.confirmed.Add(p.confirmed.Entries)
	p.log.m.count(func(c *Counts) {
		c.Entries += p.confirmed.Entries
		c.Messages += p.confirmed.Messages
		c.Bytes += p.confirmed.Bytes
	})
	p.confirmed = Counts{}
	return nil
}
