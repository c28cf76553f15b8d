package subscription

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// pending is a subscription's acks in open transactions. Like those of an
// ackset.Set they only accumulate, until their transaction ends.
type pending struct {
	txns map[entry.Txn]*txnAcks
	// stakes has the individual acks of each entry.
	stakes map[uint64][]stake
	// fence is the offset after the last cumulative ack, or 0 if there is none.
	fence uint64
	// bytes is the memory of all the transactions' acks.
	bytes int
}

// stakeBytes is the memory that one ack takes besides its ack set.
const stakeBytes = 128

func weigh(at Position) int { return stakeBytes + 8*len(at.Unacked) }

// txnAcks is what one transaction has acked.
type txnAcks struct {
	offsets []uint64
	lowest  uint64
	// through is its cumulative ack, if it has one.
	through *Position
	bytes   int
}

// stake is a transaction's ack of an entry: all of it, but for the bits of unacked.
type stake struct {
	txn     entry.Txn
	unacked []int64
}

// intersect returns the bits that two sets have in common.
func intersect(a, b []int64) []int64 {
	both := make([]int64, min(len(a), len(b)))
	for i := range both {
		both[i] = a[i] & b[i]
	}
	return both
}

// subtract returns the bits of a that b lacks.
func subtract(a, b []int64) []int64 {
	left := slices.Clone(a)
	for i := range min(len(a), len(b)) {
		left[i] &^= b[i]
	}
	return left
}

func countBits(set []int64) (n int64) {
	for _, word := range set {
		n += int64(bits.OnesCount64(uint64(word)))
	}
	return n
}

// free narrows the unacked messages of an entry, nil for all, to those that no
// transaction has acked individually. The result is nil only if it still is all.
func (p *pending) free(offset uint64, unacked []int64) []int64 {
	for _, s := range p.stakes[offset] {
		if unacked == nil {
			unacked = s.unacked
		}
		unacked = intersect(unacked, s.unacked)
	}
	return unacked
}

// check says why an ack cannot join those that exist.
func (p *pending) check(a *TxnAck, acks *ackset.Set, maxBytes int) error {
	bytes := p.bytes
	for _, at := range a.Acks {
		bytes += weigh(at)
	}
	if bytes > maxBytes {
		return fmt.Errorf("%w: a subscription's acks in open transactions may take %d bytes, at %d each plus their ack sets", ErrInvalid, maxBytes, stakeBytes)
	}
	for _, at := range a.Acks {
		if acks.Has(at.Offset) || !a.Cumulative && !p.admits(a, at, acks.Unacked(at.Offset)) {
			return fmt.Errorf("%w (offset %d)", ErrTxnConflict, at.Offset)
		}
		if !a.Cumulative && at.Offset >= p.fence {
			continue
		}
		for txn, other := range p.txns {
			if txn != a.Txn && (other.through != nil || a.Cumulative && other.lowest <= at.Offset) {
				return fmt.Errorf("%w (offset %d, transaction %v)", ErrTxnConflict, at.Offset, txn)
			}
		}
	}
	return nil
}

// admits reports whether an individual ack adds a message to its transaction, and
// none that another has. It may name acked messages too: the Go client's always
// names all that it has acked of the batch.
func (p *pending) admits(a *TxnAck, at Position, unacked []int64) bool {
	stakes := p.stakes[at.Offset]
	if len(at.Unacked) == 0 {
		return !slices.ContainsFunc(stakes, func(s stake) bool { return s.txn != a.Txn || len(s.unacked) == 0 && !a.Repeated })
	}
	// The bits beyond a batch's size are zero, like those of acked messages.
	words := max(len(at.Unacked), (int(min(at.BatchSize, maxBatchSize))+63)/64)
	taken := subtract(wholeBatch(cmp.Or(at.BatchSize, math.MaxInt32), words), at.Unacked)
	if unacked != nil {
		taken = intersect(taken, unacked)
	}
	for _, s := range stakes {
		if s.txn == a.Txn && !a.Repeated {
			taken = intersect(taken, s.unacked)
		}
	}
	return countBits(taken) > 0 && !slices.ContainsFunc(stakes, func(s stake) bool {
		return s.txn != a.Txn && countBits(subtract(taken, s.unacked)) > 0
	})
}

// add records an ack. Doing so twice changes nothing.
func (p *pending) add(a *TxnAck) {
	if p.txns == nil {
		p.txns, p.stakes = map[entry.Txn]*txnAcks{}, map[uint64][]stake{}
	}
	t := p.txns[a.Txn]
	if t == nil {
		t = &txnAcks{lowest: math.MaxUint64}
		p.txns[a.Txn] = t
	}
	p.bytes -= t.bytes
	for _, at := range a.Acks {
		if a.Cumulative {
			t.raise(at)
			p.fence = max(p.fence, at.Offset+1)
			continue
		}
		stakes := p.stakes[at.Offset]
		if i := slices.IndexFunc(stakes, func(s stake) bool { return s.txn == a.Txn }); i >= 0 {
			stakes[i].unacked = intersect(stakes[i].unacked, at.Unacked)
			continue
		}
		p.stakes[at.Offset] = append(stakes, stake{a.Txn, slices.Clone(at.Unacked)})
		t.offsets, t.lowest = append(t.offsets, at.Offset), min(t.lowest, at.Offset)
		t.bytes += weigh(at)
	}
	p.bytes += t.bytes
}

func (t *txnAcks) raise(to Position) {
	if t.through != nil {
		t.bytes -= weigh(*t.through)
	}
	if t.through == nil || to.Offset > t.through.Offset {
		t.through = &Position{Offset: to.Offset, Unacked: slices.Clone(to.Unacked)}
	} else if to.Offset == t.through.Offset {
		t.through.Unacked = intersect(t.through.Unacked, to.Unacked)
	}
	t.bytes += weigh(*t.through)
}

// individual returns the individual acks of an open transaction.
func (p *pending) individual(txn entry.Txn) []Position {
	var acks []Position
	for _, offset := range p.txns[txn].offsets {
		for _, s := range p.stakes[offset] {
			if s.txn == txn {
				acks = append(acks, Position{Offset: offset, Unacked: s.unacked})
			}
		}
	}
	return acks
}

// take removes a transaction, and returns its acks.
func (p *pending) take(txn entry.Txn) (individual []Position, through *Position) {
	t := p.txns[txn]
	if t == nil {
		return nil, nil
	}
	individual, p.bytes = p.individual(txn), p.bytes-t.bytes
	for _, offset := range t.offsets {
		if p.stakes[offset] = slices.DeleteFunc(p.stakes[offset], func(s stake) bool { return s.txn == txn }); len(p.stakes[offset]) == 0 {
			delete(p.stakes, offset)
		}
	}
	if delete(p.txns, txn); len(p.txns) == 0 {
		*p = pending{}
	} else if t.through != nil {
		p.fence = 0
		for _, other := range p.txns {
			if other.through != nil {
				p.fence = max(p.fence, other.through.Offset+1)
			}
		}
	}
	return individual, t.through
}

// all returns every ack, in an order that does not depend on how they came.
func (p *pending) all() (all []TxnAck) {
	for _, txn := range slices.SortedFunc(maps.Keys(p.txns), compareTxns) {
		if acks := p.individual(txn); len(acks) > 0 {
			slices.SortFunc(acks, func(a, b Position) int { return cmp.Compare(a.Offset, b.Offset) })
			all = append(all, TxnAck{Txn: txn, Acks: acks})
		}
		if through := p.txns[txn].through; through != nil {
			all = append(all, TxnAck{Txn: txn, Acks: []Position{*through}, Cumulative: true})
		}
	}
	return all
}

func compareTxns(a, b entry.Txn) int {
	return cmp.Or(cmp.Compare(a.Coordinator, b.Coordinator), cmp.Compare(a.Sequence, b.Sequence))
}

// appendTxn starts the body of a recordPending or recordEnded.
func appendTxn(buf []byte, txn entry.Txn, flag bool) []byte {
	return appendFlag(varint.Append(buf, txn.Coordinator, txn.Sequence), flag)
}

func readTxn(d *varint.Decoder) (txn entry.Txn, flag bool) {
	return entry.Txn{Coordinator: d.Number(), Sequence: d.Number()}, d.Number() != 0
}

func (a *TxnAck) encode() []byte {
	body := appendTxn(nil, a.Txn, a.Cumulative)
	for _, at := range a.Acks {
		body = at.Append(body)
	}
	return body
}

func decodeTxnAck(body []byte) (a TxnAck, err error) {
	d := varint.Decoder{Rest: body}
	for a.Txn, a.Cumulative = readTxn(&d); len(d.Rest) > 0; {
		a.Acks = append(a.Acks, ReadPosition(&d))
	}
	return a, d.Err
}

// Append writes a position as uvarints: its offset, a count, and so many words
// of its ack set.
func (p Position) Append(buf []byte) []byte {
	buf = varint.Append(buf, p.Offset, uint64(len(p.Unacked)))
	for _, word := range p.Unacked {
		buf = varint.Append(buf, uint64(word))
	}
	return buf
}

// ReadPosition reads what Position.Append wrote.
func ReadPosition(d *varint.Decoder) Position {
	p := Position{Offset: d.Number()}
	for range d.Count() {
		p.Unacked = append(p.Unacked, int64(d.Number()))
	}
	return p
}
