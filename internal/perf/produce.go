package perf

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// writeSize is where a write is cut, so that it stays in the core's cache
	// and a PONG never waits long behind it.
	writeSize = 256 << 10
	// The default window is the smaller of these, in entries and in bytes.
	windowEntries = 16 << 10
	windowBytes   = 16 << 20
	// maxEntry bounds size times batch before any broker has stated its limit.
	maxEntry = 256 << 20
	minRate  = 0.001
)

// ProduceOptions describe the load that Produce makes.
type ProduceOptions struct {
	Options
	// Size is the bytes of random payload in a message.
	Size int
	// Batch is the messages in an entry; 0 or 1 sends them unbatched.
	Batch int
	// Keys is how many keys the entries take in turn; 0 sends them without.
	Keys int
	// Rate is in messages a second, over all topics; 0 is as fast as the window
	// allows. At a fixed rate latency counts from when an entry was due, however
	// late it went out.
	Rate float64
	// Payload, if set, gives the nth message in place of random bytes, and Size is
	// their mean. Such messages go unbatched, and carry no stamp of their sending.
	Payload func(n int64) []byte
}

// Produce publishes to the topics in turn, and waits for every ack. With an
// error it still returns what was measured until then.
func Produce(ctx context.Context, options ProduceOptions) (Result, error) {
	r, err := newRun(options.Options)
	if err != nil {
		return Result{}, err
	}
	size, batch := options.Size, cmp.Or(options.Batch, 1)
	switch {
	case batch < 1 || batch > wire.MaxBatch:
		return Result{}, invalid("a batch must have 1 to %d messages", wire.MaxBatch)
	case batch > 1 && options.Payload != nil:
		return Result{}, invalid("given payloads cannot be batched")
	case size < 0 || size > maxEntry/batch:
		return Result{}, invalid("size times batch must be from 0 to %d bytes", maxEntry)
	case options.Keys < 0:
		return Result{}, invalid("the number of keys cannot be negative")
	case options.Rate != 0 && !(options.Rate >= minRate):
		return Result{}, invalid("the rate must be 0 (no limit) or at least %v", minRate)
	case r.Window != 0 && r.Window < batch*r.Connections:
		return Result{}, invalid("a window of %d is too small for %d connections with batches of %d", r.Window, r.Connections, batch)
	}
	window := r.Window / batch
	if window == 0 {
		window = max(min(windowEntries, windowBytes/max(size*batch, 1)), 2*r.Connections)
	}
	payloads, name := NewPayloads(size, batch), "perf-"+rand.Text()[:8]
	err = r.execute(ctx, func(l *lane, _ int) (role, error) {
		return &publisher{
			lane: l, payloads: payloads, given: options.Payload, size: size, batch: batch, keys: int64(options.Keys), rate: options.Rate,
			name: fmt.Sprint(name, "-", l.index), producers: make([]producer, len(l.seats)),
			window: window / r.Connections, next: int64(l.index),
		}, nil
	})
	return r.result(r.began), err
}

// publisher is a lane's role in Produce. Entries are numbered over the whole
// run, and the lanes take them in turn.
type publisher struct {
	*lane
	payloads    *Payloads
	given       func(n int64) []byte
	size, batch int
	keys        int64
	rate        float64
	name        string
	producers   []producer // by seat

	window, inFlight int // in entries
	next             int64
	turn             int             // the seat that gets the next entry
	exhausted        bool            // there are no more entries
	ready            fifo.Queue[int] // seats with entries to write
	metadata         []byte
}

// producer is the state of one seat.
type producer struct {
	unacked fifo.Queue[flight]
	// written is how many of those have gone out since the seat registered.
	written int
	queued  bool // in publisher.ready
	epoch   uint64
	// sequence is the next entry's, and unsent the first that never went out.
	sequence, unsent uint64
	lastID           position
	lastAck          time.Duration
}

// flight is all that is needed to write an entry, the same every time.
type flight struct {
	number   int64
	sequence uint64
	at       time.Duration
	messages int32
	resent   bool
}

// position is the part of a message id that orders a topic.
type position struct {
	ledger, entry int64
	known         bool
}

func (p position) follows(other position) bool {
	return !other.known || p.ledger > other.ledger || p.ledger == other.ledger && p.entry > other.entry
}

func (p *publisher) join(c *conn, s *seat, request uint64) (*pb.Command, error) {
	if size := len(p.payloads.At(0, p.batch)); size+metadataRoom > c.maxMessage {
		return nil, invalid("entries of %d bytes, with their metadata, are over the broker's limit of %d", size, c.maxMessage)
	}
	state := &p.producers[s.index]
	state.epoch++
	return &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{
		Topic: new(string(s.topic)), ProducerId: new(s.id), RequestId: &request, Name: &p.name, Epoch: new(state.epoch - 1),
	}}, nil
}

func (p *publisher) joined(s *seat) {
	p.producers[s.index].written = 0
	p.markReady(s.index)
}

func (p *publisher) leave(s *seat, request uint64) *pb.Command {
	return &pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{ProducerId: new(s.id), RequestId: &request}}
}

func (p *publisher) waiting() bool { return p.inFlight > 0 }

func (p *publisher) markReady(seat int) {
	if state := &p.producers[seat]; !state.queued && state.written < state.unacked.Len() {
		state.queued = true
		p.ready.Push(seat)
	}
}

func (p *publisher) fill(now time.Duration) (due time.Duration, done bool) {
	for size := 0; size < writeSize; {
		if p.ready.Len() == 0 {
			var admitted bool
			if due, admitted = p.admit(now); !admitted {
				break
			}
		}
		seat := p.ready.Pop()
		p.producers[seat].queued = false
		if s := p.seats[seat]; s.conn != nil {
			size += p.encode(s)
			p.markReady(seat)
		}
	}
	return due, p.exhausted && p.inFlight == 0
}

// admit gives the next entry to a seat, if the limits, the window and the rate
// allow. If only the rate is against it, it returns when the entry is due.
func (p *publisher) admit(now time.Duration) (due time.Duration, admitted bool) {
	r := p.run
	before, messages, at := p.next*int64(p.batch), int64(p.batch), now
	if r.Count > 0 {
		messages = min(messages, r.Count-before)
	}
	if p.rate > 0 {
		at = r.began + time.Duration(math.Round(float64(before)/p.rate*float64(time.Second)))
	}
	if messages <= 0 || r.stopping.Load() || r.Duration > 0 && at-r.began >= r.Duration {
		p.exhausted = true
	}
	if p.exhausted || p.inFlight == p.window {
		return 0, false
	}
	if at > now {
		return at, false
	}
	state := &p.producers[p.turn]
	state.unacked.Push(flight{number: p.next, sequence: state.sequence, at: at, messages: int32(messages)})
	state.sequence += uint64(messages)
	p.markReady(p.turn)
	p.inFlight++
	p.next += int64(len(r.lanes))
	if p.turn++; p.turn == len(p.seats) {
		p.turn = 0
	}
	return 0, true
}

// encode adds a seat's next unwritten entry to the output, and returns its size.
func (p *publisher) encode(s *seat) int {
	state := &p.producers[s.index]
	f := state.unacked.At(state.written)
	state.written++
	if f.sequence < state.unsent {
		f.resent = true
		p.total.Repeated += int64(f.messages)
	} else {
		state.unsent = f.sequence + 1
	}
	send, batchSize := wire.Send{Producer: s.id, Sequence: f.sequence, Messages: f.messages}, 0
	if p.batch > 1 {
		send.HighestSequence, batchSize = f.sequence+uint64(f.messages)-1, int(f.messages)
	}
	payload := p.payloads.At(f.number, int(f.messages))
	if p.given != nil {
		payload = p.given(f.number)
	}
	if p.metadata = p.metadata[:0]; p.keys > 0 {
		p.metadata = appendKey(p.metadata, f.number%p.keys)
	}
	p.metadata = appendMetadata(p.metadata, p.name, f.sequence, p.run.epoch.UnixNano()+int64(f.at), len(payload), batchSize)
	if p.given != nil {
		p.metadata = p.metadata[:len(p.metadata)-len(stampHead)-stampDigits]
	}
	size, out := wire.EntrySize(p.metadata, payload), p.output(s.conn)
	*out = wire.AppendEntry(send.Append(*out, size), p.metadata, payload)
	return size
}

func (p *publisher) receive(c *conn, frame *wire.Frame, now time.Duration) error {
	var receipt wire.Receipt
	if err := receipt.Parse(frame.Body); err != nil {
		return err
	}
	s := c.seats[receipt.Producer]
	if s == nil || s.conn != c {
		return nil
	}
	state := &p.producers[s.index]
	if state.written == 0 {
		return fmt.Errorf("%s: a receipt for message %d, with none in flight", s.topic, receipt.Sequence)
	}
	f := state.unacked.Pop()
	if receipt.Sequence != f.sequence {
		return fmt.Errorf("%s: receipts out of order: message %d came when %d was due", s.topic, receipt.Sequence, f.sequence)
	}
	// A broker that drops a resent entry as a duplicate need not give its id.
	if !f.resent {
		id := position{receipt.Ledger, receipt.Entry, true}
		if !id.follows(state.lastID) {
			return fmt.Errorf("%s: receipts out of order: message %d has id %d:%d, after %d:%d",
				s.topic, f.sequence, id.ledger, id.entry, state.lastID.ledger, state.lastID.entry)
		}
		state.lastID = id
	}
	p.count(s, now, int64(f.messages), int64(f.messages)*int64(p.size), now-f.at, now-max(state.lastAck, f.at))
	state.lastAck = now
	state.written--
	p.inFlight--
	return nil
}
