package cli

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/longhaul-mq/longhaul/internal/auth/authtest"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func TestCommandsLogIn(t *testing.T) {
	keys, dir := authtest.New(t), t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", dir)
	secret, private, public := filepath.Join(dir, "secret"), filepath.Join(dir, "private"), filepath.Join(dir, "public")
	mustRun(t, "token", "secret", secret)
	mustRun(t, "token", "key-pair", private, public)
	mustRefuse(t, exitFailed, "already exists", "token", "secret", private)
	info, err := os.Stat(private)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	hash, err := bcrypt.GenerateFromPassword([]byte("pw"), bcrypt.MinCost)
	require.NoError(t, err)
	url := nodetest.Start(t, func(c *node.Config) {
		c.Listen, c.HTTPListen, c.TLSListen, c.HTTPSListen = node.Off, node.Off, "127.0.0.1:0", "127.0.0.1:0"
		c.TLSCert, c.TLSKey = keys.Issue("node")
		c.Auth.JWTSecret, c.Auth.JWTPublicKey, c.Auth.TLSClientCA, c.Auth.Superusers = secret, public, keys.CA, []string{"root"}
		c.Auth.Htpasswd = keys.Write("users", append([]byte("app:"), hash...))
	}).Member().AdminURLTLS
	at := []string{"--url", url, "--tls-ca", keys.CA}
	with := func(args ...string) []string { return append(args, at...) }

	root := keys.Write("root.jwt", []byte("\uFEFF"+strings.TrimSpace(mustRun(t, "token", "create", "root", "--secret", secret))+"\r\n"))
	require.Contains(t, mustRun(t, "token", "describe", "file:"+root), "root")
	mustRun(t, with("context", "create", "ops", "--token", "file:"+root)...)
	require.Equal(t, "ops\n", mustRun(t, "context", "list"))
	mustRun(t, "tenant", "create", "shop", "--admin-roles", "app", "--context", "ops")
	mustRun(t, "namespace", "create", "shop/ns", "--context", "ops")
	mustRun(t, "namespace", "set", "shop/ns", "--cold-to", "s3://abc", "--context", "ops")
	mustRun(t, "context", "delete", "ops")
	mustRefuse(t, exitFailed, "no context ops", "status", "--context", "ops")

	token := mustRun(t, "token", "create", "app", "--private-key", private, "--valid", "0")
	cert, key := keys.Issue("app")
	for name, login := range map[string][]string{"token": {"--token", token}, "basic": {"--basic", "app:pw"}, "cert": {"--tls-cert", cert, "--tls-key", key}} {
		as := func(args ...string) []string { return slices.Concat(args, at, login) }
		topic := "shop/ns/" + name
		invoke(t, strings.NewReader("hello\n"), as("produce", topic)...).exits(t, exitDone)
		require.Equal(t, "hello\n", mustRun(t, as("consume", topic, "--from", "earliest", "--count", "1")...))
		mustRun(t, as("perf", "produce", topic+"-load", "--count", "10")...)
		mustRun(t, as("perf", "consume", topic+"-load", "--count", "10")...)
		mustRefuse(t, exitFailed, `role "app"`, as("consume", "other")...)
		mustRefuse(t, exitFailed, `role "app"`, as("perf", "produce", "other", "--count", "1")...)
		mustRefuse(t, exitFailed, `may not administer tenant "public", or there is no such tenant`, as("namespace", "list", "public")...)
	}

	mustRefuse(t, exitFailed, "Log in with --token", with("consume", "shop/ns/token")...)
	mustRefuse(t, exitFailed, "with --tls-ca", "consume", "shop/ns/token", "--url", url)
	mustRefuse(t, exitUsage, "give only one", with("status", "--token", token, "--basic", "app:pw")...)
	mustRefuse(t, exitUsage, "--token is empty", with("status", "--token", "")...)
	mustRefuse(t, exitUsage, "need an https:// --url", "status", "--url", "http"+strings.TrimPrefix(url, "https"), "--tls-ca", keys.CA)
	t.Setenv(tokenVariable, token)
	mustRun(t, with("namespace", "list", "shop")...)
	mustRun(t, with("namespace", "set", "shop/ns", "--cold-after", "1d")...)
	mustRefuse(t, exitFailed, "only a superuser", with("namespace", "set", "shop/ns", "--cold-to", "s3://other")...)
	mustRefuse(t, exitFailed, "only a superuser", with("topic", "set", "shop/ns/token", "--offload-policies", `{"s3ManagedLedgerOffloadRegion": "other"}`)...)

	// Through Pulsar's API such a choice is kept, and does not act.
	mustRun(t, with("namespace", "create", "shop/own")...)
	tlsConfig := &tls.Config{RootCAs: x509.NewCertPool()}
	ca, err := os.ReadFile(keys.CA)
	require.NoError(t, err)
	require.True(t, tlsConfig.RootCAs.AppendCertsFromPEM(ca))
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/admin/v2/namespaces/shop/own/offloadPolicies", strings.NewReader(`{"s3ManagedLedgerOffloadBucket": "other"}`))
	require.NoError(t, err)
	request.SetBasicAuth("app", "pw")
	response, err := (&http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusNoContent, response.StatusCode)
	require.Contains(t, mustRun(t, with("namespace", "describe", "shop/own")...), "AwaitsSuperuser")
	mustRun(t, with("topic", "create", "shop/own/t")...)
	mustRefuse(t, exitFailed, "no bucket", with("topic", "offload", "shop/own/t")...)
	approve := with("namespace", "set", "shop/own", "--offload-policies", `{"s3ManagedLedgerOffloadBucket": "other"}`)
	mustRefuse(t, exitFailed, "only a superuser", approve...)
	mustRun(t, append(approve, "--token", "file:"+root)...)
	mustRun(t, with("topic", "offload", "shop/own/t")...)

	require.NotContains(t, mustRun(t, "status", "--help"), strings.TrimSpace(token))
}

func TestContradictorySecurityFlags(t *testing.T) {
	keys := authtest.New(t)
	cert, key := keys.Issue("node")
	const free = "127.0.0.1:0"
	for reason, flags := range map[string][]string{
		"need --tls-cert and --tls-key":           {"--tls-listen", free},
		"--tls-cert and --tls-key go together":    {"--tls-listen", free, "--tls-cert", cert},
		"--tls-cert needs --tls-listen":           {"--tls-cert", cert, "--tls-key", key},
		"--tls-client-ca needs --tls-listen":      {"--tls-client-ca", keys.CA},
		"--listen off needs --tls-listen":         {"--listen", "off"},
		"--http-listen off needs --https-listen":  {"--http-listen", "off"},
		"--superusers must name":                  {"--jwt-secret", keys.Secret},
		"private key does not match":              {"--tls-listen", free, "--tls-cert", keys.CA, "--tls-key", key},
		"--tls-listen and --https-listen are bot": {"--tls-listen", "127.0.0.1:1", "--https-listen", "127.0.0.1:1", "--tls-cert", cert, "--tls-key", key},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		mustRefuse(t, exitUsage, reason, append([]string{"standalone", "--data-dir", dir, "--listen", free, "--http-listen", free}, flags...)...)
		require.NoDirExists(t, dir)
	}
}
