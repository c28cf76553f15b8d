// Package machine measures what this process gets of the machine that it runs on:
// the limits that its container sets, what it uses, and how long it is kept
// waiting for a processor.
//
// Waiting has two measures, because neither sees every cause. A [Pulse] finds the
// time in which the process did not run at all: it was stopped, or had used up its
// quota. The kernel's run queues show neighbours, which seldom delay a timer but
// take their share of every longer stretch of work. Only Linux has the second.
package machine

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/automaxprocs/maxprocs"
)

// usualBandwidth is taken for a network interface that does not tell its speed.
const usualBandwidth = 10e9 / 8

// Limits are the most that the process may use.
type Limits struct {
	// Threads is how many can run Go code at once. Cores is less under a quota.
	Threads int
	Cores   float64
	// Memory is in bytes, and Bandwidth in bytes a second.
	Memory    int64
	Bandwidth float64
}

// ReadLimits finds the limits as they are now. A container's may change while it runs.
func ReadLimits() Limits {
	l := Limits{Threads: min(runtime.GOMAXPROCS(0), runtime.NumCPU()), Bandwidth: interfaceSpeed("/sys/class/net")}
	l.Cores = float64(l.Threads)
	if quota := cpuQuota(); quota > 0 {
		l.Cores = min(l.Cores, quota)
	}
	memory, _ := memlimit.FromSystem() // 0 stands for unknown.
	if limit, err := memlimit.FromCgroup(); err == nil && (memory == 0 || limit < memory) {
		memory = limit
	}
	l.Memory = int64(memory)
	return l
}

// cpuQuota is the cgroup's, in cores, or 0. The runtime knows it too, but rounds it
// up to two or more. The library tells it only on its way to setting GOMAXPROCS.
func cpuQuota() (quota float64) {
	_, _ = maxprocs.Set(maxprocs.RoundQuotaFunc(func(cores float64) int { // It fails where there are no cgroups.
		quota = cores
		return runtime.GOMAXPROCS(0)
	}))
	if quota > 0 {
		runtime.SetDefaultGOMAXPROCS()
	}
	return quota
}

// interfaceSpeed is that of the fastest network interface, in bytes a second.
func interfaceSpeed(dir string) float64 {
	files, _ := filepath.Glob(filepath.Join(dir, "*", "speed")) // The pattern is well formed.
	megabits := 0
	for _, file := range files {
		text, _ := os.ReadFile(file) // One that is down or virtual has no speed.
		if n, err := strconv.Atoi(string(bytes.TrimSpace(text))); err == nil {
			megabits = max(megabits, n)
		}
	}
	if megabits == 0 {
		return usualBandwidth
	}
	return float64(megabits) * 1e6 / 8
}

// ID is the same for all processes under one kernel, in containers or not.
func ID() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		host, _ := os.Hostname() // Without one, nodes are only balanced more cautiously.
		boot = []byte(host)
	}
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(boot))
}
