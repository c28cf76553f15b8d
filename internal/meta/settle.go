package meta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// roundBytes is batchBytes for commits whose rows have become pages.
	roundBytes         = 2 * batchBytes
	refetchConcurrency = 64
)

// attempt is a commit that a lane has taken.
//
// etcd knows nothing of rows. So their guards are checked here, against the cached
// pages, and the commit is sent with those pages rewritten, under the guard that
// none of them has changed. If one has, it is read again and the commit starts over.
type attempt struct {
	*commit
	// sent is the commit as etcd gets it, and pages those that it was made from.
	sent  *commit
	pages []usedPage
	// fresh says that the pages have been read from etcd since the commit was made.
	fresh bool
	// failed says that etcd found a guard of sent to be false.
	failed bool

	revision int64
	err      error
}

type usedPage struct {
	at  place
	key string
	page
}

// finish takes a batch to its outcomes, updates the caches and tells the callers.
func (s *Store) finish(l *lane, batch []*commit) {
	pending := make([]*attempt, len(batch))
	for i, c := range batch {
		pending[i] = &attempt{commit: c}
	}
	for len(pending) > 0 {
		var round, doubtful, later, settled []*attempt
		size := 0
		for _, a := range pending {
			switch a.err = a.prepare(); {
			case errors.Is(a.err, ErrConflict) && !a.fresh:
				doubtful = append(doubtful, a)
			case a.err != nil:
				settled = append(settled, a)
			case len(round) > 0 && size+a.sent.size > roundBytes:
				later = append(later, a)
			default:
				round, size = append(round, a), size+a.sent.size
			}
		}
		s.sendRound(l, round)
		for _, a := range round {
			if a.failed && len(a.pages) > 0 {
				doubtful = append(doubtful, a)
			} else {
				settled = append(settled, a)
			}
		}
		s.settle(settled)
		again, settled := s.reconsider(doubtful)
		s.settle(settled)
		pending = append(again, later...)
	}
}

func (s *Store) sendRound(l *lane, round []*attempt) {
	if len(round) == 0 {
		return
	}
	commits := make([]*commit, len(round))
	for i, a := range round {
		commits[i] = a.sent
	}
	conflicts, err := s.send(l, commits)
	changes := map[string][]change{}
	for i, a := range round {
		switch a.failed = conflicts[i]; {
		case err != nil:
			a.err = err
		case a.failed:
			a.err = ErrConflict
		default:
			a.revision = l.revision
			for _, op := range a.sent.ops {
				changes[op.table] = append(changes[op.table], change{op.kind, op.key, op.value, l.revision})
			}
		}
	}
	for table, list := range changes {
		s.updateCaches(table, list)
	}
}

func (s *Store) settle(attempts []*attempt) {
	commits := make([]*commit, len(attempts))
	for i, a := range attempts {
		commits[i] = a.commit
	}
	s.queue.release(commits)
	for _, a := range attempts {
		a.done(a.revision, a.err)
	}
}

// reconsider reads the pages of commits that seem to conflict.
func (s *Store) reconsider(doubtful []*attempt) (again, settled []*attempt) {
	var group errgroup.Group
	group.SetLimit(refetchConcurrency)
	for _, a := range doubtful {
		group.Go(func() error {
			// If etcd refused it and its pages were right, a guard on another table failed.
			final := a.failed && slices.ContainsFunc(a.guards, func(g Guard) bool { return g.at.table == nil })
			for _, used := range a.pages {
				now, err := used.at.table.refetch(s.ctx, used.at.page)
				if err != nil {
					a.err = err
					return nil
				}
				final = final && now.written() == used.written()
			}
			if !final {
				a.err, a.fresh, a.failed = nil, true, false
			}
			return nil
		})
	}
	_ = group.Wait() // The errors are in the attempts.
	for _, a := range doubtful {
		if a.err == nil {
			again = append(again, a)
		} else {
			settled = append(settled, a)
		}
	}
	return again, settled
}

// prepare sets sent and pages. It gives ErrConflict if a guard fails on a cached page.
func (a *attempt) prepare() error {
	a.sent, a.pages = a.commit, a.pages[:0]
	sent := &commit{}
	var failure error
	for _, g := range a.guards {
		if g.at.table == nil {
			sent.guards = append(sent.guards, g)
		} else if p, err := a.use(g.at, g.key); err != nil {
			return err
		} else if p.find(g.at.row).revision != g.revision {
			failure = ErrConflict
		}
	}
	for _, op := range a.ops {
		if op.at.table == nil {
			sent.ops = append(sent.ops, op)
		} else if _, err := a.use(op.at, op.key); err != nil {
			return err
		}
	}
	if failure != nil || len(a.pages) == 0 {
		return failure
	}
	for _, used := range a.pages {
		sent.guards = append(sent.guards, Guard{key: used.key, revision: used.written()})
		if op, changed := used.rewrite(a.ops); changed {
			sent.ops = append(sent.ops, op)
		}
	}
	sent.measure()
	if err := sent.checkLimits(); err != nil {
		return fmt.Errorf("with the pages of its rows, %w", err)
	}
	a.sent = sent
	return nil
}

// use returns a page, the same one each time that it is asked for.
func (a *attempt) use(at place, key string) (page, error) {
	if i := slices.IndexFunc(a.pages, func(used usedPage) bool { return used.key == key }); i >= 0 {
		return a.pages[i].page, nil
	}
	p, err := at.table.cached(at.page)
	a.pages = append(a.pages, usedPage{at, key, p})
	return p, err
}

// rewrite returns the operation that applies to the page those of ops that are for it.
func (u *usedPage) rewrite(ops []Op) (result Op, changed bool) {
	room := len(u.data) + binary.MaxVarintLen64
	var own []Op
	for _, op := range ops {
		if op.key == u.key {
			own, room = append(own, op), room+len(op.at.row)+len(op.value)+binary.MaxVarintLen32
		}
	}
	if len(own) == 0 {
		return result, false
	}
	data := make([]byte, 0, room)
	for r := range u.rows() {
		if !slices.ContainsFunc(own, func(op Op) bool { return op.at.row == string(r.key) }) {
			data = appendRow(data, r.key, r.revision, r.value)
		}
	}
	for _, op := range own {
		if op.kind == opPut {
			data = appendRow(data, op.at.row, 0, op.value)
		}
	}
	if len(data) == 0 {
		return Op{kind: opRemove, table: own[0].table, key: u.key}, true
	}
	// The cache keeps the value, so it must not have room to spare.
	return Op{kind: opPut, table: own[0].table, key: u.key, value: slices.Clone(data)}, true
}
