package topic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func TestSpaceIsFreedAfterTheClockWasSetBack(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.catalog.ConfigureNamespace(t.Context(), names.DefaultNamespace, func(c *catalog.Config) error {
		c.Policy.Retention = &policy.RetentionSetting{}
		return nil
	}))
	topic := r.takeOver("a")
	// The broker's own rounds have the true time, and wait for this.
	topic.upkeep.checking.Store(true)
	topic.upkeep.sealed.Store(time.Now().UnixMilli())
	attach(t, topic, "p").publish(send(1, "one"), send(2, "two"))

	earlier := time.Now().Add(-12 * time.Hour)
	require.Eventually(t, func() bool {
		topic.broker.rounds.seals.Store(1)
		topic.retain(earlier)
		return topic.log.Extent().Start == 2
	}, patient, time.Millisecond)
	require.Equal(t, earlier.UnixMilli(), topic.upkeep.sealed.Load())
}
