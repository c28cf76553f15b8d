package avro

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// FromJSON turns a value in Avro's JSON encoding into the binary encoding. As
// that encoding asks, every field is present, a union's value other than null is
// wrapped as {"type": value}, and bytes are a string of code points below 256.
func (s *Schema) FromJSON(text []byte) ([]byte, error) {
	value, err := decode(text)
	if err != nil {
		return nil, err
	}
	return s.encode([]byte{}, value)
}

func (s *Schema) encode(out []byte, value any) ([]byte, error) {
	switch value := value.(type) {
	case nil:
		if i, ok := s.index["null"]; ok && s.IsUnion() {
			return binary.AppendVarint(out, int64(i)), nil
		} else if s.kind == "null" {
			return out, nil
		}
	case bool:
		if s.kind == "boolean" && value {
			return append(out, 1), nil
		} else if s.kind == "boolean" {
			return append(out, 0), nil
		}
	case json.Number:
		return s.encodeNumber(out, string(value))
	case string:
		return s.encodeText(out, value)
	case []any:
		if s.kind == "array" {
			return encodeBlock(out, value, s.items.encode)
		}
	case map[string]any:
		return s.encodeObject(out, value)
	}
	return nil, s.mismatch(value)
}

func (s *Schema) mismatch(value any) error {
	text, _ := json.Marshal(value) // it was decoded from JSON
	if s.IsUnion() {
		return fmt.Errorf(`%.60s is not null or {"type": value} for a type of the union`, text)
	}
	return fmt.Errorf("%.60s is not of type %.100s", text, s.label())
}

func (s *Schema) encodeNumber(out []byte, text string) ([]byte, error) {
	switch s.kind {
	case "int", "long":
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && (s.kind == "long" || n == int64(int32(n))) {
			return binary.AppendVarint(out, n), nil
		}
	case "float":
		if f, err := strconv.ParseFloat(text, 32); err == nil {
			return binary.LittleEndian.AppendUint32(out, math.Float32bits(float32(f))), nil
		}
	case "double":
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return binary.LittleEndian.AppendUint64(out, math.Float64bits(f)), nil
		}
	}
	return nil, s.mismatch(json.Number(text))
}

func appendString(out []byte, text string) []byte {
	return append(binary.AppendVarint(out, int64(len(text))), text...)
}

func (s *Schema) encodeText(out []byte, text string) ([]byte, error) {
	switch s.kind {
	case "string":
		return appendString(out, text), nil
	case "enum":
		if i, ok := s.index[text]; ok {
			return binary.AppendVarint(out, int64(i)), nil
		}
	case "float", "double":
		if text == "NaN" || text == "Infinity" || text == "-Infinity" {
			return s.encodeNumber(out, text)
		}
	case "bytes", "fixed":
		data := make([]byte, 0, len(text))
		for _, r := range text {
			if r > math.MaxUint8 {
				return nil, s.mismatch(text)
			}
			data = append(data, byte(r))
		}
		if s.kind == "bytes" {
			return appendString(out, string(data)), nil
		} else if int64(len(data)) == s.size {
			return append(out, data...), nil
		}
	}
	return nil, s.mismatch(text)
}

func encodeBlock[T any](out []byte, items []T, encode func([]byte, T) ([]byte, error)) (_ []byte, err error) {
	if len(items) > 0 {
		out = binary.AppendVarint(out, int64(len(items)))
	}
	for _, item := range items {
		if out, err = encode(out, item); err != nil {
			return nil, err
		}
	}
	return append(out, 0), nil
}

func (s *Schema) encodeObject(out []byte, object map[string]any) (_ []byte, err error) {
	switch s.kind {
	case "map":
		return encodeBlock(out, slices.Sorted(maps.Keys(object)), func(out []byte, key string) ([]byte, error) {
			return s.items.encode(appendString(out, key), object[key])
		})
	case "union":
		for label, value := range object {
			if i, ok := s.index[label]; ok && len(object) == 1 {
				return s.branches[i].encode(binary.AppendVarint(out, int64(i)), value)
			}
		}
	case "record":
		for name := range object {
			if _, ok := s.index[name]; !ok {
				return nil, fmt.Errorf("%.100s has no field %.100q", s.name, name)
			}
		}
		for _, f := range s.fields {
			value, ok := object[f.name]
			if !ok {
				return nil, fmt.Errorf("field %.100q is missing", f.name)
			} else if out, err = f.schema.encode(out, value); err != nil {
				return nil, fmt.Errorf("field %.100q: %w", f.name, err)
			}
		}
		return out, nil
	}
	return nil, s.mismatch(object)
}
