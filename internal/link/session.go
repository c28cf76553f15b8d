package link

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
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

// hello is the request and the reply of helloService. A broker sends it again on each
// session when something in it has changed.
type hello struct {
	Version int `json:"version"`
	// Boot is drawn anew each time the broker starts, and Serial orders its hellos.
	Boot   uint64 `json:"boot,string"`
	Serial uint64 `json:"serial"`
	// Address is the broker's own among the Addresses of its cluster's brokers.
	Address   string   `json:"address"`
	Addresses []string `json:"addresses"`
	Paused    bool     `json:"paused,omitempty"`
}

func (p *peer) hello() hello {
	address := p.m.o.Nodes.View().Self.PeerAddress
	p.mu.Lock()
	defer p.mu.Unlock()
	p.serial++
	return hello{protocolVersion, p.m.boot, p.serial, address, p.m.addresses(), p.paused.Load()}
}

// remote is what is known of the other end of a session. peer.mu guards it.
type remote struct {
	hello
	// dialled is the address that this side reached it at, if it did.
	dialled string
	meter   meter
}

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

// dialling is the state of the dials to one address.
type dialling struct {
	dials int
	due   time.Time
	delay time.Duration
}

// keepSessions dials each of the other cluster's brokers that has no session with this
// one, and those do the same. A few dials to one address may overlap: into a path that
// drops packets they hang and back off, and one alone would notice late that it has healed.
func (p *peer) keepSessions() {
	type outcome struct {
		address string
		reached bool
	}
	states, outcomes := map[string]*dialling{}, make(chan outcome)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		link, _ := p.m.links.Get(p.cluster)
		maps.DeleteFunc(states, func(address string, d *dialling) bool {
			return d.dials == 0 && !slices.Contains(link.Value.Addresses, address)
		})
		var next time.Time
		for _, address := range link.Value.Addresses {
			d := states[address]
			if d == nil {
				d = &dialling{delay: firstRedial}
				states[address] = d
			}
			if p.reaches(address) {
				// A session that ends at once must not make this loop spin.
				d.due, d.delay = time.Now().Add(firstRedial), firstRedial
				continue
			}
			if d.dials < maxDials && !time.Now().Before(d.due) {
				d.dials, d.due = d.dials+1, time.Now().Add(slowRedial)
				p.workers.Go(func() {
					select {
					case outcomes <- outcome{address, p.connect(address)}:
					case <-p.ctx.Done():
					}
				})
			}
			if d.dials < maxDials && (next.IsZero() || d.due.Before(next)) {
				next = d.due
			}
		}
		if timer.Stop(); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case o := <-outcomes:
			d := states[o.address]
			if d.dials--; !o.reached && d.dials == 0 {
				d.due, d.delay = time.Now().Add(d.delay), min(2*d.delay, lastRedial)
			}
		case <-timer.C:
		case <-p.redial:
		case <-p.ctx.Done():
			return
		}
	}
}

// connect dials one broker, and reports whether it answered.
func (p *peer) connect(address string) (reached bool) {
	session, err := p.m.dial(p.ctx, []string{address}, p.authority)
	if reached = err == nil; reached && p.reaches(address) {
		session.Close(errSpare)
	} else if reached {
		err = p.greet(session, address)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// What a broker has said outranks the silence of another.
	if _, told := errors.AsType[*transport.Error](p.failure); err != nil && (reached || !told || time.Since(p.failed) > 2*slowRedial) {
		p.failure, p.failed = err, time.Now()
	}
	return reached
}

// reaches reports whether there is a session with the broker at an address.
func (p *peer) reaches(address string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.sessions {
		if r.Address == address || r.dialled == address {
			return true
		}
	}
	return false
}

// anySession returns a session that has not ended, or nil.
func (p *peer) anySession() *transport.Session {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, session := range p.live {
		if session.Err() == nil {
			return session
		}
	}
	return nil
}

// sessionWith returns the session with one broker, or nil. It needs p.mu.
func (p *peer) sessionWith(node string) *transport.Session {
	for _, session := range p.live {
		if session.Peer().Node == node {
			return session
		}
	}
	return nil
}

// sessionFor picks where to offer a topic. One with no known owner may have none, and
// then goes to the broker that is asked, so those are spread. It needs p.mu and a session.
func (p *peer) sessionFor(f *flow) *transport.Session {
	if session := p.sessionWith(f.owner); session != nil {
		return session
	}
	return p.live[rand.IntN(len(p.live))]
}

// announce sends a hello on every session after each change.
func (p *peer) announce() {
	for {
		select {
		case <-p.news:
		case <-p.ctx.Done():
			return
		}
		p.mu.Lock()
		for session := range p.sessions {
			// A failure closes the session, and the next one starts with a hello.
			p.spawn(func() { _ = p.greet(session, "") })
		}
		p.mu.Unlock()
	}
}

// greet exchanges hellos on a session, or closes it.
func (p *peer) greet(session *transport.Session, dialled string) error {
	ours := p.hello()
	theirs, err := call[hello](p.ctx, session, helloService, ours)
	if err == nil {
		err = p.adopt(session, theirs, dialled)
	}
	if err != nil {
		session.Close(err)
	} else if ours.Paused != p.paused.Load() || !slices.Equal(ours.Addresses, p.m.addresses()) {
		alarm.Wake(p.news)
	}
	return err
}

// greeted answers helloService.
func (p *peer) greeted(_ context.Context, session *transport.Session, theirs hello) (hello, error) {
	err := p.adopt(session, theirs, "")
	return p.hello(), err
}

// adopt takes a session into use, or notes its latest hello. When both sides dial at
// once both sessions are kept: closing one would interrupt its streams for no gain.
func (p *peer) adopt(session *transport.Session, theirs hello, dialled string) error {
	if err := errors.Join(checkVersion(theirs.Version), checkAddresses(theirs.Addresses)); err != nil {
		return err
	}
	p.mu.Lock()
	if err := cmp.Or(p.ctx.Err(), session.Err()); err != nil {
		p.mu.Unlock()
		return err
	}
	var stale []*transport.Session
	for other, earlier := range p.sessions {
		if other != session && dialled != "" && earlier.dialled == dialled && earlier.Boot == theirs.Boot {
			p.mu.Unlock()
			return errSpare // Two dials overlapped.
		} else if other.Peer().Node == session.Peer().Node && earlier.Boot != theirs.Boot {
			stale = append(stale, other)
		}
	}
	r, known := p.sessions[session]
	if !known {
		r = &remote{}
		p.sessions[session] = r
		p.spawn(func() { p.outlive(session) })
	}
	latest := theirs.Serial >= r.Serial
	if r.dialled = cmp.Or(r.dialled, dialled); latest {
		r.hello = theirs
	}
	if !known {
		p.shareLimit()
	}
	p.followSessions(nil)
	p.mu.Unlock()
	for _, other := range stale {
		other.Close(errors.New("the other broker has restarted"))
	}
	if !known {
		p.m.sessionUp(p.cluster)
	}
	if latest {
		p.noteAddresses(theirs.Addresses)
	}
	return nil
}

// outlive forgets a session when it has ended.
func (p *peer) outlive(session *transport.Session) {
	<-session.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		delete(p.sessions, session)
		p.wireBytes += session.Stats().SentBytes
		p.followSessions(session.Err())
	}
}

// followSessions acts on a change of p.sessions. It needs p.mu.
func (p *peer) followSessions(failure error) {
	before, gained := len(p.live), false
	p.live = slices.DeleteFunc(p.live, func(s *transport.Session) bool { return p.sessions[s] == nil })
	for session := range p.sessions {
		if p.sessionWith(session.Peer().Node) == nil {
			p.live, gained = append(p.live, session), true
		}
	}
	if before > 0 && len(p.live) == 0 {
		p.since, p.failure = time.Now(), failure
		p.logger.Debug("the link is down", "reason", failure)
	} else if before == 0 && len(p.live) > 0 {
		p.since, p.failure, p.tried = time.Now(), nil, true
		p.logger.Debug("the link is up", "address", p.live[0].RemoteAddr())
	}
	p.followPause()
	if alarm.Wake(p.redial); gained {
		for _, f := range p.flows {
			f.stopTimer()
		}
		alarm.Wake(p.arrived)
	}
	alarm.Wake(p.untold) // That also opens the flows that have no stream.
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
