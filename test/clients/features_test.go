//go:build clients

package clients

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"flag"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

var checksFlag = flag.String("checks", "", "run only the Java and Python checks whose names match this `regexp`")

// checksTimeout bounds all of one language's checks.
const checksTimeout = 5 * time.Minute

// TestFeatures runs the checks against one node with TLS and authentication, and
// in the west of a cluster whose topics are all owned in the east.
func TestFeatures(t *testing.T) {
	keys := newCredentials(t)
	classes := t.TempDir()
	languages := func(t *testing.T, settings map[string]string, afterJava func(*testing.T)) {
		settings["CHECK_ENCRYPTION_KEYS"] = keys.dir
		t.Run("java", func(t *testing.T) {
			t.Parallel()
			runChecks(t, javaChecks(t, classes), settings)
			afterJava(t)
		})
		t.Run("python", func(t *testing.T) {
			t.Parallel()
			runChecks(t, program{python(t), "-B", "testdata/python/checks/main.py"}, settings)
		})
	}

	t.Run("standalone", func(t *testing.T) {
		node := startStandalone(t, keys)
		calls := startRecorder(t, node.AdminURL)
		languages(t, map[string]string{
			"CHECK_SERVICE_URL": node.ServiceURL, "CHECK_HTTP_URL": node.AdminURL, "CHECK_ADMIN_URL": calls.url,
			"CHECK_TLS_URL": node.ServiceURLTLS, "CHECK_HTTPS_URL": node.AdminURLTLS,
			"CHECK_KEYS": keys.dir, "CHECK_ISSUER": keys.issuer, "CHECK_TOKEN": keys.token("secret", "admin", time.Hour),
		}, func(t *testing.T) {
			if *checksFlag == "" {
				t.Run("every route", calls.requireEveryRoute)
			}
		})
	})

	t.Run("shadow", func(t *testing.T) {
		west := demotest.Run(t, demo.Options{Mode: demo.Stretched{}}).Node("west")
		response, err := http.Post(west.AdminURL+"/admin/v2/brokers/configuration/ownerRegions/east", "application/json", nil)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode)
		languages(t, map[string]string{
			"CHECK_SERVICE_URL": west.ServiceURL, "CHECK_HTTP_URL": west.AdminURL, "CHECK_ADMIN_URL": west.AdminURL,
		}, func(*testing.T) {})
	})
}

// javaChecks compiles the checks into a directory, unless they are there.
func javaChecks(t *testing.T, classes string) program {
	libraries := javaLibraries(t)
	if _, err := os.Stat(filepath.Join(classes, "Checks.class")); err != nil {
		sources, err := filepath.Glob("testdata/java/checks/*.java")
		require.NoError(t, err)
		tool(t, "javac", slices.Concat([]string{"-J-XX:TieredStopAtLevel=1", "-proc:none", "-encoding", "UTF-8", "-cp", libraries, "-d", classes}, sources)...)
	}
	return slices.Concat(java, program{"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classes + ":" + libraries, "Checks"})
}

// runChecks reports each check as a subtest.
func runChecks(t *testing.T, p program, settings map[string]string) {
	ctx, cancel := context.WithTimeout(t.Context(), checksTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, p[0], append(p[1:], *checksFlag)...)
	for name, value := range settings {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	var log bytes.Buffer
	cmd.Stderr = &log
	report, err := cmd.Output()
	if err != nil {
		t.Errorf("%v; the end of its log:\n%s", err, tail(log.Bytes()))
	}
	failures := map[string]string{}
	for line := range strings.Lines(string(report)) {
		switch fields := strings.Fields(line); fields[0] {
		case "plan":
			failures[fields[1]] = "it did not end"
		case "pass":
			failures[fields[1]] = ""
		case "fail":
			reason, err := base64.StdEncoding.DecodeString(fields[2])
			require.NoError(t, err)
			failures[fields[1]] = string(reason)
		}
	}
	require.True(t, len(failures) > 0 || *checksFlag != "", "no check ran")
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		t.Run(name, func(t *testing.T) {
			if failures[name] != "" {
				t.Error(failures[name])
			}
		})
	}
}

func tail(log []byte) []byte { return log[max(0, len(log)-8<<10):] }

// readiness is the line that a node prints once it takes clients.
type readiness struct {
	ServiceURL    string `json:"service_url"`
	AdminURL      string `json:"admin_url"`
	ServiceURLTLS string `json:"service_url_tls"`
	AdminURLTLS   string `json:"admin_url_tls"`
}

func startStandalone(t *testing.T, keys *credentials) (node readiness) {
	args := append([]string{"standalone", "--json", "--data-dir", t.TempDir(), "--advertise", "localhost"}, keys.flags()...)
	for _, listener := range []string{"--listen", "--http-listen", "--tls-listen", "--https-listen"} {
		args = append(args, listener, "127.0.0.1:0")
	}
	cmd := exec.CommandContext(t.Context(), demotest.Binary(), args...)
	var log bytes.Buffer
	cmd.Stderr = &log
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		if t.Failed() {
			t.Logf("the end of the node's log:\n%s", tail(log.Bytes()))
		}
	})
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(line, &node))
	return node
}
