package netmap

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap/machine"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// lookEvery is how often the view is made anew.
const lookEvery = 50 * time.Millisecond

// Options configures a Map.
type Options struct {
	// Self is this node, which must be in Members.
	Self      string
	Members   *meta.CachedTable[Member]
	Transport *transport.Endpoint
	// Report describes this node. It is called often, and must be cheap.
	Report func() Report
	// Full says whether this node's store is full. It is called for every View,
	// so that a publisher learns of it without delay.
	Full func() bool
	// Pulse tells this process's pauses from the network's delays.
	Pulse  *machine.Pulse
	Logger *slog.Logger
}

// OpenMembers loads the cluster's members.
func OpenMembers(ctx context.Context, store *meta.Store) (*meta.CachedTable[Member], error) {
	return meta.NewCachedTable[Member](ctx, store, MembersTable)
}

// MembersTable is the metadata's table of members, by name.
const MembersTable = "nodes"

// Map keeps this node's view of the cluster current.
type Map struct {
	options Options
	pool    *transport.Pool
	view    atomic.Pointer[View]
	// changed holds a token while subscribers have not heard of a change.
	changed chan struct{}

	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	mu          sync.Mutex
	peers       map[string]*peer
	lastLook    time.Time
	subscribers []func(*View)
	card        card
	surveys     map[string]*survey // by region
	peerTraffic float64
}

// peer is another member, and the goroutine that probes it.
type peer struct {
	*contact
	instance, address string
	stop              context.CancelFunc
	// answering ends when the node falls silent, and is replaced when it is back.
	answering context.Context
	silence   context.CancelCauseFunc
}

// track keeps answering in line with the node's state.
func (p *peer) track(silent bool) {
	if p.answering == nil || !silent && p.answering.Err() != nil {
		p.answering, p.silence = context.WithCancelCause(context.Background())
	}
	if silent {
		p.silence(ErrSilent)
	}
}

func (m *Map) drop(name string) {
	p := m.peers[name]
	p.stop()
	p.track(true)
	m.pool.Forget(name)
	delete(m.peers, name)
}

// New starts to probe and to answer probes, which makes this node present.
func New(o Options) *Map {
	m := &Map{options: o, pool: transport.NewPool(o.Transport), peers: map[string]*peer{}, surveys: map[string]*survey{}, changed: make(chan struct{}, 1)}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.lastLook = time.Now()
	m.look()
	m.options.Transport.Register(probeService, transport.Service{Accept: transport.Calls(m.answerProbe)})
	m.options.Transport.Register(trainService, transport.Service{Accept: sendTrain})
	m.work.Go(m.keepLooking)
	m.work.Go(m.keepSurveying)
	m.work.Go(m.notify)
	return m
}

// Close stops probing and ends the sessions that this node opened.
func (m *Map) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.pool.Close()
	m.work.Wait()
}

// View returns the current view.
func (m *Map) View() *View {
	if v := m.view.Load(); v.Self.Full == m.options.Full() {
		return v
	}
	return m.look()
}

// Refresh makes a view that includes the latest members and this node's latest
// report.
func (m *Map) Refresh() *View { return m.look() }

// Subscribe calls changed whenever a node comes, goes or changes state. Calls
// are made one at a time, and may skip views.
func (m *Map) Subscribe(changed func(*View)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscribers = append(m.subscribers, changed)
}

// Notify has the subscribers called soon. It does not block.
func (m *Map) Notify() {
	alarm.Wake(m.changed)
}

// AwaitFirstAnswers waits until every member has answered or fallen silent.
func (m *Map) AwaitFirstAnswers(ctx context.Context) {
	for ctx.Err() == nil && len(m.look().Where(func(n *Node) bool { return !n.Reachable && !n.Silent })) > 0 {
		time.Sleep(lookEvery / 5)
	}
}

func (m *Map) keepLooking() {
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
			m.look()
		}
	}
}

func (m *Map) notify() {
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.changed:
		}
		m.mu.Lock()
		subscribers := m.subscribers
		m.mu.Unlock()
		for _, changed := range subscribers {
			changed(m.view.Load())
		}
	}
}

func (m *Map) look() *View {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, old := time.Now(), m.view.Load()
	v := &View{Self: &Node{Report: m.options.Report(), Presence: Present, Reachable: true, LastHeard: now}}
	v.Self.Full = m.options.Full()
	if old != nil {
		v.Self.Member = old.Self.Member
	}
	for _, item := range m.options.Members.List("") {
		n := v.Self
		if item.Key != m.options.Self {
			p := m.peerFor(item.Value, now)
			if now.Sub(m.lastLook) > pausedAfter {
				p.paused(m.lastLook, now)
			}
			n = p.judge(item.Value, now)
			p.track(n.Silent)
		} else if old == nil || item.Value.Instance == old.Self.Instance {
			n.Member = item.Value
		} else {
			continue // Another node has taken this one's name.
		}
		v.Nodes, v.AnyFull = append(v.Nodes, n), v.AnyFull || n.Full
	}
	for name := range m.peers {
		if v.Node(name) == nil {
			m.drop(name)
		}
	}
	m.lastLook, v.Self.Bearings = now, m.bearings(v)
	m.view.Store(v)
	if old != nil && !sameShape(old, v) {
		m.logChanges(old, v)
		m.Notify()
	}
	return v
}

func (m *Map) peerFor(member Member, now time.Time) *peer {
	p := m.peers[member.Name]
	if p != nil && p.instance == member.Instance && p.address == member.PeerAddress {
		return p
	}
	if p != nil {
		m.drop(member.Name)
	}
	ctx, stop := context.WithCancel(m.ctx)
	p = &peer{contact: newContact(now), instance: member.Instance, address: member.PeerAddress, stop: stop}
	m.peers[member.Name] = p
	if ctx.Err() == nil {
		m.work.Go(func() { m.probe(ctx, member, p) })
	}
	return p
}

func (m *Map) logChanges(old, now *View) {
	for _, n := range now.Nodes {
		was := old.Node(n.Name)
		switch {
		case was == nil:
			m.options.Logger.Info("a node joined", "node", n.Name, "region", n.Region)
		case was.Presence != Absent && n.Presence == Absent:
			m.options.Logger.Debug("a node is down", "node", n.Name, "region", n.Region)
		case was.Presence == Absent && n.Presence != Absent:
			m.options.Logger.Debug("a node is back", "node", n.Name, "region", n.Region)
		}
	}
}
