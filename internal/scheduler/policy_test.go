package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

var (
	now   = time.Unix(1e9, 0)
	local = catalog.Durability{Local: true}
	usual catalog.Durability
)

// cluster builds a view from words like "e1 e2:down w1:drain". The first letter
// is the region, and the first node is this one. Later letters are farther away.
func cluster(description string) *netmap.View {
	v := &netmap.View{}
	for word := range strings.FieldsSeq(description) {
		name, state, _ := strings.Cut(word, ":")
		n := &netmap.Node{
			Member:    netmap.Member{Name: name, Region: name[:1], Roles: netmap.AllRoles, Store: segment.StoreID(name)},
			Report:    netmap.Report{DiskFree: 1 << 40},
			Presence:  netmap.Present,
			Reachable: true, LastHeard: now, RoundTrip: time.Duration(name[0]-'a') * 10 * time.Millisecond,
		}
		switch state {
		case "gone":
			n.LastHeard = now.Add(-time.Hour)
			fallthrough
		case "down":
			n.Presence = netmap.Absent
			fallthrough
		case "hidden":
			n.Reachable, n.Silent = false, true
		case "drain":
			n.Draining = true
		case "failed":
			n.Failed = true
		case "full":
			n.Full = true
		}
		v.Nodes = append(v.Nodes, n)
	}
	v.Self = v.Nodes[0]
	slices.SortFunc(v.Nodes, func(a, b *netmap.Node) int { return strings.Compare(a.Name, b.Name) })
	return v
}

func regionLetters(members []log.Member) (letters string) {
	for _, m := range members {
		letters += m.Region
	}
	return letters
}

func TestRulesAndEnsembles(t *testing.T) {
	for _, c := range []struct {
		cluster    string
		durability catalog.Durability
		want       string
	}{
		{"e1", usual, "e 1/1"},
		{"e1 e2", usual, "ee 2/1"},
		{"e1 e2:down", usual, "waits"},
		{"e1 e2 e3 e4", usual, "eee 2/1"},
		{"e1 e2 e3:down", usual, "ee 2/1"},
		{"e1 e2 w1", usual, "ewe 2/2"},
		{"e1 e2 w1:down", usual, "ee 2/1"},
		{"e1 w1:down", usual, "e 1/1"},
		{"e1 w1:failed", usual, "e 1/1"},
		{"e1 w1:hidden", usual, "waits"},
		{"e1 w1:down", catalog.Durability{Regions: 2}, "waits"},
		{"e1 e2 f1 w1 z1", usual, "efw 2/2"},
		{"e1 f1:down w1", usual, "ew 2/2"},
		{"e1 f1:down w1:down", usual, "waits"},
		{"e1:drain f1 w1 z1", usual, "fwz 2/2"},
		{"e1 f1:full w1", usual, "ew 2/2"},
		{"e1 f1:full w1:full", usual, "efw 2/2 full"},
		{"e1 f1 w1 z1", catalog.Durability{Regions: 3}, "efwz 3/3"},
		{"e1 f1 w1", local, "e 1/1"},
		{"e1 e2 e3 w1", local, "eee 2/1"},
		{"e1:drain f1 w1", local, "f 1/1"},
	} {
		got := "waits"
		if p, err := place(cluster(c.cluster), wish{durability: c.durability}, "topic", nil); err == nil {
			got = fmt.Sprintf("%s %d/%d", regionLetters(p.ensemble), p.rule.Acks, p.rule.Regions)
			if p.full {
				got += " full"
			}
		}
		require.Equal(t, c.want, got, "%s, %s", c.cluster, c.durability)
	}
}

func TestCopiesSpreadOverZonesAndFreeDisks(t *testing.T) {
	v := cluster("e1 e2 e3 e4")
	for i, zone := range []string{"a", "b", "c", "c"} {
		v.Nodes[i].Zone = zone
	}
	v.Node("e4").DiskFree *= 4
	chosen := map[segment.StoreID]int{}
	for i := range 1000 {
		p, err := place(v, wish{}, fmt.Sprint(i), nil)
		require.NoError(t, err)
		for _, m := range p.ensemble {
			chosen[m.Store]++
		}
	}
	require.Equal(t, 1000, chosen["e1"])
	require.Equal(t, 1000, chosen["e2"])
	require.InDelta(t, 800, chosen["e4"], 60)
}

func anyCluster(t *rapid.T) *netmap.View {
	words := []string{"e0"}
	for i := range rapid.IntRange(0, 8).Draw(t, "others") {
		words = append(words, fmt.Sprintf("%s%d:%s", rapid.SampledFrom([]string{"e", "f", "w", "z"}).Draw(t, "region"), i+1,
			rapid.SampledFrom([]string{"", "", "", "down", "gone", "hidden", "drain", "full"}).Draw(t, "state")))
	}
	return cluster(strings.Join(words, " "))
}

var anyRegion = rapid.SampledFrom([]string{"e", "f", "w", "z"})

func anyWish(t *rapid.T) wish {
	return wish{
		durability: rapid.SampledFrom([]catalog.Durability{usual, local, {Regions: 1}, {Regions: 2}, {Regions: 3}}).Draw(t, "durability"),
		thrifty:    rapid.Bool().Draw(t, "thrifty"), order: rapid.SliceOfN(anyRegion, 0, 3).Draw(t, "order"),
		cold: rapid.OneOf(rapid.Just(""), anyRegion).Draw(t, "cold"),
	}
}

// If a new segment did not suit, a log would replace it again and again.
func TestAFreshSegmentSuits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, w := anyCluster(t), anyWish(t)
		fresh, err := place(v, w, "", nil)
		p, errForTopic := place(v, w, rapid.String().Draw(t, "topic"), nil)
		require.Equal(t, err == nil, errForTopic == nil)
		if err == nil {
			require.True(t, p.rule.SatisfiedBy(p.ensemble))
			require.True(t, suits(v, &log.Segment{Rule: p.rule, Ensemble: p.ensemble}, fresh))
		}
	})
}

// repair alternates mend with live stores filling their copies, until nothing
// changes. It checks that copies are given up only for enough others.
func repair(t require.TestingT, v *netmap.View, w wish, s log.Segment) log.Segment {
	for range 7 {
		next, changed := mend(v, w, s, now)
		if slices.ContainsFunc(s.Ensemble, func(m log.Member) bool { return !next.Has(m.Store) }) {
			require.True(t, next.Rule.SatisfiedBy(wholeCopies(v, &next)))
		}
		s = next
		for i, m := range s.Ensemble {
			if n := v.Store(m.Store); n != nil && n.Reachable && !n.Full && !m.Whole {
				s.Ensemble[i].Whole, changed = true, true
			}
		}
		if !changed {
			return s
		}
	}
	require.Fail(t, "repair does not settle")
	return s
}

func sealedOn(stores string, rule log.Rule) log.Segment {
	s := log.Segment{Rule: rule}
	for name := range strings.FieldsSeq(stores) {
		s.Ensemble = append(s.Ensemble, log.Member{Store: segment.StoreID(name), Region: name[:1], Whole: true})
	}
	return s
}

func TestRepair(t *testing.T) {
	one, two := log.Rule{Acks: 1, Regions: 1}, log.Rule{Acks: 2, Regions: 2}
	for _, c := range []struct {
		why, cluster, from string
		rule               log.Rule
		durability         catalog.Durability
		want               string
	}{
		{"growth", "e1 f1 w1", "e1", one, usual, "e1 f1 w1"},
		{"a region is back", "e1 f1 w1", "e1 w1", two, usual, "e1 f1 w1"},
		{"a region is back, and a stand-in goes", "e1 e2 f1 w1", "e1 e2 w1", two, usual, "e f1 w1"},
		{"a restart", "e1 f1:down f2 w1", "e1 f1 w1", two, usual, "e1 f1 w1"},
		{"a long outage", "e1 f1:gone f2 w1", "e1 f1 w1", two, usual, "e1 f2 w1"},
		{"no stand-in", "e1 f1:gone w1", "e1 f1 w1", two, usual, "e1 f1 w1"},
		{"a wiped store", "e1 f2 w1", "e1 f1 w1", two, usual, "e1 f2 w1"},
		{"a drained region", "f1 e1:drain w1 z1", "e1 f1 w1", two, usual, "f1 w1 z1"},
		{"local stays where it is", "e1 w1", "w1", one, local, "w1"},
		{"local follows a drain", "e1 w1:drain", "w1", one, local, "e1"},
		{"a lower policy takes nothing", "e1 f1 w1", "e1 f1 w1", two, local, "e1 f1 w1"},
	} {
		var stores []string
		for _, m := range repair(t, cluster(c.cluster), wish{durability: c.durability}, sealedOn(c.from, c.rule)).Ensemble {
			stores = append(stores, string(m.Store))
		}
		slices.Sort(stores)
		want := strings.Fields(c.want)
		require.Len(t, stores, len(want), c.why)
		for i := range want {
			require.True(t, strings.HasPrefix(stores[i], want[i]), "%s: %v", c.why, stores)
		}
	}
}

func TestRepairSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := anyCluster(t)
		holders := rapid.SliceOfNDistinct(rapid.SampledFrom(v.Nodes), 1, 3, func(n *netmap.Node) string { return n.Name }).Draw(t, "holders")
		var stores string
		for _, n := range holders {
			stores += " " + n.Name
		}
		s := repair(t, v, anyWish(t), sealedOn(stores, log.Rule{Acks: 1, Regions: 1}))
		require.NotEmpty(t, wholeCopies(v, &s))
	})
}

func TestNewTopicsGoToTheLeastLoadedBrokerNearby(t *testing.T) {
	count := func(v *netmap.View, preferred ...string) map[string]int {
		counts := map[string]int{}
		for i := range 1000 {
			n, err := chooseBroker(owners(v, preferred), v.Self.Region, names.Topic(fmt.Sprint(i)))
			require.NoError(t, err)
			counts[n.Name]++
		}
		return counts
	}
	v := cluster("e1 e2 e3 e4:down w1")
	v.Node("e1").Memory, v.Node("e2").CPU, v.Node("e3").CPU = 0.9, 0.3, 0.35
	counts := count(v)
	require.Len(t, counts, 2)
	require.InDelta(t, 500, counts["e2"], 60)
	require.InDelta(t, 500, counts["e3"], 60)
	require.Equal(t, map[string]int{"f1": 1000}, count(cluster("e1:drain f1 w1")))
	require.Equal(t, map[string]int{"w1": 1000}, count(cluster("e1 f1 w1"), "w"))
	require.Equal(t, map[string]int{"f1": 1000}, count(cluster("e1 f1 w1"), "w", "f"))
	require.Equal(t, map[string]int{"e1": 1000}, count(cluster("e1 f1 w1:down"), "w"), "an outage outranks the preference")
	require.Equal(t, map[string]int{"w1": 1000}, count(cluster("e1 w1:hidden"), "w"), "a pause does not")
	require.Equal(t, map[string]int{"w2": 1000}, count(cluster("e1 w1:hidden w2"), "w"))
}
