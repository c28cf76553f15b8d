package txn

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzJournal(f *testing.F) {
	events := appendAdd(appendBegin(nil, 1, 0, "role", 5, 60), 1, participant(1))
	events = appendFinish(appendDecide(appendBegin(appendDecide(events, 1, true), 2, 0, "", 6, 70), 2, false), 2)
	snapshotOf := func(m *machine) (events []byte) {
		m.snapshot(func(part []byte) { events = append(events, part...) })
		return events
	}
	sample := newMachine(0, usualLimits)
	require.NoError(f, sample.replay(events))
	fuzztest.Run(f, [][]byte{events, snapshotOf(sample)}, func(t *testing.T, events []byte) {
		m, again := newMachine(0, usualLimits), newMachine(0, usualLimits)
		if m.replay(events) != nil {
			return
		}
		require.NoError(t, again.replay(snapshotOf(m)))
		require.Equal(t, m.live, again.live)
		require.Equal(t, m.begun, again.begun)
	})
}
