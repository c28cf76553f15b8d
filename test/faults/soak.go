package faults

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/test/faults/check"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
	"github.com/longhaul-mq/longhaul/test/seaweed"
)

// soakSettings make caches and data files small, so that they are full, and turn over,
// long before the part of the run that is judged.
const soakSettings = "memory: 64MiB\nmax-disk: 256MiB\n"

var soakTopics = []workload.Topic{
	{Name: "keyed", Compacted: true},
	{Name: "results", Partitions: 2, Batched: true},
	{Name: "requests", Feeds: "results"},
}

// survivors are neither killed nor restarted after the first quarter of a soak, so that
// what they leak adds up. There is one in each cluster, and the first runs the scheduler.
var survivors = []string{"central-1", "far-1"}

// Soak is Run with every feature at once, on the topology Everything. It needs weed on
// PATH. If it is Thorough it also finds what has grown, and requires every fault and
// feature to have had its turn.
func Soak(t *testing.T, o Options) check.Findings {
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	o.Topology = Everything
	n := newNemesis(t, o)
	n.bucket = startBucket(ctx, t, filepath.Join(n.dir, "s3"))
	n.startCluster(ctx, t, soakSettings, "--s3-endpoint="+n.bucket.url, "--s3-region=us-east-1")
	n.startLoad(ctx, t)
	require.NoError(t, n.setSoakPolicies(ctx, t))

	m := &meter{began: time.Now(), duration: o.Duration, profiles: filepath.Join(n.dir, "profiles"), series: map[string]*series{}}
	require.NoError(t, os.Mkdir(m.profiles, 0o700))
	stopWatching := n.watch(ctx, t, m)
	err := n.playAll(ctx, func() {
		if n.spared == nil && time.Since(m.began) > o.Duration/4 {
			n.spared = survivors
			n.journal.Info("spared from now on", "nodes", n.spared)
		}
	})
	stopWatching()
	require.NoError(t, ctx.Err(), "interrupted")
	if err != nil {
		n.load.Report(check.Stalled, "%v", err)
	}
	if findings := n.load.Findings(); len(findings) > 0 {
		n.journal.Error("ending early", "findings", findings.String())
	}
	compacted := n.verifySoak(ctx)
	n.logProgress(m)
	n.journal.Info("turnover", "owners", n.census.turnover(ownerRole), "homes", n.census.turnover(homeRole), "shadows", n.census.turnover(shadowRole))
	fmt.Fprint(t.Output(), m.table())
	if len(n.load.Findings()) == 0 {
		n.judgeSoak(t, m, compacted)
	}
	n.journal.Info("end", "compacted", compacted, "findings", n.load.Findings().String())
	return n.load.Findings()
}

// setSoakPolicies keeps nothing that is not needed, and moves the rest to S3 at once.
// They go by sizes, because clocks jump.
func (n *nemesis) setSoakPolicies(ctx context.Context, t *testing.T) error {
	return n.insist(ctx, func(ctx context.Context) error {
		for _, cluster := range n.options.Topology.clusters() {
			api := client.New(n.cluster.Node(cluster).AdminURL)
			if err := api.SetPolicies(ctx, client.OfNamespace(names.DefaultNamespace), policy.Settings{
				Retention: &policy.RetentionSetting{}, ColdTo: new("s3://" + seaweed.Bucket + "/" + bucketPrefix), HotBytes: new(int64(0)),
			}); err != nil {
				return err
			}
			for _, topic := range soakTopics {
				if !topic.Compacted {
					continue
				}
				if err := api.SetPolicies(ctx, client.OfTopic(fullName(t, topic.Name)), policy.Settings{CompactionThreshold: new(int64(32 << 10))}); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// watch takes samples and tells of progress until it is stopped.
func (n *nemesis) watch(ctx context.Context, t *testing.T, m *meter) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { n.census.follow(ctx, n.logs, n.clusterOf(n.cluster.Nodes()[0])) })
	watching.Go(func() { m.followBucket(ctx, n.bucket) })
	for _, node := range n.cluster.Nodes() {
		watching.Go(func() { m.followNode(ctx, node) })
	}
	watching.Go(func() {
		for minute := 1; alarm.Sleep(ctx, time.Minute); minute++ {
			if audit := n.logProgress(m); audit.Behind > n.options.Lag+2*n.options.Patience {
				n.load.Report(check.Stalled, "nothing was released for %v: %v", audit.Behind, audit.Why)
			}
			if minute%10 == 0 {
				fmt.Fprint(t.Output(), m.table())
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

func (n *nemesis) logProgress(m *meter) workload.Audit {
	audit := n.load.Audit()
	n.journal.Info("SO FAR", "after", time.Since(m.began).Round(time.Second), "findings", n.load.Findings().String(),
		"acked", n.load.Acked(), "read_back", audit.Read, "behind", audit.Behind.Round(time.Second), "held_by", audit.Why,
		"transactions", n.load.Transactions(), "s3", n.bucket.done.counts(), "moves", m.moves.counts(), "faults", n.dealt.counts())
	return audit
}

// verifySoak returns how many messages compaction has dropped.
func (n *nemesis) verifySoak(ctx context.Context) (compacted int) {
	reading, cancel := context.WithTimeout(ctx, n.options.Patience)
	defer cancel()
	if compacted = n.load.VerifySoak(reading); len(n.load.Findings()) > 0 {
		return compacted
	}
	if err := n.insist(ctx, n.verifyLinks); err != nil {
		n.load.Report(check.Unverified, "%v", err)
	}
	if err := n.awaitHealth(ctx, repairedFor); err != nil {
		n.load.Report(check.Stalled, "%v", err)
	}
	return compacted
}

// judgeSoak finds growth, and fails the test if the run has left something out.
func (n *nemesis) judgeSoak(t *testing.T, m *meter, compacted int) {
	txns, objects := n.load.Transactions(), n.bucket.done.counts()
	happened := map[string]int{"commit": int(txns.Committed), "abort": int(txns.Aborted), "object written": objects[objectsWritten]}
	if n.options.Thorough {
		maps.Copy(happened, map[string]int{
			"read from S3": objects[rangesRead], "object deleted": objects[objectsDeleted], "compaction": compacted,
			"move by the scheduler": steered(m.moves.counts()), "move of a home": n.census.turnover(homeRole).moved,
			"death of an owner": n.census.turnover(ownerRole).died, "death of a home": n.census.turnover(homeRole).died,
			"death of a shadow": n.census.turnover(shadowRole).died,
		})
		for _, fault := range n.options.Faults {
			happened[string(fault)] = n.dealt.counts()[fault]
		}
		judged := map[gauge]int{}
		for _, s := range m.all() {
			switch s.judge() {
			case grows:
				n.load.Report(check.Grown, "%s of %s: from %.1f to %.1f", s.name, s.of, s.quartile(earlyPart, 2), s.quartile(latePart, 2))
				judged[s.gauge]++
			case flat:
				judged[s.gauge]++
			case restarted, tooFew:
				if !s.volatile || slices.Contains(survivors, s.of) {
					t.Errorf("%s of %s cannot be judged: %s", s.name, s.of, s.judge())
				}
			}
		}
		for _, g := range gauges {
			happened["judgement of "+g.name] = judged[g]
		}
	}
	for what, count := range happened {
		if count == 0 {
			t.Errorf("the run proves less than it should: it had no %s", what)
		}
	}
}

// steered counts the moves that the scheduler chose, and no fault forced.
func steered(moves map[navigator.Reason]int) (count int) {
	forced := []navigator.Reason{scheduler.ReasonTakeover, scheduler.ReasonManual, navigator.ReasonClosed, navigator.ReasonUnowned}
	for reason, moved := range moves {
		if !slices.Contains(forced, reason) {
			count += moved
		}
	}
	return count
}
