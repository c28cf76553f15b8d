// Package node wires a node's roles together and runs them. A standalone server
// is a cluster of one node, so it can take further members at any time.
//
// Start brings the layers up from the bottom, and Close takes them down from the
// top: clients are redirected to other brokers before any listener closes.
package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/remote"
	"github.com/longhaul-mq/longhaul/internal/log/upkeep"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/metrics"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/netmap/machine"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/pulsar"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

const (
	// handOverTimeout bounds the wait for topics to be saved and moved at shutdown.
	handOverTimeout = 20 * time.Second
	// leavingNotice lets the other nodes hear that this one takes no more topics,
	// and redirectNotice lets clients hear where theirs went.
	leavingNotice  = 300 * time.Millisecond
	redirectNotice = 200 * time.Millisecond
	// clientShare is the part of --memory that is the pool for clients.
	clientShare = 8
)

// Node is a running node.
type Node struct {
	config Config
	logger *slog.Logger
	dir    *dataDir
	self   netmap.Member
	// clients is the memory that clients can make the node hold.
	clients *budget.Pool

	authority   *pki.Authority
	certificate *pki.Identity
	transport   *transport.Endpoint
	meta        *meta.Store
	members     *meta.CachedTable[netmap.Member]
	nodes       *netmap.Map
	catalog     *catalog.Catalog
	scheduler   *scheduler.Scheduler
	pilot       *pilot.Pilot
	broker      *topic.Broker
	tier        *tier.Service
	router      *shadow.Router
	schemas     *schema.Registry
	txns        *txn.Service
	links       *link.Manager
	proof       *proof.Service
	failover    *failover.Service
	roster      *membership.Roster
	// store and keeper are nil without the store role, and clientListeners without
	// the broker role.
	store                          *store.Store
	keeper                         *upkeep.Keeper
	clientListeners, httpListeners []net.Listener

	// joinSecret is empty without Config.JoinSecret.
	joinSecret []byte
	// authenticator is nil without authentication, and clientTLS without TLS.
	authenticator *auth.Authenticator
	clientTLS     *tls.Config
	guard         *auth.Guard

	audit   *audit.Log
	metrics *metrics.Metrics
	front   *front
	journal health.Journal
	// noticed are the conditions that watch last found.
	noticed atomic.Pointer[[]health.Condition]

	load    atomic.Pointer[netmap.Report]
	starved atomic.Pointer[health.Condition]
	// unrenewed is set while the certificate cannot be renewed.
	unrenewed atomic.Pointer[health.Condition]
	pulse     machine.Pulse
	// stopping is set when Close begins, and leaving when the topics start to go.
	stopping, leaving  atomic.Bool
	removed, revivable chan struct{}
	// dirMu guards rosterSaved, and changes to dir once the peer port is open.
	dirMu       sync.Mutex
	rosterSaved time.Time
	// ids is failover, for the roster's keeper, which starts before it.
	ids atomic.Pointer[failover.Service]

	backups *backup.Service
	places  func() []log.Place
	// view and serving are for the goroutines that run while the node starts.
	view    atomic.Pointer[netmap.View]
	serving atomic.Bool
	// superseded ends when successor has been set to the notice of a later generation.
	superseded context.Context
	supersede  context.CancelFunc
	successor  atomic.Pointer[notice]

	// closers run in reverse order.
	closers []func() error
	close   func() error
}

// Start runs a node, and returns when it takes clients. The context bounds only
// the start.
func Start(ctx context.Context, config Config) (*Node, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	for {
		if n, err := startOnce(ctx, config); err != errAgain { //nolint:errorlint // One that comes with another error is a failure.
			return n, err
		}
	}
}

func startOnce(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config, logger: config.Logger, metrics: metrics.New(), removed: make(chan struct{}), revivable: make(chan struct{})}
	n.clients = budget.NewPool(config.Memory / clientShare)
	n.load.Store(n.idleReport(machine.ReadLimits()))
	n.close = sync.OnceValue(n.runClosers)
	n.superseded, n.supersede = context.WithCancel(context.Background())
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.superseded, cancel)()
	for _, step := range []func(context.Context) error{
		n.readGivenCredentials, n.openDataDir, n.listen, n.answerProbes, n.enter, n.openAudit, n.listenForPeers,
		n.secure, n.answerProbes, n.watchGeneration, n.openStore, n.connectMetadata, n.register, n.awaitRestore, n.startLayers,
	} {
		if err := step(ctx); errors.Is(err, errAgain) || err != nil && n.superseded.Err() != nil {
			return nil, cmp.Or(n.Close(), errAgain)
		} else if err != nil {
			return nil, errors.Join(err, n.Close())
		}
	}
	n.serving.Store(true)
	return n, nil
}

// Cluster is the name of the node's cluster.
func (n *Node) Cluster() string { return n.authority.Cluster() }

// Member is the node's entry among the cluster's members.
func (n *Node) Member() netmap.Member { return n.self }

// ServiceURL is where Pulsar clients connect without TLS; empty without the broker
// role. Member has the URLs for TLS.
func (n *Node) ServiceURL() string { return n.self.ServiceURL }

// AdminURL is where the REST API answers.
func (n *Node) AdminURL() string { return n.self.AdminURL }

// PeerAddress is where other nodes and clusters connect.
func (n *Node) PeerAddress() string { return n.self.PeerAddress }

// Removed is closed when the node has been taken out of its cluster.
func (n *Node) Removed() <-chan struct{} { return n.removed }

// Close hands over the node's topics and stops it. It may be called again.
func (n *Node) Close() error { return n.close() }

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

func (n *Node) onStop(stop func()) {
	n.onClose(func() error {
		stop()
		return nil
	})
}

func (n *Node) runClosers() (err error) {
	n.stopping.Store(true)
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// background runs jobs until the node closes.
func (n *Node) background(jobs ...func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	n.onStop(func() {
		cancel()
		running.Wait()
	})
}

func (n *Node) openDataDir(context.Context) (err error) {
	if n.dir, err = openDataDir(n.config.DataDir); err != nil {
		return err
	}
	n.onClose(n.dir.lock.Close)
	return n.dir.adopt(&n.config)
}

func (n *Node) openStore(context.Context) error {
	if !n.dir.has(netmap.Store) {
		return nil
	}
	if err := n.openStoreOnly(); err != nil {
		return err
	}
	remote.Serve(n.transport, n.store)
	return nil
}

func (n *Node) openStoreOnly() (err error) {
	if n.store, err = store.Open(store.Options{Dir: n.dir.join("store"), MaxBytes: n.config.MaxDisk, Timed: n.metrics.Synced, Logger: n.logger}); err != nil {
		return err
	}
	n.onClose(n.store.Close)
	n.self.Store = n.store.ID()
	return nil
}

func (n *Node) openMap() {
	n.background(n.pulse.Run)
	n.nodes = netmap.New(netmap.Options{
		Self: n.self.Name, Members: n.members, Transport: n.transport, Report: n.report, Pulse: &n.pulse, Logger: n.logger,
		Full: func() bool { return n.store != nil && n.store.Full() },
	})
	n.onStop(n.nodes.Close)
	n.keepRoster()
}

func (n *Node) startLayers(ctx context.Context) (err error) {
	n.openMap()
	if n.scheduler, err = scheduler.New(ctx, n.meta, n.nodes, n.catalog, n.logger); err != nil {
		return err
	}
	n.nodes.ServeForwarding(func(ns string) bool { return n.scheduler.Admits(names.Namespace(ns), n.self.Region) })
	n.roster = membership.Open(membership.Options{
		Meta: n.meta, Members: n.members, Nodes: n.nodes, Catalog: n.catalog, Scheduler: n.scheduler,
		Authority: n.authority, Transport: n.transport, Etcd: n.dir.Etcd, Generation: n.dir.Generation, JoinSecret: n.joinSecret,
	})
	// Until its first answers the node would put new segments on too few stores,
	// and keep topics that belong elsewhere.
	n.nodes.AwaitFirstAnswers(ctx)

	stores := remote.New(n.nodes, n.store, transport.Live)
	stores.MaxBehind = int(n.config.Memory / 4) // All that may be unconfirmed.
	n.onStop(stores.Close)
	n.startTier()
	n.broker = topic.NewBroker(topic.Options{
		Node: n.self.Name, Catalog: n.catalog, Cluster: n.scheduler, Stores: stores, Archive: n.tier,
		Memory: n.config.Memory, SegmentBytes: n.config.segmentBytes(), Timed: n.metrics.Confirmed, Logger: n.logger,
		Clients:  n.clients,
		KeepsAll: func() bool { return n.backups.Record().Phase == backup.Done },
	})
	n.router = shadow.NewRouter(shadow.Options{
		Broker: n.broker, Catalog: n.catalog, Scheduler: n.scheduler, Nodes: n.nodes, Transport: n.transport, Stores: stores,
		Ranges: n.config.ClientRanges, CacheBytes: n.config.Memory / 16, Memory: n.clients, Logger: n.logger,
	})
	n.onStop(n.router.Close)
	if err := n.openSchemas(ctx); err != nil {
		return err
	}
	n.startTransactions()
	if err := n.openFailover(ctx); err != nil {
		return err
	}
	n.guard = n.newGuard()
	server := pulsar.NewServer(pulsar.Options{
		Broker: n.router, Catalog: n.catalog, Schemas: n.schemas, Txns: n.txns, IDs: n.failover,
		Guard: n.guard, Audit: n.audit, CallPeer: n.callPeer(pulsarService), Memory: n.clients, Version: Version, Logger: n.logger,
	})
	n.onClose(server.Close)
	n.servePeers(pulsarService, server.ServePeer)
	n.onClose(n.handOver)
	n.startUpkeep()
	if err := n.startPilot(ctx); err != nil {
		return err
	}

	n.links, err = link.Start(ctx, link.Options{
		Meta: n.meta, Catalog: n.catalog, Schemas: n.schemas, Broker: n.broker, Transport: n.transport, Authority: n.authority,
		Nodes: n.nodes, Logger: n.logger,
	})
	if err != nil {
		return err
	}
	n.onClose(n.links.Close)
	n.background(n.pairing().Run)
	n.startProof()
	n.startFailover()

	n.observe()
	n.servePulsar(server)
	n.serveHTTP()
	n.nodes.ServeConditions(n.ownConditions)
	return nil
}

// startUpkeep starts the background work, and has it follow nodes and policies.
func (n *Node) startUpkeep() {
	seal := n.scheduler.ServeSeals(n.transport, n.broker)
	if n.store != nil {
		others := remote.New(n.nodes, n.store, transport.Bulk)
		n.keeper = upkeep.New(upkeep.Options{
			Store: n.store, Directory: n.catalog.Logs(), Others: others, Seal: seal, Barred: n.scheduler.Barred,
			ScrubEvery: n.config.ScrubEvery, Logger: n.logger,
		})
		n.onStop(others.Close)
		n.background(n.keeper.Run)
	}
	n.background(n.sample, n.scheduler.Repair, func(ctx context.Context) { n.scheduler.Balance(ctx, n.broker) })
	n.background(func(ctx context.Context) { n.scheduler.Confine(ctx, n.broker) })
	remove := sync.OnceFunc(func() { close(n.removed) })
	n.nodes.Subscribe(func(v *netmap.View) {
		if v.Node(n.self.Name) == nil {
			remove()
			return
		}
		n.broker.Review()
		n.followVoters(v)
		if n.keeper != nil {
			n.keeper.Poke()
		}
	})
	n.onStop(n.catalog.WatchNamespaces(func(names.Namespace) { n.nodes.Notify() }))
	n.nodes.Notify()
}

// handOver gives the node's topics to other brokers, or saves them.
func (n *Node) handOver() error {
	n.leaving.Store(true)
	company := len(n.nodes.Refresh().Nodes) > 1
	if company {
		time.Sleep(leavingNotice)
		defer time.Sleep(redirectNotice)
	}
	n.router.Retire()
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	defer context.AfterFunc(n.superseded, cancel)() // The old metadata takes no more handovers.
	if err := n.broker.Close(ctx); err != nil && n.superseded.Err() == nil {
		n.logger.Warn("not every topic was handed over; its next owner recovers it, and nothing acknowledged is lost", "error", err)
	}
	return nil
}
