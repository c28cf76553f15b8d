package pulsar

import (
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

const (
	// maxHandles is the most producers and consumers on one connection, and
	// allHandles on all of them.
	maxHandles = 200_000
	allHandles = 2_000_000
)

// holding is a connection's part of its role's share. It belongs to the reader.
type holding struct {
	quota *auth.Quota
	held  int
}

// set reports whether the connection may hold n, and if so notes that it does.
func (h *holding) set(role string, n int) bool {
	switch {
	case n < h.held:
		h.quota.Give(role, h.held-n)
	case n > h.held && !h.quota.Take(role, n-h.held):
		return false
	}
	h.held = n
	return true
}

// checkHandles refuses one more producer or consumer at the limit. The reader
// calls it, and holds mu.
func (c *conn) checkHandles() error {
	n := len(c.producers) + len(c.consumers) + 1
	if n > maxHandles {
		return fmt.Errorf("%w: one connection may have %d producers and consumers", errNotAllowed, maxHandles)
	}
	if !c.handles.set(c.role(), n) {
		return fmt.Errorf("role %.200q is %w of this broker's %d producers and consumers", c.role(), auth.ErrShare, allHandles)
	}
	return nil
}

// recount gives back the handles that have closed, and returns the bytes of unwritten replies.
func (c *conn) recount() (replies int) {
	c.mu.Lock()
	handles, replies := len(c.producers)+len(c.consumers), c.out.replyBytes
	c.mu.Unlock()
	c.handles.set(c.role(), min(handles, c.handles.held))
	return replies
}
