// Package check judges what clients saw of a queue against the log that it
// holds at the end. It knows nothing of Longhaul or of any client.
//
// A [Log] is a plain topic or one partition. Its producers and consumers report
// each event as it happens, and the order of those calls is the only clock.
// What is wrong by then is found at once. The rest is found by [Log.Compare],
// which takes the final log, and by [Log.Finish]. A log that several clusters
// copy to each other is judged by [Log.CompareCopies] instead, or has a history
// for each cluster: see [Checker.Copies]. A [Txn] binds messages of several logs.
//
// A payload names its producer and sequence number, and the rest of it follows
// from those, so none is kept. A message costs under 200 bytes, however often it
// is delivered. All methods are safe for concurrent use.
package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Kind is a way in which a queue can be wrong.
type Kind string

// The kinds of finding.
const (
	Lost        Kind = "lost"        // acked to its producer, and not in the final log
	Duplicated  Kind = "duplicated"  // twice in the log
	Reordered   Kind = "reordered"   // against its producer's order, or delivered against the log's
	Invented    Kind = "invented"    // never sent, or altered
	IDChanged   Kind = "id-changed"  // seen under two ids
	Vanished    Kind = "vanished"    // seen by a consumer, and not in the final log
	Undelivered Kind = "undelivered" // in the final log, and never seen by a subscription
	Redelivered Kind = "redelivered" // delivered after the receipt for its ack
	Strayed     Kind = "strayed"     // in a cluster that no route leads it to
	Unverified  Kind = "unverified"  // the queue's own comparison of its clusters fails
	Uncommitted Kind = "uncommitted" // seen although nobody asked to commit its transaction
	Torn        Kind = "torn"        // a transaction took effect in part
	Stale       Kind = "stale"       // a compacted view does not end with a key's latest message
	Grown       Kind = "grown"       // a node or the bucket takes more of something as time goes on
	Failed      Kind = "failed"      // a send failed, or a client gave up
	Stalled     Kind = "stalled"     // no progress although nothing is broken
)

// examplesKept bounds the findings of one kind that are described.
const examplesKept = 5

// Finding counts the cases of one kind, and describes the first few.
type Finding struct {
	Count    int
	Examples []string
}

// Findings is empty if nothing is wrong.
type Findings map[Kind]Finding

func (f Findings) String() string {
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(f)) {
		fmt.Fprintf(&text, "%s: %d\n  %s\n", kind, f[kind].Count, strings.Join(f[kind].Examples, "\n  "))
	}
	return text.String()
}

// Checker collects the findings of any number of logs. Its zero value is ready.
type Checker struct {
	mu       sync.Mutex
	now      uint64 // counts the events whose order matters
	findings Findings
}

// Report adds a finding that the caller made itself.
func (c *Checker) Report(kind Kind, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report(kind, format, args...)
}

func (c *Checker) report(kind Kind, format string, args ...any) {
	if c.findings == nil {
		c.findings = Findings{}
	}
	f := c.findings[kind]
	if f.Count++; len(f.Examples) < examplesKept {
		f.Examples = append(f.Examples, fmt.Sprintf(format, args...))
	}
	c.findings[kind] = f
}

// Findings returns all that has been found so far.
func (c *Checker) Findings() Findings {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.findings)
}

func (c *Checker) tick() uint64 {
	c.now++
	return c.now
}
