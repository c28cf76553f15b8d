package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) topicRoutes() []route {
	return []route{
		prompt("GET /lookup/v2/topic/persistent/{tenant}/{ns}/{topic}", auth.Lookup, onTopic(s.lookup)),
		prompt(v2+"/persistent/{tenant}/{ns}/{topic}/persistence", auth.Administer, refusePersistence),
		handle("PUT "+own+"/topics/{tenant}/{ns}/{topic}/shadow-of", auth.Administer, onTopic(s.createListedShadow)),
		handle("GET "+v2+"/persistent/{tenant}/{ns}", auth.Administer, onNamespace(s.listTopics)),
		handle("GET "+v2+"/persistent/{tenant}/{ns}/partitioned", auth.Administer, onNamespace(s.listPartitionedTopics)),
		handle("GET "+v2+"/non-persistent/{tenant}/{ns}", auth.Administer, onNamespace(s.listNoTopics)),
		handle("GET "+v2+"/non-persistent/{tenant}/{ns}/partitioned", auth.Administer, onNamespace(s.listNoTopics)),
		handle("PUT "+topicPath, auth.Administer, onTopic(s.createPlainTopic)),
		handle("DELETE "+topicPath, auth.Administer, onTopic(s.deletePlainTopic)),
		handle("GET "+topicPath+"/partitions", auth.Lookup, onTopic(s.getPartitions)),
		handle("PUT "+topicPath+"/partitions", auth.Administer, onTopic(s.createPartitionedTopic)),
		handle("POST "+topicPath+"/partitions", auth.Administer, onTopic(s.growTopic)),
		handle("DELETE "+topicPath+"/partitions", auth.Administer, onTopic(s.deletePartitionedTopic)),
		handle("GET "+topicPath+"/properties", auth.Administer, onTopic(s.getProperties)),
		handle("GET "+topicPath+"/shadowTopics", auth.Administer, onTopic(s.getShadowTopics)),
		handle("PUT "+topicPath+"/shadowTopics", auth.Administer, onTopic(s.putShadowTopics)),
		handle("DELETE "+topicPath+"/shadowTopics", auth.Administer, onTopic(s.deleteShadowTopics)),
	}
}

func (s *server) lookup(r *http.Request, name names.Topic) (any, error) {
	if _, err := s.partitionsIfCreated(r, name); err != nil {
		return nil, err
	}
	caller, _ := netip.ParseAddrPort(r.RemoteAddr) // Without an address, no range has it.
	location, err := s.Router.Lookup(r.Context(), name, shadow.Client{Listener: r.URL.Query().Get("listenerName"), Address: caller.Addr()})
	return map[string]string{"brokerUrl": location.ServiceURL, "nativeUrl": location.ServiceURL, "httpUrl": location.AdminURL}, err
}

func (s *server) listTopics(_ *http.Request, ns names.Namespace) (any, error) {
	_, err := s.Catalog.Policies(ns)
	return s.Catalog.Topics(ns), err
}

func (s *server) listPartitionedTopics(_ *http.Request, ns names.Namespace) (any, error) {
	_, err := s.Catalog.Policies(ns)
	return s.Catalog.PartitionedTopics(ns), err
}

// listNoTopics lists the non-persistent topics, of which there are never any.
func (s *server) listNoTopics(_ *http.Request, ns names.Namespace) (any, error) {
	_, err := s.Catalog.Policies(ns)
	return []names.Topic{}, err
}

func (s *server) listTopicsByMode(r *http.Request, ns names.Namespace) (any, error) {
	switch mode := r.URL.Query().Get("mode"); mode {
	case "", "PERSISTENT", "ALL":
		return s.listTopics(r, ns)
	case "NON_PERSISTENT":
		return s.listNoTopics(r, ns)
	default:
		return nil, refuse(errBadRequest, "mode must be PERSISTENT, NON_PERSISTENT or ALL, not %.40q", mode)
	}
}

func (s *server) createPlainTopic(r *http.Request, name names.Topic) (any, error) {
	var properties map[string]string
	if err := readBody(r, &properties); err != nil {
		return nil, err
	}
	return nil, s.createTopic(r.Context(), name, 0, properties)
}

func (s *server) createPartitionedTopic(r *http.Request, name names.Topic) (any, error) {
	partitions, properties, err := readPartitions(r, "createLocalTopicOnly")
	if err != nil {
		return nil, err
	}
	return nil, s.createTopic(r.Context(), name, partitions, properties)
}

func (s *server) growTopic(r *http.Request, name names.Topic) (any, error) {
	partitions, properties, err := readPartitions(r, "updateLocalTopicOnly")
	if err := cmp.Or(err, refuseProperties(properties)); err != nil {
		return nil, err
	}
	return nil, s.Catalog.GrowTopic(r.Context(), name, partitions)
}

// readPartitions reads a bare count or {"partitions": n}. Links always carry
// partition counts, so the option to keep one local is refused.
func readPartitions(r *http.Request, localOnly string) (int, map[string]string, error) {
	var text json.RawMessage
	if err := errors.Join(refuseOptions(r, localOnly), readBody(r, &text)); err != nil {
		return 0, nil, err
	}
	var body struct {
		Partitions int               `json:"partitions"`
		Properties map[string]string `json:"properties"`
	}
	if json.Unmarshal(text, &body.Partitions) != nil && json.Unmarshal(text, &body) != nil ||
		body.Partitions < 1 || body.Partitions > catalog.MaxPartitions {
		return 0, nil, refuse(errBadRequest, "the number of partitions must be from 1 to %d", catalog.MaxPartitions)
	}
	return body.Partitions, body.Properties, nil
}

func refuseProperties(properties map[string]string) error {
	if len(properties) > 0 {
		return unsupported("properties cannot be kept yet; leave them out")
	}
	return nil
}

func (s *server) getPartitions(r *http.Request, name names.Topic) (any, error) {
	willCreate, err := option(r, "checkAllowAutoCreation", false)
	if err != nil {
		return nil, err
	}
	var reply client.Partitioning
	if willCreate {
		reply.Partitions, err = s.partitionsIfCreated(r, name)
	} else {
		reply.Partitions, err = s.Catalog.Partitions(r.Context(), name)
	}
	return reply, err
}

// partitionsIfCreated counts a topic's partitions as they will be once a client
// has used it, which creates a plain topic.
func (s *server) partitionsIfCreated(r *http.Request, name names.Topic) (int, error) {
	partitions, err := s.Catalog.Partitions(r.Context(), name)
	if _, index := name.SplitPartition(); index < 0 && errors.Is(err, catalog.ErrTopicNotFound) {
		return 0, nil
	}
	return partitions, err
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
	if err != nil {
		return err
	}
	if _, err := s.logsOfShape(r.Context(), name, partitioned); err != nil {
		return err
	}
	if !force {
		if err := s.checkUnused(r.Context(), name); err != nil {
			return err
		}
	}
	return s.Catalog.DeleteTopic(r.Context(), name)
}

func (s *server) getMessageID(r *http.Request, name names.Topic) (any, error) {
	millis, err := strconv.ParseInt(r.PathValue("millis"), 10, 64)
	if err != nil {
		return nil, refuse(errBadRequest, "the time must be in Unix milliseconds, not %.40q", r.PathValue("millis"))
	}
	logs, err := s.logsOfShape(r.Context(), name, false)
	if err != nil {
		return nil, err
	}
	var id client.MessageID
	_, id.Partition = name.SplitPartition()
	err = s.forEach(r.Context(), logs, action{
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			offset, err := t.Subscriptions().OffsetAt(ctx, millis)
			id.Ledger, id.Entry = t.Numbering().MessageID(offset)
			return err
		},
	})
	return id, err
}
