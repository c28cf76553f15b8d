package meta

import (
	"context"
	"fmt"
	"os"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

// tendQuota ends the alarm that etcd raises when a member's file reaches its quota.
// While one stands, no member takes a write. Compaction does not shrink the file, the
// alarm outlasts restarts, and an embedded member has no port for etcd's own tools.
func (e *Embedded) tendQuota() {
	for alarm.Sleep(e.ctx, tendInterval) {
		for _, raised := range e.server.Alarms() {
			if raised.Alarm != pb.AlarmType_NOSPACE {
				continue
			}
			if err := e.disarm(types.ID(raised.MemberID)); err != nil {
				e.logger.Warn("etcd is over its quota, and takes no writes", "error", err)
				alarm.Sleep(e.ctx, 10*time.Second)
			}
		}
	}
}

// disarm ends this member's own alarm after making room, or that of one that was removed.
func (e *Embedded) disarm(member types.ID) error {
	if member == e.server.MemberID() {
		used, quota := e.server.Backend().SizeInUse(), e.server.Cfg.QuotaBackendBytes
		if used > quota/10*9 {
			return fmt.Errorf("%d MiB of %d are in use, until history is dropped", used>>20, quota>>20)
		}
		if err := checkSpace(e.dir, uint64(used)+spareBytes); err != nil {
			return err
		}
		if err := e.server.Defragment(); err != nil {
			return err
		}
	} else if !e.server.IsIDRemoved(uint64(member)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(e.ctx, changeTimeout)
	defer cancel()
	_, err := e.server.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(member), Alarm: pb.AlarmType_NOSPACE})
	return err
}

// defragThreshold is how many MiB of etcd's file must be free for a start to rewrite
// it, or 0 for never. The start waits for the copy, and fails if that does not fit, so
// it is only for a file that is mostly empty. Free pages are used again anyway.
func defragThreshold(dir string) uint {
	info, err := os.Stat(datadir.ToBackendFileName(dir))
	if err != nil || checkSpace(dir, uint64(info.Size())/2+spareBytes) != nil {
		return 0
	}
	return max(uint(info.Size()>>20)/4*3, 256)
}
