package client

import (
	"context"
	"fmt"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// Schema is one version of a topic's schema.
type Schema struct {
	Version int64  `json:"version"`
	Type    string `json:"type"`
	// Timestamp is when it was added, in Unix milliseconds.
	Timestamp  int64             `json:"timestamp"`
	Data       string            `json:"data"`
	Properties map[string]string `json:"properties"`
}

// Schemas is all versions of a topic's schema.
type Schemas struct {
	Versions []Schema `json:"getSchemaResponses"`
}

// NewSchema is a schema to add or to test.
type NewSchema struct {
	Type       string            `json:"type"`
	Schema     string            `json:"schema"`
	Properties map[string]string `json:"properties"`
}

// SchemaVersion is the number of a version.
type SchemaVersion struct {
	Version int64 `json:"version"`
}

// AddedSchema answers the addition of a schema.
type AddedSchema struct {
	Version SchemaVersion `json:"version"`
}

func schemaPath(topic names.Topic) string {
	return "/admin/v2/schemas/" + escapePath(string(topic.Namespace())+"/"+topic.Local())
}

// Schemas lists the versions of a topic's schema, oldest first.
func (c *Client) Schemas(ctx context.Context, topic names.Topic) ([]Schema, error) {
	all, err := get[Schemas](ctx, c, schemaPath(topic)+"/schemas")
	return all.Versions, err
}

// Schema returns one version of a topic's schema, or for -1 the latest.
func (c *Client) Schema(ctx context.Context, topic names.Topic, version int64) (Schema, error) {
	return get[Schema](ctx, c, fmt.Sprintf("%s/schema/%d", schemaPath(topic), version))
}

// AddSchema adds a version, unless the topic has it, and returns its number.
func (c *Client) AddSchema(ctx context.Context, topic names.Topic, s NewSchema) (int64, error) {
	var added AddedSchema
	err := c.call(ctx, http.MethodPost, schemaPath(topic)+"/schema", s, &added)
	return added.Version.Version, err
}

// DeleteSchemas removes all versions. With force, later ones count from 0 again.
func (c *Client) DeleteSchemas(ctx context.Context, topic names.Topic, force bool) error {
	return c.call(ctx, http.MethodDelete, fmt.Sprintf("%s/schema?force=%t", schemaPath(topic), force), nil, nil)
}
