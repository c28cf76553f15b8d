package admin

import (
	"cmp"
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) statsRoutes() []route {
	return []route{
		handle("GET "+topicPath+"/stats", auth.Lookup, onTopic(s.getStats)),
		handle("GET "+topicPath+"/partitioned-stats", auth.Lookup, onTopic(s.getPartitionedStats)),
	}
}

func (s *server) getStats(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOfShape(r.Context(), name, false)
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
	logs, err := s.logsOfShape(r.Context(), name, true)
	if err != nil {
		return nil, err
	}
	stats, err := s.requestedStats(r, logs)
	if err != nil {
		return nil, err
	}
	reply := client.PartitionedStats{TopicStats: sumStats(stats), Metadata: logs.Partitioning, Partitions: map[string]client.TopicStats{}}
	if perPartition {
		for i, partition := range logs.names {
			reply.Partitions[string(partition)] = sumStats(stats[i : i+1])
		}
	}
	return reply, nil
}

// requestedStats is statsOf, less what the query leaves out.
func (s *server) requestedStats(r *http.Request, logs logSet) ([]client.TopicStats, error) {
	noPublishers, err := option(r, "excludePublishers", false)
	noConsumers, err2 := option(r, "excludeConsumers", false)
	if err := cmp.Or(err, err2, refuseOptions(r, "getEarliestTimeInBacklog")); err != nil {
		return nil, err
	}
	stats, err := s.statsOf(r.Context(), logs)
	for i := range stats {
		if noPublishers {
			stats[i].Publishers = nil
		}
		if noConsumers {
			for name, sub := range stats[i].Subscriptions {
				sub.Consumers = nil
				stats[i].Subscriptions[name] = sub
			}
		}
	}
	return stats, err
}

// statsOf returns the stats of each log.
func (s *server) statsOf(ctx context.Context, logs logSet) ([]client.TopicStats, error) {
	stats := make([]client.TopicStats, len(logs.names))
	return stats, s.forEach(ctx, logs, action{
		skipUnused: true, repeatable: true,
		here: func(_ context.Context, i int, t *topic.Topic) error {
			stats[i] = s.topicStats(t, logs.scope)
			return nil
		},
		there: func(ctx context.Context, i int, owner *client.Client) (err error) {
			stats[i], err = owner.Stats(ctx, logs.names[i])
			return err
		},
	})
}

// topicStats describes a log as the topic with that scope sees it.
func (s *server) topicStats(t *topic.Topic, scope shadow.Scope) client.TopicStats {
	in := t.Stats()
	if scope != "" {
		in.Producers = nil
	}
	out := client.TopicStats{
		MessagesIn: in.MessagesIn, BytesIn: in.BytesIn, StorageSize: in.Bytes, Entries: in.End - in.Start,
		Subscriptions: map[string]client.SubscriptionStats{},
	}
	for _, p := range in.Producers {
		out.Publishers = append(out.Publishers, client.PublisherStats{
			Name: p.Name, Relay: p.Relay,
			Connection: client.Connection{Address: p.Address, Region: p.Region, Since: p.Since, ClientVersion: p.ClientVersion, Metadata: p.Properties},
		})
	}
	for _, sub := range t.Subscriptions().Stats() {
		name, ok := scope.Visible(sub.Name)
		if !ok {
			continue
		}
		if sub.Home == "" && len(sub.Consumers) > 0 {
			sub.Home = s.Node.Name
		}
		out.MessagesOut += sub.MessagesOut
		out.BytesOut += sub.BytesOut
		out.Subscriptions[name] = subscriptionStats(sub)
	}
	return out
}

func subscriptionStats(in subscription.Stats) client.SubscriptionStats {
	out := client.SubscriptionStats{
		Type: in.Type.String(), Durable: in.Durable, ActiveConsumer: in.ActiveConsumer, Home: in.Home,
		Backlog: in.Backlog, BacklogNoDelayed: in.Backlog - min(in.Delayed, in.Backlog), Delayed: in.Delayed,
		Unacked: in.Unacked, Blocked: in.Blocked, MessagesOut: in.MessagesOut, BytesOut: in.BytesOut,
	}
	for _, c := range in.Consumers {
		out.Consumers = append(out.Consumers, client.ConsumerStats{
			Name: c.Name, Permits: c.Permits, Unacked: c.Unacked, Blocked: c.Blocked, MessagesOut: c.MessagesOut, BytesOut: c.BytesOut,
			Connection: client.Connection{Address: c.Address, Region: c.Region, Since: c.Since, ClientVersion: c.ClientVersion, Metadata: c.Properties},
		})
	}
	return out
}

// sumStats adds up the stats of logs. No list or map in the sum is nil.
func sumStats(all []client.TopicStats) client.TopicStats {
	sum := client.TopicStats{Publishers: []client.PublisherStats{}, Subscriptions: map[string]client.SubscriptionStats{}}
	for _, t := range all {
		sum.MessagesIn += t.MessagesIn
		sum.BytesIn += t.BytesIn
		sum.MessagesOut += t.MessagesOut
		sum.BytesOut += t.BytesOut
		sum.StorageSize += t.StorageSize
		sum.Entries += t.Entries
		sum.Publishers = append(sum.Publishers, t.Publishers...)
		for name, sub := range t.Subscriptions {
			sum.Subscriptions[name] = addSubscription(sum.Subscriptions[name], sub)
		}
	}
	return sum
}

func addSubscription(sum, s client.SubscriptionStats) client.SubscriptionStats {
	if first := sum.Type == ""; first {
		sum.Home = s.Home
	} else if sum.Home != s.Home {
		sum.Home = ""
	}
	sum.Type, sum.Durable = s.Type, s.Durable
	sum.ActiveConsumer = cmp.Or(sum.ActiveConsumer, s.ActiveConsumer)
	sum.Blocked = sum.Blocked || s.Blocked
	sum.Backlog += s.Backlog
	sum.BacklogNoDelayed += s.BacklogNoDelayed
	sum.Delayed += s.Delayed
	sum.Unacked += s.Unacked
	sum.MessagesOut += s.MessagesOut
	sum.BytesOut += s.BytesOut
	sum.Consumers = list(append(sum.Consumers, s.Consumers...))
	return sum
}

func countClients(stats client.TopicStats) int {
	n := len(stats.Publishers)
	for _, sub := range stats.Subscriptions {
		n += len(sub.Consumers)
	}
	return n
}
