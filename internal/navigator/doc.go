// Package navigator chooses where topics go: their owners, the regions of their
// copies, their shadows and the paths of their feeds. It does no I/O, reads no
// clock, and gives the same answer to the same question. Its functions may run
// concurrently, except on one [Watch].
//
// # The model
//
// A publish is relayed from its client's region to the owner, and confirmed when
// the slowest store that the rule waits for has answered. An entry crosses once to
// each copy, and once into each further region that consumes it, however many
// subscriptions are there (terms.go, ensemble.go, class.go). On the owner it waits
// longer the fuller or the more starved of CPU that node is (fleet.go).
//
// The objective is the bill plus the worth of all that waiting, weighted by each
// topic's goal. The hard limits are a node's room, allowed regions, pins and
// closed nodes; durability decides the ensemble of every candidate. Only a topic
// that cannot stay where it is may be put on a node without room, if none has any.
//
// # A plan
//
//  1. The search finds the best owners it can, charging each move its cost spread
//     over the horizon (search.go). Where room is short, it prices the regions so
//     that room goes to the topics that gain most by it (prices.go), and then tries
//     exchanges among the heaviest topics.
//  2. Of the moves that lead there, those that have been worth making for long
//     enough (watch.go) are taken, best first and up to the limit, each with the
//     moves that make room for it (plan.go). A topic that keeps leaving the same
//     node because of its load is held there, for longer each time.
//  3. What is left of the limit evens out the brokers of each region (share.go).
//     Under light load that gains next to nothing in the objective, so it goes by
//     relative load. It is what gives a new broker its share.
package navigator
