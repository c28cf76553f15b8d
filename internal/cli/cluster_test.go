package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func urlOf(n *node.Node) string { return "--url=" + n.AdminURL() }

// member starts a node whose name is its region, a dash and more. With no node
// to join, it founds a cluster.
func member(t *testing.T, join *node.Node, name string, roles ...netmap.Role) *node.Node {
	return nodetest.Start(t, func(c *node.Config) {
		c.Name, c.Roles = name, roles
		c.Region, _, _ = strings.Cut(name, "-")
		if join != nil {
			c.Join = mustRun(t, "node", "token", urlOf(join))
		}
	})
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patient, 50*time.Millisecond)
}

func threeRegions(t *testing.T) (east, central, west *node.Node) {
	east = member(t, nil, "east-1")
	central, west = member(t, east, "central-1"), member(t, east, "west-1")
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, 3, strings.Count(mustRun(t, "node", "list", urlOf(west)), "voter"))
	})
	return east, central, west
}

func where(t *testing.T, topic string, at *node.Node) client.Whereabouts {
	return mustDecode[client.Whereabouts](t, "topic", "where", topic, urlOf(at))
}

// keepPublishing publishes numbered lines until the returned function is called, which
// checks that all of them can be read back.
func keepPublishing(t *testing.T, topic string, at *node.Node) (finish func(readAt *node.Node)) {
	in, out := io.Pipe()
	producer := invoke(t, in, "produce", topic, urlOf(at))
	var lines strings.Builder
	count, stop := 0, make(chan struct{})
	var writing sync.WaitGroup
	writing.Go(func() {
		defer out.Close()
		for {
			select {
			case <-stop:
				return
			case <-t.Context().Done():
				return
			case <-time.After(10 * time.Millisecond):
				count++
				fmt.Fprintln(io.MultiWriter(out, &lines), "line", count)
			}
		}
	})
	mustRun(t, "consume", topic, "--count", "1", urlOf(at))
	return func(readAt *node.Node) {
		close(stop)
		writing.Wait()
		producer.exits(t, exitDone)
		require.Equal(t, lines.String(), mustRun(t, "consume", topic, "--count", fmt.Sprint(count), urlOf(readAt)))
	}
}

func TestPlacement(t *testing.T) {
	t.Parallel()
	east, central, west := threeRegions(t)
	nodes := []*node.Node{east, central, west}
	ctx := t.Context()

	// Each node sees at once what another has changed.
	for i := range 12 {
		writer, reader, ns := urlOf(nodes[i%3]), urlOf(nodes[(i+1)%3]), fmt.Sprint("public/n", i)
		mustRun(t, "namespace", "create", ns, writer)
		require.Contains(t, mustRun(t, "namespace", "list", "public", reader), ns)
		mustRun(t, "namespace", "delete", ns, writer)
		mustRefuse(t, exitFailed, "no such namespace", "namespace", "describe", ns, reader)
	}

	mustRefuse(t, exitFailed, "3 regions can be used", "namespace", "set", "public/default", "--durability", "regions=4", urlOf(east))
	mustRun(t, "namespace", "create", "public/near", urlOf(east))
	mustRun(t, "namespace", "set", "public/near", "--durability", "local", urlOf(east))
	require.Regexp(t, "Durability +local", mustRun(t, "namespace", "describe", "public/near", urlOf(west)))

	// A local topic leaves its offsets in the region where they were written.
	const near = "public/near/t"
	invoke(t, strings.NewReader("a\n"), "produce", near, urlOf(east)).exits(t, exitDone)
	mustRun(t, "topic", "move", near, "--to", "west-1", urlOf(central))
	require.JSONEq(t, `{"name": "persistent://public/near/t", "durability": "local", "partitions": [], "shadows": [], "subscriptions": [], "trailing": [],
		"owner": {"node": "west-1", "region": "west", "state": "up"},
		"ranges": [{"first": 0, "last": 0, "regions": ["east"]}, {"first": 1, "last": null, "regions": ["west"]}]}`,
		strings.Replace(mustRun(t, "topic", "where", near, "--json", urlOf(central)), "doubtful", "up", 1))
	mustRefuse(t, exitFailed, "not in the cluster", "topic", "move", near, "--to", "north-1", urlOf(east))
	mustRefuse(t, exitFailed, "no such topic", "topic", "where", "absent", urlOf(east))

	mustRun(t, "topic", "create", "split", "--partitions", "3", urlOf(east))
	require.Nil(t, where(t, "split", west).Partitions[2].Owner)
	mustRun(t, "topic", "move", "split", "--to", "central-1", urlOf(west))
	mustRun(t, "topic", "move", "split-partition-1", "--to", "east-1", urlOf(west))
	require.Regexp(t, `0 +central-1 in central.*\n1 +east-1 in east.*\n2 +central-1`, mustRun(t, "topic", "where", "split", urlOf(west)))

	// Neither traffic nor calls notice that their topics keep moving.
	finish := keepPublishing(t, "orders", east)
	moved := make(chan struct{})
	go func() {
		defer close(moved)
		for i := range 9 {
			for _, topic := range []names.Topic{"persistent://public/default/orders", "persistent://public/default/split"} {
				assert.NoError(t, client.New(east.AdminURL()).MoveTopic(ctx, topic, nodes[i%3].Member().Name))
			}
		}
	}()
	for i, moving := 0, true; moving; i++ {
		for _, topic := range []string{"orders", "split"} {
			mustRun(t, "subscription", "create", topic, "s", urlOf(nodes[i%3]))
			require.Equal(t, "s\n", mustRun(t, "subscription", "list", topic, urlOf(nodes[(i+1)%3])))
			mustRun(t, "subscription", "delete", topic, "s", urlOf(nodes[(i+2)%3]))
		}
		select {
		case <-moved:
			moving = false
		default:
		}
	}
	finish(central)
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, []client.Range{{Regions: []string{"central", "east", "west"}}}, where(t, "orders", east).Ranges)
	})

	response, err := http.Get(east.AdminURL() + "/admin/v2/brokers/standalone")
	require.NoError(t, err)
	defer response.Body.Close()
	var brokers []string
	require.NoError(t, json.NewDecoder(response.Body).Decode(&brokers))
	require.Len(t, brokers, 3)
	require.Contains(t, brokers, strings.TrimPrefix(west.AdminURL(), "http://"))
}

func TestNodesComeAndGo(t *testing.T) {
	t.Parallel()
	east, central, west := threeRegions(t)
	finish := keepPublishing(t, "orders", central)
	mustRun(t, "topic", "move", "orders", "--to", "east-1", urlOf(east))

	dir, ports := "--data-dir="+t.TempDir(), []string{"--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"}
	mustRefuse(t, exitUsage, "--init", append([]string{"node", dir}, ports...)...)
	token := mustDecode[client.Token](t, "node", "token", "--valid", "1h", urlOf(west))
	require.WithinDuration(t, time.Now().Add(time.Hour), token.Expires, patient)
	north := run(t, append([]string{"node", dir, "--json", "--join", token.Token, "--name", "north-1", "--region", "north", "--zone", "b", "--roles", "store"}, ports...)...)
	north.stdout.await(t, "\n")
	var ready readiness
	require.NoError(t, json.Unmarshal([]byte(north.stdout.String()), &ready))
	require.Empty(t, ready.ServiceURL)
	atNorth := "--url=" + ready.AdminURL
	require.Regexp(t, `north-1 +north +b +store +up +- `, mustRun(t, "node", "list", atNorth))
	invoke(t, strings.NewReader("far\n"), "produce", "other", atNorth).exits(t, exitDone)
	require.Equal(t, "far\n", mustRun(t, "consume", "other", "--count", "1", atNorth))
	mustRefuse(t, exitFailed, "does not have the broker role", "topic", "move", "orders", "--to", "north-1", atNorth)

	require.JSONEq(t, `{"draining": ["west-1"]}`, mustRun(t, "region", "drain", "west", "--no-wait", "--json", urlOf(east)))
	mustRefuse(t, exitFailed, "is draining", "topic", "move", "orders", "--to", "west-1", urlOf(central))
	mustRun(t, "node", "drain", "west-1", "--cancel", urlOf(west))
	require.NotContains(t, mustRun(t, "node", "list", urlOf(central)), "draining")
	mustRefuse(t, exitFailed, "is running", "node", "remove", "west-1", "--force", urlOf(east))
	mustRefuse(t, exitFailed, "not in the cluster", "region", "remove", "south", urlOf(east))

	// Each is removed through itself.
	removal := run(t, "region", "remove", "east", urlOf(east))
	require.Equal(t, "Region east is removed.\n", removal.exits(t, exitDone))
	require.Contains(t, removal.stderr.String(), "Draining region east: ")
	require.Contains(t, removal.stderr.String(), "two voters, central-1 and west-1. Losing either")
	<-east.Removed()
	require.NoError(t, east.Close())
	mustRun(t, "node", "remove", "north-1", atNorth)
	north.exits(t, exitDone)
	require.Contains(t, north.stderr.String(), "was removed from cluster")
	mustRefuse(t, exitFailed, "was removed", append([]string{"node", dir}, ports...)...)

	finish(west)
	list := run(t, "node", "list", urlOf(west))
	list.exits(t, exitDone)
	require.Contains(t, list.stderr.String(), "--roles meta")
	require.Len(t, mustDecode[[]client.Region](t, "region", "list", urlOf(west)), 2)
	require.Equal(t, []client.Range{{Regions: []string{"central", "west"}}}, where(t, "orders", west).Ranges)
}

func TestCommandsWhileNodesAreDown(t *testing.T) {
	t.Parallel()
	east, central, west := threeRegions(t)
	south := member(t, east, "south-1", netmap.Broker, netmap.Store)
	mustRun(t, "namespace", "set", "public/default", "--durability", "local", urlOf(south))
	invoke(t, strings.NewReader("only\n"), "produce", "orders", urlOf(south)).exits(t, exitDone)
	require.NoError(t, south.Close())

	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, []string{"south-1"}, mustDecode[[]client.Region](t, "region", "list", urlOf(east))[2].Down)
	})
	status := run(t, "status", urlOf(east)).exits(t, exitFailed)
	require.Regexp(t, `south +0 of 1 `, status)
	require.Contains(t, status, "region-down")
	require.Equal(t, []string{"south"}, where(t, "orders", west).Ranges[0].Regions)

	drain := run(t, "node", "drain", "south-1", urlOf(east))
	drain.stderr.await(t, "Not moving: node south-1 is down")
	drain.interrupt()
	drain.exits(t, exitFailed)
	require.Contains(t, drain.stderr.String(), "the drain goes on")
	mustRefuse(t, exitFailed, "--lose-data", "node", "remove", "south-1", "--force", urlOf(east))
	mustRun(t, "topic", "delete", "orders", "--force", urlOf(east))
	mustRun(t, "node", "remove", "south-1", "--force", urlOf(east))

	// Without a majority of etcd, the node still says what it knows.
	require.NoError(t, central.Close())
	require.NoError(t, west.Close())
	eventually(t, func(c *assert.CollectT) {
		require.Contains(c, run(t, "status", urlOf(east)).exits(t, exitFailed), "meta-unavailable")
	})
	require.Regexp(t, `west-1 .* down +unknown`, mustRun(t, "node", "list", urlOf(east)))
	require.Equal(t, "public/default\n", mustRun(t, "namespace", "list", urlOf(east)))
}

func TestStatusOfManyNodesFitsAScreen(t *testing.T) {
	var status client.Status
	for r := range 5 {
		region := client.Region{Name: fmt.Sprint("region", r), Nodes: 20}
		for n := range 10 {
			region.Down = append(region.Down, fmt.Sprint(region.Name, "-", n))
			status.Conditions = append(status.Conditions, health.Condition{Code: "node-down", Subject: region.Down[n]})
		}
		status.Regions = append(status.Regions, region)
	}
	var page strings.Builder
	printStatus(&page, status)
	require.Less(t, strings.Count(page.String(), "\n"), 24)
	require.Contains(t, page.String(), "and 46 more")
}

func TestStatusNamesASubjectOnce(t *testing.T) {
	var page strings.Builder
	printConditions(&page, []health.Condition{
		{Code: "copies-missing", Subject: "cluster", Problem: "1 segment"},
		{Code: "copies-missing", Subject: "cluster", Problem: "2 segments"},
	})
	require.Equal(t, 1, strings.Count(page.String(), "cluster"))
}

func TestNoteOnVoters(t *testing.T) {
	for votes, want := range map[string]string{
		"voter":               "",
		"- -":                 "",
		"unknown unknown":     "",
		"voter voter learner": "",
		"voter voter voter":   "",
		"voter learner":       "one voter, n0.",
		"- voter -":           "one voter, n1.",
		"voter - voter":       "two voters, n0 and n2.",
	} {
		var nodes []client.Node
		for i, vote := range strings.Fields(votes) {
			n := client.Node{Name: fmt.Sprint("n", i)}
			if vote != "-" {
				n.Etcd, n.Roles = vote, []netmap.Role{netmap.Meta}
			}
			nodes = append(nodes, n)
		}
		var note strings.Builder
		noteVoters(&note, nodes)
		require.Contains(t, note.String(), want, votes)
		require.Equal(t, want == "", note.Len() == 0, votes)
	}
}
