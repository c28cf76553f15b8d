package admin

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/gateway"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const maxPublishBody = 16 << 20

func (s *server) gatewayRoutes() []route {
	const t = "/{domain}/{tenant}/{ns}/{topic}"
	consume := func(g *gateway.Gateway, w http.ResponseWriter, r gateway.Request) error {
		return g.ServeConsumer(w, r, r.PathValue("subscription"))
	}
	return []route{
		s.webSocket("GET /ws/v2/producer"+t, auth.Produce, (*gateway.Gateway).ServeProducer),
		s.webSocket("GET /ws/v2/consumer"+t+"/{subscription}", auth.Consume, consume),
		s.webSocket("GET /ws/v2/reader"+t, auth.Consume, (*gateway.Gateway).ServeReader),
		prompt("/ws/", auth.Connect, func(r *http.Request) (any, error) {
			return nil, unsupported("%.200q is not served; the WebSocket API is /ws/v2/producer, consumer and reader, for one topic each", r.URL.Path)
		}),
		prompt("POST /topics"+t, auth.Produce, onTopic(s.publish)).upTo(maxPublishBody).withMessages(),
		prompt("POST /topics"+t+"/partitions/{partition}", auth.Produce, onTopic(s.publishToPartition)).upTo(maxPublishBody).withMessages(),
	}
}

// gatewayStatuses are those of Pulsar's gateway, where they differ from the admin API's.
var gatewayStatuses = []errorStatus{
	{http.StatusBadRequest, []error{gateway.ErrInvalid}},
	{http.StatusConflict, []error{subscription.ErrConsumerBusy, topic.ErrProducerBusy, topic.ErrFenced, topic.ErrNotAllowed}},
	{http.StatusServiceUnavailable, []error{topic.ErrTerminated, topic.ErrQuotaHold, topic.ErrQuotaFail, topic.ErrOverloaded, topic.ErrHandover}},
}

func gatewayError(err error) error {
	for _, row := range gatewayStatuses {
		for _, kind := range row.errors {
			if errors.Is(err, kind) {
				return &client.Error{Status: row.status, Reason: err.Error()}
			}
		}
	}
	return err
}

// webSocket makes the route of a session, which lasts while its client has the right to it.
func (s *server) webSocket(pattern string, need auth.Action, serve func(*gateway.Gateway, http.ResponseWriter, gateway.Request) error) route {
	return prompt(pattern, need, onTopic(func(_ *http.Request, name names.Topic) (any, error) {
		return lastingReply(func(w http.ResponseWriter, r *http.Request) {
			resource := s.resourceOf(r)
			if err := serve(s.Gateway, w, gateway.Request{
				Request: r, Topic: name,
				Allowed:    func() error { return s.permit(r, need, resource) },
				MayProduce: func(other names.Topic) error { return s.permit(r, auth.Produce, auth.OnTopic(other, "")) },
			}); err != nil {
				s.fail(w, r, gatewayError(err))
			}
		}), nil
	})).withMessages()
}

func (s *server) publish(r *http.Request, name names.Topic) (any, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, badBody(err)
	}
	results, err := s.Gateway.Publish(r.Context(), name, r.RemoteAddr, body)
	return results, gatewayError(err)
}

func (s *server) publishToPartition(r *http.Request, name names.Topic) (any, error) {
	index, err := strconv.ParseUint(r.PathValue("partition"), 10, 31)
	if _, own := name.SplitPartition(); err != nil || own >= 0 {
		return nil, refuse(errBadRequest, "the path must name a partitioned topic and the number of a partition")
	}
	return s.publish(r, name.Partition(int(index)))
}
