package screen

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

var testHints = []Hint{{"longhaul demo cut east west", "cut it"}, {"longhaul consume " + strings.Repeat("x", 90), ""}}

func cutOff() snapshot {
	path := wan.PathState{Delay: 30 * time.Millisecond, Cut: true}
	route := pairState{
		side{region: "east", state: demo.Running, path: path, link: &link.Status{State: "down\x1b[2J", LagSeconds: new(12.0)}},
		side{region: "west", state: demo.Killed, path: path},
	}
	return snapshot{
		from: "east", to: "west",
		nodes:   []nodeState{{name: "east-1", region: "east", state: demo.Running}, {name: "west-1", region: "west", state: demo.Killed}},
		pairs:   []pairState{route},
		route:   route,
		traffic: &traffic.Report{Published: 1240, Arrived: 1000, Lag: 12 * time.Second, Median: 31500 * time.Microsecond},
		history: []time.Duration{0, time.Millisecond, time.Hour},
	}
}

func TestViewsShowWhatIsWrong(t *testing.T) {
	s := cutOff()
	page := strings.Join(fit(liveView(s, testHints[:1], 80), 80, 24, false), "\n")
	for _, want := range []string{"╳  cut  ╳", "○ west", "1,240", "240 messages are safe", "12.0 s   unknown", "none lost", "·▁█", "# cut it"} {
		require.Contains(t, page, want)
	}
	require.NotContains(t, page, "\x1b")

	s.traffic.Repeated = 2
	require.NotContains(t, strings.Join(fit(liveView(s, nil, 80), 80, 24, false), "\n"), "none lost")
	require.Equal(t, "east to west: published 1240, arrived 1000, latency 31.5 ms, lag 12.0 s; "+
		"0 skipped, 2 repeated or late; east and west are cut off; west-1 is killed", plainProgress(s).String())
}

func TestAStretchedViewShowsTheOwnerAndWhoIsCutOff(t *testing.T) {
	s := cutOff()
	s.stretched, s.nodes[0].isolated, s.traffic.Receipt = true, true, 41*time.Millisecond
	s.cluster = clusterState{owner: client.Owner{Node: "east-1"}, copies: []string{"east", "west"}, behind: true, leader: "east-1"}
	s.cluster.shadows = []shadow.Status{{Node: "west-1", Region: "west", Homes: []string{"demo-screen"}}}
	page := strings.Join(fit(liveView(s, testHints[:1], 80), 80, 24, false), "\n")
	for _, want := range []string{"west-1    serves consumers in west", "publish   41 ms", "copies in east, west, catching up", "east-1  cut off", "east-1 leads etcd", "east ⇄ west  cut"} {
		require.Contains(t, page, want)
	}
	require.Contains(t, plainProgress(s).String(), "publish 41 ms, owner east-1")
}

func TestLiveViewFitsAnyTerminalAndNeverShortensACommand(t *testing.T) {
	for width := range 130 {
		for height := range 30 {
			rows := fit(liveView(cutOff(), testHints, width), width, height, false)
			require.Len(t, rows, height)
			for i, row := range rows {
				if strings.Contains(row, "longhaul consume") {
					require.Contains(t, row, testHints[1].Command)
				}
				if i+1 == height || rows[i+1] != continued {
					require.LessOrEqual(t, utf8.RuneCountInString(row), max(width, 1))
				}
			}
		}
	}
}

func TestAHubViewShowsTheTotalsAndWhoWaits(t *testing.T) {
	s := cutOff()
	s.hub, s.traffic, s.totals = true, nil, &traffic.HubReport{World: 4000, Edges: []traffic.EdgeReport{
		{Name: "west", Report: *s.traffic, Collected: 1100, Total: 1000, Known: 3500},
	}}
	page := func() string { return strings.Join(fit(liveView(s, nil, 80), 80, 24, false), "\n") }
	for _, want := range []string{"a hub and 1 edge ", "$4,000 from 1,100 sales", "sum agrees", "25%", "waits 12.0 s", "$3,500"} {
		require.Contains(t, page(), want)
	}
	s.totals.Edges[0].Skipped = 1
	require.NotContains(t, page(), "sum agrees")
	require.Contains(t, plainProgress(s).String(), "west sold 1240, answered 1000, round trip 31.5 ms (wrong: 1 skipped")
}
