package pulsar

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	protocolVersion = 21

	handshakeTimeout = 10 * time.Second
	// maxHandshake is the frame limit until CONNECT has been accepted.
	maxHandshake = 64 << 10
	// verifyEvery is how soon a connection notices that its password or key is gone.
	verifyEvery = 30 * time.Second
	// refreshTimeout is how long a client has to show new credentials.
	refreshTimeout = 10 * time.Second
	// refreshRequest is the challenge that asks for them.
	refreshRequest = "PulsarAuthRefresh"
)

// goVersion matches how the official Go client names itself.
var goVersion = regexp.MustCompile(`^Pulsar[- ]Go`)

// login is a connection's proof of its role. Its mutex guards it.
type login struct {
	// credentials are replaced, and never changed.
	credentials *auth.Credentials
	refreshable bool
	// timer verifies the credentials again or, once challenged, gives up.
	timer      *time.Timer
	challenged bool
}

// identity is who the client is. It does not change after the handshake.
func (c *conn) identity() auth.Identity { return c.id }

// role is empty while authentication is off.
func (c *conn) role() string { return c.identity().Role }

func (c *conn) handshake(frame *wire.Frame) error {
	if frame.Type != pb.Command_CONNECT {
		return fmt.Errorf("%w: the first command is %v, not CONNECT", errProtocol, frame.Type)
	}
	command, err := frame.Decode()
	if err != nil {
		return err
	}
	connect := command.Connect
	c.clientVersion = fmt.Sprintf("%.200s", connect.GetClientVersion())
	c.goClient = goVersion.MatchString(c.clientVersion)
	c.proxied = connect.GetProxyToBrokerUrl() != ""
	if err := c.logIn(connect); err != nil {
		return c.dismiss(err)
	}
	c.connected = true
	c.maxMessage = c.server.options.Catalog.Defaults().MaxMessageSize
	c.reply(&pb.Command{Type: pb.Command_CONNECTED.Enum(), Connected: &pb.Connected{
		ServerVersion:   new(c.server.version()),
		ProtocolVersion: new(min(connect.GetProtocolVersion(), protocolVersion)),
		MaxMessageSize:  new(int32(c.maxMessage)),
		Features:        &pb.Features{PartitionsWithoutAutoCreation: new(true), TopicWatchers: new(true)},
	}})
	c.startPings()
	c.server.rights.add(c)
	return c.socket.SetDeadline(time.Time{})
}

// logIn gives the connection its identity, and a place among its role's.
func (c *conn) logIn(connect *pb.Connect) error {
	guard := c.server.options.Guard
	if c.vouched {
		return nil
	}
	if guard.On() && connect.GetOriginalPrincipal()+connect.GetOriginalAuthData() != "" {
		return fmt.Errorf("%w: a proxy may not act for another role; use one that passes TCP through", auth.ErrUnauthenticated)
	}
	credentials := &auth.Credentials{Method: connect.GetAuthMethod(), Data: string(connect.AuthData)}
	if secure, ok := c.socket.(*tls.Conn); ok {
		credentials.TLS = new(secure.ConnectionState())
	}
	id, err := c.authenticate(credentials)
	if err != nil {
		return err
	}
	leave, err := guard.Connect(id)
	if err != nil {
		return err
	}
	c.leave()
	c.id, c.leave = id, leave
	if guard.On() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.login = login{credentials: credentials, refreshable: connect.Features.GetAuthRefresh(), timer: time.AfterFunc(untilVerified(id), c.verify)}
	}
	return nil
}

func (c *conn) authenticate(credentials *auth.Credentials) (auth.Identity, error) {
	ctx, cancel := context.WithTimeout(c.ctx, handshakeTimeout)
	defer cancel()
	return c.server.options.Guard.Authenticate(ctx, *credentials)
}

func untilVerified(id auth.Identity) time.Duration {
	if id.Expires.IsZero() {
		return verifyEvery
	}
	return min(verifyEvery, max(time.Until(id.Expires), time.Millisecond))
}

// dismiss tells the client why its connection ends, and returns that reason.
func (c *conn) dismiss(reason error) error {
	defer time.AfterFunc(farewellTimeout, func() { c.close(reason) }).Stop()
	c.reply(failure(noRequest, reason))
	_ = c.await(func() bool { return c.out.replyBytes == 0 }) // it closes either way
	return reason
}

// verify checks that the credentials still hold, and else asks for new ones.
func (c *conn) verify() {
	c.mu.Lock()
	before := c.login
	c.mu.Unlock()
	id, err := c.authenticate(before.credentials)

	c.mu.Lock()
	defer c.mu.Unlock()
	switch l := &c.login; {
	case c.out.stopped || l.credentials != before.credentials:
	case err == nil:
		l.challenged = false
		l.timer.Reset(untilVerified(id))
	case errors.Is(err, auth.ErrUnavailable) && !l.challenged && l.credentials.Method == auth.Basic:
		l.timer.Reset(refreshTimeout) // Others' wrong passwords must not end this connection.
	case l.challenged || !l.refreshable:
		c.close(err)
	default:
		l.challenged = true
		l.timer.Reset(refreshTimeout)
		c.queueCommand(&pb.Command{Type: pb.Command_AUTH_CHALLENGE.Enum(), AuthChallenge: &pb.AuthChallenge{
			ServerVersion: new(c.server.version()), ProtocolVersion: new(int32(protocolVersion)),
			Challenge: &pb.Credentials{Method: &l.credentials.Method, Data: []byte(refreshRequest)},
		}})
	}
}

// refresh takes new credentials, which must be for the same role.
func (c *conn) refresh(r *pb.AuthResponse) error {
	c.mu.Lock()
	old := c.login.credentials
	c.mu.Unlock()
	if old == nil {
		return fmt.Errorf("%w: AUTH_RESPONSE while authentication is off", errProtocol)
	}
	credentials := &auth.Credentials{Method: old.Method, Data: string(r.Response.GetData()), TLS: old.TLS}
	id, err := c.authenticate(credentials)
	if err == nil && id.Role != c.role() {
		err = fmt.Errorf("%w: a connection cannot change its role from %.200q to %.200q", auth.ErrUnauthenticated, c.role(), id.Role)
	}
	if err != nil {
		return c.dismiss(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.login.credentials, c.login.challenged = credentials, false
	c.login.timer.Reset(untilVerified(id))
	return nil
}
