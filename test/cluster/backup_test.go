//go:build operate || etcd

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
)

// runbook returns the arguments of the command in docs/disaster-recovery.md that starts
// so, with some of its words replaced.
func runbook(t *testing.T, start string, replacements ...string) (args []string) {
	page, err := os.ReadFile("../../docs/disaster-recovery.md")
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(page), "\nlonghaul "+start)
	require.True(t, found, start)
	rest, _, _ = strings.Cut(rest, "\n")
	for word := range strings.FieldsSeq(start + rest) {
		args = append(args, strings.NewReplacer(replacements...).Replace(word))
	}
	return args
}

// beside runs a command as on a node's machine, which reaches the others through the demo's network.
func beside(t *testing.T, d *demo.Demo, n *demo.Node, args ...string) (string, error) {
	cmd := command(patiently(t), args...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.Contains(strings.ToUpper(v), "_PROXY=") })
	cmd.Env = append(cmd.Env, "HTTPS_PROXY="+d.Network().ProxyURL(n.Region))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func backUp(t *testing.T, at *demo.Node) (file string) {
	file = filepath.Join(t.TempDir(), "backup")
	longhaul(t, at, runbook(t, "backup", "shop.backup", file)...)
	return file
}

func restoreFrom(t *testing.T, d *demo.Demo, file string, on *demo.Node) {
	output, err := beside(t, d, on, runbook(t, "restore shop.backup", "shop.backup", file, "/var/lib/longhaul", on.DataDir)...)
	require.NoError(t, err, output)
}

// acked has, by topic, the messages that were acknowledged.
type acked map[string][]string

func (a acked) publish(t *testing.T, at *demo.Node, topic string, count int) {
	t.Helper()
	from := len(a[topic])
	for i := range count {
		a[topic] = append(a[topic], fmt.Sprintf("%d-%s", from+i, strings.Repeat("x", 1000)))
	}
	cmd := command(patiently(t), "produce", topic, "--url", at.AdminURL)
	cmd.Stdin = strings.NewReader(strings.Join(a[topic][from:], "\n"))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// goOn adds to each topic, and then requires it to hold just what was acknowledged.
func (a acked) goOn(t *testing.T, at *demo.Node) {
	t.Helper()
	for topic := range a {
		a.publish(t, at, topic, 3)
		requireLog(t, at, topic, a[topic]...)
	}
}

// startAll starts nodes in the background, and returns the way to wait for them.
func startAll(t *testing.T, d *demo.Demo, nodes ...string) (wait func()) {
	done := make(chan error, len(nodes))
	for _, name := range nodes {
		go func() { done <- d.Start(t.Context(), name) }()
	}
	return func() {
		t.Helper()
		for range nodes {
			require.NoError(t, <-done)
		}
	}
}
