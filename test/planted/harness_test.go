//go:build planted

package planted

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/test/faults"
	"github.com/longhaul-mq/longhaul/test/faults/check"
	"github.com/longhaul-mq/longhaul/test/planted/bugs"
)

// exposures gives each bug the fault under which it loses acked messages.
var exposures = map[string]struct {
	fault faults.Fault
	hold  time.Duration
}{
	// Long enough for a takeover, and too short for clients to leave the old
	// owner, which then acks what waited in its sockets.
	bugs.NoFence.Name: {faults.Freeze, 2500 * time.Millisecond},
	// What was acked and not yet written dies with every store at once.
	bugs.AckBeforeSync.Name: {faults.KillAll, 200 * time.Millisecond},
	// The owner acks on its own store alone, while the others take over without it.
	bugs.MiscountedQuorum.Name: {faults.Isolate, 6 * time.Second},
}

func runHarness(t *testing.T, program string, bug bugs.Bug, duration, patience time.Duration) check.Findings {
	require.Contains(t, exposures, bug.Name)
	exposure := exposures[bug.Name]
	return faults.Run(t, faults.Options{
		Program: program, Topology: faults.ThreeRegions, Seed: 1, Duration: duration, Rate: 120, Patience: patience,
		Faults: []faults.Fault{exposure.fault}, MinHold: exposure.hold, MaxHold: exposure.hold, OwnersOnly: true,
	})
}

func TestHarnessCatches(t *testing.T) {
	sound, err := faults.Build(t.TempDir())
	require.NoError(t, err)
	for _, bug := range bugs.InBinary {
		t.Run(bug.Name, func(t *testing.T) {
			program, err := faults.Build(t.TempDir(), bug.Edits)
			require.NoError(t, err)
			t.Run("with the bug", func(t *testing.T) {
				t.Parallel()
				// The run ends at the first finding. A broken log may also stall clients.
				require.Contains(t, runHarness(t, program, bug, 20*time.Second, 20*time.Second), check.Lost)
			})
			t.Run("without", func(t *testing.T) {
				t.Parallel()
				require.Empty(t, runHarness(t, sound, bug, 8*time.Second, 90*time.Second))
			})
		})
	}
}

// The harness sees the loss in the logs, and `link verify` must fail too.
func TestHarnessCatchesALinkThatSkips(t *testing.T) {
	program, err := faults.Build(t.TempDir(), bugs.ResumeTooLate.Edits)
	require.NoError(t, err)
	findings := faults.Run(t, faults.Options{
		Program: program, Topology: faults.Relay, Seed: 1, Duration: 15 * time.Second, Rate: 120, Patience: time.Minute,
		Faults: []faults.Fault{faults.KillNode}, MinHold: 200 * time.Millisecond, MaxHold: time.Second,
	})
	require.Contains(t, findings, check.Lost)
	require.Contains(t, findings, check.Unverified)
}
