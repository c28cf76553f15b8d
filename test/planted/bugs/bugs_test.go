package bugs

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../../.."

func TestEveryBugStillApplies(t *testing.T) {
	for _, bug := range slices.Concat(InBinary, InSimulation, InLinks) {
		_, err := bug.Overlay(root, t.TempDir())
		require.NoError(t, err)
	}
}

func TestTextMustOccurOnce(t *testing.T) {
	for _, old := range []string{"text that is gone", "github.com"} {
		_, err := Bug{"stale", []Edit{{File: "go.mod", Old: old}}}.Overlay(root, t.TempDir())
		require.ErrorContains(t, err, "not once")
	}
}
