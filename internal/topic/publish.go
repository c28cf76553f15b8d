package topic

import (
	"fmt"
	"math"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/prefetch"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Send is an entry on its way in.
type Send struct {
	// Data is in the form of package entry, with its checksum verified.
	Data                      []byte
	Sequence, HighestSequence uint64
	// Txn is the transaction that it is part of, or zero.
	Txn      entry.Txn
	Messages int32
	Flags    SendFlags
}

// SendFlags describe a Send.
type SendFlags uint8

const (
	// Chunk is a piece of a larger message.
	Chunk SendFlags = 1 << iota
	// Marker is a note between Pulsar's brokers. It is answered and not stored.
	Marker
	// TxnMayLinger says that the client leaves a transaction's id on its later
	// plain sends, as the Go client does with batches. If the producer's latest
	// transaction has that id and is committed, the send is taken as plain.
	TxnMayLinger
)

// NotStored is the Offset in the receipt of a duplicate, a marker or a refusal.
const NotStored uint64 = math.MaxUint64

// Receipt answers a Send, once it and all before it are confirmed.
type Receipt struct {
	Sequence, HighestSequence uint64
	Offset                    uint64
	// Refusal is an ErrNotAllowed or nil. See ProducerInfo.SkipsRefused.
	Refusal error
}

const (
	// metadataRoom is what an entry may take beyond the largest payload.
	metadataRoom = 10 << 10
	// maxSearch bounds the items of a trail that one attachment looks through in vain.
	maxSearch = 1 << 26
)

var errNotEncrypted = fmt.Errorf("%w: its namespace requires encryption", ErrNotAllowed)

// Publish appends the sends, which it copies. It is called from one goroutine,
// and blocks for a moment if memory is full. A failure detaches the producer,
// so no send is stored after one that the client would try again.
func (p *Producer) Publish(sends []Send) {
	prefetch.Value(p)
	prefetch.Value(p.topic)
	p.topic.log.Prefetch()
	if p.echo != nil {
		sends = p.dropEchoes(sends)
	}
	if !p.throttle(sends) {
		p.publish(sends)
	}
}

func (p *Producer) publish(sends []Send) {
	t := p.topic
	for len(sends) > 0 && !p.detached.Load() {
		n, size := CutSends(sends)
		if err := t.admit(size); err != nil {
			t.mu.Lock()
			defer t.unlock()
			p.turnAway(err)
			return
		}
		if !p.append(sends[:n], size) {
			return
		}
		sends = sends[n:]
	}
}

// CutSends returns how many of the sends go into one record, and their size.
// They have the same Txn.
func CutSends(sends []Send) (count, size int) {
	return cutRun(len(sends), func(i int) int {
		if sends[i].Txn != sends[0].Txn {
			return runBytes
		}
		return len(sends[i].Data)
	})
}

// newRun is an entries record in the making.
type newRun struct {
	policy *policy.Effective
	// dedup is the policy of that name, and inspect says that some policy needs
	// the metadata of every send.
	dedup, inspect bool
	// txn is the sends' transaction, if that is open.
	txn *txn
	// room is what the sends that have not been looked at may take.
	room int

	body    []byte
	entries int
	// marked says that the producer's sequence mark has moved, and marks has
	// those of others.
	marked bool
	marks  []byte

	// cluster is the Pulsar cluster that the producer forwards, and source its mark.
	cluster string
	source  *sourceMark
}

func (p *Producer) append(sends []Send, size int) bool {
	t := p.topic
	t.mu.Lock()
	defer t.unlock()
	if p.detached.Load() || p.trail == nil || t.phase != serving {
		t.share.Give(size)
		return false
	}
	prefetch.Value(p.trail)
	r := newRun{policy: t.Policy(), dedup: t.deduplicating(), txn: t.state.txns.open[sends[0].Txn], room: size}
	if r.cluster = Forwards(p.info.Name); r.cluster != "" {
		r.source = t.state.sourceMark(r.cluster)
	}
	r.inspect = r.cluster != "" || r.dedup || r.policy.EncryptionRequired || r.policy.MaxDelay > 0
	messages, bytes := t.state.messages, t.state.bytes
	var fatal error
	answered := 0
	for ; answered < len(sends); answered++ {
		send := &sends[answered]
		offset, refusal := p.take(send, &r)
		// Skipping one chunk would let the client report a torn message as sent. A
		// forwarded entry that was skipped would count as a repeat when it came again.
		if refusal != nil && (!p.info.SkipsRefused || send.Flags&Chunk != 0 || r.cluster != "") {
			fatal = refusal
			break
		}
		receipt := Receipt{Sequence: send.Sequence, HighestSequence: send.HighestSequence, Offset: offset, Refusal: refusal}
		if send.Flags&Marker != 0 && p.info.imports() {
			r.source.tell(&receipt)
		}
		p.pending.Push(receipt)
		r.room -= len(send.Data) + entryOverhead
	}
	p.passed += uint64(answered - r.entries)
	if r.entries > 0 {
		if r.marked {
			r.body = appendSequence(r.body, nil, p.trail.mark)
		}
		r.body = append(r.body, r.marks...)
		if r.source != nil {
			r.body = r.source.appendTo(varint.AppendBlob(append(r.body, markOfSource), entry.ReplicatorPrefix+r.cluster))
		}
		p.appended += uint64(r.entries)
		t.appendRecord(r.body, r.entries)
		t.meter.published(p.info.Region, len(r.body), r.entries)
		t.took(messages, bytes)
	}
	t.wait(waiter{bytes: size, producer: p, receipts: answered})
	if fatal != nil {
		p.dismiss(fatal)
	}
	t.checkpointIfDue()
	return fatal == nil
}

// take adds a send to the run, unless it is stored already or must not be.
func (p *Producer) take(send *Send, r *newRun) (offset uint64, refusal error) {
	if send.Flags&Marker != 0 {
		return NotStored, nil
	}
	if p.resending {
		if offset, found := p.findResent(send); found {
			return offset, nil
		}
	}
	if r.txn == nil && send.Txn != (entry.Txn{}) && !p.lingers(send) {
		return NotStored, errTxnNotOpen(send.Txn)
	}
	if !r.inspect && len(send.Data) <= r.policy.MaxMessageSize {
		return p.store(send, r), nil
	}
	m, err := entry.ParseMetadata(send.Data)
	if err != nil {
		return NotStored, fmt.Errorf("%w: %w", ErrNotAllowed, err)
	}
	s := p.sequenceOf(send, &m)
	if r.cluster != "" {
		if at, ok := entry.Source(send.Data, r.cluster); ok {
			return p.takeForwarded(send, r, &m, &s, at)
		}
	}
	if r.dedup && p.isDuplicate(&s) {
		return NotStored, nil
	}
	if err := checkMessage(r.policy, send.Data, &m); err != nil {
		return NotStored, err
	}
	if r.dedup {
		p.advance(&s, r)
	}
	return p.store(send, r), nil
}

// takeForwarded is the rest of take for an entry that has a position in its cluster.
func (p *Producer) takeForwarded(send *Send, r *newRun, m *entry.Metadata, s *sequenced, at entry.Position) (offset uint64, refusal error) {
	if r.source.covers(at, m.PublishTime) {
		return NotStored, nil
	}
	if err := checkMessage(r.policy, send.Data, m); err != nil {
		return NotStored, err
	}
	if err := p.topic.state.passSource(r, at, m.PublishTime); err != nil {
		return NotStored, err
	}
	// Producers that follow an import go on with their sequence ids. Beside a
	// replicator, one of the same name may be at work here.
	if r.dedup && p.info.imports() && !p.isDuplicate(s) {
		p.advance(s, r)
	}
	return p.store(send, r), nil
}

// findResent looks for a send in the trail. One that is not there does not end
// the resending, because it may have been passed over the first time as well.
func (p *Producer) findResent(send *Send) (offset uint64, found bool) {
	if offset, found = p.trail.find(p.resendFrom, send.Sequence, entry.Checksum(send.Data)); found {
		p.resendFrom = offset + 1
	} else {
		p.searched += p.trail.sent.Len() - p.trail.index(p.resendFrom)
		p.resending = p.searched < maxSearch
	}
	return offset, found
}

func (p *Producer) lingers(send *Send) bool {
	x := p.trail.txn
	return send.Flags&TxnMayLinger != 0 && x != nil && x.id == send.Txn && x.committed
}

// checkMessage applies the policies that judge one entry. Clients cut chunks to
// the cluster's largest size, so a topic's own does not apply to them.
func checkMessage(limits *policy.Effective, data []byte, m *entry.Metadata) error {
	limit, payload := limits.MaxMessageSize, len(entry.Payload(data))
	switch {
	case limit > 0 && m.Chunks <= 1 && (payload > limit || len(data) > limit+metadataRoom):
		return fmt.Errorf("%w: a message of %d bytes and %d of metadata; the maximum message size is %d",
			ErrNotAllowed, payload, len(data)-payload, limit)
	case limits.EncryptionRequired && !m.Encrypted:
		return errNotEncrypted
	case limits.DelayedDelivery && limits.MaxDelay > 0 && m.DeliverAt > m.PublishTime &&
		uint64(m.DeliverAt-m.PublishTime) > uint64(limits.MaxDelay/time.Millisecond):
		return fmt.Errorf("%w: Exceeds max allowed delivery delay of %d milliseconds", ErrNotAllowed, limits.MaxDelay.Milliseconds())
	}
	return nil
}

func (p *Producer) store(send *Send, r *newRun) (offset uint64) {
	s := &p.topic.state
	offset = p.topic.next.Offset + uint64(r.entries)
	if r.entries == 0 {
		header := ownRun{offset: offset, producer: p.info.Name, settled: p.trail.settled(offset), first: send.Data}
		if r.txn != nil {
			header.txn, p.trail.txn = r.txn.id, r.txn
			s.txns.hold(r.txn, offset, s.own)
		}
		r.body, p.resending = s.startOwnRun(header, r.room), false
	}
	r.body, s.own = appendEntry(r.body, send.Data, send.Messages, send.Sequence), s.own.Add(send.Data)
	r.entries++
	s.count(send.Messages, len(send.Data))
	p.trail.add(sent{sequence: send.Sequence, offset: offset, checksum: entry.Checksum(send.Data)})
	p.messages += uint64(send.Messages)
	p.bytes += uint64(len(send.Data))
	if send.Flags&Chunk != 0 {
		p.chunks++
	}
	return offset
}
