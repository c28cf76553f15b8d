package node

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// A policy that one node takes is enforced by another, for the clients of a third,
// and then by whichever takes the topic over.
func TestAPolicyReachesEveryBroker(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{})
	name := r.ownedInTheEast(t)
	r.move(t, name, r.east, r.central)
	require.NoError(t, client.New(r.east.AdminURL()).SetPolicies(t.Context(), client.OfTopic(name), policy.Settings{SubscriptionTypes: &[]string{"Shared"}}))
	for _, n := range []*Node{r.central, r.west} {
		eventually(t, func(c *assert.CollectT) { require.NotEmpty(c, n.catalog.Track(name).Get().SubscriptionTypes) })
	}
	refused := func() {
		_, err := r.subscribe(r.west, name, pulsar.Exclusive)
		require.ErrorContains(t, err, "NotAllowed")
	}
	refused()
	require.NoError(t, r.central.Close())
	r.consumer(t, r.west, name, pulsar.Shared).Close()
	refused()
}
