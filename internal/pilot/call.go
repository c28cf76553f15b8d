package pilot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// ErrNoLeader means that the node that plans cannot be asked now. That passes.
var ErrNoLeader = errors.New("the node that plans is not ready or cannot be reached")

// errorTable has the errors that keep their meaning from node to node.
var errorTable = transport.ErrorTable{ErrNoLeader, navigator.ErrWhatIf}

// service is a question that a node can put to any node, itself included. Questions
// are JSON, and so are answers unless they are bytes.
type service[Q, A any] struct {
	name   string
	answer func(*Pilot, context.Context, Q) (A, error)
}

func (s service[Q, A]) serve(p *Pilot) {
	p.Transport.Register(s.name, transport.Service{
		Access: transport.OwnCluster,
		Accept: transport.Calls(func(ctx context.Context, _ *transport.Session, request []byte) ([]byte, error) {
			var question Q
			if err := json.Unmarshal(request, &question); err != nil {
				return nil, err
			}
			answer, err := s.answer(p, ctx, question)
			if err != nil {
				return nil, errorTable.Export(err)
			} else if raw, ok := any(answer).([]byte); ok {
				return raw, nil
			}
			return json.Marshal(answer)
		}),
	})
}

// errUnreached marks a call that failed for none of the table's reasons.
var errUnreached = errors.New("no answer")

func (s service[Q, A]) call(ctx context.Context, p *Pilot, to *netmap.Node, question Q) (answer A, err error) {
	if to.Name == p.Nodes.View().Self.Name {
		return s.answer(p, ctx, question)
	}
	request, err := json.Marshal(question)
	if err != nil {
		return answer, err
	}
	reply, err := p.Nodes.Call(ctx, to, s.name, transport.Live, request)
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.Code >= transport.CodeService {
		return answer, errorTable.Import(err)
	} else if err != nil {
		return answer, fmt.Errorf("%w from %s: %w", errUnreached, to.Name, err)
	} else if raw, ok := any(&answer).(*[]byte); ok {
		*raw = reply
		return answer, nil
	}
	err = json.Unmarshal(reply, &answer)
	return answer, err
}
