package pilot

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

var epoch = time.Unix(1_800_000_000, 0)

func twoRegions() *navigator.Map {
	return &navigator.Map{
		Regions: []navigator.Region{{Name: "east"}, {Name: "west"}},
		Nodes:   []navigator.Node{{Name: "e", Region: 0}, {Name: "w", Region: 1}},
	}
}

// sent is a report of two seconds as the leader gets it.
func sent(t require.TestingT, region string, uses map[segment.LogID][]topic.Use) *report {
	r := report{ticket: 1, span: 2 * time.Second, regions: []string{region}}
	for id, u := range uses {
		r.add(id, u)
	}
	decoded, err := decodeReport(r.encode())
	require.NoError(t, err)
	return decoded
}

func ownedBy(node string) func(segment.LogID) (string, bool) {
	return func(segment.LogID) (string, bool) { return node, true }
}

func TestDemandIsAddedUpOverOwnersAndShadows(t *testing.T) {
	l := ledger{index: map[segment.LogID]int{}}
	l.open(7, "orders", epoch)
	flow := topic.Flow{Bytes: 2000, Entries: 20}
	rate := navigator.Rate{Bytes: 1000, Entries: 10}
	l.enter(epoch, twoRegions(), []*report{
		sent(t, "east", map[segment.LogID][]topic.Use{7: {{Region: "west", Published: flow}, {Consumed: flow}, {Region: "gone", Published: flow}}, 8: {{Published: flow}}}),
		sent(t, "west", map[segment.LogID][]topic.Use{7: {{Consumed: flow}}}),
	}, ownedBy("e"))
	require.Equal(t, []navigator.Topic{{
		Name: "orders", Demand: []navigator.Demand{{Region: 1, Published: rate, Consumed: rate}, {Region: 0, Consumed: rate}},
	}}, l.topics)

	l.enter(epoch.Add(time.Second), twoRegions(), nil, ownedBy("w"))
	require.Empty(t, l.topics[0].Demand)
	require.Equal(t, 1, l.topics[0].Owner)
	require.Equal(t, epoch.Add(time.Second), l.topics[0].Moved)
}

func TestAReportIsCompactAndADamagedOneIsRefused(t *testing.T) {
	r := report{regions: []string{"east"}}
	for i := range 100_000 {
		r.add(segment.LogID(i)|1<<63, []topic.Use{{Published: topic.Flow{Bytes: 100_000, Entries: 100}, Consumed: topic.Flow{Bytes: 100_000, Entries: 100}}})
	}
	whole := r.encode()
	require.Less(t, len(whole), 1_800_000)
	_, err := decodeReport(whole[:len(whole)-1])
	require.ErrorContains(t, err, "cannot be read")
	rapid.Check(t, func(t *rapid.T) {
		if r, err := decodeReport(rapid.SliceOf(rapid.ByteMax(3)).Draw(t, "bytes")); err == nil {
			require.NoError(t, r.each(twoRegions(), func(segment.LogID, navigator.Demand) {}))
		}
	})
}

func TestIdleAndDeletedTopicsLeaveThePlan(t *testing.T) {
	l, uses := ledger{index: map[segment.LogID]int{}}, map[segment.LogID][]topic.Use{}
	// Odd ones are busy.
	for id := range segment.LogID(3 * maxResting) {
		l.open(id, names.Topic(fmt.Sprint(uint64(id))), epoch)
		uses[id] = []topic.Use{{Published: topic.Flow{Entries: 1 + uint64(id%2)*restingEntries}}}
	}
	l.enter(epoch, twoRegions(), []*report{sent(t, "east", uses)}, func(id segment.LogID) (string, bool) { return "e", id >= 10 })
	require.Len(t, l.topics, 3*maxResting-10)

	l.enter(epoch.Add(2*idleFor), twoRegions(), nil, ownedBy("e"))
	require.Len(t, l.topics, maxResting)
	require.Len(t, l.index, maxResting)
	for id, i := range l.index {
		require.Equal(t, fmt.Sprint(uint64(id)), l.topics[i].Name)
		require.EqualValues(t, 1, id%2)
	}
	l.enter(epoch.Add(2*restFor), twoRegions(), nil, ownedBy("e"))
	require.Zero(t, cap(l.topics))
}

func TestOnlyAFreshOrderOnTheLatestReportCounts(t *testing.T) {
	var d desk
	require.False(t, d.redeem(epoch, 0))
	overtaken, latest := d.issue(epoch, nil), d.issue(epoch, nil)
	require.False(t, d.redeem(epoch, overtaken), "another leader has asked since")
	require.True(t, d.redeem(epoch.Add(time.Second), latest))
	require.False(t, d.redeem(epoch.Add(time.Second), latest), "a repeat")
	require.False(t, d.redeem(epoch.Add(time.Minute), d.issue(epoch, nil)), "the leader was frozen")
}

func TestTheFirstNodeThatStaysLeads(t *testing.T) {
	v := &netmap.View{Nodes: []*netmap.Node{
		{Presence: netmap.Absent}, {Presence: netmap.Present, Report: netmap.Report{Leaving: true}}, {Presence: netmap.Doubtful}, {Presence: netmap.Present},
	}}
	require.Same(t, v.Nodes[2], leader(v))
}

func TestAShortageIsTimedFromItsStart(t *testing.T) {
	short, enough := []navigator.Need{{Region: "east", Have: 1, Need: 2}}, []navigator.Need{{Region: "east", Have: 2, Need: 2}}
	needs := followNeeds(followNeeds(nil, short, epoch), short, epoch.Add(time.Minute))
	require.Equal(t, epoch, needs[0].ShortSince)
	require.Zero(t, followNeeds(needs, enough, epoch)[0].ShortSince)
}

func TestTheCostOfTopicsIsLearnedAndGoesWithThem(t *testing.T) {
	topics := []navigator.Topic{{Demand: []navigator.Demand{{Published: navigator.Rate{Entries: 10_000}}}}}
	chart := twoRegions()
	for i, used := range []float64{20 * navigator.Load(topics[0].Demand).CPU, 1.8} {
		chart.Nodes[i].Capacity.CPU, chart.Nodes[i].Base.CPU = 2, used
	}
	new(effort).apply(chart, topics)
	require.InDelta(t, 20, chart.Effort, 0.01)
	require.Zero(t, chart.Nodes[0].Base)
	require.InDelta(t, 1.6, chart.Nodes[1].Base.CPU, 0.01, "busy with other work")
}

// BenchmarkRound is what the leader computes for 100,000 active topics on 100 brokers
// in 10 regions, less its look-ups in the catalog.
func BenchmarkRound(b *testing.B) {
	h, chart := newHelm(&Pilot{Options: Options{Meta: new(meta.Store)}}), &navigator.Map{}
	var reports []*report
	for i := range 10 {
		chart.Regions = append(chart.Regions, navigator.Region{Name: fmt.Sprint("r", i), Stores: 3})
	}
	for i := range 100 {
		chart.Nodes = append(chart.Nodes, navigator.Node{Name: fmt.Sprint("n", i), Region: i % 10, Capacity: navigator.Resources{CPU: 8}})
		uses := map[segment.LogID][]topic.Use{}
		for id := segment.LogID(i); id < 100_000; id += 100 {
			h.ledger.open(id, names.Topic(fmt.Sprint("persistent://a/b/", id)), epoch)
			flow := topic.Flow{Bytes: 20_000, Entries: 20}
			uses[id] = []topic.Use{{Consumed: flow}, {Region: chart.Regions[id/100%10].Name, Published: flow}}
		}
		reports = append(reports, sent(b, chart.Regions[i%10].Name, uses))
	}
	for now := epoch; b.Loop(); now = now.Add(roundEvery) {
		chart := chart.Clone()
		h.ledger.enter(now, chart, reports, func(id segment.LogID) (string, bool) { return chart.Nodes[id%100].Name, true })
		h.think(now, chart)
		forecasts(chart, h.ledger.topics, h.plan.Owners)
	}
}
