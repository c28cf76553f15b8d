package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const (
	startTimeout = 2 * time.Minute
	// stopTimeout is how long a node gets between SIGTERM and SIGKILL.
	stopTimeout = 30 * time.Second
	// retireTimeout is the same when all stop at once, and none can take over.
	retireTimeout = 5 * time.Second
)

// removalNotice is in the last words of a node that was taken out of its cluster.
const removalNotice = " was removed from "

var errExitedWell = errors.New("exit status 0")

// State is what a node's process is doing.
type State string

// The states of a node.
const (
	Starting State = "starting"
	Running  State = "running"
	Frozen   State = "frozen"
	Killed   State = "killed"
	Stopped  State = "stopped"
	Removed  State = "removed" // it was taken out of its cluster
	Failed   State = "failed"  // it ended by itself; its log says why
)

var alive = []State{Starting, Running, Frozen}

// NodeSpec describes a node to run. Only Region is required.
type NodeSpec struct {
	// Name is by default the region and a number: east-1, east-2.
	Name   string `json:"name"`
	Region string `json:"region"`
	Zone   string `json:"zone,omitempty"`
	// Roles are by default all that the cluster has a use for.
	Roles []netmap.Role `json:"roles,omitempty"`
	// Flags are added to the node's command line.
	Flags []string `json:"flags,omitempty"`
}

// Has reports whether the node has a role.
func (s NodeSpec) Has(role netmap.Role) bool {
	return len(s.Roles) == 0 || slices.Contains(s.Roles, role)
}

// Node is one node of a demo. Its fields stay the same across Kill and Start.
type Node struct {
	NodeSpec
	// ServiceURL is empty without the broker role.
	ServiceURL, AdminURL string
	DataDir, LogFile     string

	demo  *Demo
	place place

	mu      sync.Mutex
	state   State
	process *process // the latest; nil before the first start
	retired bool
}

// process is one run of a node.
type process struct {
	*os.Process
	logStart int64         // where its part of the log file begins
	ready    chan struct{} // closed when it has printed its line
	exited   chan struct{}
	err      error  // set before exited is closed
	quota    *quota // nil unless it is starved; Node.mu guards it
}

func newNode(d *Demo, p place) *Node {
	n := &Node{
		NodeSpec: p.NodeSpec,
		AdminURL: "http://" + loopback(p.AdminPort),
		DataDir:  filepath.Join(d.DataDir(), "nodes", p.Name),
		LogFile:  filepath.Join(d.DataDir(), "logs", p.Name+".log"),
		demo:     d,
		place:    p,
		state:    Killed,
	}
	if p.Has(netmap.Broker) {
		n.ServiceURL = "pulsar://" + loopback(p.ServicePort)
	}
	if p.Removed {
		n.state = Removed
	}
	return n
}

// State says what the node's process is doing.
func (n *Node) State() State {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.state
}

func (n *Node) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("node %s is not ready after %v; see %s", n.Name, startTimeout, n.LogFile))
	defer cancel()
	cmd, err := n.command(ctx)
	if err != nil {
		return fmt.Errorf("start node %s: %w", n.Name, err)
	}
	p, err := n.ensureProcess(cmd)
	if err != nil {
		return fmt.Errorf("start node %s: %w", n.Name, err)
	}
	select {
	case <-p.ready:
		return nil
	case <-p.exited:
		return fmt.Errorf("node %s ended before it was ready (%w); the end of %s:\n%s", n.Name, p.err, n.LogFile, n.logTail(p))
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ensureProcess gives the node's live process, starting one if there is none.
func (n *Node) ensureProcess(cmd *exec.Cmd) (*process, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.retired {
		return nil, errors.New("the demo is stopping")
	}
	if n.state == Removed {
		return nil, errors.New("it was removed from its cluster")
	}
	if slices.Contains(alive, n.state) {
		return n.process, nil
	}
	if err := os.MkdirAll(filepath.Dir(n.LogFile), 0o700); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(n.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{ready: make(chan struct{}), exited: make(chan struct{})}
	if p.logStart, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	n.demo.guard.adopt(cmd)
	cmd.Stderr = log
	cmd.Stdout = onLine(sync.OnceFunc(func() {
		n.advance(p, Running, Starting)
		close(p.ready)
	}))
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p.Process = cmd.Process
	n.process, n.state = p, Starting
	go func() {
		p.err = cmp.Or(cmd.Wait(), errExitedWell)
		if strings.Contains(n.logTail(p), removalNotice) && n.advance(p, Removed, alive...) {
			n.demo.noteRemoved(n.Name, true)
		} else if n.advance(p, Failed, alive...) {
			n.demo.options.Logger.Error("a node ended by itself", "node", n.Name, "reason", p.err, "log", n.LogFile)
		}
		close(p.exited)
	}()
	return p, nil
}

func (n *Node) command(ctx context.Context) (*exec.Cmd, error) {
	options := n.demo.options
	args, env, err := options.Mode.command(ctx, n)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(options.Binary, slices.Concat(args, []string{
		"--json",
		"--region=" + n.Region,
		"--data-dir=" + n.DataDir,
		"--listen=" + loopback(n.place.ServicePort),
		"--http-listen=" + loopback(n.place.AdminPort),
		"--peer-listen=" + loopback(n.place.PeerPort),
		"--advertise-peer=" + n.place.peerHost(),
	}, options.NodeFlags, n.Flags)...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasPrefix(name, "LONGHAUL_") || strings.HasSuffix(name, "_PROXY")
	}), "HTTPS_PROXY="+n.demo.network.ProxyURL(n.Region))
	cmd.Env = append(cmd.Env, env...)
	return cmd, nil
}

// onLine is a writer that calls itself when a line ends.
type onLine func()

func (f onLine) Write(data []byte) (int, error) {
	if bytes.IndexByte(data, '\n') >= 0 {
		f()
	}
	return len(data), nil
}

// advance changes the state if p is still the node's process and the state is one of from.
func (n *Node) advance(p *process, to State, from ...State) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != p || !slices.Contains(from, n.state) {
		return false
	}
	n.state = to
	return true
}

// signal moves a node that is in one of the states from. It returns the
// node's latest process, if any, and its state afterwards.
func (n *Node) signal(signal syscall.Signal, to State, from ...State) (*process, State) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.Contains(from, n.state) && n.process.Signal(signal) == nil {
		n.state = to
	}
	return n.process, n.state
}

func (n *Node) kill() error {
	if p, _ := n.signal(syscall.SIGKILL, Killed, alive...); p != nil {
		<-p.exited
	}
	return nil
}

func (n *Node) freeze() error {
	if _, state := n.signal(syscall.SIGSTOP, Frozen, Running); state != Frozen {
		return fmt.Errorf("cannot freeze node %s: it is %s", n.Name, state)
	}
	return nil
}

func (n *Node) thaw() error {
	if _, state := n.signal(syscall.SIGCONT, Running, Frozen); state != Running {
		return fmt.Errorf("cannot thaw node %s: it is %s", n.Name, state)
	}
	return nil
}

// retire stops the node for good.
func (n *Node) retire() {
	n.mu.Lock()
	n.retired = true
	n.mu.Unlock()
	_ = n.stop(retireTimeout) // A node that had to be killed has lost nothing.
}

func (n *Node) stop(patience time.Duration) error {
	p, before := n.signal(syscall.SIGCONT, Running, Frozen)
	if p == nil {
		return nil
	}
	p, _ = n.signal(syscall.SIGTERM, Stopped, Starting, Running)
	n.relieve() // Only a running node can be starved, so this is final.
	defer time.AfterFunc(patience, func() { _ = p.Kill() }).Stop()
	<-p.exited
	if before == Running && !errors.Is(p.err, errExitedWell) {
		return fmt.Errorf("node %s did not stop in good order (%w); the end of %s:\n%s", n.Name, p.err, n.LogFile, n.logTail(p))
	}
	return nil
}

func (n *Node) wipe() error {
	if err := errors.Join(n.kill(), os.RemoveAll(n.DataDir)); err != nil {
		return err
	}
	n.mu.Lock()
	n.state = Killed
	n.mu.Unlock()
	n.demo.noteRemoved(n.Name, false)
	return nil
}

// PID is the id of the node's latest process, or 0 before the first.
func (n *Node) PID() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process == nil {
		return 0
	}
	return n.process.Pid
}

// logTail gives the last lines that a process logged.
func (n *Node) logTail(p *process) string {
	const maxBytes, maxLines = 4096, 5
	log, err := os.Open(n.LogFile)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	end, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return err.Error()
	}
	tail := make([]byte, maxBytes)
	read, _ := log.ReadAt(tail, max(p.logStart, end-maxBytes)) // It is short unless the log is long.
	lines := strings.Split(strings.TrimSpace(string(tail[:read])), "\n")
	return strings.Join(lines[max(0, len(lines)-maxLines):], "\n")
}
