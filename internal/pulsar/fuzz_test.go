package pulsar

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzPattern(f *testing.F) {
	fuzztest.Run(f, []string{"persistent://public/default/orders-.*", "^non-persistent://a/b/(x|y)[0-9]{2}$", "public)|(x", strings.Repeat(".{0,1000}", 100)}, func(t *testing.T, text []byte) {
		pattern, err := compilePattern(string(text))
		if err != nil {
			require.ErrorIs(t, err, errNotAllowed)
			return
		}
		const name = "public/default/orders-1"
		require.Contains(t, []string{"", name}, pattern.FindString(name), "a pattern matches whole names")
	})
}
