package topic

import (
	"encoding/binary"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A record's body starts with the format version and the kind of record.
// Numbers are uvarints unless marked, and strings have a length before them.
//
//	entries        flags, [origin], mark, [producer], settled, [txn], before,
//	               then for each entry: messages, sequence, length, data,
//	               then to the end, for each sequence mark that moved: producer, mark
//	withheld       origin, mark, count, then each entry as above
//	gap            origin, mark, reason
//	fork           origin, mark
//	checkpoint     see state.go
//	subscriptions  changes, as package subscription writes them
//	holds          count, then each: name, offset
//	join txn       txn, deadline
//	end txn        txn, committed
//	tenure         topic epoch, held
//	unmark         nothing: all sequence marks are dropped
//	terminated     nothing
//	survivors, view  see compacted.go
//
//	txn            coordinator, sequence
//	origin         cluster, u64 log
//	mark           next, u64 hash
//
// In an entries record the mark is the origin's before the first entry. The
// producer is empty for entries from another cluster, and it has seen the
// receipts of all its entries below the offset settled. A lone message pays for
// this header on every wide-area path, so it leaves out what can be inferred:
// see runFlags. Settled, and the next of the topic's own mark, are written as
// their distance below the record's offset. Before is the size of all earlier entries.
//
// In place of a sequence, an entry of another origin has 0, or the checksum that it
// was published with plus 1 if that is not its own.
//
// A withheld record has placeholders, and entries that are only passed on to other
// clusters. They have no offsets. A gap record moves an origin on to its mark, and a
// fork record back to it: see gaps.go.
const formatVersion = 1

type kind byte

const (
	kindEntries kind = iota + 1
	kindWithheld
	kindCheckpoint
	kindSubscriptions
	kindHolds
	kindJoinTxn
	kindEndTxn
	kindTenure
	kindUnmark
	kindTerminated
	kindSurvivors
	kindView
	kindGap
	kindFork
)

// runFlags say what an entries record spells out.
type runFlags uint64

const (
	// hasOrigin: the entries were published in another cluster.
	hasOrigin runFlags = 1 << iota
	// hasProducer: the producer is not the one that the first entry's metadata names.
	hasProducer
	// hasTxn: the entries are part of a transaction.
	hasTxn
)

// runBytes is the size at which a run of entries is cut into another record. A
// record is read whole, so this bounds the cost of reading one entry.
const runBytes = 256 << 10

// entryOverhead bounds what an entry takes in a record besides its data.
const entryOverhead = 5 + binary.MaxVarintLen64 + 5

func newBody(k kind, capacity int) []byte {
	return append(make([]byte, 0, 2+capacity), formatVersion, byte(k))
}

func appendFlag(b []byte, flag bool) []byte {
	if flag {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendOrigin(b []byte, origin Origin) []byte {
	return binary.LittleEndian.AppendUint64(varint.AppendBlob(b, origin.Cluster), uint64(origin.Log))
}

func appendOriginMark(b []byte, origin Origin, mark Mark) []byte {
	return binary.LittleEndian.AppendUint64(binary.AppendUvarint(appendOrigin(b, origin), mark.Next), mark.Hash)
}

// ownRun is the header of an entries record for a producer of this cluster.
type ownRun struct {
	// offset is the one that the record will have.
	offset, settled uint64
	producer        string
	txn             entry.Txn
	// first is the data of the first entry.
	first []byte
}

// headerRoom is enough for the numbers around the entries of any usual record.
const headerRoom = 56

// startOwnRun starts the next record, with room for size bytes of entries.
func (s *state) startOwnRun(h ownRun, size int) []byte {
	var flags runFlags
	if m, _ := entry.ParseMetadata(h.first); string(m.Producer) != h.producer {
		flags = hasProducer
	}
	if h.txn != (entry.Txn{}) {
		flags |= hasTxn
	}
	b := varint.Append(newBody(kindEntries, len(h.producer)+headerRoom+size), uint64(flags), h.offset-s.own.Next)
	if b = binary.LittleEndian.AppendUint64(b, s.own.Hash); flags&hasProducer != 0 {
		b = varint.AppendBlob(b, h.producer)
	}
	if b = binary.AppendUvarint(b, h.offset-h.settled); flags&hasTxn != 0 {
		b = appendTxnID(b, h.txn)
	}
	return binary.AppendUvarint(b, s.bytes)
}

// startCopiedRun starts the next record, for entries of another cluster.
func (s *state) startCopiedRun(origin Origin, mark Mark, size int) []byte {
	b := binary.AppendUvarint(newBody(kindEntries, len(origin.Cluster)+headerRoom+size), uint64(hasOrigin|hasProducer))
	return varint.Append(appendOriginMark(b, origin, mark), 0, 0, s.bytes) // No producer, nothing settled.
}

func startWithheldRun(run *Run, size int) []byte {
	b := newBody(kindWithheld, len(run.Origin.Cluster)+headerRoom+size)
	return binary.AppendUvarint(appendOriginMark(b, run.Origin, run.From), uint64(len(run.Entries)))
}

func appendCopiedEntries(b []byte, run *Run) []byte {
	for i := range run.Entries {
		e, published := &run.Entries[i], uint64(0)
		if checksum := run.Checksum(i); checksum != entry.Checksum(e.Data) {
			published = uint64(checksum) + 1
		}
		b = appendEntry(b, e.Data, e.Messages, published)
	}
	return b
}

func appendEntry(b, data []byte, messages int32, sequence uint64) []byte {
	b = binary.AppendUvarint(b, uint64(messages))
	b = binary.AppendUvarint(b, sequence)
	b = binary.AppendUvarint(b, uint64(len(data)))
	return append(b, data...)
}

func openBody(body []byte) (kind, varint.Decoder) {
	switch {
	case len(body) < 2:
		return 0, varint.Decoder{Err: varint.ErrMalformed}
	case body[0] != formatVersion:
		return 0, varint.Decoder{Err: fmt.Errorf("the record has format %d, and this version of Longhaul reads %d", body[0], formatVersion)}
	}
	return kind(body[1]), varint.Decoder{Rest: body[2:]}
}

func readOrigin(d *varint.Decoder) Origin {
	return Origin{Cluster: string(d.Blob()), Log: segment.LogID(d.Word64())}
}

func readOriginMark(d *varint.Decoder) (Origin, Mark) {
	return readOrigin(d), Mark{Next: d.Number(), Hash: d.Word64()}
}

// runReader walks the entries of one record.
type runReader struct {
	varint.Decoder
	flags             runFlags
	cluster, producer []byte
	log               segment.LogID
	mark              Mark
	settled           uint64
	txn               entry.Txn
	// before is the size of all the topic's entries before the record.
	before uint64
	// hidden is given to each entry.
	hidden bool
	// skipped is set for a gap record.
	skipped GapReason

	position, offset, end uint64
	time                  int64
}

func readRun(r *segment.Record) runReader {
	k, d := openBody(r.Body)
	if k != kindEntries {
		d.Fail()
	}
	run := runReader{position: r.Position, offset: r.Offset, end: r.EndOffset(), time: r.Time}
	if run.flags = runFlags(d.Number()); run.flags&hasOrigin != 0 {
		run.cluster, run.log = d.Blob(), segment.LogID(d.Word64())
		run.mark = Mark{Next: d.Number(), Hash: d.Word64()}
	} else {
		run.mark = Mark{Next: r.Offset - d.Number(), Hash: d.Word64()}
	}
	if run.flags&hasProducer != 0 {
		run.producer = d.Blob()
	}
	if run.settled = r.Offset - d.Number(); run.flags&hasTxn != 0 {
		run.txn = readTxnID(&d)
	}
	run.before = d.Number()
	run.Decoder = d
	return run
}

// readOffsetless opens a withheld or a gap record. Its offsets mean nothing.
func readOffsetless(k kind, d varint.Decoder, r *segment.Record) runReader {
	run := runReader{flags: hasOrigin | hasProducer, position: r.Position, offset: r.Offset, end: r.Offset, time: r.Time}
	run.cluster, run.log = d.Blob(), segment.LogID(d.Word64())
	if run.mark = (Mark{Next: d.Number(), Hash: d.Word64()}); k == kindGap {
		run.skipped = GapReason(d.Blob())
	} else {
		run.end += uint64(d.Count())
	}
	run.Decoder = d
	return run
}

// rewritten reports whether an entry, by what next returned as its sequence, has
// another checksum than it was published with.
func (r *runReader) rewritten(sequence uint64) bool { return r.flags&hasOrigin != 0 && sequence != 0 }

// checksum returns the one that an entry was published with.
func (r *runReader) checksum(data []byte, sequence uint64) uint32 {
	if r.rewritten(sequence) {
		return uint32(sequence - 1)
	}
	return entry.Checksum(data)
}

// origin returns where the entries were published, given the topic's own origin.
func (r *runReader) origin(own Origin) Origin {
	if r.flags&hasOrigin == 0 {
		return own
	}
	return Origin{Cluster: string(r.cluster), Log: r.log}
}

// producerName must be called before next.
func (r runReader) producerName() string {
	if r.flags&hasProducer != 0 {
		return string(r.producer)
	}
	first, _, _ := r.next()
	m, _ := entry.ParseMetadata(first.Data) // It was read when the record was written.
	return string(m.Producer)
}

// next returns the next entry and its producer's sequence id, or false at the
// end or on a fault.
func (r *runReader) next() (e entry.Entry, sequence uint64, ok bool) {
	if r.offset == r.end {
		return e, 0, false
	}
	e.Offset, e.Time, e.Hidden, e.Messages = r.offset, r.time, r.hidden, int32(r.Number())
	sequence, e.Data = r.Number(), r.Blob()
	if len(e.Data) < entry.HeaderSize {
		r.Fail()
	}
	r.offset++
	return e, sequence, r.Err == nil
}
