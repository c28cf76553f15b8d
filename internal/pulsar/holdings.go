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
	// allBufferBytes bounds the unfinished frames and unread replies of all
	// connections. They are counted in whole bufferSteps, so most count as nothing.
	allBufferBytes = 2 << 30
	bufferStep     = 512 << 10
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

// account brings the connection's holdings up to date. An error closes it.
func (c *conn) account() error {
	c.mu.Lock()
	handles, size := len(c.producers)+len(c.consumers), c.readBuffer+c.out.replyBytes
	c.mu.Unlock()
	c.handles.set(c.role(), min(handles, c.handles.held))
	if c.role() != "" && !c.buffers.set(c.role(), size-size%bufferStep) {
		return fmt.Errorf("role %.200q is %w of this broker's memory for long frames and unread replies", c.role(), auth.ErrShare)
	}
	return nil
}
