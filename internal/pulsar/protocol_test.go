package pulsar_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func TestRawFrames(t *testing.T) {
	runAll(t, map[string]func(*testing.T, *rig, string){
		"bad frames":      testBadFrames,
		"bad sends":       testBadSends,
		"no checksum":     testMissingChecksum,
		"resend":          testResend,
		"settlement":      testSettlement,
		"close producer":  testCloseProducer,
		"stray sends":     testStraySends,
		"epochs":          testConsumerEpochs,
		"cursor":          testCursorRequests,
		"lookups":         testLookups,
		"dead holders":    testDeadHolders,
		"slow consumer":   testSlowConsumer,
		"paused crowd":    testPausedCrowd,
		"wide window":     testWideWindow,
		"unread replies":  testUnreadReplies,
		"not implemented": testNotImplemented,
	})
}

func testBadFrames(t *testing.T, r *rig, topic string) {
	bystander := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{})
	for reason, frame := range map[string][]byte{
		"the first command is PING": wire.AppendPing(nil),
		"it announces 1195725856":   []byte("GET / HTTP/1.1\r\n\r\n"),
		"it announces 100000 bytes": binary.BigEndian.AppendUint32(nil, 100_000),
	} {
		c := dial(t, r.ServiceURL())
		if c.write(frame); strings.HasPrefix(reason, "it announces") {
			c.expectError(pb.Code_NotAllowedError, reason)
		}
		c.expectClosed()
		r.log.await(t, reason)
	}
	for reason, frame := range map[string][]byte{
		"it announces 5253121 bytes":      binary.BigEndian.AppendUint32(nil, wire.MaxFrameSize+1),
		"a command of 77 bytes":           {0, 0, 0, 5, 0, 0, 0, 77, 0},
		"command SUBSCRIBE has no body":   {0, 0, 0, 6, 0, 0, 0, 2, 1 << 3, 4},
		"SUBSCRIBE: proto: required":      {0, 0, 0, 8, 0, 0, 0, 4, 1 << 3, 4, 4<<3 | 2, 0},
		"SEND for unknown producer 1":     sendOf(0, "x"),
		"does not send command SEND_RECE": (&wire.Receipt{}).Append(nil),
		"cumulative ACK with 0 message":   (&wire.Ack{Cumulative: true}).Append(nil),
	} {
		c := connect(t, r.ServiceURL())
		if c.write(frame); strings.HasPrefix(reason, "it announces") {
			c.expectError(pb.Code_NotAllowedError, reason)
		}
		c.expectClosed()
		r.log.await(t, reason)
	}
	bystander.write(sendOf(0, "unharmed"))
	bystander.receipt()
}

func testBadSends(t *testing.T, r *rig, topic string) {
	corrupt := entryOf(1, &pb.Metadata{}, "payload")
	corrupt[len(corrupt)-1]++
	lying := entryOf(1, &pb.Metadata{}, "payload")
	binary.BigEndian.PutUint32(lying[6:], 4000)
	var want []string
	for reason, entry := range map[string][]byte{
		"does not match its checksum":           corrupt,
		"message metadata of 4000 bytes":        lying,
		"message metadata cannot be parsed":     wire.AppendEntry(nil, []byte{1<<3 | 2, 99}, nil),
		"a batch of 1000 messages cannot fit":   entryOf(1, &pb.Metadata{BatchSize: new(int32(1000))}, "short"),
		"SEND names none that can exist":        entryOf(1, &pb.Metadata{TxnLow: one}, ""),
		"a message of 5253037 bytes; the limit": entryOf(1, &pb.Metadata{}, strings.Repeat("x", wire.MaxFrameSize-100)),
	} {
		c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{})
		c.write(sendOf(0, reason), frameOf(1, entry), sendOf(2, "must not overtake"))
		c.receipt()
		refusal := c.expect(pb.Command_SEND_ERROR).SendError
		require.Contains(t, refusal.GetMessage(), reason)
		require.Equal(t, bytes.Equal(entry, corrupt), refusal.GetCode() == pb.Code_ChecksumError)
		require.EqualValues(t, 1, refusal.GetSequenceId())
		c.expectClosed()
		r.log.await(t, reason)
		want = append(want, reason)
	}
	require.Equal(t, want, contents(t, r.client, topic))
}

func testMissingChecksum(t *testing.T, r *rig, topic string) {
	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{})
	c.write(frameOf(0, entryOf(0, &pb.Metadata{}, "bare")[6:]))
	c.receipt()
	require.Equal(t, []string{"bare"}, contents(t, r.client, topic))
}

func testResend(t *testing.T, r *rig, topic string) {
	old := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p")})
	old.mute = true
	old.write(sendOf(0, "a"), sendOf(1, "b"))
	old.receipt()
	stored := old.receipt()

	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p"), Epoch: one})
	old.expect(pb.Command_CLOSE_PRODUCER)
	c.write(sendOf(1, "b"), sendOf(2, "c"))
	require.Equal(t, stored, c.receipt())
	c.receipt()
	require.Equal(t, []string{"a", "b", "c"}, contents(t, r.client, topic))
}

// Once a client has answered the PING behind a receipt, the same bytes are a new
// message. A PONG says nothing of the receipts after its PING.
func testSettlement(t *testing.T, r *rig, topic string) {
	old := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p")})
	old.write(sendOf(0, "settled"))
	old.receipt()
	old.frame(pb.Command_PING)
	old.write(sendOf(1, "unsettled"))
	old.receipt()
	old.write(wire.AppendPong(nil))
	old.frame(pb.Command_PING)

	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p"), Epoch: one})
	c.mute = true
	c.write(sendOf(1, "unsettled"))
	require.EqualValues(t, 1, c.receipt().Entry)
	c = connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p"), Epoch: new(uint64(2))})
	c.write(sendOf(0, "settled"))
	require.EqualValues(t, 2, c.receipt().Entry)
}

var closeProducer = &pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{ProducerId: one, RequestId: one}}

func testCloseProducer(t *testing.T, r *rig, topic string) {
	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{}).produce(topic, &pb.Producer{})
	c.command(producerCommand(topic+"-other", &pb.Producer{}))
	c.expectError(pb.Code_NotAllowedError, "producer id 1 is in use")

	c.write(sendOf(0, "a"), sendOf(1, "b"), wire.AppendCommand(nil, closeProducer), sendOf(2, "too late"))
	require.EqualValues(t, 0, c.receipt().Sequence)
	require.EqualValues(t, 1, c.receipt().Sequence)
	c.expect(pb.Command_SUCCESS)
	c.command(closeProducer)
	c.expect(pb.Command_SUCCESS)
	require.Equal(t, []string{"a", "b"}, contents(t, r.client, topic))
}

// The Go client's PRODUCER can overtake sends that it queued before it heard of
// the close. They must not be stored ahead of what it resends.
func testStraySends(t *testing.T, r *rig, topic string) {
	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p")})
	connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p"), Epoch: one})
	c.expect(pb.Command_CLOSE_PRODUCER)
	c.write(sendOf(0, "a"), wire.AppendCommand(nil, producerCommand(topic, &pb.Producer{Name: new("p"), Epoch: new(uint64(2))})), sendOf(1, "b"))
	c.expect(pb.Command_PRODUCER_SUCCESS)
	c.write(sendOf(0, "a"), sendOf(1, "b"))
	c.receipt()
	c.receipt()
	require.Equal(t, []string{"a", "b"}, contents(t, r.client, topic))
}

func testConsumerEpochs(t *testing.T, r *rig, topic string) {
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic}), []string{"a"})
	c := connect(t, r.ServiceURL()).subscribe(topic, &pb.Subscribe{ConsumerEpoch: new(uint64(4))}, 10)
	message, _ := c.message()
	require.EqualValues(t, 4, message.Epoch)
	c.command(&pb.Command{Type: pb.Command_REDELIVER_UNACKNOWLEDGED_MESSAGES.Enum(), Redeliver: &pb.Redeliver{ConsumerId: one, ConsumerEpoch: new(uint64(5))}})
	message, _ = c.message()
	require.EqualValues(t, 5, message.Epoch)

	c.command(&pb.Command{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{ConsumerId: one, RequestId: one}})
	c.expect(pb.Command_SUCCESS)
	message, _ = c.subscribe(topic, &pb.Subscribe{}, 10).message()
	require.False(t, message.HasEpoch)

	c.command(&pb.Command{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{ConsumerId: one, RequestId: one}})
	c.expect(pb.Command_SUCCESS)
	c.write(wire.AppendCommand(nil, subscribeCommand(topic, &pb.Subscribe{ConsumerEpoch: one})),
		wire.AppendCommand(nil, &pb.Command{Type: pb.Command_REDELIVER_UNACKNOWLEDGED_MESSAGES.Enum(), Redeliver: &pb.Redeliver{ConsumerId: one, ConsumerEpoch: new(uint64(2))}}))
	c.expect(pb.Command_SUCCESS)
	c.write((&wire.Flow{Consumer: 1, Permits: 1}).Append(nil))
	message, _ = c.message()
	require.EqualValues(t, 2, message.Epoch, "an epoch that is entered before the answer counts")
}

func testCursorRequests(t *testing.T, r *rig, topic string) {
	c := connect(t, r.ServiceURL())
	c.command(subscribeCommand(topic, &pb.Subscribe{CreateTopic: new(false)}))
	c.expectError(pb.Code_TopicNotFound, topic)
	last := func() *pb.LastMessageIdResponse {
		c.command(&pb.Command{Type: pb.Command_GET_LAST_MESSAGE_ID.Enum(), LastMessageId: &pb.LastMessageId{ConsumerId: one, RequestId: one}})
		return c.expect(pb.Command_GET_LAST_MESSAGE_ID_RESPONSE).LastMessageIdResponse
	}
	ack := func(id wire.ID) *pb.AckResponse {
		c.write((&wire.Ack{Consumer: 1, IDs: []wire.ID{id}, HasRequest: true}).Append(nil))
		return c.expect(pb.Command_ACK_RESPONSE).AckResponse
	}
	require.Equal(t, pb.Code_ConsumerNotFound, ack(wire.ID{}).GetCode())

	c.subscribe(topic, &pb.Subscribe{ConsumerName: new("k")}, 2)
	require.EqualValues(t, -1, int64(last().Last.GetEntry()))
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true}), texts(0, 3))
	first, _ := c.message()
	c.message() // the third has no permit
	require.Contains(t, ack(wire.ID{Ledger: first.ID.Ledger + 1}).GetMessage(), "is not from")
	require.EqualValues(t, -1, int64(last().AckedThrough.GetEntry()))
	require.Nil(t, ack(first.ID).Code)
	answer := last()
	require.EqualValues(t, []int64{2, -1, 0}, []int64{int64(answer.Last.GetEntry()), int64(answer.Last.GetBatchIndex()), int64(answer.AckedThrough.GetEntry())})

	c.command(&pb.Command{Type: pb.Command_CONSUMER_STATS.Enum(), ConsumerStats: &pb.ConsumerStats{ConsumerId: one, RequestId: one}})
	stats := c.expect(pb.Command_CONSUMER_STATS_RESPONSE).ConsumerStatsResponse
	require.Equal(t, []any{"k", "Exclusive", uint64(2), c.socket.LocalAddr().String()}, []any{stats.GetConsumerName(), stats.GetType(), stats.GetBacklog(), stats.GetAddress()})

	beforeFirst := &pb.MessageId{Ledger: new(uint64(first.ID.Ledger)), Entry: new(^uint64(0))}
	c.command(&pb.Command{Type: pb.Command_SEEK.Enum(), Seek: &pb.Seek{ConsumerId: one, RequestId: one, MessageId: beforeFirst}})
	c.expect(pb.Command_CLOSE_CONSUMER)
	c.expect(pb.Command_SUCCESS)
	_, payload := c.subscribe(topic, &pb.Subscribe{}, 1).message()
	require.Equal(t, texts(0, 1)[0], payload)
}

func lookupCommand(topic string) *pb.Command {
	return &pb.Command{Type: pb.Command_LOOKUP.Enum(), Lookup: &pb.Lookup{Topic: &topic, RequestId: one}}
}

func testLookups(t *testing.T, r *rig, topic string) {
	c := dial(t, r.ServiceURL())
	connected := c.handshake(&pb.Connect{ProxyToBrokerUrl: new("broker.invalid:6650")})
	require.EqualValues(t, 20, connected.GetProtocolVersion())
	c.command(lookupCommand(topic))
	require.Equal(t, r.ServiceURL(), c.expect(pb.Command_LOOKUP_RESPONSE).LookupResponse.GetServiceUrl())

	partitions := func(create bool) *pb.PartitionsResponse {
		c.command(&pb.Command{Type: pb.Command_PARTITIONED_METADATA.Enum(), Partitions: &pb.Partitions{Topic: &topic, RequestId: one, AutoCreate: &create}})
		return c.expect(pb.Command_PARTITIONED_METADATA_RESPONSE).PartitionsResponse
	}
	require.Equal(t, pb.PartitionsResponse_SUCCESS, partitions(true).GetOutcome())
	require.Equal(t, pb.Code_TopicNotFound, partitions(false).GetCode(), "lookups create nothing")
	c.produce(topic, &pb.Producer{})
	require.Equal(t, pb.PartitionsResponse_SUCCESS, partitions(false).GetOutcome())

	list := func(namespace, hash string) *pb.TopicsResponse {
		c.command(&pb.Command{Type: pb.Command_GET_TOPICS_OF_NAMESPACE.Enum(), Topics: &pb.Topics{Namespace: &namespace, Hash: &hash, RequestId: one}})
		return c.expect(pb.Command_GET_TOPICS_OF_NAMESPACE_RESPONSE).TopicsResponse
	}
	require.Contains(t, list("public/default", "stale").Topics, topic)
	empty := list("public/missing", "")
	require.True(t, empty.GetChanged())
	require.False(t, list("public/missing", empty.GetHash()).GetChanged())
}

func testDeadHolders(t *testing.T, r *rig, topic string) {
	deadConsumer := connect(t, r.ServiceURL()).subscribe(topic, &pb.Subscribe{}, 0)
	deadProducer := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("p")})
	consumer, producer := connect(t, r.ServiceURL()), connect(t, r.ServiceURL())
	consumer.command(subscribeCommand(topic, &pb.Subscribe{}))
	producer.command(producerCommand(topic, &pb.Producer{Name: new("p")}))
	consumer.expect(pb.Command_SUCCESS)
	producer.expect(pb.Command_PRODUCER_SUCCESS)
	deadConsumer.expectClosed()
	deadProducer.expectClosed()
}

// A consumer that grants permits and does not read is paused, is still heard,
// and then gets everything.
func testSlowConsumer(t *testing.T, r *rig, topic string) {
	const count = 400
	slow := connect(t, r.ServiceURL()).subscribe(topic, &pb.Subscribe{}, count)
	producer := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{})
	payload := strings.Repeat("x", 100<<10)
	for i := range uint64(count) {
		producer.write(sendOf(i, payload))
	}
	for range count {
		producer.receipt()
	}
	slow.write(wire.AppendPing(nil))
	var before, got int
	for got < count || before == 0 {
		frame, err := slow.next()
		require.NoError(t, err)
		switch frame.Type {
		case pb.Command_PONG:
			before = got + 1
		case pb.Command_MESSAGE:
			var message wire.Message
			require.NoError(t, message.Parse(frame.Body))
			require.EqualValues(t, got, message.ID.Entry)
			got++
		}
	}
	require.Less(t, before, count, "the PONG waited behind the whole backlog, so all of it was queued")
}

// A client may write all that it has in flight before it reads a receipt.
func testWideWindow(t *testing.T, r *rig, topic string) {
	const count = 400_000
	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{})
	c.write(bytes.Repeat(sendOf(0, ""), count))
	for got := 0; got < count; {
		frame, err := c.next()
		if err != nil {
			t.Fatalf("after %d receipts: %v", got, err)
		}
		if frame.Type == pb.Command_SEND_RECEIPT {
			got++
		}
	}
}

func testUnreadReplies(t *testing.T, r *rig, _ string) {
	c := connect(t, r.ServiceURL())
	pings := bytes.Repeat(wire.AppendPing(nil), 10_000)
	for written := 0; ; written += len(pings) {
		require.Less(t, written, 256<<20, "the server reads on, and so queues replies without bound")
		require.NoError(t, c.socket.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		if _, err := c.socket.Write(pings); err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			break
		}
	}
	connect(t, r.ServiceURL()).roundTrip()
}

func testNotImplemented(t *testing.T, r *rig, topic string) {
	c := connect(t, r.ServiceURL())
	c.command(&pb.Command{Type: pb.Command_GET_SCHEMA.Enum(), FetchSchema: &pb.FetchSchema{RequestId: one, Topic: &topic}})
	require.Equal(t, pb.Code_TopicNotFound, c.expect(pb.Command_GET_SCHEMA_RESPONSE).FetchSchemaResponse.GetCode())
}
