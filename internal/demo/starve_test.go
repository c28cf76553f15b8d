package demo

import (
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAStarvedProcessIsNeverLeftStopped(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	require.NoError(t, cmd.Start())
	p := &process{Process: cmd.Process, exited: make(chan struct{})}
	n := &Node{state: Running, process: p}
	defer time.AfterFunc(time.Minute, func() { _ = p.Kill() }).Stop()
	await := func(options int) (status syscall.WaitStatus) {
		_, err := syscall.Wait4(p.Pid, &status, options, nil)
		require.NoError(t, err)
		return status
	}

	require.NoError(t, n.starve(&quota{time.Millisecond}))
	require.False(t, await(syscall.WUNTRACED).Signaled(), "it was never stopped")
	require.True(t, n.Starved())

	// A stopped process would not act on the SIGTERM.
	stopped := make(chan error)
	go func() { stopped <- n.stop(time.Minute) }()
	require.Equal(t, syscall.SIGTERM, await(0).Signal())
	p.err = errExitedWell
	close(p.exited)
	require.NoError(t, <-stopped)
	require.False(t, n.Starved())
	require.ErrorContains(t, n.starve(&quota{}), "it is stopped")
}
