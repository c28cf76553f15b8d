// Package audit keeps a node's log of administrative changes.
//
// The node that a client asks writes the record, before it answers. A record has
// no body of a request and no text of an error, so it cannot hold a secret.
//
// The log is two rings, so that strangers cannot push changes out of it: "denied"
// has the requests that lacked the right, and "changes" all others. Only changes
// are synced; a denial survives a crash of the process, and maybe not of the machine.
//
//	format            the version of this layout
//	RING.jsonl        a Record a line, the oldest first
//	RING.old.jsonl    the same, from before that file was last full
//
// A log that cannot be written reports a condition and refuses nothing: on a full
// disk the operator must still be able to delete. All methods are safe for
// concurrent use, and concurrent writers share syncs.
package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	format = "1\n"
	// The sizes at which each ring's file is full.
	changesBytes, deniedBytes = 16 << 20, 2 << 20
	// maxRole and maxTarget are where those are cut.
	maxRole, maxTarget = 200, 1000
	// MaxLimit is the most records that one Query may ask for.
	MaxLimit = 10_000
)

// Outcome is how a request ended.
type Outcome string

const (
	// Done is a change that was made.
	Done Outcome = "done"
	// Denied is for want of credentials or rights.
	Denied Outcome = "denied"
	// Refused is for any other fault of the request.
	Refused Outcome = "refused"
	// Failed may have had some or all of its effect.
	Failed Outcome = "failed"
)

// Record is one request.
type Record struct {
	Time time.Time `json:"time"`
	Node string    `json:"node"`
	// Role is empty if authentication is off or failed.
	Role    string `json:"role"`
	Address string `json:"address"`
	// Via is "rest" or "pulsar".
	Via string `json:"via"`
	// Method is HTTP's, or a command of the binary protocol.
	Method string `json:"method"`
	Target string `json:"target"`
	// Status is HTTP's, or 0.
	Status  int     `json:"status,omitempty"`
	Outcome Outcome `json:"outcome"`
}

// Query asks for the newest Limit records from Since on and before Until. Either
// time may be zero.
type Query struct {
	Since, Until time.Time
	Limit        int
}

func (q Query) matches(r *Record) bool {
	return !r.Time.Before(q.Since) && (q.Until.IsZero() || r.Time.Before(q.Until))
}

// Page answers a Query.
type Page struct {
	// Records has the oldest first.
	Records []Record `json:"records"`
	// More says that older records match too.
	More bool `json:"more"`
	// Missing are the nodes whose records could not be read.
	Missing []string `json:"missing"`
}

// Merge makes one page of several.
func Merge(limit int, pages ...Page) Page {
	all := Page{Records: []Record{}, Missing: []string{}}
	for _, p := range pages {
		all = Page{append(all.Records, p.Records...), all.More || p.More, append(all.Missing, p.Missing...)}
	}
	slices.SortStableFunc(all.Records, func(a, b Record) int { return a.Time.Compare(b.Time) })
	if extra := len(all.Records) - limit; extra > 0 {
		all.Records, all.More = all.Records[extra:], true
	}
	return all
}

// Log is one node's records.
type Log struct {
	node            string
	changes, denied ring
	failing         atomic.Pointer[health.Condition]
}

// Open returns the log in a directory, which is made with the first record.
func Open(dir, node string) (*Log, error) {
	switch found, err := vfs.ReadFile(vfs.Disk{}, filepath.Join(dir, "format")); {
	case err == nil && string(found) != format:
		return nil, fmt.Errorf("the audit log in %s has format %.20q, and this version of Longhaul reads %q", dir, found, format)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("open the audit log: %w", err)
	}
	return &Log{
		node:    node,
		changes: ring{dir: dir, name: "changes", limit: changesBytes},
		denied:  ring{dir: dir, name: "denied", limit: deniedBytes},
	}, nil
}

// Add writes a record, with this node and the present time. A nil Log keeps nothing.
func (l *Log) Add(r Record) {
	if l == nil {
		return
	}
	r.Time, r.Node, r.Role, r.Target = time.Now().UTC(), l.node, cut(r.Role, maxRole), cut(r.Target, maxTarget)
	line, err := json.Marshal(r)
	if line = append(line, '\n'); err == nil && r.Outcome == Denied {
		_, err = l.denied.append(line)
	} else if err == nil {
		err = l.changes.appendDurably(line)
	}
	if err == nil {
		l.failing.Store(nil)
		return
	}
	l.failing.CompareAndSwap(nil, &health.Condition{
		Code: health.AuditFailing, Severity: health.Warning, Subject: l.node, Since: r.Time,
		Problem: fmt.Sprintf("administrative changes are made, and not recorded: %v", err),
		Advice:  "Free space in the data directory, or check its disk. This ends with the next record that can be written.",
	})
}

func cut(s string, size int) string {
	if len(s) <= size {
		return s
	}
	return strings.ToValidUTF8(s[:size], "") + "…"
}

// Read answers a query from this node's records.
func (l *Log) Read(q Query) (Page, error) {
	changes, err1 := l.changes.read(q)
	denied, err2 := l.denied.read(q)
	return Merge(q.Limit, Page{Records: changes}, Page{Records: denied}), errors.Join(err1, err2)
}

// Conditions reports that the last record could not be written.
func (l *Log) Conditions() []health.Condition {
	if c := l.failing.Load(); c != nil {
		return []health.Condition{*c}
	}
	return nil
}

// Close ends the log. Later records are dropped.
func (l *Log) Close() error { return errors.Join(l.changes.close(), l.denied.close()) }
