//go:build s3

package faults

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// judgedSoak is long enough for caches to fill in its first third.
const judgedSoak = 45 * time.Minute

var (
	buildInto = flag.String("build-into", "", "only build the soak's nodes, into this directory")
	builtIn   = flag.String("built-in", "", "run the soak with the nodes that -build-into put in this directory")
)

func TestSoak(t *testing.T) {
	o := optionsFromFlags(t)
	// It is light and patient, so that it can share a machine.
	o.Rate, o.Patience, o.WatchEvery = max(o.Rate/5, 1), 4*time.Minute, 2*time.Second
	o.Lag, o.Thorough = 6*time.Second, o.Thorough && o.Duration >= judgedSoak
	if o.Duration > shortRun {
		o.Lag, o.MinRest = time.Minute, 3*time.Second
	}
	var err error
	switch {
	case *buildInto != "":
		require.NoError(t, os.MkdirAll(*buildInto, 0o755))
		t.Skip("only built", build(t, *buildInto, o))
	case *builtIn != "":
		o.Program, err = filepath.Abs(filepath.Join(*builtIn, launcherName))
		require.NoError(t, err)
	default:
		o.Program = build(t, t.TempDir(), o)
	}
	if findings := Soak(t, o); len(findings) > 0 {
		t.Errorf("the checker found:\n%v", findings)
	}
}
