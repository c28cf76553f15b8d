package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	// DefaultConnections is how many clients a node takes, if it has the files.
	DefaultConnections = 200_000
	// One socket without a role is allowed for each strangerRatio connections.
	strangerRatio = 6
	minStrangers  = 64
	// catchUpTimeout bounds the wait for a grant that may be on its way.
	catchUpTimeout = time.Second
)

var (
	// ErrDenied refuses something that the role has no right to.
	ErrDenied = errors.New("not authorised")
	// ErrShare refuses a role or an address that already has its share.
	ErrShare = errors.New("over its share")
)

// GuardOptions configures a Guard.
type GuardOptions struct {
	// Authenticator is nil while authentication is off.
	Authenticator *Authenticator
	Catalog       *catalog.Catalog
	// Sync waits until Catalog has every change that was made before the call.
	Sync func(context.Context) error
	// Connections is the most clients at once; by default DefaultConnections.
	Connections int
}

// Guard stands in front of all of a node's interfaces for clients.
type Guard struct {
	*Authenticator
	options                GuardOptions
	connections, strangers *Quota
}

// NewGuard returns a Guard, which needs no closing.
func NewGuard(o GuardOptions) *Guard {
	o.Connections = cmp.Or(o.Connections, DefaultConnections)
	return &Guard{
		Authenticator: o.Authenticator, options: o,
		connections: NewQuota(o.Connections), strangers: NewQuota(max(o.Connections/strangerRatio, minStrangers)),
	}
}

// On reports whether clients are authenticated.
func (g *Guard) On() bool { return g.Authenticator != nil }

// Check returns an ErrDenied unless the identity may do that. It does not wait.
func (g *Guard) Check(id Identity, action Action, r Resource) error {
	if r = r.completed(); g.allows(id, action, r) {
		return nil
	}
	verbs := map[Action]string{Lookup: "use", Produce: "produce to", Consume: "consume from", Administer: "administer"}
	if verb, ok := verbs[action]; ok {
		return fmt.Errorf("%w: role %.200q may not %s %s", ErrDenied, id.Role, verb, r)
	}
	return fmt.Errorf("%w: role %.200q is not a superuser", ErrDenied, id.Role)
}

func (g *Guard) allows(id Identity, action Action, r Resource) bool {
	switch {
	case action < Probe || action > Operate:
		return false
	case action == Probe || id.Super:
		return true
	case id.Role == "" || action == Operate:
		return false
	case action == Connect || action == Lookup && r.Topic.IsCoordinator():
		return true
	}
	known := g.options.Catalog
	if tenant, err := known.Tenant(r.Tenant); err == nil && slices.Contains(tenant.AdminRoles, id.Role) {
		return true
	}
	if action == Administer || r.Namespace == "" {
		return false
	}
	if action == Consume && r.Subscription != "" {
		if roles := known.SubscriptionRoles(r.Namespace, r.Subscription); len(roles) > 0 && !slices.Contains(roles, id.Role) {
			return false
		}
	}
	grant := known.Grants(r.Namespace, r.Topic, id.Role)
	return action != Consume && grant&policy.Produce != 0 || action != Produce && grant&policy.Consume != 0
}

// CatchUp waits a moment for grants that other nodes have just made, so that a
// refusal can be checked again. Without etcd the cache is the best that there is.
func (g *Guard) CatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	_ = g.options.Sync(ctx)
}

// Connect counts a lasting connection against its role, until leave is called.
func (g *Guard) Connect(id Identity) (leave func(), err error) {
	if !g.connections.Take(id.Role, 1) {
		return nil, fmt.Errorf("role %.200q is %w of this node's %d connections (--max-connections)", id.Role, ErrShare, g.options.Connections)
	}
	return func() { g.connections.Give(id.Role, 1) }, nil
}

// Approach counts a socket that has no role against its address, until leave is
// called. An IPv6 host can have a whole /64.
func (g *Guard) Approach(address net.Addr) (leave func(), err error) {
	tcp, ok := address.(*net.TCPAddr)
	if !ok || !g.On() {
		return func() {}, nil
	}
	host := tcp.IP.String()
	if tcp.IP.To4() == nil {
		host = tcp.IP.Mask(net.CIDRMask(64, 128)).String()
	}
	if !g.strangers.Take(host, 1) {
		return nil, fmt.Errorf("%s is %w of the sockets that have no role", host, ErrShare)
	}
	return func() { g.strangers.Give(host, 1) }, nil
}

// Connections is how many lasting connections there are, and how many there may be.
func (g *Guard) Connections() (open, limit int) {
	g.connections.mu.Lock()
	defer g.connections.mu.Unlock()
	return g.options.Connections - g.connections.free, g.options.Connections
}
