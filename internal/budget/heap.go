package budget

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

const (
	// foreignBytes is resident memory that Go's runtime does not count: mostly code.
	foreignBytes = 48 << 20
	// Headroom is the garbage that may gather between two collections.
	minHeadroom, ampleHeadroom = 16 << 20, 72 << 20
)

var (
	processBudget atomic.Int64
	followHeap    = sync.OnceFunc(afterCollection)
)

// LimitHeap has the collector keep the process's resident memory within a budget, for
// as long as what is alive leaves room to work in. GOMEMLIMIT or GOGC turns it off.
func LimitHeap(budget int64) {
	if os.Getenv("GOMEMLIMIT")+os.Getenv("GOGC") == "" {
		processBudget.Store(budget)
		followHeap()
	}
}

// afterCollection sets the limit now, and again after every collection.
func afterCollection() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	debug.SetMemoryLimit(heapLimit(processBudget.Load(), value(0), value(1), value(2)-value(3)-value(4)-value(5)))
	debug.SetGCPercent(growthPercent(value(0), value(1)))
	runtime.AddCleanup(new(*byte), func(struct{}) { afterCollection() }, struct{}{})
}

// heapLimit is the budget, unless that would make the collector thrash. A collection
// costs in proportion to the memory that holds pointers, so there is always room for
// half that much garbage: at worst it takes twice the time that it would without a limit.
// overhead is the runtime's memory outside the heap's objects, stacks included.
func heapLimit(budget, live, scanned, overhead int64) int64 {
	least := overhead + live + max(scanned/2, live/8, minHeadroom)
	return max(budget-foreignBytes, least+least/32) // The runtime aims 3% below its limit.
}

// growthPercent is GOGC. Messages hold no pointers and cost next to nothing to collect,
// so a heap that is mostly messages need not double.
func growthPercent(live, scanned int64) int {
	return int(min(max(100*max(2*scanned, ampleHeadroom)/max(live, 1), 25), 100))
}
