package metrics

import (
	"cmp"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// The most topics and subscriptions in a scrape that asks for them.
const maxTopics, maxSubscriptions = 1000, 5000

// gaugeMetrics describe a namespace or a topic.
var gaugeMetrics = []metric[topic.Gauges]{
	{"pulsar_producers_count", "Connected producers.", gauge, func(g *topic.Gauges) float64 { return float64(g.Producers) }},
	{"pulsar_subscriptions_count", "Subscriptions.", gauge, func(g *topic.Gauges) float64 { return float64(g.Subscriptions) }},
	{"pulsar_consumers_count", "Connected consumers.", gauge, func(g *topic.Gauges) float64 { return float64(g.Consumers) }},
	{"pulsar_msg_backlog", "Unacknowledged entries, summed over subscriptions.", gauge, func(g *topic.Gauges) float64 { return float64(g.Backlog) }},
	{"pulsar_storage_size", "Bytes that are retained, in one copy.", gauge, func(g *topic.Gauges) float64 { return float64(g.Bytes) }},
	{"pulsar_storage_logical_size", "The same as pulsar_storage_size.", gauge, func(g *topic.Gauges) float64 { return float64(g.Bytes) }},
	{"pulsar_storage_backlog_size", "Estimated bytes that the slowest subscription has not acknowledged.", gauge,
		func(g *topic.Gauges) float64 { return float64(g.BacklogBytes) }},
	{"pulsar_storage_offloaded_size", "Bytes in S3.", gauge, func(g *topic.Gauges) float64 { return float64(g.ColdBytes) }},
	{"longhaul_storage_hot_bytes", "Bytes on the stores, in one copy.", gauge, func(g *topic.Gauges) float64 { return float64(g.HotBytes) }},
}

// flow is the traffic of a namespace, a topic or a broker.
type flow struct {
	in, out           topic.Rates
	messages, bytesIn uint64
}

var flowMetrics = []metric[flow]{
	{"pulsar_rate_in", "Messages taken in per second.", gauge, func(f *flow) float64 { return f.in.Messages }},
	{"pulsar_rate_out", "Messages delivered per second.", gauge, func(f *flow) float64 { return f.out.Messages }},
	{"pulsar_throughput_in", "Bytes taken in per second.", gauge, func(f *flow) float64 { return f.in.Bytes }},
	{"pulsar_throughput_out", "Bytes delivered per second.", gauge, func(f *flow) float64 { return f.out.Bytes }},
	{"pulsar_in_messages_total", "Messages taken in, from producers and links.", counter, func(f *flow) float64 { return float64(f.messages) }},
	{"pulsar_in_bytes_total", "Bytes taken in, from producers and links.", counter, func(f *flow) float64 { return float64(f.bytesIn) }},
}

var namespaceMetrics = []metric[topic.Summary]{
	{"pulsar_topics_count", "Topics that this broker serves as their owner.", gauge, func(s *topic.Summary) float64 { return float64(s.Topics) }},
	{"pulsar_out_messages_total", "Messages delivered to this broker's clients.", counter, func(s *topic.Summary) float64 { return float64(s.Total[topic.MessagesOut]) }},
	{"pulsar_out_bytes_total", "Bytes delivered to this broker's clients.", counter, func(s *topic.Summary) float64 { return float64(s.Total[topic.BytesOut]) }},
	{"longhaul_delayed_entries", "Entries that wait for their delivery time.", gauge, func(s *topic.Summary) float64 { return float64(s.Delayed) }},
	{"longhaul_unacked_messages", "Messages that shared consumers hold.", gauge, func(s *topic.Summary) float64 { return float64(s.Unacked) }},
}

// writeRanges are Pulsar's names for the ranges of topic.WriteBounds.
var writeRanges = [len(topic.WriteBounds) + 1]string{"le_0_5", "le_1", "le_5", "le_10", "le_20", "le_50", "le_100", "le_200", "le_1000", "overflow"}

var subscriptionMetrics = []metric[topic.RatedSubscription]{
	{"pulsar_subscription_back_log", "Unacknowledged entries.", gauge, func(s *topic.RatedSubscription) float64 { return float64(s.Backlog) }},
	{"pulsar_subscription_back_log_no_delayed", "Unacknowledged entries that are due.", gauge,
		func(s *topic.RatedSubscription) float64 { return float64(s.Backlog - min(s.Delayed, s.Backlog)) }},
	{"pulsar_subscription_delayed", "Entries that wait for their delivery time.", gauge, func(s *topic.RatedSubscription) float64 { return float64(s.Delayed) }},
	{"pulsar_subscription_unacked_messages", "Messages that shared consumers hold.", gauge, func(s *topic.RatedSubscription) float64 { return float64(s.Unacked) }},
	{"pulsar_subscription_blocked_on_unacked_messages", "1 if that limit holds deliveries back.", gauge, func(s *topic.RatedSubscription) float64 { return oneIf(s.Blocked) }},
	{"pulsar_subscription_msg_rate_out", "Messages delivered per second.", gauge, func(s *topic.RatedSubscription) float64 { return s.Rates.Messages }},
	{"pulsar_subscription_msg_throughput_out", "Bytes delivered per second.", gauge, func(s *topic.RatedSubscription) float64 { return s.Rates.Bytes }},
	{"pulsar_subscription_msg_rate_redeliver", "Redeliveries per second.", gauge, func(s *topic.RatedSubscription) float64 { return s.Rates.Redelivered }},
	{"pulsar_subscription_msg_ack_rate", "Acknowledgements per second.", gauge, func(s *topic.RatedSubscription) float64 { return s.Rates.Acked }},
	{"pulsar_subscription_msg_rate_expired", "Entries expired per second.", gauge, func(s *topic.RatedSubscription) float64 { return s.Rates.Expired }},
	{"pulsar_subscription_last_acked_timestamp", "Unix milliseconds of the last acknowledgement; 0 if there was none at this owner.", gauge,
		func(s *topic.RatedSubscription) float64 { return float64(max(s.LastAcked.UnixMilli(), 0)) }},
}

// summed are the metrics that Pulsar also has for a whole broker.
var summed = []string{"topics_count", "producers_count", "consumers_count", "rate_in", "rate_out", "throughput_in", "throughput_out", "storage_size", "msg_backlog"}

func collectNamespaces(o *Options, p *page) {
	sums, unconfirmed := map[string]float64{}, int64(0)
	for ns, s := range o.Broker.Summaries() {
		f := &flow{
			in:       topic.Rates{Messages: s.Rate(topic.MessagesIn), Bytes: s.Rate(topic.BytesIn)},
			out:      topic.Rates{Messages: s.Rate(topic.MessagesOut), Bytes: s.Rate(topic.BytesOut)},
			messages: s.Total[topic.MessagesIn], bytesIn: s.Total[topic.BytesIn],
		}
		collectAndSum(p, sums, gaugeMetrics, &s.Gauges, string(ns))
		collectAndSum(p, sums, flowMetrics, f, string(ns))
		collectAndSum(p, sums, namespaceMetrics, s, string(ns))
		for i, name := range writeRanges {
			p.gauge("pulsar_storage_write_latency_"+name, "Timed writes per minute that took up to so many milliseconds, and longer than the range before.",
				60*s.Rate(topic.Writes+i), "namespace", string(ns))
		}
		unconfirmed += s.Unconfirmed
	}
	for _, name := range summed {
		p.gauge("pulsar_broker_"+name, "The sum of pulsar_"+name+".", sums["pulsar_"+name])
	}
	throttled, cached := o.Broker.Memory()
	p.gauge("longhaul_memory_budget_bytes", "The node's --memory.", float64(o.Memory))
	for use, bytes := range map[string]int64{"unconfirmed": unconfirmed, "throttled": throttled, "cache": cached, "clients": o.Clients.Used()} {
		p.gauge("longhaul_memory_used_bytes", "Memory that messages take.", float64(bytes), "use", use)
	}
}

func collectAndSum[T any](p *page, sums map[string]float64, metrics []metric[T], subject *T, namespace string) {
	collect(p, metrics, subject, "namespace", namespace)
	for _, m := range metrics {
		sums[m.name] += m.value(subject)
	}
}

// collectTopics takes prefixes with or without the domain. An empty one matches all.
func collectTopics(o *Options, p *page, prefixes []string) {
	topics := slices.DeleteFunc(o.Broker.Loaded(), func(t *topic.Topic) bool {
		full := string(t.Name())
		_, short, _ := strings.Cut(full, "://")
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(full, prefix) || strings.HasPrefix(short, prefix) })
	})
	slices.SortFunc(topics, func(a, b *topic.Topic) int { return cmp.Compare(a.Name(), b.Name()) })
	// For a moment a broker may hold a deleted topic and its namesake.
	topics = slices.CompactFunc(topics, func(a, b *topic.Topic) bool { return a.Name() == b.Name() })
	subscriptions := 0
	for _, t := range capped(p, "topics", topics, maxTopics) {
		var g topic.Gauges
		if t.AddTo(&g); g.Topics == 0 {
			continue
		}
		stats, labels := t.Stats(), []string{"namespace", string(t.Name().Namespace()), "topic", string(t.Name())}
		f := flow{in: stats.Rates, messages: stats.MessagesIn, bytesIn: stats.BytesIn}
		for _, s := range stats.Subscriptions {
			f.out.Messages, f.out.Bytes = f.out.Messages+s.Rates.Messages, f.out.Bytes+s.Rates.Bytes
			// Readers have a new name each time, which would leave a trail of series.
			if name, own := shadow.Scope("").Visible(s.Name); own && s.Durable {
				if subscriptions++; subscriptions <= maxSubscriptions {
					collect(p, subscriptionMetrics, &s, append(labels, "subscription", name)...)
				}
			}
		}
		collect(p, gaugeMetrics, &g, labels...)
		collect(p, flowMetrics, &f, labels...)
	}
	p.omitted("subscriptions", subscriptions-maxSubscriptions)
}
