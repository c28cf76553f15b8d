package node

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// webSocket is a client of the gateway.
type webSocket struct {
	*websocket.Conn
	t *testing.T
}

type webFrame struct {
	Result, ErrorMsg, MessageID, Context, Key, EventTime string
	Payload                                              []byte
	Properties                                           map[string]string
	RedeliveryCount                                      int
	EndOfTopic                                           *bool
	EncryptionContext                                    map[string]any
}

type fields = map[string]any

func tryWebSocket(t *testing.T, at *Node, kind string, name names.Topic, suffix string) (webSocket, int) {
	address := "ws" + strings.TrimPrefix(at.AdminURL(), "http") + "/ws/v2/" + kind + "/" + strings.Replace(string(name), "://", "/", 1) + suffix
	conn, response, err := websocket.DefaultDialer.DialContext(t.Context(), address, nil)
	require.NotNil(t, response, err)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(patient)))
	}
	return webSocket{conn, t}, response.StatusCode
}

func openWebSocket(t *testing.T, at *Node, kind string, name names.Topic, suffix string) webSocket {
	t.Helper()
	w, status := tryWebSocket(t, at, kind, name, suffix)
	require.Equal(t, http.StatusSwitchingProtocols, status)
	return w
}

func (w webSocket) say(frame fields) { assert.NoError(w.t, w.WriteJSON(frame)) }

func (w webSocket) hear() (f webFrame) {
	w.t.Helper()
	require.NoError(w.t, w.ReadJSON(&f))
	return f
}

func (w webSocket) expect(payload any) webFrame {
	w.t.Helper()
	f := w.hear()
	require.Equal(w.t, fmt.Sprint(payload), string(f.Payload))
	return f
}

func (w webSocket) ack(f webFrame) { w.say(fields{"messageId": f.MessageID}) }
func (w webSocket) nack(f webFrame) {
	w.say(fields{"type": "negativeAcknowledge", "messageId": f.MessageID})
}

func (w webSocket) publish(frame fields) webFrame {
	w.t.Helper()
	w.say(frame)
	f := w.hear()
	require.Equal(w.t, "ok", f.Result, f.ErrorMsg)
	return f
}

// atEnd also shows that no message was on its way.
func (w webSocket) atEnd() bool {
	w.t.Helper()
	w.say(fields{"type": "isEndOfTopic"})
	f := w.hear()
	require.NotNil(w.t, f.EndOfTopic, "got %q", f.Payload)
	return *f.EndOfTopic
}

func (w webSocket) expectClose(code int, reason string) {
	w.t.Helper()
	_, _, err := w.ReadMessage()
	require.True(w.t, websocket.IsCloseError(err, code), err)
	require.ErrorContains(w.t, err, reason)
}

func (w webSocket) leave() {
	require.NoError(w.t, w.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")))
	w.expectClose(websocket.CloseNormalClosure, "")
}

func number(i int) []byte { return fmt.Append(nil, i) }

func TestSchemasAndTheGateway(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{})
	for label, test := range map[string]func(*testing.T, names.Topic){
		"schemas": r.testSchemas, "frames": r.testWebFrames, "moves": r.testWebMoves, "packing": r.testWebPacking, "redelivery": r.testWebRedelivery,
		"windows": r.testWebWindows, "partitions": r.testWebPartitions, "encryption": r.testWebEncryption, "rest": r.testRESTProduce,
		"deduplication": r.testWebDeduplication, "non-persistent": r.testWebNonPersistent,
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			test(t, r.ownedInTheEast(t))
		})
	}
}

func (r *regions) testWebFrames(t *testing.T, name names.Topic) {
	c, p := openWebSocket(t, r.west, "consumer", name, "/s"), openWebSocket(t, r.central, "producer", name, "?producerName=p")
	for suffix, want := range map[string]int{
		"producer ?producerName=p": 409, "producer ?compressionType=RAR": 400, "producer ?encryptionKeys=mykey": 400, "consumer /s": 409,
		"consumer /t?deadLetterTopic=d": 400, "consumer /t?subscriptionType=x": 400, "reader ?messageId=zzz": 400, "reader ?messageId=CAAQAA==": 400,
	} {
		kind, suffix, _ := strings.Cut(suffix, " ")
		_, status := tryWebSocket(t, r.east, kind, name, suffix)
		require.Equal(t, want, status, suffix)
	}
	rest(t, r.east, http.MethodGet, "/ws/v2/reader/persistent/"+name.Path(), "", http.StatusBadRequest)
	for frame, want := range map[string]string{
		`nonsense`: "send-error:3", `{"payload":"@@"}`: "send-error:7", `{}`: "send-error:7", `{"payload":"","eventTime":"noon"}`: "send-error:7",
		fmt.Sprintf(`{"payload":%q}`, strings.Repeat("A", 7_200_000)): "send-error:8",
	} {
		require.NoError(t, p.WriteMessage(websocket.TextMessage, []byte(frame)))
		require.Equal(t, want, p.hear().Result)
	}
	sent := p.publish(fields{"payload": "aGk", "key": "k\"\n", "context": 7, "properties": fields{"a": "é"}, "eventTime": "2030-01-02T03:04:05.006Z"})
	require.Equal(t, "7", sent.Context)
	got := c.expect("hi")
	require.Equal(t, webFrame{
		MessageID: sent.MessageID, Payload: []byte("hi"), Key: "k\"\n", Properties: map[string]string{"a": "é"}, EventTime: "2030-01-02T03:04:05.006Z",
	}, got)
	id, err := base64.StdEncoding.DecodeString(got.MessageID)
	require.NoError(t, err)
	_, err = pulsar.DeserializeMessageID(id)
	require.NoError(t, err)

	latest := openWebSocket(t, r.west, "reader", name, "")
	p.publish(fields{"payload": []byte("second")})
	latest.expect("second")
	openWebSocket(t, r.east, "reader", name, "?messageId="+url.QueryEscape(sent.MessageID)).expect("second")
	c.ack(got)
	c.expect("second")
	c.leave()
	c = openWebSocket(t, r.west, "consumer", name, "/s")
	c.ack(c.expect("second"))
	require.False(t, c.atEnd())
	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	_, err = owned.Terminate(t.Context())
	require.NoError(t, err)
	for !c.atEnd() || !latest.atEnd() { // Their shadow hears of it a moment later.
		time.Sleep(10 * time.Millisecond)
	}
	p.say(fields{"payload": ""})
	require.Contains(t, p.hear().ErrorMsg, "terminated")
	c.say(fields{"type": "unsubscribe"})
	c.expectClose(websocket.CloseNormalClosure, "")
	require.NotContains(t, rest(t, r.east, http.MethodGet, pathOf(name)+"/subscriptions", "", http.StatusOK), `"s"`)
	latest.say(fields{"type": 5})
	latest.expectClose(websocket.CloseInvalidFramePayloadData, "not the JSON")
}

// Every message arrives once and in order while the topic changes owner.
func (r *regions) testWebMoves(t *testing.T, name names.Topic) {
	const count = 2000
	consumers := []webSocket{
		openWebSocket(t, r.west, "consumer", name, "/a?receiverQueueSize=50"), openWebSocket(t, r.east, "consumer", name, "/b?subscriptionType=Shared"),
		openWebSocket(t, r.central, "consumer", name, "/c?subscriptionMode=NonDurable"), openWebSocket(t, r.east, "reader", name, "?receiverQueueSize=50"),
	}
	p := openWebSocket(t, r.east, "producer", name, "?batchingEnabled=true&batchingMaxMessages=7")
	owners := []*Node{r.east, r.central, r.west, r.east}
	for round := range owners {
		from, to := round*count/len(owners), (round+1)*count/len(owners)
		for i := from; i < to; i++ {
			p.say(fields{"payload": number(i), "context": i})
		}
		for i := from; i < to; i++ {
			if i == from+20 && round < len(owners)-1 {
				r.move(t, name, owners[round], owners[round+1])
			}
			f := p.hear()
			require.Equal(t, []string{"ok", fmt.Sprint(i)}, []string{f.Result, f.Context})
			for _, c := range consumers {
				c.ack(c.expect(i))
			}
		}
	}
	for _, c := range consumers {
		require.False(t, c.atEnd())
	}
	eventually(t, func(c *assert.CollectT) {
		owned, err := r.east.broker.Open(t.Context(), name, false)
		require.NoError(c, err)
		for _, subscription := range []string{"a", "b"} {
			stats, _ := owned.Subscriptions().StatsOf(subscription)
			require.Zero(c, stats.Backlog)
		}
	})
}

func (r *regions) testWebPacking(t *testing.T, name names.Topic) {
	official, c := r.consumer(t, r.east, name, pulsar.Exclusive), openWebSocket(t, r.west, "consumer", name, "/w")
	for _, codec := range []string{"LZ4", "ZLIB", "ZSTD", "SNAPPY"} {
		p := openWebSocket(t, r.west, "producer", name, "?batchingEnabled=true&compressionType="+codec)
		for i := range 20 {
			p.say(fields{"payload": number(i), "properties": fields{"codec": codec}})
		}
		for i := range 20 {
			m, got := next(t, official), c.expect(i)
			require.Equal(t, []string{fmt.Sprint(i), codec}, []string{string(m.Payload()), m.Properties()["codec"]})
			require.Equal(t, p.hear().MessageID, got.MessageID)
			c.ack(got)
		}
	}
	large := make([]byte, 100_000)
	_, _ = rand.Read(large)
	chunking := r.producerWith(t, r.east, pulsar.ProducerOptions{
		Topic: string(name), DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 10_000, CompressionType: pulsar.ZSTD,
	})
	_, err := chunking.Send(t.Context(), &pulsar.ProducerMessage{Payload: large})
	require.NoError(t, err)
	got := c.hear()
	require.True(t, bytes.Equal(large, got.Payload))
	c.ack(got)
	c.leave()
	c = openWebSocket(t, r.west, "consumer", name, "/w")
	publish(t, chunking, 0, 1)
	c.ack(c.expect(0))
	eventually(t, func(c *assert.CollectT) {
		owned, err := r.east.broker.Open(t.Context(), name, false)
		require.NoError(c, err)
		stats, _ := owned.Subscriptions().StatsOf("w")
		require.Zero(c, stats.Backlog)
	})
}

func (r *regions) testWebRedelivery(t *testing.T, name names.Topic) {
	kinds := []string{"Exclusive", "Shared", "Failover", "Key_Shared"}
	var consumers []webSocket
	for _, kind := range kinds {
		consumers = append(consumers, openWebSocket(t, r.west, "consumer", name, "/"+kind+"?negativeAckRedeliveryDelay=1&maxRedeliverCount=2&subscriptionType="+kind))
	}
	timed := openWebSocket(t, r.east, "consumer", name, "/timed?ackTimeoutMillis=50&subscriptionType=Shared&receiverQueueSize=1")
	p := openWebSocket(t, r.east, "producer", name, "")
	p.publish(fields{"payload": []byte("bad"), "key": "a"})
	require.Equal(t, []int{0, 1}, []int{timed.expect("bad").RedeliveryCount, timed.expect("bad").RedeliveryCount})
	p.publish(fields{"payload": []byte("held"), "key": "b"})
	for i, c := range consumers {
		bad := c.expect("bad")
		c.expect("held")
		for count := range 3 {
			require.Equal(t, count, bad.RedeliveryCount, kinds[i])
			if c.nack(bad); count < 2 {
				bad = c.expect("bad")
			}
		}
		dead := openWebSocket(t, r.central, "reader", name+names.Topic("-"+kinds[i]+"-DLQ"), "?messageId=earliest").expect("bad")
		require.Equal(t, []string{"a", string(name)}, []string{dead.Key, dead.Properties["REAL_TOPIC"]})
		require.False(t, c.atEnd())
	}
}

func (r *regions) testWebWindows(t *testing.T, name names.Topic) {
	publish(t, r.producer(t, r.east, name), 0, 5)
	const all = "?subscriptionInitialPosition=Earliest&"
	small, pulling := openWebSocket(t, r.east, "consumer", name, "/a"+all+"receiverQueueSize=2"), openWebSocket(t, r.west, "consumer", name, "/b"+all+"pullMode=true")
	first := small.expect(0)
	small.expect(1)
	small.atEnd()
	small.ack(first)
	small.ack(first)
	small.expect(2)
	small.atEnd()
	pulling.atEnd()
	pulling.say(fields{"type": "permit", "permitMessages": 2})
	pulling.ack(pulling.expect(0))
	pulling.expect(1)
	pulling.atEnd()

	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	require.NoError(t, owned.Subscriptions().Seek(t.Context(), "a", subscription.Position{}))
	small.expect(0)
	small.expect(1)
	small.say(fields{"messageId": "CAAQAA=="})
	small.expectClose(websocket.CloseInvalidFramePayloadData, "not from this topic")
}

func (r *regions) testWebPartitions(t *testing.T, name names.Topic) {
	name += "-wide"
	require.NoError(t, r.east.catalog.CreateTopic(t.Context(), name, 3))
	c := openWebSocket(t, r.west, "consumer", name, "/s")
	partitionOf := func(f webFrame) int32 {
		data, err := base64.StdEncoding.DecodeString(f.MessageID)
		require.NoError(t, err)
		id, err := pulsar.DeserializeMessageID(data)
		require.NoError(t, err)
		return id.PartitionIdx()
	}
	for scheme, hashing := range map[string]pulsar.HashingScheme{"JavaStringHash": pulsar.JavaStringHash, "Murmur3_32Hash": pulsar.Murmur3_32Hash} {
		p := openWebSocket(t, r.central, "producer", name, "?hashingScheme="+scheme)
		official := r.producerWith(t, r.east, pulsar.ProducerOptions{Topic: string(name), HashingScheme: hashing, DisableBatching: true})
		for i, id := range publish(t, official, 0, 6) {
			c.ack(c.hear())
			require.Equal(t, id.PartitionIdx(), partitionOf(p.publish(fields{"payload": "", "key": fmt.Sprint(i)})))
			c.ack(c.hear())
		}
	}
	p := openWebSocket(t, r.east, "producer", name, "?messageRoutingMode=RoundRobinPartition")
	require.NoError(t, r.east.catalog.GrowTopic(t.Context(), name, 4))
	for partition := int32(0); partition != 3; time.Sleep(10 * time.Millisecond) {
		sent := p.publish(fields{"payload": ""})
		got := c.hear()
		require.Equal(t, sent.MessageID, got.MessageID)
		c.ack(got)
		partition = partitionOf(got)
	}
}

func (r *regions) testWebEncryption(t *testing.T, name names.Topic) {
	keys := base64.StdEncoding.EncodeToString([]byte(`{"k":{"keyValue":"AQI=","metadata":{"m":"1"}}}`))
	p := openWebSocket(t, r.west, "producer", name, "?encryptionKeys="+keys)
	p.publish(fields{"payload": []byte("sealed"), "encryptionParam": "Aw==", "compressionType": "LZ4", "uncompressedMessageSize": 99})
	openWebSocket(t, r.west, "producer", name, "").publish(fields{"payload": []byte("plain")})
	require.Equal(t, fields{
		"keys": fields{"k": fields{"keyValue": "AQI=", "metadata": fields{"m": "1"}}}, "param": "Aw==", "algorithm": nil, "batchSize": nil,
		"compressionType": "LZ4", "uncompressedMessageSize": 99.0,
	}, openWebSocket(t, r.east, "reader", name, "?messageId=earliest&cryptoFailureAction=CONSUME").expect("sealed").EncryptionContext)
	openWebSocket(t, r.east, "reader", name, "?messageId=earliest&cryptoFailureAction=DISCARD").expect("plain")
	openWebSocket(t, r.east, "reader", name, "?messageId=earliest").expectClose(websocket.CloseInternalServerErr, "cryptoFailureAction")
}

func (r *regions) testWebNonPersistent(t *testing.T, name names.Topic) {
	name = "non-" + name
	_, err := r.east.broker.Open(t.Context(), name, true)
	require.NoError(t, err)
	c, p := openWebSocket(t, r.west, "consumer", name, "/s"), openWebSocket(t, r.central, "producer", name, "")
	for i := range 3 {
		p.publish(fields{"payload": number(i)})
		c.expect(i)
	}
	r.move(t, name, r.east, r.central)
	eventually(t, func(c *assert.CollectT) {
		owned, err := r.central.broker.Open(t.Context(), name, false)
		require.NoError(c, err)
		stats, _ := owned.Subscriptions().StatsOf("s")
		require.Len(c, stats.Consumers, 1)
		require.Positive(c, stats.Consumers[0].Permits)
	})
	p.publish(fields{"payload": number(3)})
	c.ack(c.expect(3))
	require.False(t, c.atEnd())
}

func restProduce(t *testing.T, at *Node, name names.Topic, body fields, status int) string {
	data, err := json.Marshal(body)
	require.NoError(t, err)
	return rest(t, at, http.MethodPost, "/topics/persistent/"+name.Path(), string(data), status)
}

func (r *regions) testRESTProduce(t *testing.T, name names.Topic) {
	info := fmt.Sprintf(`{"type":"AVRO","schema":%q}`, base64.StdEncoding.EncodeToString([]byte(personV0)))
	ada := fields{"payload": `{"name":"ada"}`, "key": "k", "eventTime": 1000}
	restProduce(t, r.west, name+"-missing", fields{"messages": []fields{ada}}, http.StatusNotFound)
	require.Contains(t, restProduce(t, r.west, name, fields{"valueSchema": info, "messages": []fields{ada, {"payload": "{}"}}}, http.StatusBadRequest), "message 1")
	require.Regexp(t, `"messageId":"\d+:0:-1","errorCode":0`, restProduce(t, r.west, name, fields{"valueSchema": info, "messages": []fields{ada}}, http.StatusOK))
	restProduce(t, r.east, name, fields{"schemaVersion": 0, "messages": []fields{{"payload": `{"name":"bob"}`}}}, http.StatusOK)
	restProduce(t, r.east, name, fields{"messages": []fields{{"payload": "a string"}}}, http.StatusConflict)
	c := r.consumer(t, r.central, name, pulsar.Exclusive)
	for _, want := range []string{"ada", "bob"} {
		var got map[string]any
		require.NoError(t, next(t, c).GetSchemaValue(&got))
		require.Equal(t, fields{"name": want}, got)
	}

	wide := name + "-wide"
	require.NoError(t, r.east.catalog.CreateTopic(t.Context(), wide, 2))
	require.Regexp(t, `"\d+:0:1"`, restProduce(t, r.west, wide+"/partitions/1", fields{"messages": []fields{{"payload": "x"}}}, http.StatusOK))
	restProduce(t, r.west, wide+"/partitions/2", fields{"messages": []fields{{"payload": "x"}}}, http.StatusNotFound)
}

func (r *regions) testWebDeduplication(t *testing.T, name names.Topic) {
	r.setProducerPolicy(t, name, policy.Settings{Deduplication: new(true)})
	for _, c := range [][2]string{{"first", ""}, {"second", ""}, {"repeated", "&initialSequenceId=0"}} {
		p := openWebSocket(t, r.west, "producer", name, "?producerName=p"+c[1])
		p.publish(fields{"payload": []byte(c[0])})
		p.leave()
	}
	for _, sequence := range []int{5, 5, 6} {
		restProduce(t, r.central, name, fields{"producerName": "p", "messages": []fields{{"payload": fmt.Sprint(sequence), "sequenceId": sequence}}}, http.StatusOK)
	}
	reader := openWebSocket(t, r.east, "reader", name, "?messageId=earliest")
	for _, want := range []string{"first", "second", "5", "6"} {
		reader.expect(want)
	}
}

func TestWebSocketsEndWithTheirRights(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(file, auth.NewSecret(), 0o600))
	signer, err := auth.SecretSigner(file)
	require.NoError(t, err)
	n := found(t, "east-1", func(c *Config) { c.Auth = auth.Settings{JWTSecret: file, Superusers: []string{"root"}} })
	token := func(role string, life time.Duration) string {
		signed, err := signer.Sign(role, time.Now().Add(life))
		require.NoError(t, err)
		return "?token=" + signed
	}
	grant := func(rights policy.Grant) {
		require.NoError(t, n.catalog.ConfigureNamespace(t.Context(), names.DefaultNamespace, func(c *catalog.Config) error {
			c.Grant("bob", rights)
			return nil
		}))
	}
	grant(policy.Consume)
	bob := token("bob", time.Hour)
	for suffix, want := range map[string]int{"reader ": 401, "producer " + bob: 403, "consumer /s" + bob + "&maxRedeliverCount=1": 403} {
		kind, suffix, _ := strings.Cut(suffix, " ")
		_, status := tryWebSocket(t, n, kind, orders, suffix)
		require.Equal(t, want, status, suffix)
	}
	revoked, lasting := openWebSocket(t, n, "consumer", orders, "/s"+bob), openWebSocket(t, n, "reader", orders, token("root", time.Hour))
	grant(0)
	// On a busy machine the token may expire before the handshake.
	if brief, status := tryWebSocket(t, n, "producer", orders, token("root", 2*time.Second)); status != http.StatusUnauthorized {
		brief.expectClose(websocket.ClosePolicyViolation, "expired")
	}
	revoked.expectClose(websocket.ClosePolicyViolation, "may not consume")
	require.NoError(t, n.Close())
	lasting.expectClose(websocket.CloseGoingAway, "stopping")
}
