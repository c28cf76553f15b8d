// Package wan emulates a wide-area network between processes on one machine.
//
// Each region has an HTTP CONNECT proxy on loopback. A process joins a region
// by dialling through that region's proxy (HTTPS_PROXY), and can reach only
// the destinations that were registered. One that cannot use a proxy dials a
// forwarded port of the region. Each directed pair of regions is a path, which
// all its connections share:
//
//   - Bytes and closes arrive half a round trip after they left, and setting up
//     a connection costs a whole one. Inside a region there is no delay.
//   - A limited path sends at its rate from one first-in, first-out queue of
//     bounded length, so a busy connection delays a quiet one, as behind a router.
//   - A cut is silent. Bytes and closes are held and new connections hang, so
//     only the ends' own timeouts notice. After Heal, the connections that
//     neither end gave up on continue with nothing missing.
//
// Packet loss and congestion control are not emulated. A connection holds a
// bounded number of bytes in each direction; beyond that its sender blocks.
// All methods of Network are safe for concurrent use.
package wan

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// Network is a set of regions and the paths between them.
type Network struct {
	lifetime context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu           sync.Mutex
	regions      []string
	paths        map[pair]*path
	proxies      map[string]string // region to proxy URL
	servers      []*http.Server
	destinations map[string]destination
	closed       bool
}

type pair struct{ from, to string }

type destination struct{ region, address string }

// New starts a proxy for each region. The paths begin with no delay and no limit.
func New(regions ...string) (*Network, error) {
	ctx, cancel := context.WithCancel(context.Background())
	n := &Network{
		paths:        map[pair]*path{},
		proxies:      map[string]string{},
		destinations: map[string]destination{},
		lifetime:     ctx,
		cancel:       cancel,
	}
	for _, region := range regions {
		if err := n.AddRegion(region); err != nil {
			n.Close()
			return nil, err
		}
	}
	return n, nil
}

// AddRegion starts a further region's proxy. Its paths begin with no delay and no limit.
func (n *Network) AddRegion(region string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return net.ErrClosed
	}
	if _, ok := n.proxies[region]; ok {
		return fmt.Errorf("region %q is listed twice", region)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("start the network of region %q: %w", region, err)
	}
	server := &http.Server{
		Handler:           &proxy{network: n, region: region, lifetime: n.lifetime},
		ReadHeaderTimeout: time.Minute,
	}
	n.proxies[region] = "http://" + listener.Addr().String()
	n.regions = append(n.regions, region)
	for _, other := range n.regions {
		n.paths[pair{region, other}], n.paths[pair{other, region}] = &path{}, &path{}
	}
	n.servers = append(n.servers, server)
	n.running.Go(func() { _ = server.Serve(listener) }) // Serve ends with Close.
	return nil
}

// Close ends every connection and stops the proxies.
func (n *Network) Close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.cancel()
	for _, server := range n.servers {
		_ = server.Close()
	}
	n.running.Wait()
}

// ProxyURL is the value of HTTPS_PROXY for a process in the region, or "" for
// an unknown region.
func (n *Network) ProxyURL(region string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.proxies[region]
}

// Register makes name, a "host:port" as clients dial it, lead to a loopback
// address in the given region. Registering a name again replaces it.
func (n *Network) Register(name, region, address string) error {
	if err := n.checkRegion(region); err != nil {
		return err
	}
	if _, _, err := net.SplitHostPort(name); err != nil {
		return fmt.Errorf("destination name: %w", err)
	}
	if parsed, err := netip.ParseAddrPort(address); err != nil || !parsed.Addr().IsLoopback() {
		return fmt.Errorf("destination %q: %q is not a loopback IP address with a port", name, address)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.destinations[strings.ToLower(name)] = destination{region, address}
	return nil
}

// SetRoundTrip sets the round trip between two regions, half in each direction.
func (n *Network) SetRoundTrip(a, b string, roundTrip time.Duration) error {
	if err := n.SetDelay(a, b, roundTrip/2); err != nil {
		return err
	}
	return n.SetDelay(b, a, roundTrip/2)
}

// SetDelay sets the time that bytes take in one direction. Bytes that are
// already under way keep their time of arrival, and are never overtaken.
func (n *Network) SetDelay(from, to string, delay time.Duration) error {
	if delay < 0 {
		return fmt.Errorf("the delay from %q to %q is negative", from, to)
	}
	return n.change(from, to, func(p *path) { p.setDelay(delay) })
}

// Degrade gives two regions another round trip, until Heal.
func (n *Network) Degrade(a, b string, roundTrip time.Duration) error {
	if roundTrip < 0 || roundTrip > maxRoundTrip {
		return fmt.Errorf("a round trip is from 0 to %v, not %v", maxRoundTrip, roundTrip)
	}
	degrade := func(p *path) { p.degrade(roundTrip / 2) }
	if err := n.change(a, b, degrade); err != nil {
		return err
	}
	return n.change(b, a, degrade)
}

// Limit sets the bandwidth in one direction. Unlimited removes the limit.
func (n *Network) Limit(from, to string, rate Rate) error {
	if err := rate.check(); err != nil {
		return err
	}
	return n.change(from, to, func(p *path) { p.setRate(rate) })
}

// Cut silently stops all traffic between two regions.
func (n *Network) Cut(a, b string) error {
	if err := n.CutOneWay(a, b); err != nil {
		return err
	}
	return n.CutOneWay(b, a)
}

// CutOneWay silently stops the traffic in one direction. Open connections go
// on carrying bytes the other way; new ones hang, whichever side dials.
func (n *Network) CutOneWay(from, to string) error { return n.change(from, to, (*path).cut) }

// Heal ends any cut between two regions, in both directions, and undoes Degrade.
func (n *Network) Heal(a, b string) error {
	if err := n.change(a, b, (*path).heal); err != nil {
		return err
	}
	return n.change(b, a, (*path).heal)
}

// Isolate cuts a region off from all others.
func (n *Network) Isolate(region string) error { return n.withOthers(region, n.Cut) }

// Reconnect heals every path between a region and the others.
func (n *Network) Reconnect(region string) error { return n.withOthers(region, n.Heal) }

func (n *Network) withOthers(region string, apply func(a, b string) error) error {
	err := n.checkRegion(region)
	n.mu.Lock()
	regions := n.regions
	n.mu.Unlock()
	for _, other := range regions {
		if err == nil && other != region {
			err = apply(region, other)
		}
	}
	return err
}

// PathState describes one direction between two regions.
type PathState struct {
	Delay time.Duration
	// Degraded says that Heal will change Delay.
	Degraded bool
	Limit    Rate
	Cut      bool
	Bytes    uint64 // delivered so far
	// Forwarded counts the connections that set out this way from a forwarded port.
	Forwarded uint64
	// Open counts the connections that were dialled this way and have not ended.
	Open int
}

// Path reports on one direction. It is the zero PathState for unknown regions.
func (n *Network) Path(from, to string) PathState {
	if p := n.path(from, to); p != nil {
		return p.state()
	}
	return PathState{}
}

func (n *Network) change(from, to string, apply func(*path)) error {
	for _, region := range []string{from, to} {
		if err := n.checkRegion(region); err != nil {
			return err
		}
	}
	if from == to {
		return fmt.Errorf("a path joins two different regions, but %q is named twice", from)
	}
	apply(n.path(from, to))
	return nil
}

func (n *Network) path(from, to string) *path {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.paths[pair{from, to}]
}

func (n *Network) checkRegion(region string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(n.regions, region) {
		return fmt.Errorf("there is no region %q; the regions are %s", region, strings.Join(n.regions, ", "))
	}
	return nil
}
