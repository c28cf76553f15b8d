package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
)

const (
	defaultCluster = "standalone"
	defaultRegion  = "default"
	// DefaultMemory is the budget of a node that is given none.
	DefaultMemory     = 1 << 30
	minMemory         = 64 << 20
	defaultScrubEvery = 24 * time.Hour
)

// Off in place of an address turns a listener for clients off.
const Off = "off"

// ErrConfig is wrapped by errors in a Config that show before anything starts.
var ErrConfig = errors.New("invalid settings")

// Config says how to run a node. The node's identity (cluster, name, region,
// zone, roles, peer address and etcd) is remembered in the data directory, and
// may be left out after the first start.
type Config struct {
	DataDir string

	// Init lets an empty directory found a new cluster, and Join is a token with
	// which it enters an existing one. They do nothing once the node is a member.
	Init bool
	Join string
	// JoinSecret is a file that lets nodes with the same one join without a token.
	// An empty directory asks Peers for that, and waits for them. Init then applies
	// only to the first of Peers, and only if no other answers.
	JoinSecret string
	Peers      []string

	Cluster, Name, Region, Zone string
	Roles                       []netmap.Role

	// Listen is for Pulsar clients, HTTPListen for the REST API, and PeerListen
	// for other nodes and clusters: by default a free port on loopback.
	Listen, HTTPListen, PeerListen string
	// TLSListen and HTTPSListen are the first two with TLS, if set. With them the
	// plain ones may be Off. TLSCert and TLSKey are PEM files.
	TLSListen, HTTPSListen, TLSCert, TLSKey string
	// Advertise is the host that others are told to use, by default that of the
	// listener. AdvertisePeer overrides it for PeerListen.
	Advertise, AdvertisePeer string
	// CertLifetime is how long the certificate for PeerListen lasts. The node renews it.
	CertLifetime time.Duration
	// Insecure lets the client listeners leave loopback without authentication.
	Insecure bool
	// Secure has the node make from the cluster's authority what the settings leave
	// out: a certificate for the TLS listeners, and a secret for tokens.
	Secure bool
	own    ownCredentials
	// Auth says which clients are let in.
	Auth auth.Settings
	// HTTPHosts are further names under which clients without credentials use HTTPListen.
	HTTPHosts []string
	// MaxConnections bounds the clients; by default to three quarters of the open files.
	MaxConnections int

	// ClientRanges place clients in regions by their address.
	ClientRanges []shadow.Range

	// Etcd are the client URLs of an external etcd, and the other three are PEM
	// files for it. Without them etcd is embedded in the nodes with the meta role.
	Etcd                      []string
	EtcdCA, EtcdCert, EtcdKey string

	// Memory is the budget for messages, and MaxDisk a cap on the store, in bytes.
	Memory, MaxDisk int64
	// Bandwidth is what the node's network carries, in bytes a second; by default the
	// speed of its fastest interface.
	Bandwidth float64
	// ScrubEvery is the pause between two checks of all that the store holds.
	ScrubEvery time.Duration

	// S3 says how to reach the buckets for cold segments. OpenBucket, if set, takes
	// the place of its client.
	S3         bucket.Settings
	OpenBucket func(endpoint, region, name string) (bucket.Bucket, error)

	Logger *slog.Logger
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrConfig, fmt.Sprintf(format, args...))
}

// check refuses what is wrong in itself, and fills in defaults.
func (c *Config) check() error {
	c.Memory, c.ScrubEvery = cmp.Or(c.Memory, DefaultMemory), cmp.Or(c.ScrubEvery, defaultScrubEvery)
	c.CertLifetime = cmp.Or(c.CertLifetime, pki.NodeLifetime)
	switch {
	case c.CertLifetime < minCertLifetime:
		return invalid("--peer-cert-lifetime must be at least %s", minCertLifetime)
	case c.DataDir == "":
		return invalid("--data-dir is empty")
	case c.Init && c.Join != "":
		return invalid("--init founds a cluster and --join enters one; give only one")
	case c.Memory < minMemory:
		return invalid("--memory must be at least %d MiB", minMemory>>20)
	case c.MaxDisk != 0 && c.MaxDisk < store.MinBytes:
		return invalid("--max-disk must be at least %d MiB", store.MinBytes>>20)
	case c.Bandwidth < 0:
		return invalid("--bandwidth must be positive")
	case c.ScrubEvery < 0:
		return invalid("--scrub-every must be positive")
	case len(c.Etcd) > 0 && slices.Contains(c.Roles, netmap.Meta):
		return invalid("--etcd names an external etcd, and the meta role runs an embedded one; give only one")
	case c.Init && len(c.Peers) == 0 && len(c.Etcd) == 0 && len(c.Roles) > 0 && !slices.Contains(c.Roles, netmap.Meta):
		return invalid("the first node needs the meta role, or --etcd")
	case (c.EtcdCert == "") != (c.EtcdKey == ""):
		return invalid("--etcd-cert and --etcd-key go together")
	}
	if err := c.checkPeers(); err != nil {
		return err
	}
	if err := c.S3.Check(); err != nil {
		return invalid("--s3-endpoint: %v", err)
	}
	for kind, name := range map[string]string{"cluster": c.Cluster, "node": c.Name, "region": c.Region, "zone": c.Zone} {
		if name == "" {
			continue
		}
		if err := names.Check(kind, name); err != nil {
			return fmt.Errorf("%w: %w", ErrConfig, err)
		}
	}
	regions := map[netip.Prefix]string{}
	for _, r := range c.ClientRanges {
		if other, seen := regions[r.Addresses]; seen && other != r.Region {
			return invalid("--client-ranges puts %s in both %s and %s", r.Addresses, other, r.Region)
		}
		regions[r.Addresses] = r.Region
	}
	for flag, host := range map[string]string{"--advertise": c.Advertise, "--advertise-peer": c.AdvertisePeer} {
		if _, _, err := net.SplitHostPort(host); err == nil {
			return invalid("%s takes a host without a port, not %q", flag, host)
		}
	}
	if err := c.fillSecure(); err != nil {
		return err
	}
	return c.checkPorts()
}

// port is a listener for clients.
type port struct {
	flag, address, scheme string
	http, tls             bool
}

// ports returns those that are on.
func (c *Config) ports() []port {
	return slices.DeleteFunc([]port{
		{"--listen", c.Listen, "pulsar", false, false}, {"--tls-listen", c.TLSListen, "pulsar+ssl", false, true},
		{"--http-listen", c.HTTPListen, "http", true, false}, {"--https-listen", c.HTTPSListen, "https", true, true},
	}, func(p port) bool { return p.address == Off || p.tls && p.address == "" })
}

func (c *Config) checkPorts() error {
	ports := c.ports()
	secure := slices.ContainsFunc(ports, func(p port) bool { return p.tls })
	broker := len(c.Roles) == 0 || slices.Contains(c.Roles, netmap.Broker)
	switch {
	case c.MaxConnections < 0:
		return invalid("--max-connections must be positive")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return invalid("--tls-cert and --tls-key go together")
	case secure && c.TLSCert == "":
		return invalid("--tls-listen and --https-listen need --tls-cert and --tls-key")
	case !secure && c.TLSCert != "":
		return invalid("--tls-cert needs --tls-listen or --https-listen")
	case !secure && c.Auth.TLSClientCA != "":
		return invalid("--tls-client-ca needs --tls-listen or --https-listen")
	case broker && !slices.ContainsFunc(ports, func(p port) bool { return !p.http }):
		return invalid("--listen off needs --tls-listen")
	case !slices.ContainsFunc(ports, func(p port) bool { return p.http }):
		return invalid("--http-listen off needs --https-listen")
	}
	for _, host := range c.HTTPHosts {
		if strings.ContainsAny(host, ":/") {
			return invalid("--http-hosts takes host names without a port, not %q", host)
		}
	}
	var faults error
	for i, p := range ports {
		host, err := listenHost(p.flag, p.address, c.Advertise)
		if err == nil && !c.Insecure && !c.Auth.On() && !isLoopback(host) {
			err = invalid("%s %s would let anyone who can reach it read and delete messages; keep to 127.0.0.1, turn authentication on with %s, or add --insecure",
				p.flag, p.address, auth.Methods)
		}
		if j := slices.IndexFunc(ports, func(q port) bool { return q.address == p.address }); j < i && !strings.HasSuffix(p.address, ":0") {
			err = invalid("%s and %s are both %s; each needs its own port", ports[j].flag, p.flag, p.address)
		}
		faults = errors.Join(faults, err)
	}
	return faults
}

// listenHost checks an address, and that there is a host to tell others.
func listenHost(flag, address, advertise string) (string, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return "", invalid("%s must be HOST:PORT, not %q", flag, address)
	}
	if ip, err := netip.ParseAddr(host); advertise == "" && (host == "" || err == nil && ip.IsUnspecified()) {
		return "", invalid("%s %s listens on every address; add --advertise HOST to say which one others should use", flag, address)
	}
	return host, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// advertised is the address that others use for a listener.
func advertised(listen string, bound net.Addr, host string) string {
	listenHost, _, _ := net.SplitHostPort(listen)
	_, port, _ := net.SplitHostPort(bound.String())
	return net.JoinHostPort(cmp.Or(host, listenHost), port)
}

// segmentBytes keeps segments small against a small disk, because space is freed
// a segment at a time. 0 leaves the default.
func (c *Config) segmentBytes() int64 {
	if c.MaxDisk == 0 || c.MaxDisk > 8<<30 {
		return 0
	}
	return c.MaxDisk / 32
}
