//go:build operate && linux

package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	// installCommand is how the pages get the program. It runs once, before any recipe.
	installCommand = "go install ./cmd/longhaul"
	// binVariable tells the test program inside the namespaces where that put it.
	binVariable = "MANUAL_TEST_BIN"
	// patience bounds each wait. Only a hang should ever reach it.
	patience = 2 * time.Minute
)

// TestMain runs the tests again in new user and network namespaces, where they
// may make networks, and can reach no other.
func TestMain(m *testing.M) {
	if os.Getenv(binVariable) != "" {
		m.Run() // The testing package exits with its result.
	} else if err := installAndEnter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func installAndEnter() error {
	bin, err := os.MkdirTemp("", "longhaul-manual-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bin)
	install := exec.Command("bash", "-c", installCommand)
	install.Dir, install.Env = root, append(os.Environ(), "GOBIN="+bin, "GOFLAGS=-buildvcs=false "+os.Getenv("GOFLAGS"))
	if output, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", installCommand, err, output)
	}
	inside := exec.Command(os.Args[0], os.Args[1:]...)
	inside.Env = append(os.Environ(), binVariable+"="+bin, "PATH="+bin+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	inside.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := inside.Run(); err != nil {
		return fmt.Errorf("the tests, in new user and network namespaces: %w", err)
	}
	return nil
}

var devices atomic.Int64

func newDevice() string { return fmt.Sprint("dev", devices.Add(1)) }

// network is some machines on one bridge.
type network struct {
	t        *testing.T
	bridge   string
	machines map[string]*machine
}

func newNetwork(t *testing.T) *network {
	n := &network{t, newDevice(), map[string]*machine{}}
	n.ip("link add name %s up type bridge", n.bridge)
	return n
}

func (n *network) ip(format string, args ...any) {
	output, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...).CombinedOutput()
	require.NoError(n.t, err, "%s", output)
}

// machine is a network namespace, with a home that is also its working directory.
type machine struct {
	t            *testing.T
	address, dir string
	// holder is the id of a process that keeps the namespace.
	holder string
	// profile is the commands that have set variables.
	profile string
}

func (n *network) machine(address string) *machine {
	if m := n.machines[address]; m != nil {
		return m
	}
	holder := exec.CommandContext(n.t.Context(), "sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	require.NoError(n.t, holder.Start())
	n.t.Cleanup(func() { _ = holder.Wait() }) // It was killed.
	m := &machine{t: n.t, address: address, dir: filepath.Join(n.t.TempDir(), "Ada's home"), holder: strconv.Itoa(holder.Process.Pid)}
	require.NoError(n.t, os.Mkdir(m.dir, 0o700))
	n.ip("link add name %s master %s up type veth peer name eth0 netns %s", newDevice(), n.bridge, m.holder)
	m.must("ip link set lo up && ip address add " + address + "/16 dev eth0 && ip link set eth0 up")
	n.machines[address] = m
	return m
}

func (m *machine) command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", "--target", m.holder, "--net", "bash", "-e", "-o", "pipefail", "-c", m.profile+line)
	cmd.Dir, cmd.Env = m.dir, []string{"HOME=" + m.dir, "PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// try runs a command to its end. Its error includes the standard error.
func (m *machine) try(line string) (string, error) {
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	var complaints strings.Builder
	cmd := m.command(ctx, line)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w\n%s%s", m.address, line, err, output, &complaints)
	}
	return strings.TrimSpace(string(output)), err
}

func (m *machine) must(line string) string {
	m.t.Helper()
	output, err := m.try(line)
	require.NoError(m.t, err)
	return output
}

// await repeats a command until it succeeds.
func (m *machine) await(line string) {
	m.t.Helper()
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		_, err := m.try(line)
		require.NoError(t, err)
	}, patience, 200*time.Millisecond)
}

// ready is in a node's greeting, and in the demo's list of URLs.
var ready = regexp.MustCompile(`is ready|pulsar://`)

// serve starts a server that runs until the test ends, and waits until it is ready.
func (m *machine) serve(line string) {
	m.t.Helper()
	terminal, err := os.CreateTemp(m.dir, "terminal")
	require.NoError(m.t, err)
	defer terminal.Close()
	shown := func() []byte {
		text, err := os.ReadFile(terminal.Name())
		require.NoError(m.t, err)
		return text
	}
	cmd := m.command(m.t.Context(), "exec env "+line)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	if strings.Contains(line, "longhaul demo") {
		// The demo must end its nodes before their directories go.
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, patience
	}
	require.NoError(m.t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // Any end before the test's is reported below.
		if m.t.Context().Err() == nil {
			m.t.Errorf("on %s: %s: ended by itself", m.address, line)
		}
	}()
	m.t.Cleanup(func() {
		if <-ended; m.t.Failed() {
			m.t.Logf("on %s: %s:\n%s", m.address, line, shown())
		}
	})
	for deadline := time.Now().Add(patience); !ready.Match(shown()); time.Sleep(20 * time.Millisecond) {
		require.True(m.t, !m.t.Failed() && time.Now().Before(deadline), "on %s: %s: never ready", m.address, line)
	}
}
