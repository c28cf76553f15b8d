package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// measureTimeout bounds the reads that make one log's backlog sizes exact.
const measureTimeout = 2 * time.Second

func (s *server) statsRoutes() []route {
	return []route{
		handle("GET "+topicPath+"/stats", auth.Lookup, onTopic(s.getStats)),
		handle("GET "+topicPath+"/partitioned-stats", auth.Lookup, onTopic(s.getPartitionedStats)),
		handle("GET "+topicPath+"/internalStats", auth.Lookup, onTopic(s.getInternalStats)),
		handle("GET "+topicPath+"/partitioned-internalStats", auth.Lookup, onTopic(s.getPartitionedInternalStats)),
		handle("GET "+topicPath+"/internal-info", auth.Lookup, onTopic(s.getInternalInfo)),
		handle("GET "+topicPath+"/backlog", auth.Consume, s.onLog(s.getBacklog)),
		handle("PUT "+topicPath+"/backlogSize", auth.Consume, onTopic(s.getBacklogSize)),
		handle("GET "+v2+"/broker-stats/topics", auth.Operate, s.getBrokerTopics),
	}
}

// statsLogs is logsOfShape with the status that Pulsar's stats give the wrong shape.
func (s *server) statsLogs(ctx context.Context, name names.Topic, partitioned bool) (logSet, error) {
	logs, err := s.logsOfShape(ctx, name, partitioned)
	if errors.Is(err, catalog.ErrShape) {
		err = fmt.Errorf("%w: %s is partitioned; ask for its partitioned stats, or for a partition's", catalog.ErrTopicNotFound, name)
	}
	return logs, err
}

func (s *server) getStats(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.statsLogs(r.Context(), name, false)
	if err != nil {
		return nil, err
	}
	stats, err := s.requestedStats(r, logs)
	return sumStats(stats), err
}

func (s *server) getPartitionedStats(r *http.Request, name names.Topic) (any, error) {
	perPartition, err := option(r, "perPartition", true)
	if err != nil {
		return nil, err
	}
	logs, err := s.statsLogs(r.Context(), name, true)
	if err != nil {
		return nil, err
	}
	stats, err := s.requestedStats(r, logs)
	if err != nil {
		return nil, err
	}
	reply := client.PartitionedStats{TopicStats: sumStats(stats), Metadata: logs.Partitioning, Partitions: map[string]client.TopicStats{}}
	reply.Created = int64(s.Catalog.Whole(name).Created) * 1000
	if perPartition {
		for i, partition := range logs.names {
			reply.Partitions[string(partition)] = sumStats(stats[i : i+1])
		}
	}
	return reply, nil
}

// getBrokerTopics has Pulsar's layout: namespace, bundle, domain, topic. It reads no
// entries, so its backlog sizes are estimates.
func (s *server) getBrokerTopics(*http.Request) (any, error) {
	const bundle = "0x00000000_0xffffffff"
	type topics = map[names.Topic]client.TopicStats
	all := map[names.Namespace]map[string]map[string]topics{}
	for _, t := range s.Broker.Loaded() {
		ns := t.Name().Namespace()
		if all[ns] == nil {
			all[ns] = map[string]map[string]topics{bundle: {"persistent": {}}}
		}
		all[ns][bundle]["persistent"][t.Name()] = s.topicStats(t, "")
	}
	return all, nil
}

func (s *server) requestedStats(r *http.Request, logs logSet) ([]client.TopicStats, error) {
	noPublishers, err1 := option(r, "excludePublishers", false)
	noConsumers, err2 := option(r, "excludeConsumers", false)
	sizes, err3 := option(r, "subscriptionBacklogSize", true)
	times, err4 := option(r, "getEarliestTimeInBacklog", false)
	_, err5 := option(r, "getPreciseBacklog", true) // It always is.
	if err := cmp.Or(err1, err2, err3, err4, err5); err != nil {
		return nil, err
	}
	o := client.StatsOptions{NoPublishers: noPublishers, NoConsumers: noConsumers, NoBacklogSizes: !sizes, BacklogTimes: times}
	return s.gatherStats(r.Context(), logs, o, true)
}

// statsOf returns the stats of each log, for those who look at its clients.
func (s *server) statsOf(ctx context.Context, logs logSet) ([]client.TopicStats, error) {
	return s.gatherStats(ctx, logs, client.StatsOptions{NoBacklogSizes: true}, false)
}

func (s *server) gatherStats(ctx context.Context, logs logSet, o client.StatsOptions, exact bool) ([]client.TopicStats, error) {
	stats := make([]client.TopicStats, len(logs.names))
	return stats, s.forEach(ctx, logs, action{
		skipUnused: true, repeatable: true,
		here: func(ctx context.Context, i int, t *topic.Topic) error {
			ctx, cancel := context.WithTimeout(ctx, measureTimeout)
			defer cancel()
			var measure measurer
			if exact {
				measure = func(from uint64) (topic.Backlog, error) { return t.Backlog(ctx, from) }
			}
			stats[i] = s.measuredStats(t, logs.scope, o, measure)
			return nil
		},
		there: func(ctx context.Context, i int, owner *client.Client) (err error) {
			stats[i], err = owner.StatsWith(ctx, logs.names[i], o)
			return err
		},
	})
}

// measurer is Topic.Backlog.
type measurer func(from uint64) (topic.Backlog, error)

// backlog estimates by the topic's mean entry if it cannot measure: stats are wanted
// most when the stores are in trouble.
func (m measurer) backlog(in *topic.Stats, from uint64) topic.Backlog {
	if from >= in.End {
		return topic.Backlog{}
	}
	if m != nil {
		if backlog, err := m(from); err == nil {
			return backlog
		}
	}
	return topic.Backlog{Bytes: int64((in.End - from) * (in.BytesIn / in.End))}
}

// topicStats describes a log as the topic with that scope sees it, and reads no entries.
func (s *server) topicStats(t *topic.Topic, scope shadow.Scope) client.TopicStats {
	return s.measuredStats(t, scope, client.StatsOptions{}, nil)
}

func (s *server) measuredStats(t *topic.Topic, scope shadow.Scope, o client.StatsOptions, measure measurer) client.TopicStats {
	in, policy := t.Stats(), t.Policy()
	out := client.TopicStats{
		Inflow: inflow(in.Rates), MessagesIn: in.MessagesIn, BytesIn: in.BytesIn, AverageSize: averageSize(inflow(in.Rates)),
		Created: int64(s.Catalog.Whole(t.Name()).Created) * 1000, StorageSize: in.Bytes, OffloadedSize: t.Tiers().ColdBytes, Entries: in.End - in.Start,
		BacklogAge: -1, QuotaSize: cmp.Or(policy.SizeQuota.Limit, -1), QuotaTime: cmp.Or(policy.AgeQuota.Limit, -1),
		Deduplication: "Disabled",
		Publishers:    []client.PublisherStats{}, Subscriptions: map[string]client.SubscriptionStats{}, Replication: map[string]client.ReplicationStats{},
	}
	if owner, err := url.Parse(cmp.Or(s.Node.AdminURL, s.Node.AdminURLTLS)); err == nil {
		out.Owner = owner.Host
	}
	if in.End > in.Start {
		out.LastPublish = millis(measure.backlog(&in, in.End-1).Published)
	}
	if scope == "" {
		s.addSources(&out, t, &in, o)
	}
	floor := in.End
	for _, sub := range in.Subscriptions {
		name, ok := scope.Visible(sub.Name)
		if !ok {
			continue
		}
		stats := subscriptionStats(sub, o)
		if stats.Home == "" && len(sub.Consumers) > 0 {
			stats.Home = s.Node.Name
		}
		if !o.NoBacklogSizes {
			stats.BacklogSize = measure.backlog(&in, sub.Floor).Bytes
		}
		if o.BacklogTimes {
			stats.BacklogPublished = millis(measure.backlog(&in, sub.Floor).Published)
			out.BacklogPublished = earliest(out.BacklogPublished, stats.BacklogPublished)
		}
		if sub.Durable && sub.Floor < floor {
			floor, out.BacklogSubscription = sub.Floor, name
		}
		addDelivered(&out.Delivered, stats.Delivered)
		out.AckHoles += stats.AckHoles
		out.Subscriptions[name] = stats
	}
	backlog := measure.backlog(&in, floor)
	if out.BacklogSize = backlog.Bytes; !backlog.Appended.IsZero() {
		out.BacklogAge = int64(max(time.Since(backlog.Appended), 0).Seconds())
	}
	return out
}

// addSources adds producers and links, which a shadow topic does not show.
func (s *server) addSources(out *client.TopicStats, t *topic.Topic, in *topic.Stats, o client.StatsOptions) {
	if t.Policy().Deduplication {
		out.Deduplication = "Enabled"
	}
	if epoch := t.Epoch(); epoch > 0 {
		out.Epoch = &epoch
	}
	out.OpenTxns = len(t.OpenTxns())
	for _, p := range in.Producers {
		if p.Waiting {
			out.WaitingPublishers++
		} else if !o.NoPublishers {
			out.Publishers = append(out.Publishers, client.PublisherStats{
				ID: int64(p.ID), Name: p.Name, Access: p.Access.String(), Relay: p.Relay,
				Inflow: inflow(p.Rates), AverageSize: averageSize(inflow(p.Rates)), ChunkedRate: p.Rates.Chunked,
				Connection: client.Connection{Address: p.Address, Region: p.Region, Since: p.Since, ClientVersion: p.ClientVersion, Metadata: object(p.Properties)},
			})
		}
	}
	for cluster, link := range s.Links.TopicStatus(t) {
		stats := client.ReplicationStats{Connected: link.Connected, Backlog: link.LagEntries, Delay: int64(link.Lag.Seconds())}
		if flow := in.Links[cluster]; flow != nil {
			stats.Inflow, stats.Outflow = inflow(flow.In), outflow(flow.Out)
		}
		if link.Connected && link.Receives {
			stats.Inbound, stats.InboundSince = cluster, link.Since
		}
		if link.Connected && link.Sends {
			stats.Outbound, stats.OutboundSince = cluster, link.Since
		}
		out.Replication[cluster] = stats
	}
}

func subscriptionStats(in topic.RatedSubscription, o client.StatsOptions) client.SubscriptionStats {
	out := client.SubscriptionStats{
		Type: in.Type.String(), Durable: in.Durable, Replicated: in.Replicated, ActiveConsumer: in.ActiveConsumer, Home: in.Home,
		Backlog: in.Backlog, BacklogNoDelayed: in.Backlog - min(in.Delayed, in.Backlog), Delayed: in.Delayed, BacklogSize: -1,
		AckHoles: uint64(in.AckHoles), Expired: in.Expired, LastExpired: millis(in.LastExpired), ExpiryRate: in.Rates.Expired,
		Blocked: in.Blocked, AllowOutOfOrder: in.AllowOutOfOrder, Properties: object(in.Properties), Consumers: []client.ConsumerStats{},
		Consumption: client.Consumption{
			Delivered:      client.Delivered{Outflow: outflow(in.Rates), MessagesOut: in.MessagesOut, BytesOut: in.BytesOut},
			RedeliveryRate: in.Rates.Redelivered, AckRate: in.Rates.Acked, Unacked: in.Unacked,
			LastConsumed: millis(in.LastConsumed), LastAcked: millis(in.LastAcked),
		},
	}
	if in.Sticky {
		out.KeySharedMode = "STICKY"
	} else if in.Type == subscription.KeyShared {
		out.KeySharedMode = "AUTO_SPLIT"
	}
	for i, c := range in.Consumers {
		if out.LastFlow = max(out.LastFlow, millis(c.LastFlow)); o.NoConsumers {
			continue
		}
		rates := in.ConsumerRates[i]
		var hashes [][2]int32
		for _, r := range c.Ranges {
			hashes = append(hashes, [2]int32{r.Start, r.End})
		}
		out.Consumers = append(out.Consumers, client.ConsumerStats{
			Name: c.Name, Permits: min(c.Permits, math.MaxInt32), Blocked: c.Blocked, MessagesPerEntry: c.MessagesOut / max(c.EntriesOut, 1), Hashes: hashes,
			Consumption: client.Consumption{
				Delivered:      client.Delivered{Outflow: outflow(rates), MessagesOut: c.MessagesOut, BytesOut: c.BytesOut},
				RedeliveryRate: rates.Redelivered, AckRate: rates.Acked, Unacked: c.Unacked,
				LastConsumed: millis(c.LastConsumed), LastAcked: millis(c.LastAcked), LastFlow: millis(c.LastFlow),
			},
			Connection: client.Connection{Address: c.Address, Region: c.Region, Since: c.Since, ClientVersion: c.ClientVersion, Metadata: object(c.Properties)},
		})
	}
	return out
}

func inflow(r topic.Rates) client.Inflow {
	return client.Inflow{RateIn: r.Messages, ThroughputIn: r.Bytes}
}

func outflow(r topic.Rates) client.Outflow {
	return client.Outflow{RateOut: r.Messages, ThroughputOut: r.Bytes}
}

func averageSize(in client.Inflow) float64 {
	if in.RateIn == 0 {
		return 0
	}
	return in.ThroughputIn / in.RateIn
}

// millis is a time as Pulsar's stats have it: 0 for never.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// earliest is the lesser of two results of millis, unless that means never.
func earliest(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }
