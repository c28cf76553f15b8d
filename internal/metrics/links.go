package metrics

import (
	"cmp"
	"math"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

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

func collectLinks(o *Options, p *page) {
	for _, l := range o.Proof.BrokerLinks() {
		collect(p, linkMetrics, &l, "remote_cluster", l.Cluster)
	}
	kept := o.Proof.KeptWatermarks()
	slices.SortFunc(kept, func(a, b proof.Watermarks) int { return cmp.Compare(a.Namespace, b.Namespace) })
	for _, ns := range capped(p, "watermarks", kept, topic.MaxCounted) {
		for _, w := range ns.Origins {
			collect(p, watermarkMetrics, &w, "namespace", string(ns.Namespace), "origin", w.Origin)
		}
	}
}
