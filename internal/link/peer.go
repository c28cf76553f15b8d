package link

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/feed"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// peer is this broker's side of the link with one cluster.
type peer struct {
	m         *Manager
	cluster   string
	authority pki.Fingerprint
	granted   []names.Namespace
	// namespaces has a fixed key for each granted namespace.
	namespaces map[names.Namespace]*namespace
	logger     *slog.Logger
	pump       *feed.Pump

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// arrived is raised for a new session, redial when the sessions or the addresses
	// have changed, news for a hello to send, and untold for routes to exchange.
	arrived, redial, news, untold chan struct{}
	// opening has an item for each stream that waits for its opening.
	opening chan struct{}
	// paused and limit are what this cluster has set.
	paused atomic.Bool
	limit  atomic.Int64

	sent, received traffic
	// storeWait is the time that receivers have spent handing runs to topics.
	storeWait atomic.Int64

	mu sync.Mutex
	// sessions has every session with the cluster, and live one for each of its brokers.
	// Streams are opened on those, and are accepted on all.
	sessions map[*transport.Session]*remote
	live     []*transport.Session
	// serial counts the hellos made, and wireBytes what ended sessions have sent.
	serial, wireBytes uint64
	// pausedBy is a cluster that has paused the link, if one has.
	pausedBy string
	// since is when there last came to be a session or none, and failure is why
	// there is none. tried is set once there has been one.
	since   time.Time
	failure error
	failed  time.Time
	tried   bool
	flows   map[names.Topic]*flow
	queues  [priorities]queue
	// unsaved has the sources whose holds have moved.
	unsaved []*source
}

// traffic counts entries and their bytes.
type traffic struct{ entries, bytes atomic.Uint64 }

func (t *traffic) add(entries []entry.Entry) {
	bytes := 0
	for i := range entries {
		bytes += len(entries[i].Data)
	}
	t.entries.Add(uint64(len(entries)))
	t.bytes.Add(uint64(bytes))
}

func newPeer(m *Manager, cluster string, link record) *peer {
	p := &peer{
		m: m, cluster: cluster, authority: link.Authority, granted: link.Namespaces,
		namespaces: map[names.Namespace]*namespace{},
		logger:     m.o.Logger.With("link", cluster), pump: feed.NewPump(),
		arrived: make(chan struct{}, 1), redial: make(chan struct{}, 1), news: make(chan struct{}, 1), untold: make(chan struct{}, 1),
		opening:  make(chan struct{}, maxOpening),
		sessions: map[*transport.Session]*remote{}, since: time.Now(), flows: map[names.Topic]*flow{},
	}
	for _, ns := range link.Namespaces {
		p.namespaces[ns] = &namespace{}
	}
	p.ctx, p.cancel = context.WithCancel(m.ctx)
	return p
}

// start begins the peer's work.
func (p *peer) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spawn(p.keepSessions)
	p.spawn(p.announce)
	p.spawn(p.keepRoutes)
}

// spawn runs a job that close waits for, unless the peer is closed. It needs p.mu.
func (p *peer) spawn(job func()) {
	if p.ctx.Err() == nil {
		p.workers.Go(job)
	}
}

// keepRoutes keeps the other cluster's routes current, over any one session.
func (p *peer) keepRoutes() {
	for p.ctx.Err() == nil {
		session := p.anySession()
		if session == nil {
			select {
			case <-p.arrived:
			case <-p.ctx.Done():
			}
			continue
		}
		p.shareRoutes(session)
		p.mu.Lock()
		for _, ns := range p.namespaces {
			ns.exchange = exchange{}
		}
		p.mu.Unlock()
	}
}

// follow applies what may change in a link's record while the peer lives.
func (p *peer) follow(link record) {
	p.limit.Store(link.Limit)
	if p.paused.Swap(link.Paused) != link.Paused {
		alarm.Wake(p.news)
	}
	alarm.Wake(p.redial)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.followPause()
}

// followPause ends or resumes the streams when either side's pause has changed. It
// needs p.mu.
func (p *peer) followPause() {
	by := ""
	for _, r := range p.sessions {
		if r.Paused {
			by = p.cluster
		}
	}
	if p.paused.Load() {
		by = p.m.cluster
	}
	if by == p.pausedBy {
		return
	}
	p.pausedBy = by
	for _, f := range p.flows {
		f.interrupt()
		p.schedule(f, f.priority())
	}
}

func (p *peer) close(reason error) {
	p.mu.Lock()
	p.cancel()
	for _, f := range p.flows {
		f.stopTimer()
	}
	sessions := p.sessions
	p.sessions, p.live = nil, nil
	p.mu.Unlock()
	for session := range sessions {
		session.Close(reason)
	}
	p.workers.Wait()
	p.pump.Close()
	p.saveHolds()
}
