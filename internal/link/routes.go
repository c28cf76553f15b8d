package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// namespace is the state of a granted namespace. peer.mu guards it.
type namespace struct {
	// plan is nil unless the namespace's routes send something to the peer.
	plan *plan
	// listed is set once each of its topics has been looked at under that plan.
	listed bool
	exchange
}

// exchange is what the current session has achieved for a namespace.
type exchange struct {
	// told is set once the other cluster has seen these versions of the routes and the primary.
	told     bool
	versions [2]catalog.Version
	// agreed is set once it knows what to expect from here.
	agreed bool
	stall  *stall
}

// routing is one namespace in a request or a reply of namespacesService. The
// reply has the other cluster's routes after it has taken the request's.
type routing struct {
	Namespace      names.Namespace `json:"namespace"`
	Routes         []catalog.Route `json:"routes"`
	Version        catalog.Version `json:"version"`
	Primary        string          `json:"primary,omitempty"`
	PrimaryVersion catalog.Version `json:"primary_version,omitzero"`
	// Code and Error are set in a reply that refuses the namespace.
	Code  transport.Code `json:"code,omitempty"`
	Error string         `json:"error,omitempty"`
}

func (m *Manager) routing(ns names.Namespace) routing {
	policies := m.policies(ns)
	return routing{Namespace: ns, Routes: policies.Routes, Version: policies.RoutesVersion, Primary: policies.Primary, PrimaryVersion: policies.PrimaryVersion}
}

func (r routing) policies() catalog.Policies {
	return catalog.Policies{Routes: r.Routes, RoutesVersion: r.Version, Primary: r.Primary, PrimaryVersion: r.PrimaryVersion}
}

func (r routing) versions() [2]catalog.Version {
	return [2]catalog.Version{r.Version, r.PrimaryVersion}
}

// routedIn reports whether r has this cluster send to the peer.
func (p *peer) routedIn(r routing) bool { return r.policies().Sends(p.m.cluster, p.cluster) }

// followRoutes starts, changes and ends flows as the routes say.
func (p *peer) followRoutes() {
	for name, ns := range p.namespaces {
		plan := newPlan(p.m.policies(name), p.m.cluster, p.cluster)
		p.mu.Lock()
		changed := !ns.listed || !ns.plan.equal(plan)
		if changed {
			ns.plan, ns.listed, ns.exchange = plan, false, exchange{}
		}
		p.mu.Unlock()
		if changed {
			// Topics that appear from here on are reported by the catalog.
			for _, t := range p.m.o.Catalog.Topics(name) {
				p.topicChanged(t)
			}
			p.mu.Lock()
			ns.listed = true
			p.mu.Unlock()
		}
	}
	alarm.Wake(p.untold)
}

// shareRoutes tells the other cluster of each change, until the session ends.
func (p *peer) shareRoutes(session *transport.Session) {
	for {
		var retry <-chan time.Time
		if delay := p.tell(session); delay > 0 {
			retry = time.After(delay)
		}
		select {
		case <-p.untold:
		case <-retry:
		case <-session.Done():
			return
		case <-p.ctx.Done():
			return
		}
	}
}

// tell exchanges the routes that the other cluster has not seen. It returns
// when to try again for those that it refused; 0 if there are none.
func (p *peer) tell(session *transport.Session) (retry time.Duration) {
	defer p.openAll()
	var request []routing
	for name, ns := range p.namespaces {
		ours := p.m.routing(name)
		p.mu.Lock()
		if len(ours.Routes) == 0 && ours.Version.Counter == 0 {
			ns.exchange = exchange{agreed: true} // Topics may have routes of their own.
		} else if !ns.told || ns.versions != ours.versions() {
			request = append(request, ours)
		}
		p.mu.Unlock()
	}
	if len(request) == 0 {
		return 0
	}
	reply, err := call[[]routing](p.ctx, session, namespacesService, request)
	if session.Err() != nil {
		return 0
	}
	if err == nil && !slices.EqualFunc(request, reply, func(a, b routing) bool { return a.Namespace == b.Namespace }) {
		err = fmt.Errorf("%w: it answered for other namespaces", errProtocol)
	}
	failures := make([]error, len(request))
	for i, ours := range request {
		switch {
		case err != nil:
			failures[i] = err
		case reply[i].Error != "":
			failures[i] = &transport.Error{Code: reply[i].Code, Text: reply[i].Error}
		case reply[i].Version.After(ours.Version), reply[i].PrimaryVersion.After(ours.PrimaryVersion):
			failures[i] = p.m.adoptRoutes(p.ctx, reply[i])
		case p.routedIn(ours) && !p.routedIn(reply[i]):
			// A namespace that is deleted and made again counts its versions anew.
			failures[i] = fmt.Errorf("%w in cluster %s, which has other routes of the same version", errNotRouted, p.cluster)
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for i, ours := range request {
		ns := p.namespaces[ours.Namespace]
		if failures[i] != nil {
			ns.told, ns.stall = false, ns.stall.after(failures[i])
			retry = max(retry, ns.stall.delay())
		} else {
			ns.exchange = exchange{told: true, versions: ours.versions(), agreed: true}
		}
	}
	return retry
}

// openAll advances the flows that could have a stream and have none.
func (p *peer) openAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.flows {
		if f.namespace.agreed && f.attempt == nil && f.timer == nil {
			p.schedule(f, f.priority())
		}
	}
}

// learn answers namespacesService.
func (p *peer) learn(ctx context.Context, _ *transport.Session, request []routing) ([]routing, error) {
	reply := make([]routing, len(request))
	for i, theirs := range request {
		err := p.checkGrant(theirs.Namespace)
		if err == nil {
			err = p.m.adoptRoutes(ctx, theirs)
		}
		if err != nil {
			told := refusal(p.m.cluster, err)
			reply[i] = routing{Namespace: theirs.Namespace, Code: told.Code, Error: told.Text}
		} else {
			reply[i] = p.m.routing(theirs.Namespace)
		}
	}
	return reply, nil
}

func (p *peer) checkGrant(ns names.Namespace) error {
	if p.namespaces[ns] == nil {
		return fmt.Errorf("%w %.600q", errNotGranted, ns)
	}
	return nil
}

// adoptRoutes takes another cluster's routes and its primary, each if it is newer. It
// creates the namespace, and its tenant, if the routes name this cluster.
func (m *Manager) adoptRoutes(ctx context.Context, theirs routing) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c, ns := m.o.Catalog, theirs.Namespace
	ours, err := c.Policies(ns)
	if err != nil {
		if !theirs.policies().Names(m.cluster) {
			return nil
		}
		if err := c.ImplyNamespace(ctx, ns, theirs.policies()); !errors.Is(err, catalog.ErrExists) {
			return err
		}
	}
	// The primary comes first, and alone: it holds even if the routes are refused here.
	if theirs.PrimaryVersion.After(ours.PrimaryVersion) {
		err := c.UpdateNamespace(ctx, ns, func(ours *catalog.Policies) error {
			if theirs.PrimaryVersion.After(ours.PrimaryVersion) {
				ours.SetPrimary(theirs.Primary, theirs.PrimaryVersion)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !theirs.Version.After(ours.RoutesVersion) {
		return nil
	}
	return c.UpdateNamespace(ctx, ns, func(ours *catalog.Policies) error {
		if theirs.Version.After(ours.RoutesVersion) {
			ours.Routes, ours.RoutesVersion = theirs.Routes, theirs.Version
		}
		return nil
	})
}
