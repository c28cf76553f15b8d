package shadow

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// RegionProperty is the lookup property that names a client's region.
const RegionProperty = "region"

// ErrUnknownRegion is a lookup that names a region which the cluster lacks.
var ErrUnknownRegion = errors.New("unknown region")

// Client is what a lookup says of where it comes from.
type Client struct {
	// Property is its RegionProperty and Listener its listener name; either is the
	// name of a region, or empty.
	Property, Listener string
	Address            netip.Addr
}

// Range puts the clients with some addresses in a region.
type Range struct {
	Addresses netip.Prefix
	Region    string
}

// ParseRange reads "10.1.0.0/16=east".
func ParseRange(s string) (Range, error) {
	prefix, region, ok := strings.Cut(s, "=")
	addresses, err := netip.ParsePrefix(strings.TrimSpace(prefix))
	if !ok || err != nil {
		return Range{}, fmt.Errorf("address range %.80q must look like 10.1.0.0/16=east", s)
	}
	region = strings.TrimSpace(region)
	return Range{Addresses: addresses.Masked(), Region: region}, names.Check("region", region)
}

// regionOf goes from what the client chose to what it merely is: its property,
// its listener name, the narrowest range with its address, and else the region of
// the broker that it reached.
func (r *Router) regionOf(client Client) (string, error) {
	for _, named := range []string{client.Property, client.Listener} {
		if named == "" {
			continue
		}
		if regions := netmap.Regions(r.options.Nodes.View().Nodes); !slices.Contains(regions, named) {
			return "", fmt.Errorf("%w %.80q: a listener name or the lookup property %q must be one of %v", ErrUnknownRegion, named, RegionProperty, regions)
		}
		return named, nil
	}
	region, bits := r.here, -1
	for _, candidate := range r.options.Ranges {
		if candidate.Addresses.Contains(client.Address.Unmap()) && candidate.Addresses.Bits() > bits {
			region, bits = candidate.Region, candidate.Addresses.Bits()
		}
	}
	return region, nil
}

// Lookup returns the broker that serves a topic to a client: one in its region,
// or in the nearest that has a working broker. That is the owner if it is there.
func (r *Router) Lookup(ctx context.Context, name names.Topic, client Client) (topic.Location, error) {
	region, err := r.regionOf(client)
	if err != nil {
		return topic.Location{}, err
	}
	// A whole region that is cut off holds its clients. One broker that is cut off
	// from its neighbours sends them away, to try the next in their service URL.
	if r.options.Scheduler.Isolated() && slices.ContainsFunc(r.options.Nodes.View().Nodes, func(n *netmap.Node) bool {
		return n.Silent && n.Region == r.here && n.Has(netmap.Broker)
	}) {
		return topic.Location{}, topic.ErrIsolated
	}
	if is, ok := r.options.Catalog.ShadowTopic(name); ok {
		name = is.Source
	}
	nearby, err := r.options.Scheduler.Nearby(name, region)
	if err != nil {
		return r.options.Broker.Lookup(ctx, name)
	} else if name.IsCoordinator() {
		return nearby, nil // Any broker takes transaction commands.
	}
	definition, _ := r.options.Catalog.Cached(name)
	head, _ := r.options.Catalog.Logs().Head(definition.Log)
	if owner := r.options.Nodes.View().Node(head.Owner); owner != nil && owner.Region != nearby.Region {
		return nearby, nil
	}
	location, err := r.options.Broker.Lookup(ctx, name)
	if err == nil && location.Region != nearby.Region {
		// The owner has gone, and nearby may have been the very one.
		return r.options.Scheduler.Nearby(name, region)
	}
	return location, err
}
