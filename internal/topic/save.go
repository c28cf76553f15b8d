package topic

import (
	"context"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	// saveDelay is how long acks and holds gather before they are written.
	saveDelay = 100 * time.Millisecond
	// minReplay is how much may follow even the smallest checkpoint. It is small
	// because a takeover reads this much for each of a dead broker's topics.
	minReplay = 64 << 10
	// maxWaiters bounds those who wait for a log that does not confirm.
	maxWaiters = 1 << 20
)

// checkpointIfDue keeps a replay short, while checkpoints stay a small part of
// what is written: a 32nd, and up to a quarter for very large ones.
func (t *Topic) checkpointIfDue() {
	if t.sinceCheckpoint > max(minReplay, min(32*t.checkpointSize, 4*t.checkpointSize+8<<20)) {
		t.checkpoint()
	}
}

func (t *Topic) checkpoint() {
	body := t.state.checkpoint(t.label(), t.checkpointSize)
	t.next = t.log.Append(body, 0, true)
	t.sinceCheckpoint, t.checkpointSize, t.holdsChanged = 0, len(body), false
}

// save appends the changes that are not in the log yet.
func (t *Topic) save() {
	body := newBody(kindSubscriptions, 62)
	if changes := t.state.subscriptions.AppendChanges(body); len(changes) > len(body) {
		t.appendRecord(changes, 0)
	}
	if t.holdsChanged {
		t.holdsChanged = false
		t.appendRecord(t.state.appendHolds(newBody(kindHolds, 62)), 0)
	}
	t.checkpointIfDue()
}

func (t *Topic) saveSoon() {
	if t.savePending {
		return
	}
	t.savePending = true
	time.AfterFunc(saveDelay, func() {
		t.mu.Lock()
		defer t.unlock()
		t.savePending = false
		switch {
		case t.phase != serving:
		case t.lastSave > t.confirmed:
			// Changes merge while they wait, and records would not.
			t.saveSoon()
		default:
			t.save()
			t.lastSave = t.next.Position
		}
	})
}

// Hold returns the offset from which a named hold keeps entries, or 0.
func (t *Topic) Hold(name string) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state.holds[name]
}

// SetHold moves a named hold. It is saved within a moment.
func (t *Topic) SetHold(name string, offset uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.phase == serving && t.state.holds[name] != offset {
		put(&t.state.holds, name, offset)
		t.holdsChanged = true
		t.saveSoon()
	}
}

// Vouch calls done once a record that is appended now has been confirmed, which
// shows that no other broker had taken the topic over. done must not block.
func (t *Topic) Vouch(done func(error)) {
	t.mu.Lock()
	t.holdsChanged = true
	t.mu.Unlock()
	(*host)(t).Sync(done)
}

// host is the Topic as its subscriptions see it.
type host Topic

// Bounds implements subscription.Host.
func (h *host) Bounds() (start, end uint64) { return (*Topic)(h).Bounds() }

// Read implements subscription.Host.
func (h *host) Read(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	return (*Topic)(h).Read(ctx, from, maxBytes, into)
}

// Policy implements subscription.Host.
func (h *host) Policy() *policy.Effective { return h.policy.Get() }

// Terminated implements subscription.Host.
func (h *host) Terminated() bool { return h.final.Load() }

// Changed implements subscription.Host.
func (h *host) Changed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	(*Topic)(h).saveSoon()
}

// Sync implements subscription.Host.
func (h *host) Sync(done func(error)) {
	t := (*Topic)(h)
	t.mu.Lock()
	defer t.unlock()
	switch {
	case t.phase != serving:
		t.answer(done, ErrClosed)
	case t.waiters.Len() >= maxWaiters:
		t.answer(done, ErrOverloaded)
	default:
		t.save()
		t.afterConfirmed(done)
	}
}
