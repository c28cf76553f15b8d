package schema

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/schema/avro"
)

// A KeyValue's definition is that of its key and then of its value, each behind
// its length as an i32, which may be -1 for an empty one. Properties give their types.

var halfNames = [2]string{"key", "value"}

const (
	encodingProperty = "kv.encoding.type"
	separated        = "SEPARATED"
)

func appendHalf(data, half []byte) []byte {
	return append(binary.BigEndian.AppendUint32(data, uint32(len(half))), half...)
}

// Separated makes a KeyValue whose keys travel as the keys of messages.
func Separated(key, value Schema) Schema {
	s := Schema{Type: KeyValue, Properties: map[string]string{encodingProperty: separated}}
	for i, half := range []Schema{key, value} {
		properties := []byte("{}")
		if len(half.Properties) > 0 {
			properties, _ = json.Marshal(half.Properties) // Strings always encode.
		}
		s.Data = appendHalf(s.Data, half.Data)
		s.Properties[halfNames[i]+".schema.name"] = string(half.Type)
		s.Properties[halfNames[i]+".schema.type"] = string(half.Type)
		s.Properties[halfNames[i]+".schema.properties"] = string(properties)
	}
	return s
}

func (s Schema) split() (halves [2]Schema, err error) {
	rest := s.Data
	for i, name := range halfNames {
		if len(rest) < 4 {
			return halves, fmt.Errorf("the definition lacks its %s", name)
		}
		size := max(int(int32(binary.BigEndian.Uint32(rest))), 0)
		if rest = rest[4:]; size > len(rest) {
			return halves, fmt.Errorf("the definition of the %s is cut short", name)
		}
		halves[i] = Schema{Type: cmp.Or(Type(s.Properties[name+".schema.type"]), None), Data: rest[:size]}
		rest = rest[size:]
	}
	return halves, nil
}

func (p *parsed) readHalves() (essence []byte, err error) {
	halves, err := p.split()
	if err != nil {
		return nil, err
	}
	for i, half := range halves {
		h := &parsed{Schema: half}
		if half.Type == KeyValue {
			if err := json.Unmarshal([]byte(p.Properties[halfNames[i]+".schema.properties"]), &h.Properties); err != nil {
				return nil, fmt.Errorf("%s.schema.properties: %w", halfNames[i], err)
			}
		}
		if err := h.read(); err != nil {
			return nil, fmt.Errorf("the %s, of type %.40s: %w", halfNames[i], half.Type, err)
		}
		p.halves, essence = append(p.halves, h), append(essence, h.fingerprint...)
	}
	return append(essence, cmp.Or(p.Properties[encodingProperty], "INLINE")...), nil
}

// keyValueText is a KeyValue's definition in the admin API. An empty half is "".
type keyValueText struct {
	Key   json.RawMessage `json:"key"`
	Value json.RawMessage `json:"value"`
}

// Text returns the definition as the admin API shows it.
func (s Schema) Text() (string, error) {
	if s.Type != KeyValue {
		return string(s.Data), nil
	}
	halves, err := s.split()
	if err != nil {
		return "", err
	}
	var texts [2]json.RawMessage
	for i, half := range halves {
		if texts[i], err = avro.Uncomment(half.Data); err != nil || !json.Valid(texts[i]) || half.Type == String {
			texts[i] = []byte(`""`)
		}
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(keyValueText{texts[0], texts[1]})
	return string(bytes.TrimSpace(text.Bytes())), err
}

// FromText makes a schema from a definition as the admin API takes it.
func FromText(kind Type, text string, properties map[string]string) (Schema, error) {
	s := Schema{Type: kind, Properties: properties}
	if kind != KeyValue {
		s.Data = []byte(text)
		return s, nil
	}
	var both keyValueText
	if err := json.Unmarshal([]byte(text), &both); err != nil || both.Key == nil || both.Value == nil {
		return s, errors.Join(fmt.Errorf(`%w: a KEY_VALUE definition is {"key": ..., "value": ...}`, ErrInvalid), err)
	}
	for _, half := range []json.RawMessage{both.Key, both.Value} {
		if string(half) == `""` {
			half = nil
		}
		s.Data = appendHalf(s.Data, half)
	}
	return s, nil
}
