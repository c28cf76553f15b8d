package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// ErrRemoved says that the node is no longer a member of its cluster.
var ErrRemoved = errors.New("this node was removed from its cluster; to bring it back, join with an empty --data-dir")

// enter founds a cluster or is admitted to one, unless the node already
// belongs to one, and loads the cluster's authority.
func (n *Node) enter(ctx context.Context) (err error) {
	d, c := n.dir, &n.config
	var token membership.Token
	if c.Join != "" {
		if token, err = membership.ParseToken(c.Join); err != nil {
			return fmt.Errorf("%w: %w", ErrConfig, err)
		}
		if d.Cluster != "" && d.Cluster != token.Cluster {
			return invalid("the token is for cluster %s, not %s", token.Cluster, d.Cluster)
		}
	}
	welcome, err := n.seekAdmission(ctx, token)
	switch {
	case err != nil:
		return err
	case d.Authority != "":
	case welcome == nil && c.Init:
		d.Cluster = cmp.Or(d.Cluster, defaultCluster)
		authority, err := pki.NewAuthority(d.Cluster)
		if err != nil {
			return err
		}
		d.Authority, d.Founder = string(authority.MarshalPEM()), true
	case welcome != nil:
		if len(welcome.Etcd) == 0 && len(d.Etcd) > 0 {
			return invalid("--etcd is set, but cluster %s has an embedded etcd", welcome.cluster)
		}
		if len(d.Etcd) == 0 {
			d.Etcd = welcome.Etcd
		}
		if len(d.Etcd) > 0 && d.has(netmap.Meta) {
			return invalid("cluster %s has an external etcd, so no node takes the meta role", welcome.cluster)
		}
		d.Cluster, d.Authority, d.Voters, d.Generation = welcome.cluster, string(welcome.Authority), welcome.Voters, welcome.Generation
	default:
		return invalid("%s holds no node yet: add --init to found a cluster, or --join TOKEN to enter one", d.path)
	}
	if len(d.Roles) == 0 {
		d.Roles = slices.DeleteFunc(slices.Clone(netmap.AllRoles), func(r netmap.Role) bool { return r == netmap.Meta && len(d.Etcd) > 0 })
	}
	if n.authority, err = pki.ParseAuthority([]byte(d.Authority)); err != nil {
		return fmt.Errorf("%s is damaged: %w", d.join(identityFile), err)
	}
	if c.Join != "" && token.Authority != n.authority.Fingerprint() {
		return invalid("the node in %s belongs to another cluster than the token; join with an empty --data-dir", d.path)
	}
	return nil
}

// listenForPeers opens the peer port. A port that the node picks itself is kept
// from one start to the next, because other nodes and clusters remember it.
func (n *Node) listenForPeers(context.Context) error {
	d, c := n.dir, &n.config
	listen, advertise := cmp.Or(d.PeerListen, "127.0.0.1:0"), cmp.Or(c.AdvertisePeer, c.Advertise)
	host, err := listenHost("--peer-listen", listen, advertise)
	if err != nil {
		return err
	}
	terms := pki.Terms{Node: d.Name, Hosts: []string{cmp.Or(advertise, host)}, Generation: d.Generation, Lifetime: c.CertLifetime}
	if n.certificate, err = n.authority.IssueOn(terms); err != nil {
		return err
	}
	open := func(address string) (err error) {
		n.transport, err = transport.Listen(transport.Options{Listen: address, Identity: n.certificate, Window: int(n.config.Memory / 16 * 3), Logger: n.logger})
		return err
	}
	if err = open(listen); errors.Is(err, syscall.EADDRINUSE) && d.PeerPortChosen {
		n.logger.Warn("the peer port that this node used before is taken, so it moves to another; set --peer-listen to keep one", "address", listen)
		err = open(net.JoinHostPort(host, "0"))
	}
	if err != nil {
		return listenError("--peer-listen", listen, err)
	}
	n.onClose(n.transport.Close)
	d.PeerPortChosen = d.PeerPortChosen || strings.HasSuffix(listen, ":0")
	d.PeerListen = advertised(listen, n.transport.Addr(), "")
	n.self.PeerAddress = advertised(listen, n.transport.Addr(), advertise)
	if err := d.save(); err != nil {
		return err
	}
	if err := n.certificate.Save(d.join("tls")); err != nil {
		return err
	}
	n.background(func(ctx context.Context) { n.renewCertificate(ctx, terms) })
	return nil
}

func listenError(flag, address string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is already in use by another program; stop that one, or choose another address with %s", address, flag)
	}
	return fmt.Errorf("cannot listen on %s (%s): %w", address, flag, err)
}

// register writes this node's entry among the members, if it differs.
func (n *Node) register(ctx context.Context) error {
	d, self := n.dir, &n.self
	self.Name, self.Region, self.Zone, self.Roles, self.Instance, self.Version = d.Name, d.Region, d.Zone, d.Roles, d.Instance, Version
	alone := !slices.ContainsFunc(n.members.List(""), func(m meta.Item[netmap.Member]) bool { return m.Value.Instance != d.Instance })
	if d.Founder && !d.Registered && !alone {
		return invalid("that etcd already holds a cluster named %s: enter it with --join TOKEN and an empty --data-dir, or choose another --cluster", d.Cluster)
	}
	_, err := n.members.Update(ctx, d.Name, func(m *netmap.Member, exists bool) error {
		switch {
		case d.Registered && (!exists || m.Instance != d.Instance):
			return ErrRemoved
		case exists && m.Instance != d.Instance:
			return invalid("another node is already named %s; choose another --name and an empty --data-dir", d.Name)
		case exists && m.Region != d.Region && !alone:
			// Segments count their copies by the region that each store had.
			return invalid("node %s is in region %s, and cannot move to %s; drain and remove it, then join again", d.Name, m.Region, d.Region)
		case exists && m.Store != self.Store && m.Store != "" && n.backups.Record().Pending():
			return fmt.Errorf("%s is not the store that this node had; put that back, or restore again with --lost %s", d.join("store"), d.Name)
		case exists && m.Store != self.Store:
			if err := n.checkStoreMayGo(ctx); err != nil {
				return err
			}
		}
		self.Draining = m.Draining
		*m = *self
		return nil
	})
	if err != nil || d.Registered && !d.Rejoining {
		return err
	}
	return n.editDir(func(d *dataDir) { d.Registered, d.Rejoining = true, false })
}

// checkStoreMayGo lets a new, empty store take the place of this node's old one
// only if the cluster can do without that: its disk may merely be unmounted.
func (n *Node) checkStoreMayGo(ctx context.Context) error {
	v := &netmap.View{}
	for _, item := range n.members.List("") {
		v.Nodes = append(v.Nodes, &netmap.Node{Member: item.Value})
	}
	holdings, err := scheduler.HoldingsIn(ctx, n.catalog.Logs(), v)
	if sole := holdings[n.dir.Name].Sole; err == nil && sole > 0 {
		return fmt.Errorf("%s is not the store that this node had, and %s cannot be recovered without that one; "+
			"put it back, or give them up with `longhaul node remove %s --force --lose-data` and an empty --data-dir", n.dir.join("store"), english.Plural(sole, "segment", ""), n.dir.Name)
	}
	return err
}
