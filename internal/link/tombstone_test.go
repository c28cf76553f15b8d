package link_test

import (
	"fmt"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

func (c *cluster) verify(wait time.Duration) (report proof.Report, problems []string) {
	report, err := c.admin.Verify(c.ctx(), ns, proof.VerifyOptions{Wait: wait})
	require.NoError(c.t, err)
	for _, p := range report.Problems {
		problems = append(problems, fmt.Sprintf("%s %s: %s %d-%d", p.Cluster, path.Base(string(p.Topic)), p.Kind, p.From, p.End))
	}
	return report, problems
}

func (c *cluster) watermarkNow() (found proof.Watermarks) {
	q := proof.WatermarkQuery{Namespace: names.DefaultNamespace, Wait: time.Now(), Timeout: 5 * time.Second}
	c.eventually(func(t *assert.CollectT) {
		var err error
		found, err = c.admin.Watermarks(c.t.Context(), q)
		require.NoError(t, err)
		require.True(t, *found.Reached)
	})
	return found
}

func TestErasureSparesATopicMadeAgainDuringACut(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair()
	a.publish("t", "old")
	b.awaitEntries("t", 1)
	a.stop()
	require.NoError(t, w.Cut("a", "b"))
	a.start()
	require.NoError(t, a.admin.DeleteEverywhere(a.ctx(), a.topic("t"), true))
	require.NoError(t, b.admin.DeleteTopic(b.ctx(), b.topic("t"), true))
	b.publish("t", "acked at b")
	require.NoError(t, w.Heal("a", "b"))
	a.publish("t", "new")
	b.awaitEntries("t", 2)
	require.Equal(t, []string{"acked at b", "new"}, b.read("t"))
}

func TestErasureReachesACopyMadeAfterIt(t *testing.T) {
	w := newWorld(t)
	a, b, c := w.chain()
	c.stop()
	a.publish("t", "secret")
	b.awaitEntries("t", 1)
	b.stop()
	require.NoError(t, a.admin.DeleteEverywhere(a.ctx(), a.topic("t"), true))
	later := time.Now().Truncate(time.Second).Add(time.Second)
	a.stop()
	time.Sleep(time.Until(later)) // By the clock, c's copy is not meant.
	b.start()
	c.start()
	c.awaitEntries("t", 1)
	a.start()
	c.awaitAnswer("persistent/"+ns+"/t/partitions", 404, "")
}

func TestDeletingAtTheOriginTooSoonIsRefusedOrShown(t *testing.T) {
	a, b := newWorld(t).pair()
	a.publish("copied", "1")
	a.publish("t", "1")
	a.eventually(func(t *assert.CollectT) {
		require.NoError(t, a.admin.DeleteTopic(a.t.Context(), a.topic("copied"), false))
	})
	b.awaitEntries("t", 1)
	b.stop()
	a.publish("t", "2", "3")
	a.eventually(func(t *assert.CollectT) {
		require.ErrorContains(t, a.admin.DeleteTopic(a.t.Context(), a.topic("t"), false), "not yet copied to b")
	})
	require.NoError(t, a.admin.DeleteTopic(a.ctx(), a.topic("t"), true))
	b.start()
	require.EqualValues(t, 2, b.watermarkNow().GapEntries)
	_, problems := b.verify(0)
	require.Equal(t, []string{"b t: gap 1-3"}, problems)

	// Deleting it everywhere settles the matter.
	require.NoError(t, b.admin.DeleteEverywhere(b.ctx(), b.topic("t"), true))
	b.eventually(func(t *assert.CollectT) {
		_, problems := b.verify(0)
		require.Empty(t, problems)
	})
}

func TestDeletingAtARelayDoesNotStallTheFarEnd(t *testing.T) {
	a, b, c := newWorld(t).chain()
	a.publish("t", "1")
	c.awaitEntries("t", 1)
	c.stop()
	a.publish("t", "2")
	b.awaitEntries("t", 2)
	require.ErrorContains(t, b.admin.DeleteTopic(b.ctx(), b.topic("t"), false), "not yet copied to c")
	require.NoError(t, b.admin.DeleteTopic(b.ctx(), b.topic("t"), true))
	status := a.await("b", func(s link.Status) bool { return slices.Equal(s.Beyond, []string{"c"}) })
	require.NotZero(t, status.LagEntries)
	c.start()
	c.awaitEntries("t", 2)
	require.Equal(t, []string{"1", "2"}, c.read("t"))
	a.awaitCopied("b")
}
