package demo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

const (
	// wireTimeout bounds the linking of all regions.
	wireTimeout = 2 * time.Minute
	// maxPairings is how many links are made at once.
	maxPairings = 16
)

// Linked is a cluster in each region, named after it. The zero value has one node in
// each, or the nodes of the last run in the data directory.
type Linked struct {
	// PerRegion is how many nodes each cluster has. The first three run its etcd.
	PerRegion int
	// Nodes lists the nodes one by one instead.
	Nodes []NodeSpec
	// Routes are those of public/default; nil means a full mesh. Two clusters are
	// linked if one sends to the other.
	Routes []catalog.Route
	// Stretch lists regions that are one cluster together, named after the first.
	Stretch []string
}

// ClusterOf names the cluster that a region belongs to.
func (l Linked) ClusterOf(region string) string {
	if slices.Contains(l.Stretch, region) {
		return l.Stretch[0]
	}
	return region
}

func (l Linked) clusters(d *Demo) []string {
	return slices.DeleteFunc(d.Regions(), func(region string) bool { return l.ClusterOf(region) != region })
}

func (l Linked) members(d *Demo, cluster string) []*Node {
	return slices.DeleteFunc(d.Nodes(), func(n *Node) bool { return l.ClusterOf(n.Region) != cluster })
}

// Name implements Mode.
func (Linked) Name() string { return "linked" }

func (l Linked) plan(regions []string, earlier []NodeSpec) (nodes []NodeSpec, _ error) {
	if len(regions) < 2 {
		return nil, fmt.Errorf("%w: a link takes two regions", ErrRegions)
	}
	for _, region := range regions {
		here := func(all []NodeSpec) []NodeSpec {
			return slices.DeleteFunc(slices.Clone(all), func(n NodeSpec) bool { return n.Region != region })
		}
		members, err := Stretched{PerRegion: l.PerRegion, Nodes: here(l.Nodes)}.plan([]string{region}, here(earlier))
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, members...)
	}
	return nodes, nil
}

func (l Linked) command(ctx context.Context, n *Node) (args, env []string, _ error) {
	cluster := l.ClusterOf(n.Region)
	if members := l.members(n.demo, cluster); len(members) > 1 {
		return memberCommand(ctx, n, cluster, members)
	}
	return []string{"standalone", "--cluster=" + n.Region, "--name=" + n.Name}, nil, nil
}

func (Linked) start(ctx context.Context, n *Node) error { return Stretched{}.start(ctx, n) }

func (l Linked) bringUp(ctx context.Context, d *Demo, wired bool) error {
	clusters := l.clusters(d)
	err := each(clusters, func(cluster string) error {
		members := l.members(d, cluster)
		if len(members) == 1 {
			return members[0].start(ctx)
		} else if err := startMembers(ctx, members); err != nil {
			return err
		}
		return awaitVoters(ctx, func() []*Node { return metaAmong(members) })
	})
	if err != nil || wired {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, wireTimeout)
	defer cancel()
	policies := catalog.Policies{Routes: l.Routes}
	if l.Routes == nil {
		policies.Routes = catalog.Mesh(clusters...)
	}
	var pairing errgroup.Group
	pairing.SetLimit(maxPairings)
	for i, a := range clusters {
		for _, b := range clusters[:i] {
			if policies.Sends(a, b) || policies.Sends(b, a) {
				pairing.Go(func() error {
					if err := linkClusters(ctx, d.Node(a), d.Node(b)); err != nil {
						return fmt.Errorf("link %s and %s: %w", a, b, err)
					}
					return nil
				})
			}
		}
	}
	if err := pairing.Wait(); err != nil {
		return err
	}
	// Routes travel by themselves. Each cluster has them by the time it returns.
	if err := client.New(d.Node(clusters[0]).AdminURL).SetRoutes(ctx, string(names.DefaultNamespace), policies.Routes); err != nil {
		return fmt.Errorf("set the routes of %s: %w", names.DefaultNamespace, err)
	}
	return each(clusters, func(cluster string) error {
		api := client.New(d.Node(cluster).AdminURL)
		defer api.Close()
		return poll(ctx, func() error {
			routes, err := api.Routes(ctx, string(names.DefaultNamespace))
			if err == nil && len(routes) == 0 {
				return fmt.Errorf("the routes of %s have not reached %s", names.DefaultNamespace, cluster)
			}
			return err
		})
	})
}

// Hub is Linked with the first region as a hub, and the others as its edges. What is
// published at an edge goes to the hub alone, and what the hub publishes to every edge.
type Hub struct {
	// PerRegion is as in Linked.
	PerRegion int
}

// Name implements Mode.
func (Hub) Name() string { return "hub" }

func (h Hub) plan(regions []string, earlier []NodeSpec) ([]NodeSpec, error) {
	return Linked{PerRegion: h.PerRegion}.plan(regions, earlier)
}

func (Hub) command(ctx context.Context, n *Node) (args, env []string, _ error) {
	return Linked{}.command(ctx, n)
}

func (Hub) start(ctx context.Context, n *Node) error { return Linked{}.start(ctx, n) }

func (Hub) bringUp(ctx context.Context, d *Demo, wired bool) error {
	var routes []catalog.Route
	regions := d.Regions()
	for _, edge := range regions[1:] {
		routes = append(routes, catalog.Mesh(regions[0], edge)...)
	}
	return Linked{Routes: routes}.bringUp(ctx, d, wired)
}

// hubTable gives the built-in regions of a hub demo.
func hubTable() *wan.Table {
	table := new(wan.Table)
	table.Set("hub", "oslo", 30*time.Millisecond)
	table.Set("hub", "lima", 180*time.Millisecond)
	table.Set("hub", "tokyo", 220*time.Millisecond)
	return table
}

// linkClusters pairs two clusters unless they are paired, and waits until they are connected.
func linkClusters(ctx context.Context, guest, host *Node) error {
	status, err := linkTo(ctx, guest, host)
	if err != nil {
		return err
	}
	if status == nil {
		invitation, err := client.New(host.AdminURL).Invite(ctx, []string{string(names.DefaultNamespace)})
		if err != nil {
			return err
		}
		if _, err := client.New(guest.AdminURL).Accept(ctx, invitation); err != nil {
			return err
		}
	}
	for status == nil || !status.Connected {
		time.Sleep(20 * time.Millisecond)
		if status, err = linkTo(ctx, guest, host); err != nil {
			return fmt.Errorf("wait for the connection: %w", err)
		}
	}
	return nil
}

// linkTo is nil if from has no link to the other node's cluster.
func linkTo(ctx context.Context, from, to *Node) (*link.Status, error) {
	links, err := client.New(from.AdminURL).Links(ctx)
	if at := slices.IndexFunc(links, func(l link.Status) bool { return l.Cluster == to.Region }); at >= 0 {
		return &links[at], nil
	}
	return nil, err
}
