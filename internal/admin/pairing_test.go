package admin_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth/authtest"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func TestPairingLogsIn(t *testing.T) {
	t.Parallel()
	keys := authtest.New(t)
	hash := must(bcrypt.GenerateFromPassword([]byte("pw"), bcrypt.MinCost))
	west := nodetest.Start(t, func(c *node.Config) {
		c.Cluster, c.HTTPSListen, c.Auth.Superusers = "west", "127.0.0.1:0", []string{"root"}
		c.TLSCert, c.TLSKey = keys.Issue("node")
		c.Auth.Htpasswd = keys.Write("users", fmt.Appendf(nil, "root:%s\napp:%[1]s\n", hash))
	})
	east, api := startCluster(t, "east")
	own := client.New(east.AdminURL())
	await := func(links int, reason string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			status, err := own.Status(t.Context())
			require.NoError(c, err)
			require.Len(c, status.Links, links)
			if reason == "" {
				require.NotContains(c, fmt.Sprint(status.Conditions), "cluster-unpaired")
			}
			require.Contains(c, fmt.Sprint(status.Conditions), reason)
		}, time.Minute, 10*time.Millisecond)
	}
	record := utils.ClusterData{
		Name: "west", ServiceURLTls: west.Member().AdminURLTLS, BrokerClientTLSEnabled: true, BrokerClientTrustCertsFilePath: keys.CA,
		AuthenticationPlugin:     "org.apache.pulsar.client.impl.auth.AuthenticationBasic",
		AuthenticationParameters: `{"userId":"app","password":"pw"}`,
	}
	require.NoError(t, api.Clusters().Create(record))
	await(0, "credentials of a superuser")
	record.AuthenticationParameters = "root:pw"
	require.NoError(t, api.Clusters().Update(record))
	await(1, "")

	// Only a superuser sees a record.
	for user, want := range map[string]int{"app": http.StatusForbidden, "root": http.StatusOK} {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, west.AdminURL()+"/admin/v2/clusters/east", nil))
		request.SetBasicAuth(user, "pw")
		response := must(http.DefaultClient.Do(request))
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode)
	}

	require.NoError(t, api.Clusters().Delete("west"))
	require.Equal(t, []string{"east"}, must(api.Clusters().List()))
	require.NoError(t, api.Clusters().Create(record))
	await(1, "")
}
