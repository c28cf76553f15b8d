package schema

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
)

// An Encoder turns a value written as text into the bytes that Pulsar's clients
// would send for it.
type Encoder func(text string) ([]byte, error)

// Encoders returns the encoder of a schema's payloads, and of its keys if it has
// a type for them.
func (s Schema) Encoders() (key, value Encoder, err error) {
	p, err := parse(s)
	if err != nil {
		return nil, nil, err
	}
	if p.Type == KeyValue {
		if p.Properties[encodingProperty] != separated {
			return nil, nil, fmt.Errorf("%w: only a KEY_VALUE schema that is %s can be written as text", ErrInvalid, separated)
		}
		if key, err = p.halves[0].encoder(); err != nil {
			return nil, nil, err
		}
		p = p.halves[1]
	}
	value, err = p.encoder()
	return key, value, err
}

func (p *parsed) encoder() (Encoder, error) {
	if p.Type == Avro {
		return func(text string) ([]byte, error) { return p.avro.FromJSON([]byte(text)) }, nil
	} else if encoder := encoders[p.Type]; encoder != nil {
		return encoder, nil
	}
	return nil, fmt.Errorf("%w: values of type %s cannot be written as text", ErrInvalid, p.Type)
}

const localTime = "15:04:05"

var encoders = map[Type]Encoder{
	None:   verbatim,
	String: verbatim,
	JSON: func(text string) ([]byte, error) {
		if !json.Valid([]byte(text)) {
			return nil, errors.New("it is not JSON")
		}
		return []byte(text), nil
	},
	"BOOLEAN": func(text string) ([]byte, error) {
		on, err := strconv.ParseBool(text)
		return fixedSize(err, on)
	},
	"INT8": integer(8), "INT16": integer(16), "INT32": integer(32), "INT64": integer(64),
	"DATE": integer(64), "TIME": integer(64), "TIMESTAMP": integer(64),
	"FLOAT": func(text string) ([]byte, error) {
		f, err := strconv.ParseFloat(text, 32)
		return fixedSize(err, float32(f))
	},
	"DOUBLE": func(text string) ([]byte, error) {
		f, err := strconv.ParseFloat(text, 64)
		return fixedSize(err, f)
	},
	"INSTANT": func(text string) ([]byte, error) {
		t, err := time.Parse(time.RFC3339, text)
		return fixedSize(err, t.Unix(), int32(t.Nanosecond()))
	},
	"LOCAL_DATE": func(text string) ([]byte, error) {
		t, err := time.Parse(time.DateOnly, text)
		return fixedSize(err, day(t))
	},
	"LOCAL_TIME": func(text string) ([]byte, error) {
		t, err := time.Parse(localTime, text)
		return fixedSize(err, sinceMidnight(t))
	},
	"LOCAL_DATE_TIME": func(text string) ([]byte, error) {
		t, err := time.Parse(time.DateOnly+"T"+localTime, text)
		return fixedSize(err, day(t), sinceMidnight(t))
	},
}

func verbatim(text string) ([]byte, error) { return []byte(text), nil }

func integer(bits int) Encoder {
	return func(text string) ([]byte, error) {
		n, err := strconv.ParseInt(text, 10, bits)
		return binary.BigEndian.AppendUint64(nil, uint64(n))[8-bits/8:], err
	}
}

// fixedSize joins big-endian values, unless parsing them failed.
func fixedSize(err error, values ...any) (data []byte, _ error) {
	for _, value := range values {
		if err == nil {
			data, err = binary.Append(data, binary.BigEndian, value)
		}
	}
	return data, err
}

func day(t time.Time) int64 { return int64(math.Floor(float64(t.Unix()) / (24 * 60 * 60))) }

func sinceMidnight(t time.Time) int64 { return int64(t.Sub(t.Truncate(24 * time.Hour))) }
