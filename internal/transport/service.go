package transport

import (
	"fmt"
	"slices"
	"time"
)

// Access says who may open streams to a service.
type Access uint8

const (
	// OwnCluster admits the nodes of this cluster.
	OwnCluster Access = iota
	// OtherClusters admits any node with a certificate that Service.Allow accepts.
	OtherClusters
	// Anyone also admits peers without a certificate. Those that no other service
	// admits are guests: their session ends after 30 s, 16 streams or 1 MiB.
	Anyone
)

// Service takes the streams that peers open under one name.
type Service struct {
	Access Access
	// Allow has the last word on a peer that Access admits; its error goes to that
	// peer. It is required with OtherClusters, because anyone can make an
	// authority. It runs for every new stream, and for new sessions from outside
	// the cluster, and must not block.
	Allow func(Peer) error
	// Accept gets each stream on a goroutine of its own. It calls Handle and
	// returns, or loops on Recv.
	Accept func(*Stream)
}

func (s *Service) check(name string, peer Peer) error {
	switch {
	case s.Access == OwnCluster && !peer.Own:
		return fmt.Errorf("service %q is only for nodes of its own cluster", name)
	case s.Access == OtherClusters && peer.Authority == "":
		return fmt.Errorf("service %q needs a node's certificate", name)
	case s.Allow != nil:
		return s.Allow(peer)
	}
	return nil
}

// Register offers a service to all sessions, until unregister is called; streams
// that are open then stay so. It panics if the name is in use or the service is
// incomplete, which are mistakes in the program.
func (e *Endpoint) Register(name string, service Service) (unregister func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.services[name] != nil || service.Accept == nil || service.Access == OtherClusters && service.Allow == nil {
		panic(fmt.Sprintf("transport: service %q is registered twice, or lacks Accept or Allow", name))
	}
	e.services[name] = &service
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.services[name] == &service {
			delete(e.services, name)
		}
	}
}

func (e *Endpoint) authorize(name string, peer Peer) (*Service, error) {
	e.mu.Lock()
	service := e.services[name]
	e.mu.Unlock()
	if service == nil {
		return nil, &Error{Code: CodeNoService, Text: fmt.Sprintf("the peer has no service %q", name)}
	}
	if err := service.check(name, peer); err != nil {
		return nil, export(err, CodeDenied)
	}
	return service, nil
}

// knows reports whether a peer is more than a guest.
func (e *Endpoint) knows(peer Peer) bool {
	if peer.Own {
		return true
	}
	var names []string
	e.mu.Lock()
	for name, service := range e.services {
		if service.Access == OtherClusters {
			names = append(names, name)
		}
	}
	e.mu.Unlock()
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := e.authorize(name, peer)
		return err == nil
	})
}

// freeGuestPlace is for a session whose peer has become known.
func (e *Endpoint) freeGuestPlace(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.guests, s)
}

const (
	maxGuests       = 64
	guestTime       = 30 * time.Second
	guestStreams    = 16
	guestBytes      = 1 << 20
	guestFrameBytes = 4 * guestBytes // counts framing too, before and after decompression
)

// guest counts what an unknown peer has used. A nil guest has no limits.
type guest struct{ streams, bytes, frameBytes int }

var (
	errGuestStreams = fmt.Errorf("an unknown peer may open only %d streams", guestStreams)
	errGuestBytes   = fmt.Errorf("an unknown peer may send only %d bytes", guestBytes)
)

func (g *guest) open() error {
	if g != nil {
		if g.streams++; g.streams > guestStreams {
			return errGuestStreams
		}
	}
	return nil
}

func (g *guest) begin(size int) error {
	if g != nil {
		if g.bytes += size + messageOverhead; g.bytes > guestBytes {
			return errGuestBytes
		}
	}
	return nil
}

func (g *guest) receive(size int) error {
	if g != nil {
		if g.frameBytes += size; g.frameBytes > guestFrameBytes {
			return errGuestBytes
		}
	}
	return nil
}
