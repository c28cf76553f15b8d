package client

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// The states of a compaction, by Pulsar's names.
const (
	CompactionNotRun  = "NOT_RUN"
	CompactionRunning = "RUNNING"
	CompactionSuccess = "SUCCESS"
	CompactionError   = "ERROR"
)

// Compaction is how a topic's last compaction went.
type Compaction struct {
	Status    string `json:"status"`
	LastError string `json:"lastError"`
}

// Compact starts to compact a topic.
func (c *Client) Compact(ctx context.Context, topic names.Topic) error {
	return c.call(ctx, http.MethodPut, topicPath(topic)+"/compaction", nil, nil)
}

// Compaction reports on a topic's last compaction.
func (c *Client) Compaction(ctx context.Context, topic names.Topic) (status Compaction, err error) {
	err = c.call(ctx, http.MethodGet, topicPath(topic)+"/compaction", nil, &status)
	return status, err
}
