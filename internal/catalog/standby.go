package catalog

import (
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// errExpiryWithPrimary refuses a setting that could not act. Only a change that brings
// the two together is refused: never a failover, nor what comes over a link.
var errExpiryWithPrimary = fmt.Errorf("%w: with a primary every durable subscription is replicated, and those never expire, "+
	"since another cluster may be using them; unset the subscription expiry, or the primary", ErrPolicy)

func (c *Config) expiresSubscriptions() bool {
	return c != nil && c.Policy.SubscriptionExpiryMinutes != nil && *c.Policy.SubscriptionExpiryMinutes > 0
}

// onStandby reports whether a topic is copied under a primary.
func (c *Catalog) onStandby(name names.Topic) bool {
	p, _ := c.RoutesOf(name) // A namespace that is gone has no primary.
	return p.Primary != "" && len(p.Routes) > 0
}
