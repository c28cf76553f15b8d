package proof

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// ledgers are a's book and b's account of it, under a clock that counts seconds.
type ledgers struct {
	t    *testing.T
	a, b *modelCluster
	book
	account
	second int64
}

func newLedgers(t *testing.T, count int) *ledgers {
	a, b := twoClusters(count)
	return &ledgers{t: t, a: a, b: b}
}

func (l *ledgers) now() time.Time { return time.Unix(l.second, 0) }

func (l *ledgers) review() {
	l.account.review(func(name names.Topic) segment.LogID {
		if m := l.b.topics[name]; m != nil {
			return m.log
		}
		return 0
	})
}

// round takes a second, and returns the size of its cut.
func (l *ledgers) round() (lines int) {
	l.second++
	if s, err := l.a.survey(query{All: true}, l.now()); err == nil && l.write(s) == nil {
		c := l.cut(pair{"a", "b"}, cutQuestion{Book: l.account.book, Page: l.account.page})
		l.enter(c, l.now())
		lines = len(c.Lines)
	}
	l.review()
	unsettled, probes := l.unsettled()
	s, err := l.b.survey(query{Probes: probes}, l.now())
	require.NoError(l.t, err)
	l.settle(unsettled, s.Rows)
	return lines
}

// mark is the watermark's second, or -1.
func (l *ledgers) mark() int64 {
	l.review()
	if w := l.watermark(l.now()); w.Time != nil {
		return w.Time.Unix()
	}
	return -1
}

func (l *ledgers) roundGives(want int64) {
	l.t.Helper()
	l.round()
	require.Equal(l.t, want, l.mark())
}

func TestWatermarkWaitsForWhatItMust(t *testing.T) {
	l := newLedgers(t, 10)
	source, copied := l.a.topics[orders], l.b.topics[orders]
	require.EqualValues(t, -1, l.mark())
	l.roundGives(1)
	require.Zero(t, l.round(), "an idle topic is in no cut")
	require.EqualValues(t, 2, l.mark())

	source.entries, source.hidden = numbers(0, 12), 2 // An open transaction.
	l.roundGives(2)
	source.hidden, copied.entries, copied.hidden = 0, numbers(0, 12), 2 // One at the destination.
	l.roundGives(2)
	copied.hidden = 0
	l.roundGives(5)

	source.failure = "its broker is down"
	l.roundGives(5)
	source.failure = ""
	l.roundGives(7)

	delete(l.b.topics, orders)
	require.EqualValues(t, -1, l.mark())
	l.roundGives(-1)
	copied.log, l.b.topics[orders] = 9, copied
	copied.gaps = []topic.Gap{{Origin: source.origin, End: 12, Reason: topic.GapDeleted}}
	l.roundGives(9)
	require.EqualValues(t, 12, l.watermark(l.now()).GapEntries)

	copied.gaps, source.entries = nil, numbers(0, 15)
	l.roundGives(9)
	delete(l.a.topics, orders)
	l.roundGives(11)
	require.Equal(t, []string{"gap 12-15"}, brief(l.watermark(l.now()).Gaps))
}

func TestWatermarkDistrustsACopyThatIsAheadOfARestoredOrigin(t *testing.T) {
	l := newLedgers(t, 100)
	l.roundGives(1)
	l.book, l.a.topics[orders].entries = book{}, numbers(0, 50)
	l.roundGives(2)
	l.a.topics[orders].entries = append(numbers(0, 50), -1, -2)
	l.roundGives(2)
}

func TestWatermarkTakesTheEarliestClock(t *testing.T) {
	now := time.Now()
	for _, s := range []stamp{{origin: now.Add(time.Hour), local: now}, {origin: now, local: now.Add(time.Hour)}} {
		require.WithinDuration(t, now, s.time(now.Add(2*time.Hour)), 5*time.Millisecond)
	}
}

func TestWatermarkMovesThroughALongBacklog(t *testing.T) {
	l := newLedgers(t, 0)
	const lag = 10 * maxDebts
	for n := 1; n <= 3*lag; n++ {
		l.a.topics[orders].entries, l.b.topics[orders].entries = numbers(0, n), numbers(0, n-lag)
		l.round()
		require.LessOrEqual(t, len(l.account.lines[orders].debts), maxDebts)
		if n > 2*lag {
			require.InDelta(t, n-lag-lag/8, l.mark(), lag/8)
		}
	}
}

func TestWatermarkIsNeverTooHigh(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		l := newLedgers(t, 0)
		clear(l.a.topics)
		clear(l.b.topics)
		logs := segment.LogID(10)
		// An entry is the second in which it was published.
		bring := func(name names.Topic, most int) {
			source := l.a.topics[name]
			if source == nil || source.unrouted {
				return
			}
			if logs++; l.b.topics[name] == nil {
				l.b.topics[name] = &model{log: logs, origin: source.origin}
			}
			copied := l.b.topics[name]
			copied.entries = slices.Clone(source.entries[:min(len(copied.entries)+most, len(source.entries))])
		}
		for range 300 {
			name := names.Topic(fmt.Sprint(orders, random.IntN(4)))
			source, action := l.a.topics[name], random.IntN(100)
			switch {
			case source == nil:
				logs++
				l.a.topics[name] = &model{log: logs, origin: topic.Origin{Cluster: "a", Log: logs}, unrouted: action < 30}
			case action < 30:
				source.entries = append(source.entries, int(l.second))
			case action < 55:
				bring(name, random.IntN(4))
			case action < 57:
				delete(l.b.topics, name)
			case action < 59:
				l.book = book{}
			case action < 60:
				l.account = account{}
			case action < 65:
				l.a.down = action == 60
			case action < 67 && source.unrouted && !l.a.down:
				source.unrouted = false
				l.round()
			default:
				l.round()
			}
			mark := l.mark()
			for name, source := range l.a.topics {
				have := 0
				if copied := l.b.topics[name]; copied != nil {
					have = len(copied.entries)
				}
				if !source.unrouted && have < len(source.entries) {
					require.LessOrEqual(t, mark, int64(source.entries[have]), "seed %d", seed)
				}
			}
		}
		l.a.down = false
		for name := range l.a.topics {
			bring(name, 1000)
		}
		l.roundGives(l.second + 1)
	}
}

func TestNewAccountLearnsOfATopicDeletedTooSoon(t *testing.T) {
	l := newLedgers(t, 10)
	copied := l.b.topics[orders]
	copied.entries = numbers(0, 4)
	l.a.bury(orders)
	l.roundGives(1)
	require.Equal(t, []string{"gap 4-10"}, brief(l.watermark(l.now()).Gaps))
	copied.entries = numbers(0, 10) // A relay still had them.
	l.roundGives(2)
	require.Empty(t, l.watermark(l.now()).Gaps)
}
