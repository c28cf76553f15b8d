package proof

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const orders names.Topic = "persistent://public/default/orders"

var aToB = []catalog.Route{{From: "a", To: "b"}}

// data is a valid entry that holds a number.
func data(n int) []byte {
	b := binary.BigEndian.AppendUint64([]byte{0x0e, 0x01, 0, 0, 0, 0, 0, 0, 0, 0}, uint64(n))
	entry.Seal(b)
	return b
}

func numbers(from, end int) (all []int) {
	for n := from; n < end; n++ {
		all = append(all, n)
	}
	return all
}

func markAfter(entries []int) (m topic.Mark) {
	for _, n := range entries {
		m = m.Add(data(n))
	}
	return m
}

// model is a topic that holds entries of one origin.
type model struct {
	log     segment.LogID
	origin  topic.Origin
	entries []int
	// freed counts the entries whose marks are gone, and hidden those at the end that
	// an open transaction holds back.
	freed, hidden int
	unrouted      bool
	gaps          []topic.Gap
	failure       string
}

// modelCluster answers surveys as a cluster does.
type modelCluster struct {
	name   string
	topics map[names.Topic]*model
	down   bool
	graves []grave
}

// bury deletes a topic, and leaves its tombstone.
func (c *modelCluster) bury(name names.Topic) {
	m := c.topics[name]
	c.graves = append(c.graves, grave{Topic: name, Origin: m.origin, Mark: markAfter(m.entries), To: []string{"b"}})
	delete(c.topics, name)
}

func (c *modelCluster) survey(q query, now time.Time) (survey, error) {
	if c.down {
		return survey{}, errors.New("cut off")
	}
	if q.All {
		for _, name := range slices.Sorted(maps.Keys(c.topics)) {
			q.Probes = append(q.Probes, probe{Topic: name})
		}
	}
	s := survey{Time: now, Routes: aToB, Graves: c.graves}
	for _, p := range q.Probes {
		r := row{Topic: p.Topic}
		for _, g := range c.graves {
			if p.Buried && g.Topic == p.Topic {
				r.Buried = append(r.Buried, held{g.Origin, g.Mark})
			}
		}
		if m := c.topics[p.Topic]; m != nil && m.failure != "" {
			r.Error = m.failure
		} else if m != nil {
			readable := len(m.entries) - m.hidden
			r.Log, r.Origin, r.Gaps = m.log, topic.Origin{Cluster: c.name, Log: m.log}, m.gaps
			r.Written, r.Readable = uint64(len(m.entries)), uint64(readable)
			if m.origin == r.Origin {
				r.Own, r.Decided = markAfter(m.entries), markAfter(m.entries[:readable])
			} else {
				r.Copied = []held{{m.origin, markAfter(m.entries)}}
			}
			for _, at := range p.At {
				if p.Origin == m.origin && int(at) >= m.freed && int(at) < readable {
					r.At = append(r.At, markAfter(m.entries[:at]))
				}
			}
		}
		if m := c.topics[p.Topic]; c.name == "a" && m != nil && !m.unrouted {
			r.To = []string{"b"}
		}
		s.Rows = append(s.Rows, r)
	}
	return s, nil
}

// twoClusters both hold the numbers below count in orders, as published in a.
func twoClusters(count int) (a, b *modelCluster) {
	origin := topic.Origin{Cluster: "a", Log: 1}
	return &modelCluster{name: "a", topics: map[names.Topic]*model{orders: {log: 1, origin: origin, entries: numbers(0, count)}}},
		&modelCluster{name: "b", topics: map[names.Topic]*model{orders: {log: 2, origin: origin, entries: numbers(0, count)}}}
}

// verifyModels calls between, if set, before each answer.
func verifyModels(ctx context.Context, a, b *modelCluster, between func(cluster string, q query)) Report {
	turn := make(chan struct{}, 1)
	v := verification{options: VerifyOptions{Wait: 10 * time.Second}, routes: aToB, shared: aToB}
	v.ask = func(_ context.Context, cluster string, q query) (survey, error) {
		turn <- struct{}{}
		defer func() { <-turn }()
		if between != nil {
			between(cluster, q)
		}
		return map[string]*modelCluster{"a": a, "b": b}[cluster].survey(q, time.Now())
	}
	return v.run(ctx)
}
