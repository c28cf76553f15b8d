//go:build operate

package monitoring

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
)

const (
	rulesFile     = "../../deploy/prometheus/alerts.yml"
	exampleFile   = "../../deploy/prometheus/prometheus.yml"
	dashboardFile = "../../deploy/grafana/longhaul.json"
)

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 90*time.Second, 200*time.Millisecond)
}

func read(t require.TestingT, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func get(t require.TestingT, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode, "%s: %s", url, body)
	return string(body)
}

// prometheus is the URL of a running server.
type prometheus string

// startPrometheus uses the rules as they are shipped, except that they wait a second.
func startPrometheus(t *testing.T, nodes []*demo.Node) (p prometheus) {
	dir := t.TempDir()
	var targets []string
	for _, n := range nodes {
		targets = append(targets, fmt.Sprintf("%q", strings.TrimPrefix(n.AdminURL, "http://")))
	}
	config := strings.NewReplacer(`"127.0.0.1:8080"`, strings.Join(targets, ", "), "15s", "1s").Replace(read(t, exampleFile))
	rules := regexp.MustCompile(`for: \d+m`).ReplaceAllString(read(t, rulesFile), "for: 1s")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "alerts.yml"), []byte(rules), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	cmd.Dir, cmd.Stderr = dir, log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		require.NoError(t, log.Close())
	})
	eventually(t, func(c *assert.CollectT) {
		address := regexp.MustCompile(`msg="Listening on".* address=(\S+)`).FindStringSubmatch(read(c, log.Name()))
		require.NotNil(c, address, read(c, log.Name()))
		p = prometheus("http://" + address[1])
	})
	return p
}

func (p prometheus) call(t require.TestingT, path string, data any) {
	require.NoError(t, json.Unmarshal([]byte(get(t, string(p)+"/api/v1/"+path)), &struct{ Data any }{data}))
}

// count is how many series an expression gives now.
func (p prometheus) count(t require.TestingT, expression string) int {
	var data struct{ Result []any }
	p.call(t, "query?query="+url.QueryEscape(expression), &data)
	return len(data.Result)
}

func (p prometheus) await(t *testing.T, series int, expression string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) { require.Equal(c, series, p.count(c, expression), expression) })
}
