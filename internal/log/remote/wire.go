// Package remote carries a log's requests to the stores of other nodes.
//
// A broker has one stream to each store that it writes to. Appends of all its
// topics share the messages on it, and acks come back the same way. Reads are
// single calls, and fences share them. Every request names the store that it is
// meant for, so a store that was wiped never answers for the one that was there before.
//
// When a stream breaks, every append that is not acked fails, and the log
// decides what to send again. Nothing is retried here.
//
// # Format
//
// The version is in the services' names. Numbers are uvarints, and a blob has
// its length before it.
//
//	segment  log, epoch, counter
//	error    0 for none, else code plus 1, then text blob
//
//	append stream  header: the store's identity
//	               to the store, appends as one segment.Coder writes them
//	               back, each: segment, end, error
//	fence call     store blob, each: segment, epoch -> each: end, confirmed, bytes, error
//	read call      store blob, segment, from, by offset, below, max bytes -> records
//	list call      store blob, log -> each: segment, first, end, first offset, end offset, bytes
package remote

import (
	"cmp"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	appendService = "store-append/1"
	fenceService  = "store-fence/1"
	readService   = "store-read/1"
	listService   = "store-list/1"
)

var storeErrors = transport.ErrorTable{segment.ErrFenced, segment.ErrGap, segment.ErrNotHeld, segment.ErrFull, segment.ErrDamaged, segment.ErrFailed}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func appendID(b []byte, id segment.ID) []byte {
	return varint.Append(b, uint64(id.Log), uint64(id.Epoch), uint64(id.Counter))
}

func readID(d *varint.Decoder) segment.ID {
	return segment.ID{Log: segment.LogID(d.Number()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())}
}

func appendAck(b []byte, id segment.ID, end uint64, err error) []byte {
	return storeErrors.Append(varint.Append(appendID(b, id), end), err)
}

func readAck(d *varint.Decoder) (id segment.ID, end uint64, refusal error) {
	return readID(d), d.Number(), storeErrors.Import(transport.ReadError(d))
}

func appendFenced(b []byte, f segment.Fenced, err error) []byte {
	return storeErrors.Append(varint.Append(b, f.End, f.Confirmed, uint64(f.Bytes)), err)
}

func readFenced(d *varint.Decoder) (segment.Fenced, error) {
	fenced := segment.Fenced{End: d.Number(), Confirmed: d.Number(), Bytes: int64(d.Number())}
	refusal := storeErrors.Import(transport.ReadError(d))
	if err := cmp.Or(d.Err, refusal); err != nil {
		return segment.Fenced{}, err
	}
	return fenced, nil
}
