package topic

import (
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Location is how clients reach a broker.
type Location struct {
	Node, Region string
	// A URL is empty if the broker has no such listener.
	ServiceURL, ServiceURLTLS, AdminURL, AdminURLTLS string
}

// MovedError says that another broker serves the topic.
type MovedError struct{ To Location }

func (e *MovedError) Error() string { return "the topic is served by " + e.To.Node }

// Presence is what this node believes of a broker. It only decides when a topic
// is taken over; epochs and fences make that safe even if it is wrong.
type Presence uint8

const (
	// Absent brokers are dead, cut off or no longer members.
	Absent Presence = iota
	// Doubtful ones have just fallen silent. It will be clear within a second.
	Doubtful
	// Present ones are alive, though perhaps only as seen by other nodes.
	Present
)

// Cluster is what a broker needs to know of the nodes around it.
type Cluster interface {
	// Broker describes a broker, which may be this one.
	Broker(node string) (Location, Presence)
	// Choose picks a broker for a topic that has none, for a client of this node.
	Choose(names.Topic) (Location, error)
	// Accepting reports whether this node is a broker that takes on more topics.
	Accepting() bool
	// MayOwn reports whether it also takes a topic as its owner, and not only as a shadow.
	MayOwn(names.Topic) bool
	// Placement places one topic's segments.
	Placement(names.Topic) Placement
	// AnyFull reports whether some store is full.
	AnyFull() bool
	// Isolated reports that this node seems cut off from most of the cluster,
	// which will give its topics to others.
	Isolated() bool
	// Reachable reports whether a store may still answer this node.
	Reachable(segment.StoreID) bool
}

// Placement places one topic's segments.
type Placement interface {
	log.Placer
	// Full reports that too few stores have room for new entries. It is called
	// for every append.
	Full() bool
}
