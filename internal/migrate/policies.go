package migrate

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// settings are policies as Pulsar writes them, by their names in policy.Fields.
type settings map[string]json.RawMessage

// carried says whether a policy means the same here. Replication names Pulsar's
// clusters, and offloading its stores.
func carried(f policy.Field) bool {
	return f.Name != "replication" && !strings.HasPrefix(f.Listed, "offload")
}

// handledApart are the keys of a namespace's policies that are none, or that
// prepareNamespace deals with.
var handledApart = []string{"auth_policies", "replication_clusters", "allowed_clusters", "bundles", "properties", "deleted", "migrated"}

// unset says whether a value is one of Pulsar's ways to say that nothing was set.
func unset(text json.RawMessage, blanks ...string) bool {
	value := strings.TrimSpace(string(text))
	return slices.Contains([]string{"", "null", "{}", "[]"}, value) || slices.Contains(blanks, value)
}

// member returns one member of a JSON object, or nil.
func member(text json.RawMessage, key string) json.RawMessage {
	var object map[string]json.RawMessage
	if json.Unmarshal(text, &object) != nil {
		return nil
	}
	return object[key]
}

// namespacePolicies sorts all that Pulsar lists for a namespace into what is carried,
// and the names of what is set but is not.
func namespacePolicies(listed map[string]json.RawMessage, cluster string) (policies settings, skipped []string) {
	policies = settings{}
	others := maps.Clone(listed)
	for _, f := range policy.Fields {
		if !carried(f) {
			continue
		}
		text := listed[f.Listed]
		delete(others, f.Listed)
		if f.PerCluster {
			text = member(text, cluster)
		} else if f.Variant != "" {
			text = member(text, f.Variant)
		}
		if !unset(text, f.Blank) {
			policies[f.Name] = text
		}
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if !slices.Contains(handledApart, name) && !unset(others[name], "false", "-1", `"None"`, `""`) {
			skipped = append(skipped, name)
		}
	}
	return policies, skipped
}

// foreignTopicPolicies are those of Pulsar's that have no row in policy.Fields.
var foreignTopicPolicies = []string{"persistence", "entryFilters"}

// topicPolicies asks for each of a topic's own policies. Pulsar cannot list them.
func (m *importer) topicPolicies(ctx context.Context, topic names.Topic) (settings, error) {
	policies := settings{}
	fields := slices.Clone(policy.Fields)
	for _, path := range foreignTopicPolicies {
		fields = append(fields, policy.Field{Paths: [2]string{policy.OnTopic: path}})
	}
	queries := []string{""}
	if m.replicated {
		queries = append(queries, "?isGlobal=true")
	}
	for i, f := range fields {
		path := f.Paths[policy.OnTopic]
		if path == "" {
			continue
		} else if f.Variant != "" {
			path += "Map"
		}
		for _, query := range queries {
			var text json.RawMessage
			err := m.source.get(ctx, client.OfTopic(topic).Path()+"/"+path+query, &text)
			switch {
			case client.HasStatus(err, http.StatusMethodNotAllowed) && i == 0:
				return policies, nil // The cluster has topic policies turned off.
			case missing(err) || client.HasStatus(err, http.StatusMethodNotAllowed) || client.HasStatus(err, http.StatusNotImplemented):
				continue // This release does not have the policy.
			case err != nil:
				return nil, err
			case f.Variant != "":
				text = member(text, f.Variant)
			}
			if unset(text, f.Blank) {
				continue
			} else if f.Name != "" && carried(f) {
				policies[f.Name] = text
			} else {
				m.note("%s: the policy %s was left out", topic, path)
			}
			break
		}
	}
	return policies, nil
}

// takeEarly moves out the policies that must be in force while messages arrive. The rest
// could refuse, slow or remove what the source holds.
func (s settings) takeEarly() settings {
	early := settings{}
	for name, text := range s {
		if name == "deduplication" || name == "retention" && string(member(text, "retentionTimeInMinutes")) != "0" {
			early[name] = text
			delete(s, name)
		}
	}
	return early
}

// setPolicies sets those that are not set here, and takes each out of policies once
// it is dealt with.
func (m *importer) setPolicies(ctx context.Context, subject client.Subject, policies settings) error {
	if len(policies) == 0 {
		return nil
	}
	here, err := m.Longhaul.Policies(ctx, subject)
	if err != nil {
		return err
	}
	for _, f := range policy.Fields {
		text, ok := policies[f.Name]
		if !ok {
			continue
		}
		var there policy.Settings
		if err := f.Set(&there, text); err != nil {
			m.note("%s: the policy %s was left out: %v", subject.Name, f.Name, err)
		} else if own := f.Get(&here.Own); own != nil {
			if !reflect.DeepEqual(own, f.Get(&there)) {
				m.note("%s: the policy %s keeps the other value that it has here", subject.Name, f.Name)
			}
		} else if err := m.Longhaul.SetPolicies(ctx, subject, settings{f.Name: text}); client.HasStatus(err, http.StatusPreconditionFailed) || client.HasStatus(err, http.StatusNotImplemented) {
			m.note("%s: the policy %s was left out: %v", subject.Name, f.Name, err)
		} else if err != nil {
			return err
		}
		delete(policies, f.Name)
	}
	return nil
}
