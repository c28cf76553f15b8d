package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// createTopic makes a topic, or a shadow topic if the properties name a source.
func (s *server) createTopic(r *http.Request, name names.Topic, partitions int, properties map[string]string) error {
	text, isShadow := properties[client.ShadowSource]
	delete(properties, client.ShadowSource)
	if local, err := option(r, "createLocalTopicOnly", false); err != nil {
		return err
	} else if local && !isShadow {
		return s.Catalog.CreateLocalTopic(r.Context(), name, partitions, properties)
	} else if !isShadow {
		return s.Catalog.CreateTopicWith(r.Context(), name, partitions, properties)
	}
	source, err := s.shadowSource(r, text)
	if err != nil {
		return fmt.Errorf("%s: %w", client.ShadowSource, err)
	}
	return s.Catalog.CreateShadowTopicWith(r.Context(), name, source, partitions, false, properties)
}

// shadowSource checks the source of a new shadow topic. Whoever has a shadow topic
// can let others read its source, so the caller must administer that too.
func (s *server) shadowSource(r *http.Request, text string) (names.Topic, error) {
	source, err := names.ParseTopic(text)
	if err != nil {
		return "", err
	}
	return source, s.permit(r, auth.Administer, auth.OnTopic(source, ""))
}

// createListedShadow does both of Pulsar's steps at once, so that it cannot undo
// another caller's change to the list.
func (s *server) createListedShadow(r *http.Request, name names.Topic) (any, error) {
	var body client.ShadowOf
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	source, err := s.shadowSource(r, string(body.Source))
	if err != nil {
		return nil, err
	}
	partitions, err := s.Catalog.Partitions(r.Context(), source)
	if err != nil {
		return nil, err
	}
	return nil, s.Catalog.CreateShadowTopic(r.Context(), name, source, partitions, true)
}

func (s *server) getShadowTopics(r *http.Request, name names.Topic) (any, error) {
	_, err := s.Catalog.Partitions(r.Context(), name)
	return s.listedShadows(name), err
}

func (s *server) listedShadows(source names.Topic) []names.Topic {
	listed := []names.Topic{}
	for _, entry := range s.Catalog.Whole(source).Shadows {
		if entry.Listed {
			listed = append(listed, entry.Name)
		}
	}
	return listed
}

func (s *server) putShadowTopics(r *http.Request, name names.Topic) (_ any, err error) {
	var listed []names.Topic
	if err := readBody(r, &listed); err != nil {
		return nil, err
	}
	if len(listed) == 0 {
		return nil, refuse(errPrecondition, "the list of shadow topics is empty; DELETE empties it")
	}
	for i, text := range listed {
		if listed[i], err = names.ParseTopic(string(text)); err != nil {
			return nil, err
		}
	}
	return nil, s.Catalog.ListShadowTopics(r.Context(), name, listed)
}

func (s *server) deleteShadowTopics(r *http.Request, name names.Topic) (any, error) {
	return nil, s.Catalog.ListShadowTopics(r.Context(), name, nil)
}

// checkUnused refuses while a topic has shadow topics, listed or not, or clients.
func (s *server) checkUnused(ctx context.Context, name names.Topic) error {
	var shadows []string
	for _, entry := range s.Catalog.Whole(name).Shadows {
		shadows = append(shadows, string(entry.Name))
	}
	if len(shadows) > 0 {
		return refuse(catalog.ErrShadow, "%s has shadow topics, which cannot be used without it: %s; delete them first, or use --force (force=true)",
			name, strings.Join(shadows, ", "))
	}
	logs, err := s.logsOf(ctx, name)
	if errors.Is(err, catalog.ErrTopicNotFound) || logs.shadow.Orphaned {
		return nil
	} else if err != nil {
		return err
	}
	stats, err := s.statsOf(ctx, logs)
	if err != nil {
		return err
	}
	if n := countClients(sumStats(stats)); n > 0 {
		return refuse(errPrecondition, "%s is in use (connected clients: %d)", name, n)
	}
	return nil
}
