package wan

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzParsers(f *testing.F) {
	fuzztest.Run(f, []string{"20mbit", "1.5 Gbit/s", "none", "from,to,rtt_ms\neast,west,62.5\nwest,east,60\nwest,hub,9\n"},
		func(t *testing.T, text []byte) {
			if rate, err := ParseRate(string(text)); err == nil {
				again, err := ParseRate(rate.String())
				require.NoError(t, err)
				require.Equal(t, rate, again)
			}
		},
		func(t *testing.T, text []byte) {
			table, err := ReadTable(bytes.NewReader(text))
			require.True(t, table != nil || err != nil)
		})
}
