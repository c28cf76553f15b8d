package meta

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// The limits of one commit. They keep every batch within the defaults of an
// external etcd: 1.5 MiB, and 128 operations on any path through the nested
// transactions, of which the batch uses 27 and a commit 64+16+16.
const (
	// MaxGuards is the most guards that one commit may have.
	MaxGuards = 64
	// MaxOps is the most operations that one commit may have.
	MaxOps = opsWidth * opsWidth * opsWidth
	// MaxCommitBytes bounds the keys and values of one commit.
	MaxCommitBytes = 1 << 20

	opsWidth = 16
	// partOverhead covers the encoding around one guard or operation.
	partOverhead = 32
)

// Guard is a condition on a commit. Table.At makes one.
type Guard struct {
	key      string
	revision int64
	// at is set for a row of a paged table, and key is then that of its page.
	at place
}

// Op is one change in a commit. Table.Put, Remove and RemovePrefix make them.
type Op struct {
	kind  opKind
	table string // the table's prefix
	key   string // with that prefix
	value []byte
	err   error // from encoding the value
	at    place // as in a Guard
}

// subject names the key or row that the operation changes.
func (op *Op) subject() string {
	if op.at.table != nil {
		return op.table + op.at.row
	}
	return op.key
}

type opKind uint8

const (
	opPut opKind = iota + 1
	opRemove
	opRemovePrefix
)

// commit is one caller's guards and operations on their way to etcd.
type commit struct {
	guards    []Guard
	ops       []Op
	size      int
	done      func(revision int64, err error)
	refused   error       // why it will not be sent
	abandoned atomic.Bool // its caller has stopped waiting
}

// Commit applies ops atomically if all guards hold, and returns the revision
// that the written keys now have. It returns ErrConflict if a guard failed.
// After ErrUnavailable the outcome is unknown. A key may be put only once in a
// commit, and not be both put and removed.
func (s *Store) Commit(ctx context.Context, guards []Guard, ops ...Op) (int64, error) {
	if ctx.Err() != nil {
		return 0, s.unavailable(ctx)
	}
	finished := make(chan outcome[int64], 1)
	c := newCommit(guards, ops, func(revision int64, err error) {
		finished <- outcome[int64]{value: revision, err: err}
	})
	if c.refused != nil {
		return 0, c.refused
	}
	s.queue.add(c)
	select {
	case o := <-finished:
		return o.value, o.err
	case <-ctx.Done():
		c.abandoned.Store(true)
		return 0, s.unavailable(ctx)
	}
}

// CommitAsync is Commit without waiting, and without giving up: done is called
// once, on another goroutine, when the outcome is known or the Store closes.
// With any error but ErrClosed nothing was written. Besides ErrConflict, that
// is a commit past the limits, or one that finds 256 MiB of others waiting.
func (s *Store) CommitAsync(guards []Guard, ops []Op, done func(revision int64, err error)) {
	s.queue.add(newCommit(guards, ops, done))
}

func newCommit(guards []Guard, ops []Op, done func(int64, error)) *commit {
	c := &commit{guards: slices.Clone(guards), ops: slices.Clone(ops), done: done}
	c.measure()
	c.refused = c.check()
	return c
}

func (c *commit) measure() {
	for _, g := range c.guards {
		c.size += len(g.key) + partOverhead
	}
	for _, op := range c.ops {
		c.size += len(op.key) + len(op.value) + partOverhead
		if op.kind == opRemovePrefix {
			c.size += len(op.key) // the end of the range
		}
	}
}

func (c *commit) checkLimits() error {
	switch {
	case len(c.guards) > MaxGuards:
		return fmt.Errorf("a metadata commit has %d guards; the limit is %d", len(c.guards), MaxGuards)
	case len(c.ops) > MaxOps:
		return fmt.Errorf("a metadata commit has %d operations; the limit is %d", len(c.ops), MaxOps)
	case c.size > MaxCommitBytes:
		return fmt.Errorf("a metadata commit has %d bytes; the limit is %d", c.size, MaxCommitBytes)
	}
	return nil
}

// check finds what would make etcd refuse the whole batch around the commit.
func (c *commit) check() error {
	if err := c.checkLimits(); err != nil {
		return err
	}
	if slices.ContainsFunc(c.guards, func(g Guard) bool { return g.key == "" }) ||
		slices.ContainsFunc(c.ops, func(op Op) bool { return op.kind == 0 }) {
		return errors.New("a metadata commit has a guard or operation that no table made")
	}
	var puts []string
	for _, op := range c.ops {
		if op.err != nil {
			return op.err
		}
		if op.kind == opPut {
			puts = append(puts, op.subject())
		}
	}
	slices.Sort(puts)
	for _, op := range c.ops {
		i, _ := slices.BinarySearch(puts, op.subject())
		if op.kind == opPut {
			i++ // past the operation itself
		}
		if i < len(puts) && (puts[i] == op.subject() || op.kind == opRemovePrefix && strings.HasPrefix(puts[i], op.key)) {
			return fmt.Errorf("a metadata commit changes %q twice", puts[i])
		}
	}
	return nil
}

// txn returns the commit as a transaction that writes marker if a guard fails.
func (c *commit) txn(marker string) *pb.RequestOp {
	t := &pb.TxnRequest{}
	for _, g := range c.guards {
		t.Compare = append(t.Compare, revisionIs(g.key, g.revision))
	}
	for _, op := range c.ops {
		switch op.kind {
		case opPut:
			t.Success = append(t.Success, putOp(op.key, op.value))
		case opRemove:
			t.Success = append(t.Success, deleteOp(op.key, nil))
		case opRemovePrefix:
			t.Success = append(t.Success, deleteOp(op.key, prefixEnd(op.key)))
		}
	}
	t.Success = nest(t.Success, opsWidth)
	if len(c.guards) > 0 {
		t.Failure = []*pb.RequestOp{putOp(marker, nil)}
	}
	return txnOp(t)
}
