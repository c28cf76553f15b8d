package txn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The pause between two attempts doubles from firstPause to longestPause.
const (
	firstPause   = 5 * time.Millisecond
	longestPause = 250 * time.Millisecond
)

// refusals are the errors that another attempt would not change.
var refusals = transport.ErrorTable{
	ErrNoCoordinator, ErrNotFound, ErrEnded, ErrInvalid, ErrLimit,
	catalog.ErrTopicNotFound, catalog.ErrNamespaceNotFound, catalog.ErrShape, catalog.ErrShadow,
	topic.ErrTerminated, topic.ErrNotAllowed, subscription.ErrNotFound,
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

type none struct{}

// operation is something that a topic's owner does, for its own broker or another.
// Between brokers the question is an envelope as JSON, and the answer one of the
// refusals or none, then JSON. The service's name carries their version.
type operation[Question, Answer any] struct {
	options *Options
	service string
	do      func(context.Context, *topic.Topic, Question) (Answer, error)
}

type envelope[Question any] struct {
	Topic    names.Topic `json:"topic"`
	Question Question    `json:"question"`
}

// atTopic starts to serve an operation.
func atTopic[Q, A any](s *Service, service string, do func(context.Context, *topic.Topic, Q) (A, error)) operation[Q, A] {
	o := operation[Q, A]{&s.options, service, do}
	relay.Answer(s.options.Transport, service, func(ctx context.Context, e envelope[Q]) ([]byte, error) {
		answer, refusal := o.here(ctx, e.Topic, e.Question)
		if refusal != nil && !isAny(refusal, refusals...) {
			return nil, refusal
		}
		body, err := json.Marshal(answer)
		return append(refusals.Append(nil, refusal), body...), err
	})
	return o
}

// atCoordinator is atTopic for an operation of the coordinator that the topic is
// the journal of.
func atCoordinator[Q, A any](s *Service, service string, do func(*coordinator, context.Context, Q) (A, error)) operation[Q, A] {
	return atTopic(s, service, func(ctx context.Context, t *topic.Topic, question Q) (answer A, err error) {
		c := s.host(t)
		if c == nil {
			return answer, topic.ErrClosed
		}
		select {
		case <-c.ready:
			return do(c, ctx, question)
		case <-c.ctx.Done():
			return answer, topic.ErrClosed
		case <-ctx.Done():
			return answer, fmt.Errorf("transaction coordinator %d is still reading its journal: %w", c.index, ctx.Err())
		}
	})
}

func (o operation[Q, A]) here(ctx context.Context, name names.Topic, question Q) (answer A, err error) {
	t, err := o.options.Broker.Open(ctx, name, false)
	if err != nil {
		return answer, err
	}
	return o.do(ctx, t, question)
}

// try makes one attempt, at the topic's owner or at the broker that is to take it.
func (o operation[Q, A]) try(ctx context.Context, name names.Topic, question Q) (answer A, err error) {
	owner, err := o.options.Broker.Lookup(ctx, name)
	if err != nil {
		return answer, err
	}
	view := o.options.Nodes.View()
	peer := view.Node(owner.Node)
	if peer == nil || owner.Node == view.Self.Name {
		return o.here(ctx, name, question)
	}
	reply, err := relay.Call(ctx, o.options.Nodes, peer, o.service, transport.Control, envelope[Q]{name, question})
	if err != nil {
		return answer, err
	}
	d := varint.Decoder{Rest: reply}
	if refusal := transport.ReadError(&d); refusal != nil {
		return answer, refusals.Import(refusal)
	}
	err = json.Unmarshal(d.Rest, &answer)
	return answer, err
}

// ask follows the topic until its owner answers or refuses. The operation may be
// done more than once.
func (o operation[Q, A]) ask(ctx context.Context, name names.Topic, question Q) (A, error) {
	return persist(ctx, func() (A, error) { return o.try(ctx, name, question) })
}

// persist repeats an attempt until it succeeds or is refused, or the context ends.
func persist[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		result, err := attempt()
		if err == nil || isAny(err, refusals...) {
			return result, err
		} else if !alarm.Sleep(ctx, pause) {
			// The last error is only quoted: its kind would be taken for an answer.
			return result, fmt.Errorf("%w (%s)", ctx.Err(), err.Error())
		}
	}
}
