package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

func TestPoliciesReadAsTheyAreWritten(t *testing.T) {
	for name, texts := range map[string][]string{
		"retention": {"7d", "20GiB", "90m,512MiB", "forever", "none"}, "ttl": {"0s", "90s", "36h"}, "size_quota": {"10GiB,evict"},
		"age_quota": {"1h,hold"}, "inactive": {"off", "1h", "1d,caught-up"}, "publish_rate": {"0", "1000", "10MiB", "5,10MiB"},
		"auto_create_topics": {"on", "off", "4"}, "schema_compatibility": {"full-transitive"}, "max_message_size": {"64KiB"},
	} {
		for _, text := range texts {
			value, err := notations[name].parse(text)
			require.NoError(t, err, text)
			require.Equal(t, text, formatPolicy(name, value))
		}
	}
	for name := range notations {
		f, ok := policy.FieldNamed(name)
		require.True(t, ok, name)
		require.NotEmpty(t, formatPolicy(name, f.Applied()))
	}
}

func TestPoliciesAndGrants(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	const ns = "public/default"
	for flag, reason := range map[string]string{
		"--retention=90s": "multiple of 1m", "--retention=": "want a size", "--retention=7d,soon": "want a size", "--retention=7": "want a time",
		"--ttl=-1h": "want a time", "--ttl=99999d": "68 years", "--size-quota=1GB,drop": "hold, fail or evict", "--max-topics=-1": "0 or more",
		"--publish-rate=fast": "want messages", "--deduplication=yes": "on or off", "--schema-compatibility=loose": "must be one of",
	} {
		mustRefuse(t, exitUsage, reason, "namespace", "set", ns, flag, at)
	}
	mustRun(t, "namespace", "set", ns, "--retention", "30d", "--ttl", "1h", "--deduplication", "on", at)
	mustRun(t, "namespace", "set", ns, "--ttl", "inherit", at)
	mustRun(t, "namespace", "grant", ns, "billing", "produce,consume", at)
	require.Regexp(t, `Policy retention +30d\nPolicy deduplication +on\nRole billing +produce,consume\n$`, mustRun(t, "namespace", "describe", ns, at))
	mustRefuse(t, exitFailed, "has no grant", "namespace", "revoke", ns, "biling", at)
	mustRun(t, "namespace", "revoke", ns, "billing", at)
	require.NotContains(t, mustRun(t, "namespace", "describe", ns, at), "billing")

	mustRun(t, "tenant", "set", "public", "--admin-roles", "ops,dev", at)
	mustRun(t, "tenant", "set", "public", "--clusters", "standalone", at)
	require.Regexp(t, `Admin roles +ops,dev\nAllowed clusters +standalone\n`, mustRun(t, "tenant", "describe", "public", at))
}
