package client

import (
	"context"
	"net/url"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// Figures are those of the logs of a topic that brokers have loaded.
type Figures struct {
	// Loaded counts those logs. If it is 0 the rest is unknown.
	Loaded      int     `json:"loaded"`
	MessagesIn  float64 `json:"messages_in_per_second"`
	MessagesOut float64 `json:"messages_out_per_second"`
	Bytes       int64   `json:"stored_bytes"`
	// Backlog adds up the largest backlog of each log.
	Backlog uint64 `json:"backlog_entries"`
}

// Add adds the figures of further logs.
func (f *Figures) Add(more Figures) {
	*f = Figures{f.Loaded + more.Loaded, f.MessagesIn + more.MessagesIn, f.MessagesOut + more.MessagesOut, f.Bytes + more.Bytes, f.Backlog + more.Backlog}
}

// TopicFigures has the figures of some topics.
type TopicFigures struct {
	Topics map[names.Topic]Figures `json:"topics"`
	// Unanswered names the owners whose logs are missing from them.
	Unanswered []string `json:"unanswered_brokers"`
}

// Figures returns the figures of topics, and loads none.
func (c *Client) Figures(ctx context.Context, topics []names.Topic) (TopicFigures, error) {
	query := url.Values{}
	for _, topic := range topics {
		query.Add("topic", string(topic))
	}
	return get[TopicFigures](ctx, c, own+"/topics/figures?"+query.Encode())
}

// Holdings says how much of a topic this cluster and the linked ones have.
type Holdings struct {
	// Start and End bound the readable offsets. They are 0 for a partitioned topic.
	Start uint64 `json:"start"`
	End   uint64 `json:"end"`
	// Origins counts all the entries that the topic ever took, by the cluster where
	// they were published.
	Origins map[string]uint64     `json:"origins"`
	Links   map[string]LinkedCopy `json:"links"`
}

// LinkedCopy is a topic's part of the link to one cluster.
type LinkedCopy struct {
	Connected bool `json:"connected"`
	Sends     bool `json:"sends"`
	Receives  bool `json:"receives"`
	// LagEntries are known to be unconfirmed there, and LagSeconds is the age of the oldest.
	LagEntries uint64  `json:"lag_entries"`
	LagSeconds float64 `json:"lag_seconds"`
}

// Holdings says how much of a topic this cluster and the linked ones have.
func (c *Client) Holdings(ctx context.Context, topic names.Topic) (Holdings, error) {
	return get[Holdings](ctx, c, ownTopicPath(topic)+"/holdings")
}
