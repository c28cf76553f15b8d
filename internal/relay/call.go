package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// acceptTimeout is how long a broker works on another's request. It is below
// the 30 s for which Pulsar's clients wait.
const acceptTimeout = 25 * time.Second

type callerKey struct{}

// accepting returns the context in which another broker's request is worked on.
func accepting(ctx context.Context, caller string) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithValue(ctx, callerKey{}, caller), acceptTimeout)
}

// Caller names the broker whose call or line is being accepted.
func Caller(ctx context.Context) string {
	caller, _ := ctx.Value(callerKey{}).(string)
	return caller
}

// errorTable has the errors that mean the same at both ends.
var errorTable = transport.ErrorTable{
	topic.ErrProducerBusy, topic.ErrFull, topic.ErrOverloaded, catalog.ErrTopicNotFound, log.ErrTrimmed,
	subscription.ErrConsumerBusy, subscription.ErrNotFound, subscription.ErrExists, subscription.ErrHashRanges,
	subscription.ErrTxnEnded, subscription.ErrTooOften, subscription.ErrInvalid, subscription.ErrConsumerClosed, subscription.ErrSeek, subscription.ErrDeleted,
	subscription.ErrTxnConflict, topic.ErrFenced, topic.ErrTerminated, topic.ErrNotAllowed, topic.ErrQuotaHold, topic.ErrQuotaFail,
	topic.ErrHandover,
}

// fromPeer restores an error of the table. Any other means that the topic or
// subscription is not, or not reachably, where it was: a topic.ErrClosed.
func fromPeer(peer string, err error) error {
	err = errorTable.Import(err)
	if slices.ContainsFunc(errorTable, func(known error) bool { return errors.Is(err, known) }) {
		return err
	}
	return fmt.Errorf("%w (%s: %w)", topic.ErrClosed, peer, err)
}

// Call puts one question, as JSON, to a service of another broker.
func Call(ctx context.Context, nodes *netmap.Map, peer *netmap.Node, service string, class transport.Class, question any) ([]byte, error) {
	request, err := json.Marshal(question)
	if err != nil {
		return nil, err
	}
	answer, err := nodes.Call(ctx, peer, service, class, request)
	if err != nil {
		return nil, fromPeer(peer.Name, err)
	}
	return answer, nil
}

// Answer serves Call.
func Answer[Question any](endpoint *transport.Endpoint, service string, answer func(context.Context, Question) ([]byte, error)) {
	AnswerInParts(endpoint, service, func(ctx context.Context, question Question) ([][]byte, error) {
		reply, err := answer(ctx, question)
		return [][]byte{reply}, err
	})
}

// AnswerInParts serves Call with an answer that is in pieces.
func AnswerInParts[Question any](endpoint *transport.Endpoint, service string, answer func(context.Context, Question) ([][]byte, error)) {
	endpoint.Register(service, transport.Service{Accept: func(stream *transport.Stream) {
		transport.CallsInParts(func(ctx context.Context, _ *transport.Session, request []byte) ([][]byte, error) {
			ctx, cancel := accepting(ctx, netmap.Opener(stream))
			defer cancel()
			var question Question
			if err := json.Unmarshal(request, &question); err != nil {
				return nil, err
			}
			reply, err := answer(ctx, question)
			if err != nil {
				return nil, errorTable.Export(err)
			}
			return reply, nil
		})(stream)
	}})
}

// Prober is a sink that can check on its client. Probe returns once the client
// has answered, or its producer or consumer has been closed for not answering.
// That decides whether a newcomer may have its place.
type Prober interface {
	Probe(context.Context)
}

const askProbe = "probe"

// Probe checks on the client behind a sink, if the sink can.
func Probe(ctx context.Context, sink any) {
	if prober, ok := sink.(Prober); ok {
		prober.Probe(ctx)
	}
}

// farSink is the far end's part of a sink, which any line has.
type farSink struct {
	line *Line
	// released is closed once the producer or consumer is detached.
	released chan struct{}
}

// Probe implements Prober.
func (s *farSink) Probe(ctx context.Context) {
	if s.line.Ask(ctx, askProbe, nil, nil) != nil {
		select {
		case <-s.released:
		case <-ctx.Done():
		}
	}
}

// Detached implements topic.ProducerSink and subscription.Sink.
func (s *farSink) Detached(reason error) { s.line.Farewell(reason) }

// answerProbes is the near end's Handler.Ask.
func answerProbes(sink any) func(context.Context, string, []byte) (any, error) {
	return func(ctx context.Context, _ string, _ []byte) (any, error) {
		Probe(ctx, sink)
		return nil, nil
	}
}
