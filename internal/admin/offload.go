package admin

import (
	"errors"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) offloadRoutes() []route {
	return []route{
		handle("PUT "+topicPath+"/offload", auth.Administer, onTopic(s.offload)),
		handle("GET "+topicPath+"/offload", auth.Lookup, s.onLog(s.getOffload)),
	}
}

// offload starts to move the entries before a message to the topic's bucket.
func (s *server) offload(r *http.Request, name names.Topic) (any, error) {
	before, err := readPosition(r, noID)
	if err != nil {
		return nil, err
	}
	return s.withLog(r, name, func(r *http.Request, logs logSet, t *topic.Topic) (any, error) {
		if source := logs.shadow.Source; source != "" {
			return nil, refuse(catalog.ErrShadow, "%s is a shadow topic, and has no entries of its own; offload %s", name, source)
		} else if !name.Persistent() {
			return nil, refuse(errWrongKind, "%s stores no messages, so it has none to offload", name)
		}
		at, err := locate(r.Context(), t, client.Position{MessageID: before.MessageID, BatchIndex: -1})
		if err != nil {
			return nil, err
		}
		switch err := s.Tier.Offload(t, at.Offset); {
		case errors.Is(err, tier.ErrRunning):
			return nil, refuse(catalog.ErrExists, "%v", err)
		case errors.Is(err, tier.ErrNoBucket):
			return nil, refuse(errPrecondition, "%s has no bucket to offload to; give it one with 'longhaul namespace set %s --cold-to s3://BUCKET/PREFIX'", name, name.Namespace())
		default:
			return nil, err
		}
	})
}

func (s *server) getOffload(_ *http.Request, _ logSet, t *topic.Topic) (any, error) {
	status := s.Tier.Status(t)
	reply := client.Offload{Status: string(status.State), LastError: status.Err, FirstHot: client.Earliest}
	if status.State == tier.Succeeded {
		reply.FirstHot = idAt(t, status.FirstHot)
	}
	return reply, nil
}
