package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// Rule is a Plan with globs, which takes in clusters that are linked later.
type Rule struct {
	Plan string `json:"plan"`
	// Clusters are those that the globs have matched so far.
	Clusters []string `json:"clusters,omitempty"`
	Start    int64    `json:"start,omitempty"`
}

// RouteChange is what one command does to a namespace's routes.
type RouteChange struct {
	// Routes replace the old ones, unless they are nil.
	Routes []Route
	// Start is where those begin that are new and name no start.
	Start int64
	// StartGiven says that Start was asked for, and is no default.
	StartGiven bool
	// Rule is where the routes came from, if it has globs.
	Rule *Rule
	// Primary is set unless it is nil; "" lets every cluster take publishes.
	Primary *string
}

// SetRoutes replaces a namespace's routes.
func (c *Catalog) SetRoutes(ctx context.Context, ns names.Namespace, routes []Route) error {
	return c.ChangeRoutes(ctx, ns, RouteChange{Routes: append([]Route{}, routes...)})
}

// ChangeRoutes makes a change, with a version that linked clusters will prefer to
// the one they have.
func (c *Catalog) ChangeRoutes(ctx context.Context, ns names.Namespace, change RouteChange) error {
	return c.UpdateNamespace(ctx, ns, func(p *Policies) error { return c.changeRoutes(p, change) })
}

func (c *Catalog) changeRoutes(p *Policies, change RouteChange) error {
	before := *p
	if change.Routes != nil {
		routes, err := change.startedRoutes(before)
		if err != nil {
			return err
		}
		p.Routes, p.RoutesVersion = routes, c.next(p.RoutesVersion)
		if p.Config == nil && change.Rule != nil {
			p.Config = &Config{}
		}
		if p.Config != nil {
			p.Config.Rule = change.Rule
		}
	}
	primary := p.Primary
	if change.Primary != nil {
		primary = *change.Primary
	} else if len(p.Routes) == 0 {
		primary = ""
	}
	switch changed := primary != p.Primary; {
	case changed && len(before.Routes) > 0 && !before.Names(c.cluster) && !p.Names(c.cluster):
		return fmt.Errorf("%w: no route names this cluster, %s, so the primary does not bind it; change the primary on one of %v", ErrPolicy, c.cluster, ClustersOf(before.Routes))
	case changed && primary != "" && len(before.Destinations(p.Primary)) > 0:
		return fmt.Errorf("%w: %s is the primary; to move that without losing order, use 'longhaul link failover NAMESPACE --to %.80s'", ErrPolicy, p.Primary, primary)
	case primary != "" && len(p.Destinations(primary)) == 0:
		return fmt.Errorf("%w: no route starts at the primary, %.80s; add one, or give --primary none", ErrPolicy, primary)
	case changed && primary != "" && p.Config.expiresSubscriptions():
		return errExpiryWithPrimary
	case changed:
		p.SetPrimary(primary, c.next(p.PrimaryVersion))
	}
	return nil
}

// startedRoutes returns the change's routes with their starts. Those that exist keep
// theirs, so it refuses a start that is meant for one of them.
func (change RouteChange) startedRoutes(before Policies) ([]Route, error) {
	starts := map[[2]string]int64{}
	for _, r := range before.Routes {
		starts[[2]string{r.From, r.To}] = r.Start
	}
	routes := slices.Clone(change.Routes)
	// A new Rule adds routes later.
	rule := before.ActiveRule()
	adds := change.Rule != nil && (rule == nil || rule.Plan != change.Rule.Plan) ||
		slices.ContainsFunc(routes, func(r Route) bool { _, old := starts[[2]string{r.From, r.To}]; return !old })
	for i, r := range routes {
		start, old := starts[[2]string{r.From, r.To}]
		wanted := cmp.Or(r.Start, change.Start)
		if !old {
			start = wanted
		} else if wanted != start && (r.Start != 0 || change.StartGiven && !adds) {
			since := "the earliest message"
			if start != 0 {
				since = time.UnixMilli(start).UTC().Format(time.RFC3339)
			}
			return nil, fmt.Errorf("%w: the route from %s to %s already copies from %s on, and a route's start cannot be changed; --from is only for new routes",
				ErrPolicy, r.From, r.To, since)
		}
		routes[i].Start = start
	}
	return routes, nil
}

// ActiveRule returns the Rule that the routes still come from, or nil. Routes that
// were set in another cluster end it.
func (p Policies) ActiveRule() *Rule {
	rule := p.config().Rule
	if rule == nil {
		return nil
	}
	plan, _ := ParsePlan(rule.Plan) // It was checked when it was set.
	routes, _ := plan.Routes(rule.Clusters)
	if !slices.EqualFunc(routes, p.Routes, func(a, b Route) bool { return a.From == b.From && a.To == b.To && a.Via == b.Via }) {
		return nil
	}
	return rule
}

// Candidates returns this cluster, and those of the others that a namespace may use.
func (c *Catalog) Candidates(ns names.Namespace, linked []string) []string {
	return slices.DeleteFunc(append(slices.Clone(linked), c.cluster), func(cluster string) bool {
		return c.CheckAllowed(ns, []string{cluster}) != nil
	})
}

// ExtendRule gives routes to those linked clusters that newly match a namespace's Rule.
func (c *Catalog) ExtendRule(ctx context.Context, ns names.Namespace, linked []string) error {
	extended := func(p Policies) (change RouteChange, err error) {
		rule := p.ActiveRule()
		if rule == nil {
			return change, errUnchanged
		}
		plan, _ := ParsePlan(rule.Plan) // It was checked when it was set.
		clusters := plan.Matching(append(c.Candidates(ns, linked), rule.Clusters...))
		if len(clusters) == len(rule.Clusters) {
			return change, errUnchanged
		}
		routes, err := plan.Routes(clusters)
		return RouteChange{Routes: append([]Route{}, routes...), Start: rule.Start, Rule: &Rule{rule.Plan, clusters, rule.Start}}, err
	}
	cached, _ := c.Policies(ns) // none, if it has just been deleted
	if _, err := extended(cached); err != nil {
		return unlessUnchanged(err)
	}
	return unlessUnchanged(c.UpdateNamespace(ctx, ns, func(p *Policies) error {
		change, err := extended(*p)
		if err != nil {
			return err
		}
		return c.changeRoutes(p, change)
	}))
}

// ImplyNamespace makes a namespace, and its tenant if need be, for a link that brings
// entries to it. It returns ErrExists if the namespace is there.
func (c *Catalog) ImplyNamespace(ctx context.Context, ns names.Namespace, policies Policies) error {
	if err := c.checkPolicies(ctx, ns, policies); err != nil {
		return err
	}
	if err := c.tenants.Create(ctx, ns.Tenant(), container[Tenant]{Implied: true}); err != nil && !errors.Is(err, meta.ErrExists) {
		return err
	}
	return createIn(ctx, c.store, c.tenants, ns.Tenant(), ErrTenantNotFound,
		c.namespaces, string(ns), container[Policies]{Settings: policies, Implied: true})
}

// Touching returns the routes that start at a cluster, end there or pass through it.
func Touching(routes []Route, cluster string) []Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return r.From != cluster && r.To != cluster && r.Via != cluster })
}

// EverRouted reports whether a topic may have been copied to or from another cluster.
func (c *Catalog) EverRouted(name names.Topic) bool {
	policies, _ := c.Policies(name.Namespace()) // none, if it has just been deleted
	_, listed := c.TopicConfig(name).Versions[policy.Replication]
	return listed || policies.RoutesVersion.Counter > 0
}
