package admin

import (
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

type namespaceRow struct {
	Name names.Namespace `json:"name"`
	// Topics counts those that the caller may use.
	Topics int `json:"topics"`
	// Settings are nil unless the caller administers the tenant.
	Settings *namespaceSettings `json:"settings"`
}

type namespaceSettings struct {
	Routes     []catalog.Route `json:"routes"`
	Replicate  string          `json:"replicate,omitempty"`
	Primary    string          `json:"primary,omitempty"`
	Durability string          `json:"durability"`
	Goal       policy.Goal     `json:"goal"`
	Regions    []string        `json:"regions"`
}

func (s *server) namespaceRow(r *http.Request, ns names.Namespace, topics int) namespaceRow {
	row := namespaceRow{Name: ns, Topics: topics}
	if p, err := s.Catalog.Policies(ns); err == nil && s.may(r, auth.Administer, auth.OnNamespace(ns)) {
		applied := s.Catalog.NamespacePolicy(ns)
		row.Settings = &namespaceSettings{
			Routes: list(p.Routes), Primary: p.Primary, Durability: p.Durability.String(), Goal: applied.Goal, Regions: list(applied.Regions),
		}
		if rule := p.ActiveRule(); rule != nil {
			row.Settings.Replicate = rule.Plan
		}
	}
	return row
}

func (s *server) countTopics(r *http.Request, within names.Namespace) map[names.Namespace]int {
	counts := map[names.Namespace]int{}
	for t := range s.visibleTopics(r, within) {
		counts[t.Namespace]++
	}
	return counts
}

func (s *server) searchNamespaces(r *http.Request) (any, error) {
	f, err := newSearch[namespaceRow](r, "q")
	if err != nil {
		return nil, err
	}
	counts := s.countTopics(r, "")
	for _, ns := range s.Catalog.Namespaces("") {
		if (counts[ns] > 0 || s.may(r, auth.Lookup, auth.OnNamespace(ns))) && f.shows(string(ns)) {
			f.Rows = append(f.Rows, s.namespaceRow(r, ns, counts[ns]))
		}
	}
	return f, nil
}

// appliedPolicy is the value of a policy that applies, and where that was set.
type appliedPolicy struct {
	Name  string `json:"name"`
	Value any    `json:"value"`
	// From is "namespace", "local" for what overrides the value that linked clusters
	// share, "cluster" or "default".
	From string `json:"from"`
}

func (s *server) describeNamespace(r *http.Request, of subject) (any, error) {
	config, layers := s.config(of), s.layers(of)
	reply := struct {
		namespaceRow
		Policies []appliedPolicy         `json:"policies"`
		Grants   map[string]policy.Grant `json:"grants"`
	}{namespaceRow: s.namespaceRow(r, of.ns, s.countTopics(r, of.ns)[of.ns]), Grants: object(config.Grants)}
	for _, f := range policy.Fields {
		if f.Paths[policy.OnNamespace] == "" {
			continue
		}
		p := appliedPolicy{Name: f.Name, Value: f.Applied(layers...), From: "default"}
		if _, overridden := config.Overridden[f.Name]; overridden {
			p.From = "local"
		} else if own := s.ownValue(of, f); own != nil {
			p.Value, p.From = own, "namespace"
		} else if f.Get(layers[0]) != nil {
			p.From = "cluster"
		}
		reply.Policies = append(reply.Policies, p)
	}
	return reply, nil
}
