package admin_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

// send makes one request and checks that a refusal has a reason.
func send(t *testing.T, request *http.Request) (status int, reason string) {
	t.Helper()
	response := must(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	var refusal client.Error
	if response.StatusCode >= http.StatusBadRequest {
		require.NoError(t, json.NewDecoder(response.Body).Decode(&refusal))
		require.NotEmpty(t, refusal.Reason)
	}
	return response.StatusCode, refusal.Reason
}

func TestBadRequestsAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	url := nodetest.Start(t).AdminURL()
	const (
		topic  = "/admin/v2/persistent/public/default/t"
		routes = "/longhaul/v1/namespaces/public/default/routes"
	)
	for _, c := range []struct {
		method, path, body string
		status             int
		reason             string
	}{
		{"GET", "/absent", "", 404, "/longhaul/v1/status"},
		{"GET", "/admin/v3/transactions/transactionBufferInternalStats/a/b/c", "", 501, "does not serve"},
		{"PUT", "/admin/v2/tenants/a%2Fb", "", 412, "tenant"},
		{"PUT", "/admin/v2/tenants/a", "{", 400, "JSON"},
		{"PUT", "/admin/v2/tenants/a", strings.Repeat(" ", 1<<20+1), 413, "larger than"},
		{"PUT", "/admin/v2/namespaces/public/n", `{"replication_clusters": 3}`, 400, "JSON"},
		{"GET", "/admin/v2/namespaces/public/default/topics?mode=SOME", "", 400, "mode"},
		{"PUT", topic + "%2Fu", "", 412, "topic"},
		{"PUT", topic + "%00", "", 412, "control characters"},
		{"PUT", topic + "/partitions", "", 400, "from 1 to"},
		{"PUT", topic + "/partitions", "1.5", 400, "from 1 to"},
		{"PUT", topic + "/partitions", "1000000000", 406, "at most"},
		{"DELETE", topic + "?force=perhaps", "", 400, "force"},
		{"GET", topic + "/stats", "", 404, "no such topic"},
		{"GET", topic + "/messageid/noon", "", 400, "milliseconds"},
		{"GET", "/lookup/v2/topic/persistent/public/absent/t", "", 404, "no such namespace"},
		{"PUT", routes, "", 400, "needs a JSON body"},
		{"PUT", routes, "{}", 400, `"routes"`},
		{"PUT", routes, `{"routs": []}`, 400, "routs"},
		{"PUT", routes, `{"routes": [{"from": "a", "to": "b"}]}`, 412, "this cluster"},
		{"POST", "/longhaul/v1/links/invitations", `{"namespaces": []}`, 400, "namespace"},
		{"DELETE", "/longhaul/v1/links/west", "", 404, "no such link"},
		{"POST", "/admin/v2/namespaces/public/default/persistence", "{}", 501, "--durability"},
		{"PUT", "/admin/v2/namespaces/public/n", `{"persistence": {"bookkeeperEnsemble": 2}}`, 501, "--durability"},
		{"PUT", "/longhaul/v1/namespaces/public/default/durability", "{}", 412, "regions=N"},
		{"PUT", "/longhaul/v1/namespaces/public/default/durability", `{"durability": "regions=2"}`, 412, "1 region can be used"},
		{"POST", "/longhaul/v1/join-tokens", `{"valid_seconds": -1}`, 400, "1 second to"},
		{"DELETE", "/longhaul/v1/nodes/absent", "", 404, "not in the cluster"},
		{"PUT", "/longhaul/v1/regions/default/drain", "", 409, "would be left"},
	} {
		status, reason := send(t, must(http.NewRequest(c.method, url+c.path, strings.NewReader(c.body))))
		require.Equal(t, c.status, status, "%s %s: %s", c.method, c.path, reason)
		require.Contains(t, reason, c.reason)
	}
	api := client.New(url)
	require.Equal(t, []string{"public"}, must(api.Tenants(t.Context())))
	require.Len(t, must(api.Namespaces(t.Context(), "public")), 1)
	require.Empty(t, must(api.Topics(t.Context(), "public/default")))
}

// Every request goes to the test's own node; only its headers differ.
func TestLoopbackNodeRefusesOtherSites(t *testing.T) {
	t.Parallel()
	url := nodetest.Start(t).AdminURL()
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"Host", "localhost:8080", 200},
		{"Host", "[::1]:8080", 200},
		{"Host", "rebound.example:8080", 403},
		{"Host", "localhost.example", 403},
		{"Origin", url, 200},
		{"Origin", "http://other.example", 403},
		{"Origin", "null", 403},
		{"Sec-Fetch-Site", "none", 200},
		{"Sec-Fetch-Site", "same-site", 403},
		{"Sec-Fetch-Site", "cross-site", 403},
	} {
		for _, path := range []string{"/longhaul/v1/status", "/debug/pprof/goroutine"} {
			request := must(http.NewRequest(http.MethodGet, url+path, nil))
			if request.Header.Set(c.header, c.value); c.header == "Host" {
				request.Host = c.value
			}
			status, _ := send(t, request)
			require.Equal(t, c.status, status, "%s with %s: %s", path, c.header, c.value)
		}
	}
}
