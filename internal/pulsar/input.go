package pulsar

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"time"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
)

// bufferLease is how long a connection keeps a large buffer without asking again.
// A busy one has it back after three reads.
const bufferLease = 500 * time.Millisecond

// input is a connection's socket as its wire.Reader sees it, and pays for that
// Reader's buffer. It belongs to the reader.
type input struct {
	conn    *conn
	account *budget.Account
	held    int
	// leased says that a read deadline will end the buffer's lease.
	leased bool
	// midFrame says that the buffer has a part of a frame.
	midFrame bool
}

// Read returns nothing when the lease ends, at which the buffer shrinks.
func (in *input) Read(p []byte) (int, error) {
	c := in.conn
	in.account.Excuse(!in.midFrame)
	n, err := c.socket.Read(p)
	in.account.Excuse(true)
	if n > 0 {
		c.pings.heard.Store(true)
		in.account.Arrived(n)
	}
	if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	} else if !c.connected {
		return n, fmt.Errorf("no CONNECT within %v", handshakeTimeout)
	}
	in.leased = false
	return n, c.socket.SetReadDeadline(time.Time{})
}

// reserve is a wire.Reader's Reserve. A whole frame is paid for when it begins, so
// that no reader waits for more while it holds half of one.
func (in *input) reserve(frame, wanted int) (int, error) {
	c := in.conn
	if !c.connected {
		wanted = wire.IdleBuffer
	}
	wanted = 1 << (bits.Len(uint(c.server.options.Memory.Allowance(wire.IdleBuffer, wanted))) - 1)
	size := budget.BufferSize(max(frame, wanted))
	if size == wire.IdleBuffer {
		size = 0
	}
	if size > in.held && frame > wanted {
		if err := in.account.Take(c.ctx, size-in.held); err != nil {
			return 0, fmt.Errorf("a frame of %d bytes has no room: %w", frame, err)
		}
	} else {
		in.account.Add(size - in.held)
	}
	in.held, in.midFrame = size, frame > 0
	if wanted > wire.IdleBuffer && !in.leased {
		in.leased = true
		return wanted, c.socket.SetReadDeadline(time.Now().Add(bufferLease))
	}
	return wanted, nil
}
