package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFailedCheckEndsTheTrial(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	at := target{adminURL: server.URL, serviceURL: "pulsar://" + server.Listener.Addr().String(), keys: &keys{}}
	var cleaned, wentOn bool
	_, err := at.try(t.Context(), time.Second, func(t *trial) {
		t.later(func() { cleaned = true })
		t.both(func() { <-t.ctx.Done() }, func() { t.number(append(payload(1, size-1), '!'), size) })
		wentOn = true
	})
	require.ErrorContains(t, err, "unchanged bytes")
	require.True(t, cleaned)
	require.False(t, wentOn)
}

func TestReportShowsMediansAndLosses(t *testing.T) {
	chosen, err := pick(features, []string{"seek-*"})
	require.NoError(t, err)
	all := results{}
	for _, ms := range []float64{9, 2, 1} {
		all.add(chosen[0], systems[0], sample{operations: 1000, cpu: time.Millisecond, value: ms})
	}
	all.add(chosen[0], systems[1], sample{operations: 1000, cpu: 3 * time.Millisecond, value: 1})
	var page strings.Builder
	require.NoError(t, all.print(&page, chosen))
	require.Regexp(t, `seek-id +2 ms +1 ms +0.50× +1 µs +3 µs +3.0×\nseek-time +- `, page.String())

	_, err = pick(features, []string{"seek"})
	require.ErrorContains(t, err, `"seek" matches none`)
}
