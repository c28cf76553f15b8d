package log

import (
	"cmp"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// The archive is told of the segments that a reader may come to next: up to
// aheadSegments of them, or as many as have aheadBytes.
const (
	aheadSegments = 16
	aheadBytes    = 32 << 20
)

// Place is a folder in a bucket of an S3 server.
type Place struct {
	// Endpoint and Region are empty for those of the node's settings.
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	Bucket   string `json:"bucket"`
	Prefix   string `json:"prefix,omitempty"`
}

func (p Place) String() string {
	if p.Prefix == "" {
		return "s3://" + p.Bucket
	}
	return "s3://" + p.Bucket + "/" + p.Prefix
}

// Object says where in S3 a sealed segment is. A segment never loses it, and
// it is replaced only while the segment is also on stores.
type Object struct {
	Place
	// Key is the object's whole key. Consecutive segments of a log may share one.
	Key string `json:"key"`
	// Index and IndexBytes locate the segment's index in the object.
	Index      int64 `json:"index"`
	IndexBytes int64 `json:"index_bytes"`
	// Stored is when the object had been verified, in Unix milliseconds.
	Stored int64 `json:"stored"`
}

// Archive reads segments from their objects. A log calls it without its lock.
type Archive interface {
	// Read answers a request for the first of some consecutive segments, which all
	// have objects. It does not block, and may call done before it returns.
	Read(segments []Segment, request segment.Read, done func([]segment.Record, error))
	// Forgotten says that the metadata no longer lists some of a log's segments
	// that have objects. It does not block.
	Forgotten(segment.LogID)
}

// Offloaded reports whether the segment is in S3 alone: its ensemble is empty. One
// that has an object and still has stores is repaired and drained like any other.
func (s *Segment) Offloaded() bool { return s.Object != nil && len(s.Ensemble) == 0 }

// Written is when a sealed segment's last record was appended. Its age counts from then.
func (s *Segment) Written() time.Time { return time.UnixMilli(s.End.Time) }

// ColdPrefix returns how many of a log's oldest sealed segments are cold: older
// than after, or beyond the newest hotBytes. A negative bound makes none cold.
func ColdPrefix(sealed []Segment, after time.Duration, hotBytes int64, now time.Time) int {
	var bytes int64
	for i := len(sealed) - 1; i >= 0; i-- {
		if bytes += sealed[i].Bytes; hotBytes >= 0 && bytes > hotBytes || after >= 0 && now.Sub(sealed[i].Written()) >= after {
			return i + 1
		}
	}
	return 0
}

// ViewSealed lets look see the sealed segments, in order, under the log's lock.
func (l *Log) ViewSealed(look func([]Segment)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	look(l.sealed)
}

// Refresh tells the log of sealed segments as the metadata lists them.
func (l *Log) Refresh(listed []Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range listed {
		// A list may be older than the last one, and a move to S3 is never undone.
		if i := l.sealedIndex(&s); i >= 0 && !l.sealed[i].Offloaded() && (l.sealed[i].Object == nil || s.Object != nil) {
			l.sealed[i] = s
		}
	}
}

func (l *Log) sealedIndex(s *Segment) int {
	i, found := slices.BinarySearchFunc(l.sealed, s.First, func(s Segment, first uint64) int { return cmp.Compare(s.First, first) })
	if !found || l.sealed[i].ID != s.ID {
		return -1
	}
	return i
}

// archivedFrom returns a segment that has an object, and some that follow it there.
func (l *Log) archivedFrom(s *Segment) []Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.sealedIndex(s)
	if first < 0 {
		return []Segment{*s}
	}
	end := first + 1
	for bytes := int64(0); end < len(l.sealed) && l.sealed[end].Offloaded() && end-first <= aheadSegments && bytes < aheadBytes; end++ {
		bytes += l.sealed[end].Bytes
	}
	return slices.Clone(l.sealed[first:end])
}
