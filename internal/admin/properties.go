package admin

import (
	"maps"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func (s *server) propertyRoutes() []route {
	return []route{
		s.onNamespaceRoute("GET", "/properties", s.getProperties),
		s.onNamespaceRoute("PUT", "/properties", s.putProperties),
		s.onNamespaceRoute("DELETE", "/properties", s.deleteProperties),
		s.onNamespaceRoute("GET", "/property/{key}", s.getProperty),
		s.onNamespaceRoute("PUT", "/property/{key}/{value}", s.putProperty),
		s.onNamespaceRoute("DELETE", "/property/{key}", s.deleteProperty),
		handle("GET "+topicPath+"/properties", auth.Lookup, s.onSubject(policy.OnTopic, s.getProperties)),
		handle("PUT "+topicPath+"/properties", auth.Administer, s.onSubject(policy.OnTopic, s.putProperties)),
		handle("DELETE "+topicPath+"/properties", auth.Administer, s.onSubject(policy.OnTopic, s.deleteTopicProperty)),
	}
}

// properties are those that were set, and a shadow topic's source.
func (s *server) properties(of subject) map[string]string {
	properties := object(maps.Clone(s.config(of).Properties))
	if of.level == policy.OnTopic {
		if is, ok := s.Catalog.ShadowTopic(of.topic); ok {
			properties[client.ShadowSource] = string(is.Source)
		}
	}
	return properties
}

func (s *server) getProperties(_ *http.Request, of subject) (any, error) {
	return s.properties(of), nil
}

var errShadowSource = refuse(errPrecondition, "%s is given when a topic is created, and cannot change", client.ShadowSource)

func (s *server) putProperties(r *http.Request, of subject) (any, error) {
	var properties map[string]string
	if err := readBody(r, &properties); err != nil {
		return nil, err
	}
	if source, given := properties[client.ShadowSource]; given && of.level == policy.OnTopic {
		if source != s.properties(of)[client.ShadowSource] {
			return nil, errShadowSource
		}
		delete(properties, client.ShadowSource)
	}
	return nil, s.addProperties(r, of, properties)
}

func (s *server) putProperty(r *http.Request, of subject) (any, error) {
	return nil, s.addProperties(r, of, map[string]string{r.PathValue("key"): r.PathValue("value")})
}

func (s *server) addProperties(r *http.Request, of subject, properties map[string]string) error {
	return s.configure(r, of, func(c *catalog.Config) error {
		c.AddProperties(properties)
		return nil
	})
}

func (s *server) deleteProperties(r *http.Request, of subject) (any, error) {
	return nil, s.configure(r, of, func(c *catalog.Config) error {
		c.Properties = nil
		return nil
	})
}

func (s *server) getProperty(r *http.Request, of subject) (any, error) {
	return propertyIn(s.config(of), r.PathValue("key")), nil
}

// propertyIn is a value as Java reads it, without quotes, or nil.
func propertyIn(c *catalog.Config, key string) any {
	if value, ok := c.Properties[key]; ok {
		return plainText(value)
	}
	return nil
}

func (s *server) deleteProperty(r *http.Request, of subject) (any, error) {
	return s.removeProperty(r, of, r.PathValue("key"))
}

func (s *server) deleteTopicProperty(r *http.Request, of subject) (any, error) {
	switch query := r.URL.Query(); {
	case !query.Has("key"):
		return nil, refuse(errBadRequest, "the request needs ?key=")
	case query.Get("key") == client.ShadowSource:
		return nil, errShadowSource
	default:
		_, err := s.removeProperty(r, of, query.Get("key"))
		return nil, err
	}
}

func (s *server) removeProperty(r *http.Request, of subject, key string) (old any, err error) {
	err = s.configure(r, of, func(c *catalog.Config) error {
		old = propertyIn(c, key)
		delete(c.Properties, key)
		return nil
	})
	return old, err
}
