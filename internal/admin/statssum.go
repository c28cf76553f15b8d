package admin

import (
	"cmp"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
)

// sumStats adds up the stats of logs, of which unused ones are zero. No list or map
// in the sum is nil.
func sumStats(all []client.TopicStats) client.TopicStats {
	sum := client.TopicStats{
		BacklogAge: -1, QuotaSize: -1, QuotaTime: -1,
		Publishers: []client.PublisherStats{}, Subscriptions: map[string]client.SubscriptionStats{}, Replication: map[string]client.ReplicationStats{},
	}
	for _, t := range all {
		if unused := t.Subscriptions == nil; unused {
			continue
		}
		if len(all) == 1 {
			return t
		}
		addInflow(&sum.Inflow, t.Inflow)
		addDelivered(&sum.Delivered, t.Delivered)
		sum.MessagesIn += t.MessagesIn
		sum.BytesIn += t.BytesIn
		sum.StorageSize += t.StorageSize
		sum.OffloadedSize += t.OffloadedSize
		sum.Entries += t.Entries
		sum.BacklogSize += t.BacklogSize
		sum.AckHoles += t.AckHoles
		sum.OpenTxns += t.OpenTxns
		sum.WaitingPublishers += t.WaitingPublishers
		sum.LastPublish = max(sum.LastPublish, t.LastPublish)
		sum.BacklogPublished = earliest(sum.BacklogPublished, t.BacklogPublished)
		sum.QuotaSize, sum.QuotaTime, sum.Deduplication = t.QuotaSize, t.QuotaTime, t.Deduplication
		if t.BacklogAge > sum.BacklogAge {
			sum.BacklogAge, sum.BacklogSubscription = t.BacklogAge, t.BacklogSubscription
		}
		sum.Publishers = append(sum.Publishers, t.Publishers...)
		for name, sub := range t.Subscriptions {
			sum.Subscriptions[name] = addSubscription(sum.Subscriptions[name], sub)
		}
		for cluster, link := range t.Replication {
			if other, ok := sum.Replication[cluster]; ok {
				addInflow(&link.Inflow, other.Inflow)
				addOutflow(&link.Outflow, other.Outflow)
				link.Connected, link.Backlog, link.Delay = link.Connected && other.Connected, link.Backlog+other.Backlog, max(link.Delay, other.Delay)
			}
			sum.Replication[cluster] = link
		}
	}
	sum.AverageSize = averageSize(sum.Inflow)
	return sum
}

func addInflow(sum *client.Inflow, in client.Inflow) {
	sum.RateIn += in.RateIn
	sum.ThroughputIn += in.ThroughputIn
}

func addOutflow(sum *client.Outflow, out client.Outflow) {
	sum.RateOut += out.RateOut
	sum.ThroughputOut += out.ThroughputOut
}

func addDelivered(sum *client.Delivered, d client.Delivered) {
	addOutflow(&sum.Outflow, d.Outflow)
	sum.MessagesOut += d.MessagesOut
	sum.BytesOut += d.BytesOut
}

func addSubscription(sum, s client.SubscriptionStats) client.SubscriptionStats {
	if first := sum.Type == ""; first {
		s.Consumers = append([]client.ConsumerStats{}, s.Consumers...)
		return s
	}
	if sum.Home != s.Home {
		sum.Home = ""
	}
	addDelivered(&sum.Delivered, s.Delivered)
	sum.ActiveConsumer = cmp.Or(sum.ActiveConsumer, s.ActiveConsumer)
	sum.Blocked = sum.Blocked || s.Blocked
	sum.Backlog += s.Backlog
	sum.BacklogNoDelayed += s.BacklogNoDelayed
	sum.BacklogSize = max(sum.BacklogSize+s.BacklogSize, -1)
	sum.BacklogPublished = earliest(sum.BacklogPublished, s.BacklogPublished)
	sum.Delayed += s.Delayed
	sum.Unacked += s.Unacked
	sum.AckHoles += s.AckHoles
	sum.Expired += s.Expired
	sum.LastExpired = max(sum.LastExpired, s.LastExpired)
	sum.ExpiryRate += s.ExpiryRate
	sum.RedeliveryRate += s.RedeliveryRate
	sum.AckRate += s.AckRate
	sum.LastConsumed, sum.LastAcked, sum.LastFlow = max(sum.LastConsumed, s.LastConsumed), max(sum.LastAcked, s.LastAcked), max(sum.LastFlow, s.LastFlow)
	sum.Consumers = append(sum.Consumers, s.Consumers...)
	return sum
}

func countClients(stats client.TopicStats) int {
	n := len(stats.Publishers) + stats.WaitingPublishers
	for _, sub := range stats.Subscriptions {
		n += len(sub.Consumers)
	}
	return n
}
