package pilot

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

func TestTheHistoryOutlivesLeadersAndCrashes(t *testing.T) {
	ctx, p := t.Context(), &Pilot{Options: Options{Meta: metatest.New(t), Logger: slog.Default()}}
	require.Eventually(t, p.Meta.Available, time.Minute, 10*time.Millisecond)
	first := newHelm(p)
	require.NoError(t, first.history.save(ctx, bytes.Repeat([]byte{1}, 3*partBytes)))
	first = newHelm(p)
	first.remember(ctx) // What cannot be read is replaced.
	for minute := range 120 {
		first.tracker.Update(epoch.Add(time.Duration(minute)*time.Minute), twoRegions(), []navigator.Topic{
			{Name: "a/b/c", Demand: []navigator.Demand{{Published: navigator.Rate{Bytes: 1e6, Entries: 1e3}}}},
		})
	}
	require.Positive(t, first.tracker.Status().Models)
	first.save(ctx)
	parts, err := first.history.table.Scan(ctx, "")
	require.NoError(t, err)
	require.Len(t, parts, 1, "the older edition is gone")

	// A leader dies in the middle of a save, and another saves before it has loaded.
	require.NoError(t, first.history.table.Create(ctx, "7fffffffffffffff/000000", part{Data: []byte("torn"), Of: 2}))
	newHelm(p).save(ctx)
	next := newHelm(p)
	next.remember(ctx)
	require.Equal(t, first.tracker.Status(), next.tracker.Status())

	large := bytes.Repeat([]byte("0123456"), 150_000)
	require.NoError(t, next.history.save(ctx, large))
	loaded, err := first.history.load(ctx)
	require.NoError(t, err)
	require.Equal(t, large, loaded)
	require.Len(t, first.history.editions, 1)
}
