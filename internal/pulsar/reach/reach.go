// Package reach holds what every client of Pulsar's protocol in this program needs
// to get to a broker: service URLs, dialling, credentials, lookups, pairing requests with
// answers, and which refusals are final. It leaves reading and writing to its caller.
package reach

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// TLSScheme starts a service URL that asks for TLS.
const TLSScheme = "pulsar+ssl://"

// ConnectRequest stands for CONNECT, which has no request id of its own.
const ConnectRequest = 0

const (
	protocolVersion = 20
	maxRedirects    = 20
)

// Service is a cluster, and the credentials for it.
type Service struct {
	// URL is pulsar://host:port, or pulsar://host:port,host:port. With TLSScheme
	// every connection uses TLS.
	URL string
	TLS *tls.Config
	// Method is Pulsar's name for what Secret returns. Without it, a certificate in
	// TLS is the proof.
	Method string
	Secret func() (string, error)
}

// Route says how to reach a broker: at Address, which is a proxy if Broker is set.
type Route struct{ Address, Broker string }

// Addresses returns the host:port pairs of a service URL.
func Addresses(url string) ([]string, error) {
	scheme, hosts, _ := strings.Cut(strings.TrimSuffix(url, "/"), "://")
	ok := scheme == "pulsar" || scheme+"://" == TLSScheme
	addresses := strings.Split(hosts, ",")
	for _, address := range addresses {
		host, port, _ := net.SplitHostPort(address)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" || !ok {
			return nil, fmt.Errorf("service URL %q is not of the form pulsar://host:port or pulsar+ssl://host:port", url)
		}
	}
	return addresses, nil
}

// RouteTo returns the route to a broker's URL, through a proxy's address if given.
func RouteTo(url, proxy string) (Route, error) {
	addresses, err := Addresses(url)
	switch {
	case err != nil:
		return Route{}, err
	case proxy != "":
		return Route{Address: proxy, Broker: addresses[0]}, nil
	}
	return Route{Address: addresses[0]}, nil
}

func (s Service) secure() bool { return strings.HasPrefix(s.URL, TLSScheme) }

// Redirect is an answer that names a broker.
type Redirect interface {
	GetServiceUrl() string
	GetServiceUrlTls() string
}

// URLIn picks the kind of URL that the service has.
func (s Service) URLIn(r Redirect) string {
	if s.secure() {
		return r.GetServiceUrlTls()
	}
	return r.GetServiceUrl()
}

// Dial opens a socket.
func (s Service) Dial(ctx context.Context, to Route, timeout time.Duration) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: timeout}
	if s.secure() {
		return (&tls.Dialer{NetDialer: dialer, Config: s.TLS}).DialContext(ctx, "tcp", to.Address)
	}
	return dialer.DialContext(ctx, "tcp", to.Address)
}

func (s Service) credentials() (*pb.Credentials, error) {
	if s.Method != "" {
		data, err := s.Secret()
		return &pb.Credentials{Method: &s.Method, Data: []byte(data)}, err
	}
	if s.secure() && s.TLS != nil && len(s.TLS.Certificates) > 0 {
		return &pb.Credentials{Method: new(auth.Certificate), Data: []byte{}}, nil
	}
	return &pb.Credentials{}, nil
}

// Connect returns a connection's first command.
func (s Service) Connect(client string, to Route) (*pb.Command, error) {
	credentials, err := s.credentials()
	connect := &pb.Connect{
		ClientVersion: &client, ProtocolVersion: new(int32(protocolVersion)),
		AuthMethod: credentials.Method, AuthData: credentials.Data, Features: &pb.Features{AuthRefresh: new(true)},
	}
	if to.Broker != "" {
		connect.ProxyToBrokerUrl = &to.Broker
	}
	return &pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: connect}, err
}

// Refresh returns the frame that answers a broker's request for new credentials.
func (s Service) Refresh() ([]byte, error) {
	credentials, err := s.credentials()
	return wire.AppendCommand(nil, &pb.Command{Type: pb.Command_AUTH_RESPONSE.Enum(), AuthResponse: &pb.AuthResponse{Response: credentials}}), err
}

// Answers returns the id of the request that a command answers, if it does. An
// ERROR may also be the answer to CONNECT, whatever id it names.
func Answers(c *pb.Command) (request uint64, ok bool) {
	switch c.GetType() {
	case pb.Command_CONNECTED:
		return ConnectRequest, true
	case pb.Command_SUCCESS:
		return c.Success.GetRequestId(), true
	case pb.Command_ERROR:
		return c.Error.GetRequestId(), true
	case pb.Command_PRODUCER_SUCCESS:
		return c.ProducerSuccess.GetRequestId(), true
	case pb.Command_LOOKUP_RESPONSE:
		return c.LookupResponse.GetRequestId(), true
	case pb.Command_PARTITIONED_METADATA_RESPONSE:
		return c.PartitionsResponse.GetRequestId(), true
	case pb.Command_GET_LAST_MESSAGE_ID_RESPONSE:
		return c.LastMessageIdResponse.GetRequestId(), true
	case pb.Command_GET_SCHEMA_RESPONSE:
		return c.FetchSchemaResponse.GetRequestId(), true
	case pb.Command_ACK_RESPONSE:
		return c.AckResponse.GetRequestId(), true
	}
	return 0, false
}

// Lookup returns the route to the broker that serves a topic. It starts at one of the
// service's hosts. ask sends a command along a route, and returns the answer.
func (s Service) Lookup(topic names.Topic, at Route, ask func(Route, func(request uint64) *pb.Command) (*pb.Command, error)) (Route, error) {
	authoritative := false
	for range maxRedirects {
		reply, err := ask(at, func(request uint64) *pb.Command {
			return &pb.Command{Type: pb.Command_LOOKUP.Enum(), Lookup: &pb.Lookup{Topic: new(string(topic)), RequestId: &request, Authoritative: &authoritative}}
		})
		if err != nil {
			return Route{}, err
		}
		answer := reply.GetLookupResponse()
		if answer.GetOutcome() == pb.LookupResponse_FAILED {
			return Route{}, &Refusal{answer.GetCode(), answer.GetMessage()}
		}
		proxy := ""
		if answer.GetProxyThroughServiceUrl() {
			proxy = at.Address
		}
		if at, err = RouteTo(s.URLIn(answer), proxy); err != nil || answer.GetOutcome() == pb.LookupResponse_CONNECT {
			return at, err
		}
		authoritative = answer.GetAuthoritative()
	}
	return Route{}, fmt.Errorf("the lookup was redirected %d times", maxRedirects)
}

// Refusal is an error that a broker sent.
type Refusal struct {
	Code    pb.Code
	Message string
}

func (r *Refusal) Error() string { return fmt.Sprintf("the broker answered %v: %s", r.Code, r.Message) }

// Refused says whether err is a refusal with this code.
func Refused(err error, code pb.Code) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}

// Final says whether trying again would only bring the same error.
func Final(err error) bool {
	r, ok := errors.AsType[*Refusal](err)
	if !ok {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return untrusted || errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge)
	}
	switch r.Code {
	case pb.Code_AuthenticationError, pb.Code_AuthorizationError, pb.Code_UnsupportedVersionError,
		pb.Code_TopicNotFound, pb.Code_InvalidTopicName, pb.Code_TopicTerminatedError, pb.Code_IncompatibleSchema,
		pb.Code_NotAllowedError, pb.Code_ProducerFenced, pb.Code_ChecksumError:
		return true
	}
	return false
}
