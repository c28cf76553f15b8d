package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

// completions returns what a shell is offered for the last word.
func completions(t *testing.T, words ...string) (offered []string) {
	for line := range strings.Lines(mustRun(t, append([]string{"__complete"}, words...)...)) {
		if !strings.HasPrefix(line, ":") {
			offered = append(offered, strings.TrimSuffix(line, "\n"))
		}
	}
	return offered
}

func TestManageFromTenantToSubscription(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	const topic, sub = "acme/app/a b?c#%2F+é", "../x y/%41"

	mustRun(t, "tenant", "create", "acme", at)
	mustRefuse(t, exitFailed, "already exists", "tenant", "create", "acme", at)
	mustRun(t, "tenant", "set", "acme", "--clusters", "east,west", at)
	mustRun(t, "namespace", "create", "acme/app", at)
	require.Equal(t, "acme\npublic\n", mustRun(t, "tenant", "list", at))
	require.JSONEq(t, `{"name":"acme","admin_roles":[],"clusters":["east","west"],"namespaces":["acme/app"]}`, mustRun(t, "tenant", "describe", "acme", "--json", at))
	require.Equal(t, "acme/app\npublic/default\n", mustRun(t, "namespace", "list", at))
	require.Equal(t, "[]\n", mustRun(t, "topic", "list", "acme/app", "--json", at))

	mustRun(t, "topic", "create", topic, "--partitions", "3", at)
	mustRun(t, "topic", "create", "acme/app/..", at)
	require.Equal(t, []string{"persistent://acme/app/..", "persistent://" + topic}, mustDecode[[]string](t, "topic", "list", "acme/app", at))
	require.JSONEq(t, `{"name":"acme/app","durability":"default","routes":[],"primary":null,"topics":2,"policies":{"own":{},"inherited":{},"grants":{}}}`, mustRun(t, "namespace", "describe", "acme/app", "--json", at))

	mustProduce(t, at, topic, "one\n")
	mustRun(t, "subscription", "create", topic, sub, at)
	mustRun(t, "subscription", "create", topic, "late", "--from", "latest", at)
	mustRefuse(t, exitFailed, "already exists", "subscription", "create", topic, sub, at)
	require.Equal(t, sub+"\nlate\n", mustRun(t, "subscription", "list", topic, at))
	require.EqualValues(t, 1, mustDecode[subscriptionDescription](t, "subscription", "describe", topic, sub, at).Backlog)
	require.EqualValues(t, 0, mustDecode[subscriptionDescription](t, "subscription", "describe", topic, "late", at).Backlog)
	require.Regexp(t, `Partitions +3\nStored .* in 1 entry`, mustRun(t, "topic", "describe", topic, at))

	for words, want := range map[[3]string][]string{
		{"tenant", "describe", ""}:                  {"acme", "public"},
		{"tenant", "create", ""}:                    nil,
		{"namespace", "set", "a"}:                   {"acme/"},
		{"namespace", "set", "acme/"}:               {"acme/app"},
		{"namespace", "create", "acme/"}:            nil,
		{"topic", "delete", "acme/a"}:               {"acme/app/"},
		{"topic", "where", "acme/app/"}:             {"acme/app/..", topic},
		{"map", "route", "persistent://acme/app/."}: {"persistent://acme/app/.."},
		{"region", "drain", ""}:                     {"default"},
	} {
		require.Equal(t, want, completions(t, words[0], words[1], at, words[2]), words)
	}
	require.Equal(t, []string{"late"}, completions(t, "subscription", "reset", at, topic, "l"))
	require.Equal(t, []string{"late"}, completions(t, "consume", at, topic, "--subscription", "l"))
	require.Equal(t, []string{"cost"}, completions(t, "namespace", "set", "--goal", "c"))
	require.Equal(t, []string{mustDecode[[]client.Node](t, "node", "list", at)[0].Name}, completions(t, "topic", "move", at, topic, "--to", ""))
	mustRefuse(t, exitFailed, "'longhaul topic list acme/app' shows", "topic", "describe", "acme/app/absent", at)
	mustRefuse(t, exitFailed, "'longhaul tenant create absent' adds", "namespace", "create", "absent/app", at)
	mustRefuse(t, exitFailed, "'longhaul namespace list acme' shows", "tenant", "delete", "acme", at)

	consumer := run(t, "consume", topic, "-s", sub, at)
	consumer.stdout.await(t, "one\n")
	mustRefuse(t, exitFailed, "--force", "topic", "delete", topic, at)
	mustRefuse(t, exitFailed, "--force", "subscription", "delete", topic, sub, at)
	mustRefuse(t, exitFailed, "has another consumer", "consume", topic, "-s", sub, at)
	consumer.interrupt()
	consumer.exits(t, exitDone)

	mustRun(t, "subscription", "delete", topic, sub, at)
	mustRefuse(t, exitFailed, "has no subscription", "subscription", "describe", topic, sub, at)
	mustRefuse(t, exitFailed, "not empty", "namespace", "delete", "acme/app", at)
	mustRun(t, "topic", "delete", topic, at)
	mustRun(t, "topic", "delete", "acme/app/..", at)
	mustRun(t, "namespace", "delete", "acme/app", at)
	require.JSONEq(t, `{"deleted":"acme"}`, mustRun(t, "tenant", "delete", "acme", "--json", at))
}

func TestLinkTwoClusters(t *testing.T) {
	t.Parallel()
	cluster := func(name string) string {
		return "--url=" + nodetest.Start(t, func(c *node.Config) { c.Cluster = name }).AdminURL()
	}
	east, west := cluster("east"), cluster("west")
	mustRefuse(t, exitFailed, "not linked", "namespace", "set", "public/default", "--replicate", "east,west", east)
	mustRefuse(t, exitFailed, "invitation", "link", "accept", "nonsense", west)

	invitation := mustRun(t, "link", "invite", east)
	require.Contains(t, invoke(t, strings.NewReader(utf16(invitation)), "link", "accept", "-", west).exits(t, exitDone), "Linked to east")
	require.Equal(t, "west\n", mustRun(t, "link", "list", east))
	require.Equal(t, []string{"west"}, completions(t, "link", "pause", east, ""))
	require.Equal(t, []string{"east>west"}, completions(t, "namespace", "set", east, "--replicate", "east>w"))
	require.Contains(t, mustRun(t, "namespace", "set", "public/default", "--replicate", "east > west", east), "east>west\n")
	mustRefuse(t, exitFailed, "change its routes first", "tenant", "set", "public", "--clusters", "east", east)

	consumer := run(t, "consume", "news", "--count", "3", west)
	mustRun(t, "topic", "create", "news", "--partitions", "2", east)
	mustProduce(t, east, "news", "a\n\nb\n")
	require.Equal(t, "a\n\nb\n", consumer.exits(t, exitDone))
	require.True(t, mustDecode[[]link.Status](t, "link", "status", "west", east)[0].Connected)
	require.Contains(t, mustRun(t, "link", "status", west), "east")
	proveLink(t, east, west)

	require.Contains(t, mustRun(t, "namespace", "set", "public/default", "--replicate", "east>w*", "--from", "now", "--primary", "east", east),
		"east>west; 'east>w*' also takes in clusters that are linked later; only east takes publishes\n")
	mustRun(t, "topic", "set", "news", "--replicate", "east,west", "--ttl", "1h", east)
	mustRun(t, "namespace", "set", "public/default", "--retention", "365d", "--local", west)
	require.Contains(t, mustRun(t, "namespace", "describe", "public/default", west), "(this cluster only)")
	mustRun(t, "topic", "delete", "news", "--everywhere", "--force", east)
	require.Contains(t, mustRun(t, "namespace", "set", "public/default", "--replicate", "none", east), ": none\n")
	mustRun(t, "link", "remove", "west", east)
	mustRefuse(t, exitFailed, "no link to", "link", "status", "west", east)
}

func TestUnhealthyStatusFailsAndIsSafeToShow(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		require.NoError(t, json.NewEncoder(w).Encode(client.Status{
			Cluster: "east\x1b[2J",
			Links:   []proof.LinkStatus{{Status: link.Status{Cluster: "west\a", State: "disconnected"}}},
			Conditions: []health.Condition{{
				Code: "disk-full", Severity: health.Critical, Since: time.Now(), Problem: "full\rfine", Advice: "Add space.",
			}},
		}))
	}))
	defer server.Close()
	out := run(t, "status", "--url", server.URL).exits(t, exitFailed)
	for _, want := range []string{"CRITICAL disk-full", `full\rfine`, "Add space.", "unknown"} {
		require.Contains(t, out, want)
	}
	require.False(t, strings.ContainsAny(out, "\x1b\a\r"))
}

func TestAnotherServerAtTheURL(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	mustRefuse(t, exitFailed, "is it a Longhaul admin URL?", "consume", "t", "--url", server.URL)
}
