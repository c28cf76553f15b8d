package netmap

import (
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The services' names carry the version of their messages. Conditions are JSON.
//
// Probes cross every wide-area path ten times a second, so they are small. What
// changes less often is in sections of JSON, and the question is the checksum of each
// as the prober last had it. The answer is:
//
//	held      microseconds for which a pause of the node may have held it up
//	sections  a blob each, empty if the prober has it
//	ages      for each node of the roster, 0 if it is unheard, else 1 plus the
//	          milliseconds since it was heard
const (
	probeService      = "probe/1"
	conditionsService = "conditions/1"
)

// The sections are a profile, the Bearings by region, and the names of the other members.
const (
	profileSection = iota
	bearingsSection
	rosterSection
	sectionCount
)

type profile struct {
	Instance string `json:"instance"`
	Report   Report `json:"report"`
}

// card is what this node answers to all probes during one view.
type card struct {
	view      *View
	sections  [sectionCount][]byte
	checksums [sectionCount]uint64
	roster    []*contact
}

func newCard(v *View, contactOf func(name string) *contact) (card, error) {
	c := card{view: v}
	var names []string
	for _, n := range v.Nodes {
		if n != v.Self {
			names, c.roster = append(names, n.Name), append(c.roster, contactOf(n.Name))
		}
	}
	for i, section := range [sectionCount]any{profileSection: profile{v.Self.Instance, v.Self.Report}, bearingsSection: v.Self.Bearings, rosterSection: names} {
		text, err := json.Marshal(section)
		if err != nil {
			return card{}, err
		}
		c.sections[i], c.checksums[i] = text, uint64(crc32.ChecksumIEEE(text))
	}
	return c, nil
}

func (c *card) answer(question []byte, now time.Time, held time.Duration) []byte {
	d := varint.Decoder{Rest: question}
	answer := varint.Append(make([]byte, 0, 16+2*len(c.roster)), uint64(held.Microseconds()))
	for i, section := range c.sections {
		if d.Number() == c.checksums[i] {
			section = nil
		}
		answer = varint.AppendBlob(answer, section)
	}
	for _, other := range c.roster {
		var age uint64
		if since := now.Sub(other.heard); since < absentAfter+other.roundTrip {
			age = 1 + uint64(since.Milliseconds())
		}
		answer = varint.Append(answer, age)
	}
	return answer
}

func (m *Map) answerProbe(_ context.Context, _ *transport.Session, question []byte) (answer []byte, err error) {
	m.View() // It is made anew if the store has filled.
	m.mu.Lock()
	defer m.mu.Unlock()
	if v := m.view.Load(); m.card.view != v {
		m.card, err = newCard(v, func(name string) *contact { return m.peers[name].contact })
	}
	return m.card.answer(question, time.Now(), m.options.Pulse.Held()), err
}

// echo is the answers to one node's probes, put together.
type echo struct {
	checksums [sectionCount]uint64
	profile
	bearings  map[string]Bearing
	toRegions map[string]time.Duration
	roster    []string

	held time.Duration
	ages []uint64
}

func (e *echo) question() []byte { return varint.Append(nil, e.checksums[:]...) }

// update takes in the answer to a probe. Views share what was there, so that is
// replaced and never changed.
func (e *echo) update(answer []byte) error {
	d := varint.Decoder{Rest: answer}
	e.held = time.Duration(d.Number()) * time.Microsecond
	var err error
	for i := range sectionCount {
		text := d.Blob()
		if len(text) == 0 {
			continue
		}
		e.checksums[i] = uint64(crc32.ChecksumIEEE(text))
		switch i {
		case profileSection:
			err = errors.Join(err, replace(&e.profile, text))
		case bearingsSection:
			err = errors.Join(err, replace(&e.bearings, text))
			e.toRegions = roundTrips(e.bearings)
		case rosterSection:
			err = errors.Join(err, replace(&e.roster, text))
		}
	}
	e.ages = e.ages[:0]
	for range e.roster {
		e.ages = append(e.ages, d.Number())
	}
	if err = errors.Join(err, d.Err); err != nil {
		*e = echo{}
	}
	return err
}

func replace[T any](value *T, text []byte) error {
	*value = *new(T)
	return json.Unmarshal(text, value)
}

func roundTrips(bearings map[string]Bearing) map[string]time.Duration {
	trips := map[string]time.Duration{}
	for region, b := range bearings {
		if b.RoundTrip > 0 {
			trips[region] = b.RoundTrip
		}
	}
	return trips
}

func (m *Map) probe(ctx context.Context, member Member, p *peer) {
	var e echo
	for ctx.Err() == nil {
		if session, err := m.Session(ctx, &Node{Member: member}); err == nil {
			start := time.Now()
			answer, err := session.Call(ctx, probeService, transport.Control, e.question())
			took, held := time.Since(start), m.options.Pulse.Held()
			if err == nil && e.update(answer) == nil && e.Instance == member.Instance {
				m.record(p, took, held+e.held, &e)
			}
		} else {
			m.mu.Lock()
			p.refused()
			m.mu.Unlock()
		}
		alarm.Sleep(ctx, probeEvery)
	}
}

func (m *Map) record(p *peer, took, held time.Duration, e *echo) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	p.answered(now, took, e.Report)
	p.trips.timed(took, held)
	p.bearings, p.toRegions, p.unheard = e.bearings, e.toRegions, nil
	for i, name := range e.roster {
		if e.ages[i] == 0 {
			p.unheard = append(p.unheard, name)
			continue
		}
		// The answer may have been held up for all of took.
		when := now.Add(-time.Duration(e.ages[i])*time.Millisecond - max(took-p.roundTrip/2, 0))
		if other := m.peers[name]; other != nil && when.After(other.rumoured) {
			other.rumoured = when
		}
	}
}
