package meta

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

const writerDirVariable = "META_TEST_WRITER_DIR"

// writeUntilKilled is the child process of TestSurvivesSIGKILL. It prints each
// value that etcd has confirmed.
func writeUntilKilled(dir string) {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	e, err := StartEmbedded(ctx, EmbeddedOptions{Dir: dir, Name: "a"})
	must(err)
	s, err := Connect(ctx, Options{Embedded: e})
	must(err)
	for {
		n, err := NewTable[int](s, "n").Update(ctx, "k", addOne)
		must(err)
		fmt.Println(n)
	}
}

func TestSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	dir, random, confirmed := t.TempDir(), seeded(t), 0
	for _, writes := range []int{1, 1, 1 + random.IntN(50), 1 + random.IntN(600), 1} {
		child := exec.CommandContext(patiently(t), os.Args[0])
		child.Env, child.Stderr = append(os.Environ(), writerDirVariable+"="+dir), t.Output()
		out, err := child.StdoutPipe()
		require.NoError(t, err)
		start := time.Now()
		require.NoError(t, child.Start())
		read := 0
		for lines := bufio.NewScanner(out); lines.Scan(); {
			n, err := strconv.Atoi(lines.Text())
			require.NoError(t, err)
			require.Contains(t, []int{confirmed + 1, confirmed + 2}, n)
			confirmed = n
			if read++; read == 1 {
				t.Log("from exec to the first write:", time.Since(start))
			}
			if read == writes {
				require.NoError(t, child.Process.Kill())
			}
		}
		require.ErrorContains(t, child.Wait(), "killed")
		require.GreaterOrEqual(t, read, writes)
	}
}

func TestAStartDoesNotReplayWhatEtcdCutsFromItsLog(t *testing.T) {
	e := loneVoter(t)
	s := connect(t, Options{Embedded: e})
	for e.server.AppliedIndex() < 110 {
		putRaw(t, s, "key", "value")
	}
	require.NoError(t, e.Close())
	snapshots, err := wal.ValidSnapshotEntries(e.server.Logger(), filepath.Join(e.dir, "member", "wal"))
	require.NoError(t, err)
	require.Positive(t, snapshots[len(snapshots)-1].GetIndex())
	require.False(t, replaysFromStart(e.server.Cfg))
}

func TestASnapshotThatTheLogDoesNotRecordIsNone(t *testing.T) {
	e := loneVoter(t)
	require.NoError(t, e.Close())
	require.True(t, replaysFromStart(e.server.Cfg))
	require.NoError(t, os.WriteFile(filepath.Join(e.server.Cfg.SnapDir(), "0000000000000002-0000000000000064.snap"), nil, 0o600))
	require.True(t, replaysFromStart(e.server.Cfg))
}

func TestLoneVoterRecordsItsNewAddress(t *testing.T) {
	c := newTestCluster(t)
	a := c.start(c.node("a"), nil)
	a.stop(t)
	a.port = openPort(t, c.authority, "a", &c.cut)
	members, err := c.start(a, nil).store.Members(patiently(t))
	require.NoError(t, err)
	require.Equal(t, []Member{{ID: uint64(a.member.server.MemberID()), Name: "a", PeerURL: a.port.url, Started: true}}, members)
}

func TestStartNamesTheCause(t *testing.T) {
	used := loneVoter(t).dir
	for want, o := range map[string]EmbeddedOptions{
		"in use":           {Dir: used, Name: "a"},
		"a name":           {Dir: t.TempDir()},
		"together":         {Dir: t.TempDir(), Name: "a", RaftListener: newPipeListener()},
		"to join":          {Dir: t.TempDir(), Name: "a", Join: &Join{}},
		"not a directory":  {Dir: filepath.Join(used, "lock", "x"), Name: "a"},
		"peer certificate": {Dir: t.TempDir(), Name: "a", CAFile: filepath.Join(used, "absent")},
	} {
		_, err := StartEmbedded(patiently(t), o)
		require.ErrorContains(t, err, want)
	}
}

func TestDamagedFilesGiveAnError(t *testing.T) {
	for _, pattern := range []string{"member/snap/db", "member/wal/*.wal"} {
		e := loneVoter(t)
		require.NoError(t, e.Close())
		files, err := filepath.Glob(filepath.Join(e.dir, pattern))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(files[0], bytes.Repeat([]byte("rot"), 1<<15), 0o600))
		_, err = StartEmbedded(patiently(t), EmbeddedOptions{Dir: e.dir, Name: "a"})
		require.ErrorContains(t, err, e.dir)
	}
}

func TestFatalErrorHaltsOnlyTheMember(t *testing.T) {
	e := startMember(t, EmbeddedOptions{Dir: t.TempDir(), Name: "a"})
	s := connect(t, Options{Embedded: e})
	go e.server.Logger().Fatal("failed to save", zap.Error(syscall.EIO))
	eventually(t, func() bool { return hasCondition(s, "meta-member-failed") })
	require.ErrorIs(t, e.failure.get().err, syscall.EIO)
	e.server.HardStop() // the made-up failure left it able to stop
}
