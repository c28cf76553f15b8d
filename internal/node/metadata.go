package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	etcdtls "go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

// waitingNotice is how often a node that cannot reach etcd says so.
const waitingNotice = 5 * time.Second

// connectMetadata reaches etcd, after starting this node's member of it if it
// has the meta role. It waits for as long as that takes: when a whole cluster
// starts, the first nodes must wait for a majority.
func (n *Node) connectMetadata(ctx context.Context) error {
	d := n.dir
	options := meta.Options{Cluster: d.Cluster, Logger: n.logger, Endpoints: d.Etcd}
	var err error
	if len(d.Etcd) > 0 {
		options.TLS, err = etcdtls.TLSInfo{TrustedCAFile: n.config.EtcdCA, CertFile: n.config.EtcdCert, KeyFile: n.config.EtcdKey}.ClientConfig()
		if err != nil {
			return fmt.Errorf("cannot use the certificates for etcd: %w", err)
		}
	} else if n.config.EtcdCA+n.config.EtcdCert != "" {
		return invalid("--etcd-ca, --etcd-cert and --etcd-key are for an external etcd, and cluster %s has an embedded one", d.Cluster)
	} else {
		options.Endpoints = n.otherVoters(d.Voters)
		options.TLS = n.certificate.Present(&tls.Config{RootCAs: n.certificate.Roots(), MinVersion: tls.VersionTLS13})
	}

	connected := make(chan struct{})
	defer close(connected)
	go n.noticeWaiting(connected, options.Endpoints)
	if d.has(netmap.Meta) {
		if options.Embedded, err = n.startMember(ctx, options); err != nil {
			return err
		}
		n.onClose(options.Embedded.Close)
	}
	if n.meta, err = meta.Connect(ctx, options); err != nil {
		return err
	}
	n.onClose(n.meta.Close)
	if n.members, err = netmap.OpenMembers(ctx, n.meta); err != nil {
		return err
	}
	n.catalog, err = catalog.Open(ctx, n.meta, d.Cluster)
	return err
}

func (n *Node) noticeWaiting(connected <-chan struct{}, endpoints []string) {
	for {
		select {
		case <-connected:
			return
		case <-time.After(waitingNotice):
			n.logger.Warn("waiting for a majority of etcd's members; start the other nodes that have the meta role, or check the addresses", "etcd", endpoints)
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
		d.EtcdJoin = &join
		if err := d.save(); err != nil {
			return nil, err
		}
	}
	if _, err := os.Stat(d.join("meta")); d.Registered && err != nil {
		// A voter that has forgotten its promises could lose writes.
		return nil, fmt.Errorf("this node's part of etcd is gone; put it back, or join again with an empty --data-dir: %w", err)
	}
	certificate := filepath.Join(d.join("tls"), pki.IdentityFile)
	embedded, err := meta.StartEmbedded(ctx, meta.EmbeddedOptions{
		Dir: d.join("meta"), Name: d.Name, Logger: n.logger, Join: d.EtcdJoin,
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
	n.votersMu.Lock()
	defer n.votersMu.Unlock()
	voters := n.otherVoters(membership.Voters(v))
	if len(n.dir.Etcd) > 0 || slices.Equal(voters, n.dir.Voters) {
		return
	}
	n.dir.Voters = voters
	if err := errors.Join(n.meta.SetEndpoints(voters), n.dir.save()); err != nil {
		n.logger.Warn("could not note the nodes that run etcd", "error", err)
	}
}
