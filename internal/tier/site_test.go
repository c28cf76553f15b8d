package tier

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRequestsOutlastARestartButNotAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := &site{patience: patience}, time.Now()
		require.NoError(t, s.send(t.Context(), 0, func(context.Context) error {
			if time.Since(start) < patience-time.Second {
				return errDown
			}
			return nil
		}))

		tries := 0
		silent := func(ctx context.Context) error {
			tries++
			<-ctx.Done()
			return ctx.Err()
		}
		require.ErrorIs(t, s.send(t.Context(), 0, silent), errSilent)
		tries = 0
		for range 100 {
			require.ErrorIs(t, s.send(t.Context(), 0, silent), errSilent)
		}
		require.Zero(t, tries, "nobody queues up behind a server that is known to be down")
		time.Sleep(probeEvery)
		require.NoError(t, s.send(t.Context(), 0, func(context.Context) error { return nil }))
	})
}
