//go:build operate

package console_test

import (
	"testing"

	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

func TestLinked(t *testing.T) {
	b := open(t, serve(t, demotest.Start(t, "east", "west")))
	b.see("h1", "Overview")
	b.shot("overview")
}
