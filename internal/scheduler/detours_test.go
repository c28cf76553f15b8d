package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// journey is a feed from e1 to w1, with region c between them.
type journey struct {
	course
	view    *netmap.View
	now     time.Time
	allowed []string
}

func newJourney() *journey {
	j := &journey{view: cluster("w1 c1 c2 e1"), now: now}
	for _, n := range j.view.Nodes {
		n.Bearings = map[string]netmap.Bearing{"c": {RoundTrip: 35 * time.Millisecond}}
	}
	return j
}

// after steers for a while with the direct path as given, and names the region passed.
func (j *journey) after(span time.Duration, direct netmap.Bearing) string {
	j.view.Self.Bearings["e"] = direct
	chart := draw(j.view, catalog.Prices{}, nil)
	for end := j.now.Add(span); !j.now.After(end); j.now = j.now.Add(steerEvery) {
		j.steer(j.now, errand{"t/ns", "e1", Inbound}, confine(j.view, j.allowed), chart, navigator.Policy{Regions: j.allowed})
	}
	if j.route.Via == nil {
		return "direct"
	}
	return j.route.Via.Region
}

var (
	wellPath = netmap.Bearing{RoundTrip: 65 * time.Millisecond}
	slowPath = netmap.Bearing{RoundTrip: 300 * time.Millisecond}
)

func TestADetourIsTakenAndLeftAfterAWhile(t *testing.T) {
	j := newJourney()
	require.Equal(t, "direct", j.after(time.Minute, wellPath))
	first := j.route
	for range 10 {
		j.after(leaveAfter/2, slowPath)
		j.after(0, wellPath)
	}
	require.Same(t, first, j.route)
	require.Equal(t, "c", j.after(leaveAfter, slowPath))
	require.Equal(t, "c", j.after(minHold/2, wellPath))
	require.Equal(t, "direct", j.after(minHold/2, wellPath))
	require.Equal(t, "c", newJourney().after(0, slowPath), "a new feed does not wait")
}

func TestAPathThatIsWellOnlyWhileUnusedIsTriedEverMoreSeldom(t *testing.T) {
	j := newJourney()
	returns := 0
	for j.now.Sub(now) < time.Hour {
		j.after(5*time.Second, slowPath)
		for j.after(time.Second, wellPath) != "direct" {
		}
		returns++
	}
	require.Less(t, returns, 20)
}

func TestADetourNeedsAFitNodeInAnAllowedRegion(t *testing.T) {
	for name, spoil := range map[string]func(*netmap.Node){
		"silent":  func(n *netmap.Node) { n.Reachable = false },
		"leaving": func(n *netmap.Node) { n.Leaving = true },
		"starved": func(n *netmap.Node) { n.Starved = 0.9 },
		"deaf":    func(n *netmap.Node) { n.Unheard = []string{"e1"} },
	} {
		j := newJourney()
		j.after(0, slowPath)
		spoil(j.view.Node(j.route.Via.Name))
		first := j.route.Via.Name
		require.Equal(t, "c", j.after(0, slowPath), name)
		require.NotEqual(t, first, j.route.Via.Name, name)
		spoil(j.view.Node(j.route.Via.Name))
		require.Equal(t, "direct", j.after(0, slowPath), name)
	}

	j := newJourney()
	for _, n := range j.view.Nodes {
		n.Starved, n.Crowded = 0.7, 0.7
	}
	require.Equal(t, "c", j.after(0, slowPath), "a busy machine still forwards promptly")

	j = newJourney()
	j.after(0, wellPath)
	j.view.Node("e1").Silent = true
	require.Equal(t, "c", j.after(0, netmap.Bearing{Cut: true}))
	j.allowed = []string{"e", "w"}
	require.Equal(t, "direct", j.after(0, netmap.Bearing{Cut: true}))
	require.Equal(t, "direct", j.after(time.Minute, slowPath))
}
