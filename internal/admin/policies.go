package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

var (
	errNotAcceptable = errors.New("not acceptable")
	errUnprocessable = errors.New("unprocessable")
)

var null = json.RawMessage("null")

var policyStatuses = []errorStatus{
	{http.StatusBadRequest, []error{policy.ErrSyntax}},
	{http.StatusNotAcceptable, []error{errNotAcceptable}},
	{http.StatusPreconditionFailed, []error{catalog.ErrTooManyTopics, policy.ErrUnknownDefault}},
	{http.StatusUnprocessableEntity, []error{errUnprocessable}},
}

// subject is a namespace, or one of its topics, that exists.
type subject struct {
	level policy.Level
	ns    names.Namespace
	topic names.Topic
}

type subjectEndpoint func(*http.Request, subject) (any, error)

// levelPaths are where the subjects of each level are.
var levelPaths = [...]string{policy.OnNamespace: nsPath, policy.OnTopic: topicPath}

// onSubject finds the subject in a request's path.
func (s *server) onSubject(level policy.Level, e subjectEndpoint) endpoint {
	if level == policy.OnTopic {
		return onTopic(func(r *http.Request, name names.Topic) (any, error) {
			if _, err := s.Catalog.Partitions(r.Context(), name); err != nil {
				return nil, err
			}
			return e(r, subject{level, name.Namespace(), name})
		})
	}
	return onNamespace(func(r *http.Request, ns names.Namespace) (any, error) {
		// These are Pulsar's words, which tools compare.
		if _, err := s.Catalog.Tenant(ns.Tenant()); err != nil {
			return nil, refuse(err, "Tenant does not exist")
		} else if _, err := s.Catalog.Policies(ns); err != nil {
			return nil, refuse(err, "Namespace does not exist")
		}
		return e(r, subject{level: level, ns: ns})
	})
}

func (s *server) config(of subject) *catalog.Config {
	if of.level == policy.OnTopic {
		return s.Catalog.TopicConfig(of.topic)
	}
	return s.Catalog.NamespaceConfig(of.ns)
}

func (s *server) configure(r *http.Request, of subject, edit func(*catalog.Config) error) error {
	if of.level == policy.OnTopic {
		return s.Catalog.ConfigureTopic(r.Context(), of.topic, edit)
	}
	return s.Catalog.ConfigureNamespace(r.Context(), of.ns, edit)
}

// layers are the settings that bear on a subject, its own last.
func (s *server) layers(of subject) []*policy.Settings {
	layers := []*policy.Settings{s.Catalog.DefaultSettings(), &s.Catalog.NamespaceConfig(of.ns).Policy}
	if of.level == policy.OnTopic {
		layers = append(layers, &s.config(of).Policy)
	}
	return layers
}

// policyRoutes serves every row of policy.Fields. Pulsar sets some policies with
// PUT and the rest with POST; here either will do.
func (s *server) policyRoutes() []route {
	var routes []route
	for level := range policy.Level(len(levelPaths)) {
		add := func(method, path string, e subjectEndpoint) {
			routes = append(routes, handle(method+" "+path, auth.Administer, s.onSubject(level, e)))
		}
		byPath := map[string][]policy.Field{}
		for _, f := range policy.Fields {
			if f.Paths[level] != "" {
				byPath[f.Paths[level]] = append(byPath[f.Paths[level]], f)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(byPath)) {
			path, fields := levelPaths[level]+"/"+name, byPath[name]
			if len(fields) > 1 {
				add("GET", path+"Map", s.getVariants(fields))
			} else {
				add("GET", path, onField(fields, s.getPolicy))
			}
			add("POST", path, onField(fields, s.setPolicy))
			add("PUT", path, onField(fields, s.setPolicy))
			add("DELETE", path, onField(fields, s.removePolicy))
		}
		if level == policy.OnNamespace {
			add("DELETE", nsPath+"/removeOffloadPolicies", onField(byPath["offloadPolicies"], s.removePolicy))
		} else {
			add("DELETE", topicPath+"/policies", s.removePolicies)
		}
		all := own + "/policies" + levelPaths[level][len(v2):]
		add("GET", all, s.getPolicies)
		add("PATCH", all, s.patchPolicies)
	}
	return routes
}

// onField picks one of the fields that share a path. Only backlog quotas do.
func onField(fields []policy.Field, e func(*http.Request, subject, policy.Field) (any, error)) subjectEndpoint {
	return func(r *http.Request, of subject) (any, error) {
		variant := r.URL.Query().Get("backlogQuotaType")
		i := slices.IndexFunc(fields, func(f policy.Field) bool { return variant == "" || f.Variant == "" || f.Variant == variant })
		if i < 0 {
			return nil, refuse(errBadRequest, "backlogQuotaType must be %s or %s, not %.40q", fields[0].Variant, fields[1].Variant, variant)
		}
		return e(r, of, fields[i])
	}
}

// neverUnset are the policies that Java reads into a type without null, and which
// have no Blank. They read as applied.
var neverUnset = []string{"max_topics", "schema_auto_update"}

func (s *server) getPolicy(r *http.Request, of subject, f policy.Field) (any, error) {
	applied, err := option(r, "applied", false)
	global, globalErr := option(r, "isGlobal", false)
	value, err := s.ownValue(of, f), cmp.Or(err, globalErr)
	if shared, overridden := s.config(of).Overridden[f.Name]; overridden && global && !applied {
		if value = nil; string(shared) != "null" {
			value = shared
		}
	}
	switch {
	case applied && f.Name == "offload_policies":
		return s.appliedOffload(of), err
	case err != nil || value != nil:
		return value, err
	case applied && f.Name == "replication":
		return s.getReplication(r, of)
	case applied && f.Name == "schema_compatibility": // It may come from the older policy.
		return s.Catalog.NamespacePolicy(of.ns).SchemaCompatibility, nil
	case applied || slices.Contains(neverUnset, f.Name):
		return f.Applied(s.layers(of)...), nil
	case f.Blank == "false" || f.Blank != "" && of.level == policy.OnNamespace:
		return json.RawMessage(f.Blank), nil
	}
	return nil, nil
}

func (s *server) getVariants(fields []policy.Field) subjectEndpoint {
	return func(r *http.Request, of subject) (any, error) {
		applied, err := option(r, "applied", false)
		values := map[string]any{}
		for _, f := range fields {
			if applied {
				values[f.Variant] = f.Applied(s.layers(of)...)
			} else if value := f.Get(&s.config(of).Policy); value != nil {
				values[f.Variant] = value
			}
		}
		return values, err
	}
}

func (s *server) setPolicy(r *http.Request, of subject, f policy.Field) (any, error) {
	// A few topic policies come as a query parameter of the same name.
	text := json.RawMessage(r.URL.Query().Get(f.Paths[of.level]))
	if len(text) == 0 {
		if err := readBody(r, &text); err != nil {
			return nil, err
		}
	}
	switch {
	// Pulsar has no DELETE for these on a namespace, so clients remove them like this.
	case f.Name == "deduplication_snapshot" && len(text) == 0,
		f.Name == "schema_compatibility" && (len(text) == 0 || bytes.Equal(text, []byte(f.Blank))):
		return s.removePolicy(r, of, f)
	case len(text) == 0:
		return nil, refuse(errBadRequest, "the request needs the value of %s; DELETE removes it", f.Paths[of.level])
	}
	return nil, s.editPulsarPolicies(r, of, text, f)
}

func (s *server) removePolicy(r *http.Request, of subject, f policy.Field) (any, error) {
	return nil, s.editPulsarPolicies(r, of, null, f)
}

func (s *server) removePolicies(r *http.Request, of subject) (any, error) {
	return nil, s.editPulsarPolicies(r, of, null, policy.Fields...)
}

func (s *server) getPolicies(_ *http.Request, of subject) (any, error) {
	config, layers := s.config(of), s.layers(of)
	return client.Policies{
		Own: config.Policy, Inherited: policy.Merge(layers[:len(layers)-1]...), Grants: object(config.Grants),
		Local: slices.Sorted(maps.Keys(config.Overridden)),
	}, nil
}

func (s *server) patchPolicies(r *http.Request, of subject) (any, error) {
	var changes map[string]json.RawMessage
	if err := readOwnBody(r, &changes); err != nil {
		return nil, err
	}
	local, err := option(r, "local", false)
	if err != nil {
		return nil, err
	}
	return nil, s.editPolicies(r, of, func(c *catalog.Config) error {
		before := c.Policy
		for name, text := range changes {
			f, ok := policy.FieldNamed(name)
			switch {
			case !ok:
				return refuse(errBadRequest, "there is no policy %.80q", name)
			case local && name == policy.Replication:
				return refuse(errPrecondition, "a topic's clusters are the same in all of them, and cannot be set locally")
			case local:
				err = c.SetLocal(f, text)
			default:
				err = cmp.Or(c.SetLocal(f, null), c.SetShared(f, text))
			}
			if err != nil {
				return err
			}
		}
		return s.checkDestination(of, &before, c.Policy)
	})
}

// editPulsarPolicies gives fields a value as Pulsar would: on a namespace for all
// clusters, and on a topic for this one alone unless isGlobal is set.
func (s *server) editPulsarPolicies(r *http.Request, of subject, text json.RawMessage, fields ...policy.Field) error {
	global, err := option(r, "isGlobal", false)
	if err != nil {
		return err
	}
	copied := of.level == policy.OnTopic && s.Catalog.EverRouted(of.topic)
	return s.editPolicies(r, of, func(c *catalog.Config) error {
		before := c.Policy
		for _, f := range fields {
			_, overridden := c.Overridden[f.Name]
			switch {
			case global && copied && !f.Shared() && len(fields) == 1:
				return refuse(errPrecondition, "%s is each cluster's own; set it in each, without isGlobal", f.Paths[of.level])
			case global && copied && !f.Shared():
			case of.level == policy.OnNamespace, !global && !copied && !overridden && bytes.Equal(text, null):
				err = cmp.Or(c.SetLocal(f, null), c.SetShared(f, text))
			case global:
				err = c.SetShared(f, text)
			default:
				err = c.SetLocal(f, text)
			}
			if err != nil {
				return err
			}
		}
		s.holdBucket(r, &before, &c.Policy)
		return nil
	})
}

// editPolicies also makes the checks that need to know the cluster.
func (s *server) editPolicies(r *http.Request, of subject, edit func(*catalog.Config) error) error {
	return s.configure(r, of, func(c *catalog.Config) error {
		before := c.Policy
		if err := edit(c); err != nil {
			return err
		}
		c.Policy.Supersede(&before)
		if err := cmp.Or(s.permitBucket(r, &before, &c.Policy), s.checkPlacement(of, &before, c)); err != nil {
			return err
		}
		if size, limit := c.Policy.MaxMessageSize, s.Catalog.Defaults().MaxMessageSize; size != before.MaxMessageSize && size != nil && *size > limit {
			return refuse(errPrecondition, "a topic's maxMessageSize cannot be more than the cluster's, %d", limit)
		}
		if clusters := c.Policy.Replication; clusters != before.Replication && clusters != nil {
			if !of.topic.Persistent() && len(*clusters) > 1 {
				return refuse(errPrecondition, "links do not copy non-persistent topics")
			}
			_, err := s.mesh(of.ns, *clusters)
			return err
		}
		return nil
	})
}

// object makes an empty map encode as {}, not null.
func object[V any](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return m
}
