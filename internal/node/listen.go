package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/console"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pulsar"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// The services by which nodes pass their clients' requests on.
const (
	adminService  = "client.admin"
	pulsarService = "client.pulsar"
)

// maxHeaders leaves room for the longest token.
const maxHeaders = 64 << 10

// readCredentials reads the files of keys, passwords and certificates.
func (n *Node) readCredentials(context.Context) (err error) {
	c := &n.config
	if n.authenticator, err = auth.NewAuthenticator(c.Auth, n.logger); err == nil && c.TLSCert != "" {
		n.clientTLS, err = auth.ServerTLS(c.TLSCert, c.TLSKey, c.Auth.TLSClientCA, n.logger)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return nil
}

// listen takes the clients' ports before anything is changed, here or in a
// cluster. Clients wait until the node is ready.
func (n *Node) listen(context.Context) error {
	urls := map[string]*string{"pulsar": &n.self.ServiceURL, "pulsar+ssl": &n.self.ServiceURLTLS, "http": &n.self.AdminURL, "https": &n.self.AdminURLTLS}
	for _, p := range n.config.ports() {
		if !p.http && len(n.dir.Roles) > 0 && !n.dir.has(netmap.Broker) {
			continue
		}
		listener, err := net.Listen("tcp", p.address)
		if err != nil {
			return listenError(p.flag, p.address, err)
		}
		n.onStop(func() { _ = listener.Close() }) // Its server has usually closed it.
		*urls[p.scheme] = p.scheme + "://" + advertised(p.address, listener.Addr(), n.config.Advertise)
		if p.tls {
			listener = tlsListener{listener, n}
		} else if host, _, _ := net.SplitHostPort(p.address); n.config.Auth.On() && !isLoopback(host) && !n.config.Insecure {
			n.logger.Warn("tokens and passwords reach this listener unencrypted; turn it off and use TLS, or add --insecure if the network is trusted",
				"flag", p.flag, "address", p.address)
		}
		if p.http {
			n.httpListeners = append(n.httpListeners, listener)
		} else {
			n.clientListeners = append(n.clientListeners, listener)
		}
	}
	return nil
}

// tlsListener looks for the certificate only when it accepts, because the node
// may make one after it has taken its ports.
type tlsListener struct {
	net.Listener
	node *Node
}

func (l tlsListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return tls.Server(conn, l.node.clientTLS), nil
}

func (n *Node) newGuard() *auth.Guard {
	connections := n.config.MaxConnections
	if files := new(syscall.Rlimit); connections == 0 && syscall.Getrlimit(syscall.RLIMIT_NOFILE, files) == nil {
		connections = int(min(files.Cur/4*3, auth.DefaultConnections))
	}
	return auth.NewGuard(auth.GuardOptions{Authenticator: n.authenticator, Catalog: n.catalog, Sync: n.meta.Sync, Connections: connections})
}

// callPeer returns the way to a service of the other nodes.
func (n *Node) callPeer(service string) func(context.Context, string, []byte) ([]byte, error) {
	return func(ctx context.Context, node string, request []byte) ([]byte, error) {
		return n.nodes.CallNamed(ctx, node, service, transport.Live, request)
	}
}

// servePeers offers a service to the nodes of this cluster only, which is why it
// may believe the role in a request.
func (n *Node) servePeers(service string, answer func(context.Context, []byte) ([]byte, error)) {
	n.onStop(n.transport.Register(service, transport.Service{
		Access: transport.OwnCluster,
		Accept: transport.Calls(func(ctx context.Context, _ *transport.Session, request []byte) ([]byte, error) {
			return answer(ctx, request)
		}),
	}))
}

func (n *Node) servePulsar(server *pulsar.Server) {
	for _, listener := range n.clientListeners {
		go n.serve("Pulsar clients", func() error { return server.Serve(listener) })
	}
}

func (n *Node) serveHTTP() {
	handler := admin.NewHandler(admin.Options{
		Catalog: n.catalog, Broker: n.broker, Router: n.router, Links: n.links, Roster: n.roster, Scheduler: n.scheduler, Pilot: n.pilot, Meta: n.meta,
		Schemas: n.schemas, Gateway: n.newGateway(), Txns: n.txns, Failover: n.failover, Proof: n.proof, Tier: n.tier, Health: n.conditions, Unready: n.unready,
		Metrics: n.metrics, Audit: n.audit,
		OwnHealth: func() []health.Condition {
			own := health.Collect(n.ownConditions, n.meta.Conditions)
			return slices.DeleteFunc(own, func(c health.Condition) bool { return c.Subject == "cluster" })
		},
		Node: n.info(), Backups: n.backups,
		Guard: n.guard, CallPeer: n.callPeer(adminService), Hosts: n.config.HTTPHosts,
		LoopbackOnly: n.loopbackOnly(), Logger: n.logger,
	})
	n.servePeers(adminService, handler.ServePeer)
	sampling, stopSampling := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() { handler.KeepHistory(sampling) })
	n.onStop(func() { stopSampling(); sampler.Wait() })
	n.front.open(admin.WithinBudget(n.clients, console.Handler(handler, handler.AdmitToConsole)), n.guard)
	n.onStop(n.front.close)
}

func (n *Node) info() admin.NodeInfo {
	return admin.NodeInfo{
		Name: n.self.Name, Region: n.self.Region, Version: Version, Started: time.Now(),
		ServiceURL: n.self.ServiceURL, ServiceURLTLS: n.self.ServiceURLTLS, AdminURL: n.self.AdminURL, AdminURLTLS: n.self.AdminURLTLS,
	}
}

func (n *Node) loopbackOnly() bool { return n.authenticator == nil && !n.config.Insecure }

// countSockets returns an http.Server.ConnState that counts each socket against
// its address. It has no role, because every request brings its own.
func (n *Node) countSockets() func(net.Conn, http.ConnState) {
	var counted sync.Map
	return func(socket net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			if leave, err := n.front.guard.Load().Approach(socket.RemoteAddr()); err == nil {
				counted.Store(socket, leave)
			} else {
				n.logger.Debug("turned an HTTP client away", "error", err)
				_ = socket.Close() // Nothing was written.
			}
		case http.StateClosed, http.StateHijacked:
			if leave, ok := counted.LoadAndDelete(socket); ok {
				leave.(func())()
			}
		}
	}
}

func (n *Node) serve(what string, serve func() error) {
	if err := serve(); err != nil && !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
		n.logger.Error("no longer serving "+what, "error", err)
	}
}
