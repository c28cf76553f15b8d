package machine

import (
	"math"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// leastDemand is the cores that a process is taken to want. An idle one waits
	// about as long as it runs, because waking takes time, and that is no hardship.
	leastDemand = 0.25
	// A process that uses this much of its quota waits for that, not for neighbours.
	throttledFrom = 0.8

	// A share of lost time is reported from noticedFrom on, until it is below
	// forgottenBelow, and moves in steps.
	noticedFrom, forgottenBelow, step = 0.3, 0.15, 0.1
	// It rises faster than it falls, or a node that has shed its load would at once
	// look fit to take it back.
	rise, fall = 0.7, 0.25
)

// Counters are the process's totals at one moment.
type Counters struct {
	At time.Time
	// Ran is its processor time, and Queued the time that its threads were ready to
	// run and did not. Stalled is a Pulse's.
	Ran, Queued, Stalled time.Duration
	// Resident is its memory in bytes, or 0 if the system does not tell.
	Resident int64
}

// Read returns the counters now.
func Read(pulse *Pulse) Counters {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	c := Counters{At: time.Now(), Ran: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), Stalled: pulse.Stalled()}
	threads, _ := procfs.AllThreads(os.Getpid()) // There are none without /proc.
	for i, thread := range threads {
		if times, err := thread.Schedstat(); err == nil {
			c.Queued += time.Duration(times.WaitingNanoseconds)
		}
		if i > 0 {
			continue
		}
		if stat, err := thread.Stat(); err == nil {
			c.Resident = int64(stat.ResidentMemory())
		}
	}
	return c
}

// Gauge turns counters, read about once a second, into steady figures. It does no I/O.
type Gauge struct {
	// Used is the cores that the process uses.
	Used float64

	last             Counters
	starved, crowded share
}

// Starved is the share of the time in which the process wanted a processor and had
// none, for any reason but its own work.
func (g *Gauge) Starved() float64 { return g.starved.reported }

// Crowded is the same for the one reason that other processes had them.
func (g *Gauge) Crowded() float64 { return g.crowded.reported }

// Observe takes in the next counters.
func (g *Gauge) Observe(c Counters, limits Limits) {
	before := g.last
	if g.last = c; before.At.IsZero() || !c.At.After(before.At) {
		return
	}
	rate := func(d time.Duration) float64 { return max(d.Seconds(), 0) / c.At.Sub(before.At).Seconds() }
	used, queued, stalled := rate(c.Ran-before.Ran), rate(c.Queued-before.Queued), rate(c.Stalled-before.Stalled)
	g.Used = (g.Used + used) / 2

	// A process that keeps all its threads busy makes itself wait.
	unused := max(1-used/float64(limits.Threads), 0)
	waited := min(queued/max(queued+used, leastDemand), unused)
	g.starved.observe(max(waited, min(stalled, unused)))
	if limits.Cores < float64(limits.Threads) && used >= throttledFrom*limits.Cores {
		waited = 0
	}
	g.crowded.observe(waited)
}

// share smooths a share of lost time. One or two bad seconds do not move it.
type share struct {
	recent           [5]float64
	smooth, reported float64
}

func (s *share) observe(sample float64) {
	copy(s.recent[:], s.recent[1:])
	s.recent[len(s.recent)-1] = sample
	sorted := s.recent
	slices.Sort(sorted[:])
	if median := sorted[len(sorted)/2]; median > s.smooth {
		s.smooth += rise * (median - s.smooth)
	} else {
		s.smooth += fall * (median - s.smooth)
	}
	switch {
	case s.smooth < forgottenBelow:
		s.reported = 0
	case s.reported == 0 && s.smooth < noticedFrom:
	case math.Abs(s.smooth-s.reported) >= step*(1-s.reported/2):
		s.reported = min(math.Round(s.smooth*100)/100, 0.99)
	}
}
