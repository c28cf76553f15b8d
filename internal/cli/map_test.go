package cli

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth/authtest"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
)

func TestTheMapAndItsControls(t *testing.T) {
	t.Parallel()
	east := member(t, nil, "east-1")
	west := member(t, east, "west-1")
	at := urlOf(west) // which does not lead
	mustRun(t, "topic", "create", "split", "--partitions=2", at)
	mustRun(t, "map", "pause", at)
	mustRefuse(t, exitFailed, "", "status", at)

	mustRun(t, "map", "prices", "set", "west", "--compute=0.01", "--egress=0.5", "--to=east", at)
	load := invoke(t, strings.NewReader("region,storage\neast,0.3\nmoon,1\n"), "map", "prices", "load", "-", at)
	require.Regexp(t, `east +\$0.04 +\$0.3 +- +\$0.02\nwest +\$0.01 +\$0.08 +\$0.5 +-`, load.exits(t, exitDone))
	require.Contains(t, load.stderr.String(), "no node is in moon")

	mustRun(t, "topic", "move", "split", "--to=east-1", at)
	mustRefuse(t, exitFailed, `no broker in a region named "moon"`, "topic", "pin", "split", "--region=moon", at)
	mustRefuse(t, exitFailed, "no such topic", "topic", "pin", "absent", "--region=west", at)
	mustRun(t, "topic", "pin", "split-partition-1", "--node=west-1", at)
	require.Regexp(t, "split-partition-1 +node west-1", mustRun(t, "map", "pins", at))
	eventually(t, func(c *assert.CollectT) {
		moves := mustDecode[[]scheduler.Moved](t, "map", "moves", "split", "-n1", at)
		require.Len(c, moves, 1)
		require.Equal(c, navigator.ReasonPinned, moves[0].Reason)
		require.Regexp(c, `PAUSED.*east-1 planned`, mustRun(t, "map", at))
		require.Regexp(c, `west +\S+ ms.*\$0.5/GB +-`, mustRun(t, "map", at))
		require.Greater(c, mustDecode[client.Map](t, "map", at).Nodes[0].Used.Memory, float64(1<<20))
		require.Contains(c, metricsOf(t, west), `longhaul_region_brokers_needed{cluster="standalone",region="east"}`)
	})
	require.Regexp(t, "split-partition-1 +east-1 +west-1 +pinned", mustRun(t, "map", "moves", at))
	require.Contains(t, metricsOf(t, east), `longhaul_topic_moves_total{cluster="standalone",reason="pinned"} 1`)

	require.Regexp(t, "0 +east-1 in east.*\n1 +west-1 in west", mustRun(t, "map", "explain", "split", at))
	require.Regexp(t, `(?s)Pinned to +node west-1.*Last move.*\* west +west-1.*east is ruled out`, mustRun(t, "map", "explain", "split-partition-1", at))
	route := mustDecode[client.Route](t, "map", "route", "split", at)
	require.Len(t, route.Stops, 2)
	require.Equal(t, map[string]string{"east": east.Member().ServiceURL, "west": west.Member().ServiceURL}[route.Region], route.ServiceURL)
	plan := mustDecode[pilot.Plan](t, "map", "plan", "--what-if=add=west:2", "--what-if=lose=east", at)
	require.Equal(t, 3, plan.Brokers[1].Have)
	require.Zero(t, plan.Brokers[0].Have)
	mustRefuse(t, exitUsage, "moon", "map", "plan", "--what-if=lose=moon", at)
	for _, verb := range []string{"explain", "route", "moves"} {
		mustRefuse(t, exitFailed, "no such topic", "map", verb, "absent", at)
	}

	mustRun(t, "topic", "unpin", "split", at)
	require.JSONEq(t, "[]", mustRun(t, "map", "pins", "--json", at))
	mustRun(t, "map", "resume", at)
	require.False(t, mustDecode[client.Map](t, "map", at).Paused)
}

func metricsOf(t *testing.T, n *node.Node) string {
	response, err := http.Get(n.AdminURL() + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(page)
}

func TestATenantSeesOnlyItsOwnPartOfTheMap(t *testing.T) {
	t.Parallel()
	keys := authtest.New(t)
	at := urlOf(nodetest.Start(t, func(c *node.Config) { c.Auth.JWTSecret, c.Auth.Superusers = keys.Secret, []string{"root"} }))
	as := func(role, line string) []string {
		return append(strings.Fields(line), at, "--token", mustRun(t, "token", "create", role, "--secret", keys.Secret))
	}
	for _, line := range []string{
		"tenant create shop --admin-roles owner", "namespace create shop/ns", "topic create shop/ns/t", "topic create other", "namespace grant shop/ns reader consume",
	} {
		mustRun(t, as("root", line)...)
	}
	allowed := map[string][]string{
		"owner":  {"map explain shop/ns/t", "map moves shop/ns/t", "map route shop/ns/t"},
		"reader": {"map route shop/ns/t"},
	}
	for _, line := range append(slices.Clone(allowed["owner"]), "map explain other", "map moves other", "map route other", "map", "map plan", "map moves",
		"map pins", "map pause", "map resume", "map prices", "map prices set * --compute 1", "topic pin shop/ns/t --region default", "topic unpin shop/ns/t") {
		for role, lines := range allowed {
			if slices.Contains(lines, line) {
				mustRun(t, as(role, line)...)
			} else {
				mustRefuse(t, exitFailed, `role "`+role+`"`, as(role, line)...)
			}
		}
	}
}

func TestPriceTablesAsPeopleSaveThem(t *testing.T) {
	want := []catalog.PriceChange{
		{Kind: catalog.Compute, Region: "aws:east", Dollars: new(0.04)},
		{Kind: catalog.Egress, Region: "aws:east", To: "west", Dollars: new(0.09)},
		{Kind: catalog.Egress, Region: "*", To: "*", Dollars: new(0.0)},
	}
	for _, table := range []string{
		"region,to,compute,egress\naws:east,,0.04,\naws:east,west,,0.09\n*,,,0",
		"\uFEFFFrom;To;Note;Compute;Egress\r\n\r\naws:east;west;dear;0,04;0,09\r\nwest;west;;;0\r\n*;*;;;0\r\n;;;;\r\n",
		"from,to,rtt_ms,egress_usd_per_gb,compute_usd_per_core_hour\naws:east,west,60,0.09,0.04\naws:east,west,60,0.09,\n*,,,0\n",
	} {
		changes, err := readPrices(strings.NewReader(table))
		require.NoError(t, err, table)
		require.Equal(t, want, changes, table)
	}
	for table, reason := range map[string]string{
		"":                        "it has no prices",
		"region,price\neast,1":    "it has no prices",
		"east,0.04\nwest,0.03":    "line 2: no region",
		"region,compute\neast,$1": `line 2: compute is "$1"`,
		"region,compute,Egress (cents)\neast,1,2": `column "egress_cents" is not known; name it egress`,
		"region,compute,storge\neast,1,2":         "name it storage",
		"region,compute\neast,-1":                 "line 2: invalid price",
		"region,compute\nus east,1":               `region "us east"`,
		"region,compute\neast,1\neast,2":          "line 3: compute of east is 2, but line 2 has 1",
		"region,to,egress\neast,east,1":           "between two regions",
		"region,from,egress\neast,west,0.01":      "mean the same",
	} {
		_, err := readPrices(strings.NewReader(table))
		require.ErrorContains(t, err, reason, table)
	}
}

func TestWrongUsageOfTheMap(t *testing.T) {
	for line, reason := range map[string]string{
		"map explian t":                             `did you mean "explain"`,
		"map moves -n0":                             "--count",
		"map prices set east":                       "give --compute",
		"map prices set east --compute cheap":       "a number of dollars",
		"map prices set east --compute NaN":         "from 0 to",
		"map prices set east --compute 1 --to west": "--to goes with --egress",
		"topic pin t":                               "give --node NODE or --region REGION",
		"topic pin t --node a --region b":           "node region",
		"demo delay east west 300":                  "such as 300ms",
		"demo starve east-1 0.1":                    "such as 10%",
		"demo --sun 1s --data-dir absent":           "30s or more",
		"demo --sun 3m --mode hub --data-dir none":  "needs a stretched demo",
	} {
		mustRefuse(t, exitUsage, reason, strings.Fields(line)...)
	}
}
