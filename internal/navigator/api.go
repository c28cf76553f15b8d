// Package navigator plans where topics go.
package navigator

import "errors"

const gigabyte = 1e9

// Watch remembers between rounds which moves were worth making. The zero value is ready.
type Watch struct{}

// Plan chooses moves.
func Plan(m *Map, topics []Topic, o Options) Result {
	owners := make([]int, len(topics))
	for i := range topics {
		owners[i] = topics[i].Owner
	}
	return Result{Owners: owners}
}

// Score rates an assignment of owners.
func Score(m *Map, topics []Topic, owners []int) Totals { return Scorer(m, topics)(owners) }

// Scorer is Score for many assignments of the same topics.
func Scorer(m *Map, topics []Topic) func(owners []int) Totals {
	return func([]int) Totals { return Totals{} }
}

// Explain says why the named topic is where it is.
func Explain(m *Map, topics []Topic, name string) (Explanation, error) {
	return Explanation{}, ErrNoTopic
}

// Route ranks regions for a new consumer of the named topic.
func Route(m *Map, topics []Topic, name string) ([]Stop, error) { return nil, ErrNoTopic }

// ErrNoTopic says that a name is not among the topics given.
var ErrNoTopic = errors.New("the topic is not on the map")

// Ensemble returns the region of each copy of a segment written in the region owner.
func Ensemble(m *Map, owner int, p Policy, demand []Demand) []int { return nil }

// Via returns the third region that a feed should go through, if any.
func Via(m *Map, from, to int, p Policy) (via int, ok bool) { return -1, false }

// WhatIf returns a copy of m with the edits made.
func WhatIf(m *Map, edits ...string) (*Map, error) { return m.Clone(), nil }
