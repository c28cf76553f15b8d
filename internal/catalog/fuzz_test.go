package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func FuzzParsers(f *testing.F) {
	fuzztest.Run(f, []string{"east,west", "a>b>c, c>a", "edge-*>hub,hub>edge-?", "*", "none", "regions=2", "Local"},
		func(t *testing.T, text []byte) {
			plan, err := ParsePlan(string(text))
			if err != nil {
				return
			}
			routes, _ := plan.Routes([]string{"a", "b", "c", "hub", "edge-1"})
			require.LessOrEqual(t, len(routes), MaxRoutes)
			for _, cluster := range plan.Named() {
				require.NoError(t, names.Check("cluster", cluster))
			}
		},
		func(t *testing.T, text []byte) {
			if d, err := ParseDurability(string(text)); err == nil {
				again, err := ParseDurability(d.String())
				require.NoError(t, err)
				require.Equal(t, d, again)
			}
		})
}
