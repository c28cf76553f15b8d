package meta

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// laneCount is how many batches may be in flight. It has one digit, so no
	// lane's key is a prefix of another's.
	laneCount = 8
	// laneLifetime is how long an unused lane stays in etcd.
	laneLifetime = 7 * 24 * time.Hour
)

// lane sends one batch at a time, each exactly once.
type lane struct {
	key      string
	sequence uint64
	revision int64 // of key; 0 while it is absent
	// reopenable is set if a batch guarded by the key's absence may still be
	// on its way. Removing the key would let that batch land.
	reopenable bool
}

func (s *Store) startLanes() {
	writer := rand.Text()[:16]
	for i := range laneCount {
		l := &lane{key: fmt.Sprintf("%slanes/%s/%d", s.root, writer, i)}
		s.lanes = append(s.lanes, l)
		s.workers.Go(func() {
			for batch := s.queue.take(); batch != nil; batch = s.queue.take() {
				s.finish(l, batch)
			}
		})
	}
	s.workers.Go(func() {
		if err := s.removeLanesBefore(time.Now().Add(-laneLifetime)); err != nil && s.ctx.Err() == nil {
			s.logger.Warn("cannot remove the metadata keys of past writers", "error", err)
		}
	})
}

// send returns once the batch has landed, at l.revision, and says which of its
// commits failed their guards.
func (s *Store) send(l *lane, batch []*commit) (conflicts map[int]bool, err error) {
	l.sequence++
	sequence := fmt.Sprintf("%016x", l.sequence)
	markers := l.key + "/" + sequence + "/"
	commits, size := make([]*pb.RequestOp, len(batch)), 0
	for i, c := range batch {
		commits[i] = c.txn(markers + strconv.Itoa(i))
		size += c.size
	}
	report := rangeOp(&pb.RangeRequest{Key: []byte(l.key), RangeEnd: prefixEnd(l.key)})
	ops := append(nest(commits, batchWidth),
		putOp(l.key, fmt.Appendf(nil, "%s %d", sequence, time.Now().Unix())),
		deleteOp(l.key+"/", []byte(markers)),
		report)
	for {
		answer, err := s.write(s.ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{revisionIs(l.key, l.revision)},
			Success: ops,
			Failure: []*pb.RequestOp{report},
		}, size)
		if l.revision == 0 && (err != nil || !answer.sole) {
			l.reopenable = true
		}
		if err != nil {
			return nil, err
		}
		found := answer.Responses[len(answer.Responses)-1].GetResponseRange().Kvs
		if len(found) == 0 { // removed for being unused
			l.revision = 0
			continue
		}
		l.revision = found[0].ModRevision
		if !strings.HasPrefix(string(found[0].Value), sequence) {
			continue
		}
		conflicts = map[int]bool{}
		for _, kv := range found[1:] {
			i, err := strconv.Atoi(strings.TrimPrefix(string(kv.Key), markers))
			if err != nil {
				return nil, fmt.Errorf("%w: foreign key %q", ErrUnavailable, kv.Key)
			}
			conflicts[i] = true
		}
		return conflicts, nil
	}
}

// removeOwnLanes makes one short attempt, as the Store closes. What it leaves
// behind goes after laneLifetime.
func (s *Store) removeOwnLanes() {
	request := &pb.TxnRequest{}
	for _, l := range s.lanes {
		if l.revision != 0 && !l.reopenable {
			request.Success = append(request.Success, deleteOp(l.key, prefixEnd(l.key)))
		}
	}
	if len(request.Success) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), retryInterval)
	defer cancel()
	r, _ := s.routes.preferred()
	if _, err := r.txn(ctx, request); err != nil {
		s.logger.Debug("left this writer's metadata keys behind", "error", err)
	}
}

// removeLanesBefore removes every writer's lanes that were last used before limit.
func (s *Store) removeLanesBefore(limit time.Time) error {
	found, _, err := s.scan(s.ctx, s.root+"lanes/")
	if err != nil {
		return err
	}
	for _, kv := range found {
		_, stamp, _ := strings.Cut(string(kv.Value), " ")
		used, err := strconv.ParseInt(stamp, 10, 64)
		if err != nil || used >= limit.Unix() { // a marker has no time, and goes with its lane
			continue
		}
		key := string(kv.Key)
		if _, err := s.write(s.ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{revisionIs(key, kv.ModRevision)},
			Success: []*pb.RequestOp{deleteOp(key, prefixEnd(key))},
		}, 0); err != nil {
			return err
		}
	}
	return nil
}
