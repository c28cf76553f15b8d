package node

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/bits"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/netmap/machine"
)

const (
	sampleEvery = time.Second
	// limitsEvery is the samples between two readings of the container's limits.
	limitsEvery = 10
	// A node is reported as starved once it has lost starvedFrom of its time for
	// starvedFor, and until it loses less than fedBelow.
	starvedFrom, fedBelow = 0.65, 0.5
	starvedFor            = 5 * time.Second
	// The scheduler answers it by itself, so it is only a notice until starvedTooLong.
	starvedTooLong = 10 * time.Minute
)

// idleReport has the node's capacities, and no load.
func (n *Node) idleReport(limits machine.Limits) *netmap.Report {
	return &netmap.Report{
		Cores: limits.Cores, MemoryBytes: min(n.config.Memory, cmp.Or(limits.Memory, n.config.Memory)),
		Bandwidth: cmp.Or(n.config.Bandwidth, limits.Bandwidth), Machine: machineID(),
	}
}

var machineID = sync.OnceValue(machine.ID)

// sample measures the node's load until the context ends.
func (n *Node) sample(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var gauge machine.Gauge
	limits := machine.ReadLimits()
	gauge.Observe(machine.Read(&n.pulse), limits)
	for round := 1; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if round%limitsEvery == 0 {
			limits = machine.ReadLimits()
		}
		counters, usage := machine.Read(&n.pulse), n.scheduler.Usage()
		gauge.Observe(counters, limits)
		metrics.Read(heap)

		r := n.idleReport(limits)
		r.CPU, r.Starved, r.Crowded = shareOf(gauge.Used, r.Cores), gauge.Starved(), gauge.Crowded()
		r.Memory = max(shareOf(float64(heap[0].Value.Uint64()), float64(r.MemoryBytes)), shareOf(float64(counters.Resident), float64(limits.Memory)))
		r.Network = shareOf(usage.Traffic+n.nodes.PeerTraffic(), r.Bandwidth)
		r.Traffic, r.Topics, r.Shadows = usage.Traffic, usage.Topics, n.router.Summary()
		if n.keeper != nil {
			r.Freed = n.keeper.Freed()
		}
		n.load.Store(r)
		n.starved.Store(starvation(n.starved.Load(), r, counters.At))
	}
}

// shareOf is between 0 and 1, in thousandths. It is 0 of a whole that is unknown.
func shareOf(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return math.Round(min(part/whole, 1)*1000) / 1000
}

// starvation carries the condition of a starved node on by one report. It is nil
// for any other node.
func starvation(before *health.Condition, r *netmap.Report, now time.Time) *health.Condition {
	if r.Starved < fedBelow || before == nil && r.Starved < starvedFrom {
		return nil
	}
	c := &health.Condition{
		Code: health.CPUStarved, Severity: health.Notice, Since: now,
		Problem: fmt.Sprintf("the node waits for a processor %.0f%% of the time, and uses %.2f of its %.3g cores", 100*r.Starved, r.CPU*r.Cores, r.Cores),
		Advice:  "Raise its CPU quota, or find what else runs on its machine or pauses it. Its topics move to brokers that have room, if there are any.",
	}
	if before != nil {
		c.Since = before.Since
	}
	if now.Sub(c.Since) >= starvedTooLong {
		c.Severity = health.Warning
	}
	return c
}

func (n *Node) cpuConditions() []health.Condition {
	if c := n.starved.Load(); c != nil && time.Since(c.Since) >= starvedFor {
		return []health.Condition{*c}
	}
	return nil
}

// report is what the node tells the others of itself.
func (n *Node) report() netmap.Report {
	r := *n.load.Load()
	r.Leaving = n.leaving.Load()
	if n.store != nil {
		usage := n.store.Usage()
		r.DiskUsed, r.DiskFree, r.Failed = coarse(usage.Used), coarse(usage.Free), n.store.Failed()
	}
	return r
}

// coarse keeps a number's ten leading bits. A report is only sent when it has changed.
func coarse(n int64) int64 {
	shift := max(bits.Len64(uint64(n))-10, 0)
	return n >> shift << shift
}

// ownConditions are those that only this node can know of.
func (n *Node) ownConditions() []health.Condition {
	sources := []health.Source{
		n.cpuConditions, n.certificateConditions, n.audit.Conditions, n.broker.Conditions, n.tier.Conditions, n.router.Conditions, n.scheduler.RepairConditions,
	}
	if n.store != nil {
		sources = append(sources, n.store.Conditions, n.keeper.Conditions, n.keeper.BarredConditions)
	}
	conditions := health.Collect(sources...)
	for i := range conditions {
		if conditions[i].Subject != "cluster" {
			conditions[i].Subject = n.self.Name
		}
	}
	return conditions
}

// conditions are all that is wrong with the cluster, as seen from here.
func (n *Node) conditions() []health.Condition {
	return health.Fold(n.journal.Backdate(health.Collect(n.sharedConditions, n.nodes.Conditions, n.proof.Conditions)))
}

// sharedConditions are those of conditions that are neither about links nor
// gathered from other nodes.
func (n *Node) sharedConditions() []health.Condition {
	return health.Collect(n.ownConditions, n.backups.Conditions, n.meta.Conditions, n.scheduler.Conditions, n.pilot.Conditions, n.pairing().Conditions)
}

// unready says why the node should get no clients, or nothing. Only what is wrong
// with this node alone counts: a fault that all nodes share, such as a lost etcd or
// a full disk, would take them all from the clients that they can still serve.
func (n *Node) unready() string {
	switch {
	case n.stopping.Load():
		return "stopping"
	case n.store != nil && n.store.Failed():
		return health.StoreFailed
	}
	return ""
}

func (n *Node) pairing() admin.Pairing { return admin.Pairing{Catalog: n.catalog, Links: n.links} }
