package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// buryTimeout leaves a request the time to delete as well.
const buryTimeout = 15 * time.Second

func (s *server) topicRoutes() []route {
	return []route{
		prompt("GET /lookup/v2/topic/{domain}/{tenant}/{ns}/{topic}", auth.Lookup, onTopic(s.lookup)),
		prompt(topicPath+"/persistence", auth.Administer, refusePersistence),
		handle("PUT "+own+"/topics/{domain}/{tenant}/{ns}/{topic}/shadow-of", auth.Administer, onTopic(s.createListedShadow)),
		handle("PUT "+own+"/topics/{domain}/{tenant}/{ns}/{topic}/tombstone", auth.Administer, onTopic(s.bury)),
		handle("GET "+nsPath+"/topics", auth.Lookup, onNamespace(s.listTopicsByMode)),
		handle("GET "+v2+"/{domain}/{tenant}/{ns}", auth.Lookup, onNamespace(s.listTopics)),
		handle("GET "+v2+"/{domain}/{tenant}/{ns}/partitioned", auth.Lookup, onNamespace(s.listPartitionedTopics)),
		handle("POST "+topicPath+"/createMissedPartitions", auth.Administer, onTopic(s.createMissedPartitions)),
		handle("PUT "+topicPath, auth.Administer, onTopic(s.createPlainTopic)),
		handle("DELETE "+topicPath, auth.Administer, onTopic(s.deletePlainTopic)),
		handle("GET "+topicPath+"/partitions", auth.Lookup, onTopic(s.getPartitions)),
		handle("PUT "+topicPath+"/partitions", auth.Administer, onTopic(s.createPartitionedTopic)),
		handle("POST "+topicPath+"/partitions", auth.Administer, onTopic(s.growTopic)),
		handle("DELETE "+topicPath+"/partitions", auth.Administer, onTopic(s.deletePartitionedTopic)),
		handle("GET "+topicPath+"/shadowTopics", auth.Administer, onTopic(s.getShadowTopics)),
		handle("PUT "+topicPath+"/shadowTopics", auth.Administer, onTopic(s.putShadowTopics)),
		handle("DELETE "+topicPath+"/shadowTopics", auth.Administer, onTopic(s.deleteShadowTopics)),
	}
}

func (s *server) lookup(r *http.Request, name names.Topic) (any, error) {
	if _, err := s.Catalog.PartitionsOnUse(r.Context(), name); err != nil {
		return nil, err
	}
	caller, _ := netip.ParseAddrPort(r.RemoteAddr) // Without an address, no range has it.
	location, err := s.Router.Lookup(r.Context(), name, shadow.Client{Listener: r.URL.Query().Get("listenerName"), Address: caller.Addr()})
	return lookupAnswer(location), err
}

func (s *server) listTopics(r *http.Request, ns names.Namespace) (any, error) {
	return s.topicsIn(r, ns, r.PathValue("domain"), s.Catalog.TopicsIn(ns, ""))
}

func (s *server) listPartitionedTopics(r *http.Request, ns names.Namespace) (any, error) {
	return s.topicsIn(r, ns, r.PathValue("domain"), s.Catalog.PartitionedTopics(ns))
}

var modeDomains = map[string]string{"": names.Persistent, "PERSISTENT": names.Persistent, "NON_PERSISTENT": names.NonPersistent, "ALL": ""}

func (s *server) listTopicsByMode(r *http.Request, ns names.Namespace) (any, error) {
	mode := r.URL.Query().Get("mode")
	domain, known := modeDomains[mode]
	if !known {
		return nil, refuse(errBadRequest, "mode must be PERSISTENT, NON_PERSISTENT or ALL, not %.40q", mode)
	}
	return s.topicsIn(r, ns, domain, s.Catalog.TopicsIn(ns, ""))
}

// topicsIn keeps the topics of one domain, or with "" of both.
func (s *server) topicsIn(r *http.Request, ns names.Namespace, domain string, topics []names.Topic) (any, error) {
	system, err := option(r, "includeSystemTopic", false)
	if err == nil {
		_, err = s.Catalog.Policies(ns)
	}
	return slices.DeleteFunc(topics, func(t names.Topic) bool { return domain != "" && t.Domain() != domain || t.System() && !system }), err
}

func (s *server) createPlainTopic(r *http.Request, name names.Topic) (any, error) {
	var properties map[string]string
	if err := readBody(r, &properties); err != nil {
		return nil, err
	}
	return nil, s.createTopic(r, name, 0, properties)
}

func (s *server) createPartitionedTopic(r *http.Request, name names.Topic) (any, error) {
	partitions, properties, err := readPartitions(r)
	if err != nil {
		return nil, err
	}
	return nil, s.createTopic(r, name, partitions, properties)
}

// growTopic takes updateLocalTopicOnly only where it is true anyway, because a
// partition cannot be copied to a cluster that lacks it.
func (s *server) growTopic(r *http.Request, name names.Topic) (any, error) {
	partitions, properties, err := readPartitions(r)
	if err := cmp.Or(err, refuseProperties(properties)); err != nil {
		return nil, err
	}
	routes, _ := s.Catalog.RoutesOf(name) // GrowTopic names what is missing.
	if slices.ContainsFunc(s.Links.Clusters(), func(linked string) bool { return routes.Sends(s.Catalog.Cluster(), linked) }) {
		if err := refuseOptions(r, "updateLocalTopicOnly"); err != nil {
			return nil, err
		}
	}
	if now := s.Catalog.Whole(name).Partitions; partitions < now {
		return nil, refuse(errUnprocessable, "Desired partitions %d can't be less than the current partitions %d.", partitions, now)
	}
	return nil, s.grow(r.Context(), name, partitions)
}

func refuseProperties(properties map[string]string) error {
	if len(properties) > 0 {
		return unsupported("this call does not set properties; leave them out")
	}
	return nil
}

// createMissedPartitions has only to find the topic: a partition exists from the
// moment that its topic's count covers it, so none is ever missed.
func (s *server) createMissedPartitions(r *http.Request, name names.Topic) (any, error) {
	_, err := s.Catalog.Partitions(r.Context(), name)
	return nil, err
}

// readPartitions reads a bare count or {"partitions": n}.
func readPartitions(r *http.Request) (int, map[string]string, error) {
	var text json.RawMessage
	if err := readBody(r, &text); err != nil {
		return 0, nil, err
	}
	var body struct {
		Partitions int               `json:"partitions"`
		Properties map[string]string `json:"properties"`
	}
	if json.Unmarshal(text, &body.Partitions) != nil && json.Unmarshal(text, &body) != nil {
		return 0, nil, refuse(errBadRequest, "the body must be a number of partitions from 1 to %d", catalog.MaxPartitions)
	} else if body.Partitions < 1 || body.Partitions > catalog.MaxPartitions {
		return 0, nil, refuse(errNotAcceptable, "Number of partitions should be more than 0 and at most %d", catalog.MaxPartitions)
	}
	return body.Partitions, body.Properties, nil
}

func (s *server) getPartitions(r *http.Request, name names.Topic) (any, error) {
	willCreate, err := option(r, "checkAllowAutoCreation", false)
	if err != nil {
		return nil, err
	}
	var reply client.Partitioning
	if willCreate {
		reply.Partitions, err = s.Catalog.PartitionsOnUse(r.Context(), name)
	} else {
		reply.Partitions, err = s.Catalog.Partitions(r.Context(), name)
	}
	return reply, err
}

func (s *server) deletePlainTopic(r *http.Request, name names.Topic) (any, error) {
	if base, index := name.SplitPartition(); index >= 0 {
		return nil, fmt.Errorf("%w: one partition cannot be deleted; delete %s", catalog.ErrShape, base)
	}
	return nil, s.deleteTopic(r, name, false)
}

func (s *server) deletePartitionedTopic(r *http.Request, name names.Topic) (any, error) {
	return nil, s.deleteTopic(r, name, true)
}

func (s *server) deleteTopic(r *http.Request, name names.Topic, partitioned bool) error {
	force, err := option(r, "force", false)
	everywhere, everywhereErr := option(r, "everywhere", false)
	if err := cmp.Or(err, everywhereErr); err != nil {
		return err
	}
	logs, err := s.logsOfShape(r.Context(), name, partitioned)
	if err != nil {
		return err
	}
	if !force {
		if err := s.checkUnused(r.Context(), name); err != nil {
			return err
		}
	}
	if logs.shadow.Source != "" || !name.Persistent() || !s.Catalog.EverRouted(name) {
		return s.Catalog.DeleteTopic(r.Context(), name)
	} else if everywhere {
		return s.Catalog.DeleteEverywhere(r.Context(), name)
	}
	if err := s.buryAll(r.Context(), name, logs, force); err != nil {
		return err
	}
	return s.Catalog.DeleteTopic(r.Context(), name)
}

// buryAll leaves the tombstones of a topic and its partitions. force does without the
// marks of a log that cannot be loaded, since deleting may be its only cure.
func (s *server) buryAll(ctx context.Context, name names.Topic, logs logSet, force bool) error {
	if s.Catalog.Whole(name).Deleting {
		return nil // An earlier call has left them.
	}
	bounded, cancel := context.WithTimeout(ctx, buryTimeout)
	defer cancel()
	err := s.forEach(bounded, logs, action{
		skipUnused: true,
		here:       func(ctx context.Context, _ int, t *topic.Topic) error { return s.buryHere(ctx, t, force) },
		there: func(ctx context.Context, i int, owner *client.Client) error {
			return owner.Bury(ctx, logs.names[i], force)
		},
	})
	if _, moved := errors.AsType[*topic.MovedError](err); moved || err != nil && !force {
		return err
	} else if err != nil {
		s.Logger.Warn("a topic is deleted without its marks, so links may bring its old messages again", "topic", name, "error", err)
	}
	return s.Catalog.Bury(ctx, name, nil)
}

// bury is the part of deleteTopic that a partition's owner does.
func (s *server) bury(r *http.Request, name names.Topic) (any, error) {
	force, err := option(r, "force", false)
	if err != nil {
		return nil, err
	}
	t, err := s.Broker.Open(r.Context(), name, false)
	if err != nil {
		return nil, err
	}
	return nil, s.buryHere(r.Context(), t, force)
}

func (s *server) buryHere(ctx context.Context, t *topic.Topic, force bool) error {
	err := s.Links.Bury(ctx, t, force)
	if errors.Is(err, link.ErrUncopied) {
		return refuse(errPrecondition, "%v; wait for the links, or use --force (force=true)", err)
	}
	return err
}
