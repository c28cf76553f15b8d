package cli

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// echoNode answers any call with a list of its name and the caller's credentials.
func echoNode(t *testing.T, name string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `[%q]`, name+":"+r.Header.Get("Authorization"))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func useEmptyHome(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", dir)
}

func TestWhichNodeGetsWhichCredentials(t *testing.T) {
	useEmptyHome(t)
	east, west := echoNode(t, "east"), echoNode(t, "west")
	reaches := func(want string, flags ...string) {
		t.Helper()
		require.Equal(t, want+"\n", mustRun(t, append([]string{"tenant", "list"}, flags...)...))
	}
	mustRun(t, "context", "create", "east", "--url", east, "--token", "hush")
	mustRefuse(t, exitFailed, "no context west", "context", "use", "west")
	mustRun(t, "context", "use", "east")
	require.Equal(t, []string{"east"}, completions(t, "status", "--context", ""))
	require.Regexp(t, `east \(current\)\nURL +`+east+`\nLogin +saved token\n`, mustRun(t, "context", "describe"))
	require.NotContains(t, mustRun(t, "context", "describe", "--json"), "hush")
	reaches("east:Bearer hush")
	reaches("west:", "--url", west)

	deletion := run(t, "tenant", "delete", "acme")
	deletion.exits(t, exitDone)
	require.Equal(t, "Changing context east ("+east+"): tenant delete acme\n", deletion.stderr.String())

	t.Setenv(urlVariable, west+"\r")
	reaches("west:")
	reaches("east:Bearer hush", "--context", "east")
	t.Setenv(contextVariable, "east")
	mustRefuse(t, exitUsage, "both name a node", "tenant", "list")
	t.Setenv("LONGHAUL_ULR", west)
	mustRefuse(t, exitUsage, `unknown variable LONGHAUL_ULR; did you mean "LONGHAUL_URL"`, "tenant", "list", "--url", west)

	t.Setenv(contextVariable, "")
	mustRun(t, "context", "delete", "east")
	mustRefuse(t, exitFailed, "no context is in use", "context", "describe")
}

func TestContextsAsPeopleSaveThem(t *testing.T) {
	useEmptyHome(t)
	mustRun(t, "context", "create", "c")
	path, err := contextPath("c")
	require.NoError(t, err)
	load := func(text string) (target, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return loadContext("c")
	}
	const edited = "{\r\n\t\"version\": 1,\r\n\t\"URL\": \"http://east\"\r\n}\r\n"
	for _, text := range []string{edited, "\ufeff" + edited, utf16(edited)} {
		saved, err := load(text)
		require.NoError(t, err)
		require.Equal(t, target{URL: "http://east"}, saved)
	}
	for text, reason := range map[string]string{
		"{\"version\": 1,\n\"url\": 'a'}":         "line 2 is not valid JSON",
		`{"version": 1, "url": "a", "tokn": "b"}`: `unknown field "tokn"`,
		`{"version": "1", "url": "a"}`:            `field "version" has the wrong type`,
		`{"version": 2, "url": "a"}`:              "not a context of version 1",
		`{"version": 1}`:                          `"url" is missing`,
		"":                                        "not valid JSON",
	} {
		_, err := load(text)
		require.ErrorContains(t, err, reason)
	}
}

func TestOnlyANodesOwnRedirectIsFollowed(t *testing.T) {
	t.Parallel()
	member := echoNode(t, "member")
	var body atomic.Value
	redirecting := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", member+r.URL.Path)
		w.WriteHeader(http.StatusTemporaryRedirect)
		fmt.Fprint(w, body.Load())
	})
	plain, secure := httptest.NewServer(redirecting), httptest.NewTLSServer(redirecting)
	defer plain.Close()
	defer secure.Close()
	naming := func(url string) { body.Store(fmt.Sprintf(`{"reason": "not here", "admin_url": %q}`, url)) }

	naming(member)
	require.Equal(t, "member:Bearer hush\n", mustRun(t, "tenant", "list", "--url", plain.URL, "--token", "hush"))
	authority := writeSettings(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	mustRefuse(t, exitFailed, "not here", "tenant", "list", "--url", secure.URL, "--tls-ca", authority, "--token", "hush")
	naming(plain.URL)
	mustRefuse(t, exitFailed, "not here", "tenant", "list", "--url", plain.URL)
	body.Store("a proxy's page")
	mustRefuse(t, exitFailed, "307", "tenant", "list", "--url", plain.URL, "--token", "hush")
}
