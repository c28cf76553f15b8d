package meta

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coreos/go-semver/semver"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

// progressInterval is how often a quiet watch asks how far it has got. That
// keeps it ahead of compaction, and lets its cache forget removals.
const progressInterval = time.Second

var errCompacted = errors.New("the watch fell behind etcd's history")

// follow feeds a cache from the preferred member until the Store closes.
func (s *Store) follow(prefix string, c cache) {
	for s.ctx.Err() == nil {
		r, term := s.routes.preferred()
		ctx, cancel := context.WithCancel(term)
		stop := context.AfterFunc(s.ctx, cancel)
		err := s.watch(ctx, r, prefix, c)
		if errors.Is(err, errCompacted) {
			err = c.load(s.ctx)
		}
		if err != nil && ctx.Err() == nil {
			s.logger.Debug("metadata watch broke", "prefix", prefix, "member", r.url, "error", err)
			alarm.Sleep(ctx, retryInterval)
		}
		stop()
		cancel()
	}
}

// ordersProgress reports whether that version of etcd sends progress reports
// behind the events that they cover. Older ones would make a cache skip events.
func ordersProgress(version string) bool {
	v, err := semver.NewVersion(version)
	return err == nil && !v.LessThan(semver.Version{Major: 3, Minor: 5, Patch: 13})
}

// watch runs one watch stream until it breaks.
func (s *Store) watch(ctx context.Context, r *route, prefix string, c cache) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := r.watch.Watch(ctx)
	if err != nil {
		return err
	}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(prefix), RangeEnd: prefixEnd(prefix), StartRevision: c.position() + 1,
	}}}); err != nil {
		return err
	}
	go func() {
		ask := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
		trusted := r.embedded != nil
		for {
			awaited := false
			select {
			case <-ctx.Done():
				return
			case <-c.awaited():
				awaited = true
			case <-time.After(progressInterval):
			}
			if c.position() >= s.Revision() {
				continue
			}
			if !trusted {
				status, _ := pb.NewMaintenanceClient(r.conn).Status(ctx, &pb.StatusRequest{})
				trusted = ordersProgress(status.GetVersion())
			}
			if trusted && stream.Send(ask) != nil {
				return // Recv reports the cause
			}
			if !trusted && awaited {
				_ = c.load(ctx) // Sync asks again, or gives up.
			}
		}
	}()
	for {
		answer, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case answer.CompactRevision != 0:
			return errCompacted
		case answer.Canceled:
			return fmt.Errorf("etcd cancelled the watch: %s", answer.CancelReason)
		case answer.Created:
			continue
		}
		// Only without events does the header say how far the watch has got.
		through := answer.Header.Revision
		changes := make([]change, len(answer.Events))
		for i, event := range answer.Events {
			changes[i] = stored(event.Kv)
			if event.Type == mvccpb.Event_DELETE {
				changes[i].kind = opRemove
			}
			through = event.Kv.ModRevision
		}
		s.sawRevision(through)
		c.apply(changes, through)
	}
}
