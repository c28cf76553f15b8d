package netmap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/transport"
)

// forwardService passes a stream on to another member. Its header is an onward, as JSON.
// The stream that the forwarder opens has the first opener's name as its header.
const forwardService = "forward/1"

type onward struct {
	To        string          `json:"to"`
	Service   string          `json:"service"`
	Class     transport.Class `json:"class"`
	Compress  bool            `json:"compress"`
	Namespace string          `json:"namespace"`
}

// ErrRerouted ends what was under way on a route that has been given up.
var ErrRerouted = errors.New("the route has changed")

// Route is the way that one namespace's traffic takes to a node. It never changes: it is
// given up, which ends the streams on it, and their users ask for the next.
type Route struct {
	// Via is the node that forwards the traffic, or nil if it goes directly.
	Via *Member

	namespace string
	current   context.Context
	giveUp    context.CancelFunc
	users     atomic.Int64
}

// NewRoute returns a route for a namespace's traffic. via may be nil.
func NewRoute(namespace string, via *Member) *Route {
	r := &Route{Via: via, namespace: namespace}
	r.current, r.giveUp = context.WithCancel(context.Background())
	return r
}

// GiveUp ends the route.
func (r *Route) GiveUp() { r.giveUp() }

// InUse reports whether anything is under way on the route.
func (r *Route) InUse() bool { return r.users.Load() > 0 }

// By returns the node as reached by a route.
func (n *Node) By(route *Route) *Node {
	routed := *n
	routed.Route = route
	return &routed
}

// Via is the node that forwards traffic to this one, or nil.
func (n *Node) Via() *Member {
	if n.Route == nil {
		return nil
	}
	return n.Route.Via
}

// WhileRouted is WhileAnswering for the first node on the way to a member, which
// answers for the rest. The context also ends when the route is given up.
func (m *Map) WhileRouted(ctx context.Context, node *Node) (context.Context, func()) {
	ctx, release := m.WhileAnswering(ctx, cmp.Or(node.Via(), &node.Member).Name)
	route := node.Route
	if route == nil {
		return ctx, release
	}
	ctx, cancel := context.WithCancelCause(ctx)
	route.users.Add(1)
	stop := context.AfterFunc(route.current, func() { cancel(ErrRerouted) })
	context.AfterFunc(ctx, func() {
		stop()
		route.users.Add(-1)
	})
	return ctx, release
}

// Open starts a stream to a service of another member, along the node's route.
func (m *Map) Open(ctx context.Context, node *Node, service string, class transport.Class, compress bool) (*transport.Stream, error) {
	options, first := transport.StreamOptions{Class: class, Compress: compress}, node
	if via := node.Via(); via != nil {
		header, err := json.Marshal(onward{node.Name, service, class, compress, node.Route.namespace})
		if err != nil {
			return nil, err
		}
		first, service, options.Header = &Node{Member: *via}, forwardService, header
	}
	session, err := m.Session(ctx, first)
	if err != nil {
		return nil, err
	}
	return session.Open(service, options)
}

// Opener names the member that called Open for a stream.
func Opener(stream *transport.Stream) string {
	return cmp.Or(string(stream.Header()), stream.Session().Peer().Node)
}

// Caller returns a stream's Opener with the route back to it, or nil if this node does
// not know every node on that yet.
func (m *Map) Caller(stream *transport.Stream) *Node {
	v := m.View()
	first, last := v.Node(Opener(stream)), v.Node(stream.Session().Peer().Node)
	switch {
	case first == nil || last == nil:
		return nil
	case first == last:
		return first
	}
	return first.By(NewRoute("", &last.Member))
}

// ServeForwarding lets other members send streams by way of this one, for as long as
// admits lets their namespace into this node's region.
func (m *Map) ServeForwarding(admits func(namespace string) bool) {
	m.options.Transport.Register(forwardService, transport.Service{Accept: func(in *transport.Stream) {
		if err := m.forward(in, admits); err != nil {
			in.Close(fmt.Errorf("forwarding by %s: %w", m.options.Self, err))
		}
	}})
}

func (m *Map) forward(in *transport.Stream, admits func(string) bool) error {
	var o onward
	if err := json.Unmarshal(in.Header(), &o); err != nil {
		return err
	}
	check := func() error {
		if !admits(o.Namespace) {
			return fmt.Errorf("namespace %s is not allowed in region %s", o.Namespace, m.View().Self.Region)
		}
		return nil
	}
	from, to := in.Session().Peer().Node, m.View().Node(o.To)
	if to == nil {
		return fmt.Errorf("%s is not a member", o.To)
	} else if err := check(); err != nil {
		return err
	}
	ctx, releaseFrom := m.WhileAnswering(context.Background(), from)
	ctx, releaseTo := m.WhileAnswering(ctx, to.Name)
	release := func() {
		releaseTo()
		releaseFrom()
	}
	var out *transport.Stream
	session, err := m.Session(ctx, to)
	if err == nil {
		out, err = session.Open(o.Service, transport.StreamOptions{Class: o.Class, Compress: o.Compress, Header: []byte(from)})
	}
	if err != nil {
		release()
		return err
	}
	stop := context.AfterFunc(ctx, func() {
		in.Close(context.Cause(ctx))
		out.Close(context.Cause(ctx))
	})
	ended := func() {
		stop()
		release()
	}
	pipe(in, out, check, ended)
	pipe(out, in, check, ended)
	return nil
}

// pipe passes one stream's messages and end on to another. A message keeps its credit
// until it has left, so the far receiver holds the first sender back, and the transport's
// window bounds what waits here.
func pipe(from, to *transport.Stream, check func() error, ended func()) {
	from.Handle(transport.Handler{
		Message: func(m transport.Message) error {
			err := check()
			// If the other has ended, what it sent before is still to be passed on.
			if err != nil || to.Queue(m.Release, m.Data) != nil {
				m.Release()
			}
			return err
		},
		Closed: func(reason error) {
			if errors.Is(reason, io.EOF) {
				reason = nil
			}
			to.Close(reason)
			ended()
		},
	})
}
