package budget

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Account is what one holder has of a Pool. It is safe for concurrent use.
type Account struct {
	pool *Pool
	// At most one of these is set.
	evict func(reason error)
	drop  func()

	moved, excused atomic.Bool
	// arrived counts the bytes from the client, and socket tells of those that went to it.
	arrived atomic.Uint64
	socket  atomic.Pointer[syscall.RawConn]

	mu             sync.Mutex
	held           int64
	listed, closed bool

	// These belong to the sweep. It last saw progress at since, and any byte move
	// at stirred. strided and seen are the account's traffic at those times.
	since, stirred time.Time
	strided, seen  uint64
	evicted        bool
}

// Client opens an account for memory that waits for a client. evict must not block,
// and must lead to the account being emptied.
func (p *Pool) Client(evict func(reason error)) *Account {
	if p == nil {
		return nil
	}
	return &Account{pool: p, evict: evict}
}

// Own opens an account for memory that waits for the node itself, and is never reclaimed.
func (p *Pool) Own() *Account {
	if p == nil {
		return nil
	}
	return &Account{pool: p, listed: true}
}

// Cache opens an account for memory that can be read again. drop must empty it.
func (p *Pool) Cache(drop func()) *Account {
	if p == nil {
		return nil
	}
	return &Account{pool: p, drop: drop}
}

// Take waits until n more bytes may be held, and counts them. Its error is ErrBusy
// or the context's cause.
func (a *Account) Take(ctx context.Context, n int) error {
	if a == nil || n <= 0 {
		return nil
	} else if err := a.pool.take(ctx.Done(), int64(n)); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	a.moved.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.note(int64(n)) {
		a.pool.add(-int64(n))
	}
	return nil
}

// Await waits as Take does, and then takes nothing.
func (a *Account) Await(ctx context.Context, n int) error {
	if a == nil {
		return nil
	} else if err := a.pool.take(ctx.Done(), int64(n)); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	a.pool.add(-int64(n))
	return nil
}

// Add counts n more bytes, or fewer if n is negative. It is for memory that exists
// already, or is within the Allowance.
func (a *Account) Add(n int) {
	if a == nil || n == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.note(int64(n)) {
		a.pool.add(int64(n))
	}
}

// Set is the Add that leaves n bytes in all.
func (a *Account) Set(n int) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if more := int64(n) - a.held; more != 0 && a.note(more) {
		a.pool.add(more)
	}
}

// note changes what an account holds, unless it is closed.
func (a *Account) note(more int64) bool {
	if a.closed {
		return false
	} else if a.held == 0 {
		a.moved.Store(true)
	}
	if a.held += more; !a.listed {
		a.listed = true
		a.pool.enlist(a)
	}
	return true
}

// Close empties the account for good: nothing counts after it.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pool.add(-a.held)
	a.held, a.closed = 0, true
}

// Arrived reports bytes from the client. Each Stride of them is progress.
func (a *Account) Arrived(n int) {
	if a != nil {
		a.arrived.Add(uint64(n))
	}
}

// Watch has the bytes that a TCP or TLS connection delivers count as Arrived does. A
// write cannot tell of them: it returns only when a megabyte or so has gone.
func (a *Account) Watch(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if tcp, ok := conn.(*net.TCPConn); ok && a != nil {
		if socket, err := tcp.SyscallConn(); err == nil {
			a.socket.Store(&socket)
		}
	}
}

// traffic is how many bytes have moved, either way.
func (a *Account) traffic() uint64 {
	bytes := a.arrived.Load()
	if socket := a.socket.Load(); socket != nil {
		_ = (*socket).Control(func(fd uintptr) { bytes += delivered(int(fd)) }) // A closed one's account soon is too.
	}
	return bytes
}

// Moved reports progress, such as a whole frame.
func (a *Account) Moved() {
	if a != nil && !a.moved.Load() {
		a.moved.Store(true)
	}
}

// Excuse says whether the memory waits for the node, and not for the client. An
// excused client is not evicted, and an excused cache is dropped late.
func (a *Account) Excuse(excused bool) {
	if a != nil && a.excused.Load() != excused {
		a.excused.Store(excused)
	}
}
