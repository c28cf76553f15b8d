package gateway

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// lenient reads JSON as Pulsar does. It also spares the check for repeated names.
var lenient = jsontext.AllowDuplicateNames(true)

// anyText replaces what is not UTF-8, where encoding would otherwise fail.
var anyText = json.JoinOptions(lenient, jsontext.AllowInvalidUTF8(true))

// text is a JSON string. As in Pulsar, a number or a boolean stands for its own text.
type text string

func (t *text) UnmarshalJSON(value []byte) error {
	plain, err := unquote(value)
	*t = text(plain)
	return err
}

func unquote(value []byte) ([]byte, error) {
	switch {
	case value[0] == '{' || value[0] == '[':
		return nil, errors.New("it must be a string")
	case value[0] == 'n':
		return nil, nil
	case value[0] != '"':
		return value, nil
	case bytes.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1], nil
	}
	return jsontext.AppendUnquote(nil, value)
}

// binaryText is bytes in base64, with or without padding. A fault in that is kept for
// later, so that the rest of the frame is still read.
type binaryText struct {
	data []byte
	err  error
}

func (b *binaryText) UnmarshalJSON(value []byte) error {
	plain, err := unquote(value)
	if plain != nil {
		b.data, b.err = decodeBase64(plain)
	}
	return err
}

func decodeBase64(encoded []byte) ([]byte, error) {
	return base64.RawStdEncoding.AppendDecode([]byte{}, bytes.TrimRight(encoded, "=\r\n"))
}

// decodeOption reads base64 from a query, where a "+" that was not escaped became a space.
func decodeOption(option string) ([]byte, error) {
	return decodeBase64(bytes.ReplaceAll([]byte(option), []byte(" "), []byte("+")))
}

// headers are what WebSocket and REST producers may say about a message.
type headers struct {
	Key                 *text           `json:"key"`
	Properties          map[string]text `json:"properties"`
	EventTime           text            `json:"eventTime"`
	DeliverAt           int64           `json:"deliverAt"`
	DeliverAfter        int64           `json:"deliverAfterMs"`
	ReplicationClusters []string        `json:"replicationClusters"`
	DisableReplication  bool            `json:"disableReplication"`
}

func propertiesOf[Value ~string](values map[string]Value) (list []*pb.Property) {
	if len(values) > 0 {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			list = append(list, &pb.Property{Key: &key, Value: new(string(values[key]))})
		}
	}
	return list
}

func (h *headers) apply(m *pb.Metadata) error {
	m.PartitionKey, m.Properties, m.ReplicateTo = (*string)(h.Key), propertiesOf(h.Properties), h.ReplicationClusters
	if h.DisableReplication {
		m.ReplicateTo = []string{"__local__"}
	}
	if h.DeliverAfter > 0 {
		m.DeliverAt = new(time.Now().UnixMilli() + min(h.DeliverAfter, 1<<62))
	} else if h.DeliverAt > 0 {
		m.DeliverAt = new(h.DeliverAt)
	}
	if h.EventTime == "" {
		return nil
	}
	var millis int64
	if at, err := time.Parse(time.RFC3339, string(h.EventTime)); err == nil {
		millis = at.UnixMilli()
	} else if json.Unmarshal([]byte(h.EventTime), &millis) != nil {
		millis = -1
	}
	if millis < 0 {
		return fmt.Errorf("eventTime %.40q is neither Unix milliseconds nor a time such as 2030-01-31T12:00:00Z", h.EventTime)
	}
	m.EventTime = new(uint64(millis))
	return nil
}

// appendText appends a JSON string. What is not UTF-8 is replaced, which is the only error.
func appendText(frame []byte, s string) []byte {
	frame, _ = jsontext.AppendQuote(frame, s)
	return frame
}

func appendTime(frame []byte, millis int64) []byte {
	return append(time.UnixMilli(millis).UTC().AppendFormat(append(frame, '"'), "2006-01-02T15:04:05.000Z"), '"')
}

// encryptionKey is a data key as producers give it and consumers get it.
type encryptionKey struct {
	Value    []byte            `json:"keyValue"`
	Metadata map[string]string `json:"metadata"`
}
