// Package demo runs several regions of Longhaul on one machine: real node
// processes that reach each other only through the emulated network of package
// wan. The demo command, the end-to-end tests and fault tests all use it.
//
// A Mode decides how the nodes are started and wired together. Everything else
// (ports, processes, faults) is the same in every mode.
//
// The data directory holds:
//
//	demo.json      the regions, round trips and ports, so that the next run resumes
//	demo.lock      locked while a demo runs here
//	control.json   where the running demo takes commands (see Serve and Send)
//	nodes/NAME/    each node's data
//	logs/NAME.log  each node's standard error, across restarts
//
// No node outlives the process that called Start, however that process ends
// (see guard). All methods of Demo are safe for concurrent use.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/wan"
)

// Options says what to run.
type Options struct {
	// Binary is the path of the longhaul executable.
	Binary string
	// DataDir is created if need be. One that has been used before is resumed.
	DataDir string
	Mode    Mode
	// RoundTrips gives the regions and their distances. Nil means those of the
	// last run in DataDir, or else the mode's built-in ones.
	RoundTrips *wan.Table
	// Regions picks and orders some of the table's regions. Empty means all.
	Regions []string
	// NodeFlags are added to every node's command line.
	NodeFlags []string
	// Logger hears of faults and of nodes that end by themselves. It may be nil.
	Logger *slog.Logger
}

// Demo is a running set of regions.
type Demo struct {
	options Options
	lock    *os.File
	guard   *guard
	network *wan.Network
	closing sync.Once

	mu     sync.Mutex
	layout *layout
	nodes  []*Node
	closed bool

	doorsMu sync.Mutex
	doors   map[door]string // to its service URL
}

// Start returns once every node is ready and the regions are wired together.
// The context bounds only the start; Close stops the demo.
func Start(ctx context.Context, options Options) (*Demo, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	d := &Demo{options: options, doors: map[door]string{}}
	if err := d.start(ctx); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Demo) start(ctx context.Context) (err error) {
	if d.options.DataDir, err = filepath.Abs(d.options.DataDir); err != nil {
		return err
	}
	if d.lock, err = lockDir(d.DataDir()); err != nil {
		return err
	}
	if d.layout, err = planLayout(d.options); err != nil {
		return err
	}
	if err := d.layout.save(d.DataDir()); err != nil {
		return err
	}
	if d.network, err = d.layout.startNetwork(); err != nil {
		return err
	}
	if d.guard, err = startGuard(); err != nil {
		return err
	}
	for _, place := range d.layout.Nodes {
		d.nodes = append(d.nodes, newNode(d, place))
	}
	if err := d.options.Mode.bringUp(ctx, d, d.layout.Wired); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.layout.Wired = true
	return d.layout.save(d.DataDir())
}

// Close stops every node, in an orderly way if it can, and then the network.
func (d *Demo) Close() {
	d.closing.Do(func() {
		d.mu.Lock()
		d.closed = true
		d.mu.Unlock()
		_ = each(d.Nodes(), func(n *Node) error { n.retire(); return nil })
		if d.guard != nil {
			d.guard.close()
		}
		if d.network != nil {
			d.network.Close()
		}
		if d.lock != nil {
			_ = d.lock.Close()
		}
	})
}

// DataDir is the absolute path of the data directory.
func (d *Demo) DataDir() string { return d.options.DataDir }

// Mode is the mode that the demo runs in.
func (d *Demo) Mode() Mode { return d.options.Mode }

// Regions lists the regions in the order that they were given.
func (d *Demo) Regions() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.layout.Regions)
}

// Nodes lists all nodes, in the order that they were given or added.
func (d *Demo) Nodes() []*Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.nodes)
}

// NodesIn lists the nodes of a region.
func (d *Demo) NodesIn(region string) []*Node {
	return slices.DeleteFunc(d.Nodes(), func(n *Node) bool { return n.Region != region })
}

// ServiceURL lists the brokers among the nodes. It is empty if there is none.
func ServiceURL(nodes ...*Node) string {
	const scheme = "pulsar://"
	var hosts []string
	for _, n := range nodes {
		if n.ServiceURL != "" {
			hosts = append(hosts, strings.TrimPrefix(n.ServiceURL, scheme))
		}
	}
	if len(hosts) == 0 {
		return ""
	}
	return scheme + strings.Join(hosts, ",")
}

// Node is the node with the given name, or the first of the region with that
// name: the one that the region's clients are pointed at. It is nil if there is neither.
func (d *Demo) Node(target string) *Node {
	nodes, err := d.find(target)
	if err != nil {
		return nil
	}
	return nodes[0]
}

// Network gives access to one-way faults, round trips and byte counters.
func (d *Demo) Network() *wan.Network { return d.network }

// Cut silently stops all traffic between two regions.
func (d *Demo) Cut(a, b string) error { return d.network.Cut(a, b) }

// Delay gives two regions another round trip, until Heal.
func (d *Demo) Delay(a, b string, roundTrip time.Duration) error {
	return d.network.Degrade(a, b, roundTrip)
}

// Heal ends a cut or a Delay between two regions.
func (d *Demo) Heal(a, b string) error { return d.network.Heal(a, b) }

// CutOneWay silently stops the traffic from one region to another, until Heal.
func (d *Demo) CutOneWay(from, to string) error { return d.network.CutOneWay(from, to) }

// Isolate silently cuts a region off from all others.
func (d *Demo) Isolate(region string) error { return d.network.Isolate(region) }

// Reconnect ends every cut and Delay between a region and the others.
func (d *Demo) Reconnect(region string) error { return d.network.Reconnect(region) }

// Limit sets the bandwidth between two regions, for each direction.
func (d *Demo) Limit(a, b string, rate wan.Rate) error {
	if err := d.network.Limit(a, b, rate); err != nil {
		return err
	}
	return d.network.Limit(b, a, rate)
}

// Kill sends SIGKILL to a node, or to all nodes of a region, and waits until they are gone.
func (d *Demo) Kill(target string) error { return d.apply(target, (*Node).kill) }

// Stop sends SIGTERM to the target's nodes, which hand over their topics, and
// waits until they are gone. It fails if one does not end in good order.
func (d *Demo) Stop(target string) error {
	return d.apply(target, func(n *Node) error { return n.stop(stopTimeout) })
}

// Wipe kills the target's nodes and deletes their data. In a stretched cluster,
// Start then joins them again as new nodes under their old names.
func (d *Demo) Wipe(target string) error { return d.apply(target, (*Node).wipe) }

// Start starts those nodes of the target that are not running, with the same
// data and ports as before, and waits until they are ready.
func (d *Demo) Start(ctx context.Context, target string) error {
	return d.apply(target, func(n *Node) error { return d.options.Mode.start(ctx, n) })
}

// Freeze stops the target's nodes with SIGSTOP. Their sockets stay open.
func (d *Demo) Freeze(target string) error { return d.apply(target, (*Node).freeze) }

// Thaw lets frozen nodes continue.
func (d *Demo) Thaw(target string) error { return d.apply(target, (*Node).thaw) }

func (d *Demo) apply(target string, action func(*Node) error) error {
	nodes, err := d.find(target)
	if err != nil {
		return err
	}
	return each(nodes, action)
}

func (d *Demo) find(target string) ([]*Node, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	isRegion := slices.Contains(d.layout.Regions, target)
	var found []*Node
	var all []string
	for _, n := range d.nodes {
		all = append(all, n.Name)
		if n.Region == target || (!isRegion && n.Name == target) {
			found = append(found, n)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("there is no region or node %q; the regions are %s, and the nodes %s",
			target, strings.Join(d.layout.Regions, ", "), strings.Join(all, ", "))
	}
	return found, nil
}

// each acts on all items at once, and waits for all.
func each[T any](items []T, action func(T) error) error {
	errs := make([]error, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { errs[i] = action(item) })
	}
	group.Wait()
	return errors.Join(errs...)
}
