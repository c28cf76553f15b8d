package check

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// pipeline has one request, and a log of results that two clusters copy.
type pipeline struct {
	Checker
	requests *Log
	request  Message
	results  []*Log
	worker   *Producer
	sent     int64
}

func newPipeline() *pipeline {
	p := new(pipeline)
	p.requests, p.results = p.Log("requests"), p.Copies("results", "east", "far")
	p.worker = p.results[0].Producer("worker")
	payload, _ := p.requests.Producer("east").Send("a")
	p.request = Message{Key: "a", Payload: payload}
	p.requests.Holds(p.request)
	return p
}

// begin takes the request, and sends two results with one key.
func (p *pipeline) begin() (txn *Txn, results []Message) {
	txn = p.Begin()
	txn.Takes(p.requests, p.request)
	for range 2 {
		payload, acked := p.worker.SendIn(txn, "a")
		p.sent++
		acked(ID{Entry: p.sent})
		results = append(results, Message{ID{Entry: p.sent}, "a", payload})
	}
	return txn, results
}

func (p *pipeline) hold(east, far []Message) {
	for _, m := range east {
		p.results[0].Holds(m)
	}
	for _, m := range far {
		m.ID.Ledger = 9
		p.results[1].Holds(m)
	}
}

func TestTransactionsAndCopies(t *testing.T) {
	for name, c := range map[string]struct {
		play    func(p *pipeline, txn *Txn, m []Message)
		want    []Kind
		untaken int
	}{
		"aborted":          {play: func(*pipeline, *Txn, []Message) {}, untaken: 1},
		"aborted and seen": {play: func(p *pipeline, _ *Txn, m []Message) { p.hold(m, m) }, want: []Kind{Uncommitted}, untaken: 1},
		"unknown, nothing": {play: func(_ *pipeline, txn *Txn, _ []Message) { txn.Committing() }, untaken: 1},
		"unknown, all":     {play: func(p *pipeline, txn *Txn, m []Message) { txn.Committing(); p.hold(m, m) }},
		"unknown, half":    {play: func(p *pipeline, txn *Txn, m []Message) { txn.Committing(); p.hold(m[:1], m[:1]) }, want: []Kind{Torn}},
		"committed and not copied": {want: []Kind{Lost}, play: func(p *pipeline, txn *Txn, m []Message) {
			txn.Committing()
			txn.Committed()
			p.hold(m, m[1:])
			require.Equal(t, []int{0, 1}, []int{p.results[0].Skipped(), p.results[1].Skipped()})
		}},
		"a request that is served twice": {want: []Kind{Duplicated}, play: func(p *pipeline, txn *Txn, m []Message) {
			again, more := p.begin()
			txn.Committing()
			again.Committing()
			p.hold(append(m, more...), append(m, more...))
		}},
		"a view with the latest": {play: func(p *pipeline, txn *Txn, m []Message) {
			txn.Committing()
			p.hold(m, m)
			p.results[0].CompareView(m[1:])
		}},
		"a view without it": {want: []Kind{Stale}, play: func(p *pipeline, txn *Txn, m []Message) {
			txn.Committing()
			p.hold(m, m)
			p.results[0].CompareView(m[:1])
		}},
	} {
		p := newPipeline()
		txn, results := p.begin()
		c.play(p, txn, results)
		for _, l := range p.results {
			l.Compare()
		}
		require.Equal(t, c.want, slices.Sorted(maps.Keys(p.Findings())), name)
		require.Len(t, p.requests.Untaken(), c.untaken, name)
	}
}
