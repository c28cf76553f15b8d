package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	retryEvery = 250 * time.Millisecond
	// logsAtOnce are rebuilt side by side, each reading up to readBytes at a time.
	logsAtOnce = 64
	readBytes  = 1 << 20
	// maxNotes and maxText keep the Record within one commit.
	maxNotes = 500
	maxText  = 500
)

// Options are the parts of a node that a restore needs.
type Options struct {
	// Node is this node's name, and Store its store or nil.
	Node    string
	Store   *store.Store
	Members *meta.CachedTable[netmap.Member]
	Nodes   *netmap.Map
	Stores  log.Stores
	Catalog *catalog.Catalog
	// Tier must not be running.
	Tier   *tier.Service
	Logger *slog.Logger
}

type reconciler struct {
	*Service
	Options

	mu sync.Mutex
	// notes outlast an attempt, because the next finds part of the work done.
	notes map[segment.LogID]Note
}

// Reconcile returns when the restore is done. The node that restored does the work.
func (s *Service) Reconcile(ctx context.Context, o Options) error {
	r := &reconciler{Service: s, Options: o, notes: map[segment.LogID]Note{}}
	for s.Record().Pending() {
		if s.Record().Node == o.Node {
			if err := r.attempt(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, meta.ErrConflict) {
				r.noteObstacle(ctx, fmt.Sprintf("%.*s", maxText, err))
			}
		}
		if !alarm.Sleep(ctx, retryEvery) {
			return ctx.Err()
		}
	}
	return nil
}

func (r *reconciler) noteObstacle(ctx context.Context, obstacle string) {
	if r.Record().Obstacle == obstacle {
		return
	}
	r.Logger.Warn("the restore cannot go on yet", "reason", obstacle)
	// If this fails, the next attempt tries again.
	_, _ = r.records.Update(ctx, recordKey, func(record *Record, _ bool) error {
		record.Obstacle = obstacle
		return nil
	})
}

func (r *reconciler) attempt(ctx context.Context) error {
	item, err := r.records.Fetch(ctx, recordKey)
	if err != nil || !item.Value.Pending() {
		return err
	}
	held, err := r.survey(ctx)
	if err != nil {
		return err
	}
	// This fails if a node has named further members since the survey began.
	record := item.Value
	if record.Phase == Gathering {
		record.Phase, record.Obstacle = Rebuilding, ""
		if _, err := r.store.Commit(ctx, []meta.Guard{r.records.At(recordKey, item.Revision)}, r.records.Put(recordKey, record)); err != nil {
			return err
		}
	}
	logs, err := r.gather(ctx, held, record.StoresLost)
	if err != nil {
		return err
	}
	if record.Topics, err = r.settle(ctx, logs, record.forgottenLedger()); err != nil {
		return err
	}
	record.Phase, record.Obstacle, record.Outcomes = Done, "", map[Outcome]int{}
	gravity := []Outcome{Kept, Incomplete, Emptied, Recovered}
	notes := slices.SortedFunc(maps.Values(r.notes), func(a, b Note) int {
		return cmp.Or(cmp.Compare(slices.Index(gravity, a.Outcome), slices.Index(gravity, b.Outcome)), cmp.Compare(a.Topic, b.Topic))
	})
	for _, n := range notes {
		record.Outcomes[n.Outcome]++
	}
	record.Notes = notes[:min(len(notes), maxNotes)]
	_, err = r.store.Commit(ctx, nil, r.records.Put(recordKey, record))
	return err
}

func (r *reconciler) note(outcome Outcome, name names.Topic, id segment.LogID, format string, args ...any) {
	n := Note{Outcome: outcome, Topic: name, Log: id, Detail: fmt.Sprintf("%.*s", maxText, fmt.Sprintf(format, args...))}
	r.Logger.Info("restore", "outcome", outcome, "topic", name, "log", id, "detail", n.Detail)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes[id] = n
}

// finding is one log in the course of an attempt.
type finding struct {
	evidence
	id segment.LogID
	// name is empty unless the catalog has the log.
	name names.Topic
	// rebuilt and label are set for a log that can be served, and unusable for one that cannot.
	rebuilt  *rebuilt
	label    topic.Label
	unusable error
}

// gather works out what is left of each log, and writes nothing.
func (r *reconciler) gather(ctx context.Context, held map[segment.LogID][]holding, storesLost bool) ([]*finding, error) {
	allHeads, err := r.Catalog.Logs().AllHeads(ctx)
	if err != nil {
		return nil, err
	}
	heads := maps.Collect(allHeads)
	all, err := r.Catalog.Logs().AllSealed(ctx)
	if err != nil {
		return nil, err
	}
	listed := make([]log.Segment, len(all))
	for i := range all {
		listed[i] = all[i].Segment
	}
	archived, damaged, err := r.Tier.Survey(ctx, listed)
	if err != nil {
		return nil, fmt.Errorf("cannot list the cold segments in %w", err)
	}

	logs := map[segment.LogID]*finding{}
	of := func(id segment.LogID) *finding {
		if logs[id] == nil {
			logs[id] = &finding{id: id, evidence: evidence{head: heads[id], held: held[id], copiesLost: storesLost}}
		}
		return logs[id]
	}
	for id := range held {
		of(id)
	}
	for id := range heads {
		of(id)
	}
	for id, name := range r.Catalog.EachLog() {
		of(id).name = name
	}
	for _, s := range listed {
		of(s.ID.Log).listed = append(of(s.ID.Log).listed, s)
	}
	for _, s := range archived {
		of(s.ID.Log).archived = append(of(s.ID.Log).archived, s)
	}
	for _, id := range damaged {
		of(id).copiesLost = true
	}
	members, err := r.Members.Scan(ctx, "")
	if err != nil {
		return nil, err
	}
	stores := map[segment.StoreID]bool{}
	for _, m := range members {
		stores[m.Value.Store] = true
	}
	for _, f := range logs {
		f.copiesLost = f.copiesLost || f.lacksRemovedCopies(stores)
	}
	found := slices.Collect(maps.Values(logs))
	return found, each(ctx, found, r.examine)
}

func each(ctx context.Context, logs []*finding, do func(context.Context, *finding) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(logsAtOnce)
	for _, f := range logs {
		group.Go(func() error { return do(ctx, f) })
	}
	return group.Wait()
}

func (r *reconciler) examine(ctx context.Context, f *finding) (err error) {
	if f.head.Deleted {
		return nil
	}
	f.read = func(s *log.Segment, from, below uint64) ([]segment.Record, error) {
		return r.read(ctx, s, segment.Read{Segment: s.ID, From: from, Below: below, MaxBytes: readBytes})
	}
	f.contradicts = func(before, after []segment.Record) bool {
		return topic.Contradicts(r.Catalog.Cluster(), f.id, before, after)
	}
	f.rebuilt, err = f.rebuild()
	if f.rebuilt != nil {
		if f.label, err = topic.LabelOf(&f.rebuilt.checkpoint); err != nil {
			err = fmt.Errorf("%w: %w", errUnusable, err)
		}
		freed := func(s log.Segment) bool { return s.End.Position <= f.label.First }
		f.rebuilt = &rebuilt{sealed: slices.DeleteFunc(f.rebuilt.sealed, freed), holes: slices.DeleteFunc(f.rebuilt.holes, freed)}
	}
	if errors.Is(err, errUnusable) {
		f.rebuilt, f.unusable = nil, err
		return nil
	}
	return err
}

// read gives errUnusable only if every copy is known to be damaged.
func (r *reconciler) read(ctx context.Context, s *log.Segment, request segment.Read) (records []segment.Record, err error) {
	var unanswered error
	for _, m := range s.Ensemble {
		records, err = log.Await(ctx, func(done func([]segment.Record, error)) { r.Stores.Read(m.Store, request, done) })
		if err == nil {
			return records, nil
		} else if !errors.Is(err, segment.ErrDamaged) && !errors.Is(err, segment.ErrNotHeld) {
			unanswered = fmt.Errorf("cannot read from store %s in region %s: %w", m.Store, m.Region, err)
		}
	}
	if s.Object != nil {
		return log.Await(ctx, func(done func([]segment.Record, error)) { r.Tier.Read([]log.Segment{*s}, request, done) })
	}
	return nil, cmp.Or(unanswered, fmt.Errorf("%w: segment %s: %w", errUnusable, s.ID, err))
}

// settle writes the findings into the metadata, and counts the topics with messages.
func (r *reconciler) settle(ctx context.Context, logs []*finding, forgotten int64) (topics int, _ error) {
	highest := forgotten
	var objects []*log.Object
	var strays []*finding
	for _, f := range logs {
		if f.rebuilt != nil {
			ledger, _ := topic.Numbering(max(f.label.LedgerBase, forgotten)).MessageID(f.end())
			if highest = max(highest, ledger); f.name == "" {
				strays = append(strays, f)
			}
		}
		for i := 0; i < len(f.archived) && f.unusable == nil; i++ {
			objects = append(objects, f.archived[i].Object)
		}
	}
	if err := errors.Join(r.store.RaiseSerial(ctx, highest), r.Catalog.ForgetRevisions(ctx), r.Tier.Reinstate(ctx, objects)); err != nil {
		return 0, err
	}
	if err := each(ctx, logs, r.rewrite); err != nil {
		return 0, err
	}
	if err := r.adopt(ctx, strays); err != nil {
		return 0, err
	}
	// Only now is it clear which of the topics without a log were not made anew since.
	named := maps.Collect(r.Catalog.EachLog())
	for _, f := range logs {
		if f.name = named[f.id]; f.name != "" && f.rebuilt != nil {
			topics++
		}
	}
	return topics, each(ctx, logs, func(ctx context.Context, f *finding) error { return r.finish(ctx, f, forgotten) })
}

func (f *finding) end() uint64 { return f.rebuilt.sealed[len(f.rebuilt.sealed)-1].End.Offset }

// rewrite lists a log's segments. One that cannot be served loses its head, so that
// stores keep all of it.
func (r *reconciler) rewrite(ctx context.Context, f *finding) error {
	switch {
	case f.rebuilt != nil:
		return r.Catalog.Logs().Replace(ctx, f.id, f.epoch(), f.listed, f.rebuilt.sealed)
	case f.unusable != nil:
		r.note(Kept, f.name, f.id, "%v; what is left of it stays on the stores and in the buckets", f.unusable)
		return r.Catalog.Logs().Disown(ctx, f.id)
	}
	return nil
}

// adopt names the logs that the catalog lacks. Those of one topic go in turn, oldest first.
func (r *reconciler) adopt(ctx context.Context, strays []*finding) error {
	slices.SortFunc(strays, func(a, b *finding) int { return cmp.Compare(a.label.LedgerBase, b.label.LedgerBase) })
	byTopic := map[names.Topic][]*finding{}
	var firsts []*finding
	for _, f := range strays {
		whole, _ := f.label.Topic.SplitPartition()
		if byTopic[whole] = append(byTopic[whole], f); len(byTopic[whole]) == 1 {
			firsts = append(firsts, f)
		}
	}
	return each(ctx, firsts, func(ctx context.Context, first *finding) error {
		whole, _ := first.label.Topic.SplitPartition()
		for _, f := range byTopic[whole] {
			name, err := r.Catalog.Adopt(ctx, f.id, f.label.Label)
			switch {
			case err != nil:
				return fmt.Errorf("cannot bring back %s: %w", f.label.Topic, err)
			case name == f.label.Topic:
				r.note(Recovered, name, f.id, "it was made after the snapshot, and is back without its own policies, permissions and schemas")
			case name != "":
				r.note(Recovered, name, f.id, "it was %s, and another topic has that name", f.label.Topic)
			}
		}
		return nil
	})
}

// finish keeps a topic's message ids from going backwards.
func (r *reconciler) finish(ctx context.Context, f *finding, forgotten int64) error {
	switch {
	case f.name == "":
		return nil
	case f.rebuilt == nil:
		if f.unusable == nil && f.head.Epoch > 0 && f.name.Persistent() {
			r.note(Emptied, f.name, f.id, "nothing of it was found: it was deleted after the snapshot, or was only on lost stores")
		}
		if err := r.Catalog.Renew(ctx, f.name); err != nil || f.unusable != nil || f.head.Epoch == 0 {
			return err
		}
		_, err := r.store.Commit(ctx, nil, r.Catalog.Logs().Delete(f.id)...)
		return err
	case f.copiesLost || len(f.rebuilt.holes) > 0:
		r.noteLosses(f)
	case forgotten == 0:
		return nil
	}
	return failover.Renumber(ctx, r.store, f.name, topic.Numbering(f.label.LedgerBase), f.end(), forgotten)
}

func (r *reconciler) noteLosses(f *finding) {
	var start uint64
	if len(f.listed) > 0 {
		start = f.listed[0].FirstOffset
	} else if f.head.Open != nil {
		start = f.head.Open.FirstOffset
	}
	if holes := f.rebuilt.holes; len(holes) > 0 {
		r.note(Incomplete, f.name, f.id, "no store has %s between offsets %d and %d; readers wait there until they are moved past",
			english.Plural(len(holes), "range", ""), holes[len(holes)-1].FirstOffset, holes[0].End.Offset)
	} else if first := f.rebuilt.sealed[0].FirstOffset; first > max(start, f.label.Start) {
		r.note(Incomplete, f.name, f.id, "it starts at offset %d; those from %d on were freed after the snapshot, or were only on lost stores", first, max(start, f.label.Start))
	}
}
