package topic

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// The errors of a backlog quota: one has producers wait, and one fails their sends.
var (
	ErrQuotaHold = errors.New("the topic's backlog is over its quota; publishing resumes when consumers catch up")
	ErrQuotaFail = errors.New("the topic's backlog is over its quota")
)

// ErrHandover has producers wait for the end of a planned failover.
var ErrHandover = errors.New("publishing is paused")

// checkPrimary says why an active-standby namespace takes no publishes here.
func (t *Topic) checkPrimary() error {
	// A namespace that has just been deleted takes its topics with it.
	p, _ := t.broker.catalog.Policies(t.name.Namespace())
	switch handover := p.HandoverIn(t.origin.Cluster); {
	case p.Primary == "", p.Primary == t.origin.Cluster && handover == nil, !t.routedHere(p):
		return nil
	case handover == nil:
		return fmt.Errorf("%w: cluster %s is a standby for namespace %s; publish to its primary, %s",
			ErrNotAllowed, t.origin.Cluster, t.name.Namespace(), p.Primary)
	default:
		return fmt.Errorf("%w while namespace %s fails over to cluster %s", ErrHandover, t.name.Namespace(), handover.To)
	}
}

// routedHere reports whether the topic's routes name this cluster. Unlike
// Catalog.RoutesOf it does not allocate.
func (t *Topic) routedHere(namespace catalog.Policies) bool {
	own := t.broker.catalog.TopicConfig(t.name).Policy.Replication
	if own == nil {
		return namespace.Names(t.origin.Cluster)
	}
	return slices.Contains(*own, t.origin.Cluster) && slices.ContainsFunc(*own, func(c string) bool { return c != t.origin.Cluster })
}

// StopProducers ends the producers after their last receipts, if this cluster takes
// no publishes, and waits until all that they have sent is confirmed.
func (t *Topic) StopProducers(ctx context.Context) error {
	return t.change(ctx, func() error {
		refusal := t.checkPrimary()
		if refusal == nil {
			return fmt.Errorf("%s takes publishes again", t.name)
		}
		t.dismissAll(refusal, (*Producer).dismiss)
		return nil
	})
}

// admitProducer decides whether a producer may attach. One that was closed for
// want of room returns only when there is some.
func (t *Topic) admitProducer() error {
	t.upkeep.active.Store(0)
	// A child of t.life would leave a map there for as long as the topic is loaded.
	ctx, cancel := context.WithTimeout(context.Background(), maxPause)
	defer cancel()
	if err := t.checkQuotas(ctx, time.Now()); err != nil {
		t.broker.logger.Debug("the last check of the backlog quota stands", "topic", t.name, "error", err)
	}
	// Linked may lag behind the catalog, by which StopProducers goes.
	if err := t.checkPrimary(); err != nil {
		return err
	} else if err := t.admit(runBytes); err != nil {
		return err
	}
	t.share.Give(runBytes)
	return nil
}

// admit takes room for a run of so many bytes, or says why its producer must go.
func (t *Topic) admit(size int) error {
	if t.Linked() {
		if err := t.checkPrimary(); err != nil {
			return err
		}
	}
	if t.placement.Full() && t.name.Persistent() {
		return ErrFull
	}
	if refusal := t.upkeep.overQuota.Load(); refusal != nil {
		return *refusal
	}
	return t.share.TakeSoon(context.Background(), size)
}

var quotaErrors = map[policy.QuotaAction]error{policy.HoldProducers: ErrQuotaHold, policy.FailProducers: ErrQuotaFail}

// checkQuotas finds out whether a backlog quota refuses producers, for admit.
func (t *Topic) checkQuotas(ctx context.Context, now time.Time) error {
	p := t.Policy()
	if kind := quotaErrors[p.SizeQuota.Action]; kind != nil {
		if backlog, over, err := t.overSize(ctx, p.SizeQuota.Limit); err != nil {
			return err
		} else if over {
			t.upkeep.overQuota.Store(new(fmt.Errorf("%w (%d bytes; the limit is %d)", kind, backlog.Bytes, p.SizeQuota.Limit)))
			return nil
		}
	}
	if kind, limit := quotaErrors[p.AgeQuota.Action], seconds(p.AgeQuota.Limit); kind != nil && limit > 0 {
		if backlog, err := t.longestBacklog(ctx); err != nil {
			return err
		} else if age := now.Sub(backlog.Appended); backlog.Bytes > 0 && age > limit {
			t.upkeep.overQuota.Store(new(fmt.Errorf("%w (%v old; the limit is %v)", kind, age.Round(time.Second), limit)))
			return nil
		}
	}
	t.upkeep.overQuota.Store(nil)
	return nil
}

// overSize reports whether the longest backlog has reached a limit. It reads
// nothing while the whole topic is smaller.
func (t *Topic) overSize(ctx context.Context, limit int64) (backlog Backlog, over bool, err error) {
	if limit <= 0 || t.log.Extent().Bytes < limit {
		return Backlog{}, false, nil
	}
	backlog, err = t.longestBacklog(ctx)
	return backlog, backlog.Bytes >= limit, err
}

func seconds(n int64) time.Duration {
	return time.Duration(min(n, math.MaxInt64/int64(time.Second))) * time.Second
}
