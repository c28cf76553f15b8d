package perf

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// longestNap bounds how late a pacing writer notices that it must resend or stop.
const longestNap = 5 * time.Millisecond

// role is what differs between producing and consuming. Each lane has its own.
// Times count from the run's epoch. The lane's mutex is held for every call.
type role interface {
	// join returns the command that registers a seat on c, under s.id.
	join(c *conn, s *seat, request uint64) (*pb.Command, error)
	// joined follows a successful registration.
	joined(s *seat)
	// leave returns the command that closes a seat.
	leave(s *seat, request uint64) *pb.Command
	// receive handles a SEND_RECEIPT or a MESSAGE. An error ends the run.
	receive(c *conn, frame *wire.Frame, now time.Duration) error
	// fill adds frames to the lane's output. It returns when it next has
	// something to send (0: only after a read), and whether its work is done.
	fill(now time.Duration) (due time.Duration, done bool)
	// waiting says whether the server owes an answer.
	waiting() bool
}

// seat is a producer or a consumer.
type seat struct {
	index int // in its lane
	topic names.Topic
	conn  *conn // nil while it is not registered
	// id is new at each registration, so that late frames match nothing.
	id uint64
	// served is set once the current registration has carried a message.
	served bool
}

// lane is one of a run's parallel paths to the brokers.
type lane struct {
	run   *run
	index int
	wake  chan struct{}
	dirty []*conn // those with output; belongs to the writer

	mu      sync.Mutex
	role    role
	seats   []*seat
	seated  int
	conns   map[reach.Route]*conn
	total   Result
	latency Histogram
	// first and last are when the first and the latest message were counted.
	first, last, longestPause time.Duration
}

func (l *lane) wakeWriter() {
	alarm.Wake(l.wake)
}

// output returns the buffer to which fill appends the frames for c.
func (l *lane) output(c *conn) *[]byte {
	if len(c.out) == 0 {
		l.dirty = append(l.dirty, c)
	}
	return &c.out
}

// count records an entry that was acked or delivered.
func (l *lane) count(s *seat, now time.Duration, messages, bytes int64, latency, pause time.Duration) {
	if l.total.Messages == 0 {
		l.first = now
	}
	s.served, l.last, l.longestPause = true, now, max(l.longestPause, pause)
	l.total.Messages += messages
	l.total.Bytes += bytes
	l.latency.Record(latency, messages)
}

// write sends what the role has to send, until its work or the run ends.
func (l *lane) write() error {
	clock := alarm.New(context.Background())
	defer clock.Close()
	for r := l.run; r.ctx.Err() == nil; {
		l.mu.Lock()
		due, done := l.role.fill(r.now())
		l.mu.Unlock()
		wrote := len(l.dirty) > 0
		for _, c := range l.dirty {
			c.write(c.out)
			c.out = c.out[:0]
		}
		l.dirty = l.dirty[:0]
		switch {
		case done:
			return nil
		case wrote:
		case due > 0:
			if err := clock.Sleep(min(due-r.now(), longestNap)); err != nil {
				return err
			}
		default:
			select {
			case <-l.wake:
			case <-r.ctx.Done():
			}
		}
	}
	return nil
}

// register seats s at its broker, trying the assigned URL first if there is one.
func (l *lane) register(s *seat, assigned string) error {
	return l.run.retry(s.topic, func() (err error) {
		var c *conn
		if assigned != "" {
			c, err = l.connectURL(assigned, "")
			assigned = ""
		} else {
			c, err = l.lookup(s.topic)
		}
		if err != nil {
			return err
		}
		return l.registerOn(c, s)
	})
}

func (l *lane) registerOn(c *conn, s *seat) error {
	id := l.run.ids.Add(1)
	l.mu.Lock()
	s.id, c.seats[id] = id, s
	command, err := l.role.join(c, s, id)
	l.mu.Unlock()
	if err == nil {
		_, err = c.request(id, command)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && (c.seats[id] == nil || c.ctx.Err() != nil) {
		err = errors.New("the broker let go as soon as it had accepted")
	}
	if err != nil {
		delete(c.seats, id)
		return err
	}
	s.conn, s.served = c, false
	l.seated++
	l.role.joined(s)
	l.wakeWriter()
	return nil
}

// unseat takes the seat with that id off c and has it register again. The
// caller holds the mutex.
func (l *lane) unseat(c *conn, id uint64, assigned string) {
	s := c.seats[id]
	delete(c.seats, id)
	if s == nil || s.conn != c || l.run.ctx.Err() != nil {
		return
	}
	s.conn = nil
	l.seated--
	l.total.Reconnects++
	if c.route.Broker != "" {
		assigned = "" // behind a proxy, only a lookup gives the way
	}
	// A broker that accepts and then fails must not be asked in a tight loop.
	hesitate := !s.served && assigned == ""
	l.run.tasks.Go(func() {
		if hesitate {
			l.run.sleep(longestBackoff)
		}
		l.run.fail(l.register(s, assigned))
	})
}

// lost moves every seat off a connection that has ended.
func (l *lane) lost(c *conn) {
	l.run.noteTrouble(context.Cause(c.ctx))
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range c.seats {
		l.unseat(c, id, "")
	}
}

// leave closes a seat. The reply shows that the broker has read all its acks.
func (l *lane) leave(s *seat) {
	id := l.run.ids.Add(1)
	l.mu.Lock()
	c, command := s.conn, l.role.leave(s, id)
	if c != nil {
		delete(c.seats, s.id)
	}
	l.mu.Unlock()
	if c != nil {
		_, _ = c.request(id, command) // the measurement stands either way
	}
}
