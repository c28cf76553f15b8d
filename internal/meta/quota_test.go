package meta

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"google.golang.org/grpc"

	"github.com/longhaul-mq/longhaul/internal/vfs"
)

func TestAMemberRecoversFromItsQuota(t *testing.T) {
	t.Parallel()
	e, ctx := loneVoter(t), patiently(t)
	s := connect(t, Options{Embedded: e})
	for range 8 {
		putRaw(t, s, "history", strings.Repeat("x", 1<<19))
	}
	_, err := e.server.Compact(ctx, &pb.CompactionRequest{Revision: s.Revision(), Physical: true})
	require.NoError(t, err)
	before := e.server.Backend().Size()
	_, err = e.server.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(e.server.MemberID()), Alarm: pb.AlarmType_NOSPACE})
	require.NoError(t, err)
	require.Equal(t, 1, increment(t, NewTable[int](s, "n"), "k"))
	require.Less(t, e.server.Backend().Size(), before/2)
}

// laggard answers so many reads of one key from revision 1.
type laggard struct {
	pb.KVClient
	stale *atomic.Int32
}

func (l laggard) Range(ctx context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	if string(r.Key) == "asked" && l.stale.Add(-1) >= 0 {
		return &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: 1}}, nil
	}
	return l.KVClient.Range(ctx, r)
}

func TestOneStaleReadIsNotTakenForLostWrites(t *testing.T) {
	t.Parallel()
	var stale atomic.Int32
	e := loneVoter(t)
	e.route.kv = laggard{e.route.kv, &stale}
	s := connect(t, Options{Embedded: e})
	putRaw(t, s, "asked", "1")
	stale.Store(1)
	answer, err := s.read(patiently(t), &pb.RangeRequest{Key: []byte("asked")}, 0)
	require.NoError(t, err)
	require.GreaterOrEqual(t, answer.Header.Revision, s.Revision())

	stale.Store(2)
	ctx, cancel := context.WithCancel(patiently(t))
	refused := make(chan error)
	go func() {
		_, err := s.read(ctx, &pb.RangeRequest{Key: []byte("asked")}, 0)
		refused <- err
	}()
	eventually(t, s.rewound.Load)
	cancel()
	require.ErrorIs(t, <-refused, ErrUnavailable)
}

func TestAStartRewritesOnlyAMostlyEmptyFileThatItHasRoomFor(t *testing.T) {
	dir := t.TempDir()
	require.Zero(t, defragThreshold(dir))
	path := datadir.ToBackendFileName(dir)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, free, err := (vfs.Disk{}).Space(dir)
	require.NoError(t, err)
	for size, want := range map[int64]uint{1 << 20: 256, 400 << 20: 300, 4 * free: 0} {
		require.NoError(t, os.Truncate(path, size)) // The file is sparse.
		require.Equal(t, want, defragThreshold(dir), size)
	}
}
