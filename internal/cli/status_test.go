package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/audit"
)

func TestStatusWaitsAndWatchesAndAuditTellsWhy(t *testing.T) {
	t.Parallel()
	url := startNode(t)
	mustRun(t, "map", "pause", url)
	mustRefuse(t, exitFailed, "longhaul:", "status", "--wait", "100ms", url)
	waiting, watching := run(t, "status", "--wait", "2m", url), run(t, "status", "--watch", url)
	waiting.stderr.await(t, "scheduler-paused")
	watching.stdout.await(t, "scheduler-paused")
	mustRun(t, "map", "resume", url)
	require.Contains(t, waiting.exits(t, exitDone), "All is well")
	watching.stdout.await(t, "All is well")
	watching.interrupt()
	watching.exits(t, exitDone)

	require.Regexp(t, `done +POST /longhaul/v1/map/pause\n.*done +POST /longhaul/v1/map/resume\n$`, mustRun(t, "audit", "--since", "1d", url))
	require.True(t, mustDecode[audit.Page](t, "audit", "--limit", "1", url).More)
	require.Empty(t, mustDecode[audit.Page](t, "audit", "--until", "1h", url).Records)
	mustRefuse(t, exitUsage, "an age such as", "audit", "--since", "yesterday", url)
	mustRefuse(t, exitUsage, "text or json", "standalone", "--log-format", "xml", "--data-dir", t.TempDir())
}
