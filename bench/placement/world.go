package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/sheet"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// What the tables do not say is assumed, and the same everywhere.
const (
	computePrice   = 0.04 // a core-hour
	storagePrice   = 0.08 // a GB-month
	egressPrice    = 0.02 // a GB
	storesARegion  = 3
	sampledRegions = 8
	// A region without a time zone is an hour from the first for each msAnHour of round trip.
	msAnHour = 15
)

var brokerCapacity = navigator.Resources{CPU: 8, Memory: 32 << 30, Network: 10e9 / 8}

// network is a table of round trips, with the optional columns of throughput and price.
type network struct {
	*wan.Table
	megabits, egress map[[2]string]float64
}

func readNetwork(r io.ReadSeeker) (*network, error) {
	table, err := wan.ReadTable(r)
	if err != nil {
		return nil, err
	}
	if _, err := r.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	n := &network{table, map[[2]string]float64{}, map[[2]string]float64{}}
	columns := []string{"throughput_mbps", "egress_usd_per_gb"}
	return n, sheet.Read(r, []string{"from", "to"}, columns, func(row sheet.Row) (err error) {
		for i, values := range []map[[2]string]float64{n.megabits, n.egress} {
			if row.Has(columns[i]) && err == nil {
				values[[2]string{row.Text("from"), row.Text("to")}], err = amount(row, columns[i])
			}
		}
		return err
	})
}

// between gives the value for a pair of regions, or else that of the reverse pair.
func between(values map[[2]string]float64, from, to string, otherwise float64) float64 {
	for _, pair := range [][2]string{{from, to}, {to, from}} {
		if value, ok := values[pair]; ok {
			return value
		}
	}
	return otherwise
}

// place is a region and its hours ahead of UTC.
type place struct {
	Name string  `json:"name"`
	Zone float64 `json:"zone"`
}

// places reads choices such as aws:us-east-1=-5. Without any, it picks regions at random.
func (n *network) places(choices []string, random *rand.Rand) ([]place, error) {
	known := n.Regions()
	if len(choices) == 0 {
		choices = slices.Sorted(slices.Values(known))
		random.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
		choices = choices[:min(len(choices), sampledRegions)]
	}
	var places []place
	for _, choice := range choices {
		name, zone, zoned := strings.Cut(strings.TrimSpace(choice), "=")
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("the table has no region %q; it has %s", name, strings.Join(known, ", "))
		}
		p := place{Name: name}
		for i, other := range places {
			roundTrip, ok := n.RoundTrip(other.Name, name)
			switch {
			case other.Name == name:
				return nil, fmt.Errorf("--regions names %q twice", name)
			case !ok:
				return nil, fmt.Errorf("the table has no round trip between %q and %q; choose others with --regions", other.Name, name)
			case i == 0:
				p.Zone = other.Zone + float64(min(12, roundTrip.Milliseconds()/msAnHour))
			}
		}
		if zoned {
			var err error
			if p.Zone, err = strconv.ParseFloat(zone, 64); err != nil || !(p.Zone >= -12 && p.Zone <= 14) {
				return nil, fmt.Errorf("the time zone in %q must be hours from UTC, from -12 to 14", choice)
			}
		}
		places = append(places, p)
	}
	if len(places) < 2 {
		return nil, errors.New("--regions must name at least two")
	}
	return places, nil
}

// chart makes the map of a cluster with the given number of brokers, dealt to the places in turn.
func (n *network) chart(places []place, brokers int) *navigator.Map {
	m := &navigator.Map{}
	for _, from := range places {
		region := navigator.Region{Name: from.Name, Stores: storesARegion, Compute: computePrice, Storage: storagePrice, Egress: make([]float64, len(places))}
		paths := make([]navigator.Path, len(places))
		for i, to := range places {
			if to != from {
				roundTrip, _ := n.RoundTrip(from.Name, to.Name)
				// To the navigator, a round trip of zero is one that nobody has measured.
				paths[i] = navigator.Path{RoundTrip: max(roundTrip.Seconds()*1000, 0.001), Bandwidth: between(n.megabits, from.Name, to.Name, 0) * 1e6 / 8}
				region.Egress[i] = between(n.egress, from.Name, to.Name, egressPrice)
			}
		}
		m.Regions, m.Paths = append(m.Regions, region), append(m.Paths, paths)
	}
	for i := range brokers {
		region := i % len(places)
		m.Nodes = append(m.Nodes, navigator.Node{Name: fmt.Sprintf("%s-%d", places[region].Name, 1+i/len(places)), Region: region, Capacity: brokerCapacity})
	}
	return m
}

// usage is the greatest share of any of a broker's resources that a load takes.
func usage(load navigator.Resources) float64 {
	return max(load.CPU/brokerCapacity.CPU, load.Memory/brokerCapacity.Memory, load.Network/brokerCapacity.Network)
}

func plus(a, b navigator.Resources, times float64) navigator.Resources {
	return navigator.Resources{CPU: a.CPU + times*b.CPU, Memory: a.Memory + times*b.Memory, Network: a.Network + times*b.Network}
}
