package link

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// The origins of a copyModel: the sender's own, one that it relays, and one that it does not.
var modelOrigins = []topic.Origin{{Cluster: "a", Log: 1}, {Cluster: "r", Log: 2}, {Cluster: "x", Log: 3}}

// copyModel is a sender's topic with one entry in each record, a receiver, and the
// stream between them.
type copyModel struct {
	t      require.TestingT
	cursor cursor

	log   []topic.Run
	marks map[topic.Origin]topic.Mark
	// start is the first position that is retained, and savedHold what a restart finds.
	start, savedHold uint64

	runs          []topic.Run
	confirmations []confirmation
	// theirs is what the receiver has appended, and durable what a crash would keep.
	theirs, durable []topic.Run
	gaps            int
}

func newCopyModel(t require.TestingT, relays bool, start int64) *copyModel {
	routes := []catalog.Route{{From: "a", To: "b", Start: start}}
	if relays {
		routes = append(routes, catalog.Route{From: "r", To: "b", Via: "a", Start: start})
	}
	plan := newPlan(catalog.Policies{Routes: routes}, "a", "b")
	return &copyModel{t: t, cursor: newCursor(plan, modelOrigins[0], 0), marks: map[topic.Origin]topic.Mark{}}
}

func (m *copyModel) end() uint64 { return uint64(len(m.log)) }

func (m *copyModel) append(origin topic.Origin, count int) {
	for range count {
		data := append(binary.BigEndian.AppendUint32([]byte{0x0e, 0x01}, uint32(m.end())), 0, 0, 0, 0)
		run := topic.Run{Origin: origin, From: m.marks[origin], Entries: []entry.Entry{{Time: int64(m.end()) + 1, Messages: 1, Data: data}}}
		m.log, m.marks[origin] = append(m.log, run), run.End()
		m.cursor.grew(topic.Frontier{End: m.end(), Published: m.marks[modelOrigins[0]].Next, Exact: true}, int64(m.end()))
	}
}

func lastMark(runs []topic.Run, origin topic.Origin) topic.Mark {
	for _, run := range slices.Backward(runs) {
		if run.Origin == origin {
			return run.End()
		}
	}
	return topic.Mark{}
}

func (m *copyModel) cut() {
	m.cursor.stop()
	m.runs, m.confirmations = nil, nil
}

func (m *copyModel) connect() {
	m.cut()
	m.durable = slices.Clip(m.theirs)
	var outsets []outset
	for _, origin := range modelOrigins {
		if m.cursor.plan.carries(origin.Cluster) {
			o := outset{origin: origin, theirs: lastMark(m.theirs, origin).Next, ours: m.marks[origin], position: m.end()}
			if at := slices.IndexFunc(m.log[m.start:], func(r topic.Run) bool { return r.Origin == origin && r.Next() > o.theirs }); at >= 0 {
				o.position = m.start + uint64(at)
				o.time = m.log[o.position].Entries[0].Time
			}
			outsets = append(outsets, o)
		}
	}
	m.cursor.begin(outsets, m.end())
}

// step reads some records and sends at most so many entries. It reports whether to go on.
func (m *copyModel) step(records uint64, allowed int) bool {
	if !m.cursor.sending {
		return false
	}
	from := max(m.cursor.read, m.start)
	s := topic.Scanned{Next: min(from+records, m.end())}
	for _, run := range m.log[from:s.Next] {
		if s.Time = run.Entries[0].Time; m.cursor.plan.carries(run.Origin.Cluster) {
			s.Runs = append(s.Runs, run)
		}
	}
	s.More = s.Next < m.end()
	runs, heldUp := m.cursor.take(m.cursor.read, s, func(*entry.Entry) bool { allowed--; return allowed >= 0 })
	m.runs = append(m.runs, runs...)
	return s.More || heldUp
}

// deliver accepts only an exact continuation, which is stricter than a topic, and a gap
// only for entries that are freed or older than the route.
func (m *copyModel) deliver() {
	for _, run := range m.runs {
		have := lastMark(m.theirs, run.Origin)
		if m.theirs = append(m.theirs, run); run.Skipped == "" {
			require.Equal(m.t, have, run.From)
			require.GreaterOrEqual(m.t, run.Entries[0].Time, m.cursor.plan.legs["a"].start)
			continue
		}
		m.gaps++
		require.Greater(m.t, run.From.Next, have.Next)
		for _, r := range m.log[m.start:] {
			if r.Origin == run.Origin && r.Next() > have.Next && r.Next() <= run.From.Next {
				require.Less(m.t, r.Entries[0].Time, m.cursor.plan.legs["a"].start, "a retained entry was skipped")
				require.Equal(m.t, topic.GapBeforeStart, run.Skipped)
			}
		}
	}
	m.runs = nil
}

func (m *copyModel) sync() {
	for _, run := range m.theirs[len(m.durable):] {
		if m.cursor.sending {
			m.confirmations = append(m.confirmations, confirmation{run.Origin, run.Next()})
		}
	}
	m.durable = slices.Clip(m.theirs)
}

func (m *copyModel) confirm(count int) {
	for ; count > 0 && len(m.confirmations) > 0; count-- {
		require.NoError(m.t, m.cursor.confirm(m.confirmations[0].origin, m.confirmations[0].count))
		m.confirmations = m.confirmations[1:]
	}
}

func (m *copyModel) drain() {
	for m.connect(); m.step(3, 2); {
	}
	m.deliver()
	m.sync()
	m.confirm(len(m.confirmations))
	for origin, mark := range m.marks {
		if !m.cursor.plan.carries(origin.Cluster) {
			mark = topic.Mark{}
		}
		require.Equal(m.t, mark, lastMark(m.theirs, origin))
	}
	require.Equal(m.t, m.end(), m.cursor.hold)
	require.Zero(m.t, m.cursor.oldest())
}

// actions are what may happen with no data lost on either side.
func (m *copyModel) actions() map[string]func(*rapid.T) {
	some := rapid.IntRange(1, 5)
	return map[string]func(*rapid.T){
		"append":  func(t *rapid.T) { m.append(rapid.SampledFrom(modelOrigins).Draw(t, "origin"), some.Draw(t, "count")) },
		"connect": func(*rapid.T) { m.connect() },
		"cut":     func(*rapid.T) { m.cut() },
		"step":    func(t *rapid.T) { m.step(uint64(some.Draw(t, "records")), some.Draw(t, "allowed")) },
		"deliver": func(*rapid.T) { m.deliver() },
		"progress": func(t *rapid.T) {
			m.step(8, 8)
			m.deliver()
			m.sync()
			m.confirm(some.Draw(t, "confirmations"))
		},
		"save and trim":  func(*rapid.T) { m.savedHold, m.start = m.cursor.hold, max(m.start, m.cursor.hold) },
		"restart sender": func(*rapid.T) { m.cut(); m.cursor = newCursor(m.cursor.plan, m.cursor.own, m.savedHold) },
		"crash receiver": func(*rapid.T) { m.cut(); m.theirs = m.durable },
	}
}

func TestEntriesCrossOnceAndInOrderThroughCutsAndRestarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newCopyModel(t, rapid.Bool().Draw(t, "relays"), 0)
		actions := m.actions()
		actions[""] = func(t *rapid.T) {
			for position, run := range m.log {
				if m.cursor.plan.carries(run.Origin.Cluster) && run.Next() > lastMark(m.durable, run.Origin).Next {
					require.LessOrEqual(t, m.cursor.hold, uint64(position), "the hold passed an unconfirmed entry")
					require.True(t, !m.cursor.known || m.cursor.oldest() <= run.Entries[0].Time, "lag is understated")
					break
				}
			}
		}
		for range 4 {
			t.Repeat(actions)
		}
		m.drain()
		require.Zero(t, m.gaps)
	})
}

func TestOnlyWhatIsFreedOrTooOldBecomesAGap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newCopyModel(t, rapid.Bool().Draw(t, "relays"), rapid.Int64Range(0, 20).Draw(t, "start"))
		actions := m.actions()
		actions["restore receiver"] = func(t *rapid.T) {
			m.cut()
			m.durable = slices.Clip(m.durable[:rapid.IntRange(0, len(m.durable)).Draw(t, "kept")])
			m.theirs = m.durable
		}
		actions["free while not routed"] = func(t *rapid.T) {
			m.cut()
			m.start = rapid.Uint64Range(m.start, m.end()).Draw(t, "start")
		}
		for range 4 {
			t.Repeat(actions)
		}
		m.drain()
	})
}

func TestParkedOriginHoldsTheLogWhileOthersGoOn(t *testing.T) {
	m := newCopyModel(t, true, 0)
	m.connect()
	m.append(modelOrigins[1], 1)
	m.step(1, 1)
	m.runs = nil
	require.NoError(t, m.cursor.park(modelOrigins[1]))
	m.append(modelOrigins[1], 1)
	m.append(modelOrigins[0], 1)
	m.step(5, 5)
	require.Equal(t, m.log[2:], m.runs)
	require.NoError(t, m.cursor.confirm(modelOrigins[0], 1))
	require.Zero(t, m.cursor.hold)
	m.drain()
}

func TestEntriesOfOtherOriginsAreNotRead(t *testing.T) {
	m := newCopyModel(t, false, 0)
	m.connect()
	m.append(modelOrigins[2], 100)
	require.Equal(t, m.end(), m.cursor.hold)
}

func TestUnconfirmedSendsTakeBoundedMemory(t *testing.T) {
	m, own := newCopyModel(t, false, 0), modelOrigins[0]
	m.connect()
	for m.append(own, maxFlights+100); m.step(1, 1); {
	}
	require.Len(t, m.cursor.strand(own).flights, maxFlights)
	require.NoError(t, m.cursor.confirm(own, maxFlights+99))
	require.EqualValues(t, maxFlights-1, m.cursor.hold)
	require.ErrorIs(t, m.cursor.confirm(own, maxFlights+101), errProtocol)
	require.NoError(t, m.cursor.confirm(own, maxFlights+100))
	require.Equal(t, m.end(), m.cursor.hold)
}

func TestForkIsNeverPlacedTooLate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		high := rapid.Uint64Max(100).Draw(t, "high")
		shared, freed := rapid.Uint64Max(high).Draw(t, "shared"), rapid.Uint64Max(high).Draw(t, "freed")
		confirmed := topic.Mark{Next: rapid.Uint64Max(shared).Draw(t, "confirmed")}
		at, err := lastCommon(confirmed, high, func(sequence uint64) (topic.Mark, verdict, error) {
			v := same
			if sequence < freed {
				v = unknown
			} else if sequence > shared {
				v = different
			}
			return topic.Mark{Next: sequence}, v, nil
		})
		require.NoError(t, err)
		if freed <= shared {
			require.Equal(t, shared, at.Next)
		} else {
			require.Equal(t, confirmed, at)
		}
	})
}

func TestLimitIsSharedOutAndFilled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.Int64Range(100_000, 1<<40).Draw(t, "limit")
		demands := append(rapid.SliceOfN(rapid.OneOf(rapid.Int64Range(0, limit), rapid.Just[int64](hungry)), 0, 30).Draw(t, "demands"), hungry)
		var total, used int64
		for i, budget := range divide(limit, demands) {
			require.GreaterOrEqual(t, budget, max(1, min(demands[i], limit/int64(len(demands)))))
			total, used = total+budget, used+min(budget, demands[i])
		}
		require.LessOrEqual(t, total, limit)
		require.Greater(t, used, limit/100*95)
	})
}
