package client

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// ShadowSource is the property that makes a new topic a shadow topic of another.
const ShadowSource = "PULSAR.SHADOW_SOURCE"

// ShadowOf names the source of a new shadow topic.
type ShadowOf struct {
	Source names.Topic `json:"source"`
}

// CreateShadowTopic creates a shadow topic, and adds it to its source's list.
func (c *Client) CreateShadowTopic(ctx context.Context, topic, source names.Topic) error {
	return c.call(ctx, http.MethodPut, ownTopicPath(topic)+"/shadow-of", ShadowOf{Source: source}, nil)
}

// SourceOf returns a shadow topic's source, and nothing for any other topic.
func (c *Client) SourceOf(ctx context.Context, topic names.Topic) (names.Topic, error) {
	properties, err := get[map[string]names.Topic](ctx, c, topicPath(topic)+"/properties")
	return properties[ShadowSource], err
}

// ShadowTopics returns the shadow topics that a source lists.
func (c *Client) ShadowTopics(ctx context.Context, source names.Topic) ([]names.Topic, error) {
	return get[[]names.Topic](ctx, c, topicPath(source)+"/shadowTopics")
}
