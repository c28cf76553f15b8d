package link

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	dialTimeout = 10 * time.Second
	// The pause after a failed dial doubles from firstRedial to lastRedial.
	firstRedial = 50 * time.Millisecond
	lastRedial  = 500 * time.Millisecond
	// slowRedial is the pause while a dial is under way, or after a refusal. A
	// dial costs several handshakes, and too many at once starve each other.
	slowRedial = 2 * time.Second
	maxDials   = 3
)

var errSpare = errors.New("another session was ready first")

// hello is the request and the reply of helloService.
type hello struct {
	Version int `json:"version"`
	// Boot is drawn anew each time the broker starts.
	Boot      uint64   `json:"boot,string"`
	Addresses []string `json:"addresses"`
}

func (m *Manager) hello() hello { return hello{protocolVersion, m.boot, m.addresses()} }

type dialled struct {
	session *transport.Session
	err     error
}

// deliver hands the outcome of a dial over, unless nobody waits any more.
func (d dialled) deliver(ctx context.Context, to chan<- dialled) {
	select {
	case to <- d:
	case <-ctx.Done():
		if d.err == nil {
			d.session.Close(errSpare)
		}
	}
}

// dial tries all addresses at once, and returns the first session.
func (m *Manager) dial(ctx context.Context, addresses []string, authority pki.Fingerprint) (*transport.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	results := make(chan dialled)
	for _, address := range addresses {
		go func() {
			session, err := m.o.Transport.Dial(ctx, address, transport.DialOptions{Authority: authority})
			dialled{session, err}.deliver(ctx, results)
		}()
	}
	err := errors.New("it takes no connections, and has not dialled")
	for range addresses {
		select {
		case result := <-results:
			if err = result.err; err == nil {
				return result.session, nil
			}
		case <-ctx.Done():
			return nil, errors.New("no answer from " + addresses[0])
		}
	}
	return nil, err
}

// connect returns a session that either side has dialled, or nil once the peer
// is closed. A few dials may overlap: into a path that drops packets they hang
// and back off, and one alone would notice late that it has healed.
func (p *peer) connect() *transport.Session {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	results := make(chan dialled)
	timer, delay, dials := time.NewTimer(0), firstRedial, 0
	defer timer.Stop()
	for ctx.Err() == nil {
		if session := p.anySession(); session != nil {
			return session
		}
		select {
		case <-timer.C:
			link, _ := p.m.links.Get(p.cluster)
			go func() {
				session, err := p.m.dial(ctx, link.Value.Addresses, p.authority)
				dialled{session, err}.deliver(ctx, results)
			}()
			if dials++; dials < maxDials {
				timer.Reset(slowRedial)
			}
		case result := <-results:
			dials--
			reached := result.err == nil
			if reached {
				result.err = p.greet(result.session)
			}
			if reached || dials > 0 {
				timer.Reset(slowRedial)
			} else {
				timer.Reset(delay)
				delay = min(2*delay, lastRedial)
			}
			p.mu.Lock()
			p.failure = result.err
			p.mu.Unlock()
		case <-p.arrived:
		case <-ctx.Done():
		}
	}
	return nil
}

// anySession returns any session that has not ended.
func (p *peer) anySession() *transport.Session {
	p.mu.Lock()
	defer p.mu.Unlock()
	for session := range p.sessions {
		if session.Err() == nil {
			return session
		}
	}
	return nil
}

// greet starts a session that this side has dialled, or closes it.
func (p *peer) greet(session *transport.Session) error {
	theirs, err := call[hello](p.ctx, session, helloService, p.m.hello())
	if err == nil {
		err = p.adopt(session, theirs)
	}
	if err != nil {
		session.Close(err)
	}
	return err
}

// greeted answers helloService.
func (p *peer) greeted(_ context.Context, session *transport.Session, theirs hello) (hello, error) {
	return p.m.hello(), p.adopt(session, theirs)
}

// adopt takes a session into use. When both sides dial at once both sessions
// are kept: closing one would interrupt its streams for no gain.
func (p *peer) adopt(session *transport.Session, theirs hello) error {
	if err := errors.Join(checkVersion(theirs.Version), checkAddresses(theirs.Addresses)); err != nil {
		return err
	}
	p.mu.Lock()
	if err := p.ctx.Err(); err != nil {
		p.mu.Unlock()
		return err
	}
	var stale []*transport.Session
	for other, earlier := range p.sessions {
		if other.Err() != nil || other.Peer().Node == session.Peer().Node && earlier.Boot != theirs.Boot {
			delete(p.sessions, other)
			stale = append(stale, other)
		}
	}
	p.sessions[session] = theirs
	p.mu.Unlock()
	for _, other := range stale {
		other.Close(errors.New("the other broker has restarted"))
	}
	p.arrived.raise()
	p.m.sessionUp(p.cluster)
	p.noteAddresses(theirs.Addresses)
	return nil
}

// noteAddresses records where the other cluster now listens. If that fails, the
// next session does it.
func (p *peer) noteAddresses(addresses []string) {
	links := p.m.links
	item, _ := links.Get(p.cluster)
	if item.Value.Authority != p.authority || slices.Equal(item.Value.Addresses, addresses) {
		return
	}
	item.Value.Addresses = addresses
	guards, ops := []meta.Guard{links.At(p.cluster, item.Revision)}, []meta.Op{links.Put(p.cluster, item.Value)}
	p.m.o.Meta.CommitAsync(guards, ops, func(_ int64, err error) {
		if err != nil {
			p.logger.Debug("the link's new addresses were not recorded", "error", err)
		}
	})
}
