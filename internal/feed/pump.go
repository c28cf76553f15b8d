package feed

import (
	"context"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	// turnBytes is how much a Sender reads in one turn.
	turnBytes = 256 << 10
	// senderBytes and laneBytes bound what waits for the transport, for one
	// Sender and for one lane. A turn that has begun may pass them.
	senderBytes = 1 << 20
	laneBytes   = 16 << 20
	laneWorkers = 8

	// Messages between these sizes use pooled buffers.
	minPooled = 32 << 10
	maxPooled = turnBytes * 3 / 2
)

var buffers = sync.Pool{New: func() any { return new([maxPooled]byte) }}

// Options returns the options for a feed's stream.
func Options(header []byte) transport.StreamOptions {
	return transport.StreamOptions{Compress: true, Header: header}
}

// Source is what a Sender sends.
type Source interface {
	// Next returns the next runs, of about maxBytes, or none. With more it is
	// called again; without, not until the Sender is woken. An error closes the
	// stream.
	Next(ctx context.Context, maxBytes int) (runs []topic.Run, more bool, err error)
	// Late reports whether the next entries are a backlog and not live traffic.
	Late() bool
}

// Pump drives the Senders of one path.
type Pump struct {
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu         sync.Mutex
	live, bulk lane
	// waiting has the bytes that wait for each session, if there are any.
	waiting map[*transport.Session]int
}

// lane is the share of a Pump that serves one class of traffic.
type lane struct {
	class   transport.Class
	ready   []*Sender
	workers int
	queued  int
}

// NewPump returns a Pump, which must be closed.
func NewPump() *Pump {
	p := &Pump{live: lane{class: transport.Live}, bulk: lane{class: transport.Bulk}, waiting: map[*transport.Session]int{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close stops sending. No Source is called after it returns.
func (p *Pump) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.workers.Wait()
}

// Waiting reports whether some Sender has more for a session than that has taken.
func (p *Pump) Waiting(session *transport.Session) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting[session] > 0
}

// Sender sends one Source on one stream, until the stream ends.
type Sender struct {
	pump   *Pump
	stream *transport.Stream
	source Source

	// Guarded by pump.mu.
	lane   *lane
	wanted bool // the source may have something
	taken  bool // it is in a lane's list, or has its turn
	queued int
}

// NewSender returns a Sender that does nothing until it is woken.
func (p *Pump) NewSender(stream *transport.Stream, source Source) *Sender {
	s := &Sender{pump: p, stream: stream, source: source, lane: p.laneFor(source)}
	stream.SetClass(s.lane.class)
	return s
}

func (p *Pump) laneFor(source Source) *lane {
	if source.Late() {
		return &p.bulk
	}
	return &p.live
}

// Wake says that the Source may have more. It never blocks or calls the Source.
func (s *Sender) Wake() {
	s.pump.mu.Lock()
	defer s.pump.mu.Unlock()
	s.wanted = true
	if s.enlist() {
		s.pump.staff(s.lane)
	}
}

// enlist puts the Sender in line if it is due a turn.
func (s *Sender) enlist() bool {
	if !s.wanted || s.taken || s.queued >= senderBytes {
		return false
	}
	s.taken = true
	s.lane.ready = append(s.lane.ready, s)
	return true
}

func (p *Pump) hasWork(l *lane) bool {
	return len(l.ready) > 0 && l.queued < laneBytes && p.ctx.Err() == nil
}

// staff starts a worker if the lane has use for one.
func (p *Pump) staff(l *lane) {
	if l.workers < laneWorkers && p.hasWork(l) {
		l.workers++
		p.workers.Go(func() { p.work(l) })
	}
}

func (p *Pump) work(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.hasWork(l) {
		s := l.ready[0]
		l.ready[0], l.ready = nil, l.ready[1:]
		s.wanted = false
		p.mu.Unlock()

		more := s.turn(l)
		next := p.laneFor(s.source)
		if next != l {
			s.stream.SetClass(next.class)
		}

		p.mu.Lock()
		s.lane, s.taken, s.wanted = next, false, s.wanted || more
		if s.enlist() && next != l {
			p.staff(next)
		}
	}
	l.workers--
}

// turn queues one message, and reports whether the Source has more.
func (s *Sender) turn(l *lane) bool {
	if s.stream.Err() != nil {
		return false
	}
	runs, more, err := s.source.Next(s.pump.ctx, turnBytes)
	if err != nil {
		s.stream.Close(err)
		return false
	}
	if len(runs) == 0 {
		return more
	}

	var pooled *[maxPooled]byte
	var buf []byte
	if size := sizeBound(runs); size >= minPooled && size <= maxPooled {
		pooled = buffers.Get().(*[maxPooled]byte)
		buf = pooled[:0]
	} else {
		buf = make([]byte, 0, size)
	}
	message := appendMessage(buf, runs)
	s.charge(l, cap(message))
	written := func() {
		if pooled != nil {
			buffers.Put(pooled)
		}
		s.charge(l, -cap(message))
	}
	if err := s.stream.Queue(written, message); err != nil {
		written()
		s.stream.Close(err)
		return false
	}
	return more
}

// charge counts bytes that wait for the transport, and resumes what their
// leaving makes room for.
func (s *Sender) charge(l *lane, bytes int) {
	p := s.pump
	p.mu.Lock()
	defer p.mu.Unlock()
	s.queued += bytes
	l.queued += bytes
	if p.waiting[s.stream.Session()] += bytes; p.waiting[s.stream.Session()] == 0 {
		delete(p.waiting, s.stream.Session())
	}
	if bytes < 0 {
		if s.enlist() && s.lane != l {
			p.staff(s.lane)
		}
		p.staff(l)
	}
}
