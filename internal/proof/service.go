package proof

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// The services between the nodes of one cluster, and the operations between clusters.
const (
	readService      = "proof.read.1"
	watermarkService = "proof.watermark.1"
	statusService    = "proof.status.1"

	surveyOp   = "proof.survey.1"
	cutOp      = "proof.cut.1"
	pressureOp = "proof.pressure.1"
)

const (
	// maxVerifications and maxScans bound the work that one node does at a time.
	maxVerifications = 4
	maxScans         = 4
)

var (
	// ErrNotRouted is a question about routes that do not exist.
	ErrNotRouted = errors.New("no such route")
	// ErrNoBroker means that the broker that should answer does not.
	ErrNoBroker = errors.New("no broker answers")
)

// Options are the parts of a node that a Service uses.
type Options struct {
	Meta      *meta.Store
	Catalog   *catalog.Catalog
	Broker    *topic.Broker
	Links     *link.Manager
	Nodes     *netmap.Map
	Transport *transport.Endpoint
}

// Service answers for its whole cluster, on any node.
type Service struct {
	o       Options
	cluster string

	verifications, scans *semaphore.Weighted
	books                books
	keeper               keeper
	meter                meter

	ctx     context.Context
	cancel  context.CancelFunc
	stops   []func()
	workers sync.WaitGroup
}

// Start begins to answer other nodes and clusters, and to keep watermarks.
func Start(o Options) *Service {
	s := &Service{
		o: o, cluster: o.Catalog.Cluster(),
		verifications: semaphore.NewWeighted(maxVerifications), scans: semaphore.NewWeighted(maxScans),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.stops = []func(){
		serveNodes(s, readService, s.read),
		serveNodes(s, watermarkService, s.awaitWatermarks),
		serveNodes(s, statusService, s.ownStatus),
	}
	link.Answer(o.Links, surveyOp, func(ctx context.Context, _ string, subject link.Subject, q query) (survey, error) {
		return s.surveyHere(ctx, subject.Namespace, q)
	})
	link.Answer(o.Links, cutOp, s.cut)
	link.Answer(o.Links, pressureOp, s.pressure)
	s.workers.Go(func() { every(s.ctx, sampleEvery, s.sample) })
	s.workers.Go(func() {
		every(s.ctx, cutEvery, func() {
			s.books.forgetUnused()
			s.keepAccounts()
		})
	})
	return s
}

// Close ends the background work.
func (s *Service) Close() {
	for _, stop := range s.stops {
		stop()
	}
	s.keeper.mu.Lock()
	s.cancel()
	s.keeper.mu.Unlock()
	s.workers.Wait()
}

// brokers lists the cluster's brokers by name, except those that are down.
func (s *Service) brokers() []*netmap.Node {
	return s.o.Nodes.View().Where(func(n *netmap.Node) bool { return n.Has(netmap.Broker) && n.Presence != netmap.Absent })
}

func (s *Service) self() string { return s.o.Nodes.View().Self.Name }

// serveNodes offers a function to the nodes of this cluster.
func serveNodes[Q, A any](s *Service, service string, answer func(context.Context, Q) (A, error)) (stop func()) {
	return s.o.Transport.Register(service, transport.Service{
		Access: transport.OwnCluster,
		Accept: transport.Calls(func(ctx context.Context, _ *transport.Session, body []byte) ([]byte, error) {
			var question Q
			if err := json.Unmarshal(body, &question); err != nil {
				return nil, err
			}
			reply, err := answer(ctx, question)
			if err != nil {
				return nil, err
			}
			return json.Marshal(reply)
		}),
	})
}

// callNode is the other end of serveNodes. It calls here for this node.
func callNode[Q, A any](ctx context.Context, s *Service, node, service string, here func(context.Context, Q) (A, error), question Q) (reply A, err error) {
	if node == s.self() {
		return here(ctx, question)
	}
	body, err := json.Marshal(question)
	if err != nil {
		return reply, err
	}
	if body, err = s.o.Nodes.CallNamed(ctx, node, service, transport.Live, body); err != nil {
		return reply, err
	}
	err = json.Unmarshal(body, &reply)
	return reply, err
}

func (s *Service) routesOf(name names.Topic) []catalog.Route {
	policies, _ := s.o.Catalog.RoutesOf(name) // A namespace that is missing has none.
	return policies.Routes
}

// pair is the two ends of a route.
type pair struct{ from, to string }

func hasPair(routes []catalog.Route, p pair) bool {
	for _, r := range routes {
		if r.From == p.from && r.To == p.to {
			return true
		}
	}
	return false
}

// allRoutes returns the routes of a namespace and of its topics.
func (s *Service) allRoutes(ns names.Namespace) ([]catalog.Route, error) {
	policies, err := s.o.Catalog.Policies(ns)
	if err != nil {
		return nil, err
	}
	var all []catalog.Route
	seen := map[pair]bool{}
	add := func(routes []catalog.Route) {
		for _, r := range routes {
			if key := (pair{r.From, r.To}); !seen[key] {
				seen[key], all = true, append(all, r)
			}
		}
	}
	add(policies.Routes)
	for _, name := range s.o.Catalog.Topics(ns) {
		// Most topics share their namespace's list.
		if routes := s.routesOf(name); len(routes) > 0 && (len(policies.Routes) == 0 || &routes[0] != &policies.Routes[0]) {
			add(routes)
		}
	}
	return all, nil
}

func every(ctx context.Context, period time.Duration, do func()) {
	for do(); alarm.Sleep(ctx, period); {
		do()
	}
}
