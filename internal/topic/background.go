package topic

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	isolationPoll = 100 * time.Millisecond

	sweepEvery = 30 * time.Second
	// squeezeEvery is the pace of sweeps while the disk is full.
	squeezeEvery = time.Second
	// stallGrace is how long a topic may wait before that counts as a fault.
	stallGrace = 2 * time.Second
)

// Review tells the broker that nodes or policies have changed. Each log looks
// at its ensemble again, and topics that have lost their broker find a new one.
func (b *Broker) Review() {
	for _, t := range b.all() {
		t.log.Review()
	}
	b.wake()
}

func (b *Broker) wake() {
	alarm.Wake(b.changed)
}

// standDown lets go of the topics that cannot confirm while this node is cut
// off. The rest of the cluster is taking them over, and their clients would
// otherwise wait here until their own timeouts.
func (b *Broker) standDown(ctx context.Context) {
	ticker := time.NewTicker(isolationPoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if !b.cluster.Isolated() {
			continue
		}
		for _, t := range b.all() {
			if !t.log.CanConfirm(b.cluster.Reachable) {
				t.log.Close(ErrIsolated)
			}
		}
	}
}

// sweep applies retention. While a topic's stores are full it gives up optional
// retention, oldest first: each round moves the cutoff a quarter of the way from
// the oldest segment that nobody needs to the present.
func (b *Broker) sweep(ctx context.Context) {
	ticker := time.NewTicker(squeezeEvery)
	defer ticker.Stop()
	lastSweep := time.Now()
	var oldest time.Time
	for {
		var now time.Time
		select {
		case <-ctx.Done():
			return
		case now = <-ticker.C:
		}
		routine := now.Sub(lastSweep) >= sweepEvery
		if routine {
			lastSweep = now
			b.env.Cache.Expire()
			b.env.Shared.Expire()
		} else if !b.cluster.AnyFull() {
			oldest = time.Time{}
			continue
		}
		var cutoff time.Time
		if !oldest.IsZero() {
			cutoff = oldest.Add(now.Sub(oldest)/4 + time.Millisecond)
		}
		if oldest = (time.Time{}); b.cluster.AnyFull() {
			oldest = b.squeezeResting(cutoff)
		}
		for _, t := range b.all() {
			if routine {
				t.tidy(now)
			}
			if !t.placement.Full() {
				if routine {
					t.retain(now)
					t.cool(now) // A deletion lag may outlast its policy.
				}
			} else if kept := t.squeeze(now, cutoff); !kept.IsZero() && (oldest.IsZero() || kept.Before(oldest)) {
				oldest = kept
			}
		}
	}
}

func (b *Broker) noteSqueeze(t *Topic, now time.Time) {
	b.logger.Debug("the disk is full: freed messages that no subscription or link is waiting for", "topic", t.name)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.squeezed = now
}

// wait is a run of attempts that came to nothing.
type wait struct{ since, last time.Time }

func (w *wait) over() bool { return time.Since(w.last) > stallGrace }

func (b *Broker) noteUnclaimed(name names.Topic) {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := b.unclaimed[name]
	if w == nil || w.over() {
		w = &wait{since: time.Now()}
		b.unclaimed[name] = w
	}
	w.last = time.Now()
}

// stalls returns what holds up each topic, whether it is loaded or waits to be claimed.
func (b *Broker) stalls() map[names.Topic]log.Stall {
	stalls := map[names.Topic]log.Stall{}
	for _, t := range b.all() {
		if stall := t.log.Stall(); stall.Reason != nil {
			stalls[t.name] = stall
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, w := range b.unclaimed {
		if w.over() {
			delete(b.unclaimed, name)
		} else {
			stalls[name] = log.Stall{Reason: errUnfenceable, Since: w.since}
		}
	}
	return stalls
}

// Conditions reports topics that cannot confirm, once for all of them, and
// retention that a full disk has cut short within the last hour.
func (b *Broker) Conditions() []health.Condition {
	conditions := b.coldConditions()
	stalled := health.Condition{
		Code: health.TopicsStalled, Severity: health.Critical, Subject: b.env.Node,
		Advice: "Bring the missing stores or metadata nodes back. Publishing resumes by itself, and nothing acknowledged is lost.",
	}
	var count int
	var example string
	for name, stall := range b.stalls() {
		if time.Since(stall.Since) < stallGrace {
			continue
		}
		if count++; count == 1 || stall.Since.Before(stalled.Since) {
			stalled.Since, example = stall.Since, fmt.Sprintf("%s: %v", name, stall.Reason)
		}
	}
	if count > 0 {
		stalled.Problem = fmt.Sprintf("%s cannot confirm messages; %s", english.Plural(count, "topic", ""), example)
		conditions = append(conditions, stalled)
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	if time.Since(b.squeezed) < time.Hour {
		conditions = append(conditions, health.Condition{
			Code: health.RetentionCut, Severity: health.Warning, Subject: b.env.Node, Since: b.squeezed,
			Problem: "the disk filled, so messages that no subscription or link was waiting for were freed early",
			Advice:  "Add disk space. To keep messages whatever happens, set a retention policy, or create their subscription before publishing.",
		})
	}
	return conditions
}
