package proof

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func merged(unanswered []string, parts ...BrokerLink) LinkStatus {
	var answers []brokerStatus
	for _, p := range parts {
		p.Cluster, p.Connected = "b", p.State != link.StateDown
		answers = append(answers, brokerStatus{Links: []BrokerLink{p}})
	}
	return merge("b", answers, unanswered)
}

func TestUnknownLagIsNeverZero(t *testing.T) {
	idle := BrokerLink{Status: link.Status{State: link.StateUp, LagSeconds: new(0.0), SentBytes: 5}}
	l := merged(nil, idle, idle)
	require.Zero(t, *l.LagSeconds)
	require.Zero(t, *l.LagBytes)
	require.EqualValues(t, 10, l.SentBytes)
	for _, l := range []LinkStatus{merged(nil), merged([]string{"a-2"}, idle), merged(nil, idle, BrokerLink{Status: link.Status{State: link.StateDown}})} {
		require.Nil(t, l.LagSeconds)
		require.Nil(t, l.LagBytes)
		require.Nil(t, l.CatchUpSeconds)
	}
}

func TestWhyALinkIsSlow(t *testing.T) {
	stalled := func(code string) BrokerLink {
		return BrokerLink{Status: link.Status{State: link.StateStalled, Stalled: []link.Stall{{Topic: "t", Code: code}}}}
	}
	behind := func(wire float64) BrokerLink {
		return BrokerLink{Status: link.Status{State: link.StateCatchingUp, Limit: 1000}, Recent: Rates{WireBytes: wire}}
	}
	for want, part := range map[string]BrokerLink{
		"":              {Status: link.Status{State: link.StateUp}},
		SlowUnreachable: {Status: link.Status{State: link.StateDown}},
		SlowPaused:      {Status: link.Status{State: link.StateCatchingUp, Paused: true}},
		SlowRemoteDisk:  stalled("remote-disk-full"),
		SlowConflict:    stalled("shape-conflict"),
		SlowStalled:     stalled("not-granted"),
		SlowLimit:       behind(450),
		SlowLinkFull:    behind(100),
	} {
		l := merged(nil, part, part)
		require.Equal(t, want, l.Slow)
		require.Len(t, l.Stalled, len(part.Stalled))
	}
}

func TestForecasts(t *testing.T) {
	after := func(from, step int) []LinkStatus {
		var m meter
		status := link.Status{Cluster: "b", State: link.StateCatchingUp, LagSeconds: new(30.0)}
		for i := range 20 {
			status.LagBytes = uint64(from + i*step)
			m.add([]link.Status{status}, time.Unix(int64(i), 0))
		}
		links := []LinkStatus{merged(nil, m.rate(status, time.Unix(19, 0)))}
		store := func(free int64) *netmap.Node {
			return &netmap.Node{Member: netmap.Member{Roles: netmap.AllRoles}, Report: netmap.Report{DiskFree: free}}
		}
		forecast(links, &netmap.View{Nodes: []*netmap.Node{store(9000), store(5000)}})
		return links
	}
	shrinking, growing := after(2900, -100)[0], after(0, 100)[0]
	require.InDelta(t, 10, *shrinking.CatchUpSeconds, 0.01)
	require.Nil(t, shrinking.DiskFullSeconds)
	require.InDelta(t, 50, *growing.DiskFullSeconds, 0.01)
	require.Nil(t, growing.CatchUpSeconds)
}
