package machine

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// second is what a process did in one, as shares of it.
type second struct{ ran, queued, stalled float64 }

func (g *Gauge) live(seconds int, s second, limits Limits) {
	span := func(share float64) time.Duration { return time.Duration(share * float64(time.Second)) }
	if g.last.At.IsZero() {
		g.Observe(Counters{At: time.Unix(1e9, 0)}, limits)
	}
	for range seconds {
		c := g.last
		g.Observe(Counters{At: c.At.Add(time.Second), Ran: c.Ran + span(s.ran), Queued: c.Queued + span(s.queued), Stalled: c.Stalled + span(s.stalled)}, limits)
	}
}

var twoCores = Limits{Threads: 2, Cores: 2}

func TestEachCauseOfWaitingIsToldApart(t *testing.T) {
	for name, c := range map[string]struct {
		second
		cores, starved, crowded float64
	}{
		"idle":              {second{ran: 0.01, queued: 0.02, stalled: 0.01}, 2, 0, 0},
		"busy by itself":    {second{ran: 1.95, queued: 1, stalled: 0.5}, 2, 0, 0},
		"paused in slices":  {second{ran: 0.05, stalled: 0.8}, 2, 0.8, 0},
		"beside neighbours": {second{ran: 0.4, queued: 1.2, stalled: 0.1}, 2, 0.75, 0.75},
		"at its quota":      {second{ran: 0.25, queued: 1, stalled: 0.7}, 0.25, 0.8, 0},
	} {
		var g Gauge
		g.live(6, c.second, Limits{Threads: 2, Cores: c.cores})
		require.InDelta(t, c.starved, g.Starved(), step, name)
		require.InDelta(t, c.crowded, g.Crowded(), step, name)
		require.InDelta(t, c.ran, g.Used, 0.05, name)
	}
}

func TestStarvationIgnoresABadMomentAndEndsInSeconds(t *testing.T) {
	var g Gauge
	starved, well := second{ran: 0.05, stalled: 0.9}, second{ran: 0.05}
	for range 5 {
		g.live(2, starved, twoCores)
		require.Zero(t, g.Starved())
		g.live(3, well, twoCores)
	}
	g.live(4, starved, twoCores)
	require.Greater(t, g.Starved(), 0.7)
	g.live(10, well, twoCores)
	require.Zero(t, g.Starved())
}

func TestAStallCountsBeforeThePulseHasWoken(t *testing.T) {
	var p Pulse
	require.Zero(t, p.Stalled()+p.Held())
	p.expect(time.Now().Add(-time.Second))
	require.GreaterOrEqual(t, p.Stalled(), time.Second)
	require.Greater(t, p.Held(), time.Second)
	p.expect(time.Now().Add(time.Hour))
	require.Greater(t, p.Held(), time.Second)
	p.expect(time.Time{})
	require.Zero(t, p.Held())
	require.GreaterOrEqual(t, p.Stalled(), time.Second)
}

func TestTheFastestInterfaceCounts(t *testing.T) {
	dir := t.TempDir()
	add := func(name, speed string) {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name, "speed"), []byte(speed), 0o600))
	}
	add("virtual", "-1\n")
	require.Equal(t, usualBandwidth, interfaceSpeed(dir))
	add("eth0", "2500\n")
	add("eth1", "1000\n")
	require.Equal(t, 2.5e9/8, interfaceSpeed(dir))
}

func TestReadingTheLimitsChangesNone(t *testing.T) {
	threads := runtime.GOMAXPROCS(0)
	limits := ReadLimits()
	require.Equal(t, threads, runtime.GOMAXPROCS(0))
	require.True(t, limits.Cores > 0 && limits.Cores <= float64(threads), limits.Cores)
	require.Greater(t, limits.Memory, Read(new(Pulse)).Resident)
}
