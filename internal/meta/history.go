package meta

import (
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// history is short because every write leaves a whole page in it, and a member
	// that starts reads all of it.
	history = 20 * time.Second
	// A compaction visits every key, and writes crawl meanwhile. So the next waits for
	// compactionRatio times its length. etcd's own compactor keeps a fixed pace, and
	// on a busy machine would start one on the heels of the other.
	compactionRatio   = 5
	longestCompaction = time.Minute
)

// tendHistory drops old revisions while this member leads.
func (e *Embedded) tendHistory() {
	var dropped int64
	for revision := e.server.KV().Rev(); alarm.Sleep(e.ctx, history); revision = e.server.KV().Rev() {
		if revision <= dropped || e.server.Leader() != e.server.MemberID() {
			continue
		}
		began := time.Now()
		if err := e.compact(revision); err != nil {
			e.logger.Debug("etcd keeps its history for now", "error", err)
		} else {
			dropped = revision
		}
		alarm.Sleep(e.ctx, compactionRatio*time.Since(began)-history)
	}
}

// compact waits until this member has done its part, which leaves a hash. It does not ask
// etcd to wait, because that would neither end with the context nor survive a stop.
func (e *Embedded) compact(revision int64) error {
	ctx, cancel := context.WithTimeout(e.ctx, longestCompaction)
	defer cancel()
	if _, err := e.server.Compact(ctx, &pb.CompactionRequest{Revision: revision}); err != nil {
		return err
	}
	for !slices.ContainsFunc(e.server.KV().HashStorage().Hashes(), func(h mvcc.KeyValueHash) bool { return h.Revision >= revision }) {
		if !alarm.Sleep(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}
