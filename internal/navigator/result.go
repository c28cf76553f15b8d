package navigator

import "time"

// Options tune a plan. The zero value has the defaults.
type Options struct {
	// Now is the time of the plan, for Topic.Moved and Watch.
	Now time.Time
	// Horizon is how long a move has to pay for itself. Zero is DefaultHorizon.
	Horizon time.Duration
	// MaxMoves limits the moves of one plan. Zero is a tenth of the topics, from 16
	// to 1,000. Negative is no limit, as for a what-if. Giving a topic its first owner
	// does not count.
	MaxMoves int
	// Watch, if set, holds a move back until it has been worth making for a while,
	// and is updated by Plan. Pass the same one to each round that is acted on, and
	// none to a plan that is only shown.
	Watch *Watch
}

// DefaultHorizon is how far plans look ahead.
const DefaultHorizon = 10 * time.Minute

// Reason is the kind of cause that a move has.
type Reason string

// The reasons. With the first four, the topic cannot stay where it is.
const (
	ReasonUnowned    Reason = "unowned"
	ReasonClosed     Reason = "closed"
	ReasonNotAllowed Reason = "not-allowed"
	ReasonPinned     Reason = "pinned"
	ReasonOverload   Reason = "overload"
	ReasonStarved    Reason = "starved"
	ReasonPath       Reason = "path"
	ReasonLatency    Reason = "latency"
	ReasonForecast   Reason = "forecast"
	ReasonCost       Reason = "cost"
	ReasonShare      Reason = "share"
	ReasonRoom       Reason = "room"
)

// Move is a change of owner.
type Move struct {
	Topic string `json:"topic"`
	// Index is the topic's place among those given to Plan.
	Index int `json:"-"`
	// From and To are names of nodes. From is empty if the topic had no owner.
	From       string `json:"from"`
	To         string `json:"to"`
	FromRegion string `json:"from_region"`
	ToRegion   string `json:"to_region"`
	// Gain is by how much the topic's part of the objective falls. It is negative
	// for a topic that gives way to a limit or to another topic.
	Gain   float64 `json:"gain"`
	Reason Reason  `json:"reason"`
	// Why is the reason as a sentence.
	Why string `json:"why"`
}

// Totals is how good an assignment of owners is.
type Totals struct {
	// Objective is what plans minimise, in dollars an hour: the bill and the worth of
	// the time that entries wait, each weighted by its topic's goal.
	Objective float64 `json:"objective"`
	// Latency is the mean over entries published (until the receipt) and consumed
	// (from confirmation to delivery), in milliseconds. PublishLatency is that of the
	// former alone.
	Latency        float64 `json:"latency_ms"`
	PublishLatency float64 `json:"publish_latency_ms"`
	// EgressBytes is how many bytes a second cross between regions.
	EgressBytes float64 `json:"egress_bytes"`
	// EgressBill is their price, and Bill that with compute and storage, in dollars
	// an hour.
	EgressBill float64 `json:"egress_per_hour"`
	Bill       float64 `json:"bill_per_hour"`
	// PeakLoad is the greatest share of any resource in use on any open node.
	PeakLoad float64 `json:"peak_load"`
	// Overloaded counts the nodes whose topics take them past Ceiling, and Misplaced
	// the topics with no owner or with one that a hard limit excludes.
	Overloaded int `json:"overloaded"`
	Misplaced  int `json:"misplaced"`
}

// Feasible reports whether all hard limits are kept.
func (t Totals) Feasible() bool { return t.Overloaded == 0 && t.Misplaced == 0 }

// Ceiling is the share of a node's capacity that plans may fill.
const Ceiling = 0.85

// Need is how many brokers a region should have, to own the topics that are best
// placed there.
type Need struct {
	Region string `json:"region"`
	Have   int    `json:"have"`
	Need   int    `json:"need"`
}

// Result is a plan.
type Result struct {
	// Moves has at most one move for each topic, the most urgent first.
	Moves []Move `json:"moves"`
	// Waiting counts the moves held back by the limit or by the Watch.
	Waiting int `json:"waiting"`
	// Owners is each topic's node after the moves, or -1.
	Owners  []int  `json:"-"`
	Before  Totals `json:"before"`
	After   Totals `json:"after"`
	Brokers []Need `json:"brokers"`
}

// Explanation is why a topic is where it is.
type Explanation struct {
	Topic  string `json:"topic"`
	Owner  string `json:"owner"`
	Region string `json:"region"`
	Goal   Goal   `json:"goal"`
	// Verdict says in a sentence whether it stays or moves, and why.
	Verdict string `json:"verdict"`
	// Candidates has every region, the best first and the excluded last.
	Candidates []Candidate `json:"candidates"`
}

// Candidate is a topic's placement if its owner were in one region.
type Candidate struct {
	Region  string `json:"region"`
	Current bool   `json:"current"`
	// Excluded names the hard limit that rules the region out. The rest is then unset.
	Excluded string `json:"excluded,omitempty"`
	// Node is the broker that would own the topic, and Load its share in use then.
	Node string  `json:"node,omitempty"`
	Load float64 `json:"load"`
	// Objective is the sum of the three terms after it.
	Objective   float64 `json:"objective"`
	LatencyTerm float64 `json:"latency_term"`
	BillTerm    float64 `json:"bill_term"`
	LoadTerm    float64 `json:"load_term"`
	// Latency, EgressBytes and Bill are as in Totals.
	Latency     float64 `json:"latency_ms"`
	EgressBytes float64 `json:"egress_bytes"`
	Bill        float64 `json:"bill_per_hour"`
	// Ensemble has the region of each copy.
	Ensemble []string `json:"ensemble,omitempty"`
	Shadows  []Shadow `json:"shadows,omitempty"`
}

// Shadow is a region, other than the owner's, that serves clients of a topic.
type Shadow struct {
	Region string `json:"region"`
	// Source is how its consumers get entries; empty if it only relays producers.
	Source Source `json:"source,omitempty"`
	// Via is the region that its feed goes through, if any.
	Via string `json:"via,omitempty"`
}

// Source is where a region's consumers get a topic's entries from.
type Source string

// The sources.
const (
	FromOwner    Source = "owner"
	FromEnsemble Source = "ensemble"
	FromFeed     Source = "feed"
)

// Stop is a region that a new consumer could attach in.
type Stop struct {
	Region string `json:"region"`
	// Excluded names the hard limit that rules the region out. The rest is then unset.
	Excluded string `json:"excluded,omitempty"`
	Source   Source `json:"source,omitempty"`
	Via      string `json:"via,omitempty"`
	// Latency is from confirmation to delivery, in milliseconds.
	Latency float64 `json:"latency_ms"`
	// Bill is what the consumer would add, in dollars an hour.
	Bill float64 `json:"bill_per_hour"`
	// Load is the share in use on the region's least loaded broker.
	Load float64 `json:"load"`
}
