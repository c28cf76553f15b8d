package traffic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNoonComesToEachRegionInTurn(t *testing.T) {
	s := &Sun{sites: make([]Site, 3), day: 3 * time.Minute}
	for minute := range 7 {
		now, noon := time.Duration(minute)*time.Minute, minute%3
		require.InDelta(t, 12, s.hour(noon, now), 0.01)
		require.InDelta(t, NoonRate, s.rate(noon, now), 0.01)
		require.InDelta(t, nightRate, s.rate((noon+1)%3, now), 0.01)
		require.Equal(t, noon, int(s.shift(now+29*time.Second))%3)
		require.Equal(t, (noon+1)%3, int(s.shift(now+31*time.Second))%3)
	}
}
