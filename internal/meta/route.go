package meta

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// route is the way to one etcd member.
type route struct {
	url     string
	kv      pb.KVClient
	watch   pb.WatchClient
	cluster pb.ClusterClient
	// Exactly one of these is set.
	conn     *grpc.ClientConn
	embedded *Embedded

	progress progress
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Port() == "" ||
		u.User != nil || u.RawQuery != "" || u.Path != "" && u.Path != "/" {
		return nil, fmt.Errorf("etcd address %q is not of the form http://HOST:PORT or https://HOST:PORT", endpoint)
	}
	return u, nil
}

// dial starts to connect, through HTTPS_PROXY if that is set, and keeps the
// connection up so that it is ready when another member fails.
func dial(endpoint string, config *tls.Config) (*route, error) {
	u, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	security := insecure.NewCredentials()
	if u.Scheme == "https" {
		security = credentials.NewTLS(config)
	}
	conn, err := grpc.NewClient("passthrough:///"+u.Host,
		grpc.WithTransportCredentials(security),
		grpc.WithIdleTimeout(0),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 3 * time.Second,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, fmt.Errorf("etcd address %q: %w", endpoint, err)
	}
	conn.Connect()
	return &route{
		url: endpoint, conn: conn,
		kv: pb.NewKVClient(conn), watch: pb.NewWatchClient(conn), cluster: pb.NewClusterClient(conn),
	}, nil
}

func (r *route) close() {
	if r.conn != nil {
		_ = r.conn.Close() // fails only if already closed
	}
}

func (r *route) read(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	return invoke(ctx, r, r.kv.Range, request)
}

func (r *route) txn(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	if r.embedded != nil {
		if err := r.embedded.ballast.makeRoom(spareBytes); err != nil {
			return nil, err
		}
	}
	return invoke(ctx, r, r.kv.Txn, request)
}

// invoke calls one of r's methods. It keeps an embedded member from closing
// its files under the call.
func invoke[Q, R any](ctx context.Context, r *route, method func(context.Context, Q, ...grpc.CallOption) (R, error), request Q) (R, error) {
	if r.embedded == nil {
		return method(ctx, request)
	}
	ctx, leave, err := r.embedded.enter(ctx)
	if err != nil {
		var none R
		return none, err
	}
	defer leave()
	return method(ctx, request)
}

// routes is the changing set of members that a Store may ask.
type routes struct {
	embedded *Embedded
	tls      *tls.Config

	mu        sync.Mutex
	endpoints []string
	remote    map[string]*route
	usable    []*route // never empty, never changed in place; the embedded voter is first
	choice    *route
	term      context.Context // ends when choice changes
	endTerm   context.CancelFunc
	closed    bool
}

func newRoutes(o Options) (*routes, error) {
	r := &routes{embedded: o.Embedded, tls: o.TLS, remote: map[string]*route{}}
	if r.tls == nil && o.Embedded != nil {
		r.tls = o.Embedded.clientTLS
	}
	r.term, r.endTerm = context.WithCancel(context.Background())
	if err := r.set(o.Endpoints); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *routes) set(endpoints []string) error {
	if len(endpoints) == 0 && r.embedded == nil {
		return errors.New("no etcd address was given, and there is no embedded member")
	}
	for _, endpoint := range endpoints {
		if _, err := parseEndpoint(endpoint); err != nil {
			return err
		}
	}
	r.mu.Lock()
	r.endpoints = slices.Clone(endpoints)
	r.mu.Unlock()
	return r.refresh()
}

// refresh brings the set in line with the endpoints and with what the embedded
// member knows: whether it votes, and who else does.
func (r *routes) refresh() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrClosed
	}
	var usable []*route
	wanted := slices.Clone(r.endpoints)
	if e := r.embedded; e != nil {
		votes, others := e.voters()
		wanted = slices.DeleteFunc(append(wanted, others...), func(u string) bool { return u == e.peerURL })
		if votes || len(wanted) == 0 {
			usable = append(usable, e.route)
		}
	}
	for _, endpoint := range wanted {
		if r.remote[endpoint] == nil {
			added, err := dial(endpoint, r.tls)
			if err != nil {
				return err
			}
			r.remote[endpoint] = added
		}
		if !slices.Contains(usable, r.remote[endpoint]) {
			usable = append(usable, r.remote[endpoint])
		}
	}
	r.usable = usable
	if !slices.Contains(usable, r.choice) {
		r.choose(usable[0])
	}
	maps.DeleteFunc(r.remote, func(_ string, old *route) bool {
		gone := !slices.Contains(usable, old)
		if gone {
			old.close()
		}
		return gone
	})
	return nil
}

func (r *routes) choose(choice *route) {
	r.endTerm()
	r.choice = choice
	r.term, r.endTerm = context.WithCancel(context.Background())
}

func (r *routes) list() []*route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.usable
}

// preferred returns the member to ask first, and a context that ends when
// another takes its place.
func (r *routes) preferred() (*route, context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.choice, r.term
}

// replace prefers better, if old is still the preferred member.
func (r *routes) replace(old, better *route) {
	if old == better {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.choice == old && slices.Contains(r.usable, better) {
		r.choose(better)
	}
}

func (r *routes) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.endTerm()
	for _, remote := range r.remote {
		remote.close()
	}
}
