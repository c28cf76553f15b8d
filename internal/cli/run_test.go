package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

// patient is how long a test waits for something that should happen at once.
const patient = 60 * time.Second

type capture struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

func (c *capture) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(c.String(), text) }, patient, 5*time.Millisecond, "no %q in %q", text, c)
}

// invocation is a command line that runs in this process.
type invocation struct {
	stdout, stderr capture
	interrupt      context.CancelFunc
	ended          chan struct{}
	code           int
}

func invoke(t *testing.T, stdin io.Reader, args ...string) *invocation {
	ctx, cancel := context.WithTimeout(context.Background(), patient)
	c := &invocation{interrupt: cancel, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		c.code = Run(ctx, args, stdin, &c.stdout, &c.stderr)
	}()
	t.Cleanup(func() {
		cancel()
		<-c.ended
	})
	return c
}

// exits waits for an exit code, and returns the standard output.
func (c *invocation) exits(t *testing.T, code int) string {
	t.Helper()
	<-c.ended
	require.Equal(t, code, c.code, c.stderr.String())
	return c.stdout.String()
}

func run(t *testing.T, args ...string) *invocation { return invoke(t, strings.NewReader(""), args...) }

func mustRun(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, args...).exits(t, exitDone)
}

func mustRefuse(t *testing.T, code int, reason string, args ...string) {
	t.Helper()
	c := run(t, args...)
	c.exits(t, code)
	require.Contains(t, c.stderr.String(), reason)
}

func mustDecode[T any](t *testing.T, args ...string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(mustRun(t, append(args, "--json")...)), &value))
	return value
}

// startNode starts a node and returns the flag that names it.
func startNode(t *testing.T) string { return "--url=" + nodetest.Start(t).AdminURL() }

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		help := mustRun(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		require.Contains(t, help, "Examples:", cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRootCommand())
}

func TestWrongUsage(t *testing.T) {
	for line, reason := range map[string]string{
		"stauts":                                        `did you mean "status"`,
		"topic rm t":                                    `did you mean "delete"`,
		"help topic lsit":                               `did you mean "list"`,
		"status --jsn":                                  `did you mean "--json"`,
		"completion csh":                                "want one of bash",
		"token list":                                    "namespace revoke",
		"context use":                                   "either CONTEXT or --none",
		"node token --valid 1h2d":                       "such as 90s, 12h or 7d",
		"topic frobnicate":                              `unknown command "frobnicate"`,
		"status --colour":                               "unknown flag: --colour",
		"status now":                                    `unexpected argument "now"`,
		"status --url pulsar://localhost:6650":          "not an admin URL",
		"produce":                                       "TOPIC is missing",
		"produce a/b":                                   "tenant/namespace/topic",
		"produce t --timeout 0s":                        "--timeout",
		"consume t --count 0":                           "--count",
		"consume t --from 01/02/2026":                   "want earliest, latest",
		"consume t --from 2026-01-02T10:00:00":          "with its zone",
		"consume t --subscription=":                     "subscription name is empty",
		"subscription delete t":                         "SUBSCRIPTION is missing",
		"topic create t --partitions -1":                "--partitions",
		"namespace set a/b":                             "--replicate",
		"namespace set a/b --replicate east":            "names one cluster",
		"namespace set a/b --replicate a,b>c":           "mixes",
		"namespace set a/b --replicate a>b>a":           "is a loop",
		"namespace set a/b --replicate a>b --from soon": "--from",
		"namespace set a/b --durability two":            "must be default, local or regions=N",
		"topic create t --shadow-of a/b":                "--shadow-of",
		"topic create t --shadow-of s --partitions 2":   "partitions shadow-of",
		"standalone --client-ranges 10.1.0.0=east":      "must look like 10.1.0.0/16=east",
		"standalone --client-ranges 10.1.0.0/16=a,10.1.2.0/16=b": "in both a and b",
		"topic move t":                         "--to NODE is missing",
		"demo cutt":                            `did you mean "cut"`,
		"demo --mode meshed":                   "stretched or linked",
		"demo heal --mode linked --data-dir d": "give only one",
		"node lst":                             `did you mean "list"`,
		"node --roles broker,cook":             `unknown role "cook"`,
		"node --roles=":                        "--roles is empty",
		"node --init --join x":                 "give only one",
		"node token --valid 0s":                "--valid",
		"node drain":                           "NODE is missing",
		"node drain a --cancel --no-wait":      "cancel no-wait",
		"region remove a --lose-data":          "goes with --force",
		"standalone --memory lots":             "want a size",
	} {
		mustRefuse(t, exitUsage, reason, strings.Fields(line)...)
	}
}

func TestEveryRemoteCommandTakesJSON(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		require.True(t, cmd.Flag("context") == nil || cmd.Flag("json") != nil, cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRootCommand())
	require.Equal(t, mustRun(t, "version", "--json"), mustRun(t, "--json", "version"))
}

func TestVersion(t *testing.T) {
	require.Equal(t, "longhaul version "+node.Version+"\n", mustRun(t, "--version"))
	require.Regexp(t, `^longhaul version \S+\nCommit .+\nGo +go1.+\nPlatform +\w+/\w+\n$`, mustRun(t, "version"))
}

func TestPrintable(t *testing.T) {
	require.Equal(t, `größe 東 'a' \x1b[2J\r\n\t\u009b\u202e`, printable("größe 東 'a' \x1b[2J\r\n\t\u009b\u202e"))
	require.Equal(t, "\ufffd", printable("\x9b"))
}
