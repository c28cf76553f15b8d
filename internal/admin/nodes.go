package admin

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) nodeRoutes() []route {
	return []route{
		prompt("GET "+own+"/nearest-broker", auth.Connect, s.nearestBroker),
		handle("POST "+own+"/join-tokens", auth.Operate, s.newToken),
		handle("GET "+own+"/nodes", auth.Operate, s.listNodes),
		handle("DELETE "+own+"/nodes/{node}", auth.Operate, s.onNode(s.removeNode)),
		handle("GET "+own+"/nodes/{node}/drain", auth.Operate, s.onNode(s.getDrain)),
		handle("PUT "+own+"/nodes/{node}/drain", auth.Operate, s.onNode(s.startDrain)),
		handle("DELETE "+own+"/nodes/{node}/drain", auth.Operate, s.onNode(s.cancelDrain)),
		handle("GET "+own+"/regions", auth.Operate, s.listRegions),
		handle("GET "+own+"/regions/{region}/drain", auth.Operate, s.onRegion(s.getDrain)),
		handle("PUT "+own+"/regions/{region}/drain", auth.Operate, s.onRegion(s.startDrain)),
		handle("DELETE "+own+"/regions/{region}/drain", auth.Operate, s.onRegion(s.cancelDrain)),
		handle("GET "+own+"/namespaces/{tenant}/{ns}/durability", auth.Administer, onNamespace(s.getDurability)),
		handle("PUT "+own+"/namespaces/{tenant}/{ns}/durability", auth.Administer, onNamespace(s.putDurability)),
		handle("GET "+own+"/topics/{domain}/{tenant}/{ns}/{topic}/where", auth.Administer, onTopic(s.where)),
		handle("POST "+own+"/topics/{domain}/{tenant}/{ns}/{topic}/move", auth.Operate, onTopic(s.move)),
	}
}

const maxTokenSeconds = 10 * 365 * 24 * 60 * 60

func (s *server) newToken(r *http.Request) (any, error) {
	var body client.TokenRequest
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	if body.ValidSeconds < 0 || body.ValidSeconds > maxTokenSeconds {
		return nil, refuse(errBadRequest, "a token can be valid for 1 second to 10 years, not %d seconds", body.ValidSeconds)
	}
	token, expires, err := s.Roster.NewToken(r.Context(), cmp.Or(time.Duration(body.ValidSeconds)*time.Second, membership.DefaultTokenLifetime))
	return client.Token{Token: token, Expires: expires}, err
}

// settledView is the map once this node has made up its mind about the others,
// which takes a moment after one has joined or fallen silent.
func (s *server) settledView(ctx context.Context) *netmap.View {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for {
		v := s.Roster.View()
		undecided := slices.ContainsFunc(v.Nodes, func(n *netmap.Node) bool { return !n.Reachable && !n.Silent || n.Presence == netmap.Doubtful })
		if !undecided || !pause(ctx) {
			return v
		}
	}
}

func describeNode(v *netmap.View, n *netmap.Node) client.Node {
	node := client.Node{
		Name: n.Name, Region: n.Region, Zone: n.Zone, Roles: n.Roles, Self: n == v.Self, State: n.Presence, Draining: n.Draining,
		Version: n.Version, ServiceURL: n.ServiceURL, AdminURL: n.AdminURL, PeerAddress: n.PeerAddress, Report: n.Report,
		ServiceURLTLS: n.ServiceURLTLS, AdminURLTLS: n.AdminURLTLS,
	}
	if n.Reachable {
		node.RoundTripMillis = new(float64(n.RoundTrip.Microseconds()) / 1000)
	}
	return node
}

func (s *server) listNodes(r *http.Request) (any, error) {
	v := s.settledView(r.Context())
	votes := s.votes(r.Context(), v)
	nodes := make([]client.Node, len(v.Nodes))
	for i, n := range v.Nodes {
		if nodes[i] = describeNode(v, n); n.Has(netmap.Meta) {
			nodes[i].Etcd = cmp.Or(votes[n.Name], "unknown")
		}
	}
	return nodes, nil
}

// votes says which members of an embedded etcd vote. It is empty while etcd is
// away, when the list of nodes is wanted most.
func (s *server) votes(ctx context.Context, v *netmap.View) map[string]string {
	if !slices.ContainsFunc(v.Nodes, func(n *netmap.Node) bool { return n.Has(netmap.Meta) }) {
		return nil
	}
	ctx, cancel := s.Meta.WhileAvailable(ctx)
	defer cancel()
	members, err := s.Meta.Members(ctx)
	if err != nil {
		return nil
	}
	votes := map[string]string{}
	for _, m := range members {
		if votes[m.Name] = "voter"; m.Learner {
			votes[m.Name] = "learner"
		}
	}
	return votes
}

func (s *server) listRegions(r *http.Request) (any, error) {
	return describeRegions(s.settledView(r.Context())), nil
}

func describeRegions(v *netmap.View) []client.Region {
	regions := []client.Region{}
	for _, name := range netmap.Regions(v.Nodes) {
		region := client.Region{Name: name, Down: []string{}, Draining: []string{}}
		for _, n := range v.Where(func(n *netmap.Node) bool { return n.Region == name }) {
			if region.Nodes++; n.Draining {
				region.Draining = append(region.Draining, n.Name)
			}
			if n.Presence == netmap.Absent {
				region.Down = append(region.Down, n.Name)
				continue
			}
			region.Topics += n.Topics
			region.Shadows.Count += n.Shadows.Count
			region.Shadows.Relays += n.Shadows.Relays
			region.Shadows.Homes += n.Shadows.Homes
			region.Shadows.Lag += n.Shadows.Lag
			region.DiskUsed += n.DiskUsed
			region.DiskFree += n.DiskFree
			if trip := describeNode(v, n).RoundTripMillis; trip != nil && (region.RoundTripMillis == nil || *trip < *region.RoundTripMillis) {
				region.RoundTripMillis = trip
			}
		}
		regions = append(regions, region)
	}
	return regions
}

func liveBrokers(v *netmap.View) []*netmap.Node {
	return v.Where(func(n *netmap.Node) bool { return n.Has(netmap.Broker) && n.Presence != netmap.Absent })
}

// nearestBroker prefers a broker that answers, then one that is staying, then
// this node's region, then the shortest round trip.
func (s *server) nearestBroker(r *http.Request) (any, error) {
	v := s.Roster.View()
	brokers := liveBrokers(v)
	if len(brokers) == 0 {
		return nil, refuse(errUnavailable, "no node with the broker role is up; see 'longhaul node list'")
	}
	for _, preferred := range []func(*netmap.Node) bool{
		func(n *netmap.Node) bool { return n.Reachable },
		func(n *netmap.Node) bool { return !n.Draining && !n.Leaving },
		func(n *netmap.Node) bool { return n.Region == v.Self.Region },
	} {
		if slices.ContainsFunc(brokers, preferred) {
			brokers = slices.DeleteFunc(brokers, func(n *netmap.Node) bool { return !preferred(n) })
		}
	}
	nearest := describeNode(v, slices.MinFunc(brokers, func(a, b *netmap.Node) int { return cmp.Compare(a.RoundTrip, b.RoundTrip) }))
	if !s.identity(r).Super {
		nearest.PeerAddress, nearest.Report = "", netmap.Report{} // The load is all tenants' together.
	}
	return nearest, nil
}

// lookupAnswer is a broker in the words of Pulsar's HTTP lookup.
func lookupAnswer(l topic.Location) map[string]string {
	urls := map[string]string{
		"brokerUrl": l.ServiceURL, "nativeUrl": l.ServiceURL, "brokerUrlTls": l.ServiceURLTLS, "httpUrl": l.AdminURL, "httpUrlTls": l.AdminURLTLS,
	}
	// The C++ and Python clients refuse an answer that lacks either broker URL, even the one that they do not use.
	maps.DeleteFunc(urls, func(key, url string) bool { return url == "" && key != "brokerUrl" && key != "brokerUrlTls" })
	return urls
}

// listBrokers names the live brokers as Pulsar does, by their HTTP addresses.
func (s *server) listBrokers(r *http.Request) (any, error) {
	if cluster := r.PathValue("cluster"); cluster != "" && cluster != s.Catalog.Cluster() {
		if slices.Contains(s.clusters(), cluster) {
			return nil, unsupported("only the brokers of this cluster, %s, are listed here; ask a node of %s", s.Catalog.Cluster(), cluster)
		}
		return notImplemented(r)
	}
	addresses := []string{}
	for _, n := range liveBrokers(s.Roster.View()) {
		_, address, _ := strings.Cut(cmp.Or(n.AdminURL, n.AdminURLTLS), "://")
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func (s *server) removeNode(r *http.Request, nodes []string) (any, error) {
	force, err := option(r, "force", false)
	loseData, err2 := option(r, "lose_data", false)
	if err := cmp.Or(err, err2); err != nil {
		return nil, err
	}
	if loseData && !force {
		return nil, refuse(errBadRequest, "lose_data goes with force")
	}
	s.settledView(r.Context())
	ctx, cancel := unbroken(r.Context())
	defer cancel()
	err = s.Roster.Remove(ctx, nodes[0], membership.Removal{Force: force, LoseData: loseData})
	if err != nil && statusOf(err) == http.StatusInternalServerError {
		err = refuse(membership.ErrRefused, "%v", err) // etcd's own reasons for keeping a voter
	}
	return nil, err
}
