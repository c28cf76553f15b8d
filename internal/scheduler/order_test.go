package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestARivalMustLast(t *testing.T) {
	// rolledAfter asks at a pace for a minute, and returns when a rival first prevailed.
	rolledAfter := func(pace time.Duration, better func(asked int) string) (after time.Duration, asked int) {
		var r rival
		for ; after < time.Minute; after += pace {
			if r.prevails(now.Add(after), func() string { asked++; return better(asked) }) {
				break
			}
		}
		return after, asked
	}
	steady := func(int) string { return "e,z" }
	after, asked := rolledAfter(200*time.Millisecond, steady)
	require.Equal(t, rivalEvery+rivalFor, after)
	require.Equal(t, 6, asked)

	after, _ = rolledAfter(200*time.Millisecond, func(asked int) string { return []string{"e,z", "e,z", "", "e,w"}[asked%4] })
	require.Equal(t, time.Minute, after, "noise")

	after, asked = rolledAfter(20*time.Second, steady)
	require.Equal(t, time.Minute, after, "an idle topic")
	require.Zero(t, asked)
}
