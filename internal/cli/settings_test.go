package cli

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/node"
)

func writeSettings(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "node.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func parseSettings(t *testing.T, args ...string) (node.Config, error) {
	var s nodeSettings
	cmd := &cobra.Command{}
	s.addFlags(cmd)
	require.NoError(t, cmd.ParseFlags(args))
	err := cmd.PreRunE(cmd, nil)
	return s.config, err
}

func TestFlagsWinOverVariablesOverTheFile(t *testing.T) {
	t.Setenv("LONGHAUL_CONFIG", writeSettings(t, "cluster: file\nregion: file\ndata-dir: file\nmemory: 1GiB\ninsecure: true\n"))
	t.Setenv("LONGHAUL_CLUSTER", "variable")
	t.Setenv("LONGHAUL_DATA_DIR", "variable")
	t.Setenv("LONGHAUL_REGION", "")
	t.Setenv("LONGHAUL_URL", "http://127.0.0.1:1")
	c, err := parseSettings(t, "--cluster", "flag")
	require.NoError(t, err)
	require.Equal(t, []any{"flag", "variable", "file", int64(1 << 30), true}, []any{c.Cluster, c.DataDir, c.Region, c.Memory, c.Insecure})
}

func TestSettingsFilesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"cluster: 1.10\nregion: 007",
		"\ufeffcluster: 1.10\r\n\r\nregion: 007\r\n",
		"# east\n---\ncluster: '1.10'  \n---\nregion: 007 # ours\n---\n",
		`{"cluster": "1.10", "region": "007"}`,
		utf16("cluster: 1.10\r\nregion: 007\r\n"),
		"cluster:\t1.10\t\nregion: |\n  007\n",
	} {
		c, err := parseSettings(t, "--config", writeSettings(t, text))
		require.NoError(t, err, text)
		require.Equal(t, []string{"1.10", "007"}, []string{c.Cluster, c.Region}, text)
	}
}

func TestValuesMeanWhatTheyWouldInAShell(t *testing.T) {
	t.Setenv("HOME", "/home/ann")
	t.Setenv("LONGHAUL_CLUSTER", "east\r")
	t.Setenv("KUBERNETES_SERVICE_HOST", "kubernetes")
	for _, name := range []string{"SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT", "EAST_PORT_6650_TCP_ADDR"} {
		t.Setenv(envPrefix+name, "x")
	}
	c, err := parseSettings(t, "--config", writeSettings(t, "data-dir: ~/data\nsuperusers: admin, ops\ninsecure: Yes\nlisten: off"))
	require.NoError(t, err)
	require.Equal(t, []any{"east", "/home/ann/data", []string{"admin", "ops"}, true, node.Off}, []any{c.Cluster, c.DataDir, c.Auth.Superusers, c.Insecure, c.Listen})
}

func TestListsInSettingsFiles(t *testing.T) {
	for _, text := range []string{
		"roles: [broker, store]\netcd: [http://a:1, http://b:1]",
		"roles:\n  - broker\n  - store\netcd:\n- http://a:1\n- http://b:1",
		"roles: broker,store\netcd: http://a:1,http://b:1",
	} {
		cmd := newNodeCommand()
		require.NoError(t, cmd.ParseFlags([]string{"--config", writeSettings(t, text)}))
		require.NoError(t, cmd.PreRunE(cmd, nil))
		require.Equal(t, "[broker,store]", cmd.Flag("roles").Value.String(), text)
		require.Equal(t, "[http://a:1,http://b:1]", cmd.Flag("etcd").Value.String(), text)
	}
	mustRefuse(t, exitUsage, "--roles is empty", "node", "--config", writeSettings(t, "roles: []"))
}

func TestBadSettingsAreNamed(t *testing.T) {
	for text, reason := range map[string]string{
		"\nclustre: a":                 `node.yaml:2: unknown setting "clustre"`,
		"data_dir: a":                  `did you mean "data-dir"`,
		"node.cluster: a":              `unknown setting "node.cluster"`,
		"cluster: a\n---\ncluster: b":  `node.yaml:3: "cluster" is already set`,
		"cluster:":                     `"cluster" needs one value`,
		"listen:\n  port: 1":           `"listen" needs one value`,
		"memory: much":                 `node.yaml:1: invalid argument "much" for "--memory"`,
		"config: other.yaml":           "cannot name another",
		"data-dir:x":                   `node.yaml:1: a space is missing after "data-dir:"`,
		"cluster: a\r\ndata-dir:x\r\n": `node.yaml:2: a space is missing`,
		"\ufeffdata-dir:x\ncluster: a": `node.yaml:1: a space is missing`,
		"cluster: [a, b]":              `"cluster" needs one value, not a list`,
		"client-ranges: [[a]]":         `each item of "client-ranges"`,
		"cluster=a":                    "node.yaml:1: want lines such as",
		"just words":                   "node.yaml:1: want lines such as",
		"Clustre: a":                   `did you mean "cluster"`,
		"roles:\n\t- broker":           "node.yaml:2: the line is indented with a tab",
		"cluster:\u00a0a":              "node.yaml:1: the line has a no-break space",
		"data-dir: “a”":                "curly quotes",
		"data-dir: |\n  a\n  b":        "several lines",
		"# caf\xe9\ncluster: a":        "node.yaml:1: the line is not UTF-8",
		"c\x00l\x00":                   "as UTF-16 does",
		`data-dir: "C:\data"`:          "single ones",
		"listen: [::1]:6650":           "put the value of listen in quotes",
		"memory: 1,5GB":                "without a comma",
		utf16("\r\ndata-dir:x\r\n"):    "node.yaml:2: a space is missing",
		"cluster: 'a":                  "node.yaml: yaml:",
	} {
		_, err := parseSettings(t, "--config", writeSettings(t, text))
		require.ErrorContains(t, err, reason)
	}
	t.Setenv("LONGHAUL_DATADIR", "x")
	mustRefuse(t, exitUsage, `LONGHAUL_DATADIR: unknown setting "datadir"; did you mean "LONGHAUL_DATA_DIR"`, standaloneArgs(t)...)
}

func standaloneArgs(t *testing.T, more ...string) []string {
	return append([]string{"standalone", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}, more...)
}

func TestStandalone(t *testing.T) {
	server := run(t, standaloneArgs(t, "--json", "--config", writeSettings(t, "cluster: east"))...)
	server.stdout.await(t, "\n")
	var ready readiness
	require.NoError(t, json.Unmarshal([]byte(server.stdout.String()), &ready))

	status := mustDecode[client.Status](t, "status", "--url", ready.AdminURL)
	require.Equal(t, "east", status.Cluster)
	require.Equal(t, ready.ServiceURL, status.Node.ServiceURL)
	t.Setenv("LONGHAUL_URL", ready.AdminURL)
	require.Contains(t, mustRun(t, "status"), "All is well.")

	server.interrupt()
	server.exits(t, exitDone)
	mustRefuse(t, exitFailed, "Nothing is listening at "+ready.AdminURL, "status")
}

func TestStandaloneRefusals(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer busy.Close()
	address := busy.Addr().String()
	mustRefuse(t, exitFailed, address, standaloneArgs(t, "--listen", address)...)
	mustRefuse(t, exitUsage, "--http-listen", standaloneArgs(t, "--listen", address, "--http-listen", address)...)
	mustRefuse(t, exitUsage, "cluster", standaloneArgs(t, "--cluster", "a b")...)
	mustRefuse(t, exitUsage, "--listen", standaloneArgs(t, "--listen", "6650")...)
}
