package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
)

// maxRESTMessages bounds one request.
const maxRESTMessages = 100_000

type restRequest struct {
	ProducerName  string       `json:"producerName"`
	SchemaVersion *int64       `json:"schemaVersion"`
	KeySchema     string       `json:"keySchema"`
	ValueSchema   string       `json:"valueSchema"`
	Messages      restMessages `json:"messages"`
}

// numbered reports whether the client gives sequence ids. Java writes 0 for none.
func (r *restRequest) numbered() bool {
	return slices.ContainsFunc(r.Messages, func(m restMessage) bool { return m.SequenceID != nil && *m.SequenceID > 0 })
}

type restMessage struct {
	headers
	Payload    *text   `json:"payload"`
	SequenceID *uint64 `json:"sequenceId"`
}

type restMessages []restMessage

var errTooManyMessages = invalid("a request may hold %d messages", maxRESTMessages)

// UnmarshalJSONFrom stops at the limit, because an empty message takes far more
// room decoded than in the body.
func (list *restMessages) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	token, err := d.ReadToken()
	if err != nil || token.Kind() != '[' {
		return cmp.Or(err, errors.New("it must be a list"))
	}
	for d.PeekKind() != ']' {
		var m restMessage
		if len(*list) == maxRESTMessages {
			return errTooManyMessages
		} else if err := json.UnmarshalDecode(d, &m); err != nil {
			return err
		}
		*list = append(*list, m)
	}
	_, err = d.ReadToken()
	return err
}

// Results answers a REST request, with one result for each of its messages.
type Results struct {
	Results []Result `json:"messagePublishResults"`
	// SchemaVersion is -1 for raw bytes.
	SchemaVersion int64 `json:"schemaVersion"`
}

// Result is a message's id, or else an error with the code 2.
type Result struct {
	MessageID     string `json:"messageId,omitempty"`
	ErrorCode     int    `json:"errorCode"`
	Error         string `json:"errorMsg,omitempty"`
	SchemaVersion int64  `json:"schemaVersion"`
}

// Publish stores the messages of a REST request in a topic that exists. An error
// means that none was stored.
func (g *Gateway) Publish(ctx context.Context, name names.Topic, address string, body []byte) (*Results, error) {
	// The caller has paid for the bytes. A short message takes far more than those.
	account := g.options.Memory.Own()
	defer account.Close()
	if err := account.Take(ctx, min(bytes.Count(body, []byte("{")), maxRESTMessages)*messageOverhead); err != nil {
		return nil, err
	}
	var r restRequest
	if err := json.Unmarshal(body, &r, lenient); errors.Is(err, errTooManyMessages) {
		return nil, errTooManyMessages
	} else if err != nil {
		return nil, invalid("the body is not the JSON that this endpoint takes: %.300s", err.Error())
	} else if len(r.Messages) == 0 {
		return nil, invalid("the request has no messages")
	}
	how := publishing{author: cmp.Or(r.ProducerName, "RestProducer"), roundRobin: true, prepaid: true, timeout: sendTimeout}
	if err := names.CheckText("producer", how.author); err != nil {
		return nil, err
	} else if _, err := g.options.Catalog.Partitions(ctx, name); err != nil {
		return nil, err
	}
	messages, stamp, err := g.prepare(ctx, name, &r)
	if err != nil {
		return nil, err
	}
	// Deduplication goes by the name of an attached producer, so such requests take turns.
	if r.numbered() && r.ProducerName != "" && g.options.Catalog.Track(name).Get().Deduplication {
		how.info.Name, how.patient = r.ProducerName, true
	}
	how.info.Address = address
	p, err := g.newPublisher(ctx, name, how)
	if err != nil {
		return nil, err
	}
	defer p.close(sendTimeout)
	answer := &Results{Results: make([]Result, len(messages)), SchemaVersion: -1}
	if len(stamp) > 0 {
		answer.SchemaVersion = int64(binary.BigEndian.Uint64(stamp))
	}
	for i, m := range messages {
		m.done = func(_ *outgoing, id messageID, err error) {
			if answer.Results[i] = (Result{MessageID: id.String(), SchemaVersion: answer.SchemaVersion}); err != nil {
				answer.Results[i] = Result{ErrorCode: 2, Error: err.Error()}
			}
		}
		if len(stamp) > 0 {
			m.metadata.SchemaVersion = stamp
		}
		if err := p.submit(ctx, m, len(m.payload)); err != nil {
			m.done(m, messageID{}, err)
		}
	}
	return answer, nil
}

// prepare encodes a request's messages, and only then registers its schema.
func (g *Gateway) prepare(ctx context.Context, name names.Topic, r *restRequest) (messages []*outgoing, stamp []byte, err error) {
	var s schema.Schema
	if r.SchemaVersion != nil && *r.SchemaVersion >= 0 {
		var found schema.Version
		found, err = g.options.Schemas.Get(ctx, name, *r.SchemaVersion)
		s, stamp = found.Schema, schema.Stamp(found.Number)
	} else if s, err = schemaInfo("valueSchema", r.ValueSchema); err == nil && r.KeySchema != "" {
		var key schema.Schema
		key, err = schemaInfo("keySchema", r.KeySchema)
		s = schema.Separated(key, s)
	}
	if err != nil {
		return nil, nil, err
	}
	key, value, err := s.Encoders()
	if err != nil {
		return nil, nil, err
	}
	messages = make([]*outgoing, len(r.Messages))
	numbered := r.numbered()
	for i := range messages {
		if messages[i], err = r.Messages[i].encode(key, value); err != nil {
			return nil, nil, invalid("message %d: %.500s", i, err.Error())
		} else if numbered && r.Messages[i].SequenceID == nil {
			return nil, nil, invalid("message %d has no sequenceId, and others have", i)
		} else if numbered {
			messages[i].metadata.SequenceId = r.Messages[i].SequenceID
		}
	}
	if stamp == nil || s.Type == schema.None {
		stamp, err = g.options.Schemas.AdmitProducer(ctx, name, &s)
	}
	return messages, stamp, err
}

// schemaInfo reads a schema in the JSON of Java's SchemaInfo. None given means strings.
func schemaInfo(field, given string) (schema.Schema, error) {
	var info struct {
		Type       string            `json:"type"`
		Schema     string            `json:"schema"`
		Properties map[string]string `json:"properties"`
	}
	if err := json.Unmarshal([]byte(cmp.Or(given, `{"type":"STRING"}`)), &info); err != nil {
		return schema.Schema{}, invalid(`%s is not a string that holds {"type": ..., "schema": ...}: %.200s`, field, err.Error())
	}
	data, err := decodeBase64([]byte(info.Schema))
	if err != nil { // JSON is never base64.
		data = []byte(info.Schema)
	}
	return schema.Schema{Type: schema.Type(strings.Replace(info.Type, "BYTES", string(schema.None), 1)), Data: data, Properties: info.Properties}, nil
}

func (r *restMessage) encode(key, value schema.Encoder) (m *outgoing, err error) {
	m = &outgoing{}
	if r.Payload == nil {
		return nil, errors.New("it has no payload")
	} else if m.payload, err = value(string(*r.Payload)); err != nil {
		return nil, fmt.Errorf("the payload does not fit the schema: %w", err)
	} else if err = r.apply(&m.metadata); err != nil || key == nil || r.Key == nil {
		return m, err
	}
	data, err := key(string(*r.Key))
	if err != nil {
		return nil, fmt.Errorf("the key does not fit the schema: %w", err)
	}
	m.metadata.PartitionKey, m.metadata.PartitionKeyIsBase64 = new(base64.StdEncoding.EncodeToString(data)), new(true)
	return m, nil
}
