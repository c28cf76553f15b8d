package demo

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

// etcdContact is the way to a node's member of etcd. It goes around the emulated
// network, with the node's own certificate.
func (n *Node) etcdContact() (url string, _ *tls.Config, _ error) {
	identity, err := pki.Load(n.certificateDir())
	if err != nil {
		return "", nil, err
	}
	return "https://" + loopback(n.place.PeerPort), &tls.Config{
		Certificates: []tls.Certificate{identity.Certificate()}, RootCAs: identity.Roots(),
		ServerName: n.place.peerHost(), MinVersion: tls.VersionTLS13,
	}, nil
}

// metaNodes are the members of the cluster that run its etcd.
func (d *Demo) metaNodes() []*Node {
	if s, ok := d.Mode().(Stretched); !ok || len(s.Etcd) > 0 {
		return nil
	}
	return metaAmong(d.Nodes())
}

func metaAmong(nodes []*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !n.Has(netmap.Meta) || n.State() == Removed })
}

// askVoters asks the running members of etcd, and gives those that answer and vote.
func askVoters(ctx context.Context, members []*Node) (map[*Node]meta.Standing, error) {
	var mu sync.Mutex
	voters := map[*Node]meta.Standing{}
	return voters, each(members, func(n *Node) error {
		if n.State() != Running {
			return nil
		}
		url, config, err := n.etcdContact()
		if err != nil {
			return err
		}
		if standing := meta.AskStanding(ctx, url, config); standing.ID != 0 && !standing.Learner {
			mu.Lock()
			defer mu.Unlock()
			voters[n] = standing
		}
		return nil
	})
}

// AwaitVoters waits until the embedded etcd has all the voters that it is going
// to have, each running and aware of a leader.
func (d *Demo) AwaitVoters(ctx context.Context) error { return awaitVoters(ctx, d.metaNodes) }

func awaitVoters(ctx context.Context, members func() []*Node) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return poll(ctx, func() error {
		voters, err := askVoters(ctx, members())
		ready := 0
		for _, standing := range voters {
			if standing.Leader != 0 {
				ready++
			}
		}
		if want := meta.Voters(len(members())); err == nil && ready < want {
			return fmt.Errorf("%d of etcd's %d voters are ready", ready, want)
		}
		return err
	})
}

// EtcdLeader waits until a running node leads a stretched demo's embedded etcd
// with a majority behind it, and returns that node.
func (d *Demo) EtcdLeader(ctx context.Context) (leader *Node, err error) {
	if len(d.metaNodes()) == 0 {
		return nil, errors.New("only a stretched demo with an embedded etcd has one leader among its nodes")
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err = poll(ctx, func() error {
		voters, err := askVoters(ctx, d.metaNodes())
		followers := map[uint64]int{}
		for _, standing := range voters {
			followers[standing.Leader]++
		}
		for n, standing := range voters {
			if standing.Leader == standing.ID && followers[standing.ID] > len(voters)/2 {
				leader = n
				return nil
			}
		}
		return errors.Join(errors.New("etcd has no leader"), err)
	})
	return leader, err
}

// SetEtcdLeader moves the leadership of the embedded etcd to a node, or to the
// first of a region.
func (d *Demo) SetEtcdLeader(ctx context.Context, target string) error {
	nodes, err := d.find(target)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	voters, err := askVoters(ctx, d.metaNodes())
	successor, ok := voters[nodes[0]]
	if !ok {
		return errors.Join(fmt.Errorf("node %s is not a running voter of etcd", nodes[0].Name), err)
	}
	return poll(ctx, func() error {
		leader, err := d.EtcdLeader(ctx)
		if err != nil || leader == nodes[0] {
			return err
		}
		url, config, err := leader.etcdContact()
		if err != nil {
			return err
		}
		moving, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		return errors.Join(fmt.Errorf("node %s still leads etcd", leader.Name), meta.MoveLeader(moving, url, config, successor.ID))
	})
}
