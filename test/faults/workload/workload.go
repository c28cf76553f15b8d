// Package workload publishes and consumes through the official Go client, from
// every region at once, and tells package check of all that it sees.
//
// Each topic has a producer in every region. Each of its logs has a durable
// subscription of every type, whose acks ask for receipts, and a reader. The
// consumers of one subscription are in different regions.
//
// Linked clusters have a site each. There a log has one subscription in each cluster,
// and the clusters' final logs are compared with each other.
//
// A soak has clusters of any number of sites, in a full mesh, and each has all the
// subscriptions. Its logs are read back and released as it goes (see auditor), and it may
// have transactions (see worker).
package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/test/faults/check"
)

const (
	// The client's defaults would wait out a frozen broker for a minute.
	operationTimeout = 3 * time.Second
	// soakTimeout takes its place in a soak, which may share its machine.
	soakTimeout = 10 * time.Second
	keepAlive   = 2 * time.Second
	retryDelay  = 200 * time.Millisecond
	pollEvery   = 50 * time.Millisecond
)

// Site is where some clients run.
type Site struct {
	Region string
	// Cluster is set in a soak.
	Cluster string
	// ServiceURL may list several brokers.
	ServiceURL string
}

// Topic must exist, and be empty.
type Topic struct {
	Name string
	// Partitions is 0 for a plain topic.
	Partitions int
	Batched    bool
	// Compacted says that the topic has a compaction threshold.
	Compacted bool
	// Feeds, in a soak, names an earlier topic. Each cluster takes each message of this
	// one in a transaction, which publishes to every log of that one.
	Feeds string
}

// Logs names the topic's partitions, or the topic itself if it is plain.
func (t Topic) Logs() []string {
	if t.Partitions == 0 {
		return []string{t.Name}
	}
	logs := make([]string, t.Partitions)
	for i := range logs {
		logs[i] = fmt.Sprintf("%s-partition-%d", t.Name, i)
	}
	return logs
}

// Options says what to run.
type Options struct {
	Sites  []Site
	Topics []Topic
	// Rate is in messages a second, over all producers.
	Rate int
	// Routed is set if the sites are linked clusters. It says whose messages go where.
	Routed func(origin, cluster string) bool
	// Lag makes it a soak: logs are read back so long after they were written.
	Lag time.Duration
}

// Workload is a running set of clients, and the checker of what they see.
type Workload struct {
	check.Checker

	sites []site
	logs  []*log

	producers []*producer
	consumers []*consumer
	routed    func(origin, cluster string) bool
	watchers  []*watcher
	auditors  []*auditor
	workers   []*worker
	txns      struct{ committed, aborted, unknown, failed atomic.Int64 }
	mayRefuse atomic.Bool
	favoured  atomic.Pointer[favour]

	stopSending, stopWorking, stopConsuming context.CancelFunc
	sending                                 sync.WaitGroup
}

type site struct {
	Site
	client pulsar.Client
}

// log is a plain topic or one partition. In a soak there is one for each cluster.
type log struct {
	name    string
	topic   Topic
	sites   []site
	history *check.Log
}

// addLogs adds the logs of a topic.
func (w *Workload) addLogs(topic Topic) {
	var clusters []string
	for _, s := range w.sites {
		if !slices.Contains(clusters, s.Cluster) {
			clusters = append(clusters, s.Cluster)
		}
	}
	for _, name := range topic.Logs() {
		histories := []*check.Log{w.Log(name)}
		if len(clusters) > 1 {
			histories = w.Copies(name, clusters...)
		}
		for i, history := range histories {
			sites := slices.DeleteFunc(slices.Clone(w.sites), func(s site) bool { return s.Cluster != clusters[i] })
			l := &log{name, topic, sites, history}
			if w.logs = append(w.logs, l); w.routed != nil {
				w.addWatchers(l)
			} else {
				w.addConsumers(l, len(w.logs))
			}
		}
	}
}

// logsAt lists the logs of a topic that a site uses.
func (w *Workload) logsAt(s site, topic string) []*log {
	return slices.DeleteFunc(slices.Clone(w.logs), func(l *log) bool { return l.topic.Name != topic || !slices.Contains(l.sites, s) })
}

// Start returns once every client has connected. The context bounds only that.
func Start(ctx context.Context, options Options) (*Workload, error) {
	w := &Workload{routed: options.Routed}
	w.Favour("", "")
	var sending, working, consuming context.Context
	working, w.stopWorking = context.WithCancel(context.Background())
	sending, w.stopSending = context.WithCancel(context.Background())
	consuming, w.stopConsuming = context.WithCancel(context.Background())
	for _, s := range options.Sites {
		client, err := pulsar.NewClient(clientOptions(s.ServiceURL, options.Lag > 0))
		if err != nil {
			w.Close()
			return nil, err
		}
		w.sites = append(w.sites, site{s, client})
	}
	for _, topic := range options.Topics {
		w.addLogs(topic)
		for _, s := range w.sites {
			w.producers = append(w.producers, newProducer(w, s, topic, w.logsAt(s, topic.Name)))
			if topic.Feeds != "" {
				w.workers = append(w.workers, newWorker(w, s, w.logsAt(s, topic.Name)[0], w.logsAt(s, topic.Feeds)))
			}
		}
	}

	var opening errgroup.Group
	for _, c := range w.consumers {
		opening.Go(func() error { return retry(ctx, c.open) })
	}
	for _, l := range w.logs {
		if options.Lag > 0 {
			w.auditors = append(w.auditors, newAuditor(l, options.Lag))
		}
		for i, s := range l.sites {
			if i == 0 || w.routed != nil {
				opening.Go(func() error { return retry(ctx, func() error { return l.keep(s.client) }) })
			}
		}
	}
	for _, c := range w.watchers {
		opening.Go(func() error { return retry(ctx, c.open) })
	}
	for _, p := range w.producers {
		opening.Go(func() error { return retry(ctx, p.open) })
	}
	for _, k := range w.workers {
		opening.Go(func() error { return retry(ctx, k.open) })
	}
	if err := opening.Wait(); err != nil {
		w.Close()
		return nil, err
	}
	for _, c := range w.consumers {
		go c.run(consuming)
	}
	for _, c := range w.watchers {
		go c.run(consuming)
	}
	for _, a := range w.auditors {
		go a.run(consuming)
	}
	for _, k := range w.workers {
		go k.run(working)
	}
	every := time.Second * time.Duration(len(w.producers)) / time.Duration(options.Rate)
	for _, p := range w.producers {
		w.sending.Go(func() { p.run(sending, every) })
	}
	return w, nil
}

// keeper is a subscription that only an auditor acks. Without it, a full disk would
// rightly free what the others have acked.
const keeper = "keep"

func (l *log) keep(client pulsar.Client) error {
	c, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic: l.name, SubscriptionName: keeper, Type: pulsar.Shared, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	if err == nil {
		c.Close()
	}
	return err
}

func connect(serviceURL string) (pulsar.Client, error) {
	return pulsar.NewClient(clientOptions(serviceURL, false))
}

func clientOptions(serviceURL string, soak bool) pulsar.ClientOptions {
	timeout := operationTimeout
	if soak {
		timeout = soakTimeout
	}
	return pulsar.ClientOptions{
		URL: serviceURL, OperationTimeout: timeout, ConnectionTimeout: operationTimeout,
		KeepAliveInterval: keepAlive, Logger: pulsarlog.DefaultNopLogger(),
	}
}

// Close ends the clients. It does not wait for them, as their brokers may be gone.
func (w *Workload) Close() {
	w.stopSending()
	w.stopWorking()
	w.stopConsuming()
	for _, k := range w.workers {
		go k.close()
	}
	for _, s := range w.sites {
		go s.client.Close()
	}
}

// MayRefuse says whether a disk is full, or was a moment ago. Only then may a
// send fail, and only with the error for that.
func (w *Workload) MayRefuse(may bool) { w.mayRefuse.Store(may) }

// favour names the regions that have all the demand. Empty means every region.
type favour struct{ publishing, consuming string }

// Favour gives one region all the publishing, and one all the consuming of the
// Shared and Key_Shared subscriptions. The other clients stay attached. An empty
// name spreads the work again, which Progress and Verify need.
func (w *Workload) Favour(publishing, consuming string) {
	w.favoured.Store(&favour{publishing, consuming})
}

// Acked counts the messages acked to producers.
func (w *Workload) Acked() (count int64) {
	for _, p := range w.producers {
		count += p.acked.Load()
	}
	return count
}

// Progress waits until every producer has an ack for a message that it sent to
// each log after the call, and every subscription has taken such a message and,
// if it is durable, has the receipt. Linked clusters must each have one from every
// origin that is routed to them. Any finding ends the wait too.
func (w *Workload) Progress(ctx context.Context) error {
	since := time.Now()
	return retryEvery(ctx, pollEvery, func() error {
		if len(w.Findings()) > 0 {
			return nil
		}
		var behind []error
		for _, p := range w.producers {
			for i, l := range p.logs {
				if p.newestAcked[i].Load() < since.UnixNano() {
					behind = append(behind, fmt.Errorf("%s: the producer in %s has no new ack", l.name, p.site.Region))
				}
			}
		}
		for _, c := range w.consumers {
			if c.first && c.newestDone.Load() < since.UnixMilli() {
				behind = append(behind, fmt.Errorf("%s: %s has no new message", c.log.name, c.subscription))
			}
		}
		for _, c := range w.watchers {
			behind = append(behind, c.behind(since))
		}
		return errors.Join(behind...)
	})
}

// retry calls try until it succeeds or the context ends, and gives its last error.
func retry(ctx context.Context, try func() error) error { return retryEvery(ctx, retryDelay, try) }

func retryEvery(ctx context.Context, pause time.Duration, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if !alarm.Sleep(ctx, pause) {
			return err
		}
	}
}

// steadyBackoff keeps a client's reconnections from drifting a minute apart.
type steadyBackoff struct{}

func newSteadyBackoff() backoff.Policy { return steadyBackoff{} }

func (steadyBackoff) Next() time.Duration       { return retryDelay }
func (steadyBackoff) IsMaxBackoffReached() bool { return false }
func (steadyBackoff) Reset()                    {}

func idOf(id pulsar.MessageID) check.ID {
	// A message outside a batch has index 0 for its producer and -1 for consumers.
	return check.ID{Ledger: id.LedgerID(), Entry: id.EntryID(), Batch: max(id.BatchIdx(), 0)}
}

func messageOf(m pulsar.Message) check.Message {
	return check.Message{ID: idOf(m.ID()), Key: m.Key(), Payload: m.Payload()}
}
