package scheduler

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const (
	// nodeBandwidth is what a node's network is taken to carry, in bytes a second.
	nodeBandwidth = 10e9 / 8
	// loadMargin is the difference in load below which brokers count as equal.
	loadMargin = 0.1
)

var errNoBroker = errors.New("no broker is available")

// load is the most used of a node's CPU, memory and bandwidth.
func load(n *netmap.Node) float64 { return max(n.CPU, n.Memory, n.Traffic/nodeBandwidth) }

func takesTopics(n *netmap.Node) bool {
	return n.Has(netmap.Broker) && n.Reachable && n.Presence == netmap.Present && !n.Draining && !n.Leaving
}

// owners are the brokers that may be given topics: those of the preferred regions,
// or all once those are down or leaving. One that is only slow to answer still
// counts, or every pause would scatter topics that must then be moved back.
func owners(v *netmap.View, preferred []string) []*netmap.Node {
	standing := v.Where(func(n *netmap.Node) bool {
		return slices.Contains(preferred, n.Region) && n.Has(netmap.Broker) && n.Presence != netmap.Absent && !n.Draining && !n.Leaving
	})
	if len(standing) == 0 {
		return v.Where(takesTopics)
	}
	if !slices.ContainsFunc(standing, takesTopics) {
		return standing
	}
	return slices.DeleteFunc(standing, func(n *netmap.Node) bool { return !takesTopics(n) })
}

// chooseBroker picks the broker for a topic that has none: the least loaded of the
// candidates in a region, or in the nearest that has one. Equals draw lots by the
// topic's name, which spreads a burst of new topics, and lets the nodes of a region
// agree without talking.
func chooseBroker(brokers []*netmap.Node, region string, name names.Topic) (*netmap.Node, error) {
	if len(brokers) == 0 {
		return nil, errNoBroker
	}
	nearest := slices.MinFunc(brokers, func(a, b *netmap.Node) int {
		return cmp.Or(cmp.Compare(distance(a, region), distance(b, region)), cmp.Compare(load(a), load(b)))
	})
	brokers = slices.DeleteFunc(brokers, func(n *netmap.Node) bool {
		return n.Region != nearest.Region || load(n) > load(nearest)+loadMargin
	})
	return drawLots(brokers, name), nil
}

func drawLots(nodes []*netmap.Node, name names.Topic) *netmap.Node {
	return slices.MinFunc(nodes, func(a, b *netmap.Node) int {
		return cmp.Compare(lot(string(name), a.Name, 1), lot(string(name), b.Name, 1))
	})
}

// chooseShadow picks a topic's broker for the clients of a region, in that region
// or the nearest that has one. Load plays no part: all nodes must agree, or
// entries would cross into the region once for each of their choices.
func chooseShadow(v *netmap.View, name names.Topic, region string) (*netmap.Node, error) {
	// A broker that only this node cannot reach still serves its own region.
	brokers := v.Where(func(n *netmap.Node) bool {
		return n.Has(netmap.Broker) && n.Presence == netmap.Present && !n.Draining && !n.Leaving
	})
	if len(brokers) == 0 {
		return nil, errNoBroker
	}
	away := func(n *netmap.Node) time.Duration { return distance(n, region) }
	if local := v.Where(func(n *netmap.Node) bool { return n.Region == region && n.ToRegions != nil }); len(local) > 0 {
		away = func(n *netmap.Node) time.Duration {
			if roundTrip, ok := local[0].ToRegions[n.Region]; ok || n.Region == region {
				return distance(&netmap.Node{Member: n.Member, Reachable: true, RoundTrip: roundTrip}, region)
			}
			return time.Hour
		}
	}
	nearest := slices.MinFunc(brokers, func(a, b *netmap.Node) int { return cmp.Compare(away(a), away(b)) })
	return drawLots(slices.DeleteFunc(brokers, func(n *netmap.Node) bool { return n.Region != nearest.Region }), name), nil
}
