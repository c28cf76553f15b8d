package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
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
	t := n.options.Topology
	return n.nodes(func(other *demo.Node) bool { return t.clusterOf(other.Region) == t.clusterOf(node.Region) })
}

// oneOfEachCluster picks among the nodes, where a cluster has a choice.
func (n *nemesis) oneOfEachCluster(dice *rand.Rand, nodes []*demo.Node) (picked []*demo.Node) {
	if !n.options.Topology.linked() {
		return []*demo.Node{pick(dice, nodes)}
	}
	for _, cluster := range n.options.Topology.clusters() {
		if members := n.clusterOf(n.cluster.Node(cluster)); len(members) > 1 {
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
		if err := try(ctx); err == nil || !alarm.Sleep(ctx, 100*time.Millisecond) {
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
	own := n.options.Topology.clusterOf(at.Region)
	other := pick(dice, slices.DeleteFunc(n.options.Topology.clusters(), func(cluster string) bool {
		return !n.routes.Sends(own, cluster) && !n.routes.Sends(cluster, own)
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
		if err := n.verifyLinks(ctx); err != nil {
			n.load.Report(check.Unverified, "%v", err)
		}
	})
}

// verifyLinks runs `link verify` at each cluster.
func (n *nemesis) verifyLinks(ctx context.Context) (failures error) {
	for i, cluster := range n.options.Topology.clusters() {
		options := proof.VerifyOptions{Wait: min(n.options.Patience/6, 15*time.Second), Deep: i == 0}
		report, err := client.New(n.cluster.Node(cluster).AdminURL).Verify(ctx, linkedNamespace, options)
		if err != nil || !report.Verified || len(report.Routes) != len(n.routes.Routes) {
			failures = errors.Join(failures, err, fmt.Errorf("at %s: %d routes, problems %+v", cluster, len(report.Routes), report.Problems))
		}
	}
	return failures
}
