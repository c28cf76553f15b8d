package pilot

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func FuzzReport(f *testing.F) {
	sample := report{ticket: 3, span: time.Second, regions: []string{"east"}}
	sample.add(7, []topic.Use{{}, {Region: "west"}})
	fuzztest.Run(f, [][]byte{sample.encode()}, func(t *testing.T, message []byte) {
		if r, err := decodeReport(message); err == nil {
			again, err := decodeReport(r.encode())
			require.NoError(t, err)
			require.Equal(t, r.regions, again.regions)
			require.Equal(t, r.rows, again.rows)
		}
	})
}
