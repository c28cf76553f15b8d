// Package membership changes who belongs to a cluster: it admits nodes that
// show a token or share a secret, drains them, and removes them.
//
// A token names the cluster's authority by fingerprint, so the joining node
// knows whom it is talking to before it shows the token's secret. In return it
// gets the authority, with which it makes its own certificate. Every member is
// trusted equally from then on.
package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

var (
	// ErrNotFound is an unknown node or region.
	ErrNotFound = errors.New("not in the cluster")
	// ErrRefused is a change that would leave the cluster short, or lose data.
	ErrRefused = errors.New("refused")
)

// Options configures a Roster.
type Options struct {
	Meta      *meta.Store
	Members   *meta.CachedTable[netmap.Member]
	Nodes     *netmap.Map
	Catalog   *catalog.Catalog
	Scheduler *scheduler.Scheduler
	Authority *pki.Authority
	Transport *transport.Endpoint
	// Generation is 0 until the cluster's metadata is restored.
	Generation uint64
	// Etcd are the URLs of an external etcd; empty if it is embedded.
	Etcd []string
	// JoinSecret, if set, admits the nodes that have it too, without a token.
	JoinSecret []byte
}

// Roster is one node's handle on the cluster's membership.
type Roster struct {
	options Options
	tokens  *meta.Table[tokenRecord]
}

// Open starts to admit nodes.
func Open(o Options) *Roster {
	r := &Roster{options: o, tokens: meta.NewTable[tokenRecord](o.Meta, "join-tokens")}
	o.Transport.Register(joinService, transport.Service{Access: transport.Anyone, Accept: transport.Calls(r.admit)})
	o.Transport.Register(knockService, transport.Service{Access: transport.Anyone, Accept: transport.Calls(r.open)})
	return r
}

// View is the cluster as this node sees it.
func (r *Roster) View() *netmap.View { return r.options.Nodes.Refresh() }

// Holdings counts what each node still holds, by name. A draining node that
// holds nothing can be removed.
func (r *Roster) Holdings(ctx context.Context) (map[string]scheduler.Holdings, error) {
	return r.options.Scheduler.Holdings(ctx)
}

// InRegion names a region's nodes.
func (r *Roster) InRegion(region string) ([]string, error) {
	var nodes []string
	for _, n := range r.View().Where(func(n *netmap.Node) bool { return n.Region == region }) {
		nodes = append(nodes, n.Name)
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("region %s is %w", region, ErrNotFound)
	}
	return nodes, nil
}

// SetDraining starts or cancels the draining of nodes. Their topics and copies
// then move to the others in the background.
func (r *Roster) SetDraining(ctx context.Context, nodes []string, draining bool) error {
	members, err := r.current(ctx, nodes)
	if err == nil && draining {
		err = r.checkRemaining(members, nodes)
	}
	for i := 0; i < len(nodes) && err == nil; i++ {
		_, err = r.options.Members.Update(ctx, nodes[i], func(m *netmap.Member, exists bool) error {
			if !exists {
				return fmt.Errorf("node %s is %w", nodes[i], ErrNotFound)
			}
			m.Draining = draining
			return nil
		})
	}
	return err
}

// current reads all members from the metadata store, and checks that the named
// ones are among them.
func (r *Roster) current(ctx context.Context, named []string) (map[string]netmap.Member, error) {
	items, err := r.options.Members.Scan(ctx, "")
	if err != nil {
		return nil, err
	}
	members := map[string]netmap.Member{}
	for _, item := range items {
		members[item.Key] = item.Value
	}
	for _, name := range named {
		if _, ok := members[name]; !ok {
			return nil, fmt.Errorf("node %s is %w", name, ErrNotFound)
		}
	}
	return members, nil
}

// checkRemaining refuses to go without some nodes if the rest could not carry on.
func (r *Roster) checkRemaining(members map[string]netmap.Member, going []string) error {
	had, left := map[netmap.Role]bool{}, map[netmap.Role]bool{}
	var staying []*netmap.Node
	for name, m := range members {
		stays := !m.Draining && !slices.Contains(going, name)
		for _, role := range m.Roles {
			had[role], left[role] = true, left[role] || stays
		}
		if stays {
			staying = append(staying, &netmap.Node{Member: m})
		}
	}
	for _, role := range netmap.AllRoles {
		if had[role] && !left[role] {
			return fmt.Errorf("%w: no node with the %s role would be left; add one first", ErrRefused, role)
		}
	}
	for _, ns := range r.options.Catalog.Namespaces("") {
		allowed := r.options.Catalog.NamespacePolicy(ns)
		with := func(role netmap.Role) []string {
			return netmap.Regions(slices.DeleteFunc(slices.Clone(staying), func(n *netmap.Node) bool { return !n.Has(role) || !allowed.Allows(n.Region) }))
		}
		regions := with(netmap.Store)
		if len(allowed.Regions) > 0 && (len(regions) == 0 || len(with(netmap.Broker)) == 0) {
			return fmt.Errorf("%w: namespace %s is limited to the regions %v, which would be left without a broker or a store; add one or change the namespace first",
				ErrRefused, ns, allowed.Regions)
		}
		if p, err := r.options.Catalog.Policies(ns); err == nil && p.Durability.Regions > len(regions) {
			return fmt.Errorf("%w: namespace %s has durability %s, and %s with stores would be left; add a region or change the namespace first",
				ErrRefused, ns, p.Durability, english.Plural(len(regions), "region", ""))
		}
	}
	return nil
}

// Removal says how far Remove may go.
type Removal struct {
	// Force removes a node that is down without draining it. Repair then makes
	// new copies from the others.
	Force bool `json:"force"`
	// LoseData does so even if no other node can supply some of its segments.
	LoseData bool `json:"lose_data"`
}

// Remove takes a drained node out of the cluster. If it is running, it stops.
func (r *Roster) Remove(ctx context.Context, name string, removal Removal) error {
	members, err := r.current(ctx, []string{name})
	if err != nil {
		return err
	}
	if err := r.checkRemaining(members, []string{name}); err != nil {
		return err
	}
	return r.remove(ctx, members[name], removal)
}

func (r *Roster) remove(ctx context.Context, member netmap.Member, removal Removal) error {
	holdings, err := r.Holdings(ctx)
	if err != nil {
		return err
	}
	held, node := holdings[member.Name], r.View().Node(member.Name)
	switch {
	case member.Draining && held == (scheduler.Holdings{}):
	case !removal.Force:
		return fmt.Errorf("%w: node %s is not drained: it has %s and %s", ErrRefused, member.Name,
			english.Plural(held.Topics, "topic", ""), english.Plural(held.Segments, "segment", ""))
	case node != nil && node.Presence != netmap.Absent:
		return fmt.Errorf("%w: node %s is running; only one that is down is removed without draining", ErrRefused, member.Name)
	case held.Sole > 0 && !removal.LoseData:
		return fmt.Errorf("%w: %s cannot be recovered without node %s; start it again, or accept the loss with: longhaul node remove %[3]s --force --lose-data",
			ErrRefused, english.Plural(held.Sole, "segment", ""), member.Name)
	}
	// The node stops when its entry goes, and etcd may need its vote until then.
	if member.Has(netmap.Meta) {
		if err := r.options.Meta.RemoveMember(ctx, member.Name); err != nil && !errors.Is(err, meta.ErrNotFound) {
			return fmt.Errorf("cannot take %s out of etcd: %w", member.Name, err)
		}
	}
	return r.options.Members.Delete(ctx, member.Name)
}
