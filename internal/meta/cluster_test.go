package meta

import (
	"context"
	"crypto/tls"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

type testCluster struct {
	t         *testing.T
	authority *pki.Authority
	cut       sync.Map
}

type testNode struct {
	name, dir string
	port      *port
	member    *Embedded
	store     *Store
}

func newTestCluster(t *testing.T) *testCluster {
	t.Parallel()
	authority, err := pki.NewAuthority("test")
	require.NoError(t, err)
	return &testCluster{t: t, authority: authority}
}

func (c *testCluster) node(name string) *testNode {
	return &testNode{name: name, dir: c.t.TempDir(), port: openPort(c.t, c.authority, name, &c.cut)}
}

func (c *testCluster) options(n *testNode, join *Join) EmbeddedOptions {
	require.NoError(c.t, n.port.identity.Save(n.dir))
	identity := filepath.Join(n.dir, pki.IdentityFile)
	o := EmbeddedOptions{
		Dir: filepath.Join(n.dir, "meta"), Name: n.name, Logger: testLogger(c.t), PeerURL: n.port.url, Join: join,
		CertFile: identity, KeyFile: identity, CAFile: filepath.Join(n.dir, pki.AuthorityFile),
	}
	o.RaftListener, o.APIListener = n.port.listen()
	return o
}

func (c *testCluster) start(n *testNode, join *Join) *testNode {
	n.member = startMember(c.t, c.options(n, join))
	n.store = connect(c.t, Options{Embedded: n.member})
	return n
}

func (c *testCluster) join(via *testNode, name string) *testNode {
	n := c.node(name)
	join, err := via.store.AddLearner(patiently(c.t), name, n.port.url)
	require.NoError(c.t, err)
	return c.start(n, &join)
}

// client connects like a node without the meta role.
func (c *testCluster) client(nodes ...*testNode) *Store {
	identity, err := c.authority.Issue("client", nil)
	require.NoError(c.t, err)
	o := Options{TLS: &tls.Config{Certificates: []tls.Certificate{identity.Certificate()}, RootCAs: identity.Roots()}}
	for _, n := range nodes {
		o.Endpoints = append(o.Endpoints, n.port.url)
	}
	return connect(c.t, o)
}

func (c *testCluster) awaitVoters(via *Store, names ...string) {
	eventually(c.t, func() bool {
		members, err := via.Members(patiently(c.t))
		var voters []string
		for _, m := range members {
			if !m.Learner {
				voters = append(voters, m.Name)
			}
		}
		return err == nil && slices.Equal(voters, names)
	})
}

// three returns three voters, the leader first.
func (c *testCluster) three() []*testNode {
	a := c.start(c.node("a"), nil)
	nodes := []*testNode{a, c.join(a, "b"), c.join(a, "c")}
	c.awaitVoters(a.store, "a", "b", "c")
	eventually(c.t, func() bool {
		if slices.ContainsFunc(nodes, func(n *testNode) bool { return len(n.store.routes.list()) < 3 }) {
			return false
		}
		i := slices.IndexFunc(nodes, (*testNode).leads)
		if i >= 0 {
			nodes[0], nodes[i] = nodes[i], nodes[0]
		}
		return i >= 0
	})
	return nodes
}

func (n *testNode) leads() bool { return n.member.server.Leader() == n.member.server.MemberID() }

func (n *testNode) stop(t *testing.T) {
	require.NoError(t, n.store.Close())
	require.NoError(t, n.member.Close())
}

func TestOneVoterGrowsToThree(t *testing.T) {
	c, ctx := newTestCluster(t), patiently(t)
	a := c.node("a")
	a.member = startMember(t, EmbeddedOptions{Dir: filepath.Join(a.dir, "meta"), Name: "a"})
	a.store = connect(t, Options{Embedded: a.member})
	increment(t, NewTable[int](a.store, "n"), "k")
	var entries errgroup.Group
	entries.SetLimit(50)
	for range 1300 { // so that joiners need a snapshot
		entries.Go(func() error {
			_, err := a.store.write(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{putOp("filler", nil)}}, 0)
			return err
		})
	}
	require.NoError(t, entries.Wait())
	b := c.node("b")
	_, err := a.store.AddLearner(ctx, "b", b.port.url)
	require.ErrorContains(t, err, "no peer address")
	a.stop(t)
	c.start(a, nil)

	join, err := a.store.AddLearner(ctx, "b", b.port.url)
	require.NoError(t, err)
	again, err := a.store.AddLearner(ctx, "b", b.port.url+"/")
	require.NoError(t, err)
	require.Equal(t, join, again)
	absent := c.node("absent")
	_, err = a.store.AddLearner(ctx, "b", absent.port.url)
	require.ErrorIs(t, err, ErrExists)
	_, err = a.store.AddLearner(ctx, "absent", absent.port.url)
	require.NoError(t, err)

	c.start(b, &join)
	onLearner := cached(t, b.store, "n")
	require.Equal(t, 2, increment(t, onLearner.Table, "k"))
	increment(t, NewTable[int](a.store, "n"), "k")
	awaitValue(t, onLearner, "k", 3)
	require.Equal(t, 4, increment(t, NewTable[int](c.client(b, a), "n"), "k"))

	time.Sleep(3 * tendInterval) // time for a wrong promotion
	c.awaitVoters(a.store, "a")
	b.stop(t)
	increment(t, NewTable[int](a.store, "n"), "k")
	c.start(b, nil)

	c.join(b, "c")
	c.awaitVoters(a.store, "a", "b", "c")
	require.NoError(t, b.store.RemoveMember(ctx, "absent"))
	require.ErrorIs(t, b.store.RemoveMember(ctx, "absent"), ErrNotFound)

	b.stop(t)
	join, err = a.store.AddLearner(ctx, "b", b.port.url)
	require.NoError(t, err)
	wiped := c.options(b, &join)
	wiped.Dir = t.TempDir()
	_, err = StartEmbedded(ctx, wiped)
	require.ErrorContains(t, err, "its data is gone")
	_, err = StartEmbedded(ctx, EmbeddedOptions{Dir: filepath.Join(b.dir, "meta"), Name: "b"})
	require.ErrorContains(t, err, "needs a peer address")
}

func TestJoinerAnswersNobodyBeforeItHasCaughtUp(t *testing.T) {
	c := newTestCluster(t)
	a, b := c.start(c.node("a"), nil), c.node("b")
	join, err := a.store.AddLearner(patiently(t), "b", b.port.url)
	require.NoError(t, err)
	c.cut.Store("a-b", true)
	defer c.cut.Clear()
	options, started := c.options(b, &join), make(chan outcome[*Embedded])
	go func() {
		e, err := StartEmbedded(patiently(t), options)
		started <- outcome[*Embedded]{value: e, err: err}
	}()
	config := c.client(a).routes.tls
	for range 5 {
		require.Nil(t, askStatus(t.Context(), []string{b.port.url}, config)[0])
	}
	c.cut.Clear()
	result := <-started
	require.NoError(t, result.err)
	require.NoError(t, result.value.Close())
}

func TestFrozenLeader(t *testing.T) {
	c := newTestCluster(t)
	nodes := c.three()
	leader := nodes[0]
	client := c.client(nodes...)
	onClient, onLeader, onFollower := cached(t, client, "n"), cached(t, leader.store, "n"), cached(t, nodes[1].store, "n")
	increment(t, onClient.Table, "k")
	awaitValue(t, onLeader, "k", 1)

	c.cut.Store(leader.name, true)
	defer c.cut.Clear()
	start := time.Now()
	stranded := make(chan error, 1)
	leader.store.CommitAsync([]Guard{onLeader.At("late", 0)}, []Op{onLeader.Put("late", 1)}, func(_ int64, err error) { stranded <- err })
	require.NoError(t, onFollower.Delete(patiently(t), "none"))
	t.Log("write with the leader frozen:", time.Since(start))
	increment(t, onFollower.Table, "k")
	awaitValue(t, onClient, "k", 2)
	t.Log("watch resumed:", time.Since(start))
	eventually(t, func() bool { return !leader.store.Available() })
	t.Log("minority knows:", time.Since(start))
	eventually(t, func() bool { return hasCondition(leader.store, "meta-unavailable") })
	awaitValue(t, onLeader, "k", 1)
	short, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := onLeader.Fetch(short, "k")
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	c.cut.Clear()
	start = time.Now()
	eventually(t, leader.store.Available)
	t.Log("available again:", time.Since(start))
	require.NoError(t, <-stranded)
	awaitValue(t, onLeader, "k", 2)
	eventually(t, func() bool {
		r, _ := leader.store.routes.preferred()
		return r.embedded != nil && len(leader.store.Conditions()) == 0
	})
}

func TestWatchLeavesLeaderlessMember(t *testing.T) {
	c := newTestCluster(t)
	nodes := c.three()
	defer c.cut.Clear()
	// The client still reaches the member it watches, but the others do not.
	watcher := cached(t, c.client(nodes[1], nodes[2]), "n")
	for _, n := range []*testNode{nodes[0], nodes[2]} {
		c.cut.Store(n.name+"-"+nodes[1].name, true)
	}
	increment(t, NewTable[int](nodes[0].store, "n"), "k")
	awaitValue(t, watcher, "k", 1)

	require.NoError(t, watcher.store.SetEndpoints([]string{nodes[0].port.url}))
	nodes[2].store.CommitAsync(nil, []Op{watcher.Put("k", 2)}, func(int64, error) {})
	awaitValue(t, watcher, "k", 2)
	require.ErrorContains(t, watcher.store.SetEndpoints([]string{"a.localhost"}), "not of the form")
	require.Equal(t, 3, increment(t, watcher.Table, "k"))
}

func TestIncrementsCountOnceWhileMembersFreeze(t *testing.T) {
	c, random := newTestCluster(t), seeded(t)
	nodes := c.three()
	stores := []*Store{nodes[0].store, nodes[1].store, nodes[2].store, c.client(nodes...)}
	running, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	counts, errs := make([]int, len(stores)), make([]error, len(stores))
	for i, s := range stores {
		writers.Go(func() {
			for ; errs[i] == nil && alarm.Sleep(running, 5*time.Millisecond); counts[i]++ {
				_, errs[i] = NewTable[int](s, "n").Update(patiently(t), "k", addOne)
			}
		})
	}
	for range 3 {
		c.cut.Store(nodes[random.IntN(3)].name, true)
		time.Sleep(time.Duration(200+random.IntN(1000)) * time.Millisecond)
		c.cut.Clear()
		time.Sleep(100 * time.Millisecond)
	}
	stop()
	writers.Wait()
	total := 0
	for i := range stores {
		require.NoError(t, errs[i])
		total += counts[i]
	}
	require.Equal(t, total+1, increment(t, NewTable[int](stores[0], "n"), "k"))
}

func TestRemoveLeader(t *testing.T) {
	c := newTestCluster(t)
	nodes := c.three()
	removed, table := nodes[0], cached(t, nodes[0].store, "n")

	nodes[2].stop(t)
	require.ErrorContains(t, removed.store.RemoveMember(patiently(t), removed.name), "would stop the cluster")
	nodes[2].port = openPort(t, c.authority, nodes[2].name, &c.cut) // it comes back at another address
	c.start(nodes[2], nil)
	eventually(t, func() bool {
		members, err := removed.store.Members(patiently(t))
		return err == nil && slices.ContainsFunc(members, func(m Member) bool { return m.PeerURL == nodes[2].port.url })
	})

	eventually(t, func() bool {
		_, others := removed.member.voters()
		return slices.Contains(others, nodes[2].port.url)
	})

	require.NoError(t, removed.store.RemoveMember(patiently(t), removed.name))
	eventually(t, func() bool { return removed.member.ctx.Err() != nil })
	increment(t, table.Table, "k")
	increment(t, NewTable[int](nodes[1].store, "n"), "k")
	awaitValue(t, table, "k", 2)

	require.NoError(t, removed.store.RemoveMember(patiently(t), nodes[1].name))
	require.ErrorContains(t, removed.store.RemoveMember(patiently(t), nodes[2].name), "only voter")
	require.Equal(t, 3, increment(t, table.Table, "k"))
}

func TestCloseHandsOverAndClusterRestarts(t *testing.T) {
	c := newTestCluster(t)
	nodes := c.three()
	increment(t, NewTable[int](nodes[0].store, "n"), "k")
	nodes[0].stop(t)
	require.NotEqual(t, nodes[0].member.server.MemberID(), nodes[0].member.server.Leader())
	nodes[1].stop(t)
	eventually(t, func() bool { return !nodes[2].store.Available() })
	nodes[2].stop(t)

	for _, n := range nodes[:2] { // the first must not wait for the second
		n.member = startMember(t, c.options(n, nil))
	}
	require.Equal(t, 2, increment(t, NewTable[int](connect(t, Options{Embedded: nodes[0].member}), "n"), "k"))
}

func TestTwoMembersSwapAddresses(t *testing.T) {
	c := newTestCluster(t)
	nodes := c.three()
	a, b := nodes[1], nodes[2]
	a.stop(t)
	b.stop(t)
	a.port, b.port = b.port, a.port
	for _, n := range []*testNode{a, b} {
		n.member = startMember(t, c.options(n, nil))
	}
	eventually(t, func() bool {
		members, err := nodes[0].store.Members(patiently(t))
		return err == nil && !slices.ContainsFunc(nodes, func(n *testNode) bool {
			return !slices.ContainsFunc(members, func(m Member) bool { return m.Name == n.name && m.PeerURL == n.port.url })
		})
	})
}

func TestPromotionsAimAtOddNumbers(t *testing.T) {
	for _, c := range [][3]int{{1, 0, 0}, {1, 1, 0}, {1, 2, 2}, {1, 3, 2}, {2, 0, 0}, {2, 1, 1}, {3, 1, 0}, {3, 2, 2}, {1, 9, 6}, {7, 2, 0}} {
		require.Equal(t, c[2], promotions(c[0], c[1]), "%d voters, %d ready", c[0], c[1])
	}
}
