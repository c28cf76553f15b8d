package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

const roundTrips = `from,to,rtt_ms,throughput_mbps,egress_usd_per_gb
east,ohio,12,4000,0.01
east,tokyo,150,2000,0.02
tokyo,east,152,2000,0.09
ohio,tokyo,140,2000,0.02
osaka,tokyo,9,4000,0.09
osaka,east,158,2000,0.09
osaka,ohio,148,2000,0.09
`

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "table.csv")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func dailyTrace(days int, layout string) string {
	text := "timestamp,value\n"
	for i := range days * 48 {
		text += fmt.Sprintf("%s,%.1f\n", start.Add(time.Duration(i)*30*time.Minute).Format(layout), 110+100*math.Sin(float64(i)*math.Pi/24))
	}
	return text
}

func run(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newCommand()
	cmd.SetOut(&out)
	cmd.SetErr(&bytes.Buffer{})
	cmd.SetArgs(append([]string{"--topics=3", "--brokers=1", "--learn-days=2", "--days=1", "--cases=2"}, args...))
	err := cmd.Execute()
	return out.String(), err
}

func TestEvaluation(t *testing.T) {
	plots := t.TempDir()
	out, err := run("--rtt", write(t, roundTrips), "--json", "--plots", plots, write(t, dailyTrace(5, time.DateTime)))
	require.NoError(t, err)
	var r report
	require.NoError(t, json.Unmarshal([]byte(out), &r))

	for _, goal := range goals {
		for _, baseline := range []string{randomName, pulsarName} {
			require.Less(t, r.outcome(goal, longhaulName).Objective, r.outcome(goal, baseline).Objective, "%s, %s", goal, baseline)
		}
		require.Zero(t, r.outcome(goal, randomName).Moves)
	}
	for _, g := range r.Gaps {
		require.Equal(t, 2, g.Cases)
	}
	require.Positive(t, r.Settling[0])
	require.Zero(t, r.Settling[steadyPeriods-1])
	require.Less(t, r.Accuracy[0].Error, r.Accuracy[0].SameAsNow)

	var text strings.Builder
	require.NoError(t, r.print(&text))
	require.Regexp(t, `cost +busiest region +[\d.]+ ms`, text.String())
	pictures, err := filepath.Glob(filepath.Join(plots, "*.png"))
	require.NoError(t, err)
	require.Len(t, pictures, 3)
	for _, path := range pictures {
		picture, err := os.ReadFile(path)
		require.NoError(t, err)
		_, err = png.DecodeConfig(bytes.NewReader(picture))
		require.NoError(t, err)
	}
}

func TestTracesAsPeopleSaveThem(t *testing.T) {
	plain := dailyTrace(2, time.DateTime)
	want, err := readTrace(write(t, plain))
	require.NoError(t, err)
	rows := strings.Split(plain, "\n")
	slices.Reverse(rows[1:])
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(strings.ToUpper(plain), "\n", "\r\n\r\n"),
		strings.NewReplacer(",", ";", ".", ",").Replace(plain),
		dailyTrace(2, time.RFC3339), dailyTrace(2, "2006/01/02 15:04"),
		strings.Join(rows, "\n"),
		plain + rows[5],
		strings.Replace(plain, start.Format(time.DateTime), fmt.Sprint(start.Unix()), 1),
	} {
		got, err := readTrace(write(t, text))
		require.NoError(t, err)
		require.Equal(t, want.shape, got.shape)
	}
}

func TestBadInputNamesTheCause(t *testing.T) {
	table, good := write(t, roundTrips), write(t, dailyTrace(1, time.DateTime))
	const header = "timestamp,value\n"
	for want, args := range map[string][]string{
		"at least one trace":                  {},
		"at least two rows":                   {write(t, header)},
		`table.csv: line 2: timestamp is "1/`: {write(t, header+"1/2/2026,1\n")},
		"line 2: value is -1":                 {write(t, header+"2026-01-01,-1\n")},
		"at least a day":                      {write(t, header+"0,1\n60,1\n")},
		"every value is zero":                 {write(t, header+"2026-01-01,0\n2026-01-02,0\n")},
		"over 20 years":                       {write(t, header+"0,1\n2026-01-02,1\n")},
		`no region "mars"`:                    {good, "--regions=east,mars"},
		`"east" twice`:                        {good, "--regions=east,east=1"},
		"hours from UTC":                      {good, "--regions=east=EST,ohio"},
		"--mix has local=1":                   {good, "--mix=local=1"},
		"no round trip between":               {good, "--rtt", write(t, roundTrips+"east,oslo,90\n")},
		"line 9: egress_usd_per_gb":           {good, "--rtt", write(t, roundTrips+"ohio,east,12,1,free\n")},
	} {
		_, err := run(append([]string{"--rtt", table}, args...)...)
		require.ErrorContains(t, err, want)
	}
}

// carrying makes a topic whose clients in one region take a share of a broker's network.
func carrying(name string, region int, share float64) navigator.Topic {
	rate := navigator.Rate{Bytes: share * brokerCapacity.Network, Entries: share}
	return navigator.Topic{Name: "a/b/" + name, Demand: []navigator.Demand{{Region: region, Consumed: rate}}}
}

func TestPulsarShedsOnlyAboveItsThreshold(t *testing.T) {
	for hot, moves := range map[float64]bool{0.25: false, 0.5: true} {
		p := newPlacer(pulsarName, &navigator.Map{Nodes: make([]navigator.Node, 2)}, 1)
		topics := []navigator.Topic{carrying("0", 0, 0.1), carrying("1", 0, 0.1), carrying("2", 0, 0.1)}
		c := contender{placer: p, owners: unowned(len(topics))}
		c.place(start, topics)
		require.NotEqual(t, c.owners[0], c.owners[1])
		topics[2] = carrying("2", 0, hot-0.1)
		moved := 0
		for n := range stepsAnHour {
			moved += c.place(start.Add(time.Duration(n+1)*step), topics)
		}
		require.Equal(t, moves, moved > 0, hot)
	}
}

func TestBusiestRegionSpillsToTheNearest(t *testing.T) {
	n, err := readNetwork(strings.NewReader(roundTrips))
	require.NoError(t, err)
	m := n.chart([]place{{Name: "east"}, {Name: "tokyo"}, {Name: "osaka"}}, 3)
	owners := unowned(3)
	busiestPlacer{m}.place(start, []navigator.Topic{carrying("0", 1, 0.5), carrying("1", 1, 0.6), carrying("2", 0, 0.1)}, owners)
	require.Equal(t, []int{2, 1, 0}, owners)
}

func TestOptimumTriesEveryAssignmentAndKeepsLimits(t *testing.T) {
	tried := map[string]bool{}
	best := optimum(func(owners []int) navigator.Totals {
		tried[fmt.Sprint(owners)] = true
		return navigator.Totals{Objective: float64(1 + owners[0] + owners[1] + owners[2]), Overloaded: max(0, 2-owners[2])}
	}, 3, 4)
	require.Len(t, tried, 64)
	require.Equal(t, 3.0, best)
}
