package proof

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// cutEvery is the pause between an account's rounds while nobody waits. It is
	// longer if that keeps all accounts together to one round in roundSpacing.
	cutEvery     = 5 * time.Second
	roundSpacing = 20 * time.Millisecond
	// hurriedPause is the shortest pause while somebody waits.
	hurriedPause = 100 * time.Millisecond
	// freshWait is how long a question waits for a round that began after it.
	freshWait = 2 * time.Second
)

// Watermarks says how complete a namespace is at one destination.
type Watermarks struct {
	Namespace names.Namespace `json:"namespace"`
	Cluster   string          `json:"cluster"`
	// Time is the earliest of the origins', and nil if any is unknown.
	Time *time.Time `json:"time"`
	// GapEntries counts the entries that Time passes over, and that will not come.
	GapEntries uint64 `json:"gap_entries"`
	// Reached is set in the answer to a wait, and says whether Time got there.
	Reached *bool       `json:"reached,omitempty"`
	Origins []Watermark `json:"origins"`
}

// Watermark says that every entry that Origin took before Time can be read here,
// except those in the gaps.
type Watermark struct {
	Origin string `json:"origin"`
	// Time is nil if that is not known of any time.
	Time *time.Time `json:"time"`
	// Reason says why it is unknown or cannot advance.
	Reason string `json:"reason,omitempty"`
	// TopicsBehind counts the topics that are known to lack entries. Slowest is the
	// one that holds Time back.
	TopicsBehind int         `json:"topics_behind"`
	Slowest      names.Topic `json:"slowest,omitempty"`
	// GapEntries counts the entries of all gaps, of which Gaps lists up to 1,000.
	GapEntries uint64  `json:"gap_entries"`
	Gaps       []Range `json:"gaps"`
	// BeforeStart counts the entries that the route leaves out by starting late.
	BeforeStart uint64 `json:"before_start_entries"`
}

// WatermarkQuery asks for the watermarks of a namespace.
type WatermarkQuery struct {
	Namespace names.Namespace `json:"namespace"`
	// Origins are those to report on; empty for all.
	Origins []string `json:"origins,omitempty"`
	// Wait, if set, is a time to wait for, for at most Timeout.
	Wait    time.Time     `json:"wait,omitzero"`
	Timeout time.Duration `json:"timeout,omitempty"`
}

// keeper has the accounts of the cluster, on one of its brokers.
type keeper struct {
	mu       sync.Mutex
	accounts map[names.Namespace]map[string]*keptAccount
	count    int
}

// keptAccount is an account and its goroutine.
type keptAccount struct {
	ns     names.Namespace
	origin string
	stop   context.CancelFunc
	hurry  chan struct{}

	mu sync.Mutex
	account
	// failure is that of the last round, which began at begun. ended is closed when
	// the next one ends.
	failure error
	begun   time.Time
	ended   chan struct{}
}

// Watermarks reports on a namespace at this cluster.
func (s *Service) Watermarks(ctx context.Context, q WatermarkQuery) (Watermarks, error) {
	if _, err := s.originsFor(q); err != nil {
		return Watermarks{}, err
	}
	keeper := s.keeperName()
	if keeper == "" {
		return Watermarks{}, ErrNoBroker
	}
	found, err := callNode(ctx, s, keeper, watermarkService, s.awaitWatermarks, q)
	if err != nil {
		return found, fmt.Errorf("%w for the watermarks: %s: %w", ErrNoBroker, keeper, err)
	}
	return found, nil
}

// keeperName picks the keeper. It does no harm if nodes disagree for a while.
func (s *Service) keeperName() string {
	for _, n := range s.brokers() {
		if !n.Leaving {
			return n.Name
		}
	}
	return ""
}

// origins lists the clusters whose entries in a namespace are routed here.
func (s *Service) origins(ns names.Namespace) (origins []string, _ error) {
	routes, err := s.allRoutes(ns)
	for _, r := range routes {
		if r.To == s.cluster {
			origins = append(origins, r.From)
		}
	}
	slices.Sort(origins)
	return slices.Compact(origins), err
}

func (s *Service) originsFor(q WatermarkQuery) ([]string, error) {
	origins, err := s.origins(q.Namespace)
	if err != nil {
		return nil, err
	}
	for _, origin := range q.Origins {
		if !slices.Contains(origins, origin) {
			return nil, fmt.Errorf("%w: %s is not copied from %.80q to %s", ErrNotRouted, q.Namespace, origin, s.cluster)
		}
	}
	if len(origins) == 0 {
		return nil, fmt.Errorf("%w: %s is not copied to %s from any cluster; ask a destination", ErrNotRouted, q.Namespace, s.cluster)
	}
	return slices.DeleteFunc(origins, func(o string) bool { return len(q.Origins) > 0 && !slices.Contains(q.Origins, o) }), nil
}

// keepAccounts opens and closes accounts as the routes say.
func (s *Service) keepAccounts() {
	wanted := map[names.Namespace][]string{}
	if s.keeperName() == s.self() && len(s.o.Links.Clusters()) > 0 {
		for _, ns := range s.o.Catalog.Namespaces("") {
			wanted[ns], _ = s.origins(ns) // One that was just deleted has none.
		}
	}
	k := &s.keeper
	k.mu.Lock()
	for ns, accounts := range k.accounts {
		for origin, a := range accounts {
			if !slices.Contains(wanted[ns], origin) {
				a.stop()
				delete(accounts, origin)
				k.count--
			}
		}
		if len(accounts) == 0 {
			delete(k.accounts, ns)
		}
	}
	k.mu.Unlock()
	for ns, origins := range wanted {
		for _, origin := range origins {
			s.account(ns, origin)
		}
	}
}

// account returns an account, which it opens if need be.
func (s *Service) account(ns names.Namespace, origin string) *keptAccount {
	k := &s.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if a := k.accounts[ns][origin]; a != nil {
		return a
	}
	if k.accounts == nil {
		k.accounts = map[names.Namespace]map[string]*keptAccount{}
	}
	if k.accounts[ns] == nil {
		k.accounts[ns] = map[string]*keptAccount{}
	}
	ctx, stop := context.WithCancel(s.ctx)
	a := &keptAccount{
		ns: ns, origin: origin, stop: stop, hurry: make(chan struct{}, 1),
		failure: errors.New("the origin has not answered yet"), ended: make(chan struct{}),
	}
	k.accounts[ns][origin] = a
	if k.count++; ctx.Err() == nil {
		s.workers.Go(func() { s.keep(ctx, a) })
	}
	return a
}

// keep runs an account's rounds. They take at most a quarter of its time.
func (s *Service) keep(ctx context.Context, a *keptAccount) {
	defer func() { close(a.ended) }()
	for maxAge := time.Duration(0); ; {
		begun := time.Now()
		err := errors.Join(s.fetchCut(ctx, a, maxAge), s.settle(ctx, a))
		a.mu.Lock()
		close(a.ended)
		a.failure, a.begun, a.ended = err, begun, make(chan struct{})
		a.mu.Unlock()

		s.keeper.mu.Lock()
		period := max(cutEvery, time.Duration(s.keeper.count)*roundSpacing)
		s.keeper.mu.Unlock()
		due := time.After(period)
		if !alarm.Sleep(ctx, min(max(hurriedPause, 3*time.Since(begun)), period)) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-a.hurry:
			maxAge = 0
		case <-due:
			maxAge = cutEvery / 2
		}
	}
}

func (s *Service) fetchCut(ctx context.Context, a *keptAccount, maxAge time.Duration) error {
	a.mu.Lock()
	q := cutQuestion{Book: a.book, Page: a.page, MaxAge: maxAge}
	a.mu.Unlock()
	asked := time.Now()
	c, err := link.Ask[cut](ctx, s.o.Links, a.origin, link.OfNamespace(a.ns), cutOp, q)
	if err != nil {
		return err
	}
	if policies, _ := s.o.Catalog.Policies(a.ns); !c.Routed && hasPair(policies.Routes, pair{a.origin, s.cluster}) {
		return fmt.Errorf("cluster %s does not have the route yet", a.origin)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.enter(c, asked)
	return nil
}

func (s *Service) settle(ctx context.Context, a *keptAccount) error {
	a.mu.Lock()
	a.review(s.logOf)
	lines, probes := a.unsettled()
	a.mu.Unlock()
	if len(lines) == 0 {
		return nil
	}
	found, err := s.surveyHere(ctx, a.ns, query{Probes: probes})
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settle(lines, found.Rows)
	if i := slices.IndexFunc(found.Rows, func(r row) bool { return r.Error != "" }); i >= 0 {
		return fmt.Errorf("%s does not answer here: %s", found.Rows[i].Topic, found.Rows[i].Error)
	}
	return nil
}

func (s *Service) logOf(name names.Topic) segment.LogID {
	definition, _ := s.o.Catalog.Cached(name)
	return definition.Log
}

// look returns an account's watermark, when its last round began, and what is
// closed when the next has ended.
func (s *Service) look(a *keptAccount) (Watermark, time.Time, <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.review(s.logOf)
	w := a.watermark(time.Now())
	if w.Origin = a.origin; a.failure != nil {
		w.Reason = a.failure.Error()
	} else if w.Time == nil {
		w.Reason = fmt.Sprintf("%s has not caught up yet", w.Slowest)
	}
	return w, a.begun, a.ended
}

// awaitWatermarks answers watermarkService. It first gives each account a moment
// for a new round, which may find that the origin has routed more.
func (s *Service) awaitWatermarks(ctx context.Context, q WatermarkQuery) (Watermarks, error) {
	arrived := time.Now()
	waiting, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	refreshing, cancel := context.WithTimeout(ctx, freshWait)
	defer cancel()
	_ = s.o.Meta.Sync(refreshing) // Without etcd, nothing is deleted either.
	for {
		// The routes may change meanwhile.
		origins, err := s.originsFor(q)
		if err != nil {
			return Watermarks{}, err
		}
		var all []Watermark
		var next, limit <-chan struct{}
		for _, origin := range origins {
			a := s.account(q.Namespace, origin)
			w, begun, ended := s.look(a)
			switch all = append(all, w); {
			case !begun.After(arrived) && refreshing.Err() == nil:
				next, limit = ended, refreshing.Done()
				a.hasten()
			case !q.Wait.IsZero() && !reached(w.Time, q.Wait) && waiting.Err() == nil:
				if next, limit = ended, waiting.Done(); time.Until(q.Wait) < cutEvery {
					a.hasten()
				}
			}
		}
		if next == nil {
			result := s.summarise(q.Namespace, all)
			if !q.Wait.IsZero() {
				result.Reached = new(reached(result.Time, q.Wait))
			}
			return result, nil
		}
		select {
		case <-next:
		case <-limit:
		}
	}
}

func reached(watermark *time.Time, wanted time.Time) bool {
	return watermark != nil && !watermark.Before(wanted)
}

func (a *keptAccount) hasten() {
	alarm.Wake(a.hurry)
}

func (s *Service) summarise(ns names.Namespace, origins []Watermark) Watermarks {
	all := Watermarks{Namespace: ns, Cluster: s.cluster, Origins: origins, Time: origins[0].Time}
	for _, w := range origins {
		all.GapEntries += w.GapEntries
		if w.Time == nil || all.Time != nil && w.Time.Before(*all.Time) {
			all.Time = w.Time
		}
	}
	return all
}

// KeptWatermarks returns those that this node keeps, as they are now.
func (s *Service) KeptWatermarks() []Watermarks {
	byNamespace := map[names.Namespace][]*keptAccount{}
	s.keeper.mu.Lock()
	for ns, accounts := range s.keeper.accounts {
		for _, a := range accounts {
			byNamespace[ns] = append(byNamespace[ns], a)
		}
	}
	s.keeper.mu.Unlock()
	var all []Watermarks
	for ns, accounts := range byNamespace {
		var origins []Watermark
		for _, a := range accounts {
			w, _, _ := s.look(a)
			origins = append(origins, w)
		}
		slices.SortFunc(origins, func(a, b Watermark) int { return cmp.Compare(a.Origin, b.Origin) })
		all = append(all, s.summarise(ns, origins))
	}
	return all
}
