package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/proof"
)

// proveLink takes two clusters that copy public/default from east to west.
func proveLink(t *testing.T, east, west string) {
	const ns = "public/default"
	require.Contains(t, mustRun(t, "link", "verify", ns, "--wait=1m", "--deep", west), ns+" is verified")
	require.True(t, *mustDecode[proof.Watermarks](t, "link", "watermark", ns, "--wait=now", "--timeout=1m", west).Reached)
	require.Contains(t, mustRun(t, "link", "watermark", ns, west), "east")
	require.Contains(t, run(t, "link", "watermark", ns, "--wait=2999-01-01T00:00:00Z", "--timeout=10ms", "--json", west).exits(t, exitFailed), `"reached":false`)
	mustRefuse(t, exitFailed, "ask a destination", "link", "watermark", ns, east)
	mustRefuse(t, exitFailed, "is not copied from", "link", "watermark", ns, "--origin=north", "--wait=now", west)
	mustRefuse(t, exitUsage, "need --wait", "link", "watermark", ns, "--timeout=1s", west)
	mustRefuse(t, exitUsage, "with its zone", "link", "watermark", ns, "--wait=2026-03-01", west)
	mustRefuse(t, exitFailed, "no such namespace", "link", "verify", "public/absent", east)

	mustRefuse(t, exitUsage, "not a rate", "link", "limit", "west", "20mbps", east)
	mustRefuse(t, exitFailed, "no such link", "link", "pause", "north", east)
	mustRun(t, "link", "limit", "west", "20mbit", east)
	mustRun(t, "link", "pause", "west", east)
	mustRun(t, "link", "resume", "west", east)
	mustRun(t, "link", "limit", "west", "none", east)
}
