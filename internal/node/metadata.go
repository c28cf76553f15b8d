package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	etcdtls "go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/tier"
)

// waitingNotice is how often a node that cannot reach etcd says so.
const waitingNotice = 5 * time.Second

// connectMetadata reaches etcd, after starting this node's member of it if it
// has the meta role. It waits for as long as that takes: when a whole cluster
// starts, the first nodes must wait for a majority.
func (n *Node) connectMetadata(ctx context.Context) error {
	d := n.dir
	options, err := n.externalEtcd()
	if err != nil {
		return err
	} else if len(d.Etcd) == 0 {
		options.Endpoints = n.otherVoters(d.Voters)
		options.TLS = n.certificate.Present(&tls.Config{RootCAs: n.certificate.Roots(), MinVersion: tls.VersionTLS13})
	}

	connected := make(chan struct{})
	defer close(connected)
	go n.noticeWaiting(connected, options.Endpoints)
	if d.Rejoining && d.EtcdJoin == nil {
		if err := n.rejoin(ctx, options); err != nil {
			return err
		}
	}
	if d.has(netmap.Meta) {
		if options.Embedded, err = n.startMember(ctx, options); err != nil {
			return err
		}
		n.onClose(options.Embedded.Close)
		n.background(func(ctx context.Context) { n.awaitRevival(ctx, options.Embedded) })
	}
	if n.meta, err = meta.Connect(ctx, options); err != nil {
		return err
	}
	n.onClose(n.meta.Close)
	if len(d.Etcd) > 0 && n.meta.Serial() < d.Roster.Serial {
		return fmt.Errorf("the etcd at %s is older than what this node has seen, or empty, and the stores' latest messages would be freed; "+
			"check --etcd, or run `longhaul restore` on one node and start that first", strings.Join(d.Etcd, ","))
	}
	if n.backups, err = backup.Open(ctx, n.meta, backup.File{Cluster: d.Cluster, Generation: d.Generation, Authority: d.Authority}); err != nil {
		return err
	}
	if n.places, err = tier.FollowPlaces(ctx, n.meta); err != nil {
		return err
	}
	if n.members, err = netmap.OpenMembers(ctx, n.meta); err != nil {
		return err
	}
	n.catalog, err = catalog.Open(ctx, n.meta, d.Cluster)
	return err
}

// Revivable is closed when the node's etcd has halted on a full disk, and there is room
// again. The node should then be closed, and started in a new process.
func (n *Node) Revivable() <-chan struct{} { return n.revivable }

func (n *Node) awaitRevival(ctx context.Context, member *meta.Embedded) {
	for !member.Revivable() {
		if !alarm.Sleep(ctx, time.Second) {
			return
		}
	}
	close(n.revivable)
}

// externalEtcd returns the options for the metadata, without any for an embedded etcd.
func (n *Node) externalEtcd() (options meta.Options, err error) {
	d, c := n.dir, &n.config
	options = meta.Options{Cluster: d.Cluster, Generation: d.Generation, Logger: n.logger, Endpoints: d.Etcd}
	if len(d.Etcd) > 0 {
		if options.TLS, err = (etcdtls.TLSInfo{TrustedCAFile: c.EtcdCA, CertFile: c.EtcdCert, KeyFile: c.EtcdKey}).ClientConfig(); err != nil {
			err = fmt.Errorf("cannot use the certificates for etcd: %w", err)
		}
	} else if c.EtcdCA+c.EtcdCert != "" {
		err = invalid("--etcd-ca, --etcd-cert and --etcd-key are for an external etcd, and cluster %s has an embedded one", d.Cluster)
	}
	return options, err
}

func (n *Node) noticeWaiting(connected <-chan struct{}, endpoints []string) {
	for {
		select {
		case <-connected:
			return
		case <-time.After(waitingNotice):
			n.logger.Warn("waiting for a majority of etcd's members; start the other nodes that have the meta role, or check the addresses; if most are gone for good, see `longhaul restore --help`", "etcd", endpoints)
		}
	}
}

func (n *Node) startMember(ctx context.Context, client meta.Options) (*meta.Embedded, error) {
	d, peerURL := n.dir, membership.PeerURL(n.self.PeerAddress)
	if !d.Founder && d.EtcdJoin == nil {
		store, err := meta.Connect(ctx, client)
		if err != nil {
			return nil, err
		}
		join, err := store.AddLearner(ctx, d.Name, peerURL)
		if err = errors.Join(err, store.Close()); err != nil {
			return nil, fmt.Errorf("cannot join the cluster's etcd: %w", err)
		}
		if err := n.editDir(func(d *dataDir) { d.EtcdJoin = &join }); err != nil {
			return nil, err
		}
	}
	if _, err := os.Stat(d.metaDir()); d.Registered && !d.Rejoining && err != nil {
		// A voter that has forgotten its promises could lose writes.
		return nil, fmt.Errorf("this node's part of etcd is gone; put it back, join again with an empty --data-dir, or if the other members are gone too see `longhaul restore --help`: %w", err)
	}
	certificate := filepath.Join(d.join("tls"), pki.IdentityFile)
	embedded, err := meta.StartEmbedded(ctx, meta.EmbeddedOptions{
		Dir: d.metaDir(), Name: d.Name, Logger: n.logger, Join: d.EtcdJoin,
		PeerURL: peerURL, RaftListener: n.transport.HTTP1(), APIListener: n.transport.HTTP2(),
		CertFile: certificate, KeyFile: certificate, CAFile: filepath.Join(d.join("tls"), pki.AuthorityFile),
	})
	if errors.Is(err, meta.ErrRemoved) {
		err = ErrRemoved
	}
	return embedded, err
}

func (n *Node) otherVoters(urls []string) []string {
	return slices.DeleteFunc(slices.Clone(urls), func(url string) bool { return url == membership.PeerURL(n.self.PeerAddress) })
}

// followVoters keeps the way to an embedded etcd current, also for the next
// start.
func (n *Node) followVoters(v *netmap.View) {
	n.dirMu.Lock()
	defer n.dirMu.Unlock()
	voters := n.otherVoters(membership.Voters(v))
	if len(n.dir.Etcd) > 0 || slices.Equal(voters, n.dir.Voters) {
		return
	}
	n.dir.Voters = voters
	if err := errors.Join(n.meta.SetEndpoints(voters), n.dir.save()); err != nil {
		n.logger.Warn("could not note the nodes that run etcd", "error", err)
	}
}
