package client

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// Offload is how the last offload that was asked of a topic went. Its states are
// those of a Compaction.
type Offload struct {
	Status    string `json:"status"`
	LastError string `json:"lastError"`
	// FirstHot is, after a success, the first message that is not in a bucket.
	FirstHot MessageID `json:"firstUnoffloadedMessage"`
}

// Offload starts to move the messages before one to the topic's bucket. The topic must
// not be partitioned.
func (c *Client) Offload(ctx context.Context, topic names.Topic, before MessageID) error {
	return c.call(ctx, http.MethodPut, topicPath(topic)+"/offload", before, nil)
}

// OffloadStatus reports on the last Offload.
func (c *Client) OffloadStatus(ctx context.Context, topic names.Topic) (Offload, error) {
	return get[Offload](ctx, c, topicPath(topic)+"/offload")
}
