package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	// maxHops bounds the clusters and brokers that a question passes.
	maxHops = 32
	// maxUrgent is the largest question that may go ahead of data.
	maxUrgent = 64 << 10
)

// ErrNoPath is wrapped by Ask's error if no working link leads to the cluster.
var ErrNoPath = errors.New("no link to the cluster is up")

// errOutside is the answer of a broker through which entries may not pass.
var errOutside = errors.New("the broker is outside the namespace's allowed regions")

// askErrors keep their identity from an answer to its asker.
var askErrors = transport.ErrorTable{ErrNoPath, catalog.ErrTopicNotFound, catalog.ErrNamespaceNotFound, errNotGranted, errNotRouted, errOutside}

// Subject is what a question is about: a namespace, or one of its topics.
type Subject struct {
	Namespace names.Namespace `json:"namespace"`
	Topic     names.Topic     `json:"topic,omitempty"`
}

// OfNamespace is the subject of a question that any broker can answer.
func OfNamespace(ns names.Namespace) Subject { return Subject{Namespace: ns} }

// OfTopic is the subject of a question for a topic's owner. Any broker answers for
// a topic that is partitioned, has no live owner, or does not exist.
func OfTopic(name names.Topic) Subject { return Subject{Namespace: name.Namespace(), Topic: name} }

// question is the request of askService and of forwardService.
type question struct {
	From    string  `json:"from"`
	To      string  `json:"to"`
	Subject Subject `json:"subject"`
	Op      string  `json:"op"`
	Hops    int     `json:"hops"`
	// Bulk is set if the question or its answer is large, and counts as traffic.
	Bulk bool            `json:"bulk,omitempty"`
	Body json.RawMessage `json:"body"`
}

type handler func(ctx context.Context, from string, subject Subject, body []byte) (any, error)

// Ask puts a question to a cluster, which may be this one, and waits for the answer
// for at most 30 seconds. Both travel as JSON. It works on any node, and goes along
// the subject's routes to a cluster that has no link with this one. It does not
// retry, and after an error the question may or may not have been acted on. An
// answer's error arrives as its text; only ErrNoPath and the catalog's errors for a
// missing topic or namespace can still be matched.
func Ask[Reply any](ctx context.Context, m *Manager, cluster string, subject Subject, op string, q any) (Reply, error) {
	return ask[Reply](ctx, m, question{To: cluster, Subject: subject, Op: op}, q)
}

func ask[Reply any](ctx context.Context, m *Manager, q question, body any) (reply Reply, err error) {
	if q.Body, err = json.Marshal(body); err != nil {
		return reply, err
	}
	q.From, q.Bulk = m.cluster, q.Bulk || len(q.Body) > maxUrgent
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	answer, err := m.deliver(ctx, q)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(answer, &reply); err != nil {
		return reply, fmt.Errorf("%w: %w", errProtocol, err)
	}
	return reply, nil
}

// Answer has this node answer the questions named op. from is the cluster that
// asks: this one, one whose link was granted the subject's namespace, or one that
// the subject's routes name.
func Answer[Question, Reply any](m *Manager, op string, handle func(ctx context.Context, from string, subject Subject, q Question) (Reply, error)) {
	m.handlers.Store(op, handler(func(ctx context.Context, from string, subject Subject, body []byte) (any, error) {
		var q Question
		if err := json.Unmarshal(body, &q); err != nil {
			return nil, fmt.Errorf("malformed question %s: %w", op, err)
		}
		return handle(ctx, from, subject, q)
	}))
}

// deliver answers a question, or takes it one step closer to the node that will.
func (m *Manager) deliver(ctx context.Context, q question) ([]byte, error) {
	if q.Hops++; q.Hops > maxHops {
		return nil, fmt.Errorf("%w: the question to %s went round in a circle", ErrNoPath, q.To)
	}
	if q.Op == opRead && !m.o.Catalog.NamespacePolicy(q.Subject.Namespace).Allows(m.o.Nodes.View().Self.Region) {
		return nil, errOutside
	}
	if !m.broker {
		for _, node := range m.brokers() {
			if node.Reachable {
				return m.forward(ctx, node.Name, q)
			}
		}
		return nil, fmt.Errorf("%w: no broker of cluster %s answers", ErrNoPath, m.cluster)
	}
	if q.To != m.cluster {
		return m.passOn(ctx, q)
	}
	if definition, known := m.o.Catalog.Cached(q.Subject.Topic); known {
		owner, found, err := m.o.Broker.Owner(ctx, q.Subject.Topic, definition.Log)
		if err != nil {
			return nil, err
		} else if found && owner.Node != m.node {
			return m.forward(ctx, owner.Node, q)
		}
	}
	handle, known := m.handlers.Load(q.Op)
	if !known {
		return nil, fmt.Errorf("cluster %s does not answer the question %.80q", m.cluster, q.Op)
	}
	reply, err := handle.(handler)(ctx, q.From, q.Subject, q.Body)
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

// passOn sends a question to the next cluster, through the first of its brokers that
// may carry the answer.
func (m *Manager) passOn(ctx context.Context, q question) (answer []byte, err error) {
	sessions, err := m.sessionsToward(q.To, q.Subject)
	for _, session := range sessions {
		answer, err = q.send(func(class transport.Class, body []byte) ([]byte, error) {
			return session.Call(ctx, askService, class, body)
		})
		if !errors.Is(err, errOutside) {
			break
		}
	}
	return answer, err
}

func (m *Manager) forward(ctx context.Context, node string, q question) ([]byte, error) {
	return q.send(func(class transport.Class, body []byte) ([]byte, error) {
		return m.o.Nodes.CallNamed(ctx, node, forwardService, class, body)
	})
}

func (q question) send(call func(transport.Class, []byte) ([]byte, error)) ([]byte, error) {
	body, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	class := transport.Control
	if q.Bulk {
		class = transport.Bulk
	}
	reply, err := call(class, body)
	return reply, askErrors.Import(err)
}

func (m *Manager) brokers() []*netmap.Node {
	return m.o.Nodes.View().Where(func(node *netmap.Node) bool { return node.Has(netmap.Broker) })
}

// routes returns the routes that apply to a subject. What does not exist has none.
func (m *Manager) routes(subject Subject) catalog.Policies {
	if subject.Topic == "" {
		return m.policies(subject.Namespace)
	}
	policies, _ := m.o.Catalog.RoutesOf(subject.Topic)
	return policies
}

// sessionsToward returns the sessions with the cluster, or with the next one on the way.
func (m *Manager) sessionsToward(cluster string, subject Subject) ([]*transport.Session, error) {
	peers := *m.peers.Load()
	for _, hop := range nextHops(m.routes(subject).Routes, m.cluster, cluster) {
		if p := peers[hop]; p != nil && p.namespaces[subject.Namespace] != nil {
			p.mu.Lock()
			sessions := slices.DeleteFunc(slices.Clone(p.live), func(s *transport.Session) bool { return s.Err() != nil })
			p.mu.Unlock()
			if len(sessions) > 0 {
				return sessions, nil
			}
		}
	}
	if p := peers[cluster]; p != nil && p.namespaces[subject.Namespace] == nil {
		return nil, p.checkGrant(subject.Namespace)
	}
	return nil, fmt.Errorf("%w: from %s to %s", ErrNoPath, m.cluster, cluster)
}

// nextHops lists to, and then the neighbours of from that are closer to it. Clusters
// are neighbours if one sends to the other.
func nextHops(routes []catalog.Route, from, to string) []string {
	hops, distance := []string{to}, map[string]int{to: 0}
	for queue := []string{to}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		if far, found := distance[from]; found && distance[at] >= far {
			break
		}
		for _, r := range routes {
			next := r.To
			if next == at {
				next = r.Upstream()
			} else if r.Upstream() != at {
				continue
			}
			if _, seen := distance[next]; !seen {
				distance[next], queue = distance[at]+1, append(queue, next)
			}
			if next == from && !slices.Contains(hops, at) {
				hops = append(hops, at)
			}
		}
	}
	return hops
}

// asked answers askService.
func (p *peer) asked(ctx context.Context, q question) ([]byte, error) {
	if err := p.checkGrant(q.Subject.Namespace); err != nil {
		return nil, err
	}
	if q.Subject.Topic != "" {
		name, err := names.ParseTopic(string(q.Subject.Topic))
		if err != nil {
			return nil, err
		} else if OfTopic(name) != q.Subject {
			return nil, fmt.Errorf("%s is not in namespace %s", name, q.Subject.Namespace)
		}
	}
	// A cluster speaks for another, or through this one, only within the routes.
	routes := p.m.routes(q.Subject).Routes
	named := func(cluster string) bool {
		return slices.ContainsFunc(routes, func(r catalog.Route) bool { return r.From == cluster || r.To == cluster })
	}
	relayed := q.From != p.cluster || q.To != p.m.cluster
	if q.From == p.m.cluster || q.Hops < 1 || relayed && (!named(q.From) || !named(q.To) || !named(p.cluster)) {
		return nil, fmt.Errorf("%w: from %.80q to %.80q", errNotRouted, q.From, q.To)
	}
	return p.m.deliver(ctx, q)
}

// questions makes a service of a function that takes them.
func questions(take func(context.Context, question) ([]byte, error)) func(*transport.Stream) {
	return transport.Calls(func(ctx context.Context, _ *transport.Session, body []byte) ([]byte, error) {
		var q question
		if err := json.Unmarshal(body, &q); err != nil {
			return nil, fmt.Errorf("malformed question: %w", err)
		}
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		reply, err := take(ctx, q)
		if err != nil {
			return nil, askErrors.Export(err)
		}
		return reply, nil
	})
}

// WatchSessions calls up each time that this broker gets a session with a broker of a
// linked cluster. up must not block.
func (m *Manager) WatchSessions(up func(cluster string)) (stop func()) {
	m.watchers.Store(&up, nil)
	return sync.OnceFunc(func() { m.watchers.Delete(&up) })
}

func (m *Manager) sessionUp(cluster string) {
	for up := range m.watchers.Range {
		(*up.(*func(string)))(cluster)
	}
}
