package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/longhaul-mq/longhaul/test/faults/check"
)

// auditor reads a log back while it is still written, long enough behind that its
// messages have been through faults and left for cold storage. What it reads is the
// final log. It then releases what every subscription has had, which retention frees.
//
// Each pass attaches anew, in the next region, so that nothing was read ahead for it.
type auditor struct {
	log *log
	lag time.Duration
	// hurry is closed to end the lag.
	hurry chan struct{}

	mu sync.Mutex
	// last is the latest message of the final log, and count its length.
	last  check.Message
	count int
	// ends has the payloads that were sent to end the log, and are not in it yet.
	ends map[string]bool
	// released is when the latest message that it has acked was sent.
	released time.Time
	failure  error
}

func newAuditor(l *log, lag time.Duration) *auditor {
	return &auditor{log: l, lag: lag, hurry: make(chan struct{}), ends: map[string]bool{}, released: time.Now()}
}

func (a *auditor) hurried() bool {
	select {
	case <-a.hurry:
		return true
	default:
		return false
	}
}

func (a *auditor) run(ctx context.Context) {
	for turn := 0; ; turn++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(a.lag / 3):
		case <-a.hurry:
			time.Sleep(retryDelay)
		}
		err := a.pass(ctx, a.log.sites[turn%len(a.log.sites)])
		a.mu.Lock()
		a.failure = err
		a.mu.Unlock()
	}
}

// pass reads until it meets a message that is too young, or none comes.
func (a *auditor) pass(ctx context.Context, at site) error {
	// A failover consumer is let in while a cut-off broker still has the last one.
	c, err := at.client.Subscribe(pulsar.ConsumerOptions{
		Topic: a.log.name, SubscriptionName: keeper, Type: pulsar.Failover, BackOffPolicyFunc: newSteadyBackoff,
		AckWithResponse: true, AckGroupingOptions: &pulsar.AckGroupingOptions{MaxSize: 1},
	})
	if err != nil {
		return fmt.Errorf("subscribe in %s: %w", at.Region, err)
	}
	defer c.Close()
	var spent pulsar.Message
	for spending := true; ; {
		waiting, cancel := context.WithTimeout(ctx, 3*operationTimeout)
		m, failure := c.Receive(waiting)
		if cancel(); failure != nil {
			err = fmt.Errorf("receive in %s: %w", at.Region, failure)
			break
		} else if time.Since(m.EventTime()) < a.lag && !a.hurried() {
			break
		}
		a.take(messageOf(m))
		if spending = spending && !a.hurried() && a.log.history.Spent(messageOf(m)); spending {
			spent = m
		} else {
			err = errors.New("a subscription has yet to consume the next message")
		}
	}
	if spent == nil {
		return err
	}
	if err := c.AckCumulative(spent); err != nil {
		return fmt.Errorf("ack in %s: %w", at.Region, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.released = spent.EventTime()
	return err
}

// take passes over what comes again for want of an ack.
func (a *auditor) take(m check.Message) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.count == 0 || m.ID.Compare(a.last.ID) > 0 {
		a.log.history.Holds(m)
		a.last = m
		a.count++
		delete(a.ends, string(m.Payload))
	}
}

func (a *auditor) String() string { return a.log.name + " in " + a.log.sites[0].Cluster }

// Audit says how far a soak's logs have been read back.
type Audit struct {
	// Read counts the messages, in all clusters.
	Read int
	// Behind is the age of the oldest that is not released, and Why says what holds it.
	Behind time.Duration
	Why    error
}

// Audit reports the messages that the logs so far have passed over, and says how far they go.
func (w *Workload) Audit() (audit Audit) {
	for _, a := range w.auditors {
		if skipped := a.log.history.Skipped(); skipped > 0 {
			w.Report(check.Lost, "%v goes on without %d acked messages", a, skipped)
		}
		a.mu.Lock()
		if audit.Read += a.count; time.Since(a.released) > audit.Behind {
			audit.Behind, audit.Why = time.Since(a.released), errors.Join(errors.New(a.String()), a.failure)
		}
		a.mu.Unlock()
	}
	return audit
}

// VerifySoak is Verify for a soak. It returns how many messages compaction has dropped.
func (w *Workload) VerifySoak(ctx context.Context) (compacted int) {
	w.flush(ctx)
	// The workers go on until they have taken all that feeds them.
	feeding := slices.DeleteFunc(slices.Clone(w.auditors), func(a *auditor) bool { return a.log.topic.Feeds == "" })
	others := slices.DeleteFunc(slices.Clone(w.auditors), func(a *auditor) bool { return a.log.topic.Feeds != "" })
	err := endAll(ctx, feeding)
	if err == nil {
		w.awaitWorkers(ctx, feeding)
		err = endAll(ctx, others)
	}
	if err != nil {
		w.Report(check.Stalled, "%v", err)
		return 0
	}
	for _, l := range w.logs {
		l.history.Compare()
	}
	if len(w.Findings()) > 0 {
		return 0
	}
	w.drain(ctx)
	for _, a := range w.auditors {
		if a.log.topic.Compacted {
			dropped, err := a.compareView(ctx)
			if compacted += dropped; err != nil {
				w.Report(check.Stalled, "%v: read the compacted view: %v", a, err)
			}
		}
	}
	return compacted
}

// endAll ends each log with a message from each cluster, and waits until its auditor has
// read those. A link keeps its origin's order, so nothing follows them.
func endAll(ctx context.Context, auditors []*auditor) error {
	errs := make([]error, len(auditors))
	var sending sync.WaitGroup
	for i, a := range auditors {
		close(a.hurry)
		payload, acked := a.log.history.Producer("the last of " + a.String()).Send(keys[0])
		for _, other := range auditors {
			if other.log.name == a.log.name {
				other.mu.Lock()
				other.ends[string(payload)] = true
				other.mu.Unlock()
			}
		}
		sending.Go(func() {
			errs[i] = a.log.publish(ctx, a.log.sites[0].client, &pulsar.ProducerMessage{Payload: payload, Key: keys[0], EventTime: time.Now()}, acked)
		})
	}
	sending.Wait()
	for _, a := range auditors {
		errs = append(errs, retryEvery(ctx, pollEvery, func() error {
			a.mu.Lock()
			defer a.mu.Unlock()
			if len(a.ends) > 0 {
				return errors.Join(fmt.Errorf("%v was read up to %v, and lacks its ends %q", a, a.last.ID, slices.Sorted(maps.Keys(a.ends))), a.failure)
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

// awaitWorkers stops them once every message of the logs was acked by a transaction
// that committed. It leaves half the time for the rest.
func (w *Workload) awaitWorkers(ctx context.Context, auditors []*auditor) {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	for _, a := range auditors {
		for len(a.log.history.Untaken()) > 0 && ctx.Err() == nil {
			time.Sleep(retryDelay)
		}
		for _, message := range a.log.history.Untaken() {
			w.Report(check.Undelivered, "%s was acked by no transaction that committed", message)
		}
	}
	// One that is still at work has only messages that others have taken, so it sends nothing.
	w.stopWorking()
}

func (a *auditor) compareView(ctx context.Context) (dropped int, _ error) {
	a.mu.Lock()
	last, count := a.last.Payload, a.count
	a.mu.Unlock()
	var view []check.Message
	if err := retry(ctx, func() (err error) { view, err = a.log.readUpTo(ctx, a.log.sites[0].client, last, true); return err }); err != nil {
		return 0, err
	}
	a.log.history.CompareView(view)
	return count - len(view), nil
}
