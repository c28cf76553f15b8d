package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// Options configures a Service.
type Options struct {
	Broker    *topic.Broker
	Catalog   *catalog.Catalog
	Cluster   topic.Cluster
	Nodes     *netmap.Map
	Transport *transport.Endpoint
	Logger    *slog.Logger
}

// Service is one broker's part in transactions: it takes its clients' requests, runs
// the coordinators whose journals it owns, and ends transactions in its topics. A
// request waits out a change of owner for as long as its context allows.
type Service struct {
	options Options
	stop    func()

	begin    operation[beginning, entry.Txn]
	add      operation[addition, none]
	end      operation[ending, none]
	statuses operation[[]entry.Txn, []Status]
	report   operation[Selection, Report]
	join     operation[joining, none]
	conclude operation[decision, none]
	holdings operation[inquiry, Holdings]

	mu     sync.RWMutex
	hosted map[*topic.Topic]*coordinator
}

// Start serves other brokers, and takes up each coordinator that the broker loads.
func Start(o Options) *Service {
	s := &Service{options: o, hosted: map[*topic.Topic]*coordinator{}}
	s.join = atTopic(s, "txn-join/1", joinTopic)
	s.conclude = atTopic(s, "txn-conclude/1", endInTopic)
	s.holdings = atTopic(s, "txn-holdings/1", holdingsOf)
	s.begin = atCoordinator(s, "txn-begin/1", (*coordinator).begin)
	s.add = atCoordinator(s, "txn-add/1", (*coordinator).add)
	s.end = atCoordinator(s, "txn-end/1", (*coordinator).end)
	s.statuses = atCoordinator(s, "txn-statuses/1", (*coordinator).statuses)
	s.report = atCoordinator(s, "txn-report/1", (*coordinator).report)

	stopWatching := o.Broker.Watch(topic.Observer{Grew: func(t *topic.Topic) { s.host(t) }, Closed: func(*topic.Topic) {}})
	for _, t := range o.Broker.Loaded() {
		s.host(t)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var sweeping sync.WaitGroup
	sweeping.Go(func() { s.sweep(ctx) })
	s.stop = func() {
		stopWatching()
		cancel()
		sweeping.Wait()
	}
	return s
}

// Close stops the background work. Coordinators end with their topics.
func (s *Service) Close() { s.stop() }

// host returns the coordinator of a journal, which it starts if need be. For any
// other topic, and one that is closed, it returns nil.
func (s *Service) host(t *topic.Topic) *coordinator {
	if !t.IsJournal() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.hosted[t]
	// A journal that is not closed has never been forgotten, so none gets two.
	if c == nil && t.Context().Err() == nil {
		c = newCoordinator(s, t)
		s.hosted[t] = c
		go c.load()
		context.AfterFunc(t.Context(), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.hosted, t)
		})
	}
	return c
}

// Check returns ErrNoCoordinator unless the cluster has the coordinator.
func (s *Service) Check(ctx context.Context, coordinator uint64) error {
	c := s.options.Catalog
	count, err := c.Coordinators(ctx)
	if err == nil && coordinator >= uint64(count) {
		// They may have been added a moment ago, through another node.
		err = c.Refresh(ctx, names.Coordinators)
		count = c.KnownCoordinators()
	}
	if err == nil && coordinator >= uint64(count) {
		err = fmt.Errorf("%w: %d; the cluster has %d", ErrNoCoordinator, coordinator, count)
	}
	return err
}

// journalOf names the topic of a transaction's coordinator.
func (s *Service) journalOf(ctx context.Context, id entry.Txn) (names.Topic, error) {
	err := s.Check(ctx, uint64(CoordinatorOf(id)))
	if errors.Is(err, ErrNoCoordinator) {
		err = fmt.Errorf("%w: %v", ErrNotFound, id)
	}
	return names.Coordinators.Partition(CoordinatorOf(id)), err
}

// nearest picks the coordinator for a new transaction. In order of preference: one
// on this broker; one that was never used, which this broker takes; one in this
// region; one that has a broker; and the one that was asked for.
func (s *Service) nearest(ctx context.Context, asked int) names.Topic {
	if index, ok := s.firstHosted(); ok {
		return names.Coordinators.Partition(index)
	}
	o, view := &s.options, s.options.Nodes.View()
	// Each region takes only its share, so that there are some left for the others.
	regions := netmap.Regions(view.Nodes)
	mayTake := o.Cluster.Accepting() && o.Catalog.Logs().Available()
	const own, unused, inRegion, elsewhere, ownerless = 0, 1, 2, 3, 4
	best, bestRank := names.Coordinators.Partition(asked), ownerless
	for index := range o.Catalog.KnownCoordinators() {
		name, rank := names.Coordinators.Partition(index), ownerless
		definition, _ := o.Catalog.Cached(name)
		head, _ := o.Catalog.Logs().Head(definition.Log)
		switch owner, presence := o.Cluster.Broker(head.Owner); {
		case head.Owner == view.Self.Name:
			rank = own
		case head.Owner == "" && mayTake && index%len(regions) == slices.Index(regions, view.Self.Region):
			rank = unused
		case presence == topic.Present && owner.Region == view.Self.Region:
			rank = inRegion
		case presence == topic.Present:
			rank = elsewhere
		}
		if rank < bestRank {
			best, bestRank = name, rank
		}
	}
	if bestRank == unused {
		_, _ = o.Broker.Open(ctx, best, false) // If another broker was first, that one serves.
	}
	return best
}

func (s *Service) firstHosted() (index int, ok bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, c := range s.hosted {
		if !ok || c.index < index {
			index, ok = c.index, true
		}
	}
	return index, ok
}

// Begin opens a transaction that belongs to a role. asked is the coordinator that
// the client named, and a timeout of 0 means DefaultTimeout.
func (s *Service) Begin(ctx context.Context, asked uint64, role string, timeout time.Duration) (entry.Txn, error) {
	if timeout < 0 || timeout > MaxTimeout {
		return entry.Txn{}, fmt.Errorf("%w: its timeout may be at most %v", ErrInvalid, MaxTimeout)
	} else if err := s.Check(ctx, asked); err != nil {
		return entry.Txn{}, err
	}
	// An attempt whose answer is lost leaves an empty transaction to time out.
	return persist(ctx, func() (entry.Txn, error) {
		return s.begin.try(ctx, s.nearest(ctx, int(asked)), beginning{asked, role, cmp.Or(timeout, DefaultTimeout)})
	})
}

// Add lets a transaction publish to topics and ack on subscriptions. Of each
// participant it reads Name and Subscription.
func (s *Service) Add(ctx context.Context, id entry.Txn, role string, participants []Participant) error {
	if len(participants) > usualLimits.participants {
		return fmt.Errorf("%w: %v may have %d partitions and subscriptions", ErrInvalid, id, usualLimits.participants)
	}
	journal, err := s.journalOf(ctx, id)
	participants = slices.Clone(participants)
	for i := 0; i < len(participants) && err == nil; i++ {
		participants[i].Log, _, err = s.logOf(ctx, participants[i])
	}
	if err == nil {
		_, err = s.add.ask(ctx, journal, addition{caller{Role: role}, id, participants})
	}
	return err
}

// logOf returns the topic that holds a participant's entries or acks, and which part
// of its subscriptions the participant's is among.
func (s *Service) logOf(ctx context.Context, p Participant) (names.Topic, shadow.Scope, error) {
	name, err := names.ParseTopic(p.Name)
	switch {
	case err != nil:
		return "", "", err
	case !name.Persistent():
		return "", "", fmt.Errorf("%w: %s is not persistent, so it cannot take part", ErrInvalid, name)
	case name.IsCoordinator():
		return "", "", catalog.ErrReserved
	}
	_, err = s.options.Catalog.Resolve(ctx, name, false)
	if is, ok := s.options.Catalog.ShadowTopic(name); ok && p.Subscription != "" {
		return is.Source, shadow.ScopeOf(is), nil
	} else if ok {
		return "", "", fmt.Errorf("%w: %s is a shadow topic, which is read-only", ErrInvalid, name)
	}
	return name, "", err
}

// End commits or aborts a transaction of a role. It returns once the decision is
// durable and, unless one of them is out of reach for long, the participants have
// it. It may be repeated.
func (s *Service) End(ctx context.Context, id entry.Txn, role string, commit bool) error {
	return s.endAs(ctx, ending{caller{Role: role}, decision{id, commit}})
}

// Abort is End for an operator, who may abort any role's transaction.
func (s *Service) Abort(ctx context.Context, id entry.Txn) error {
	return s.endAs(ctx, ending{caller{Operator: true}, decision{ID: id}})
}

func (s *Service) endAs(ctx context.Context, e ending) error {
	journal, err := s.journalOf(ctx, e.ID)
	if err == nil {
		_, err = s.end.ask(ctx, journal, e)
	}
	return err
}

// Status says how far a transaction has got.
func (s *Service) Status(ctx context.Context, id entry.Txn) (Status, error) {
	statuses, err := s.statusesOf(ctx, []entry.Txn{id})
	if err != nil {
		return Unknown, err
	}
	return statuses[0], nil
}

// statusesOf is Status for transactions of one coordinator.
func (s *Service) statusesOf(ctx context.Context, ids []entry.Txn) ([]Status, error) {
	journal, err := s.journalOf(ctx, ids[0])
	if errors.Is(err, ErrNotFound) {
		return make([]Status, len(ids)), nil
	} else if err != nil {
		return nil, err
	}
	return s.statuses.ask(ctx, journal, ids)
}
