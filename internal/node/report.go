package node

import (
	"context"
	"math/bits"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const sampleEvery = time.Second

// sample measures the node's load until the context ends.
func (n *Node) sample(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	lastCPU, lastTime := cpuTime(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		cpu, now, usage := cpuTime(), time.Now(), n.scheduler.Usage()
		metrics.Read(heap)
		// GOMAXPROCS follows a container's limit on CPU.
		busy := float64(cpu-lastCPU) / float64(now.Sub(lastTime)) / float64(runtime.GOMAXPROCS(0))
		report := &netmap.Report{
			CPU: (n.load.Load().CPU + min(busy, 1)) / 2, Memory: min(float64(heap[0].Value.Uint64())/float64(n.config.Memory), 1),
			Traffic: usage.Traffic, Topics: usage.Topics, Shadows: n.router.Summary(),
		}
		if n.keeper != nil {
			report.Freed = n.keeper.Freed()
		}
		n.load.Store(report)
		lastCPU, lastTime = cpu, now
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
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
	sources := []health.Source{n.broker.Conditions, n.router.Conditions, n.scheduler.RepairConditions}
	if n.store != nil {
		sources = append(sources, n.store.Conditions, n.keeper.Conditions)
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
	return health.Collect(n.ownConditions, n.meta.Conditions, n.nodes.Conditions, n.scheduler.Conditions, n.proof.Conditions, n.pairing().Conditions)
}

func (n *Node) pairing() admin.Pairing { return admin.Pairing{Catalog: n.catalog, Links: n.links} }
