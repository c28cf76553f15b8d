package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

const (
	// maxSeries covers the paths of 30 regions, and bounds a history to about 25 MB.
	maxSeries = 512
	// nodeInterval spaces the samples of a large cluster, where each asks every broker.
	nodeInterval = 100 * time.Millisecond
)

// span is how far back a series goes, with one sample for each step.
type span struct {
	name         string
	length, step time.Duration
}

var spans = [...]span{{"10m", 10 * time.Minute, 2 * time.Second}, {"2h", 2 * time.Hour, 20 * time.Second}, {"24h", 24 * time.Hour, 4 * time.Minute}}

// connection is a link, by its cluster, or a path, by its regions in the order of their names.
type connection struct{ cluster, a, b string }

// sample holds the highest figures of one step. Out is towards the other cluster,
// or from a path's first region, and like In is in bytes a second.
type sample struct {
	Time int64 `json:"time"` // in Unix milliseconds
	// Lag and RoundTrip are -1 if they are unknown.
	Lag       float32 `json:"lag_seconds"`
	RoundTrip float32 `json:"round_trip_ms"`
	Out       float32 `json:"out"`
	In        float32 `json:"in"`
	Cut       bool    `json:"cut,omitempty"`
}

// history is what this node has seen of links and paths since it started. It is
// kept in memory, for the console's charts.
type history struct {
	mu     sync.Mutex
	series map[connection]*[len(spans)][]sample
}

// record adds a sample to each series, and forgets those that got none.
func (h *history) record(now time.Time, samples map[connection]sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.series == nil {
		h.series = map[connection]*[len(spans)][]sample{}
	}
	maps.DeleteFunc(h.series, func(of connection, _ *[len(spans)][]sample) bool { _, ok := samples[of]; return !ok })
	for of, s := range samples {
		if h.series[of] == nil {
			if len(h.series) == maxSeries {
				continue
			}
			h.series[of] = new([len(spans)][]sample)
		}
		s.Time = now.UnixMilli()
		for i, span := range spans {
			h.series[of][i] = span.add(h.series[of][i], s)
		}
	}
}

func (p span) add(series []sample, s sample) []sample {
	step := p.step.Milliseconds()
	if n := len(series); n > 0 && series[n-1].Time/step == s.Time/step {
		last := series[n-1]
		series[n-1] = sample{s.Time, max(last.Lag, s.Lag), max(last.RoundTrip, s.RoundTrip), max(last.Out, s.Out), max(last.In, s.In), last.Cut || s.Cut}
		return series
	}
	// Samples from the future are left by a clock that was set back.
	series = slices.DeleteFunc(series, func(old sample) bool { return old.Time <= s.Time-p.length.Milliseconds() || old.Time > s.Time })
	return append(series, s)
}

// read returns a copy of a series, the oldest sample first.
func (h *history) read(of connection, span int) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.series[of] == nil {
		return []sample{}
	}
	return slices.Clone(h.series[of][span])
}

// KeepHistory samples the cluster's links and paths until the context ends.
func (h *Handler) KeepHistory(ctx context.Context) {
	for s := h.server; ; {
		v, samples := s.Roster.View(), map[connection]sample{}
		if !alarm.Sleep(ctx, max(spans[0].step, nodeInterval*time.Duration(len(v.Nodes)))) {
			return
		}
		for _, l := range s.Proof.Links(ctx) {
			samples[connection{cluster: l.Cluster}] = sampleLink(l)
		}
		v = s.Roster.View()
		for _, of := range pathsOf(v) {
			samples[of] = samplePath(v, of)
		}
		s.history.record(time.Now(), samples)
	}
}

func pathsOf(v *netmap.View) (paths []connection) {
	regions := netmap.Regions(v.Nodes)
	for i, a := range regions {
		for _, b := range regions[i+1:] {
			paths = append(paths, connection{a: a, b: b})
		}
	}
	return paths
}

func sampleLink(l proof.LinkStatus) sample {
	s := sample{Lag: -1, RoundTrip: -1, Out: float32(l.SentBytesPerSecond), In: float32(l.ReceivedBytesPerSecond), Cut: l.State == link.StateDown}
	if l.LagSeconds != nil {
		s.Lag = float32(*l.LagSeconds)
	}
	if l.Connected && l.RoundTripMillis > 0 {
		s.RoundTrip = float32(l.RoundTripMillis)
	}
	return s
}

func samplePath(v *netmap.View, of connection) sample {
	out, in := v.Path(of.a, of.b), v.Path(of.b, of.a)
	s := sample{Lag: -1, RoundTrip: -1, Cut: out.Cut || in.Cut}
	if !s.Cut {
		s.Out, s.In = float32(out.Flow), float32(in.Flow)
	}
	if !s.Cut && out.RoundTrip > 0 {
		s.RoundTrip = float32(out.RoundTrip.Microseconds()) / 1000
	}
	return s
}

func (s *server) getHistory(r *http.Request) (any, error) {
	if err := onlyOptions(r, "link", "region", "span"); err != nil {
		return nil, err
	}
	query, at := r.URL.Query(), 0
	if query.Has("span") {
		if at = slices.IndexFunc(spans[:], func(p span) bool { return p.name == query.Get("span") }); at < 0 {
			return nil, refuse(errBadRequest, "span must be 10m, 2h or 24h, not %.40q", query.Get("span"))
		}
	}
	switch links, regions := query["link"], query["region"]; {
	case len(links) == 1 && len(regions) == 0:
		return s.history.read(connection{cluster: links[0]}, at), nil
	case len(links) == 0 && len(regions) == 2:
		return s.history.read(connection{a: slices.Min(regions), b: slices.Max(regions)}, at), nil
	}
	return nil, refuse(errBadRequest, "name one link, as in ?link=west, or two regions, as in ?region=east&region=west")
}
