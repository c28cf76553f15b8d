package admin

import (
	"errors"
	"maps"
	"net/http"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
)

// Consumers and producers that look topics up over HTTP read schemas here too.
func (s *server) schemaRoutes() []route {
	const t = v2 + "/schemas/{tenant}/{ns}/{topic}"
	const body = 4 * schema.MaxBytes // JSON escapes the definition
	return []route{
		prompt("GET "+t+"/schema", auth.Lookup, s.onSchemas(s.getSchema)),
		prompt("GET "+t+"/schema/{version}", auth.Lookup, s.onSchemas(s.getSchema)),
		prompt("GET "+t+"/schemas", auth.Lookup, s.onSchemas(s.listSchemas)),
		prompt("POST "+t+"/version", auth.Lookup, s.onSchema(s.findSchema)).upTo(body),
		handle("POST "+t+"/compatibility", auth.Lookup, s.onSchema(s.testSchema)).upTo(body),
		handle("POST "+t+"/schema", auth.Administer, s.onSchema(s.addSchema)).upTo(body),
		handle("DELETE "+t+"/schema", auth.Administer, s.onSchemas(s.deleteSchemas)),
	}
}

var schemaStatuses = []errorStatus{
	{http.StatusNotFound, []error{schema.ErrNotFound}},
	{http.StatusConflict, []error{schema.ErrIncompatible, schema.ErrFull}},
	{http.StatusUnprocessableEntity, []error{schema.ErrInvalid}},
}

// onSchemas finds the topic of a path, which has no domain: it is the persistent
// one, unless only the other exists.
func (s *server) onSchemas(e func(*http.Request, names.Topic) (any, error)) endpoint {
	exists := func(name names.Topic) bool {
		d := s.Catalog.Whole(name)
		return d.Log != 0 || d.Partitions > 0 || d.Source != ""
	}
	return onTopic(func(r *http.Request, name names.Topic) (any, error) {
		if other := "non-" + name; exists(other) && !exists(name) {
			name = other
		}
		return e(r, name)
	})
}

func (s *server) onSchema(e func(*http.Request, names.Topic, schema.Schema) (any, error)) endpoint {
	return s.onSchemas(func(r *http.Request, name names.Topic) (any, error) {
		var body client.NewSchema
		if err := readBody(r, &body); err != nil {
			return nil, err
		}
		given, err := schema.FromText(schema.Type(body.Type), body.Schema, body.Properties)
		if err != nil {
			return nil, err
		}
		return e(r, name, given)
	})
}

func describeSchema(v schema.Version) (client.Schema, error) {
	text, err := v.Text()
	shown := client.Schema{Version: v.Number, Type: string(v.Type), Timestamp: v.Time, Data: text, Properties: map[string]string{}}
	maps.Copy(shown.Properties, v.Properties)
	return shown, err
}

func (s *server) getSchema(r *http.Request, name names.Topic) (_ any, err error) {
	number := schema.Latest
	if text := r.PathValue("version"); text != "" {
		if number, err = strconv.ParseInt(text, 10, 64); err != nil {
			return nil, refuse(errBadRequest, "a schema's version is a number, not %.40q", text)
		}
	}
	found, err := s.Schemas.Get(r.Context(), name, number)
	if err != nil {
		return nil, err
	}
	return describeSchema(found)
}

func (s *server) listSchemas(r *http.Request, name names.Topic) (any, error) {
	versions, err := s.Schemas.List(r.Context(), name)
	all := client.Schemas{Versions: make([]client.Schema, len(versions))}
	for i := 0; i < len(versions) && err == nil; i++ {
		all.Versions[i], err = describeSchema(versions[i])
	}
	return all, err
}

func (s *server) findSchema(r *http.Request, name names.Topic, given schema.Schema) (any, error) {
	number, err := s.Schemas.Find(r.Context(), name, given)
	if errors.Is(err, schema.ErrNotFound) {
		number, err = -1, nil
	}
	return client.SchemaVersion{Version: number}, err
}

// testSchema refuses an incompatible schema, as Pulsar does, so the reason is told.
func (s *server) testSchema(r *http.Request, name names.Topic, given schema.Schema) (any, error) {
	verdict := map[string]any{"compatibility": true, "schemaCompatibilityStrategy": s.Schemas.Strategy(name)}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = writeJSON(w, http.StatusAccepted, verdict) // It fails only if the caller has left.
	}), s.Schemas.Test(r.Context(), name, given)
}

func (s *server) addSchema(r *http.Request, name names.Topic, given schema.Schema) (any, error) {
	imported, err := option(r, "imported", false)
	if err != nil {
		return nil, err
	}
	add := s.Schemas.Add
	if imported {
		add = s.Schemas.Import
	}
	number, err := add(r.Context(), name, given)
	return client.AddedSchema{Version: client.SchemaVersion{Version: number}}, err
}

func (s *server) deleteSchemas(r *http.Request, name names.Topic) (any, error) {
	force, err := option(r, "force", false)
	if err != nil {
		return nil, err
	}
	number, err := s.Schemas.Delete(r.Context(), name, force)
	return client.SchemaVersion{Version: number}, err
}
