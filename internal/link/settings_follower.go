package link

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// One question carries news of this many topics, and about this many bytes.
	maxNewsTopics = 128
	maxNewsBytes  = 256 << 10
	// The pause after a failure doubles from firstRetell to lastRetell.
	firstRetell = 25 * time.Millisecond
	lastRetell  = 10 * time.Second
)

// follower tells neighbours of what changes in the catalog and among the schemas, and
// of everything when a session starts. It has a goroutine for a cluster only while
// there is something to tell, and keeps nothing for one that cannot be reached.
type follower struct {
	m       *Manager
	ctx     context.Context
	cancel  context.CancelFunc
	stops   []func()
	workers sync.WaitGroup

	mu      sync.Mutex
	outbox  map[string]*outbox
	stopped bool
}

// outbox is what one cluster has yet to be told. follower.mu guards all but told.
type outbox struct {
	pending map[names.Namespace]*pending
	wake    chan struct{}
	running bool
	// told has the routes under which all of a namespace's topics were last listed.
	told map[names.Namespace]catalog.Version
}

// pending is a namespace whose settings are to be told, with all or some of its topics.
type pending struct {
	all bool
	// topics are true if they are only an echo.
	topics map[names.Topic]bool
}

func newFollower(m *Manager) *follower {
	f := &follower{m: m, outbox: map[string]*outbox{}}
	f.ctx, f.cancel = context.WithCancel(m.ctx)
	Answer(m, pushOp, m.takeNews)
	Answer(m, pullOp, m.tellNews)
	Answer(m, schemaOp, m.tellSchema)
	Answer(m, unknownOp, m.tellUnknown)
	c, linked := m.o.Catalog, make(chan struct{}, 1)
	f.stops = []func(){
		c.WatchNamespaces(func(ns names.Namespace) { f.noteAll(ns, func(*pending) {}) }),
		c.WatchTopics(f.topicChanged), c.WatchErasures(f.topicChanged), m.o.Schemas.Watch(f.topicChanged),
		m.WatchSessions(f.sessionUp),
		m.links.Watch(func(string, meta.Item[record], meta.Item[record]) { alarm.Wake(linked) }),
		c.WatchPolicies(func() { alarm.Wake(linked) }),
	}
	f.workers.Go(func() { f.extendRules(linked) })
	return f
}

func (f *follower) close() {
	for _, stop := range f.stops {
		stop()
	}
	f.mu.Lock()
	f.stopped = true
	f.mu.Unlock()
	f.cancel()
	f.workers.Wait()
}

// extendRules keeps routes with globs up with the links.
func (f *follower) extendRules(changed chan struct{}) {
	c := f.m.o.Catalog
	for failed := map[names.Namespace]bool{}; ; {
		var retry <-chan time.Time
		before := failed
		failed = map[names.Namespace]bool{}
		for _, ns := range c.Namespaces("") {
			if c.NamespaceConfig(ns).Rule == nil {
				continue
			}
			if err := c.ExtendRule(f.ctx, ns, f.m.Granted(ns)); err != nil && f.ctx.Err() == nil {
				if failed[ns], retry = true, time.After(lastRetell); !before[ns] {
					f.m.o.Logger.Warn("a newly linked cluster matches a namespace's routes, but cannot join them", "namespace", ns, "error", err)
				}
			}
		}
		select {
		case <-changed:
		case <-retry:
		case <-f.ctx.Done():
			return
		}
	}
}

func (f *follower) topicChanged(name names.Topic) {
	if _, index := name.SplitPartition(); index < 0 && name.Persistent() && !name.IsCoordinator() {
		f.noteAll(name.Namespace(), func(p *pending) { p.topics[name] = false })
	}
}

func (f *follower) echo(cluster string, name names.Topic) {
	f.note(cluster, name.Namespace(), func(p *pending) { p.add(name, true) })
}

func (p *pending) add(name names.Topic, echo bool) {
	was, known := p.topics[name]
	p.topics[name] = echo && (was || !known)
}

func (f *follower) sessionUp(cluster string) {
	link, _ := f.m.links.Get(cluster)
	for _, ns := range link.Value.Namespaces {
		f.note(cluster, ns, func(p *pending) { p.all = true })
	}
}

func (f *follower) noteAll(ns names.Namespace, edit func(*pending)) {
	for _, cluster := range f.m.Granted(ns) {
		f.note(cluster, ns, edit)
	}
}

func (f *follower) note(cluster string, ns names.Namespace, edit func(*pending)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped || !f.m.broker {
		return
	}
	o := f.outbox[cluster]
	if o == nil {
		o = &outbox{pending: map[names.Namespace]*pending{}, wake: make(chan struct{}, 1), told: map[names.Namespace]catalog.Version{}}
		f.outbox[cluster] = o
	}
	edit(o.of(ns))
	if alarm.Wake(o.wake); !o.running {
		o.running = true
		f.workers.Go(func() { f.drain(cluster, o) })
	}
}

func (o *outbox) of(ns names.Namespace) *pending {
	if o.pending[ns] == nil {
		o.pending[ns] = &pending{topics: map[names.Topic]bool{}}
	}
	return o.pending[ns]
}

// drain tells a cluster all that is pending.
func (f *follower) drain(cluster string, o *outbox) {
	for delay := firstRetell; ; {
		f.mu.Lock()
		batch := o.pending
		o.pending, o.running = map[names.Namespace]*pending{}, len(batch) > 0 && f.ctx.Err() == nil
		done := !o.running
		f.mu.Unlock()
		if done {
			return
		}
		maps.DeleteFunc(batch, func(ns names.Namespace, p *pending) bool {
			err := f.tell(cluster, o, ns, p)
			if err != nil && delay >= lastRetell/2 && delay < lastRetell {
				f.m.o.Logger.Warn("a namespace's settings do not reach a linked cluster", "link", cluster, "namespace", ns, "error", err)
			}
			// The next session starts with everything.
			return err == nil || errors.Is(err, ErrNoPath) || !slices.Contains(f.m.Granted(ns), cluster)
		})
		if len(batch) == 0 {
			delay = firstRetell
			continue
		}
		select {
		case <-time.After(delay):
		case <-o.wake:
		case <-f.ctx.Done():
		}
		delay = min(2*delay, lastRetell)
		f.mu.Lock()
		for ns, p := range batch {
			again := o.of(ns)
			for name, echo := range p.topics {
				again.add(name, echo)
			}
		}
		f.mu.Unlock()
	}
}

// tell sends one namespace's news. After an error, p has the topics that are left.
func (f *follower) tell(cluster string, o *outbox, ns names.Namespace, p *pending) error {
	m, c := f.m, f.m.o.Catalog
	if version := m.policies(ns).RoutesVersion; p.all || o.told[ns] != version {
		for _, name := range slices.Concat(c.WholeTopics(ns), c.Erased(ns)) {
			p.topics[name] = false
		}
		o.told[ns] = version
	}
	n := m.namespaceNews(cluster, ns)
	size := 0
	send := func() error {
		if len(n.Settings)+len(n.Topics) == 0 {
			return nil
		} else if _, err := Ask[struct{}](f.ctx, m, cluster, OfNamespace(ns), pushOp, n); err != nil {
			return err
		}
		for _, state := range n.Topics {
			delete(p.topics, state.Topic)
		}
		n.Settings, n.Topics, size = nil, nil, 0
		return nil
	}
	for name, echo := range p.topics {
		state, matters := m.stateOf(cluster, name)
		if state.Echo = echo; !matters {
			delete(p.topics, name)
			continue
		}
		if n.Topics, size = append(n.Topics, state), size+state.size(); len(n.Topics) == maxNewsTopics || size > maxNewsBytes {
			if err := send(); err != nil {
				return err
			}
		}
	}
	return send()
}

// size is about what the state takes as JSON.
func (s topicState) size() int {
	const overhead = 100
	size := len(s.Topic) + overhead*(2+len(s.Schemas)+len(s.Settings)+len(s.Erasure.Clusters))
	for _, setting := range s.Settings {
		size += len(setting.Value)
	}
	return size
}
