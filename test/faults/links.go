package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/test/faults/check"
)

const linkedNamespace = string(names.DefaultNamespace)

func spell(text string) ([]catalog.Route, error) {
	plan, err := catalog.ParsePlan(text)
	if err != nil {
		return nil, err
	}
	return plan.Routes(nil)
}

// clusterOf lists the nodes that are in one cluster with a node.
func (n *nemesis) clusterOf(node *demo.Node) []*demo.Node {
	if n.options.Topology.linked() {
		return n.cluster.NodesIn(node.Region)
	}
	return n.cluster.Nodes()
}

// oneOfEachCluster picks among the nodes, where a cluster has a choice.
func (n *nemesis) oneOfEachCluster(dice *rand.Rand, nodes []*demo.Node) (picked []*demo.Node) {
	if !n.options.Topology.linked() {
		return []*demo.Node{pick(dice, nodes)}
	}
	for _, region := range n.cluster.Regions() {
		if members := n.cluster.NodesIn(region); len(members) > 1 {
			picked = append(picked, pick(dice, members))
		}
	}
	return picked
}

// insist tries until it succeeds or the patience is spent.
func (n *nemesis) insist(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, n.options.Patience)
	defer cancel()
	for {
		if err := try(ctx); err == nil || !sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// awaitTopic waits until links have brought a topic to every cluster. A client that
// came earlier would create it with another shape.
func (n *nemesis) awaitTopic(ctx context.Context, topic names.Topic, partitions int) error {
	return n.onAll(func(node *demo.Node) error {
		if !n.options.Topology.linked() {
			return nil
		}
		api := client.New(node.AdminURL)
		return n.insist(ctx, func(ctx context.Context) error {
			have, err := api.Partitions(ctx, topic)
			if err == nil && have != partitions {
				err = fmt.Errorf("%s has %d partitions at %s", topic, have, node.Name)
			}
			return err
		})
	})
}

// pause stops one of a cluster's links. Under another fault that may be refused.
func (n *nemesis) pause(ctx context.Context, at *demo.Node, dice *rand.Rand) {
	other := pick(dice, slices.DeleteFunc(n.cluster.Regions(), func(region string) bool {
		return !n.routes.Sends(at.Region, region) && !n.routes.Sends(region, at.Region)
	}))
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	api := client.New(at.AdminURL)
	n.journal.Info(string(Pause), "at", at.Name, "link", other, "error", api.PauseLink(ctx, other))
	n.undo = append(n.undo, func(ctx context.Context) error { return api.ResumeLink(ctx, other) })
}

// reroute sets a detour at one cluster. That too may be refused.
func (n *nemesis) reroute(ctx context.Context, at *demo.Node, dice *rand.Rand) error {
	detour := pick(dice, n.options.Topology.Detours)
	routes, err := spell(detour)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	api := client.New(at.AdminURL)
	n.journal.Info(string(Reroute), "at", at.Name, "routes", detour, "error", api.SetRoutes(ctx, linkedNamespace, routes))
	n.undo = append(n.undo, func(ctx context.Context) error { return api.SetRoutes(ctx, linkedNamespace, n.routes.Routes) })
	return nil
}

// verify ends the workload and has it judged. Linked clusters are read back as soon
// as `link verify` passes at each, so a pass that comes too early shows as a loss.
func (n *nemesis) verify(ctx context.Context) check.Findings {
	if !n.options.Topology.linked() {
		return n.load.Verify(ctx, demo.ServiceURL(n.cluster.Nodes()...))
	}
	return n.load.VerifyCopies(ctx, func() {
		for i, region := range n.cluster.Regions() {
			options := proof.VerifyOptions{Wait: n.options.Patience / 6, Deep: i == 0}
			report, err := client.New(n.cluster.Node(region).AdminURL).Verify(ctx, linkedNamespace, options)
			if err != nil || !report.Verified || len(report.Routes) != len(n.routes.Routes) {
				n.load.Report(check.Unverified, "at %s: %d routes, problems %+v, error %v", region, len(report.Routes), report.Problems, err)
			}
		}
	})
}
