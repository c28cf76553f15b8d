//go:build operate && linux

package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// engine stands in for a container engine. Each container has a network namespace on
// a private bridge, a read-only root with only the binary, and a user without privileges.
type engine struct {
	t         *testing.T
	dir       string
	holder    int
	addresses map[string]string
	started   int
}

type container struct {
	host      string
	args, env []string
	// mounts are volumes' names by path.
	mounts map[string]string

	network string
	process *exec.Cmd
}

func newEngine(t *testing.T) *engine {
	e := &engine{t: t, dir: t.TempDir(), addresses: map[string]string{}}
	for _, dir := range []string{"proc", "dev", "etc"} {
		require.NoError(t, os.MkdirAll(e.root(dir), 0o755))
	}
	require.NoError(t, os.Link(released(t, "longhaul"), e.root("longhaul")))
	require.NoError(t, os.WriteFile(e.root("etc/hosts"), nil, 0o644))

	holder := exec.Command("unshare", "--map-root-user", "--net", "--mount", "sh", "-ec",
		"mount -t tmpfs run /run; ip link add name br0 up type bridge; echo; exec cat")
	holder.Stderr = t.Output()
	hold, err := holder.StdinPipe()
	require.NoError(t, err)
	ready, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	t.Cleanup(func() {
		require.NoError(t, hold.Close())
		require.NoError(t, holder.Wait())
	})
	_, err = ready.Read(make([]byte, 1))
	require.NoError(t, err)
	e.holder = holder.Process.Pid
	return e
}

func (e *engine) root(path string) string { return filepath.Join(e.dir, "root", path) }

func (e *engine) volume(name string) string {
	path := filepath.Join(e.dir, "volumes", name)
	require.NoError(e.t, os.MkdirAll(path, 0o755))
	return path
}

func (e *engine) inside(args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(e.holder), "--user", "--net", "--mount", "--preserve-credentials"}
	return exec.CommandContext(e.t.Context(), "nsenter", append(enter, args...)...)
}

// connect gives a container an address that it has not had before.
func (e *engine) connect(c *container) {
	e.started++
	c.network, e.addresses[c.host] = fmt.Sprint("net", e.started), fmt.Sprint("10.9.0.", e.started)
	must(e.t, e.inside("sh", "-ec", `ip netns add $0; ip link add name $0 up master br0 type veth peer name eth0 netns $0
		ip -n $0 address add $1/24 dev eth0; ip -n $0 link set eth0 up; ip -n $0 link set lo up`, c.network, e.addresses[c.host]))
	hosts := "127.0.0.1 localhost\n"
	for host, address := range e.addresses {
		hosts += address + " " + host + "\n"
	}
	require.NoError(e.t, os.WriteFile(e.root("etc/hosts.new"), []byte(hosts), 0o644))
	require.NoError(e.t, os.Rename(e.root("etc/hosts.new"), e.root("etc/hosts")))
}

// exec prepares a longhaul command in a container.
func (e *engine) exec(c *container, args ...string) *exec.Cmd {
	script := `mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"; mount --rbind /proc "$0/proc"; mount --rbind /dev "$0/dev"` + "\n"
	for path, volume := range c.mounts {
		require.NoError(e.t, os.MkdirAll(e.root(path), 0o755))
		script += fmt.Sprintf("mount --bind %q %q\n", e.volume(volume), e.root(path))
	}
	script += `exec unshare --map-user=65532 --map-group=65532 --root="$0" /longhaul "$@"`
	cmd := e.inside(slices.Concat([]string{"ip", "netns", "exec", c.network, "sh", "-ec", script, e.root("")}, args)...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, c.env...)
	return cmd
}

func (e *engine) start(containers ...*container) {
	for _, c := range containers {
		e.connect(c)
	}
	for _, c := range containers {
		process := e.exec(c, c.args...)
		process.Stderr = e.t.Output()
		require.NoError(e.t, process.Start())
		e.t.Cleanup(func() { _ = process.Wait() }) // The test's context has killed it, if it still ran.
		c.process = process
	}
}

func (e *engine) stop(c *container) {
	require.NoError(e.t, c.process.Process.Signal(syscall.SIGTERM))
	require.NoError(e.t, c.process.Wait())
}

func (e *engine) kill(containers ...*container) {
	for _, c := range containers {
		require.NoError(e.t, c.process.Process.Kill())
		require.Error(e.t, c.process.Wait())
	}
}

// await waits until a container sees so many nodes up, three of them as voters.
func (e *engine) await(c *container, nodes int) {
	e.t.Helper()
	require.EventuallyWithT(e.t, func(t *assert.CollectT) {
		list, err := try(e.exec(c, "node", "list", "--json"))
		require.NoError(t, err)
		require.Equal(t, []int{nodes, 3}, []int{strings.Count(list, `"state":"up"`), strings.Count(list, `"etcd":"voter"`)}, list)
	}, patience, 300*time.Millisecond)
}

func (e *engine) produce(c *container, line string) {
	produce := e.exec(c, "produce", "orders")
	produce.Stdin = strings.NewReader(line)
	must(e.t, produce)
}
