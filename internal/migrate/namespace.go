package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

// grants are the rights of roles on one namespace or topic.
type grants map[string]policy.Grant

func serviceOf(url string, c client.Credentials) reach.Service {
	return reach.Service{URL: url, TLS: c.TLS, Method: c.Method, Secret: c.Secret}
}

// prepareNamespace creates the tenant and the namespace. It tries once, so that a wrong
// address or password is told at once.
func (m *importer) prepareNamespace(ctx context.Context) error {
	subject := client.OfNamespace(m.Namespace)
	var text json.RawMessage
	if err := m.source.get(ctx, subject.Path(), &text); missing(err) {
		return fmt.Errorf("%s has no namespace %s, or is not a Pulsar admin URL: %w", m.SourceURL, m.Namespace, err)
	} else if err != nil {
		return err
	}
	var listed map[string]json.RawMessage
	var namespace struct {
		Clusters   []string `json:"replication_clusters"`
		Properties map[string]string
		Auth       struct {
			Namespace     grants                 `json:"namespace_auth"`
			Topics        map[names.Topic]grants `json:"destination_auth"`
			Subscriptions map[string][]string    `json:"subscription_auth_roles"`
		} `json:"auth_policies"`
	}
	for _, into := range []any{&listed, &namespace} {
		if err := json.Unmarshal(text, into); err != nil {
			return fmt.Errorf("the policies of %s at %s are not understood: %w", m.Namespace, m.SourceURL, err)
		}
	}
	if err := m.introduce(ctx); err != nil {
		return err
	}
	if err := m.createNamespace(ctx); err != nil {
		return err
	}
	m.topicGrants, m.replicated = namespace.Auth.Topics, len(namespace.Clusters) > 1
	policies, skipped := namespacePolicies(listed, m.SourceCluster)
	if slices.ContainsFunc(namespace.Clusters, func(c string) bool { return c != m.SourceCluster && c != m.here }) {
		skipped = append(skipped, "replication_clusters")
	}
	if len(namespace.Auth.Subscriptions) > 0 {
		skipped = append(skipped, "subscription_auth_roles")
	}
	for _, name := range skipped {
		m.note("%s: the policy %s was left out", m.Namespace, name)
	}
	var err error
	m.withheld, err = m.configure(ctx, subject, policies, namespace.Properties, namespace.Auth.Namespace)
	return err
}

// introduce learns the names of both clusters.
func (m *importer) introduce(ctx context.Context) error {
	m.from, m.to = serviceOf(m.SourceServiceURL, m.SourceCredentials), serviceOf(m.ServiceURL, m.Longhaul.Credentials())
	status, err := m.Longhaul.Status(ctx)
	if err != nil {
		return err
	}
	m.here = status.Cluster
	// Importing a cluster into itself would double its messages.
	var other client.Status
	if m.source.get(ctx, "/longhaul/v1/status", &other) == nil && other.Cluster == m.here {
		return fmt.Errorf("%s is the Longhaul cluster %s itself", m.SourceURL, m.here)
	}
	if m.SourceCluster == "" {
		m.SourceCluster, err = m.source.cluster(ctx)
	}
	return err
}

func (m *importer) createNamespace(ctx context.Context) error {
	name := m.Namespace.Tenant()
	// A tenant's administrator may neither read it nor create it, but needs neither.
	if _, err := m.Longhaul.Namespaces(ctx, name); missing(err) {
		var tenant client.Tenant
		if err := m.source.get(ctx, v2+"/tenants/"+url.PathEscape(name), &tenant); err != nil && isFinal(err) {
			m.note("the admin roles of tenant %s were left out: %v", name, err)
		} else if err != nil {
			return err
		}
		if err := m.Longhaul.CreateTenant(ctx, name, client.Tenant{AdminRoles: tenant.AdminRoles}); err != nil {
			return fmt.Errorf("creating tenant %s: %w", name, err)
		}
	} else if err != nil {
		return err
	}
	if err := m.Longhaul.CreateNamespace(ctx, m.Namespace); err != nil && !client.HasStatus(err, http.StatusConflict) {
		return fmt.Errorf("creating namespace %s: %w", m.Namespace, err)
	}
	return nil
}

// configure adds the properties and grants that a subject lacks here, and the policies
// that the messages need. It returns the other policies.
func (m *importer) configure(ctx context.Context, subject client.Subject, policies settings, properties map[string]string, rights grants) (settings, error) {
	if len(properties) > 0 {
		here, err := m.Longhaul.Properties(ctx, subject)
		if err != nil {
			return nil, err
		}
		for key, value := range here {
			if there, ok := properties[key]; ok && there != value {
				m.note("%s: the property %q keeps the other value that it has here", subject.Name, key)
			}
			delete(properties, key)
		}
		if err := m.Longhaul.AddProperties(ctx, subject, properties); err != nil {
			return nil, err
		}
	}
	if len(rights) > 0 {
		here, err := m.Longhaul.Policies(ctx, subject)
		if err != nil {
			return nil, err
		}
		for role, grant := range rights {
			if own, ok := here.Grants[role]; ok && own != grant {
				m.note("%s: the role %q keeps the other rights that it has here", subject.Name, role)
			} else if !ok && grant != 0 {
				if err := m.Longhaul.Grant(ctx, subject, role, grant); err != nil {
					return nil, err
				}
			}
		}
	}
	return policies, m.setPolicies(ctx, subject, policies.takeEarly())
}
