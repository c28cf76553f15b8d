package navigator

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	east = iota
	central
	west
	asia
)

// earth has four regions with three stores each, and so many brokers of two cores.
func earth(brokers int) *Map {
	trips := [][]float64{{0, 25, 70, 200}, {25, 0, 45, 170}, {70, 45, 0, 120}, {200, 170, 120, 0}}
	m := &Map{}
	for r, name := range []string{"east", "central", "west", "asia"} {
		m.Regions = append(m.Regions, Region{Name: name, Stores: 3, Compute: 0.04, Storage: 0.08, Egress: []float64{0.02, 0.02, 0.02, 0.02}})
		m.Paths = append(m.Paths, nil)
		for _, ms := range trips[r] {
			m.Paths[r] = append(m.Paths[r], Path{RoundTrip: ms})
		}
		for n := range brokers {
			m.Nodes = append(m.Nodes, Node{Name: fmt.Sprint(name, "-", n+1), Region: r, Capacity: Resources{CPU: 2}})
		}
	}
	return m
}

func rate(entries float64) Rate { return Rate{Entries: entries, Bytes: 1000 * entries} }

// from is the demand of clients that publish and consume in one region.
func from(region int, entries float64) []Demand {
	return []Demand{{Region: region, Published: rate(entries), Consumed: rate(entries)}}
}

func alike(count, owner int, demand []Demand) []Topic {
	topics := make([]Topic, count)
	for i := range topics {
		topics[i] = Topic{Name: fmt.Sprint("topic-", i), Owner: owner, Demand: demand}
	}
	return topics
}

// randomWorld has topics on random nodes, which take about the share fill of the
// cluster's room. Their demand leans towards the first regions.
func randomWorld(random *rand.Rand, regions, nodes, count int, fill float64) (*Map, []Topic) {
	m := &Map{}
	var x, y []float64
	for r := range regions {
		x, y = append(x, 200*random.Float64()), append(y, 100*random.Float64())
		price := 0.02 + 0.1*random.Float64()
		m.Regions = append(m.Regions, Region{Name: fmt.Sprint("r", r), Stores: 3, Compute: price / 2, Storage: price, Egress: slices.Repeat([]float64{price}, regions)})
	}
	for a := range regions {
		m.Paths = append(m.Paths, make([]Path, regions))
		for b := range regions {
			m.Paths[a][b].RoundTrip = 5 + math.Hypot(x[a]-x[b], y[a]-y[b])
		}
	}
	topics, cores := make([]Topic, count), 0.0
	for i := range topics {
		t := Topic{Name: fmt.Sprint("topic-", i), Owner: random.IntN(nodes), Policy: Policy{Goal: []Goal{Latency, Balanced, Cost}[random.IntN(3)], Local: random.IntN(4) == 0}}
		size := 100 * math.Exp(0.7*random.NormFloat64())
		for range 1 + random.IntN(3) {
			t.Demand = append(t.Demand, Demand{Region: random.IntN(1 + random.IntN(regions)), Published: rate(size * random.Float64()), Consumed: rate(size * random.Float64())})
		}
		topics[i], cores = t, cores+Load(t.Demand).CPU
	}
	for n := range nodes {
		m.Nodes = append(m.Nodes, Node{Name: fmt.Sprint("n", n), Region: n % regions, Capacity: Resources{CPU: cores / float64(nodes) / fill / Ceiling}})
	}
	return m, topics
}

// cluster acts on a plan every two seconds.
type cluster struct {
	m      *Map
	topics []Topic
	watch  Watch
	now    time.Time
	// noise, if set, gives the factor by which a demand is mismeasured.
	noise func() float64
}

func (c *cluster) run(d time.Duration) (moves []Move) {
	for range d / (2 * time.Second) {
		c.now = c.now.Add(2 * time.Second)
		seen := slices.Clone(c.topics)
		for i := 0; c.noise != nil && i < len(seen); i++ {
			seen[i].Demand = slices.Clone(seen[i].Demand)
			for k, d := range seen[i].Demand {
				seen[i].Demand[k] = Demand{Region: d.Region, Published: d.Published.scaled(c.noise()), Consumed: d.Consumed.scaled(c.noise())}
			}
		}
		for _, move := range Plan(c.m, seen, Options{Now: c.now, Watch: &c.watch}).Moves {
			c.topics[move.Index].Owner, c.topics[move.Index].Moved = c.m.NodeIndex(move.To), c.now
			moves = append(moves, move)
		}
	}
	return moves
}

func (c *cluster) on(node string) (count int) {
	for _, t := range c.topics {
		if t.Owner == c.m.NodeIndex(node) {
			count++
		}
	}
	return count
}
