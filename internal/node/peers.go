package node

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// knockEvery is the pause between two attempts to join through Config.Peers.
const knockEvery = 500 * time.Millisecond

func (c *Config) checkPeers() error {
	switch {
	case len(c.Peers) == 0:
		return nil
	case c.JoinSecret == "":
		return invalid("--peers needs --join-secret; make one with `longhaul token secret FILE`, and give it to every node")
	case c.Join != "":
		return invalid("--join and --peers are two ways into a cluster; give only one")
	}
	for _, address := range c.Peers {
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); host == "" || number == 0 || err != nil {
			return invalid("--peers takes HOST:PORT, not %q", address)
		}
	}
	return nil
}

// peerAddress is the one that listenForPeers will advertise, if its port is fixed.
func (n *Node) peerAddress() string {
	host, port, _ := net.SplitHostPort(n.dir.PeerListen)
	return net.JoinHostPort(cmp.Or(n.config.AdvertisePeer, n.config.Advertise, host), port)
}

// admission is a cluster's consent to a new member.
type admission struct {
	cluster string
	membership.Welcome
}

// seekAdmission asks to be let into a cluster. It returns nil if the node has no
// need to, has no way to, or is to found one.
func (n *Node) seekAdmission(ctx context.Context, token membership.Token) (_ *admission, err error) {
	d, c := n.dir, &n.config
	if c.JoinSecret != "" {
		if n.joinSecret, err = auth.ReadSecret(c.JoinSecret); err != nil {
			return nil, invalid("--join-secret: %v", err)
		}
	}
	switch {
	case d.Authority != "":
	case c.Join != "":
		welcome, err := membership.Join(ctx, token, d.Name, d.Instance, n.logger)
		return &admission{token.Cluster, welcome}, err
	case len(c.Peers) > 0:
		return n.awaitPeers(ctx)
	}
	return nil, nil
}

// awaitPeers asks Config.Peers until one admits the node. Even the founder asks
// first: if it has lost its disk, its cluster is already there.
func (n *Node) awaitPeers(ctx context.Context) (*admission, error) {
	d, c := n.dir, &n.config
	applicant := membership.Applicant{Secret: n.joinSecret, Cluster: d.Cluster, Name: d.Name, Instance: d.Instance}
	founder := c.Init && n.peerAddress() == c.Peers[0]
	for noticed := time.Now(); ; {
		cluster, welcome, err := applicant.Knock(ctx, c.Peers, n.logger)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil, errors.Is(err, membership.ErrNotAdmitted):
			return &admission{cluster, welcome}, err
		case !errors.Is(err, membership.ErrNoAnswer):
			founder = false
		case founder && len(d.Etcd) == 0 && len(d.Roles) > 0 && !d.has(netmap.Meta):
			return nil, invalid("the first of --peers needs the meta role, or --etcd")
		case founder:
			return nil, nil
		}
		if time.Since(noticed) >= waitingNotice {
			noticed = time.Now()
			n.logger.Warn("waiting to be admitted by one of --peers; a new cluster is founded by the first of them, with --init",
				"first", c.Peers[0], "self", n.peerAddress(), "error", err)
		}
		alarm.Sleep(ctx, knockEvery)
	}
}
