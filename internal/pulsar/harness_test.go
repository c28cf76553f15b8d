package pulsar_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	clientlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// patience bounds every wait. Nothing comes near it unless a test fails.
const patience = 40 * time.Second

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// logBuffer collects a server's log.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBuffer) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return strings.Contains(l.text.String(), text)
	}, patience, 5*time.Millisecond, "the log never said %q", text)
}

// rig is a real node, with an official client.
type rig struct {
	*node.Node
	client client.Client
	log    logBuffer
}

func newRig(t *testing.T) *rig {
	r := new(rig)
	r.Node = nodetest.Start(t, func(config *node.Config) { config.Logger = r.log.logger() })
	r.client = newClient(t, r.ServiceURL())
	return r
}

// runAll runs cases side by side on one node, each with a topic of its own.
func runAll(t *testing.T, cases map[string]func(t *testing.T, r *rig, topic string)) {
	r := newRig(t)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, r, "persistent://public/default/"+strings.ReplaceAll(name, " ", "-"))
		})
	}
}

func newClient(t *testing.T, url string) client.Client {
	c, err := client.NewClient(client.ClientOptions{URL: url, Logger: clientlog.DefaultNopLogger(), MetricsRegisterer: prometheus.NewRegistry()})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func (r *rig) createPartitioned(t *testing.T, topic string, partitions int) {
	r.administer(t, http.MethodPut, topic, "partitions", strconv.Itoa(partitions))
}

// administer sends JSON to one of a topic's REST paths.
func (r *rig) administer(t *testing.T, method, topic, path, body string) {
	url := r.AdminURL() + "/admin/v2/" + strings.Replace(topic, "://", "/", 1) + "/" + path
	request, err := http.NewRequestWithContext(bounded(t), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusNoContent, response.StatusCode)
}

func newProducer(t *testing.T, c client.Client, options client.ProducerOptions) client.Producer {
	p, err := c.CreateProducer(options)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func newConsumer(t *testing.T, c client.Client, options client.ConsumerOptions) client.Consumer {
	options.SubscriptionName = "s"
	k, err := c.Subscribe(options)
	require.NoError(t, err)
	t.Cleanup(k.Close)
	return k
}

func newReader(t *testing.T, c client.Client, options client.ReaderOptions) client.Reader {
	r, err := c.CreateReader(options)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

// texts returns the payloads from..to-1.
func texts(from, to int) []string {
	var list []string
	for i := from; i < to; i++ {
		list = append(list, fmt.Sprint("message ", i))
	}
	return list
}

// publish sends the payloads pipelined, with one of ten keys each.
func publish(t *testing.T, p client.Producer, payloads []string) []client.MessageID {
	t.Helper()
	ids, errs := make([]client.MessageID, len(payloads)), make([]error, len(payloads))
	var pending sync.WaitGroup
	pending.Add(len(payloads))
	for i, payload := range payloads {
		p.SendAsync(t.Context(), &client.ProducerMessage{Payload: []byte(payload), Key: fmt.Sprint("key ", i%10)},
			func(id client.MessageID, _ *client.ProducerMessage, err error) {
				ids[i], errs[i] = id, err
				pending.Done()
			})
	}
	require.NoError(t, p.FlushWithCtx(bounded(t)))
	pending.Wait()
	for _, err := range errs {
		require.NoError(t, err)
	}
	return ids
}

// take returns the next n messages of a Consumer.Receive or a Reader.Next.
func take(t *testing.T, next func(context.Context) (client.Message, error), n int) []client.Message {
	t.Helper()
	ctx, messages := bounded(t), make([]client.Message, n)
	for i := range messages {
		var err error
		messages[i], err = next(ctx)
		require.NoError(t, err, "message %d of %d", i, n)
	}
	return messages
}

func payloads(messages []client.Message) []string {
	var list []string
	for _, message := range messages {
		list = append(list, string(message.Payload()))
	}
	return list
}

// raw is a client that writes its own frames.
type raw struct {
	t      *testing.T
	socket net.Conn
	reader *wire.Reader
	// mute stops it from answering pings.
	mute bool
}

func dial(t *testing.T, url string) *raw {
	socket, err := net.Dial("tcp", strings.TrimPrefix(url, "pulsar://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
	return &raw{t: t, socket: socket, reader: wire.NewReader(socket)}
}

func connect(t *testing.T, url string) *raw {
	r := dial(t, url)
	r.handshake(&pb.Connect{})
	return r
}

func (r *raw) handshake(connect *pb.Connect) *pb.Connected {
	connect.ClientVersion, connect.ProtocolVersion = new("test"), new(int32(20))
	r.command(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: connect})
	return r.expect(pb.Command_CONNECTED).Connected
}

func (r *raw) write(frames ...[]byte) {
	r.t.Helper()
	_, err := r.socket.Write(bytes.Join(frames, nil))
	require.NoError(r.t, err)
}

func (r *raw) command(command *pb.Command) { r.write(wire.AppendCommand(nil, command)) }

// next returns the next frame. It is valid until the following call.
func (r *raw) next() (*wire.Frame, error) {
	frame := new(wire.Frame)
	for !r.reader.Next(frame) {
		if err := r.reader.Fill(); err != nil {
			return nil, err
		}
	}
	return frame, nil
}

// frame returns the next frame of the given type, and allows only pings before it.
func (r *raw) frame(want pb.Command_Type) *wire.Frame {
	r.t.Helper()
	for {
		frame, err := r.next()
		require.NoError(r.t, err, "waiting for %v", want)
		if frame.Type == want {
			return frame
		}
		if frame.Type != pb.Command_PING {
			command, _ := frame.Decode()
			r.t.Fatalf("got %v while waiting for %v", command, want)
		}
		if !r.mute {
			r.write(wire.AppendPong(nil))
		}
	}
}

func (r *raw) expect(want pb.Command_Type) *pb.Command {
	r.t.Helper()
	command, err := r.frame(want).Decode()
	require.NoError(r.t, err)
	return command
}

func (r *raw) expectError(code pb.Code, text string) {
	r.t.Helper()
	answer := r.expect(pb.Command_ERROR).Error
	require.Contains(r.t, answer.GetMessage(), text)
	require.Equal(r.t, code, answer.GetCode())
}

func (r *raw) expectClosed() {
	r.t.Helper()
	for {
		frame, err := r.next()
		if err != nil {
			require.NotErrorIs(r.t, err, os.ErrDeadlineExceeded)
			return
		}
		require.Equal(r.t, pb.Command_PING, frame.Type)
	}
}

// roundTrip returns once the server has read all that was written.
func (r *raw) roundTrip() {
	r.write(wire.AppendPing(nil))
	r.frame(pb.Command_PONG)
}

// A raw client has one producer and one consumer, and makes one request at a time.
var one = new(uint64(1))

func producerCommand(topic string, p *pb.Producer) *pb.Command {
	p.Topic, p.ProducerId, p.RequestId = &topic, one, one
	return &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: p}
}

// bulkyProducer is a request of about that size. Its schema is judged only once the topic is open.
func bulkyProducer(size int) *pb.Producer {
	return &pb.Producer{Schema: &pb.Schema{Name: new("s"), Type: pb.Schema_AVRO.Enum(), Definition: make([]byte, size)}}
}

func subscribeCommand(topic string, s *pb.Subscribe) *pb.Command {
	s.Topic, s.Subscription, s.ConsumerId, s.RequestId = &topic, new("s"), one, one
	s.Type, s.InitialPosition = s.GetType().Enum(), pb.Subscribe_EARLIEST.Enum()
	return &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: s}
}

func (r *raw) produce(topic string, p *pb.Producer) *raw {
	r.t.Helper()
	r.command(producerCommand(topic, p))
	r.expect(pb.Command_PRODUCER_SUCCESS)
	return r
}

func (r *raw) subscribe(topic string, s *pb.Subscribe, permits uint32) *raw {
	r.t.Helper()
	r.command(subscribeCommand(topic, s))
	r.expect(pb.Command_SUCCESS)
	r.write((&wire.Flow{Consumer: 1, Permits: permits}).Append(nil))
	return r
}

func entryOf(sequence uint64, md *pb.Metadata, payload string) []byte {
	md.ProducerName, md.SequenceId, md.PublishTime = new("p"), &sequence, one
	encoded, err := md.MarshalVT()
	if err != nil {
		panic(err)
	}
	return wire.AppendEntry(nil, encoded, []byte(payload))
}

func frameOf(sequence uint64, entry []byte) []byte {
	return append((&wire.Send{Producer: 1, Sequence: sequence}).Append(nil, len(entry)), entry...)
}

func sendOf(sequence uint64, payload string) []byte {
	return frameOf(sequence, entryOf(sequence, &pb.Metadata{}, payload))
}

func (r *raw) receipt() (receipt wire.Receipt) {
	r.t.Helper()
	require.NoError(r.t, receipt.Parse(r.frame(pb.Command_SEND_RECEIPT).Body))
	return receipt
}

func (r *raw) message() (message wire.Message, payload string) {
	r.t.Helper()
	frame := r.frame(pb.Command_MESSAGE)
	var e wire.Entry
	require.NoError(r.t, message.Parse(frame.Body))
	require.NoError(r.t, e.Parse(frame.Payload))
	require.NotNil(r.t, e.Data, "every delivered entry has a checksum")
	require.NoError(r.t, e.Verify())
	return message, string(e.Payload)
}

// contents reads a whole topic.
func contents(t *testing.T, c client.Client, topic string) []string {
	reader := newReader(t, c, client.ReaderOptions{Topic: topic, StartMessageID: client.EarliestMessageID()})
	var all []string
	for reader.HasNext() {
		all = append(all, payloads(take(t, reader.Next, 1))...)
	}
	return all
}
