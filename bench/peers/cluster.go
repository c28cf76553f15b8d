package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// ClusterSize is how many nodes a cluster has, and how many copies it keeps.
	ClusterSize = 3
	// startPatience bounds each wait for a part of a cluster to come up.
	startPatience = 5 * time.Minute
)

// Node is a process of a cluster that takes clients.
type Node struct {
	Name            string
	Port, AdminPort int
	// peerPort is where the other nodes reach it.
	peerPort int
}

// AdminURL is the root of the node's HTTP API.
func (n Node) AdminURL() string { return "http://" + Loopback(n.AdminPort) }

// Cluster is three nodes on loopback, and any other process that they need.
type Cluster struct {
	Nodes []Node
	// Began is when its first process was started.
	Began time.Time

	dir     string
	members []member
	ctx     context.Context
	cancel  context.CancelFunc
}

type member struct {
	*Server
	name string
	// unwatch keeps the process's end from ending the cluster's context.
	unwatch func() bool
}

// startCluster picks the nodes' ports, and has bringUp launch the processes.
// The caller must call Stop, unless there is an error.
func startCluster(ctx context.Context, dir string, bringUp func(c *Cluster, sparePort int) error) (*Cluster, error) {
	ports, err := FreePorts(3*ClusterSize + 1)
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir}
	c.ctx, c.cancel = context.WithCancel(ctx)
	for i := range ClusterSize {
		c.Nodes = append(c.Nodes, Node{Name: fmt.Sprint("node-", i+1), Port: ports[3*i], AdminPort: ports[3*i+1], peerPort: ports[3*i+2]})
	}
	if err := bringUp(c, ports[len(ports)-1]); err != nil {
		return nil, c.Stop(err)
	}
	return c, nil
}

// Context ends when a process does, other than by Kill.
func (c *Cluster) Context() context.Context { return c.ctx }

// Addresses lists where the nodes take clients.
func (c *Cluster) Addresses() (addresses []string) {
	for _, n := range c.Nodes {
		addresses = append(addresses, Loopback(n.Port))
	}
	return addresses
}

// home makes a process's directory, with its settings in the file "conf".
func (c *Cluster) home(name, settings string) (string, error) {
	dir := filepath.Join(c.dir, name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "conf"), []byte(settings), 0o644)
}

// launch starts a process in its home.
func (c *Cluster) launch(name string, command *exec.Cmd) error {
	if c.Began.IsZero() {
		c.Began = time.Now()
	}
	server, running, err := Start(c.ctx, command, filepath.Join(c.dir, name))
	if err == nil {
		c.members = append(c.members, member{server, name, context.AfterFunc(running, c.cancel)})
	}
	return err
}

// await tries until it succeeds.
func (c *Cluster) await(what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(c.ctx, startPatience)
	defer cancel()
	if err := Retry(ctx, try); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

// awaitNodes waits until each node answers well to a path of its HTTP API.
func (c *Cluster) awaitNodes(path string) error {
	for _, n := range c.Nodes {
		if err := c.await(n.Name, func(ctx context.Context) error {
			_, err := Ask(ctx, http.MethodGet, n.AdminURL()+path, "")
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// Kill sends a node SIGKILL, and returns when its process is gone.
func (c *Cluster) Kill(name string) error {
	i := slices.IndexFunc(c.members, func(m member) bool { return m.name == name })
	if i < 0 {
		return fmt.Errorf("no node named %q is running", name)
	}
	victim := c.members[i]
	c.members = slices.Delete(c.members, i, i+1)
	victim.unwatch()
	return victim.Stop(nil)
}

// Stop kills every process. It adds the ends of their logs to failure, if there is one.
func (c *Cluster) Stop(failure error) error {
	c.cancel()
	for _, m := range c.members {
		var reason error
		if failure != nil {
			reason = errors.New("stopped")
		}
		if err := m.Stop(reason); err != nil {
			failure = errors.Join(failure, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	return failure
}

// RSS returns the resident memory of all processes in bytes.
func (c *Cluster) RSS() (uint64, error) { return sum(c.members, member.RSS) }

// CPU returns the user and system time that all processes have used so far.
func (c *Cluster) CPU() (time.Duration, error) { return sum(c.members, member.CPU) }

// Meter is Server.Meter over all processes.
func (c *Cluster) Meter(work func() error) (cpuSeconds float64, peakRSS uint64, err error) {
	return meter(c, work)
}

func sum[T uint64 | time.Duration](members []member, of func(member) (T, error)) (total T, _ error) {
	for _, m := range members {
		part, err := of(m)
		if err != nil {
			return 0, err
		}
		total += part
	}
	return total, nil
}

// Retry tries until it succeeds or ctx ends, and returns the last error.
func Retry(ctx context.Context, try func(context.Context) error) error {
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if !alarm.Sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Ask makes an HTTP request with a JSON body, and returns the answer if it is a success.
func Ask(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewBufferString(body))
	if err != nil {
		return nil, err
	}
	request.Close = true // A server's connections are for the workload.
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return answer, err
}
