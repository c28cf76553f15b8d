package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// The numbers in Pulsar's "send-error:N".
const (
	codeJSON    = 3
	codePayload = 7
	codeOther   = 8
)

// frameSlack is the room in a producer's frame for all but the payload.
const frameSlack = 1 << 20

// codecs are in the order of pb.Metadata_Compression.
var codecs = []string{"NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"}

type producerFrame struct {
	headers
	Payload binaryText `json:"payload"`
	Context *text      `json:"context"`
	// These describe a payload that the client has encrypted.
	EncryptionParam  binaryText `json:"encryptionParam"`
	CompressionType  string     `json:"compressionType"`
	UncompressedSize *int32     `json:"uncompressedMessageSize"`
}

// producer is a WebSocket session that publishes.
type producer struct {
	*publisher
	socket *socket
	keys   []*pb.EncryptionKey
	frame  producerFrame // belongs to the reader

	answering sync.Mutex
	answer    []byte
}

// ServeProducer runs a producer's session. An error refuses the handshake, and is for the caller to send.
func (g *Gateway) ServeProducer(w http.ResponseWriter, r Request) error {
	return g.serve(w, r.Request, func(ctx context.Context, _ func(error)) (session, error) { return g.openProducer(ctx, r) })
}

func (g *Gateway) openProducer(ctx context.Context, r Request) (session, error) {
	q := query{Values: r.URL.Query()}
	how := publishing{
		murmur:      q.choice("hashingScheme", "JavaStringHash", "Murmur3_32Hash") == 1,
		roundRobin:  q.choice("messageRoutingMode", "SinglePartition", "RoundRobinPartition") == 1,
		timeout:     q.millis("sendTimeoutMillis", sendTimeout),
		maxPending:  q.count("maxPendingMessages", 0, 0),
		compression: pb.Metadata_Compression(q.choice("compressionType", codecs...)),
	}
	// A batch is what is waiting when the topic can take more, so it meets every bound on delay.
	q.millis("batchingMaxPublishDelay", 0)
	if most := q.count("batchingMaxMessages", 1000, 0); q.flag("batchingEnabled") {
		how.maxBatch = cmp.Or(most, wire.MaxBatch)
	}
	if q.Has("initialSequenceId") {
		how.firstSequence = new(uint64(q.number("initialSequenceId", 0, -1, math.MaxInt64-1) + 1))
	}
	p := &producer{keys: q.encryptionKeys()}
	if p.keys != nil && (how.maxBatch > 0 || how.compression != pb.Metadata_NONE) {
		q.refuse("encrypted payloads can be neither batched nor compressed here")
	}
	how.info.Name, how.info.Address, how.info.Encrypted = q.name("producerName"), r.RemoteAddr, p.keys != nil
	err := q.err
	if err == nil {
		_, err = g.options.Schemas.AdmitProducer(ctx, r.Topic, nil)
	}
	if err == nil {
		p.publisher, err = g.newPublisher(ctx, r.Topic, how)
	}
	if err != nil {
		return session{}, err
	}
	largest := cmp.Or(g.options.Catalog.Track(r.Topic).Get().MaxMessageSize, wire.MaxMessageSize)
	return session{
		maxFrame: base64.StdEncoding.EncodedLen(largest) + frameSlack, allowed: r.Allowed, run: p.run, release: func() { p.close(farewell) },
	}, nil
}

func (q *query) encryptionKeys() (keys []*pb.EncryptionKey) {
	if !q.Has("encryptionKeys") {
		return nil
	}
	var given map[string]encryptionKey
	data, err := decodeOption(q.Get("encryptionKeys"))
	if err != nil || json.Unmarshal(data, &given) != nil || len(given) == 0 {
		q.refuse(`Longhaul holds no keys, so the client must encrypt: encryptionKeys is base64 of {"NAME": {"keyValue": BASE64}}`)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if len(given[name].Value) == 0 {
			q.refuse("encryption key %.100q has no keyValue", name)
		}
		keys = append(keys, &pb.EncryptionKey{Name: &name, Value: given[name].Value, Properties: propertiesOf(given[name].Metadata)})
	}
	return keys
}

func (p *producer) run(s *socket) {
	p.socket = s
	done := func(m *outgoing, id messageID, err error) { p.reply(m.context, id, codeOther, err) }
	s.read(func(frame []byte) error {
		p.frame = producerFrame{}
		if err := json.Unmarshal(frame, &p.frame, lenient); err != nil {
			p.reply(p.frame.Context, messageID{}, codeJSON, fmt.Errorf("the frame is not the JSON of a message: %.300s", err.Error()))
			return nil
		}
		m := &outgoing{payload: p.frame.Payload.data, context: p.frame.Context, done: done}
		if err := p.describe(&m.metadata); err != nil {
			p.reply(m.context, messageID{}, codePayload, err)
			return nil
		}
		return p.submit(s.ctx, m, len(frame))
	})
}

func (p *producer) describe(m *pb.Metadata) error {
	f := &p.frame
	codec := slices.Index(codecs, cmp.Or(f.CompressionType, "NONE"))
	switch {
	case f.Payload.err != nil:
		return fmt.Errorf("the payload is not base64: %w", f.Payload.err)
	case f.Payload.data == nil:
		return errors.New("the message has no payload")
	case (len(f.EncryptionParam.data) > 0) != (p.keys != nil) || f.EncryptionParam.err != nil:
		return errors.New("encryptionParam, in base64, goes with the session's encryptionKeys")
	case codec < 0 || codec > 0 && (p.keys == nil || f.UncompressedSize == nil || *f.UncompressedSize < 0):
		return errors.New("compressionType is for encrypted payloads, names one of Pulsar's codecs, and needs uncompressedMessageSize")
	case codec > 0:
		m.Compression, m.UncompressedSize = pb.Metadata_Compression(codec).Enum(), new(uint32(*f.UncompressedSize))
	}
	m.EncryptionKeys, m.EncryptionParameter = p.keys, f.EncryptionParam.data
	return f.apply(m)
}

// reply sends a message's id, or else an error with its code.
func (p *producer) reply(context *text, id messageID, code int, err error) {
	p.answering.Lock()
	defer p.answering.Unlock()
	frame := p.answer[:0]
	if err == nil {
		frame = id.appendJSON(append(frame, `{"result":"ok","messageId":`...))
	} else {
		frame = strconv.AppendInt(append(frame, `{"result":"send-error:`...), int64(code), 10)
		frame = appendText(append(frame, `","errorMsg":`...), err.Error())
	}
	if context != nil {
		frame = appendText(append(frame, `,"context":`...), string(*context))
	}
	frame = append(frame, `,"errorCode":0,"schemaVersion":0}`...)
	if p.socket.send(frame); cap(frame) <= keptBuffer {
		p.answer = frame
	}
}
