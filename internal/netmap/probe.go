package netmap

import (
	"context"
	"encoding/json"
	"hash/crc32"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The services' names carry the version of their messages. Conditions are JSON.
//
// Probes cross every wide-area path ten times a second, so they are small. The
// question is the checksum of the last profile that the prober had. The answer is
// a count, then for each node that was heard its name and how many microseconds
// ago; and then the profile, as JSON, if it is another.
const (
	probeService      = "probe/1"
	conditionsService = "conditions/1"
)

// profile is the part of an echo that seldom changes.
type profile struct {
	Instance string `json:"instance"`
	Report   Report `json:"report"`
	// ToRegions has the shortest round trip to each region.
	ToRegions map[string]time.Duration `json:"to_regions"`
}

// echo answers a probe.
type echo struct {
	profile
	checksum uint32
	// Heard says how long ago each other node last answered this one.
	Heard map[string]time.Duration
}

func (m *Map) answerProbe(_ context.Context, _ *transport.Session, question []byte) ([]byte, error) {
	v := m.View()
	toRegions := v.toRegions()
	for region, trip := range toRegions {
		toRegions[region] = trip.Round(time.Millisecond) // Or it would change with each probe.
	}
	own, err := json.Marshal(profile{Instance: v.Self.Instance, Report: v.Self.Report, ToRegions: toRegions})
	if d := (varint.Decoder{Rest: question}); d.Number() == uint64(crc32.ChecksumIEEE(own)) {
		own = nil
	}
	var heard []byte
	var count uint64
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, p := range m.peers {
		if age := time.Since(p.heard); age < absentAfter {
			heard, count = varint.Append(varint.AppendBlob(heard, name), uint64(age.Microseconds())), count+1
		}
	}
	return slices.Concat(varint.Append(nil, count), heard, own), err
}

// update takes in the answer to a probe.
func (e *echo) update(answer []byte) error {
	d := varint.Decoder{Rest: answer}
	e.Heard = map[string]time.Duration{}
	for range d.Count() {
		name := string(d.Blob())
		e.Heard[name] = time.Duration(d.Number()) * time.Microsecond
	}
	if d.Err != nil || len(d.Rest) == 0 {
		return d.Err
	}
	e.profile, e.checksum = profile{}, crc32.ChecksumIEEE(d.Rest)
	return json.Unmarshal(d.Rest, &e.profile)
}

func (m *Map) probe(ctx context.Context, member Member, p *peer) {
	var e echo
	for ctx.Err() == nil {
		if session, err := m.Session(ctx, &Node{Member: member}); err == nil {
			start := time.Now()
			answer, err := session.Call(ctx, probeService, transport.Control, varint.Append(nil, uint64(e.checksum)))
			if err == nil && e.update(answer) == nil && e.Instance == member.Instance {
				m.record(p, time.Since(start), e)
			}
		} else {
			m.mu.Lock()
			p.refused()
			m.mu.Unlock()
		}
		select {
		case <-ctx.Done():
		case <-time.After(probeEvery):
		}
	}
}

func (m *Map) record(p *peer, took time.Duration, e echo) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	p.answered(now, took, e.Report)
	p.toRegions = e.ToRegions
	for name, age := range e.Heard {
		// The answer may have been held up for all of took.
		if other, when := m.peers[name], now.Add(-age-max(took-p.roundTrip/2, 0)); other != nil && when.After(other.rumoured) {
			other.rumoured = when
		}
	}
}
