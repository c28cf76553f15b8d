package node

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// relayed is the clusters a, of two brokers, b and c, where a's entries reach c
// through b. The namespace public/faults goes from b to c.
type relayed struct{ a, a2, b, c *Node }

const faultsNamespace names.Namespace = "public/faults"

func adminOf(n *Node) *client.Client { return client.New(n.AdminURL()) }

func startRelayed(t *testing.T) relayed {
	cluster := func(name string) *Node { return found(t, name+"-1", func(c *Config) { c.Cluster = name }) }
	r := relayed{a: cluster("a"), b: cluster("b"), c: cluster("c")}
	r.a2 = join(t, r.a, "a-2", func(c *Config) { c.Roles = []netmap.Role{netmap.Broker} })
	for _, other := range []*Node{r.a, r.c} {
		invitation, err := r.b.links.Invite(t.Context(), []names.Namespace{names.DefaultNamespace, faultsNamespace})
		require.NoError(t, err)
		_, err = other.links.Accept(t.Context(), invitation)
		require.NoError(t, err)
	}
	chain := []catalog.Route{{From: "a", To: "b"}, {From: "b", To: "c"}, {From: "a", To: "c", Via: "b"}}
	require.NoError(t, adminOf(r.b).SetRoutes(t.Context(), string(names.DefaultNamespace), chain))
	require.NoError(t, r.b.catalog.CreateNamespace(t.Context(), faultsNamespace, catalog.Policies{}))
	require.NoError(t, adminOf(r.b).SetRoutes(t.Context(), string(faultsNamespace), chain[1:2]))
	eventually(t, func(c *assert.CollectT) {
		for _, n := range []*Node{r.a, r.a2, r.c} {
			policies, _ := n.catalog.Policies(names.DefaultNamespace)
			require.Len(c, policies.Routes, len(chain))
		}
		_, err := r.c.catalog.Policies(faultsNamespace)
		require.NoError(c, err)
	})
	return r
}

func publishNumbers(t *testing.T, through pulsar.Client, name names.Topic, count int) {
	producer, err := through.CreateProducer(pulsar.ProducerOptions{Topic: string(name), DisableBatching: true, SendTimeout: patient})
	require.NoError(t, err)
	defer producer.Close()
	outcomes := make(chan error, count)
	for i := range count {
		producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, i)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { outcomes <- err })
	}
	for range count {
		require.NoError(t, <-outcomes)
	}
}

func verifyAt(t *testing.T, n *Node, ns names.Namespace, o proof.VerifyOptions) (report proof.Report, problems []string) {
	report, err := adminOf(n).Verify(t.Context(), string(ns), o)
	require.NoError(t, err)
	require.Equal(t, len(report.Problems) == 0, report.Verified)
	for _, p := range report.Problems {
		problems = append(problems, fmt.Sprintf("%s>%s %s: %s %d-%d", p.Origin, p.Cluster, strings.TrimPrefix(string(p.Topic), "persistent://"+string(ns)+"/"), p.Kind, p.From, p.End))
	}
	return report, problems
}

func awaitWatermark(t *testing.T, n *Node, ns names.Namespace, at time.Time) (found proof.Watermarks) {
	eventually(t, func(c *assert.CollectT) {
		var err error
		found, err = adminOf(n).Watermarks(t.Context(), proof.WatermarkQuery{Namespace: ns, Wait: at, Timeout: 5 * time.Second})
		require.NoError(c, err)
		require.True(c, *found.Reached, "%+v", found)
	})
	return found
}

func metricsOf(t *testing.T, n *Node) string {
	response, err := http.Get(n.AdminURL() + "/metrics")
	require.NoError(t, err)
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode, "%s", page)
	return string(page)
}

func TestProof(t *testing.T) {
	t.Parallel()
	r := startRelayed(t)
	t.Run("under traffic", r.provesUnderTraffic)
	t.Run("planted faults", r.findsPlantedFaults)
	t.Run("unreachable", r.failsWithoutTheOrigin)
}

func (r relayed) provesUnderTraffic(t *testing.T) {
	ctx, ns, through := t.Context(), names.DefaultNamespace, connect(t, r.a, r.a2)
	for i, owner := range []*Node{r.a, r.a2} {
		name := names.Topic(fmt.Sprint(orders, i))
		publishNumbers(t, through, name, 50)
		if location, err := r.a.broker.Lookup(ctx, name); assert.NoError(t, err) && location.Node != owner.self.Name {
			to, _ := owner.scheduler.Broker(owner.self.Name)
			require.NoError(t, map[*Node]*Node{r.a: r.a2, r.a2: r.a}[owner].broker.Move(ctx, name, to))
		}
	}
	require.NoError(t, r.a.catalog.CreateTopic(ctx, orders+"-unused", 3))
	tr := startTraffic(t, r.a, r.a2)

	published := time.Now()
	awaitWatermark(t, r.c, ns, published)
	for i := range 2 {
		stats, err := adminOf(r.c).Stats(ctx, names.Topic(fmt.Sprint(orders, i)))
		require.NoError(t, err)
		require.EqualValues(t, 50, stats.Entries, "the watermark has passed them")
	}
	for _, n := range []*Node{r.a2, r.b, r.c} {
		report, problems := verifyAt(t, n, ns, proof.VerifyOptions{Wait: patient, Deep: n == r.c})
		require.Empty(t, problems)
		require.Len(t, report.Routes, 3)
		require.Greater(t, report.Routes[1].Entries, uint64(100), "from a to c")
		for _, scan := range report.Scans {
			require.Greater(t, scan.Entries, uint64(100), scan.Cluster)
		}
	}
	count := tr.stop() + 100
	eventually(t, func(c *assert.CollectT) {
		links, err := adminOf(r.a2).LinkStatuses(ctx)
		require.NoError(c, err)
		require.Equal(c, new(uint64(0)), links[0].LagBytes)
		require.GreaterOrEqual(c, links[0].SentEntries, uint64(count), "both brokers count")
	})
	require.Regexp(t, `longhaul_link_watermark_timestamp_seconds{cluster="c",namespace="public/default",origin="a"} [1-9]`, metricsOf(t, r.c))
	require.Contains(t, metricsOf(t, r.b), `longhaul_link_connected{cluster="b",remote_cluster="c"} 1`)
}

func (r relayed) findsPlantedFaults(t *testing.T) {
	ctx, through := t.Context(), connect(t, r.b)
	name := func(local string) names.Topic {
		return names.Topic("persistent://" + string(faultsNamespace) + "/" + local)
	}
	publishNumbers(t, through, name("deleted"), 100)
	before := *awaitWatermark(t, r.c, faultsNamespace, time.Now()).Time
	require.NoError(t, adminOf(r.b).PauseLink(ctx, "c"))
	eventually(t, func(c *assert.CollectT) { require.Equal(c, proof.SlowPaused, r.b.proof.Links(ctx)[1].Slow) })

	// Each of these takes the link's place, and gets it wrong.
	for local, spoil := range map[string]func(topic.Run) []topic.Run{
		"behind": func(run topic.Run) []topic.Run { run.Entries = run.Entries[:60]; return []topic.Run{run} },
		"dropped": func(run topic.Run) []topic.Run {
			run.Entries = slices.Delete(run.Entries, 17, 18)
			return []topic.Run{run}
		},
		"altered": func(run topic.Run) []topic.Run { run.Entries[42] = run.Entries[0]; return []topic.Run{run} },
		"gap": func(run topic.Run) []topic.Run {
			head, tail := run.Cut(10)
			tail = tail.Since(30)
			return []topic.Run{head, {Origin: run.Origin, From: tail.From, Skipped: topic.GapFreed}, tail}
		},
		"rotten": func(run topic.Run) []topic.Run {
			data := slices.Clone(run.Entries[7].Data)
			entry.Payload(data)[0]++
			run.Entries[7].Data = data
			return []topic.Run{run}
		},
	} {
		publishNumbers(t, through, name(local), 100)
		source, err := r.b.broker.Open(ctx, name(local), false)
		require.NoError(t, err)
		runs, err := source.ReadRuns(ctx, 0, 1<<20)
		require.NoError(t, err)
		require.Len(t, runs[0].Entries, 100)
		copied, err := r.c.broker.Open(ctx, name(local), true)
		require.NoError(t, err)
		for _, run := range spoil(runs[0]) {
			stored := make(chan error, 1)
			require.NoError(t, copied.AppendRun(ctx, run, func(err error) { stored <- err }))
			require.NoError(t, <-stored)
		}
	}
	spoilt := time.Now()
	found, err := adminOf(r.c).Watermarks(ctx, proof.WatermarkQuery{Namespace: faultsNamespace, Wait: spoilt, Timeout: 300 * time.Millisecond})
	require.NoError(t, err)
	require.False(t, *found.Reached)
	require.WithinRange(t, *found.Time, before, spoilt)
	eventually(t, func(c *assert.CollectT) {
		found, err := r.c.proof.Watermarks(ctx, proof.WatermarkQuery{Namespace: faultsNamespace})
		require.NoError(c, err)
		require.EqualValues(c, 20, found.GapEntries)
		require.Equal(c, 3, found.Origins[0].TopicsBehind)
	})

	require.NoError(t, r.c.catalog.DeleteTopic(ctx, name("deleted")))
	want := []string{
		"b>c altered: diverged 42-43", "b>c behind: behind 60-100", "b>c deleted: topic-missing 0-100",
		"b>c dropped: diverged 17-18", "b>c gap: gap 10-30",
	}
	_, problems := verifyAt(t, r.b, faultsNamespace, proof.VerifyOptions{})
	require.Equal(t, want, problems)
	_, problems = verifyAt(t, r.c, faultsNamespace, proof.VerifyOptions{Deep: true})
	require.Equal(t, append(want, "b>c rotten: damaged 7-8"), problems)
	found, err = adminOf(r.c).Watermarks(ctx, proof.WatermarkQuery{Namespace: faultsNamespace})
	require.NoError(t, err)
	require.Nil(t, found.Time, "a topic that was here is gone")
}

func (r relayed) failsWithoutTheOrigin(t *testing.T) {
	ns := names.DefaultNamespace
	awaitWatermark(t, r.b, ns, time.Now())
	require.NoError(t, r.a2.Close())
	awaitWatermark(t, r.b, ns, time.Now())
	require.NoError(t, r.a.Close())
	gone := time.Now()
	_, problems := verifyAt(t, r.c, ns, proof.VerifyOptions{})
	require.Equal(t, []string{"a>b : unreachable 0-0", "a>c : unreachable 0-0"}, problems)
	eventually(t, func(c *assert.CollectT) {
		found, err := r.b.proof.Watermarks(t.Context(), proof.WatermarkQuery{Namespace: ns})
		require.NoError(c, err)
		require.True(c, found.Time.Before(gone))
		require.NotEmpty(c, found.Origins[0].Reason)
		l := r.b.proof.Links(t.Context())[0]
		require.Equal(c, proof.SlowUnreachable, l.Slow)
		require.Nil(c, l.LagBytes)
	})
	require.Contains(t, metricsOf(t, r.b), `pulsar_replication_delay_in_seconds{cluster="b",remote_cluster="a"} NaN`)
}
