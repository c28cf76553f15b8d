package netmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/transport"
)

// ErrSilent ends a call to a node that does not answer probes.
var ErrSilent = errors.New("the node is not answering")

// ErrNotSent marks the failure of a call that certainly had no effect.
var ErrNotSent = errors.New("not sent")

// CallNamed is Call for the member with a name. It also tells ErrNotSent apart.
func (m *Map) CallNamed(ctx context.Context, name, service string, class transport.Class, request ...[]byte) ([]byte, error) {
	node := m.View().Node(name)
	if node == nil {
		return nil, fmt.Errorf("%w: %s is not a member", ErrNotSent, name)
	}
	answering, cancel := m.WhileAnswering(ctx, name)
	defer cancel()
	if _, err := m.Session(answering, node); err != nil || answering.Err() != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, cmp.Or(context.Cause(answering), err))
	}
	reply, err := m.Call(ctx, node, service, class, request...)
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.Code == transport.CodeNoService {
		err = fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	return reply, err
}

// Call asks a service of another member. It ends as soon as the node falls
// silent, or its route is given up, however long the context would allow.
func (m *Map) Call(ctx context.Context, node *Node, service string, class transport.Class, request ...[]byte) ([]byte, error) {
	ctx, cancel := m.WhileRouted(ctx, node)
	defer cancel()
	stream, err := m.Open(ctx, node, service, class, false)
	var answer []byte
	if err == nil {
		answer, err = stream.Call(ctx, request...)
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%s: %w", node.Name, context.Cause(ctx))
	}
	return answer, err
}

// Session returns this node's session with another member.
func (m *Map) Session(ctx context.Context, node *Node) (*transport.Session, error) {
	return m.pool.Get(ctx, node.Name, node.PeerAddress)
}

// WhileAnswering returns a context that also ends, with the cause ErrSilent,
// when another member falls silent or leaves the cluster.
func (m *Map) WhileAnswering(ctx context.Context, node string) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[node]
	if node == m.options.Self {
		return ctx, func() { cancel(nil) }
	}
	if p == nil || p.answering.Err() != nil {
		cancel(ErrSilent)
		return ctx, func() {}
	}
	stop := context.AfterFunc(p.answering, func() { cancel(ErrSilent) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
