package txn

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
)

var seed = flag.Uint64("seed", 0, "run the random histories with this seed only")

func participant(i int) Participant {
	p := Participant{Name: fmt.Sprint("t", i/2), Log: names.TopicAt(fmt.Sprint("public/default/t", i/2))}
	if i%2 == 1 {
		p.Subscription = "s"
	}
	return p
}

// told is what the world has heard about a transaction. Nothing that a coordinator
// says later may disagree.
type told struct {
	role         string
	deadline     int64
	outcome      Status
	participants map[Participant]bool
}

// history drives a machine as a coordinator does, over a journal that may lose any
// part of what is not confirmed.
type history struct {
	*testing.T
	random  *rand.Rand
	machine *machine
	now     int64

	journal [][]byte
	// confirmed entries survive. A replay may start at any entry up to hold.
	confirmed, hold int
	// answers wait for so many entries to be confirmed.
	answers []answer

	told map[entry.Txn]*told
	ids  []entry.Txn
}

type answer struct {
	after int
	give  func()
}

func (h *history) write(events []byte, give func()) {
	h.journal = append(h.journal, slices.Clone(events))
	h.answers = append(h.answers, answer{len(h.journal), give})
}

func (h *history) confirm() {
	h.confirmed += h.random.IntN(len(h.journal) - h.confirmed + 1)
	for len(h.answers) > 0 && h.answers[0].after <= h.confirmed {
		h.answers[0].give()
		h.answers = h.answers[1:]
	}
}

func (h *history) crash() {
	h.confirmed += h.random.IntN(len(h.journal) - h.confirmed + 1)
	h.journal, h.answers = h.journal[:h.confirmed], nil
	h.machine = h.replayFrom(h.random.IntN(h.hold + 1))
	whole := h.replayFrom(0)
	require.Equal(h, describeAll(whole), describeAll(h.machine))
	require.Equal(h, whole.roleBytes, h.machine.roleBytes)
	require.Equal(h, whole.begun, h.machine.begun)
}

func (h *history) replayFrom(first int) *machine {
	m := newMachine(h.machine.index, h.machine.limits)
	for _, events := range h.journal[first:] {
		require.NoError(h, m.replay(events))
	}
	return m
}

func describeAll(m *machine) (all []Transaction) {
	for _, number := range slices.Sorted(maps.Keys(m.live)) {
		all = append(all, m.live[number].describe())
	}
	return all
}

func (h *history) learn(id entry.Txn, commit bool) {
	outcome, was := map[bool]Status{true: Committed, false: Aborted}[commit], h.told[id]
	require.Equal(h, outcome, cmp.Or(was.outcome, outcome), "%v", id)
	was.outcome = outcome
}

func (h *history) begin() {
	role, timeout := fmt.Sprint("role", h.random.IntN(2)), time.Duration(1+h.random.IntN(300))*time.Millisecond
	u, err := h.machine.begin(h.random.Uint64N(3), role, h.now, timeout)
	if err != nil {
		require.ErrorIs(h, err, ErrLimit)
		return
	}
	h.write(h.machine.take(), func() {
		require.NotZero(h, u.id.Sequence)
		require.Equal(h, h.machine.index, CoordinatorOf(u.id))
		require.False(h, slices.ContainsFunc(h.ids, func(id entry.Txn) bool { return id.Sequence == u.id.Sequence }), "%v again", u.id)
		h.told[u.id], h.ids = &told{role: role, deadline: u.deadline, participants: map[Participant]bool{}}, append(h.ids, u.id)
	})
}

func (h *history) add(id entry.Txn) {
	p, was := participant(h.random.IntN(8)), h.told[id]
	_, err := h.machine.add(id, caller{Role: was.role}, h.now, []Participant{p, p})
	require.NotErrorIs(h, err, ErrNotFound)
	if err == nil {
		require.Zero(h, was.outcome)
		require.Less(h, h.now, was.deadline)
	}
	h.write(h.machine.take(), func() { was.participants[p] = was.participants[p] || err == nil })
}

func (h *history) end(id entry.Txn) {
	commit, was := h.random.IntN(3) > 0, h.told[id]
	before, u := h.machine.find(id)
	if u != nil {
		_, err := h.machine.end(id, caller{Role: "stranger"}, h.now, commit)
		require.ErrorIs(h, err, ErrNotFound)
	}
	_, err := h.machine.end(id, caller{Role: was.role}, h.now, commit)
	if err != nil {
		require.ErrorIs(h, err, ErrEnded)
	}
	if before == Open {
		require.Equal(h, commit && h.now >= was.deadline, err != nil)
	}
	h.write(h.machine.take(), func() { h.learn(id, commit == (err == nil)) })
}

// announce tells the participants, and finishes the transaction some time later.
func (h *history) announce(id entry.Txn) {
	status, u := h.machine.find(id)
	if u == nil || status == Open {
		return
	}
	logs := u.logs()
	h.write(h.machine.take(), func() {
		h.learn(id, status.Commits())
		for p, added := range h.told[id].participants {
			require.True(h, !added || slices.Contains(logs, p.Log), "%v misses %v", id, p)
		}
		h.machine.finish(id)
	})
}

func (h *history) snapshot() {
	h.write(h.machine.take(), func() {})
	first := len(h.journal)
	h.machine.snapshot(func(events []byte) { h.write(events, func() {}) })
	h.write(nil, func() { h.hold = first })
}

func (h *history) step() {
	h.now += h.random.Int64N(5)
	choice := h.random.IntN(100)
	if len(h.ids) == 0 || choice < 15 {
		h.begin()
		h.confirm()
		return
	}
	switch id := h.ids[len(h.ids)-1-h.random.IntN(min(len(h.ids), 12))]; {
	case choice < 35:
		h.add(id)
	case choice < 50:
		h.end(id)
	case choice < 53:
		h.machine.expire(id)
	case choice < 70:
		h.announce(id)
	case choice < 73:
		h.snapshot()
	case choice < 76:
		h.crash()
	default:
		h.confirm()
	}
}

func TestNothingThatWasToldIsEverContradicted(t *testing.T) {
	first, count := rand.Uint64(), uint64(100)
	if *seed != 0 {
		first, count = *seed, 1
	}
	for i := range count {
		t.Run(fmt.Sprint("seed=", first+i), func(t *testing.T) {
			h := &history{
				T: t, random: rand.New(rand.NewPCG(first+i, 0)), told: map[entry.Txn]*told{},
				machine: newMachine(int(first+i)&15, limits{participants: 6, roleBytes: 8000, bytes: 12_000, remembered: 1000}),
			}
			for range 600 {
				h.step()
				require.LessOrEqual(t, h.machine.bytes, h.machine.limits.bytes)
			}
			h.crash()
			for id, was := range h.told {
				status, _ := h.machine.find(id)
				require.NotEqual(t, Unknown, status)
				if was.outcome != Unknown {
					require.NotEqual(t, Open, status)
					h.learn(id, status.Commits())
				}
			}
			for _, u := range h.machine.live {
				h.machine.finish(u.id)
			}
			require.Zero(t, h.machine.bytes)
			require.Empty(t, h.machine.roleBytes)
		})
	}
}

func TestOneRoleCannotStarveAnother(t *testing.T) {
	m := newMachine(0, usualLimits)
	var last *unfinished
	for {
		u, err := m.begin(0, "greedy", 0, time.Hour)
		if err != nil {
			require.ErrorIs(t, err, ErrLimit)
			break
		}
		last = u
	}
	require.Greater(t, len(m.live), 15_000)
	_, err := m.begin(0, "modest", 0, time.Hour)
	require.NoError(t, err)
	_, err = m.add(last.id, caller{Role: "greedy"}, 0, []Participant{{Name: strings.Repeat("n", 500)}})
	require.ErrorIs(t, err, ErrLimit)

	// A snapshot of so many comes in parts.
	restored, parts := newMachine(0, usualLimits), 0
	m.snapshot(func(events []byte) {
		parts++
		require.NoError(t, restored.replay(events))
	})
	require.Greater(t, parts, 1)
	require.Equal(t, m.roleBytes, restored.roleBytes)

	_, err = m.end(last.id, caller{Operator: true}, 0, false)
	require.NoError(t, err)
	m.finish(last.id)
	_, err = m.begin(0, "greedy", 0, time.Hour)
	require.NoError(t, err)
}

func TestAnOutcomeThatIsForgottenIsNotGuessed(t *testing.T) {
	l := usualLimits
	l.remembered = 4
	m := newMachine(3, l)
	var ids []entry.Txn
	for range 6 {
		u, err := m.begin(1, "", 0, time.Hour)
		require.NoError(t, err)
		m.expire(u.id)
		m.finish(u.id)
		ids = append(ids, u.id)
	}
	restored := newMachine(3, l)
	m.snapshot(func(events []byte) { require.NoError(t, restored.replay(events)) })
	for i, want := range []Status{Unknown, Unknown, Aborted, Aborted, Aborted, Aborted, Unknown} {
		status, _ := restored.find(append(ids, m.idOf(1, 7))[i])
		require.Equal(t, want, status, "transaction %d", i)
	}
}

func TestAClockThatIsBehindDoesNotLengthenATimeout(t *testing.T) {
	began := (24 * time.Hour).Milliseconds()
	first, next := newMachine(0, usualLimits), newMachine(0, usualLimits)
	u, err := first.begin(0, "app", began, time.Minute)
	require.NoError(t, err)
	require.NoError(t, next.replay(first.take()))
	_, u = next.find(u.id)
	require.Equal(t, 40*time.Second, u.timeLeft(began+20_000))
	require.Equal(t, time.Minute, u.timeLeft(began-time.Hour.Milliseconds()))
}

func TestAJournalOfAnotherFormatIsRefused(t *testing.T) {
	data := frame(appendBegin(nil, 1, 0, "role", 1, 2))
	events, err := unframe(data)
	require.NoError(t, err)
	for cut := 1; cut < len(events); cut++ {
		require.Error(t, newMachine(0, usualLimits).replay(events[:cut]))
	}
	data[entry.HeaderSize]++
	_, err = unframe(data)
	require.ErrorContains(t, err, "format")
}
