package admin

import (
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func TestHistoryIsBoundedAndKeepsPeaks(t *testing.T) {
	t.Parallel()
	var h history
	west, now := connection{cluster: "west"}, time.Unix(1e9, 0)
	for i := range 30 * 360 {
		now = now.Add(10 * time.Second)
		s := sample{Lag: 1}
		if i == 29*360 {
			s = sample{Lag: 99, Cut: true}
		}
		h.record(now, map[connection]sample{west: s})
	}
	for i, span := range spans {
		series := h.read(west, i)
		require.LessOrEqual(t, len(series), int(span.length/span.step)+1)
		require.WithinDuration(t, now.Add(-span.length), time.UnixMilli(series[0].Time), span.step+10*time.Second)
		require.Equal(t, span.length > time.Hour, slices.ContainsFunc(series, func(s sample) bool { return s.Lag == 99 && s.Cut }), span.name)
	}

	now = now.Add(-time.Minute)
	h.record(now, map[connection]sample{west: {}})
	require.True(t, slices.IsSortedFunc(h.read(west, 0), func(a, b sample) int { return int(a.Time - b.Time) }), "after the clock was set back")

	many := map[connection]sample{}
	for i := range 2 * maxSeries {
		many[connection{cluster: strconv.Itoa(i)}] = sample{}
	}
	h.record(now, many)
	require.Len(t, h.series, maxSeries)
	require.Empty(t, h.read(west, 0), "a link that is gone is forgotten")
}

func TestPathStates(t *testing.T) {
	t.Parallel()
	const trip = 60 * time.Millisecond
	for why, c := range map[string]struct {
		bearing netmap.Bearing
		state   string
	}{
		"":               {netmap.Bearing{RoundTrip: trip + trip/3, Inflow: 70, Bandwidth: 100}, "up"},
		"no measurement": {netmap.Bearing{}, "unknown"},
		"hears from":     {netmap.Bearing{RoundTrip: trip, Cut: true}, "cut"},
		"60 ms to 120":   {netmap.Bearing{RoundTrip: 2 * trip}, "slow"},
		"5% of":          {netmap.Bearing{RoundTrip: trip, Loss: 0.05, LossKnown: true}, "slow"},
		"from b to a":    {netmap.Bearing{RoundTrip: trip, Inflow: 90, Bandwidth: 100}, "slow"},
	} {
		self := &netmap.Node{Member: netmap.Member{Region: "a"}, Bearings: map[string]netmap.Bearing{"b": c.bearing}}
		p := describePath(&netmap.View{Self: self, Nodes: []*netmap.Node{self}}, connection{a: "a", b: "b"}, 60)
		require.Equal(t, c.state, p.State, why)
		require.Contains(t, p.Why, why)
	}
}

func TestOnATrustedNetworkOnlyBrowsersAreHeldToTheNodesNames(t *testing.T) {
	t.Parallel()
	s := server{Options: Options{Guard: new(auth.Guard), Hosts: []string{"queue.example"}}}
	for _, c := range []struct {
		host     string
		header   map[string]string
		admitted bool
	}{
		{"service.example", nil, true},
		{"service.example", map[string]string{"Accept-Language": "*", "Sec-Fetch-Mode": "cors"}, true},
		{"queue.example", map[string]string{"User-Agent": "Mozilla/5.0", "Origin": "http://queue.example"}, true},
		{"10.0.0.1", map[string]string{"User-Agent": "Mozilla/5.0"}, true},
		{"10.0.0.1", map[string]string{"Origin": "http://other.example"}, false},
		{"rebound.example", map[string]string{"User-Agent": "Mozilla/5.0"}, false},
		{"rebound.example", map[string]string{"User-Agent": "curl", "Accept-Language": ""}, false},
	} {
		r := httptest.NewRequest("GET", "http://"+c.host+"/", nil)
		for name, value := range c.header {
			r.Header.Set(name, value)
		}
		require.Equal(t, c.admitted, s.admit(r, auth.Credentials{}) == nil, "%+v", c)
	}
}
