package client

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// Policies are those of a namespace or a topic.
type Policies struct {
	// Own were set on it, and Inherited further up.
	Own       policy.Settings `json:"own"`
	Inherited policy.Settings `json:"inherited"`
	// Grants are its own.
	Grants map[string]policy.Grant `json:"grants"`
	// Local names those of Own that override what linked clusters share.
	Local []string `json:"local,omitempty"`
}

// Subject is a namespace or a topic, as something that has policies and grants.
type Subject struct {
	// Name is its full name.
	Name string
	path string
}

// OfNamespace makes a namespace a Subject.
func OfNamespace(ns names.Namespace) Subject {
	return Subject{string(ns), namespacePath(ns)}
}

// OfTopic makes a topic a Subject.
func OfTopic(topic names.Topic) Subject {
	return Subject{string(topic), topicPath(topic)}
}

func (s Subject) policiesPath() string { return own + "/policies" + s.path[len(v2):] }

// Policies returns a subject's policies and grants.
func (c *Client) Policies(ctx context.Context, of Subject) (Policies, error) {
	return get[Policies](ctx, c, of.policiesPath())
}

// SetPolicies sets the policies that changes has, and keeps the others. changes is
// a policy.Settings, or a map from the names of its fields in which nil unsets one.
func (c *Client) SetPolicies(ctx context.Context, of Subject, changes any) error {
	return c.call(ctx, http.MethodPatch, of.policiesPath(), changes, nil)
}

// SetLocalPolicies is SetPolicies for this cluster alone. Unsetting a policy brings
// back the value that linked clusters share.
func (c *Client) SetLocalPolicies(ctx context.Context, of Subject, changes any) error {
	return c.call(ctx, http.MethodPatch, of.policiesPath()+"?local=true", changes, nil)
}

// Grant replaces a role's rights on a subject.
func (c *Client) Grant(ctx context.Context, on Subject, role string, rights policy.Grant) error {
	return c.call(ctx, http.MethodPost, on.path+"/permissions/"+escape(role), rights, nil)
}

// Revoke takes away a role's rights on a subject.
func (c *Client) Revoke(ctx context.Context, on Subject, role string) error {
	return c.call(ctx, http.MethodDelete, on.path+"/permissions/"+escape(role), nil, nil)
}

// SetDefault sets one of the cluster's defaults, by its name in Pulsar's broker
// configuration.
func (c *Client) SetDefault(ctx context.Context, name, value string) error {
	return c.call(ctx, http.MethodPost, v2+"/brokers/configuration/"+escape(name)+"/"+escape(value), nil, nil)
}
