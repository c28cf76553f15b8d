package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// This file is how a node learns that its cluster was restored. It asks the members that
// it remembers before it starts etcd, and later those that it cannot reach: a node of
// another generation refuses everything else.

const (
	// generationService takes a notice and answers with one, as JSON.
	generationService = "generation/1"
	// askTimeout is how long an answer may take. A start waits only startPatience for one.
	askTimeout    = 10 * time.Second
	startPatience = 4 * time.Second
	askEvery      = time.Second
	// rosterEvery is how often a roster that has not changed is saved with a later serial.
	rosterEvery = time.Minute
)

// errAgain ends a start that is to be made afresh.
var errAgain = errors.New("the node starts again")

// notice is what a node says of its metadata.
type notice struct {
	Generation uint64   `json:"generation"`
	Etcd       []string `json:"etcd,omitempty"`
	Voters     []string `json:"voters,omitempty"`
	// Serving says that the metadata answers, and is not being restored.
	Serving bool `json:"serving,omitempty"`
}

// Restored is closed when the node has learnt that its cluster was restored. It must
// then be closed and started again, and so rejoins with its store.
func (n *Node) Restored() <-chan struct{} { return n.superseded.Done() }

// watchGeneration returns errAgain if a member already knows of a later generation.
func (n *Node) watchGeneration(ctx context.Context) error {
	n.onClose(n.adoptGeneration)
	n.onStop(n.transport.Register(generationService, transport.Service{
		Access: transport.Anyone,
		Accept: transport.Calls(func(_ context.Context, from *transport.Session, request []byte) ([]byte, error) {
			var theirs notice
			if from.Peer().Authority != n.authority.Fingerprint() || json.Unmarshal(request, &theirs) != nil {
				return nil, &transport.Error{Code: transport.CodeDenied, Text: "only this cluster's nodes may ask"}
			}
			n.hear(theirs)
			return json.Marshal(n.notice())
		}),
	}))
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	if n.askMembers(ctx); n.superseded.Err() != nil {
		return errAgain
	}
	n.background(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(askEvery):
				n.askMembers(ctx)
			}
		}
	})
	return nil
}

func (n *Node) notice() notice {
	n.dirMu.Lock()
	defer n.dirMu.Unlock()
	own := notice{Generation: n.dir.Generation, Etcd: n.dir.Etcd, Voters: slices.Clone(n.dir.Voters), Serving: n.serving.Load() && n.meta.Available()}
	if n.dir.has(netmap.Meta) {
		own.Voters = append(own.Voters, membership.PeerURL(n.self.PeerAddress))
	}
	return own
}

func (n *Node) hear(theirs notice) {
	if theirs.Generation > n.certificate.Generation() && n.successor.CompareAndSwap(nil, &theirs) {
		n.logger.Warn("the cluster's metadata was restored; this node drops what it knew, keeps its store, and rejoins")
		n.supersede()
	}
}

func (n *Node) askMembers(ctx context.Context) {
	n.dirMu.Lock()
	members := slices.DeleteFunc(slices.Clone(n.dir.Roster.Members), func(m netmap.Member) bool { return m.Name == n.dir.Name })
	n.dirMu.Unlock()
	if v := n.view.Load(); v != nil {
		members = slices.DeleteFunc(members, func(m netmap.Member) bool { return v.Node(m.Name) != nil && v.Node(m.Name).Reachable })
	}
	exchangeNotices(ctx, n.transport, members, n.notice(), func(_ string, theirs notice) { n.hear(theirs) })
}

// exchangeNotices tells heard of each member's answer as it comes, one at a time.
func exchangeNotices(ctx context.Context, endpoint *transport.Endpoint, members []netmap.Member, own notice, heard func(name string, theirs notice)) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, _ := json.Marshal(own) // It holds only strings and numbers.
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, m := range members {
		asking.Go(func() {
			session, err := endpoint.Dial(ctx, m.PeerAddress, transport.DialOptions{Node: m.Name})
			if err != nil {
				return
			}
			defer session.Close(transport.ErrClosed)
			var theirs notice
			if answer, err := session.Call(ctx, generationService, transport.Control, request); err == nil && json.Unmarshal(answer, &theirs) == nil {
				mu.Lock()
				defer mu.Unlock()
				heard(m.Name, theirs)
			}
		})
	}
	asking.Wait()
}

// adoptGeneration runs when all that used the old generation's metadata has stopped.
func (n *Node) adoptGeneration() error {
	next := n.successor.Load()
	if next == nil {
		return nil
	}
	return n.editDir(func(d *dataDir) {
		d.Generation, d.Etcd, d.Voters = next.Generation, next.Etcd, n.otherVoters(next.Voters)
		d.Founder, d.EtcdJoin, d.Rejoining = false, nil, d.Registered
	})
}

// editDir changes and saves the identity, once other nodes may be asking for it.
func (n *Node) editDir(edit func(*dataDir)) error {
	n.dirMu.Lock()
	defer n.dirMu.Unlock()
	edit(n.dir)
	return n.dir.save()
}

// rejoin makes sure that a restored cluster has a place for the node, before it asks for one in etcd.
func (n *Node) rejoin(ctx context.Context, options meta.Options) error {
	store, err := meta.Connect(ctx, options)
	if err != nil {
		return err
	}
	err = backup.Readmit(ctx, store, n.dir.Name, n.dir.Instance, n.dir.Roster)
	if errors.Is(err, backup.ErrNotReadmitted) {
		err = fmt.Errorf("%w, and its store is untouched: %w", err, ErrRemoved)
	}
	return errors.Join(err, store.Close())
}

// noteRoster saves the members, the buckets' places and the reach of message ids if they have changed.
func (n *Node) noteRoster() {
	n.dirMu.Lock()
	defer n.dirMu.Unlock()
	roster := backup.Roster{Serial: n.dir.Roster.Serial, Places: n.places(), IDs: n.dir.Roster.IDs}
	if ids := n.ids.Load(); ids != nil {
		roster.IDs = roster.IDs.With(ids.Reach())
	}
	for _, item := range n.members.List("") {
		roster.Members = append(roster.Members, item.Value)
	}
	// A cache that is cut off may be behind the serial.
	later := n.meta.Serial() > roster.Serial && n.meta.Available() && (n.stopping.Load() || time.Since(n.rosterSaved) > rosterEvery)
	if reflect.DeepEqual(roster, n.dir.Roster) && !later {
		return
	}
	roster.Serial = max(roster.Serial, n.meta.Serial())
	n.dir.Roster, n.rosterSaved = roster, time.Now()
	if err := n.dir.save(); err != nil {
		n.logger.Warn("could not note the cluster's members", "error", err)
	}
}

// keepRoster notes the roster until the node closes.
func (n *Node) keepRoster() {
	n.nodes.Subscribe(func(v *netmap.View) { n.view.Store(v) })
	n.onStop(n.noteRoster)
	n.background(func(ctx context.Context) {
		changed := make(chan struct{}, 1)
		defer n.members.Watch(func(string, meta.Item[netmap.Member], meta.Item[netmap.Member]) {
			alarm.Wake(changed)
		})()
		for n.noteRoster(); ; n.noteRoster() {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			case <-time.After(askEvery):
			}
		}
	})
}
