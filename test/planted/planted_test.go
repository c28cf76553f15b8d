//go:build planted

package planted

import (
	"os/exec"
	"path"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/test/planted/bugs"
)

const root = "../.."

// caught matches the oracle's verdict, and not a panic or a failed build.
var caught = regexp.MustCompile(`seed \d+: invariant broken.*`)

// simulations has, by package, the bugs that its seeded test must catch.
var simulations = map[string][]bugs.Bug{"./internal/log/sim": bugs.InSimulation, "./internal/link": bugs.InLinks}

func simulate(t *testing.T, pkg string, bug bugs.Bug) (string, error) {
	overlay, err := bug.Overlay(root, t.TempDir())
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-count=1", "-vet=off", "-run=^TestSeeds$", pkg)
	cmd.Dir = root
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestSimulationPassesWithoutABug(t *testing.T) {
	for pkg := range simulations {
		output, err := simulate(t, pkg, bugs.Bug{})
		require.NoError(t, err, output)
	}
}

func TestSimulationCatches(t *testing.T) {
	for pkg, planted := range simulations {
		for _, bug := range planted {
			t.Run(path.Base(pkg)+"/"+bug.Name, func(t *testing.T) {
				output, err := simulate(t, pkg, bug)
				require.Error(t, err, "the bug went unnoticed")
				require.Regexp(t, caught, output)
				t.Log(caught.FindString(output))
			})
		}
	}
}
