package pulsar_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	clientlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	rest "github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/auth/authtest"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/pulsar"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const victimTopic = "persistent://victim/ns/t"

// secured is a cluster with authentication. The tenants victim and rival have admin
// roles of those names, and the roles writer and reader have grants on victim/ns.
type secured struct {
	*authtest.Keys
	// Node has all four listeners. The second broker has only those with TLS, and
	// an anonymous role.
	*node.Node
	second netmap.Member
	root   *rest.Client
}

func newSecured(t *testing.T) *secured {
	s := &secured{Keys: authtest.New(t)}
	hash, err := bcrypt.GenerateFromPassword([]byte("pw"), bcrypt.MinCost)
	require.NoError(t, err)
	secure := func(c *node.Config) {
		c.TLSListen, c.HTTPSListen, c.Logger = "127.0.0.1:0", "127.0.0.1:0", slog.New(slog.DiscardHandler)
		c.TLSCert, c.TLSKey = s.Issue(c.Name)
		c.Auth.JWTSecret, c.Auth.TLSClientCA, c.Auth.Superusers = s.Secret, s.CA, []string{"root"}
		c.Auth.Htpasswd = s.Write("users", append([]byte("victim:"), hash...))
	}
	s.Node = nodetest.Start(t, func(c *node.Config) { c.Name = "first" }, secure)
	s.root = s.api(s.AdminURL(), "root")
	ctx := bounded(t)
	token, err := s.root.JoinToken(ctx, time.Hour)
	require.NoError(t, err)
	s.second = nodetest.Start(t, func(c *node.Config) {
		c.Name, c.Join, c.Roles = "second", token.Token, []netmap.Role{netmap.Broker}
		c.Listen, c.HTTPListen, c.Auth.AnonymousRole = node.Off, node.Off, "guest"
	}, secure).Member()
	for _, tenant := range []string{"victim", "rival"} {
		require.NoError(t, s.root.CreateTenant(ctx, tenant, rest.Tenant{AdminRoles: []string{tenant}}))
		require.NoError(t, s.api(s.AdminURL(), tenant).CreateNamespace(ctx, names.Namespace(tenant+"/ns")))
		s.topicAt(t, "first", "persistent://"+tenant+"/ns/t", 0)
	}
	require.NoError(t, s.root.CreateSubscription(ctx, victimTopic, "s", rest.Earliest))
	require.NoError(t, s.root.Grant(ctx, rest.OfNamespace("victim/ns"), "writer", policy.Produce))
	require.NoError(t, s.root.Grant(ctx, rest.OfNamespace("victim/ns"), "reader", policy.Consume))
	return s
}

func (s *secured) api(url, role string) *rest.Client {
	token := s.Token(role)
	return rest.NewWith(url, rest.Credentials{Method: auth.Token, Secret: func() (string, error) { return token, nil }, TLS: s.TLS("")})
}

func (s *secured) topicAt(t *testing.T, owner, name string, partitions int) names.Topic {
	require.NoError(t, s.root.CreateTopic(bounded(t), names.Topic(name), partitions))
	require.NoError(t, s.root.MoveTopic(bounded(t), names.Topic(name), owner))
	return names.Topic(name)
}

func send(t *testing.T, transport http.RoundTripper, method, url, body string, headers ...string) (status int, answer string) {
	request, err := http.NewRequestWithContext(bounded(t), method, url, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := transport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func (s *secured) rest(t *testing.T, method, path, token, body string) (status int, answer string) {
	if token == "" {
		return send(t, http.DefaultTransport, method, s.AdminURL()+path, body)
	}
	return send(t, http.DefaultTransport, method, s.AdminURL()+path, body, "Authorization", "Bearer "+token)
}

func withToken(connect *pb.Connect, token string) *pb.Connect {
	connect.AuthMethod, connect.AuthData, connect.ClientVersion = new(auth.Token), []byte(token), new("test")
	return connect
}

func (s *secured) login(t *testing.T, role string, connect *pb.Connect) *raw {
	r := dial(t, s.ServiceURL())
	r.handshake(withToken(connect, s.Token(role)))
	return r
}

// dialTLS logs in with a certificate, under the Go client's name.
func (s *secured) dialTLS(t *testing.T, url, role string) *raw {
	socket, err := tls.Dial("tcp", strings.TrimPrefix(url, "pulsar+ssl://"), s.TLS(role))
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
	r := &raw{t: t, socket: socket, reader: wire.NewReader(socket)}
	r.command(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: new("Pulsar Go 1")}})
	r.expect(pb.Command_CONNECTED)
	return r
}

func (s *secured) client(t *testing.T, url string, authentication client.Authentication) client.Client {
	c, err := client.NewClient(client.ClientOptions{
		URL: url, TLSTrustCertsFilePath: s.CA, Authentication: authentication,
		Logger: clientlog.DefaultNopLogger(), MetricsRegisterer: prometheus.NewRegistry(),
	})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestSecurity(t *testing.T) {
	t.Parallel()
	s := newSecured(t)
	for name, run := range map[string]func(*testing.T, *secured){
		"denials are audited":               denialsAreAudited,
		"every route is guarded":            everyRouteIsGuarded,
		"names in bodies are guarded":       namesInBodiesAreGuarded,
		"every command is guarded":          everyCommandIsGuarded,
		"transactions are private":          transactionsArePrivate,
		"each credential works":             eachCredentialWorks,
		"grants go as far as they say":      grantsGoAsFarAsTheySay,
		"revocation disconnects":            revocationDisconnects,
		"expired tokens are refreshed":      expiredTokensAreRefreshed,
		"requests reach the owner":          requestsReachTheOwner,
		"clients follow a topic with TLS":   clientsFollowWithTLS,
		"other sites need a token":          otherSitesNeedAToken,
		"a changed certificate is served":   changedCertificateIsServed,
		"slow REST senders keep nobody out": slowSendersKeepNobodyOut,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, s)
		})
	}
}

func eachCredentialWorks(t *testing.T, s *secured) {
	basic, err := client.NewAuthenticationBasic("victim", "pw")
	require.NoError(t, err)
	first, topic := s.Member(), s.topicAt(t, "second", "persistent://victim/ns/credentials", 0)
	for _, authentication := range []client.Authentication{basic, client.NewAuthenticationToken(s.Token("writer")), client.NewAuthenticationTLS(s.Issue("writer"))} {
		publish(t, newProducer(t, s.client(t, first.ServiceURLTLS, authentication), client.ProducerOptions{Topic: string(topic)}), texts(0, 1))
	}
	transport := &http.Transport{TLSClientConfig: s.TLS("writer"), DisableKeepAlives: true}
	_, found := send(t, transport, http.MethodGet, first.AdminURLTLS+"/lookup/v2/topic/persistent/victim/ns/credentials", "")
	require.JSONEq(t, fmt.Sprintf(`{"brokerUrl": "", "brokerUrlTls": %q, "httpUrlTls": %q}`, s.second.ServiceURLTLS, s.second.AdminURLTLS), found)
	_, err = s.client(t, s.second.ServiceURLTLS, nil).CreateProducer(client.ProducerOptions{Topic: string(topic)})
	require.ErrorContains(t, err, "AuthorizationError", "the anonymous role has no grant")

	stranger := authtest.New(t).TLS("root")
	stranger.RootCAs = s.TLS("").RootCAs
	_, err = rest.NewWith(first.AdminURLTLS, rest.Credentials{TLS: stranger}).Tenants(bounded(t))
	require.Error(t, err, "another authority's certificate")

	for _, connect := range []*pb.Connect{
		{ClientVersion: new("test")}, {ClientVersion: new("test"), ProxyToBrokerUrl: new("second:1")},
		withToken(&pb.Connect{}, s.Token("root")+"x"), withToken(&pb.Connect{OriginalPrincipal: new("rival")}, s.Token("root")),
	} {
		r := dial(t, s.ServiceURL())
		r.command(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: connect})
		r.expectError(pb.Code_AuthenticationError, "not authenticated")
		r.expectClosed()
	}
}

func (s *secured) reserve(t *testing.T, subscription, role string) {
	status, body := s.rest(t, http.MethodPost, "/admin/v2/namespaces/victim/ns/permissions/subscription/"+subscription, s.Token("victim"), `["`+role+`"]`)
	require.Equal(t, http.StatusNoContent, status, body)
}

func grantsGoAsFarAsTheySay(t *testing.T, s *secured) {
	topic := s.topicAt(t, "first", "persistent://victim/ns/granted", 2)
	require.NoError(t, s.root.Grant(bounded(t), rest.OfTopic(topic), "narrow", policy.Produce|policy.Consume))
	s.reserve(t, "reserved", "narrow")
	part := string(topic.Partition(1))
	reserved := subscribeCommand(part, &pb.Subscribe{})
	reserved.Subscribe.Subscription = new("reserved")
	for role, refused := range map[string][]*pb.Command{
		"writer": {subscribeCommand(part, &pb.Subscribe{}), producerCommand(part, &pb.Producer{InitialSubscription: new("s")})},
		"reader": {producerCommand(part, &pb.Producer{}), reserved},
		"narrow": {
			producerCommand(victimTopic, &pb.Producer{}), producerCommand("non-"+part, &pb.Producer{}),
			{Type: pb.Command_GET_TOPICS_OF_NAMESPACE.Enum(), Topics: &pb.Topics{RequestId: one, Namespace: new("victim/ns")}},
		},
	} {
		r := s.login(t, role, &pb.Connect{})
		for _, command := range refused {
			r.command(command)
			r.expectError(pb.Code_AuthorizationError, role)
		}
	}
	s.login(t, "reader", &pb.Connect{}).subscribe(part, &pb.Subscribe{}, 0)
	r := s.login(t, "narrow", &pb.Connect{}).produce(part, &pb.Producer{})
	r.command(reserved)
	r.expect(pb.Command_SUCCESS)
	for _, spelling := range []string{"reserved", "%72eserved", "%2572eserved"} {
		status, body := s.rest(t, http.MethodDelete, "/admin/v2/persistent/victim/ns/granted/subscription/"+spelling, s.Token("reader"), "")
		require.Equal(t, http.StatusForbidden, status, body)
	}
}

func revocationDisconnects(t *testing.T, s *secured) {
	ctx, topic := bounded(t), s.topicAt(t, "first", "persistent://victim/ns/revoked", 0)
	on := rest.OfNamespace("victim/ns")
	require.NoError(t, s.root.Grant(ctx, on, "leaver", policy.Produce|policy.Consume))
	producer := s.login(t, "leaver", &pb.Connect{}).produce(string(topic), &pb.Producer{})
	consumer := s.login(t, "leaver", &pb.Connect{}).subscribe(string(topic), &pb.Subscribe{}, 0)
	watcher := s.login(t, "leaver", &pb.Connect{})
	watcher.command(&pb.Command{Type: pb.Command_WATCH_TOPIC_LIST.Enum(), WatchTopics: &pb.WatchTopics{
		RequestId: one, WatcherId: one, Namespace: new("victim/ns"), Pattern: new("persistent://victim/ns/none"),
	}})
	watcher.expect(pb.Command_WATCH_TOPIC_LIST_SUCCESS)

	require.NoError(t, s.root.Grant(ctx, on, "leaver", policy.Produce))
	consumer.expectClosed()
	producer.write(sendOf(0, "allowed"))
	producer.receipt()
	require.NoError(t, s.root.Revoke(ctx, on, "leaver"))
	producer.expectClosed()
	watcher.expectClosed()
}

func expiredTokensAreRefreshed(t *testing.T, s *secured) {
	// On a loaded machine the token may expire before it is shown.
	brief := func(refreshable bool) *raw {
		for {
			r, token := dial(t, s.ServiceURL()), s.TokenUntil("writer", time.Now().Add(1500*time.Millisecond))
			connect := withToken(&pb.Connect{Features: &pb.Features{AuthRefresh: &refreshable}}, token)
			r.command(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: connect})
			frame, err := r.next()
			if require.NoError(t, err); frame.Type == pb.Command_CONNECTED {
				return r
			}
		}
	}
	renewing, stale, changing, unable := brief(true), brief(true), brief(true), brief(false)
	for r, token := range map[*raw]string{renewing: s.Token("writer"), stale: s.TokenUntil("writer", time.Unix(1, 0)), changing: s.Token("root")} {
		require.EqualValues(t, "PulsarAuthRefresh", r.expect(pb.Command_AUTH_CHALLENGE).AuthChallenge.Challenge.Data)
		r.command(&pb.Command{Type: pb.Command_AUTH_RESPONSE.Enum(), AuthResponse: &pb.AuthResponse{Response: &pb.Credentials{Data: []byte(token)}}})
	}
	renewing.produce(victimTopic, &pb.Producer{})
	stale.expectError(pb.Code_AuthenticationError, "expired")
	changing.expectError(pb.Code_AuthenticationError, "cannot change its role")
	for _, r := range []*raw{stale, changing, unable} {
		r.expectClosed()
	}
}

func requestsReachTheOwner(t *testing.T, s *secured) {
	// The second broker has no plain listener to redirect to.
	ctx, here := bounded(t), s.api(s.AdminURL(), "reader")
	there := rest.NewWith(s.second.AdminURLTLS, rest.Credentials{TLS: s.TLS("reader")})
	for partitions := range 3 {
		topic := s.topicAt(t, "second", fmt.Sprint("persistent://victim/ns/far", partitions), partitions)
		require.NoError(t, here.CreateSubscription(ctx, topic, "a/b ?", rest.Earliest))
		require.True(t, rest.HasStatus(here.CreateSubscription(ctx, topic, "a/b ?", rest.Earliest), http.StatusConflict))
		for _, api := range []*rest.Client{here, there} {
			list, err := api.Subscriptions(ctx, topic)
			require.NoError(t, err)
			require.Equal(t, []string{"a/b ?"}, list)
		}
		require.NoError(t, s.root.MoveTopic(ctx, topic, "first"))
		require.NoError(t, there.DeleteSubscription(ctx, topic, "a/b ?", false))
		list, err := here.Subscriptions(ctx, topic)
		require.NoError(t, err)
		require.Empty(t, list)
	}
}

func clientsFollowWithTLS(t *testing.T, s *secured) {
	topic := s.topicAt(t, "second", "persistent://victim/ns/moving", 0)

	// A Go client at the wrong broker is subscribed at the owner, and sent there.
	r := s.dialTLS(t, s.Member().ServiceURLTLS, "victim")
	r.command(subscribeCommand(string(topic), &pb.Subscribe{}))
	r.expect(pb.Command_SUCCESS)
	require.Equal(t, s.second.ServiceURLTLS, r.expect(pb.Command_CLOSE_CONSUMER).CloseConsumer.GetServiceUrlTls())
	require.Equal(t, s.second.ServiceURLTLS, r.produce(string(topic), &pb.Producer{}).expect(pb.Command_CLOSE_PRODUCER).CloseProducer.GetServiceUrlTls())
	list, err := s.root.Subscriptions(bounded(t), topic)
	require.NoError(t, err)
	require.Equal(t, []string{"s"}, list)

	c := s.client(t, s.Member().ServiceURLTLS, client.NewAuthenticationToken(s.Token("victim")))
	consumer := newConsumer(t, c, client.ConsumerOptions{Topic: string(topic), SubscriptionName: "s"})
	r.command(subscribeCommand(string(topic), &pb.Subscribe{}))
	r.expectError(pb.Code_ConsumerBusy, "")

	plain := s.login(t, "victim", &pb.Connect{})
	plain.command(producerCommand(string(topic), &pb.Producer{}))
	plain.expectError(pb.Code_ServiceNotReady, "served by second")
	plain.command(lookupCommand(string(topic)))
	require.Contains(t, plain.expect(pb.Command_LOOKUP_RESPONSE).LookupResponse.GetMessage(), "has no --listen")

	producer := newProducer(t, c, client.ProducerOptions{Topic: string(topic)})
	require.NoError(t, s.root.MoveTopic(bounded(t), topic, "first"))
	publish(t, producer, texts(0, 100))
	require.Equal(t, texts(0, 100), payloads(take(t, consumer.Receive, 100)))
}

// Every request goes to the test's own nodes; only its headers differ.
func otherSitesNeedAToken(t *testing.T, s *secured) {
	const path = "/admin/v2/brokers/version"
	for name, c := range map[string]struct {
		url, certificate, authorization string
		foreign                         int
	}{
		"token":       {s.AdminURL(), "", "Bearer " + s.Token("victim"), http.StatusOK},
		"basic":       {s.AdminURL(), "", "Basic dmljdGltOnB3", http.StatusForbidden},
		"certificate": {s.Member().AdminURLTLS, "site", "", http.StatusForbidden},
		"anonymous":   {s.second.AdminURLTLS, "", "", http.StatusForbidden},
	} {
		transport := &http.Transport{TLSClientConfig: s.TLS(c.certificate), DisableKeepAlives: true}
		for header, want := range map[[2]string]int{
			{"Origin", c.url}: http.StatusOK, {"Origin", "https://other.example"}: c.foreign, {"Sec-Fetch-Site", "cross-site"}: c.foreign,
		} {
			status, body := send(t, transport, http.MethodGet, c.url+path, "", "Authorization", c.authorization, header[0], header[1])
			require.Equal(t, want, status, "%s with %v: %s", name, header, body)
		}
	}
	status, _ := send(t, http.DefaultTransport, http.MethodGet, s.AdminURL()+path, "", "Host", "rebound.example")
	require.Equal(t, http.StatusForbidden, status)
	status, _ = s.rest(t, http.MethodGet, path+"?token="+s.Token("root"), "", "")
	require.Equal(t, http.StatusUnauthorized, status, "only a WebSocket may have its token in the URL")
	status, _ = s.rest(t, http.MethodGet, "/debug/pprof/goroutine", s.Token("root"), "")
	require.Equal(t, http.StatusOK, status)
}

func changedCertificateIsServed(t *testing.T, s *secured) {
	cert, key := s.Issue("renewed")
	for name, path := range map[string]string{"second.pem": cert, "second.key": key} {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		s.Write(name, content)
	}
	config := s.TLS("")
	for _, url := range []string{s.second.ServiceURLTLS, s.second.AdminURLTLS} {
		_, address, _ := strings.Cut(url, "://")
		require.Eventually(t, func() bool {
			socket, err := tls.Dial("tcp", address, config)
			return err == nil && socket.Close() == nil && socket.ConnectionState().PeerCertificates[0].Subject.CommonName == "renewed"
		}, patience, 100*time.Millisecond)
	}
}

func slowSendersKeepNobodyOut(t *testing.T, s *secured) {
	require.NoError(t, s.root.CreateTenant(bounded(t), "flood", rest.Tenant{AdminRoles: []string{"flood"}}))
	token := s.Token("flood")
	for range 256 { // They announce more than a role's share.
		socket, err := net.Dial("tcp", strings.TrimPrefix(s.AdminURL(), "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		_, err = fmt.Fprintf(socket, "PUT /admin/v2/namespaces/flood/ns HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n"+
			"Content-Length: 1048576\r\nExpect: 100-continue\r\n\r\n", token)
		require.NoError(t, err)
		response, err := http.ReadResponse(bufio.NewReader(socket), nil)
		require.NoError(t, err)
		require.Equal(t, http.StatusContinue, response.StatusCode)
	}
	require.NoError(t, s.api(s.AdminURL(), "flood").CreateNamespace(bounded(t), "flood/during-flood"))
	require.NoError(t, s.api(s.AdminURL(), "victim").CreateNamespace(bounded(t), "victim/during-flood"))
}

func TestFloodStopsOnlyItsRole(t *testing.T) {
	t.Parallel()
	keys := authtest.New(t)
	known, err := catalog.Open(bounded(t), metatest.New(t), "test")
	require.NoError(t, err)
	for _, tenant := range []string{"flood", "calm"} {
		require.NoError(t, known.CreateTenant(bounded(t), tenant, catalog.Tenant{AdminRoles: []string{tenant}}))
	}
	authenticator, err := auth.NewAuthenticator(auth.Settings{JWTSecret: keys.Secret, Superusers: []string{"root"}}, nil)
	require.NoError(t, err)
	const connections = 20
	var waiting atomic.Int32
	listener, url := listen(t)
	server := pulsar.NewServer(pulsar.Options{
		Catalog: known, Guard: auth.NewGuard(auth.GuardOptions{Authenticator: authenticator, Catalog: known, Connections: connections}),
		Broker: &outsider{url: url, open: func(ctx context.Context) error {
			waiting.Add(1)
			defer waiting.Add(-1)
			<-ctx.Done()
			return ctx.Err()
		}},
	})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	login := func(role string) *raw {
		r := dial(t, url)
		r.command(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: withToken(&pb.Connect{}, keys.Token(role))})
		return r
	}
	// stall opens producers that never get ready, and returns the refusals.
	stall := func(r *raw, tenant string, count uint64, padding int) (answers string) {
		request := bulkyProducer(padding)
		var frames []byte
		for id := range count {
			command := producerCommand(tenant+"/ns/t", request)
			command.Producer.ProducerId = &id
			frames = wire.AppendCommand(frames, command)
		}
		r.write(frames)
		answers, _ = r.answersTo(&pb.Command{Type: pb.Command_PONG.Enum(), Pong: &pb.Empty{}})
		return answers
	}

	var flood []*raw
	for range connections / 2 {
		flood = append(flood, login("flood"))
		flood[len(flood)-1].expect(pb.Command_CONNECTED)
	}
	login("flood").expectError(pb.Code_TooManyRequests, "--max-connections")
	require.Empty(t, stall(flood[0], "flood", 9000, 0))
	const workers = 16 + 16384/2
	require.Eventually(t, func() bool { return waiting.Load() == workers }, patience, time.Millisecond)
	var refusals string
	for _, r := range flood[1:6] {
		refusals += stall(r, "flood", 16, 2_000_000)
	}
	require.Contains(t, refusals, "has its share")

	calm := login("calm")
	calm.expect(pb.Command_CONNECTED)
	require.Empty(t, stall(calm, "calm", 1000, 10_000))
	require.Eventually(t, func() bool { return waiting.Load() >= workers+1000 }, patience, time.Millisecond)
	calm.command(lookupCommand("calm/ns/t"))
	require.Equal(t, pb.LookupResponse_CONNECT, calm.expect(pb.Command_LOOKUP_RESPONSE).LookupResponse.GetOutcome())

	// What the flood held comes back when it leaves.
	for _, r := range flood {
		require.NoError(t, r.socket.Close())
	}
	require.Eventually(t, func() bool { return waiting.Load() == 1000 }, patience, time.Millisecond)
	again := login("flood")
	again.expect(pb.Command_CONNECTED)
	require.Empty(t, stall(again, "flood", 8, 2_000_000))
}
