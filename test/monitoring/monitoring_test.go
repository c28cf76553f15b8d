//go:build operate

package monitoring

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m) }

func longhaul(t *testing.T, at *demo.Node, input string, args ...string) {
	cmd := exec.CommandContext(t.Context(), demotest.Binary(), append(args, "--url", at.AdminURL)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", args, output)
}

func TestPromtoolAcceptsTheFiles(t *testing.T) {
	t.Parallel()
	for kind, file := range map[string]string{"rules": rulesFile, "config": exampleFile} {
		output, err := exec.Command("promtool", "check", kind, file).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
}

// logged is the messages in a node's log about one code, or else all its warnings and errors.
func logged(t require.TestingT, n *demo.Node, only string) (all []string) {
	for line := range strings.Lines(read(t, n.LogFile)) {
		var entry struct{ Level, Msg, Code string }
		require.NoError(t, json.Unmarshal([]byte(line), &entry), line)
		if only == "" && entry.Level != "INFO" || only != "" && entry.Code == only {
			all = append(all, entry.Msg+" "+entry.Code)
		}
	}
	return all
}

func TestMonitoring(t *testing.T) {
	t.Parallel()
	flags := []string{"--log-format", "json"}
	linked := demotest.Run(t, demo.Options{Mode: demo.Linked{}, Regions: []string{"east", "west"}, NodeFlags: flags})
	stretched := demotest.Run(t, demo.Options{Mode: demo.Stretched{}, NodeFlags: flags})
	nodes := slices.Concat(linked.Nodes(), stretched.Nodes())
	p := startPrometheus(t, nodes)
	for _, d := range []*demo.Demo{linked, stretched} {
		longhaul(t, d.Node("east"), strings.Repeat("hello\n", 100), "produce", "orders")
		longhaul(t, d.Node("west"), "", "consume", "orders", "--subscription", `"odd" \ name`, "--from", "earliest", "--count", "10")
	}
	longhaul(t, stretched.Node("east"), "", "topic", "move", "orders", "--to", stretched.Node("central").Name)
	longhaul(t, stretched.Node("east"), "", "topic", "move", "orders", "--to", stretched.Node("east").Name)
	p.await(t, len(nodes), "longhaul_ready == 1")
	p.await(t, 3, "sum by (cluster) (pulsar_in_messages_total) == 100")

	t.Run("promtool accepts the exposition", func(t *testing.T) {
		for _, n := range []*demo.Node{linked.Node("west"), stretched.Node("east")} {
			for _, path := range []string{"/metrics", "/metrics?topics="} {
				cmd := exec.Command("promtool", "check", "metrics")
				cmd.Stdin = strings.NewReader(get(t, n.AdminURL+path))
				output, err := cmd.CombinedOutput()
				require.True(t, err == nil || len(output) > 0, err)
				for line := range strings.Lines(string(output)) {
					require.Regexp(t, `^pulsar_\w+_count .* "_count" suffix`, line, "only Pulsar's own names may break a convention")
				}
			}
		}
	})

	t.Run("an alert fires for a cut and clears", func(t *testing.T) {
		const down, cut = `ALERTS{alertname="LonghaulCritical",alertstate="firing",code="link-down"}`, `ALERTS{alertstate="firing",code="path-cut"}`
		p.await(t, 0, down+" or "+cut)
		require.NoError(t, linked.Cut("east", "west"))
		require.NoError(t, stretched.Cut("central", "west"))
		p.await(t, 2, down)
		p.await(t, 1, cut)
		p.await(t, 3, `longhaul_condition_since_timestamp_seconds{code="path-cut",subject="central and west"}`)
		for _, n := range nodes {
			require.Equal(t, "ok", get(t, n.AdminURL+admin.ReadyPath))
		}
		// Now every metric has a series.
		checkExpressions(t, p)
		require.NoError(t, linked.Heal("east", "west"))
		require.NoError(t, stretched.Heal("central", "west"))
		p.await(t, 0, down+" or "+cut)
		eventually(t, func(c *assert.CollectT) {
			require.Equal(c, []string{"condition started link-down", "condition ended link-down"}, logged(c, linked.Node("east"), "link-down"))
		})
		require.Zero(t, p.count(t, `resets(pulsar_in_messages_total[10m]) > 0`))
		for _, n := range nodes {
			for _, line := range logged(t, n, "") {
				require.Contains(t, line, "condition started", "%s warns of something else", n.Name)
			}
		}
	})
}

var metricName = regexp.MustCompile(`\b(?:longhaul|pulsar|etcd|process|go)_\w+`)

// checkExpressions evaluates the rules and the dashboard, and looks for each metric
// that they name. Every query of the dashboard must draw something.
func checkExpressions(t *testing.T, p prometheus) {
	var rules struct {
		Groups []struct {
			Rules []struct{ Name, Health, LastError string }
		}
	}
	p.call(t, "rules", &rules)
	require.Len(t, rules.Groups[0].Rules, strings.Count(read(t, rulesFile), "- alert:"))
	for _, rule := range rules.Groups[0].Rules {
		require.Equal(t, "ok", rule.Health, "%s: %s", rule.Name, rule.LastError)
	}
	eventually(t, func(c *assert.CollectT) {
		var known []string
		p.call(c, "label/__name__/values", &known)
		require.Subset(c, known, metricName.FindAllString(read(c, rulesFile)+read(c, dashboardFile), -1))
	})

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	variables := strings.NewReplacer(`="$cluster"`, `=~".+"`, "$namespace", ".*", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			eventually(t, func(c *assert.CollectT) { require.NotZero(c, p.count(c, variables.Replace(target.Expr)), panel.Title) })
		}
	}
}
