package client

import (
	"context"
	"net/http"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// ImportSchema is AddSchema without the check for compatibility, for a version that
// another cluster has accepted.
func (c *Client) ImportSchema(ctx context.Context, topic names.Topic, s NewSchema) (int64, error) {
	var added AddedSchema
	err := c.call(ctx, http.MethodPost, schemaPath(topic)+"/schema?imported=true", s, &added)
	return added.Version.Version, err
}

// Properties returns a subject's properties.
func (c *Client) Properties(ctx context.Context, of Subject) (map[string]string, error) {
	return get[map[string]string](ctx, c, of.path+"/properties")
}

// AddProperties sets these properties, and keeps the others.
func (c *Client) AddProperties(ctx context.Context, of Subject, properties map[string]string) error {
	return c.call(ctx, http.MethodPut, of.path+"/properties", properties, nil)
}

// Path is where the subject is in Pulsar's admin API.
func (s Subject) Path() string { return s.path }

// SchemasPath is where a topic's schemas are listed in Pulsar's admin API.
func SchemasPath(topic names.Topic) string { return schemaPath(topic) + "/schemas" }

// Authorize adds the credentials to a request.
func (c Credentials) Authorize(req *http.Request) error {
	if c.Method == "" {
		return nil
	}
	secret, err := c.Secret()
	if user, password, _ := strings.Cut(secret, ":"); c.Method == auth.Basic {
		req.SetBasicAuth(user, password)
	} else {
		req.Header.Set("Authorization", "Bearer "+secret)
	}
	return err
}
