package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// surveyTimeout bounds a cluster's survey, and readTimeout one broker's part of it.
	surveyTimeout = 20 * time.Second
	readTimeout   = 9 * time.Second
	// maxReads bounds the topics that one survey waits for on one broker.
	maxReads   = 256
	retryPause = 100 * time.Millisecond
)

// query asks a cluster for a survey of a namespace.
type query struct {
	// All asks about every topic, in the place of Probes.
	All    bool          `json:"all,omitempty"`
	Probes packed[probe] `json:"probes,omitempty"`
	// OwnOnly leaves out what was copied from other clusters.
	OwnOnly bool `json:"own_only,omitempty"`
}

// probe asks about one topic.
type probe struct {
	Topic names.Topic `json:"topic"`
	// At asks for the marks of Origin at these sequence numbers.
	Origin topic.Origin `json:"origin,omitzero"`
	At     []uint64     `json:"at,omitempty"`
	// Buried asks what deleted topics of this name held.
	Buried bool `json:"buried,omitempty"`
	// Scan asks to go on reading the entries.
	Scan *scan `json:"scan,omitempty"`
}

// survey answers a query, with a row for each probe and in the same order.
type survey struct {
	// Time is the earliest that any of the answering nodes' clocks showed.
	Time time.Time `json:"time"`
	// Routes are the namespace's.
	Routes []catalog.Route `json:"routes,omitempty"`
	Rows   packed[row]     `json:"rows"`
	// Graves are set if the query was for All.
	Graves packed[grave] `json:"graves,omitempty"`
}

// row is what a cluster holds of one topic.
type row struct {
	Topic names.Topic `json:"topic"`
	// Error says why the rest is not known.
	Error string `json:"error,omitempty"`
	// Log is zero if there is no such topic.
	Log segment.LogID `json:"log,omitempty"`
	// Origin is that of the entries published here, and To is where they are routed.
	Origin topic.Origin `json:"origin,omitzero"`
	To     []string     `json:"to,omitempty"`
	// These are as in topic.Tally.
	Own      topic.Mark `json:"own,omitzero"`
	Decided  topic.Mark `json:"decided,omitzero"`
	Copied   []held     `json:"copied,omitempty"`
	Written  uint64     `json:"written,omitempty"`
	Readable uint64     `json:"readable,omitempty"`

	Gaps []topic.Gap `json:"gaps,omitempty"`
	// Buried has the marks of the name's tombstone, and Erased says that it was ever
	// deleted everywhere. Both are only set if asked for.
	Buried []held `json:"buried,omitempty"`
	Erased bool   `json:"erased,omitempty"`
	// At has those of the marks asked for that the topic still knows.
	At   []topic.Mark `json:"at,omitempty"`
	Scan *scan        `json:"scan,omitempty"`
}

// held is the mark of one origin.
type held struct {
	topic.Origin
	topic.Mark
}

func markOf(all []held, origin topic.Origin) topic.Mark {
	if i := slices.IndexFunc(all, func(h held) bool { return h.Origin == origin }); i >= 0 {
		return all[i].Mark
	}
	return topic.Mark{}
}

// mark returns what the topic holds of an origin, which may be its own.
func (r *row) mark(origin topic.Origin) topic.Mark {
	if origin == r.Origin {
		return r.Own
	}
	return markOf(r.Copied, origin)
}

// markAt returns the mark of the probe's origin at a sequence number, if known.
func (r *row) markAt(origin topic.Origin, sequence uint64) (topic.Mark, bool) {
	if latest := r.mark(origin); latest.Next == sequence {
		return latest, true
	}
	if i := slices.IndexFunc(r.At, func(m topic.Mark) bool { return m.Next == sequence }); i >= 0 {
		return r.At[i], true
	}
	return topic.Mark{}, sequence == 0
}

// survey asks a cluster, which may be this one.
func (s *Service) survey(ctx context.Context, cluster string, ns names.Namespace, q query) (survey, error) {
	if cluster == s.cluster {
		return s.surveyHere(ctx, ns, q)
	}
	answer, err := link.Ask[survey](ctx, s.o.Links, cluster, link.OfNamespace(ns), surveyOp, q)
	if err == nil && !q.All && !slices.EqualFunc(q.Probes, answer.Rows, func(p probe, r row) bool { return p.Topic == r.Topic }) {
		return survey{}, fmt.Errorf("cluster %s answered for other topics", cluster)
	}
	return answer, err
}

func (s *Service) surveyHere(ctx context.Context, ns names.Namespace, q query) (survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	result := survey{Time: time.Now().Round(0)}
	if err := s.o.Meta.Sync(ctx); err != nil {
		return survey{}, fmt.Errorf("in cluster %s: %w", s.cluster, err)
	}
	policies, _ := s.o.Catalog.Policies(ns) // One that is missing has no routes and no topics.
	result.Routes = policies.Routes
	if q.All {
		q.Probes = nil
		for _, name := range s.o.Catalog.Topics(ns) {
			if _, hasLog := s.o.Catalog.Cached(name); hasLog {
				q.Probes = append(q.Probes, probe{Topic: name})
			}
		}
	}
	result.Rows = make([]row, len(q.Probes))
	var open []int
	for i, p := range q.Probes {
		if name, err := names.ParseTopic(string(p.Topic)); err != nil || name != p.Topic || name.Namespace() != ns {
			return survey{}, fmt.Errorf("%.200q is not a topic of %s", p.Topic, ns)
		}
		definition, _ := s.o.Catalog.Cached(p.Topic)
		result.Rows[i] = row{Topic: p.Topic, Log: definition.Log, Origin: topic.Origin{Cluster: s.cluster, Log: definition.Log}}
		// A log that was never opened is empty, and stays unopened.
		if _, revision := s.o.Catalog.Logs().Head(definition.Log); revision != 0 {
			open = append(open, i)
		}
	}
	for len(open) > 0 {
		s.askOwners(ctx, q, open, &result)
		open = slices.DeleteFunc(open, func(i int) bool { return result.Rows[i].Error == "" })
		if len(open) > 0 && !alarm.Sleep(ctx, retryPause) {
			break
		}
	}
	for i := range result.Rows {
		r := &result.Rows[i]
		for _, route := range s.routesOf(r.Topic) {
			if route.From == s.cluster {
				r.To = append(r.To, route.To)
			}
		}
	}
	// Tombstones come last: a topic that was gone by now had left its own before.
	return result, s.addTombstones(ctx, ns, q, &result)
}

// askOwners fills in some of a survey's rows.
func (s *Service) askOwners(ctx context.Context, q query, which []int, result *survey) {
	fail := func(i int, err error) {
		// The end of the survey says less than the failure before it.
		if r := &result.Rows[i]; r.Error == "" || ctx.Err() == nil {
			r.Error = err.Error()
		}
	}
	byOwner := map[string][]int{}
	for _, i := range which {
		if owner, err := s.o.Broker.Lookup(ctx, q.Probes[i].Topic); err != nil {
			fail(i, err)
		} else {
			byOwner[owner.Node] = append(byOwner[owner.Node], i)
		}
	}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for owner, indexes := range byOwner {
		calls.Go(func() {
			part := query{OwnOnly: q.OwnOnly}
			for _, i := range indexes {
				part.Probes = append(part.Probes, q.Probes[i])
			}
			answer, err := callNode(ctx, s, owner, readService, s.read, part)
			if err == nil && len(answer.Rows) != len(indexes) {
				err = errors.New("it answered for other topics")
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil && answer.Time.Before(result.Time) {
				result.Time = answer.Time
			}
			for n, i := range indexes {
				if err != nil {
					fail(i, fmt.Errorf("broker %s: %w", owner, err))
				} else {
					result.Rows[i] = answer.Rows[n]
				}
			}
		})
	}
	calls.Wait()
}

// read is one broker's part of a survey.
func (s *Service) read(ctx context.Context, q query) (survey, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	begun := time.Now()
	if err := s.o.Meta.Sync(ctx); err != nil {
		return survey{}, err
	}
	rows := make([]row, len(q.Probes))
	var reads errgroup.Group
	reads.SetLimit(maxReads)
	for i, p := range q.Probes {
		reads.Go(func() error {
			var err error
			rows[i], err = s.readTopic(ctx, p, q.OwnOnly, begun.Add(scanSlice))
			if errors.Is(err, catalog.ErrTopicNotFound) || errors.Is(err, catalog.ErrNamespaceNotFound) {
				rows[i] = row{Topic: p.Topic}
			} else if err != nil {
				rows[i] = row{Topic: p.Topic, Error: err.Error()}
			}
			return nil
		})
	}
	err := reads.Wait()
	return survey{Time: begun.Round(0), Rows: rows}, err
}

func (s *Service) readTopic(ctx context.Context, p probe, ownOnly bool, scanUntil time.Time) (row, error) {
	t, err := s.o.Broker.Open(ctx, p.Topic, false)
	if err != nil {
		return row{}, err
	}
	tally, err := t.Tally(ctx)
	if err != nil {
		return row{}, err
	}
	definition, _ := s.o.Catalog.Cached(p.Topic)
	r := row{
		Topic: p.Topic, Log: definition.Log, Origin: t.Origin(),
		Own: tally.Own, Decided: tally.Decided, Written: tally.Written, Readable: tally.Readable,
	}
	if t.Closed() {
		return row{}, topic.ErrClosed // The definition may be its successor's.
	}
	if !ownOnly {
		for origin, mark := range tally.Copied {
			r.Copied = append(r.Copied, held{origin, mark})
		}
		r.Gaps = t.Gaps()
	}
	for _, sequence := range p.At {
		if sequence == 0 || sequence >= r.mark(p.Origin).Next {
			continue
		}
		mark, err := t.MarkAt(ctx, p.Origin, sequence)
		if err == nil {
			r.At = append(r.At, mark)
		} else if !errors.Is(err, topic.ErrTrimmed) && !errors.Is(err, topic.ErrNotYet) {
			return row{}, err
		}
	}
	if p.Scan != nil {
		r.Scan, err = s.advance(ctx, t, *p.Scan, scanUntil)
	}
	return r, err
}
