package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

const (
	stretchedCluster = "demo"
	pollEvery        = 50 * time.Millisecond
	// askTimeout bounds a question to one node, which may be cut off.
	askTimeout = 3 * time.Second
	// rejoinTimeout is how long a cluster may take to notice that a wiped node is down.
	rejoinTimeout = 30 * time.Second
)

// Stretched is one cluster across all regions. The zero value has one node in
// each, or the nodes of the last run in the data directory.
type Stretched struct {
	// PerRegion is how many nodes each region has. All are brokers and stores.
	// The first of each region also has the meta role; in a demo of one region,
	// the first three.
	PerRegion int
	// Nodes lists the nodes one by one instead. The first founds the cluster.
	Nodes []NodeSpec
	// Etcd are the client URLs of an external etcd. Nodes reach one on 127.0.0.1
	// directly, not through the emulated network.
	Etcd []string
}

// Name implements Mode.
func (Stretched) Name() string { return "stretched" }

func (s Stretched) plan(regions []string, earlier []NodeSpec) (nodes []NodeSpec, _ error) {
	switch {
	case s.PerRegion < 0 || s.PerRegion > MaxNodes:
		return nil, fmt.Errorf("a region takes 1 to %d nodes, not %d", MaxNodes, s.PerRegion)
	case s.PerRegion > 0 && len(s.Nodes) > 0:
		return nil, errors.New("give the nodes by number or one by one, not both")
	case len(s.Nodes) > 0:
		for _, region := range regions {
			if !slices.ContainsFunc(s.Nodes, func(n NodeSpec) bool { return n.Region == region }) {
				return nil, fmt.Errorf("%w: region %s has no node", ErrRegions, region)
			}
		}
		return s.Nodes, nil
	case s.PerRegion == 0 && len(earlier) > 0:
		return earlier, nil
	}
	for _, region := range regions {
		for i := range max(s.PerRegion, 1) {
			spec := NodeSpec{Region: region}
			if i > 0 && (len(regions) > 1 || i > 2) {
				spec.Roles = []netmap.Role{netmap.Broker, netmap.Store}
			}
			nodes = append(nodes, spec)
		}
	}
	return nodes, nil
}

func (s Stretched) command(ctx context.Context, n *Node) (args, env []string, err error) {
	args, env, err = memberCommand(ctx, n, stretchedCluster, n.demo.Nodes())
	if len(s.Etcd) > 0 {
		args = append(args, "--etcd="+strings.Join(s.Etcd, ","))
	}
	return args, env, err
}

// memberCommand is the command of one of a cluster's nodes. The first founds it.
func memberCommand(ctx context.Context, n *Node, cluster string, nodes []*Node) (args, env []string, _ error) {
	args = []string{"node", "--cluster=" + cluster, "--name=" + n.Name}
	if n.Zone != "" {
		args = append(args, "--zone="+n.Zone)
	}
	for _, role := range n.Roles {
		args = append(args, "--roles="+string(role))
	}
	switch {
	case n.entered():
		return args, nil, nil
	case n == nodes[0] && !slices.ContainsFunc(nodes, (*Node).entered):
		return append(args, "--init"), nil, nil
	}
	token, err := joinToken(ctx, nodes)
	// Every user of the machine can read a command line.
	return args, []string{"LONGHAUL_JOIN=" + token}, err
}

func (n *Node) certificateDir() string { return filepath.Join(n.DataDir, "tls") }

// entered reports whether the node's data directory belongs to a cluster.
func (n *Node) entered() bool {
	_, err := os.Stat(filepath.Join(n.certificateDir(), pki.IdentityFile))
	return err == nil
}

// joinToken waits until one of a cluster's nodes makes a token.
func joinToken(ctx context.Context, nodes []*Node) (token string, err error) {
	err = poll(ctx, func() error {
		failure := errors.New("no node is running that could admit it")
		for _, n := range running(nodes) {
			asking, cancel := context.WithTimeout(ctx, askTimeout)
			answer, err := client.New(n.AdminURL).JoinToken(asking, time.Hour)
			cancel()
			if token, failure = answer.Token, err; err == nil {
				break
			}
		}
		return failure
	})
	return token, err
}

func running(nodes []*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.State() != Running })
}

// poll tries until it succeeds or the context ends.
func poll(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if !alarm.Sleep(ctx, pollEvery) {
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

// start insists for a node that was wiped: the cluster refuses its name until it
// has seen the old one go down.
func (Stretched) start(ctx context.Context, n *Node) error {
	wiped := n.PID() != 0 && !n.entered()
	for began := time.Now(); ; time.Sleep(10 * pollEvery) {
		if err := n.start(ctx); err == nil || !wiped || n.entered() || ctx.Err() != nil || time.Since(began) > rejoinTimeout {
			return err
		}
	}
}

func (Stretched) bringUp(ctx context.Context, d *Demo, _ bool) error {
	if err := startMembers(ctx, d.Nodes()); err != nil {
		return err
	}
	return d.AwaitVoters(ctx)
}

// startMembers starts the nodes of one cluster.
func startMembers(ctx context.Context, nodes []*Node) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	_ = each(nodes, func(n *Node) error {
		if n.State() == Removed {
			return nil
		}
		if err := n.start(ctx); err != nil && n.State() != Removed {
			cancel(err) // The others would wait for this one.
		}
		return nil
	})
	return context.Cause(ctx)
}

// AddRegion adds a region without nodes to a stretched demo, given its round
// trip to each of the others.
func (d *Demo) AddRegion(region string, roundTrips map[string]time.Duration) error {
	return d.grow(func(l *layout) error {
		table := l.table()
		for other, trip := range roundTrips {
			table.Set(region, other, trip)
		}
		grown := layout{Mode: l.Mode, Regions: append(slices.Clone(l.Regions), region)}
		if err := grown.takeRoundTrips(table); err != nil {
			return fmt.Errorf("%w: %w", ErrRegions, err)
		}
		err := d.network.AddRegion(region)
		for _, other := range l.Regions {
			err = errors.Join(err, d.network.SetRoundTrip(region, other, roundTrips[other]))
		}
		if err == nil {
			l.Regions, l.RoundTrips = grown.Regions, grown.RoundTrips
		}
		return err
	})
}

// Add joins a further broker and store to a region of a stretched demo.
func (d *Demo) Add(ctx context.Context, region string) (*Node, error) {
	if regions := d.Regions(); !slices.Contains(regions, region) {
		return nil, fmt.Errorf("there is no region %q; the regions are %s", region, strings.Join(regions, ", "))
	}
	return d.AddNode(ctx, NodeSpec{Region: region, Roles: []netmap.Role{netmap.Broker, netmap.Store}})
}

// AddNode joins a further node to a stretched demo, and waits until it is ready.
func (d *Demo) AddNode(ctx context.Context, spec NodeSpec) (n *Node, err error) {
	err = d.grow(func(l *layout) error {
		p, err := l.newPlace(spec)
		if err != nil {
			return err
		}
		added := []place{p}
		if err := assignPorts(added, l.Nodes); err != nil {
			return err
		}
		n = newNode(d, added[0])
		l.Nodes, d.nodes = append(l.Nodes, added[0]), append(d.nodes, n)
		return added[0].register(d.network)
	})
	if err != nil {
		return nil, err
	}
	return n, n.start(ctx)
}

// grow changes the layout, and saves it.
func (d *Demo) grow(change func(*layout) error) error {
	if _, ok := d.Mode().(Stretched); !ok {
		return fmt.Errorf("a %s demo keeps the nodes that it began with", d.Mode().Name())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errors.New("the demo is stopping")
	}
	if err := change(d.layout); err != nil {
		return err
	}
	return d.layout.save(d.DataDir())
}

// noteRemoved tells the next run whether to start a node.
func (d *Demo) noteRemoved(name string, removed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.layout.Nodes[slices.IndexFunc(d.layout.Nodes, func(p place) bool { return p.Name == name })].Removed = removed
	if err := d.layout.save(d.DataDir()); err != nil {
		d.options.Logger.Error("could not note that a node left or came back", "node", name, "error", err)
	}
}
