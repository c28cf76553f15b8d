package shadow

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzRange(f *testing.F) {
	fuzztest.Run(f, []string{"10.1.2.3/16=east", " fd00::/8 = west"}, func(t *testing.T, text []byte) {
		if r, err := ParseRange(string(text)); err == nil {
			again, err := ParseRange(r.Addresses.String() + "=" + r.Region)
			require.NoError(t, err)
			require.Equal(t, r, again)
		}
	})
}
