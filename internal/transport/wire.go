package transport

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

// maxUnsent is how much the kernel may hold that it has not yet put on the
// network. Whatever waits there is beyond the reach of priorities.
const maxUnsent = 64 << 10

// blockedWrite is how long a write takes, at least, if the path holds it back.
const blockedWrite = 10 * time.Millisecond

// wire is the connection underneath TLS. It counts bytes, which shows progress
// even when a whole record takes long to arrive, and turns the records of one
// batch into one system call.
type wire struct {
	net.Conn
	sent, received atomic.Uint64
	tuned          bool

	mu       sync.Mutex
	gathered *[]byte // not nil during writeBatch
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.received.Add(uint64(n))
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.gathered != nil {
		*w.gathered = append(*w.gathered, p...)
		return len(p), nil
	}
	w.sent.Add(uint64(len(p)))
	return w.Conn.Write(p)
}

// writeBatch writes to conn, which must be on top of w.
func (w *wire) writeBatch(conn *tls.Conn, batch []byte) error {
	buf := budget.GetBuffer(len(batch) + len(batch)/256 + 64)
	defer budget.PutBuffer(buf)
	w.mu.Lock()
	w.gathered = buf
	w.mu.Unlock()
	_, err := conn.Write(batch)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.gathered = nil
	if err == nil {
		w.sent.Add(uint64(len(*buf)))
		_, err = w.Conn.Write(*buf)
	}
	return err
}

// control runs f on the socket. All that is set this way is best effort: without
// it only speed suffers.
func (w *wire) control(f func(fd int)) {
	if tcp, ok := w.Conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) })
		}
	}
}

func (w *wire) limitUnsent() {
	w.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
}

// tuneIfFar is for a connection that has had more to send than it could. Only
// the lane's writer may call it.
func (w *wire) tuneIfFar() {
	if !w.tuned {
		w.tuned = true
		w.control(tuneIfFar)
	}
}
