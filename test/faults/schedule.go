package faults

import (
	"hash/crc32"
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// Fault is something that the nemesis does.
type Fault string

// The faults.
const (
	KillNode   Fault = "kill-node"   // SIGKILL
	KillHome   Fault = "kill-home"   // SIGKILL of a subscription's home
	KillShadow Fault = "kill-shadow" // SIGKILL of a topic's shadow
	KillRegion Fault = "kill-region" // SIGKILL of all its nodes
	KillAll    Fault = "kill-all"    // SIGKILL of every node at once
	Freeze     Fault = "freeze"      // SIGSTOP, then SIGCONT
	Isolate    Fault = "isolate"     // a region is cut off from all others
	Cut        Fault = "cut"         // two regions are cut off from each other only
	CutOneWay  Fault = "cut-one-way" // the same, in one direction
	Restart    Fault = "restart"     // SIGTERM
	Move       Fault = "move"        // planned moves of topics
	Shift      Fault = "shift"       // demand goes to other regions, and draws owners and homes
	FullDisk   Fault = "full-disk"
	WipeDisk   Fault = "wipe-disk"  // a node returns empty, under its old name and address
	ClockJump  Fault = "clock-jump" // needs a build with ShiftableClock
	Pause      Fault = "pause"      // one side pauses a link
	Reroute    Fault = "reroute"    // one cluster sets other routes, and later the old ones again
	KillS3     Fault = "kill-s3"    // SIGKILL of the S3 server, which only a soak has
)

// AllFaults lists every fault.
var AllFaults = []Fault{
	KillNode, KillHome, KillShadow, KillRegion, KillAll, Freeze, Isolate, Cut, CutOneWay, Restart, Move, Shift, FullDisk, WipeDisk, ClockJump,
	Pause, Reroute, KillS3,
}

// fits says whether the fault means anything of its own in a topology. The
// emulated network runs between regions only.
func (f Fault) fits(t Topology) bool {
	if len(t.Stretch) > 0 || f == KillS3 {
		return len(t.Stretch) > 0
	} else if t.linked() {
		return !slices.Contains([]Fault{KillHome, KillShadow, Shift, WipeDisk}, f)
	} else if f == Pause || f == Reroute {
		return false
	}
	return len(t.Regions()) > 1 || !slices.Contains([]Fault{KillHome, KillShadow, KillRegion, Isolate, Cut, CutOneWay, Shift}, f)
}

// step is one round of the nemesis: it injects the faults, holds them, heals
// everything and rests.
type step struct {
	faults     []Fault
	hold, rest time.Duration
	// settle makes it wait for progress, so that the next faults meet a cluster
	// that works. Otherwise they meet one that is still recovering.
	settle bool
	// dice picks the targets. How often it is thrown does not change later steps.
	dice *rand.Rand
}

// schedule follows from the seed and the topology. It deals every fault once before it
// repeats any, so that a short run is varied.
func schedule(o Options) iter.Seq[step] {
	random := rand.New(rand.NewPCG(o.Seed, uint64(crc32.ChecksumIEEE([]byte(o.Topology.Name)))))
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(random.Int64N(int64(most-least)+1))).Round(time.Millisecond)
	}
	faults := slices.DeleteFunc(slices.Clone(o.Faults), func(f Fault) bool { return !f.fits(o.Topology) })
	return func(yield func(step) bool) {
		for len(faults) > 0 {
			for _, i := range random.Perm(len(faults)) {
				s := step{
					faults: []Fault{faults[i]}, hold: between(o.MinHold, o.MaxHold), rest: o.MinRest + between(0, 2*time.Second),
					settle: random.IntN(3) > 0, dice: rand.New(rand.NewPCG(random.Uint64(), 0)),
				}
				// A wipe takes all the slack that the rule has, so it comes alone. A shift
				// takes long, and would stretch the fault before it.
				second, paired := faults[random.IntN(len(faults))], random.IntN(3) == 0 || faults[i] == Shift
				if paired && second != faults[i] && second != Shift && second != WipeDisk && faults[i] != WipeDisk {
					s.faults = append(s.faults, second)
				}
				if !yield(s) {
					return
				}
			}
		}
	}
}
