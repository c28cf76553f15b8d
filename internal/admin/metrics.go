package admin

import (
	"math"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

// metric is a series for each T. No label names a topic, so their number is
// bounded by the regions, the links and the namespaces that these were granted.
type metric[T any] struct {
	name, help string
	kind       prometheus.ValueType
	value      func(*T) float64
}

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// ifLagKnown keeps an unknown lag from showing as 0.
func ifLagKnown(value func(*proof.BrokerLink) float64) func(*proof.BrokerLink) float64 {
	return func(l *proof.BrokerLink) float64 {
		if l.LagSeconds == nil {
			return math.NaN()
		}
		return value(l)
	}
}

var linkMetrics = []metric[proof.BrokerLink]{
	{"pulsar_replication_rate_out", "Entries sent per second.", gauge, func(l *proof.BrokerLink) float64 { return l.Rates.SentEntries }},
	{"pulsar_replication_rate_in", "Entries received per second.", gauge, func(l *proof.BrokerLink) float64 { return l.Rates.ReceivedEntries }},
	{"pulsar_replication_throughput_out", "Bytes sent per second.", gauge, func(l *proof.BrokerLink) float64 { return l.Rates.SentBytes }},
	{"pulsar_replication_throughput_in", "Bytes received per second.", gauge, func(l *proof.BrokerLink) float64 { return l.Rates.ReceivedBytes }},
	{"pulsar_replication_backlog", "Entries that the other cluster has not confirmed; NaN if unknown.", gauge,
		ifLagKnown(func(l *proof.BrokerLink) float64 { return float64(l.LagEntries) })},
	{"pulsar_replication_delay_in_seconds", "Age of the oldest unconfirmed entry; NaN if unknown.", gauge,
		ifLagKnown(func(l *proof.BrokerLink) float64 { return *l.LagSeconds })},
	{"pulsar_replication_connected_count", "Topics that are sent over a connected link.", gauge,
		func(l *proof.BrokerLink) float64 { return oneIf(l.Connected) * float64(l.Topics) }},
	{"pulsar_replication_disconnected_count", "Topics that wait for their link.", gauge,
		func(l *proof.BrokerLink) float64 { return oneIf(!l.Connected) * float64(l.Topics) }},
	{"longhaul_link_backlog_bytes", "Estimated size of the unconfirmed entries; NaN if unknown.", gauge,
		ifLagKnown(func(l *proof.BrokerLink) float64 { return float64(l.LagBytes) })},
	{"longhaul_link_connected", "1 if the link has a session.", gauge, func(l *proof.BrokerLink) float64 { return oneIf(l.Connected) }},
	{"longhaul_link_paused", "1 if this cluster has paused the link.", gauge, func(l *proof.BrokerLink) float64 { return oneIf(l.Paused) }},
	{"longhaul_link_stalled", "1 if some topic makes no progress.", gauge, func(l *proof.BrokerLink) float64 { return oneIf(len(l.Stalled) > 0) }},
	{"longhaul_link_limit_bytes_per_second", "The cluster's bandwidth limit; 0 for none.", gauge, func(l *proof.BrokerLink) float64 { return float64(l.Limit) }},
	{"longhaul_link_round_trip_seconds", "Round trip of the session.", gauge, func(l *proof.BrokerLink) float64 { return l.RoundTripMillis / 1000 }},
	{"longhaul_link_sent_bytes_total", "Bytes sent, before compression.", counter, func(l *proof.BrokerLink) float64 { return float64(l.SentBytes) }},
	{"longhaul_link_wire_bytes_total", "Bytes sent, after compression.", counter, func(l *proof.BrokerLink) float64 { return float64(l.WireBytes) }},
	{"longhaul_link_received_bytes_total", "Bytes received, after decompression.", counter, func(l *proof.BrokerLink) float64 { return float64(l.ReceivedBytes) }},
}

var watermarkMetrics = []metric[proof.Watermark]{
	{"longhaul_link_watermark_timestamp_seconds", "All that the origin took before this time is here, except gaps; 0 if unknown.", gauge,
		func(w *proof.Watermark) float64 {
			if w.Time == nil {
				return 0
			}
			return float64(w.Time.UnixMilli()) / 1000
		}},
	{"longhaul_link_gap_entries", "Entries of the origin that will never arrive; NaN if unknown.", gauge,
		func(w *proof.Watermark) float64 {
			if w.Time == nil && w.GapEntries == 0 {
				return math.NaN()
			}
			return float64(w.GapEntries)
		}},
}

var needMetrics = []metric[navigator.Need]{
	{"longhaul_region_brokers_needed", "Brokers that the region needs for the topics that belong there; the same on every node.", gauge,
		func(n *navigator.Need) float64 { return float64(n.Need) }},
	{"longhaul_region_brokers", "Brokers in the region that take topics; the same on every node.", gauge, func(n *navigator.Need) float64 { return float64(n.Have) }},
}

var pilotMetrics = []metric[pilot.Pilot]{
	{"longhaul_scheduler_paused", "1 if planned moves are stopped.", gauge, func(p *pilot.Pilot) float64 { return oneIf(p.Paused()) }},
}

var moveMetrics = []metric[uint64]{
	{"longhaul_topic_moves_total", "Topics that this node has handed over or taken over.", counter, func(count *uint64) float64 { return float64(*count) }},
}

func collect[T any](out chan<- prometheus.Metric, metrics []metric[T], subject *T, labels prometheus.Labels) {
	for _, m := range metrics {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(m.name, m.help, nil, labels), m.kind, m.value(subject))
	}
}

// collector is a prometheus.Collector whose series come and go.
type collector struct{ *server }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	cluster := c.Catalog.Cluster()
	collect(out, pilotMetrics, c.Pilot, prometheus.Labels{"cluster": cluster})
	for _, need := range c.Pilot.BrokersNeeded() {
		collect(out, needMetrics, &need, prometheus.Labels{"cluster": cluster, "region": need.Region})
	}
	for reason, count := range c.Scheduler.MoveCounts() {
		collect(out, moveMetrics, &count, prometheus.Labels{"cluster": cluster, "reason": string(reason)})
	}
	for _, l := range c.Proof.BrokerLinks() {
		collect(out, linkMetrics, &l, prometheus.Labels{"cluster": cluster, "remote_cluster": l.Cluster})
	}
	for _, ns := range c.Proof.KeptWatermarks() {
		for _, w := range ns.Origins {
			collect(out, watermarkMetrics, &w, prometheus.Labels{"cluster": cluster, "namespace": string(ns.Namespace), "origin": w.Origin})
		}
	}
}

// metrics calls no other node: Prometheus scrapes each.
func (s *server) metrics(r *http.Request) (any, error) {
	registry := prometheus.NewRegistry()
	if err := registry.Register(collector{s}); err != nil {
		return nil, err
	}
	page := &answer{header: http.Header{}}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, r)
	page.WriteHeader(http.StatusOK)
	return page, nil
}
