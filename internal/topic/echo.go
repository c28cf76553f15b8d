package topic

import (
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// echoFor is how long after Repeat a frame may come a second time.
const echoFor = 10 * time.Second

// echo is the frames that one attachment has taken, while its client resends
// them. The trail cannot serve: new frames may come ahead of the resent ones, and
// a PONG may overtake them and settle it.
type echo struct {
	until time.Time
	taken map[frame]struct{}
}

type frame struct {
	sequence uint64
	checksum uint32
}

// Repeat says that the client has registered this producer again although it is
// attached, and so will resend what has no receipt yet. The Go client does that
// after a connection broke while it was reconnecting. Each frame is still stored
// once, and gets one receipt. Call it from the goroutine that publishes.
func (p *Producer) Repeat() {
	if p.held != nil && p.dropHeld() {
		return
	}
	if p.echo == nil {
		p.echo = &echo{taken: map[frame]struct{}{}}
	}
	p.echo.until = time.Now().Add(echoFor)
	p.topic.mu.Lock()
	defer p.topic.mu.Unlock()
	p.repeated = true
	for _, s := range p.trail.sent.All() {
		if p.resending && s.offset >= p.resendFrom {
			break // This attachment has yet to get these, and owes their receipts.
		}
		p.echo.taken[frame{s.sequence, s.checksum}] = struct{}{}
	}
}

func (p *Producer) dropEchoes(sends []Send) []Send {
	if time.Now().After(p.echo.until) || len(p.echo.taken) >= maxTrail {
		p.echo = nil
		return sends
	}
	fresh := make([]Send, 0, len(sends))
	for _, send := range sends {
		f := frame{send.Sequence, entry.Checksum(send.Data)}
		if _, taken := p.echo.taken[f]; !taken {
			p.echo.taken[f] = struct{}{}
			fresh = append(fresh, send)
		}
	}
	return fresh
}
