package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
)

func TestSubscriptionExpiryAndAPrimaryAreRefusedTogether(t *testing.T) {
	c, ctx, ns := open(t), t.Context(), orders.Namespace()
	expiry := func(minutes int) func(*catalog.Config) error {
		return func(config *catalog.Config) error {
			config.Policy.SubscriptionExpiryMinutes = &minutes
			return nil
		}
	}
	standby := catalog.RouteChange{Routes: catalog.Mesh("east", "west"), Primary: new("east")}
	require.NoError(t, c.CreateTopic(ctx, orders, 0))
	require.NoError(t, c.ConfigureNamespace(ctx, ns, expiry(5)))
	require.ErrorContains(t, c.ChangeRoutes(ctx, ns, standby), "never expire")
	require.NoError(t, c.ConfigureNamespace(ctx, ns, expiry(0)))
	require.NoError(t, c.ChangeRoutes(ctx, ns, standby))
	require.ErrorContains(t, c.ConfigureNamespace(ctx, ns, expiry(5)), "never expire")
	require.ErrorContains(t, c.ConfigureTopic(ctx, orders, expiry(5)), "never expire")

	require.NoError(t, c.ConfigureTopic(ctx, orders, func(config *catalog.Config) error {
		config.Policy.Replication = &[]string{"east"}
		return nil
	}))
	require.NoError(t, c.ConfigureTopic(ctx, orders, expiry(5)), "a topic that is kept in one cluster")
}
