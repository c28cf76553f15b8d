// Package e2e tests the built longhaul binary as users run it: real processes,
// real signals, and the demo's emulated network between them.
package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

const (
	// patience bounds each wait. Only a hang should ever reach it.
	patience = 2 * time.Minute
	poll     = 10 * time.Millisecond
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	demotest.Main(m)
}

// urls is what standalone, and demo for each region, print once ready.
type urls struct {
	Service string `json:"service_url"`
	Admin   string `json:"admin_url"`
}

// command prepares a longhaul process that the user's own settings do not reach.
func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, demotest.Binary(), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LONGHAUL_") })
	return cmd
}

type result struct {
	stdout, stderr string
	code           int
}

// run runs longhaul to its end.
func run(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // The exit code tells.
	require.NoError(t, ctx.Err(), "longhaul %v hangs; it said: %s", args, stderr.String())
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed runs longhaul, requires exit code 0 and returns the output.
func succeed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	r := run(t, stdin, args...)
	require.Zero(t, r.code, "longhaul %v: %s", args, r.stderr)
	return r.stdout
}

// requireFailure checks the exit code, and that the message has each of the words.
func (r result) requireFailure(t *testing.T, code int, words ...string) {
	t.Helper()
	require.Equal(t, code, r.code, r.stderr)
	require.NotContains(t, r.stderr, "goroutine ")
	for _, word := range words {
		require.Contains(t, r.stderr, word)
	}
}

// process is a longhaul in the background. The end of the test kills it.
type process struct {
	*exec.Cmd
	stdout *os.File
	lines  *bufio.Reader
}

func background(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	stdout, write, err := os.Pipe()
	require.NoError(t, err)
	defer write.Close()
	cmd.Stdout, cmd.Stderr = write, t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // Both fail if the test has waited for it.
		_ = cmd.Wait()
		_ = stdout.Close()
	})
	return &process{cmd, stdout, bufio.NewReaderSize(stdout, 1<<20)}
}

// awaitLine reads up to the first line that has the text.
func (p *process) awaitLine(t *testing.T, text string) string {
	t.Helper()
	require.NoError(t, p.stdout.SetReadDeadline(time.Now().Add(patience)))
	for {
		line, err := p.lines.ReadString('\n')
		require.NoError(t, err, "waiting for %q", text)
		if strings.Contains(line, text) {
			return line
		}
	}
}

// awaitReady reads the line that --json prints.
func (p *process) awaitReady(t *testing.T, into any) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(p.awaitLine(t, "")), into))
}

// awaitSuccess waits for the process to end well, with nothing more to say.
func (p *process) awaitSuccess(t *testing.T) {
	t.Helper()
	require.NoError(t, p.stdout.SetReadDeadline(time.Now().Add(patience)))
	rest, err := io.ReadAll(p.lines)
	require.NoError(t, err)
	require.Empty(t, string(rest))
	require.NoError(t, p.Wait())
}
