package topic

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

func TestAMoveRedirectsClients(t *testing.T) {
	r := newRig(t)
	a, b := r.broker("a"), r.broker("b")
	topic, err := a.Open(t.Context(), orders, true)
	require.NoError(t, err)
	p := attach(t, topic, "p")
	p.publish(send(0, "before"))
	var moved *MovedError
	_, err = b.Open(t.Context(), orders, false)
	require.ErrorAs(t, err, &moved)
	require.Equal(t, "a", moved.To.Node)

	require.NoError(t, a.Move(t.Context(), orders, Location{Node: "b"}))
	require.ErrorAs(t, receive(t, p.detached), &moved)
	require.Equal(t, "b", moved.To.Node)
	location, err := a.Lookup(t.Context(), orders)
	require.NoError(t, err)
	require.Equal(t, "b", location.Node)

	topic, err = b.Open(t.Context(), orders, false)
	require.NoError(t, err)
	attach(t, topic, "p").publish(send(0, "before"), send(1, "after"))
	require.Equal(t, []string{"before", "after"}, payloads(t, topic))
}

func TestARecreatedTopicIsAnotherOne(t *testing.T) {
	r := newRig(t)
	b := r.broker("a")
	old, err := b.Open(t.Context(), orders, true)
	require.NoError(t, err)
	p := attach(t, old, "p")
	p.publish(send(0, "old"))
	require.NoError(t, r.catalog.DeleteTopic(t.Context(), orders))
	require.ErrorIs(t, receive(t, p.detached), ErrClosed)
	_, err = b.Open(t.Context(), orders, false)
	require.ErrorIs(t, err, catalog.ErrTopicNotFound)

	topic, err := b.Open(t.Context(), orders, true)
	require.NoError(t, err)
	attach(t, topic, "p").publish(send(0, "old"))
	require.Equal(t, []string{"old"}, payloads(t, topic))
	require.NotEqual(t, old.Origin(), topic.Origin())
	oldLedger, oldEntry := old.Numbering().MessageID(0)
	ledger, _ := topic.Numbering().MessageID(0)
	require.Greater(t, ledger, oldLedger)
	_, ok := topic.Numbering().Offset(oldLedger, oldEntry, 1)
	require.False(t, ok)
}

func TestMessageIDs(t *testing.T) {
	const ids, end = Numbering(9), 1 << 30
	for _, offset := range []uint64{0, 1, 1<<28 - 1, 1 << 28, 1<<30 - 1} {
		ledger, entry := ids.MessageID(offset)
		require.Less(t, entry, int64(1<<28))
		back, ok := ids.Offset(ledger, entry, end)
		require.True(t, ok)
		require.EqualValues(t, offset, back)
		back, _ = ids.Offset(ledger, entry-1, end)
		require.Equal(t, int64(offset)-1, back)
	}
}

func copies(payloads ...string) []entry.Entry {
	entries := make([]entry.Entry, len(payloads))
	for i, payload := range payloads {
		if entries[i] = (entry.Entry{Messages: 1, Data: data(payload)}); strings.HasPrefix(payload, "secret") {
			entries[i] = entry.Entry{Data: Placeholder(data(payload))}
		}
	}
	return entries
}

func markOf(payloads ...string) (m Mark) {
	for _, payload := range payloads {
		m = m.Add(data(payload))
	}
	return m
}

func TestRunsFromAnotherCluster(t *testing.T) {
	r := newRig(t)
	topic, west := r.takeOver("a"), Origin{Cluster: "west", Log: 5}
	appendRun := func(from Mark, payloads ...string) error {
		done := make(chan error, 1)
		if err := topic.AppendRun(t.Context(), Run{Origin: west, From: from, Entries: copies(payloads...)}, func(err error) { done <- err }); err != nil {
			return err
		}
		return receive(t, done)
	}
	require.NoError(t, appendRun(Mark{}, "a", "secret", "b"))
	attach(t, topic, "p").publish(send(0, "local"))
	topic = r.takeOver("b")

	require.NoError(t, appendRun(markOf("a"), "secret", "b", "c", "secret too"))
	require.NoError(t, appendRun(Mark{}, "a"))
	all := markOf("a", "secret", "b", "c", "secret too")
	require.ErrorIs(t, appendRun(all.Add(data("missed")), "e"), ErrOriginGap)
	require.ErrorIs(t, appendRun(markOf("a", "secret", "B", "c"), "secret too", "d"), ErrOriginDiverged)

	topic = r.takeOver("c")
	require.Equal(t, []string{"a", "b", "local", "c"}, payloads(t, topic))
	marks, err := topic.Marks(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[Origin]Mark{west: all, topic.Origin(): markOf("local")}, marks)
	count, end := topic.Published()
	require.Equal(t, [2]uint64{1, 4}, [2]uint64{count, end})
	runs, err := topic.ReadRuns(t.Context(), 1, 1<<20)
	require.NoError(t, err)
	require.Equal(t, markOf("a", "secret"), runs[0].From)
	require.Equal(t, topic.Origin(), runs[1].Origin)
}

// freeAll gives retention the rounds that it needs for an open segment.
func freeAll(t *testing.T, topic *Topic, cutoff time.Time) (start uint64) {
	t.Helper()
	for range 4 {
		if topic.free(keep{since: cutoff, bytes: -1}, cutoff).spent {
			topic.log.Seal()
		}
		done := make(chan error, 1)
		topic.SetHold("nudge", rand.Uint64())
		(*host)(topic).Sync(func(err error) { done <- err })
		require.NoError(t, receive(t, done))
	}
	start, _ = topic.Bounds()
	return start
}

func TestOnlyWhatNobodyNeedsIsFreed(t *testing.T) {
	r := newRig(t)
	ctx, later := t.Context(), time.Now().Add(time.Hour)
	var topic *Topic
	var ends []uint64
	for i := range uint64(4) {
		topic = r.takeOver(fmt.Sprint(i))
		attach(t, topic, "p").publish(send(2*i, "even"), send(2*i+1, "odd"))
		ends = append(ends, topic.Frontier().End)
	}
	require.Zero(t, freeAll(t, topic, time.Now().Add(-time.Hour)), "recent")

	require.NoError(t, r.catalog.SetRoutes(ctx, orders.Namespace(), catalog.Mesh("east", "west")))
	require.Zero(t, freeAll(t, topic, later), "a link that has never connected needs everything")
	topic.SetLinkHold(LinkHold("west"), ends[1]-1)
	require.EqualValues(t, 2, freeAll(t, topic, later))

	require.NoError(t, topic.Subscriptions().Create(ctx, "s", 4))
	topic.SetLinkHold(LinkHold("west"), ends[3])
	require.EqualValues(t, 4, freeAll(t, topic, later))
	require.Len(t, payloads(t, topic), 4)

	require.NoError(t, topic.Subscriptions().Seek(ctx, "s", subscription.Position{Offset: subscription.Latest}))
	require.EqualValues(t, 8, freeAll(t, topic, later))

	topic = r.takeOver("last")
	require.Equal(t, ends[3], topic.Hold(LinkHold("west")))
	require.EqualValues(t, 8, topic.Subscriptions().Stats()[0].Floor)
	require.Equal(t, []uint64{8}, attach(t, topic, "q").publish(send(0, "next")))
}

func TestADeposedOwnerCannotVouchForItself(t *testing.T) {
	r := newRig(t)
	topic, done := r.takeOver("a"), make(chan error, 1)
	topic.Vouch(func(err error) { done <- err })
	require.NoError(t, receive(t, done))

	// Its record is on its way to the store while another broker takes over.
	r.pause()
	topic.Vouch(func(err error) { done <- err })
	require.Empty(t, done)
	r.takeOver("b")
	r.resume()
	require.ErrorIs(t, receive(t, done), ErrClosed)
}
