package admin

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// authPolicies is Pulsar's AuthPolicies.
type authPolicies struct {
	Namespace     map[string]policy.Grant                 `json:"namespace_auth"`
	Topics        map[names.Topic]map[string]policy.Grant `json:"destination_auth"`
	Subscriptions map[string][]string                     `json:"subscription_auth_roles"`
}

// oneBundle is what every namespace reports. Pulsar balances topics in bundles;
// here each is placed by itself, which is finer than any number of them.
var oneBundle = map[string]any{"boundaries": []string{"0x00000000", "0xffffffff"}, "numBundles": 1}

// getNamespace gives all that is set on a namespace, as Pulsar's Policies.
func (s *server) getNamespace(r *http.Request, of subject) (any, error) {
	config := s.config(of)
	clusters, err := s.getReplication(r, of)
	all := map[string]any{
		"replication_clusters":   clusters,
		"allowed_clusters":       list(config.AllowedClusters),
		"bundles":                oneBundle,
		"properties":             object(config.Properties),
		"subscription_auth_mode": noAuthMode,
		"auth_policies":          authPolicies{object(config.Grants), s.Catalog.TopicGrants(of.ns), object(config.SubscriptionRoles)},
	}
	for _, f := range policy.Fields {
		value := f.Get(&config.Policy)
		switch key := s.innerKey(f); {
		case f.Listed == "":
		case key != "":
			inner, _ := all[f.Listed].(map[string]any)
			if inner = object(inner); value != nil {
				inner[key] = value
			}
			all[f.Listed] = inner
		case value != nil:
			all[f.Listed] = value
		case f.Blank != "":
			all[f.Listed] = json.RawMessage(f.Blank)
		}
	}
	return all, err
}

// innerKey is where a field is in the map that it is listed in, if it is in one.
func (s *server) innerKey(f policy.Field) string {
	if f.PerCluster {
		return s.Catalog.Cluster()
	}
	return f.Variant
}

// createNamespace is the inverse of getNamespace.
func (s *server) createNamespace(r *http.Request, ns names.Namespace) (any, error) {
	var body map[string]json.RawMessage
	if err := readBody(r, &body); err != nil {
		return nil, err
	}
	policies := catalog.Policies{Config: &catalog.Config{}}
	for _, key := range slices.Sorted(maps.Keys(body)) {
		if err := s.readNamespaceMember(r, ns, &policies, key, body[key]); err != nil {
			return nil, err
		}
	}
	s.holdBucket(r, &policy.Settings{}, &policies.Config.Policy)
	if c := policies.Config; c.Policy == (policy.Settings{}) && len(c.Properties)+len(c.Grants)+len(c.SubscriptionRoles)+len(c.AllowedClusters) == 0 {
		policies.Config = nil
	}
	return nil, s.Catalog.CreateNamespace(r.Context(), ns, policies)
}

func (s *server) readNamespaceMember(r *http.Request, ns names.Namespace, into *catalog.Policies, key string, text json.RawMessage) error {
	switch {
	case key == "bundles", key == "subscription_auth_mode" && string(text) == `"`+noAuthMode+`"`:
		return nil
	case key == "properties":
		return badBody(json.Unmarshal(text, &into.Config.Properties))
	case key == "auth_policies":
		return readAuthPolicies(into.Config, text)
	case key == "allowed_clusters":
		return cmp.Or(badBody(json.Unmarshal(text, &into.Config.AllowedClusters)), s.checkAllowable(ns, into.Config.AllowedClusters))
	case key == "replication_clusters":
		var clusters []string
		err := badBody(json.Unmarshal(text, &clusters))
		if err == nil && len(clusters) > 0 {
			into.Routes, err = s.mesh(ns, clusters)
		}
		return err
	}
	if fields := slices.DeleteFunc(slices.Clone(policy.Fields), func(f policy.Field) bool { return f.Listed != key || key == "" }); len(fields) > 0 {
		return s.readListed(&into.Config.Policy, fields, text)
	}
	// Clients send every member that they know, set or not.
	if policy.AsksNothing(text) {
		return nil
	} else if key == "persistence" {
		_, err := refusePersistence(r)
		return err
	}
	return unsupported("Longhaul does not have the namespace policy %.80q; leave it out", key)
}

func readAuthPolicies(into *catalog.Config, text json.RawMessage) error {
	var given authPolicies
	if err := json.Unmarshal(text, &given); err != nil {
		return badBody(err)
	} else if len(given.Topics) > 0 {
		return unsupported("destination_auth cannot be set before its topics exist; create them, then grant on each")
	}
	for role, rights := range given.Namespace {
		into.Grant(role, rights)
	}
	for subscription, roles := range given.Subscriptions {
		into.SetSubscriptionRoles(subscription, roles)
	}
	return nil
}

// readListed sets the fields that are listed under one key.
func (s *server) readListed(into *policy.Settings, fields []policy.Field, text json.RawMessage) error {
	if f := fields[0]; s.innerKey(f) == "" {
		if string(text) == f.Blank || string(text) == `""` {
			return nil
		}
		return f.Set(into, text)
	}
	var inner map[string]json.RawMessage
	if err := json.Unmarshal(text, &inner); err != nil {
		return badBody(err)
	}
	for key, text := range inner {
		i := slices.IndexFunc(fields, func(f policy.Field) bool { return s.innerKey(f) == key })
		if i < 0 {
			return unsupported("%s cannot have %.80q here, only %s", fields[0].Listed, key, cmp.Or(fields[0].Variant, "this cluster"))
		}
		if err := fields[i].Set(into, text); err != nil {
			return err
		}
	}
	return nil
}
