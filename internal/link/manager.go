package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	protocolVersion = 1

	pairService       = "link.pair"
	helloService      = "link.hello"
	namespacesService = "link.namespaces"
	topicService      = "link.topic"
	askService        = "link.ask"
	demandService     = "link.demand"
	forwardService    = "link.forward"

	// stepTimeout bounds each wait for metadata, a topic or an answer.
	stepTimeout = 30 * time.Second
)

// The errors of Invite, Accept and Remove wrap one of these, or an error of
// package names or meta.
var (
	// ErrInvalid is an invitation or a grant that cannot be used as it is.
	ErrInvalid = errors.New("invalid invitation")
	// ErrConflict is a cluster name that is this cluster's, or another link's.
	ErrConflict = errors.New("cluster names conflict")
	// ErrUnreachable means that the inviting cluster did not answer.
	ErrUnreachable = errors.New("cannot reach the inviting cluster")
	// ErrNotFound means that there is no link with a cluster.
	ErrNotFound = errors.New("no such link")
)

// Options are the parts of a broker that links use.
type Options struct {
	Meta      *meta.Store
	Catalog   *catalog.Catalog
	Broker    *topic.Broker
	Transport *transport.Endpoint
	Authority *pki.Authority
	Nodes     *netmap.Map
	Schemas   *schema.Registry
	Logger    *slog.Logger
}

// record is a link as metadata keeps it, under the other cluster's name.
type record struct {
	Authority  pki.Fingerprint   `json:"authority"`
	Addresses  []string          `json:"addresses"`
	Namespaces []names.Namespace `json:"namespaces"`
	// Invitation is the id of the invitation that was redeemed last.
	Invitation string `json:"invitation"`
	Paused     bool   `json:"paused,omitempty"`
	// Limit is in bytes per second, or 0.
	Limit int64 `json:"limit,omitempty"`
}

// route is a namespace's route from this cluster to another.
type route struct {
	namespace names.Namespace
	to        string
}

// Manager runs one broker's part of every link.
type Manager struct {
	o             Options
	cluster, node string
	// broker is set on a node with that role. Only those have peers.
	broker      bool
	boot        uint64 // tells this run of the broker from earlier ones
	addresses   func() []string
	links       *meta.CachedTable[record]
	invitations *meta.Table[invited]
	follower    *follower

	// handlers has a handler for each op, and the keys of watchers are those of WatchSessions.
	handlers, watchers sync.Map

	ctx     context.Context
	cancel  context.CancelFunc
	stops   []func()
	changed chan struct{}
	loop    sync.WaitGroup

	limits limits
	reach  reach

	// reconciling is held to replace the maps, which are never changed in place.
	reconciling sync.Mutex
	peers       atomic.Pointer[map[string]*peer]
	// unlinked has the routes that no link carries, and since when.
	unlinked atomic.Pointer[map[route]time.Time]
}

// Start resumes the cluster's links. The context bounds only the start.
func Start(ctx context.Context, o Options) (*Manager, error) {
	links, err := meta.NewCachedTable[record](ctx, o.Meta, "links")
	if err != nil {
		return nil, fmt.Errorf("load the links: %w", err)
	}
	m := &Manager{
		o: o, cluster: o.Catalog.Cluster(), boot: rand.Uint64(), changed: make(chan struct{}, 1),
		links: links, invitations: meta.NewTable[invited](o.Meta, "invitations"),
	}
	self := o.Nodes.View().Self
	m.node, m.broker = self.Name, self.Has(netmap.Broker)
	m.addresses, m.limits.wanted, m.reach.wanted = m.brokerAddresses, make(chan struct{}, 1), make(chan struct{}, 1)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.peers.Store(&map[string]*peer{})
	m.unlinked.Store(&map[route]time.Time{})
	m.follower = newFollower(m)
	m.stops = []func(){
		m.follower.close,
		links.Watch(func(string, meta.Item[record], meta.Item[record]) { alarm.Wake(m.changed) }),
		o.Catalog.WatchNamespaces(func(names.Namespace) { alarm.Wake(m.changed) }),
		o.Catalog.WatchTopics(toPeers(m, (*peer).topicChanged)),
		o.Broker.Watch(topic.Observer{Grew: m.topicGrew, Closed: toPeers(m, (*peer).topicClosed)}),
		o.Transport.Register(pairService, transport.Service{Access: transport.Anyone, Accept: answer(m.redeem)}),
		m.serve(helloService, func(p *peer, s *transport.Stream) { answer(p.greeted)(s) }),
		m.serve(namespacesService, func(p *peer, s *transport.Stream) { answer(p.learn)(s) }),
		m.serve(askService, func(p *peer, s *transport.Stream) { questions(p.asked)(s) }),
		o.Transport.Register(forwardService, transport.Service{Accept: questions(m.deliver)}),
		o.Transport.Register(demandService, transport.Service{Accept: answer(m.limits.hear)}),
		m.serve(topicService, (*peer).receive),
	}
	Answer(m, opMark, m.answerMark)
	Answer(m, opFork, m.answerFork)
	Answer(m, opRead, m.answerRead)
	Answer(m, opCounts, m.answerCounts)
	Answer(m, opReoffer, m.answerReoffer)
	announced := m.addresses()
	o.Nodes.Subscribe(func(*netmap.View) {
		if now := m.addresses(); !slices.Equal(now, announced) {
			announced = now
			for _, p := range *m.peers.Load() {
				alarm.Wake(p.news)
			}
		}
	})
	m.reconcile()
	m.loop.Go(m.keepLimits)
	m.loop.Go(m.keepReach)
	m.loop.Go(func() {
		for {
			select {
			case <-m.changed:
				m.reconcile()
			case <-m.ctx.Done():
				return
			}
		}
	})
	return m, nil
}

// Close ends every session. What is not confirmed is sent after the next Start.
func (m *Manager) Close() error {
	for _, stop := range m.stops {
		stop()
	}
	m.cancel()
	m.loop.Wait()
	m.reconciling.Lock()
	defer m.reconciling.Unlock()
	for _, p := range *m.peers.Swap(&map[string]*peer{}) {
		p.close(errors.New("the broker is shutting down"))
	}
	return nil
}

// Clusters lists the linked clusters by name.
func (m *Manager) Clusters() []string {
	clusters := []string{}
	for _, item := range m.links.List("") {
		clusters = append(clusters, item.Key)
	}
	return clusters
}

// Remove ends the link with a cluster and stops trusting it. It deletes no
// data and no route: entries that are still routed there stay retained.
func (m *Manager) Remove(ctx context.Context, cluster string) error {
	_, err := m.links.Fetch(ctx, cluster)
	if errors.Is(err, meta.ErrNotFound) {
		return fmt.Errorf("%w: %.80q", ErrNotFound, cluster)
	}
	if err == nil {
		err = m.links.Delete(ctx, cluster)
	}
	m.reconcile()
	return err
}

// reconcile makes the peers and their flows match the metadata.
func (m *Manager) reconcile() {
	m.reconciling.Lock()
	defer m.reconciling.Unlock()
	if m.ctx.Err() != nil || !m.broker {
		return
	}
	before, peers := *m.peers.Load(), map[string]*peer{}
	for _, item := range m.links.List("") {
		p := before[item.Key]
		if p == nil || p.authority != item.Value.Authority || !slices.Equal(p.granted, item.Value.Namespaces) {
			p = newPeer(m, item.Key, item.Value)
		}
		p.follow(item.Value)
		peers[item.Key] = p
	}
	m.peers.Store(&peers)
	for cluster, p := range before {
		if peers[cluster] != p {
			p.close(fmt.Errorf("cluster %s removed or changed the link", m.cluster))
		}
	}
	for cluster, p := range peers {
		p.followRoutes()
		if before[cluster] != p {
			p.start()
		}
	}
	m.findUnlinked(peers)
	m.findFar()
	alarm.Wake(m.limits.wanted)
}

func (m *Manager) findUnlinked(peers map[string]*peer) {
	before, unlinked := *m.unlinked.Load(), map[route]time.Time{}
	for _, ns := range m.o.Catalog.Namespaces("") {
		for _, r := range m.policies(ns).Routes {
			if to, p := r.To, peers[r.To]; r.Upstream() == m.cluster && (p == nil || p.namespaces[ns] == nil) {
				since, known := before[route{ns, to}]
				if !known {
					since = time.Now()
				}
				unlinked[route{ns, to}] = since
			}
		}
	}
	m.unlinked.Store(&unlinked)
}

// policies returns a namespace's policies. One that does not exist has none.
func (m *Manager) policies(ns names.Namespace) catalog.Policies {
	policies, err := m.o.Catalog.Policies(ns)
	if err != nil {
		return catalog.Policies{}
	}
	return policies
}

func (m *Manager) sortedPeers() []*peer {
	peers := *m.peers.Load()
	sorted := make([]*peer, 0, len(peers))
	for _, cluster := range slices.Sorted(maps.Keys(peers)) {
		sorted = append(sorted, peers[cluster])
	}
	return sorted
}

// peerOf returns the peer that a remote node belongs to.
func (m *Manager) peerOf(remote transport.Peer) (*peer, error) {
	if p := (*m.peers.Load())[remote.Cluster]; p != nil && p.authority == remote.Authority {
		return p, nil
	}
	return nil, &transport.Error{
		Code: transport.CodeDenied,
		Text: fmt.Sprintf("cluster %s has no link with this cluster %s", m.cluster, remote.Cluster),
	}
}

// serve offers a service to linked clusters.
func (m *Manager) serve(name string, accept func(*peer, *transport.Stream)) (unregister func()) {
	return m.o.Transport.Register(name, transport.Service{
		Access: transport.OtherClusters,
		Allow: func(remote transport.Peer) error {
			_, err := m.peerOf(remote)
			return err
		},
		Accept: func(s *transport.Stream) {
			if p, err := m.peerOf(s.Session().Peer()); err != nil {
				s.Close(err)
			} else {
				accept(p, s)
			}
		},
	})
}

// topicGrew is on the path of every publish.
func (m *Manager) topicGrew(t *topic.Topic) {
	peers := *m.peers.Load()
	if len(peers) == 0 || !t.Name().Persistent() {
		return
	}
	own, frontier, now := t.Policy().Replication, t.Frontier(), nowMillis()
	for _, p := range peers {
		p.topicGrew(t, own, frontier, now)
	}
	m.reach.note(t)
}

// toPeers returns a function that passes an event to every peer.
func toPeers[E any](m *Manager, notify func(*peer, E)) func(E) {
	return func(event E) {
		for _, p := range *m.peers.Load() {
			notify(p, event)
		}
	}
}
