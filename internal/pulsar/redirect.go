package pulsar

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A topic can move between a client's lookup and its PRODUCER or SUBSCRIBE.
// Most clients take ServiceNotReady as the cue to look again. The Go client
// hands any refusal of a first creation to the application, so it is told that
// the request succeeded, and at once that it must move to the owner.

// noRequest is the request id of a close that the server starts.
const noRequest uint64 = math.MaxUint64

// peerVersion starts a request to ServePeer, which goes on with the client's
// auth.Identity and its SUBSCRIBE. The reply is empty, or the owner's pb.Error.
const peerVersion = 1

// redirectTo returns the owner if err is to be answered that way.
func (c *conn) redirectTo(err error) (owner string, ok bool) {
	if to, ok := c.assigned(err); ok && c.goClient {
		return to.Node, true
	}
	return "", false
}

// assigned returns where a client that was detached for the given reason should
// go, unless it has to look the topic up. A proxied client would take any URL
// back to this broker.
func (c *conn) assigned(reason error) (topic.Location, bool) {
	if moved, ok := errors.AsType[*topic.MovedError](reason); ok && !c.proxied && c.checkReachable(moved.To) == nil {
		return moved.To, true
	}
	return topic.Location{}, false
}

// assignedURLs is assigned as the fields of CLOSE_PRODUCER and CLOSE_CONSUMER.
func (c *conn) assignedURLs(reason error) (plain, secure *string) {
	to, _ := c.assigned(reason)
	return urlsOf(to)
}

// urlsOf returns a broker's URLs, of which the client picks by its own setting.
func urlsOf(l topic.Location) (plain, secure *string) {
	if l.ServiceURL != "" {
		plain = &l.ServiceURL
	}
	if l.ServiceURLTLS != "" {
		secure = &l.ServiceURLTLS
	}
	return plain, secure
}

// checkReachable refuses a broker that lacks the kind of listener that this
// client uses. The client would dial an empty address.
func (c *conn) checkReachable(l topic.Location) error {
	url, flag := l.ServiceURL, "--listen"
	if _, secure := c.socket.(*tls.Conn); secure {
		url, flag = l.ServiceURLTLS, "--tls-listen"
	}
	if url == "" {
		return fmt.Errorf("%w: broker %s serves the topic, and has no %s", errElsewhere, l.Node, flag)
	}
	return nil
}

// subscribeAt subscribes at the topic's owner on the client's behalf, and closes
// that consumer again. A client that hears of success expects every message from
// then on, so its subscription must exist by then.
func (c *conn) subscribeAt(ctx context.Context, owner string, r *pb.Subscribe) error {
	command, err := r.MarshalVT()
	if err != nil {
		return err
	}
	reply, err := c.server.options.CallPeer(ctx, owner, varint.AppendBlob(c.id.Append(varint.Append(nil, peerVersion)), command))
	if err != nil {
		return fmt.Errorf("%w: asking %s: %w", errElsewhere, owner, err)
	}
	if len(reply) == 0 {
		return nil
	}
	answer := new(pb.Error)
	if err := answer.UnmarshalVT(reply); err != nil {
		return err
	}
	return refusal{answer}
}

// ServePeer answers the subscribeAt of another broker of the cluster. It plays
// the client on a connection of its own, so the same checks apply.
func (s *Server) ServePeer(ctx context.Context, request []byte) ([]byte, error) {
	d, r := &varint.Decoder{Rest: request}, new(pb.Subscribe)
	if version := d.Number(); version != peerVersion {
		return nil, fmt.Errorf("a subscription was passed on in version %d, and this broker reads version %d", version, peerVersion)
	}
	id := auth.ReadIdentity(d)
	if err := errors.Join(r.UnmarshalVT(d.Blob()), d.Err); err != nil {
		return nil, err
	}
	if !s.enter() {
		return nil, topic.ErrClosed
	}
	defer s.running.Done()
	socket, inner := net.Pipe()
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	c := newConn(s, inner, func() {})
	c.id, c.vouched = id, true
	s.running.Go(c.serve)

	reader := wire.NewReader(socket)
	for _, command := range []*pb.Command{
		{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: new(s.version()), ProtocolVersion: new(int32(protocolVersion))}},
		{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: r},
		{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{ConsumerId: r.ConsumerId, RequestId: r.RequestId}},
	} {
		answer, err := exchange(socket, reader, command)
		if err != nil {
			return nil, err
		}
		if answer.Error != nil {
			return answer.Error.MarshalVT()
		}
	}
	return nil, nil
}

// exchange sends a command and returns the CONNECTED, SUCCESS or ERROR that
// answers it.
func exchange(socket net.Conn, reader *wire.Reader, command *pb.Command) (*pb.Command, error) {
	_, err := socket.Write(wire.AppendCommand(nil, command))
	for ; err == nil; err = reader.Fill() {
		for frame := new(wire.Frame); reader.Next(frame); {
			switch frame.Type {
			case pb.Command_CONNECTED, pb.Command_SUCCESS, pb.Command_ERROR:
				return frame.Decode()
			}
		}
	}
	return nil, err
}
