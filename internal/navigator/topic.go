package navigator

import (
	"slices"
	"time"
)

// Goal says what a namespace's placement favours. Anything else, such as the zero
// value, is Balanced.
type Goal string

// The goals.
const (
	Latency  Goal = "latency"
	Balanced Goal = "balanced"
	Cost     Goal = "cost"
)

// Policy is what a namespace asks of placement.
type Policy struct {
	Goal Goal `json:"goal,omitempty"`
	// Regions are the names of those that its data may enter. Empty is all.
	Regions []string `json:"regions,omitempty"`
	// Local keeps all copies in the owner's region.
	Local bool `json:"local,omitempty"`
	// AckRegions is how many regions must have an entry before it is acked. Zero is
	// two, or one if only one has stores.
	AckRegions int `json:"ack_regions,omitempty"`
}

func (p Policy) allows(region string) bool {
	return len(p.Regions) == 0 || slices.Contains(p.Regions, region)
}

// Rate is traffic a second.
type Rate struct {
	Bytes   float64 `json:"bytes"`
	Entries float64 `json:"entries"`
}

// Demand is the traffic of one region's clients on one topic.
type Demand struct {
	Region    int  `json:"region"`
	Published Rate `json:"published"`
	// Consumed is summed over subscriptions.
	Consumed Rate `json:"consumed"`
}

// Pin holds a topic on a node or in a region, by name. It gives way while nothing
// that it names may own the topic. The zero value is no pin.
type Pin struct {
	Node   string `json:"node,omitempty"`
	Region string `json:"region,omitempty"`
}

// Topic is what the planner knows of a topic or partition.
type Topic struct {
	Name string `json:"name"`
	// Owner is the index of its node, or -1.
	Owner  int    `json:"owner"`
	Pin    Pin    `json:"pin,omitzero"`
	Policy Policy `json:"policy,omitzero"`
	// Demand lists the regions that have any now.
	Demand []Demand `json:"demand,omitempty"`
	// Forecast is the demand expected at the end of the horizon. Empty is the same
	// as now. Plans are made for the mean of the two, with room for the greater.
	Forecast []Demand `json:"forecast,omitempty"`
	// Moved is when its owner last changed, if that is known.
	Moved time.Time `json:"moved,omitzero"`
}

// What a topic takes from its owner.
const (
	coreSecondsPerEntry = 5e-6
	coreSecondsPerByte  = 2e-9
	memoryPerTopic      = 16 << 10
	// bufferedSeconds is how much of what is published stays in memory at least.
	bufferedSeconds = 1
	// usualCopies is how many copies a segment gets if there are stores enough.
	usualCopies = 3
)

// Load is what a topic with this demand is taken to use on its owner.
func Load(demand []Demand) Resources {
	var entries, published, consumed float64
	for i := range demand {
		d := &demand[i]
		entries += sane(d.Published.Entries) + sane(d.Consumed.Entries)
		published += sane(d.Published.Bytes)
		consumed += sane(d.Consumed.Bytes)
	}
	return Resources{
		CPU:     entries*coreSecondsPerEntry + (published+consumed)*coreSecondsPerByte,
		Memory:  memoryPerTopic + published*bufferedSeconds,
		Network: published*(1+usualCopies) + consumed,
	}
}
