package failover

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// The questions between clusters.
const (
	opAcks      = "failover.acks/1"
	opAgree     = "failover.agree/1"
	opMarks     = "failover.marks/1"
	opDrain     = "failover.drain/1"
	opTranslate = "failover.translate/1"
	opLocate    = "failover.locate/1"
	opOrder     = "failover.order/1"
)

const (
	// reviewPause lets changes of configuration gather.
	reviewPause = 100 * time.Millisecond
	// maxRounds bounds the topics that translate at one time, and maxInFlight those
	// that wait for an answer from one cluster.
	maxRounds   = 64
	maxInFlight = 512
)

// Options are the parts of a broker that a Service uses.
type Options struct {
	Meta    *meta.Store
	Catalog *catalog.Catalog
	Broker  *topic.Broker
	Logger  *slog.Logger
}

// Service is one node's part in failover.
type Service struct {
	o       Options
	cluster string
	// links is set when started is closed.
	links      *link.Manager
	started    chan struct{}
	numberings *meta.CachedTable[numbered]
	reachMu    sync.Mutex
	reach      Reach

	ctx    context.Context
	cancel context.CancelFunc
	stops  []func()
	rounds *semaphore.Weighted
	// followers has a *follower for each loaded *topic.Topic that has had routes, and
	// inFlight a *semaphore.Weighted for each cluster.
	followers, inFlight sync.Map
	// ownRoutes says that some topic has had routes of its own.
	ownRoutes atomic.Bool

	mu sync.Mutex
	// changed and changedTopics await a review.
	changed       map[names.Namespace]bool
	changedTopics []names.Topic
	handovers     map[names.Namespace]*driver
}

// Open returns a Service, which knows only of message ids until it is started. The
// context bounds only the opening.
func Open(ctx context.Context, o Options) (*Service, error) {
	numberings, err := meta.NewCachedTable[numbered](ctx, o.Meta, numberingsTable)
	if err != nil {
		return nil, fmt.Errorf("load the topics' numberings: %w", err)
	}
	s := &Service{
		o: o, cluster: o.Catalog.Cluster(), numberings: numberings, rounds: semaphore.NewWeighted(maxRounds),
		handovers: map[names.Namespace]*driver{}, started: make(chan struct{}),
	}
	s.followReach()
	return s, nil
}

// Start follows the broker's topics, and answers other clusters.
func (s *Service) Start(links *link.Manager) {
	s.links = links
	close(s.started)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	answerAtOwner(s, opAcks, (*follower).receive)
	answerAtOwner(s, opAgree, (*follower).agree)
	answerAtOwner(s, opMarks, (*follower).marks)
	answerAtOwner(s, opDrain, (*follower).drain)
	answerAtOwner(s, opTranslate, (*follower).translate)
	answerAtOwner(s, opLocate, (*follower).locate)
	link.Answer(links, opOrder, s.obey)
	s.stops = []func(){
		s.o.Broker.Watch(topic.Observer{Grew: s.grew, Closed: func(*topic.Topic) {}}),
		s.o.Catalog.WatchNamespaces(s.reviewSoon),
		s.o.Catalog.WatchTopics(s.topicChanged),
		s.numberings.Watch(func(key string, _, _ meta.Item[numbered]) { s.reviewSoon(names.TopicAt(key).Namespace()) }),
		links.WatchSessions(func(cluster string) { go s.reconnected(cluster) }),
	}
	for _, ns := range s.o.Catalog.Namespaces("") {
		s.reviewSoon(ns)
	}
}

// Close stops the work. The next owner of each topic sends what was not sent.
func (s *Service) Close() {
	for _, stop := range s.stops {
		stop()
	}
	s.cancel()
}

// answerAtOwner has a topic's follower answer a question.
func answerAtOwner[Q, R any](s *Service, op string, handle func(*follower, context.Context, string, Q) (R, error)) {
	link.Answer(s.links, op, func(ctx context.Context, from string, subject link.Subject, q Q) (reply R, err error) {
		if subject.Topic == "" {
			return reply, fmt.Errorf("%s names no topic", op)
		}
		if from != s.cluster && !slices.Contains(s.peersOf(subject.Topic), from) {
			return reply, fmt.Errorf("cluster %s has no route of %s to or from %s", s.cluster, subject.Topic, from)
		}
		t, err := s.o.Broker.Open(ctx, subject.Topic, false)
		if err != nil {
			return reply, err
		}
		return handle(s.follow(t), ctx, from, q)
	})
}

// routesOf gives no routes for what does not exist, or is never copied.
func (s *Service) routesOf(name names.Topic) catalog.Policies {
	policies, err := s.o.Catalog.RoutesOf(name)
	if err != nil || !name.Persistent() {
		return catalog.Policies{}
	}
	return policies
}

// peersOf lists the clusters that a topic is copied to or from.
func (s *Service) peersOf(name names.Topic) (peers []string) {
	for _, r := range s.routesOf(name).Routes {
		if r.From == s.cluster {
			peers = append(peers, r.To)
		} else if r.To == s.cluster {
			peers = append(peers, r.From)
		}
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}

// grew is on the path of every publish.
func (s *Service) grew(t *topic.Topic) {
	if f, ok := s.followers.Load(t); !ok {
		if t.Linked() && len(s.routesOf(t.Name()).Routes) > 0 {
			s.follow(t)
		}
	} else if f := f.(*follower); f.expectant.Load() {
		f.poke()
	}
}

func (s *Service) follow(t *topic.Topic) *follower {
	known, ok := s.followers.Load(t)
	if !ok {
		if known, ok = s.followers.LoadOrStore(t, &follower{s: s, t: t, translator: translator{source: t}}); !ok {
			context.AfterFunc(t.Context(), func() { s.followers.Delete(t) })
			known.(*follower).reconfigure()
		}
	}
	return known.(*follower)
}

func (s *Service) reviewSoon(ns names.Namespace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armReview()
	s.changed[ns] = true
}

func (s *Service) topicChanged(name names.Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armReview()
	s.changedTopics = append(s.changedTopics, name)
}

func (s *Service) armReview() {
	if s.changed == nil {
		s.changed = map[names.Namespace]bool{}
		time.AfterFunc(reviewPause, s.review)
	}
}

// noteOwnRoutes reports whether the topic, or any before it, has routes of its own.
func (s *Service) noteOwnRoutes(name names.Topic) bool {
	if s.o.Catalog.TopicConfig(name).Policy.Replication != nil {
		s.ownRoutes.Store(true)
	}
	return s.ownRoutes.Load()
}

// review follows changes of routes, primaries and numberings.
func (s *Service) review() {
	s.mu.Lock()
	changed, topics := s.changed, s.changedTopics
	s.changed, s.changedTopics = nil, nil
	s.mu.Unlock()
	for _, name := range topics {
		if s.noteOwnRoutes(name) {
			changed[name.Namespace()] = true
		}
	}
	if s.ctx.Err() != nil || len(changed) == 0 {
		return
	}
	for ns := range changed {
		if p, err := s.o.Catalog.Policies(ns); err != nil {
			s.forgetNumberings(ns)
		} else if h := p.HandoverIn(s.cluster); h != nil {
			s.driverOf(ns, *h)
		}
	}
	for _, t := range s.o.Broker.Loaded() {
		if !changed[t.Name().Namespace()] {
			continue
		} else if f, ok := s.followers.Load(t); ok {
			f.(*follower).reconfigureIfChanged()
		} else {
			s.grew(t)
		}
	}
}

// reconnected sends everything anew to a cluster, which may have lost it.
func (s *Service) reconnected(cluster string) {
	for _, f := range s.followers.Range {
		for _, o := range f.(*follower).outboxes() {
			// The others may be reached through it.
			o.retry(o.cluster == cluster)
		}
	}
}

func (s *Service) window(cluster string) *semaphore.Weighted {
	window, _ := s.inFlight.LoadOrStore(cluster, semaphore.NewWeighted(maxInFlight))
	return window.(*semaphore.Weighted)
}
