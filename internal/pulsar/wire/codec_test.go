package wire_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func readFrame(t require.TestingT, stream []byte) *wire.Frame {
	reader, frame := wire.NewReader(bytes.NewReader(stream)), new(wire.Frame)
	for !reader.Next(frame) {
		require.NoError(t, reader.Fill())
	}
	return frame
}

// agree checks that a hand-written frame is what the generated code writes, and
// returns its body.
func agree(t require.TestingT, appendTo func([]byte) []byte, command *pb.Command) []byte {
	const before = "an earlier frame"
	require.Equal(t, wire.AppendCommand([]byte(before), command), appendTo([]byte(before)))
	frame := readFrame(t, appendTo(nil))
	require.Equal(t, command.GetType(), frame.Type)
	return frame.Body
}

// unless returns a pointer to v, or nil if the field is to be left out.
func unless[T any](absent bool, v T) *T {
	if absent {
		return nil
	}
	return &v
}

func number(t *rapid.T) uint64 { return rapid.Uint64().Draw(t, "number") }

func ackSet(t *rapid.T) []int64 {
	return append([]int64(nil), rapid.SliceOfN(rapid.Int64(), 0, 40).Draw(t, "ack set")...)
}

func drawID(t *rapid.T, set []int64) (wire.ID, *pb.MessageId) {
	id := wire.ID{Ledger: int64(number(t)), Entry: int64(number(t)), Partition: rapid.Int32Min(-1).Draw(t, "partition"), AckSet: set}
	return id, &pb.MessageId{Ledger: new(uint64(id.Ledger)), Entry: new(uint64(id.Entry)), Partition: unless(id.Partition == -1, id.Partition), AckSet: set}
}

func TestHotCommandsAgreeWithGeneratedCode(t *testing.T) {
	t.Run("SEND", rapid.MakeCheck(func(t *rapid.T) {
		s := wire.Send{Producer: number(t), Sequence: number(t), HighestSequence: number(t), Messages: rapid.Int32Min(1).Draw(t, "messages")}
		body := agree(t, func(b []byte) []byte { return s.Append(b, 0) }, &pb.Command{Type: pb.Command_SEND.Enum(), Send: &pb.Send{
			ProducerId: &s.Producer, SequenceId: &s.Sequence, Messages: unless(s.Messages == 1, s.Messages), HighestSequenceId: unless(s.HighestSequence == 0, s.HighestSequence),
		}})
		var parsed wire.Send
		require.NoError(t, parsed.Parse(body))
		require.Equal(t, s, parsed)
	}))
	t.Run("SEND_RECEIPT", rapid.MakeCheck(func(t *rapid.T) {
		r := wire.Receipt{Producer: number(t), Sequence: number(t), HighestSequence: number(t), Ledger: int64(number(t)), Entry: int64(number(t))}
		body := agree(t, r.Append, &pb.Command{Type: pb.Command_SEND_RECEIPT.Enum(), SendReceipt: &pb.SendReceipt{
			ProducerId: &r.Producer, SequenceId: &r.Sequence, HighestSequenceId: &r.HighestSequence,
			MessageId: &pb.MessageId{Ledger: new(uint64(r.Ledger)), Entry: new(uint64(r.Entry))},
		}})
		var parsed wire.Receipt
		require.NoError(t, parsed.Parse(body))
		require.Equal(t, r, parsed)
	}))
	t.Run("MESSAGE", rapid.MakeCheck(func(t *rapid.T) {
		id, generated := drawID(t, nil)
		m := wire.Message{Consumer: number(t), ID: id, Redeliveries: uint32(number(t)), AckSet: ackSet(t)}
		if rapid.Bool().Draw(t, "has epoch") {
			m.Epoch, m.HasEpoch = number(t), true
		}
		body := agree(t, func(b []byte) []byte { return m.Append(b, 0) }, &pb.Command{Type: pb.Command_MESSAGE.Enum(), Message: &pb.Message{
			ConsumerId: &m.Consumer, MessageId: generated, Redeliveries: unless(m.Redeliveries == 0, m.Redeliveries), AckSet: m.AckSet, ConsumerEpoch: unless(!m.HasEpoch, m.Epoch),
		}})
		var parsed wire.Message
		require.NoError(t, parsed.Parse(body))
		require.Equal(t, m, parsed)
	}))
	t.Run("ACK", rapid.MakeCheck(func(t *rapid.T) {
		a := wire.Ack{Consumer: number(t)}
		generated := &pb.Ack{ConsumerId: &a.Consumer, Type: pb.Ack_INDIVIDUAL.Enum()}
		if rapid.Bool().Draw(t, "cumulative") {
			a.Cumulative, generated.Type = true, pb.Ack_CUMULATIVE.Enum()
		}
		if rapid.Bool().Draw(t, "has request") {
			a.Request, a.HasRequest, generated.RequestId = number(t), true, &a.Request
		}
		for range rapid.IntRange(0, 150).Draw(t, "ids") {
			id, other := drawID(t, ackSet(t))
			a.IDs, generated.MessageIds = append(a.IDs, id), append(generated.MessageIds, other)
		}
		var parsed wire.Ack
		require.NoError(t, parsed.Parse(agree(t, a.Append, &pb.Command{Type: pb.Command_ACK.Enum(), Ack: generated})))
		require.Equal(t, a.IDs, parsed.IDs)
		require.Equal(t, a.Append(nil), parsed.Append(nil))
	}))
	t.Run("FLOW", rapid.MakeCheck(func(t *rapid.T) {
		f := wire.Flow{Consumer: number(t), Permits: uint32(number(t))}
		var parsed wire.Flow
		require.NoError(t, parsed.Parse(agree(t, f.Append, &pb.Command{Type: pb.Command_FLOW.Enum(), Flow: &pb.Flow{ConsumerId: &f.Consumer, Permits: &f.Permits}})))
		require.Equal(t, f, parsed)
	}))
	agree(t, wire.AppendPing, &pb.Command{Type: pb.Command_PING.Enum(), Ping: &pb.Empty{}})
	agree(t, wire.AppendPong, &pb.Command{Type: pb.Command_PONG.Enum(), Pong: &pb.Empty{}})
}

func encode(t require.TestingT, m interface{ MarshalVT() ([]byte, error) }) []byte {
	b, err := m.MarshalVT()
	require.NoError(t, err)
	return b
}

func TestParseReadsWhatAppendNeverWrites(t *testing.T) {
	zero := new(uint64(0))
	id := &pb.MessageId{Ledger: zero, Entry: zero}
	var send wire.Send
	unknownField := []byte{0xa2, 0x06, 1, 'x'}
	require.NoError(t, send.Parse(append(encode(t, &pb.Send{ProducerId: zero, SequenceId: zero, TxnLow: zero, Marker: new(true), MessageId: id}), unknownField...)))
	require.Equal(t, wire.Send{Messages: 1, InTxn: true, Marker: true, HasID: true}, send)

	var ack wire.Ack
	packedSet := []byte{3<<3 | 2, 8, 1 << 3, 1, 2 << 3, 2, 5<<3 | 2, 2, 7, 9}
	require.NoError(t, ack.Parse(append(encode(t, &pb.Ack{ConsumerId: zero, Type: pb.Ack_INDIVIDUAL.Enum(), TxnHigh: zero, Fault: pb.Ack_CHECKSUM_MISMATCH.Enum()}), packedSet...)))
	require.True(t, ack.InTxn && ack.HasFault && ack.Fault == pb.Ack_CHECKSUM_MISMATCH)
	require.Equal(t, []wire.ID{{Ledger: 1, Entry: 2, Partition: -1, AckSet: []int64{7, 9}}}, ack.IDs)

	require.ErrorContains(t, send.Parse([]byte{1 << 3, 5}), "SEND lacks required field 2")
	require.ErrorContains(t, send.Parse([]byte{1<<3 | 2, 0, 2 << 3, 0}), "field 1 of SEND cannot be parsed")
}

func metadata(t require.TestingT, m *pb.Metadata) []byte {
	m.ProducerName, m.SequenceId, m.PublishTime = new("p"), new(uint64(1)), new(uint64(2))
	return encode(t, m)
}

func TestEntryForms(t *testing.T) {
	md, payload := metadata(t, &pb.Metadata{}), []byte("payload")
	data := wire.AppendEntry(nil, md, payload)
	require.Len(t, data, wire.EntrySize(md, payload))

	var e wire.Entry
	require.NoError(t, e.Parse(append([]byte{0x0e, 0x02, 0, 0, 0, 2, 1 << 3, 5}, data...)), "behind broker metadata")
	require.Equal(t, wire.Entry{Data: data, Metadata: md, Payload: payload}, e)
	require.NoError(t, e.Verify())

	require.NoError(t, e.Parse(data[6:]), "without a checksum")
	require.Equal(t, wire.Entry{Metadata: md, Payload: payload}, e)

	data[len(data)-1]++
	require.NoError(t, e.Parse(data))
	require.ErrorIs(t, e.Verify(), wire.ErrChecksum)

	binary.BigEndian.PutUint32(data[6:], math.MaxUint32)
	require.ErrorIs(t, e.Parse(data), wire.ErrMalformed)
}

func TestSummarizeRefusesImpossibleMetadata(t *testing.T) {
	n := func(v int32) *int32 { return &v }
	lz4 := pb.Metadata_LZ4.Enum()
	for want, md := range map[string][]byte{
		"lacks required field 1":           nil,
		"field 4 of the message metadata":  append(metadata(t, &pb.Metadata{}), 4<<3|2, 2, 1<<3|2, 0),
		"field 6 of the message metadata":  append(metadata(t, &pb.Metadata{}), 6<<3|2, 100, 'k'),
		"field 8 of the message metadata":  metadata(t, &pb.Metadata{Compression: pb.Metadata_Compression(9).Enum()}),
		"a batch of 0 messages":            metadata(t, &pb.Metadata{BatchSize: n(0)}),
		"a batch of -1 messages":           metadata(t, &pb.Metadata{BatchSize: n(-1)}),
		"a batch of 2000000 messages":      metadata(t, &pb.Metadata{BatchSize: n(2e6), Compression: lz4, UncompressedSize: new(uint32(1 << 30))}),
		"11 messages cannot fit in 60":     metadata(t, &pb.Metadata{BatchSize: n(11)}),
		"101 messages cannot fit in 600":   metadata(t, &pb.Metadata{BatchSize: n(101), Compression: lz4, UncompressedSize: new(uint32(600))}),
		"uncompressed size of 4294967295":  metadata(t, &pb.Metadata{Compression: lz4, UncompressedSize: new(uint32(math.MaxUint32))}),
		"no chunk -1 of 3":                 metadata(t, &pb.Metadata{ChunkCount: n(3), ChunkIndex: n(-1), ChunkedSize: n(180)}),
		"of 3 in a message of -1 bytes":    metadata(t, &pb.Metadata{ChunkCount: n(3), ChunkIndex: n(0), ChunkedSize: n(-1)}),
		"a message of 2147483647 chunks;":  metadata(t, &pb.Metadata{ChunkCount: n(math.MaxInt32), ChunkedSize: n(math.MaxInt32)}),
		"field 13 of the message metadata": append(metadata(t, &pb.Metadata{}), 13<<3|2, 0),
	} {
		_, err := (&wire.Entry{Metadata: md, Payload: make([]byte, 60)}).Summarize()
		require.ErrorIs(t, err, wire.ErrMalformed, want)
		require.ErrorContains(t, err, want)
	}
	summary, err := (&wire.Entry{Metadata: metadata(t, &pb.Metadata{BatchSize: n(10)}), Payload: make([]byte, 60)}).Summarize()
	require.NoError(t, err)
	require.Equal(t, wire.Summary{PublishTime: 2, Messages: 10, Batch: true}, summary)
	_, err = (&wire.Entry{Metadata: metadata(t, &pb.Metadata{ChunkCount: n(3), ChunkIndex: n(3), ChunkedSize: n(180)})}).Summarize()
	require.NoError(t, err, "a chunk past the last")
}

// endless repeats a stream, in reads as large as they are asked for.
type endless struct {
	stream []byte
	at     int
}

func (e *endless) Read(p []byte) (int, error) {
	for n := 0; n < len(p); {
		copied := copy(p[n:], e.stream[e.at:])
		n, e.at = n+copied, (e.at+copied)%len(e.stream)
	}
	return len(p), nil
}

// parsers runs the hand-written parser for a frame's type.
type parsers struct {
	send    wire.Send
	receipt wire.Receipt
	message wire.Message
	ack     wire.Ack
	flow    wire.Flow
	entry   wire.Entry
}

func (p *parsers) parse(frame *wire.Frame) (err error) {
	switch frame.Type {
	case pb.Command_SEND:
		if err = p.entry.Parse(frame.Payload); err == nil {
			err = p.entry.Verify()
		}
		if err == nil {
			_, err = p.entry.Summarize()
		}
		if err == nil {
			err = p.send.Parse(frame.Body)
		}
	case pb.Command_SEND_RECEIPT:
		err = p.receipt.Parse(frame.Body)
	case pb.Command_MESSAGE:
		err = p.message.Parse(frame.Body)
	case pb.Command_ACK:
		err = p.ack.Parse(frame.Body)
	case pb.Command_FLOW:
		err = p.flow.Parse(frame.Body)
	}
	return err
}

func appendSend(buf, md, payload []byte) []byte {
	return wire.AppendEntry((&wire.Send{Producer: 1, Sequence: 1e6}).Append(buf, wire.EntrySize(md, payload)), md, payload)
}

func appendHotFrames(buf, md []byte) []byte {
	var payload [100]byte
	set := [...]int64{-1, 3}
	buf = appendSend(buf, md, payload[:])
	buf = (&wire.Receipt{Producer: 1, Sequence: 2, Ledger: 3, Entry: 4}).Append(buf)
	buf = (&wire.Message{Consumer: 1, AckSet: set[:], HasEpoch: true}).Append(buf, 0)
	buf = (&wire.Ack{Consumer: 1, IDs: []wire.ID{{Entry: 1}, {Entry: 2, AckSet: set[:]}}}).Append(buf)
	return (&wire.Flow{Consumer: 1, Permits: 1000}).Append(buf)
}

func TestHotCommandsDoNotAllocate(t *testing.T) {
	md := metadata(t, &pb.Metadata{Properties: []*pb.Property{{Key: new("k"), Value: new("v")}}})
	stream := appendHotFrames(nil, md)
	buf := make([]byte, 0, 1024)
	require.Zero(t, testing.AllocsPerRun(100, func() { appendHotFrames(buf, md) }))

	reader := wire.NewReader(&endless{stream: stream})
	var frame wire.Frame
	var p parsers
	read := func() {
		err := reader.Fill()
		for err == nil && reader.Next(&frame) {
			err = p.parse(&frame)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for range 5 {
		read() // the buffer grows to its working size
	}
	require.Zero(t, testing.AllocsPerRun(10, read))
}

// BenchmarkSend measures all that a server does to a 1 KiB SEND before it
// stores it, including the copy that a socket read makes.
func BenchmarkSend(b *testing.B) {
	stream := appendSend(nil, metadata(b, &pb.Metadata{UncompressedSize: new(uint32(1024))}), make([]byte, 1024))
	reader := wire.NewReader(&endless{stream: stream})
	var frame wire.Frame
	var p parsers
	b.SetBytes(int64(len(stream)))
	for b.Loop() {
		for !reader.Next(&frame) {
			require.NoError(b, reader.Fill())
		}
		if err := p.parse(&frame); err != nil {
			b.Fatal(err)
		}
	}
}
