package link

import (
	"context"
	"errors"
	"fmt"
)

// MinLimit is the lowest bandwidth limit, in bytes per second.
const MinLimit = 1000

// ErrLimit is Limit's error for a number that is out of range.
var ErrLimit = errors.New("invalid bandwidth limit")

// Pause stops the copying of entries to and from a cluster, on all brokers, until
// Resume. Entries are kept meanwhile. Routes and questions still travel.
func (m *Manager) Pause(ctx context.Context, cluster string) error {
	return m.change(ctx, cluster, func(r *record) { r.Paused = true })
}

// Resume ends a Pause of this cluster's.
func (m *Manager) Resume(ctx context.Context, cluster string) error {
	return m.change(ctx, cluster, func(r *record) { r.Paused = false })
}

// Limit bounds what all of this cluster's brokers together send to another, counted
// after compression. Zero lifts the limit.
func (m *Manager) Limit(ctx context.Context, cluster string, bytesPerSecond int64) error {
	if bytesPerSecond != 0 && bytesPerSecond < MinLimit {
		return fmt.Errorf("%w: %d bytes per second; the least is %d, and 0 lifts the limit", ErrLimit, bytesPerSecond, MinLimit)
	}
	return m.change(ctx, cluster, func(r *record) { r.Limit = bytesPerSecond })
}

func (m *Manager) change(ctx context.Context, cluster string, edit func(*record)) error {
	_, err := m.links.Update(ctx, cluster, func(r *record, exists bool) error {
		if !exists {
			return fmt.Errorf("%w: %.80q", ErrNotFound, cluster)
		}
		edit(r)
		return nil
	})
	m.reconcile()
	return err
}
