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
		"goal": {"cost"}, "regions": {"all", "east,west"}, "cold_after": {"never", "0s", "1d"}, "hot_size": {"never", "10GiB"}, "offload_deletion_lag": {"never", "4h"},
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

	mustRefuse(t, exitUsage, "more regions", "namespace", "set", ns, "--regions=default", "--durability=regions=2", at)
	mustRefuse(t, exitFailed, "nowhere to go", "namespace", "set", ns, "--cold-after=1d", at)
	mustRefuse(t, exitFailed, "needs a bucket", "namespace", "set", ns, "--cold-to=default", "--offload-deletion-lag=1h", at)
	mustRun(t, "topic", "create", "old", at)
	mustRefuse(t, exitFailed, "--cold-to s3://", "topic", "offload", "old", at)
	mustRun(t, "namespace", "set", ns, "--goal=cost", "--regions=default", "--cold-after=1d", "--hot-size=10GiB", "--cold-to=s3://abc/d/", at)
	require.Regexp(t, `goal +cost
Policy regions +default
Policy cold-to +s3://abc/d
Policy cold-after +1d
Policy hot-size +10GiB
`, mustRun(t, "namespace", "describe", ns, at))
	require.Contains(t, mustRun(t, "topic", "offload", "old", at), "0 B in S3")
	mustRun(t, "topic", "set", "old", `--offload-policies={"s3ManagedLedgerOffloadBucket": "own", "managedLedgerOffloadMaxThreads": 4}`, at)
	require.Contains(t, mustRun(t, "topic", "describe", "old", at), `"own"} (no effect: managedLedgerOffloadMaxThreads)`)
	mustRefuse(t, exitFailed, "nowhere to go", "namespace", "set", ns, "--cold-to=inherit", at)
	mustRun(t, "namespace", "set", ns, "--goal=inherit", "--regions=inherit", "--cold-after=inherit", "--hot-size=inherit", "--cold-to=inherit", at)
	require.NotRegexp(t, "goal|regions|cold|hot", mustRun(t, "namespace", "describe", ns, at))

	mustRun(t, "tenant", "set", "public", "--admin-roles", "ops,dev", at)
	mustRun(t, "tenant", "set", "public", "--clusters", "standalone", at)
	require.Regexp(t, `Admin roles +ops,dev\nAllowed clusters +standalone\n`, mustRun(t, "tenant", "describe", "public", at))
}
