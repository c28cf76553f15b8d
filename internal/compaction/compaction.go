// Package compaction decides which messages survive when a topic is compacted: the
// latest of each key, unless its payload is empty. Messages without a key do not.
//
// A [Pass] first sees the earlier survivors and the entries that are new since, and
// then sifts them all, in order. It remembers only the
// new keys, as hashes, and stops taking entries at a bound on their number. So a
// topic of any size is compacted in bounded memory, in several passes if need be.
//
// What cannot be opened survives whole: an encrypted batch, or a malformed one. A delete
// survives while a value that it deletes may, or the key would come back.
// The chunks of a message survive or go together. It does no I/O.
package compaction

import (
	"errors"
	"hash/maphash"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
)

const (
	// MaxKeys bounds a pass to about 100 MB.
	MaxKeys = 1 << 20
	// maxPayload is the most that one batch may decompress to.
	maxPayload = 64 << 20
	// abandonedAfter is how long the chunks of a message are kept for its end to come.
	abandonedAfter = 24 * time.Hour
)

// keyHash has 128 bits, under seeds that no producer knows.
type keyHash [2]uint64

// place names a message. chunks is a hash of the uuid of one that was split.
type place struct {
	offset, chunks uint64
	index          int
}

// Pass is one compaction.
type Pass struct {
	seeds   [2]maphash.Seed
	maxKeys int
	// fresh is the first offset that is new, and begun says that one was seen.
	begun  bool
	fresh  uint64
	latest map[keyHash]place
	// ended are the split messages whose last chunk was seen, and newest is the time of the last entry.
	ended  map[uint64]bool
	newest int64
	// lingering are the keys of which a stale message survives, in a batch kept whole.
	lingering map[keyHash]bool
	// opaque says that an entry survives whose keys are unknown.
	opaque bool
}

// NewPass starts a pass whose new entries begin at an offset, and that is full at so many keys.
func NewPass(fresh uint64, maxKeys int) *Pass {
	return &Pass{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, maxKeys: maxKeys, fresh: fresh,
		latest: map[keyHash]place{}, ended: map[uint64]bool{}, lingering: map[keyHash]bool{},
	}
}

// Full reports that the pass should see no more entries.
func (p *Pass) Full() bool { return p.begun && len(p.latest) >= p.maxKeys }

// keyed is a message that has a key.
type keyed struct {
	key keyHash
	place
	// deletes marks an empty payload, and partial a chunk that is not the last.
	deletes, partial bool
}

func (p *Pass) hash(key string) keyHash {
	return keyHash{maphash.String(p.seeds[0], key), maphash.String(p.seeds[1], key)}
}

// open returns an entry's messages that have a key, and how many it has in all.
func (p *Pass) open(e *entry.Entry) (messages []keyed, all int, err error) {
	metadata, err := entry.ParseMetadata(e.Data)
	if err != nil {
		return nil, 0, err
	}
	whole := keyed{key: p.hash(string(metadata.PartitionKey)), place: place{offset: e.Offset, index: -1}}
	var opened []batch.Message
	if metadata.Chunks > 1 {
		whole.chunks, whole.partial = maphash.Bytes(p.seeds[0], metadata.UUID)|1, metadata.Chunk < metadata.Chunks-1
	} else if opened, err = batch.Messages(e.Data, maxPayload); err == nil {
		for i := range opened {
			if m := &opened[i]; m.HasKey {
				messages = append(messages, keyed{key: p.hash(m.Key), place: place{offset: e.Offset, index: m.Index}, deletes: len(m.Payload) == 0})
			}
		}
		return messages, len(opened), nil
	} else if metadata.BatchSize > 0 || !errors.Is(err, batch.ErrEncrypted) {
		return nil, 0, err
	}
	if metadata.PartitionKey == nil {
		return nil, 1, nil
	}
	return []keyed{whole}, 1, nil
}

// See takes in the next entry.
func (p *Pass) See(e *entry.Entry) {
	if e.Hidden {
		return
	}
	p.newest, p.begun = e.Time, e.Offset >= p.fresh
	messages, _, _ := p.open(e) // One that cannot be opened replaces nothing.
	for _, m := range messages {
		if m.chunks != 0 && !m.partial {
			p.ended[m.chunks] = true
		}
		// Among the earlier survivors, only a delete can have outdated another.
		if _, known := p.latest[m.key]; !m.partial && (p.begun || m.deletes || known) {
			p.latest[m.key] = m.place
		}
	}
}

// Sift returns what survives of an entry, or nil.
func (p *Pass) Sift(e *entry.Entry) []byte {
	if e.Hidden {
		return nil
	}
	messages, all, err := p.open(e)
	if err != nil {
		p.opaque = true
		return e.Data
	}
	var keep []int
	for _, m := range messages {
		if p.survives(m, e.Time) {
			keep = append(keep, m.index)
		}
	}
	switch len(keep) {
	case 0:
		return nil
	case all:
		return e.Data
	}
	// Decompressed, it may be more than a client accepts.
	if thin, err := batch.Thin(e.Data, keep, maxPayload); err == nil && len(thin) <= max(len(e.Data), 1<<20) {
		return thin
	}
	for _, m := range messages {
		p.lingering[m.key] = true
	}
	return e.Data
}

func (p *Pass) survives(m keyed, appended int64) bool {
	latest, replaced := p.latest[m.key]
	switch {
	case m.deletes && !p.lingering[m.key] && !p.opaque:
		return false
	case m.chunks != 0 && !p.ended[m.chunks]:
		return p.newest-appended < abandonedAfter.Milliseconds()
	}
	return !replaced || latest == m.place || m.chunks != 0 && m.chunks == latest.chunks
}
