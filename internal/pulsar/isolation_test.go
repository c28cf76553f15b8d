package pulsar_test

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	clientlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// These tests take every route and every command from the code, so a new one is
// refused to strangers or is listed here with the reason why it need not be.

// probes need no credentials.
var probes = []string{"GET /longhaul/v1/session", "GET /admin/v2/brokers/health", "GET /admin/v2/brokers/ready", "GET " + admin.LivePath, "GET " + admin.ReadyPath}

// openRoutes tell any role only about the cluster, or about the role's own doings.
var openRoutes = []string{
	"GET /admin/v2/brokers/version", "GET /admin/v2/clusters", "GET /longhaul/v1/nearest-broker",
	"GET /admin/v3/transactions/transactionMetadata/{most}/{least}",
	"GET /longhaul/v1/namespaces", "GET /longhaul/v1/topics", "GET /longhaul/v1/topics/figures",
}

var wildcard = regexp.MustCompile(`\{[^}]*\}`)

// requestFor fills a route's wildcards with the names in a tenant.
func requestFor(pattern, tenant string) (method, path string) {
	method, path, ok := strings.Cut(pattern, " ")
	if !ok {
		method, path = http.MethodPost, pattern
	}
	values := map[string]string{"{tenant}": tenant, "{ns}": "ns", "{topic}": "t", "{subscription}": "s"}
	return method, wildcard.ReplaceAllStringFunc(strings.TrimSuffix(path, "{$}"), func(name string) string { return cmp.Or(values[name], "0") })
}

func everyRouteIsGuarded(t *testing.T, s *secured) {
	matches := func(expression, pattern string) bool { return regexp.MustCompile(expression).MatchString(pattern) }
	for _, pattern := range admin.Patterns() {
		method, path := requestFor(pattern, "victim")
		_, missing := requestFor(pattern, "absent")
		if slices.Contains(probes, pattern) {
			status, _ := s.rest(t, method, path, "", "")
			require.Equal(t, http.StatusOK, status, pattern)
			continue
		}
		for _, token := range []string{"", s.Token("root") + "x"} {
			status, _ := s.rest(t, method, path+"?force=true", token, "{}")
			require.Equal(t, http.StatusUnauthorized, status, pattern)
		}
		if strings.HasPrefix(pattern, "/") && strings.HasSuffix(pattern, "/") {
			status, _ := s.rest(t, method, path, s.Token("rival"), "{}")
			require.Contains(t, []int{http.StatusForbidden, http.StatusNotFound, http.StatusNotImplemented}, status, "%s is only there to refuse", pattern)
			continue
		}
		if slices.Contains(openRoutes, pattern) {
			_, body := s.rest(t, method, path, s.Token("rival"), "{}")
			require.NotContains(t, body, "victim", pattern)
			continue
		}
		refused := func(role, path string) string {
			status, body := s.rest(t, method, path, s.Token(role), "{}")
			require.Equal(t, http.StatusForbidden, status, "%s as %s: %s", pattern, role, body)
			return body
		}
		require.Equal(t, refused("rival", path), strings.ReplaceAll(refused("rival", missing), "absent", "victim"), "%s tells what exists", pattern)

		// Rights inside the tenant go no further than they should.
		if matches(`^[^G].*/tenants/|/move$`, pattern) {
			refused("victim", path)
		}
		changes := method != http.MethodGet && !matches(`/backlogSize$`, pattern) || matches(`/ws/`, pattern)
		reads := matches(`\{subscription\}|/ledger/|/examinemessage|/reader/|/browse$`, pattern)
		if reads || changes && !matches(`^POST /topics/|/producer/|^POST /admin/v2/schemas/`, pattern) {
			refused("writer", path)
		}
		if changes && !matches(`\{topic\}/(all_)?subscription/|/ws/v./(consumer|reader)|^POST /admin/v2/schemas/.*/(version|compatibility)$`, pattern) {
			refused("reader", path)
		}
	}
}

func namesInBodiesAreGuarded(t *testing.T, s *secured) {
	for path, body := range map[string]string{
		"/admin/v2/persistent/rival/ns/copy":                     `{"PULSAR.SHADOW_SOURCE": "persistent://%s/ns/t"}`,
		"/longhaul/v1/topics/persistent/rival/ns/copy/shadow-of": `{"source": "persistent://%s/ns/t"}`,
		"/admin/v2/persistent/rival/ns/t/shadowTopics":           `["persistent://%s/ns/t"]`,
		"/admin/v2/persistent/rival/ns/t/properties":             `{"PULSAR.SHADOW_SOURCE": "persistent://%s/ns/t"}`,
		"/admin/v2/persistent/rival/ns%2F..%2F..%2Fv/t":          `{"k": "%s"}`,
	} {
		status, existing := s.rest(t, http.MethodPut, path, s.Token("rival"), fmt.Sprintf(body, "victim"))
		_, missing := s.rest(t, http.MethodPut, path, s.Token("rival"), fmt.Sprintf(body, "absent"))
		require.GreaterOrEqual(t, status, http.StatusBadRequest, path)
		require.Equal(t, existing, strings.ReplaceAll(missing, "absent", "victim"), path)
	}
}

// ownCommands name no topic or namespace. They reach only what their connection has
// opened, or a transaction, whose coordinator checks the role.
var ownCommands = []pb.Command_Type{
	pb.Command_PING, pb.Command_PONG, pb.Command_SEND, pb.Command_ACK, pb.Command_FLOW, pb.Command_CLOSE_PRODUCER, pb.Command_CLOSE_CONSUMER,
	pb.Command_UNSUBSCRIBE, pb.Command_REDELIVER_UNACKNOWLEDGED_MESSAGES, pb.Command_SEEK, pb.Command_GET_LAST_MESSAGE_ID, pb.Command_CONSUMER_STATS,
	pb.Command_WATCH_TOPIC_LIST_CLOSE, pb.Command_AUTH_RESPONSE, pb.Command_TC_CLIENT_CONNECT_REQUEST, pb.Command_NEW_TXN, pb.Command_END_TXN,
}

// commandFor fills every field of a command, and reports whether one names
// something in the tenant.
func commandFor(kind pb.Command_Type, tenant string) (command *pb.Command, named bool) {
	var fill func(protoreflect.Message, protoreflect.FieldDescriptor)
	fill = func(m protoreflect.Message, field protoreflect.FieldDescriptor) {
		value := m.NewField(field)
		if field.IsList() {
			value = value.List().NewElement()
		}
		switch name := string(field.Name()); {
		case field.Kind() == protoreflect.MessageKind:
			for i := range field.Message().Fields().Len() {
				fill(value.Message(), field.Message().Fields().Get(i))
			}
		case field.Kind() == protoreflect.Uint64Kind:
			value = protoreflect.ValueOfUint64(1)
		case field.Kind() != protoreflect.StringKind:
		case strings.Contains(name, "namespace"):
			value, named = protoreflect.ValueOfString(tenant+"/ns"), true
		case strings.Contains(name, "topic") || strings.Contains(name, "partition"):
			value, named = protoreflect.ValueOfString("persistent://"+tenant+"/ns/t"), true
		default:
			value = protoreflect.ValueOfString("s")
		}
		if field.IsList() {
			m.Mutable(field).List().Append(value)
		} else {
			m.Set(field, value)
		}
	}
	command = &pb.Command{Type: &kind}
	m := command.ProtoReflect()
	fill(m, m.Descriptor().Fields().ByNumber(protoreflect.FieldNumber(kind)))
	return command, named
}

// answersTo sends a command, and returns what comes before the answer to a PING
// behind it, or before the connection ends.
func (r *raw) answersTo(command *pb.Command) (answers string, closed bool) {
	r.write(wire.AppendCommand(nil, command), wire.AppendPing(nil))
	for {
		frame, err := r.next()
		if err != nil || frame.Type == pb.Command_PONG {
			return answers, err != nil
		}
		answer, err := frame.Decode()
		require.NoError(r.t, err)
		answers += answer.String()
	}
}

func everyCommandIsGuarded(t *testing.T, s *secured) {
	// These have the ids that the rival's commands name.
	owner := s.login(t, "victim", &pb.Connect{}).produce(victimTopic, &pb.Producer{}).subscribe(victimTopic, &pb.Subscribe{}, 0)
	for number := range pb.Command_Type_name {
		kind := pb.Command_Type(number)
		command, named := commandFor(kind, "victim")
		missing, _ := commandFor(kind, "absent")
		answers, closed := dial(t, s.ServiceURL()).answersTo(command)
		require.True(t, closed, "%v without credentials", kind)
		require.True(t, answers == "" || strings.Contains(answers, "AuthenticationError"), "%v: %s", kind, answers)

		for _, connect := range []*pb.Connect{{}, {ProxyToBrokerUrl: new(strings.TrimPrefix(s.ServiceURL(), "pulsar://"))}} {
			answers, closed = s.login(t, "rival", connect).answersTo(command)
			switch {
			case slices.Contains(ownCommands, kind):
				require.False(t, named, "%v names a topic, so it must be checked", kind)
				require.NotContains(t, answers, "victim", kind)
			case closed:
				require.Empty(t, answers, kind)
			default:
				require.Contains(t, answers, "AuthorizationError", kind)
				others, _ := s.login(t, "rival", connect).answersTo(missing)
				require.Equal(t, answers, strings.ReplaceAll(others, "absent", "victim"), "%v tells what exists", kind)
			}
		}
	}
	owner.write(sendOf(0, "still here"))
	owner.receipt()
	owner.write((&wire.Flow{Consumer: 1, Permits: 1}).Append(nil))
	_, payload := owner.message()
	require.Equal(t, "still here", payload)
}

func transactionsArePrivate(t *testing.T, s *secured) {
	c, err := client.NewClient(client.ClientOptions{
		URL: s.Member().ServiceURLTLS, TLSTrustCertsFilePath: s.CA, Authentication: client.NewAuthenticationToken(s.Token("writer")),
		EnableTransaction: true, Logger: clientlog.DefaultNopLogger(), MetricsRegisterer: prometheus.NewRegistry(),
	})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	txn, err := c.NewTransaction(time.Hour)
	require.NoError(t, err)
	producer := newProducer(t, c, client.ProducerOptions{Topic: "victim/ns/transacted"})
	_, err = producer.Send(bounded(t), &client.ProducerMessage{Payload: []byte("x"), Transaction: txn})
	require.NoError(t, err)

	id := txn.GetTxnID()
	describe := func(role string) string {
		_, body := s.rest(t, http.MethodGet, fmt.Sprintf("/admin/v3/transactions/transactionMetadata/%d/%d", id.MostSigBits, id.LeastSigBits), s.Token(role), "")
		return body
	}
	require.Contains(t, describe("writer"), "transacted")
	require.NotRegexp(t, "victim|writer", describe("rival"))

	// One of the brokers has the coordinator.
	for _, url := range []string{s.Member().ServiceURLTLS, s.second.ServiceURLTLS} {
		r := s.dialTLS(t, url, "rival")
		r.command(&pb.Command{Type: pb.Command_END_TXN.Enum(), EndTxn: &pb.EndTxn{
			RequestId: one, TxnHigh: &id.MostSigBits, TxnLow: &id.LeastSigBits, Action: pb.EndTxn_ABORT.Enum(),
		}})
		require.NotNil(t, r.expect(pb.Command_END_TXN_RESPONSE).EndTxnResponse.Code)
	}
	require.NoError(t, txn.Commit(bounded(t)))
}
