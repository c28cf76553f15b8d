// Package migrate copies a namespace from a Pulsar cluster into Longhaul. It is a
// client of both, and keeps no state of its own.
//
// The source is only read: by GET, and by readers, which leave no subscription behind.
//
// Each entry is published as it is, with its position at the source added to its
// metadata (entry.FieldSource). A topic keeps the last such position in the record that
// holds the entry, drops what is not beyond it, and tells the importer where to go on.
// So a run may die at any point. The same positions translate subscriptions: the copy
// is read back, and each entry that is acked at the source is acked here. That works
// for entries that Pulsar's replicator brought, too.
//
// Every step only adds, and may be repeated. A pass has three stages, each over
// several topics at once: topics and schemas; messages and subscriptions; and the
// policies that would have been in the way of those.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

const (
	// followPause lies between two passes of a run that follows.
	followPause = time.Second
	// maxListed bounds the notes, and the failures, that a run keeps.
	maxListed = 1000
)

// Options describe an import.
type Options struct {
	Namespace names.Namespace
	// SourceURL is the Pulsar cluster's admin URL. SourceServiceURL and SourceCluster
	// are asked of it if they are empty.
	SourceURL, SourceServiceURL, SourceCluster string
	SourceCredentials                          client.Credentials
	// Longhaul and ServiceURL reach the destination.
	Longhaul   *client.Client
	ServiceURL string
	// Parallel is how many topics or partitions are copied at once.
	Parallel int
	// Patience is how long a step may go on failing without any progress.
	Patience time.Duration
	// Follow repeats the import until the context ends.
	Follow bool
	// Progress, if set, is called from any goroutine as the counts rise. It must be quick.
	Progress func(Counts)
}

// Counts say what a run has done.
type Counts struct {
	// Topics, SchemaVersions and Subscriptions count what is now in both clusters. A
	// subscription counts once, however many partitions it is on.
	Topics         int `json:"topics"`
	SchemaVersions int `json:"schema_versions"`
	Subscriptions  int `json:"subscriptions"`
	// Messages, Entries and Bytes count what this run added, and saw confirmed.
	Messages int64 `json:"messages"`
	Entries  int64 `json:"entries"`
	Bytes    int64 `json:"bytes"`
}

// Report is the outcome of a run.
type Report struct {
	Namespace names.Namespace `json:"namespace"`
	Cluster   string          `json:"source_cluster"`
	Counts
	Seconds float64 `json:"seconds"`
	// Notes name what was left out, and Failures what went wrong.
	Notes    []string `json:"notes"`
	Failures []string `json:"failures"`
}

// importer is one run.
type importer struct {
	Options
	source *source
	// from and to are the brokers of each side, and here is Longhaul's cluster.
	from, to reach.Service
	here     string
	// replicated says that the namespace is in several Pulsar clusters.
	replicated bool
	// withheld are the namespace's policies that wait for the last stage.
	withheld    settings
	topics      map[names.Topic]*topicCopy
	topicGrants map[names.Topic]grants

	mu              sync.Mutex
	counts          Counts
	notes, failures map[string]bool
}

// Run imports a namespace. It goes on past a topic that fails, and reports what it has
// done also when it returns an error.
func Run(ctx context.Context, o Options) (Report, error) {
	start := time.Now()
	m := &importer{
		Options: o, source: newSource(o.SourceURL, o.SourceCredentials),
		topics: map[names.Topic]*topicCopy{}, notes: map[string]bool{}, failures: map[string]bool{},
	}
	defer m.source.http.CloseIdleConnections()
	err := m.run(ctx)
	switch {
	case ctx.Err() != nil && o.Follow && len(m.failures) == 0:
		err = nil
	case ctx.Err() != nil:
		err = errors.New("interrupted; run the same command again to go on")
	case err == nil && len(m.failures) > 0:
		err = errors.New("the import is incomplete; remove the cause, and run the same command again")
	}
	return Report{
		Namespace: o.Namespace, Cluster: m.SourceCluster, Counts: m.counts, Seconds: time.Since(start).Seconds(),
		Notes: sorted(m.notes), Failures: sorted(m.failures),
	}, err
}

func sorted(set map[string]bool) []string {
	return append([]string{}, slices.Sorted(maps.Keys(set))...)
}

func (m *importer) run(ctx context.Context) error {
	if err := m.prepareNamespace(ctx); err != nil {
		return err
	}
	for {
		if err := m.pass(ctx); err != nil || !m.Follow || len(m.failures) > 0 {
			return err
		}
		if !alarm.Sleep(ctx, followPause) {
			return ctx.Err()
		}
	}
}

func (m *importer) pass(ctx context.Context) error {
	var topics []*topicCopy
	if err := m.retry(ctx, nil, func() (err error) {
		topics, err = m.listTopics(ctx)
		return err
	}); err != nil {
		return err
	}
	if err := each(ctx, m, topics, (*topicCopy).prepare); err != nil {
		return err
	}
	var logs []*logCopy
	for _, t := range topics {
		logs = append(logs, t.logs...)
	}
	if err := each(ctx, m, logs, (*logCopy).update); err != nil || len(m.failures) > 0 {
		return err
	}
	if err := each(ctx, m, topics, (*topicCopy).finish); err != nil {
		return err
	}
	return m.retry(ctx, nil, func() error { return m.setPolicies(ctx, client.OfNamespace(m.Namespace), m.withheld) })
}

// job is a topic or a partition.
type job interface {
	topicName() names.Topic
	// progress rises while the job gets on.
	progress() int64
}

// each does a step for several jobs at once. A failure is recorded, and ends the stage
// only if a cluster is out of reach.
func each[J job](ctx context.Context, m *importer, jobs []J, step func(J, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(m.Parallel)
	for _, j := range jobs {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			err := m.retry(ctx, j.progress, func() error { return step(j, ctx) })
			if err == nil || ctx.Err() != nil {
				return err
			}
			err = fmt.Errorf("%s: %w", j.topicName(), err)
			if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
				return err
			}
			m.list(m.failures, err.Error())
			return nil
		})
	}
	return group.Wait()
}

func (m *importer) note(format string, args ...any) { m.list(m.notes, fmt.Sprintf(format, args...)) }

func (m *importer) list(set map[string]bool, line string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(set) >= maxListed && !set[line] {
		line = fmt.Sprintf("there are more than these %d", maxListed)
	}
	set[line] = true
}

func (m *importer) count(add func(*Counts)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if add(&m.counts); m.Progress != nil {
		m.Progress(m.counts)
	}
}
