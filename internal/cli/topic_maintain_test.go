package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
)

func TestInspectAndMaintainATopic(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	const topic, first, sub = "t", "t-partition-0", "a/b %41"
	mustRun(t, "topic", "create", topic, "--partitions", "1", at)
	mustRun(t, "topic", "grow", topic, "--partitions", "2", at)
	mustRun(t, "subscription", "create", topic, sub, at)
	for _, lines := range []string{"one\n", "two\x1b[2J\nthree\n"} {
		mustProduce(t, at, topic, lines)
	}
	backlog := func() (payloads []string) {
		for _, m := range mustDecode[[]client.Message](t, "topic", "peek", topic, "-s", sub, at) {
			payloads = append(payloads, string(m.Payload))
		}
		return payloads
	}
	all := []string{"one", "two\x1b[2J", "three"}
	require.Equal(t, all, backlog())
	require.Contains(t, mustRun(t, "topic", "peek", topic, at), `"two\x1b[2J"`)
	require.EqualValues(t, 3, mustDecode[client.TopicStats](t, "topic", "stats", topic, at).MessagesIn)
	require.Regexp(t, `Backlog .* old, for a/b %41`, mustRun(t, "topic", "stats", topic, at))

	mustRefuse(t, exitFailed, first, "subscription", "skip", topic, sub, at)
	mustRun(t, "subscription", "skip", first, sub, at)
	require.Equal(t, all[1:], backlog())
	mustRun(t, "subscription", "clear", topic, sub, at)
	require.Empty(t, backlog())
	mustRun(t, "subscription", "reset", first, sub, "--to", mustDecode[[]client.Message](t, "topic", "peek", topic, at)[1].ID, at)
	require.Equal(t, all[1:], backlog())
	mustRun(t, "subscription", "reset", topic, sub, "--to", "earliest", at)
	mustRun(t, "subscription", "expire", topic, sub, "--older-than", "1d", at)
	mustRun(t, "topic", "unload", topic, at)
	mustRun(t, "topic", "trim", topic, at)
	require.Equal(t, all, backlog())
	mustRun(t, "subscription", "expire", topic, sub, "--older-than", "0s", at)
	require.Empty(t, backlog())
	mustRefuse(t, exitUsage, "--to", "subscription", "reset", topic, sub, at)
	mustRefuse(t, exitUsage, "--older-than", "subscription", "expire", topic, sub, at)

	mustRun(t, "topic", "compact", topic, at)
	mustRun(t, "topic", "set", topic, "--retention", "30d", at)
	require.Regexp(t, `Policy retention +30d`, mustRun(t, "topic", "describe", first, at))
	require.JSONEq(t, `{"truncated":"persistent://public/default/t"}`, mustRun(t, "topic", "truncate", topic, "--json", at))
	require.Equal(t, "No messages.\n", mustRun(t, "topic", "peek", topic, at))
	mustRun(t, "topic", "terminate", topic, at)
}
