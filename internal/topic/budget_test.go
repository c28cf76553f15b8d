package topic

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
)

func TestOneTenantCannotTakeAllMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := context.Background(), &Broker{unconfirmed: semaphore.NewWeighted(400), topicShare: 100}
		first := b.NewShare("persistent://a/ns/first")
		require.NoError(t, first.TakeSoon(ctx, 100))
		require.ErrorIs(t, first.TakeSoon(ctx, 1), ErrOverloaded)
		for range 2 {
			require.NoError(t, b.NewShare("persistent://a/other/t").TakeSoon(ctx, 100))
		}
		fourth := b.NewShare("persistent://a/ns/fourth")
		require.ErrorIs(t, fourth.TakeSoon(ctx, 100), ErrOverloaded)
		require.NoError(t, b.NewShare("persistent://b/ns/t").TakeSoon(ctx, 100))

		first.Give(100)
		require.NoError(t, fourth.TakeSoon(ctx, 100), "a refusal keeps nothing")
	})
}
