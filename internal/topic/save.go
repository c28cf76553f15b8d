package topic

import (
	"context"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	// saveDelay is how long acks and holds gather before they are written. Where many
	// topics have some they wait longer, up to maxSaveDelay, so that the broker saves one
	// every saveSpacing, and not one for each ack.
	saveDelay    = 100 * time.Millisecond
	maxSaveDelay = time.Second
	saveSpacing  = 200 * time.Microsecond
	// minReplay is how much may follow even the smallest checkpoint. It is small
	// because a takeover reads this much for each of a dead broker's topics.
	minReplay = 64 << 10
	// waiterBytes is the memory of a call that waits for the log, besides its records.
	waiterBytes = 256
	// A topic's waiting calls may take a quarter of its share of memory, and at least
	// minWaitingBytes. Once the broker's take four times that, only fewWaitingBytes.
	minWaitingBytes = 8 << 20
	fewWaitingBytes = 16 << 10
)

// checkpointIfDue keeps a replay short, while checkpoints stay a small part of
// what is written: a 32nd, and up to a quarter for very large ones.
func (t *Topic) checkpointIfDue() {
	if t.sinceCheckpoint > max(minReplay, min(32*t.checkpointSize, 4*t.checkpointSize+8<<20)) {
		t.checkpoint()
	}
}

func (t *Topic) checkpoint() {
	boundTrails(t.state.trails, maxTrails)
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
	delay := min(max(time.Duration(t.broker.unsaved.Add(1))*saveSpacing, saveDelay), maxSaveDelay)
	time.AfterFunc(delay, func() {
		t.broker.unsaved.Add(-1)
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
	t.request(func() error { t.save(); return nil }, done)
}

// request runs edit if the topic is served and not too much waits for its log, and
// unless that fails calls done once all that has been appended by then is confirmed.
func (t *Topic) request(edit func() error, done func(error)) {
	before, limit := t.appendedBytes, max(t.broker.topicShare/4, minWaitingBytes)
	if t.phase != serving {
		t.answer(done, ErrClosed)
	} else if t.waiting >= limit || t.waiting >= fewWaitingBytes && t.broker.waiting.Load() >= 4*limit {
		t.answer(done, ErrOverloaded)
	} else if err := edit(); err != nil {
		t.answer(done, err)
	} else {
		w := waiter{done: done, weight: waiterBytes + t.appendedBytes - before}
		t.countWaiting(w.weight)
		t.wait(w)
		t.checkpointIfDue()
	}
}

func (t *Topic) countWaiting(bytes int64) {
	t.waiting += bytes
	t.broker.waiting.Add(bytes)
}
