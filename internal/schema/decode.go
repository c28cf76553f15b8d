package schema

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/longhaul-mq/longhaul/internal/schema/show"
)

// A Decoder shows messages as their schema describes them, in at most limit bytes of
// text. What does not fit the schema is shown as text or hex, with a note that says
// why. The zero Decoder has no schema.
type Decoder struct{ key, value decoder }

type decoder func(data []byte, limit int) (show.Shown, error)

// Decoder returns the decoder of a schema's messages.
func (s Schema) Decoder() (Decoder, error) {
	p, err := parse(s)
	if err != nil {
		return Decoder{}, err
	}
	if p.Type == KeyValue && p.Properties[encodingProperty] == separated {
		return Decoder{p.halves[0].decoder(), p.halves[1].decoder()}, nil
	}
	return Decoder{value: p.decoder()}, nil
}

// Key shows a message's key, which must no longer be in base64.
func (d Decoder) Key(data []byte, limit int) show.Shown { return d.key.orGuess(data, limit) }

// Value shows a message's payload.
func (d Decoder) Value(data []byte, limit int) show.Shown { return d.value.orGuess(data, limit) }

func (d decoder) orGuess(data []byte, limit int) show.Shown {
	if d == nil {
		return show.Guess(data, limit)
	}
	shown, err := d(data, limit)
	if err != nil {
		shown = show.Guess(data, limit)
		shown.Note = fmt.Sprintf("Not decoded by its schema: %.300s.", err)
	}
	return shown
}

// decoder is nil for the types that say nothing of their bytes.
func (p *parsed) decoder() decoder {
	switch p.Type {
	case Avro:
		return asJSON(p.avro.Show)
	case Protobuf, ProtobufNative:
		return asJSON(p.protobufShower())
	case KeyValue:
		return asJSON(pairShower(p.halves[0].decoder(), p.halves[1].decoder()))
	case JSON:
		return asText(show.AsJSON, "JSON", json.Valid)
	case String:
		return asText(show.AsText, "UTF-8", utf8.Valid)
	}
	kind, ok := primitives[p.Type]
	if !ok {
		return nil
	}
	return func(data []byte, _ int) (shown show.Shown, _ error) {
		if len(data) != kind.size {
			return shown, fmt.Errorf("%s takes %d bytes, not %d", p.Type, kind.size, len(data))
		}
		shown.Format, shown.Text = show.AsText, fmt.Sprint(kind.read(data))
		if p.Type == "INT16" || p.Type == "INT32" || p.Type == "INT64" {
			reversed := slices.Clone(data)
			slices.Reverse(reversed)
			shown.Note = fmt.Sprintf("If Pulsar's Go client wrote it, which reverses the bytes, it is %d.", signed(reversed))
		}
		return shown, nil
	}
}

// shower writes a value as JSON.
type shower func(out *show.JSON, data []byte) error

func asJSON(write shower) decoder {
	return func(data []byte, limit int) (show.Shown, error) {
		out := show.JSON{Limit: limit}
		err := write(&out, data)
		return out.Shown(), err
	}
}

func asText(format, kind string, valid func([]byte) bool) decoder {
	return func(data []byte, limit int) (show.Shown, error) {
		if !valid(data) {
			return show.Shown{}, errors.New("it is not " + kind)
		}
		return show.Text(format, data, limit), nil
	}
}

// pairShower reads a key and a value, each behind its length, which is -1 for null.
func pairShower(halves ...decoder) shower {
	return func(out *show.JSON, data []byte) error {
		out.Raw("{")
		for i, name := range halfNames {
			if len(data) < 4 || signed(data[:4]) > int64(len(data)-4) {
				return fmt.Errorf("the %s is cut short", name)
			}
			out.Next()
			out.Name(name)
			size := signed(data[:4])
			if data = data[4:]; size < 0 {
				out.Raw("null")
				continue
			}
			switch half := halves[i].orGuess(data[:size], out.Limit); half.Format {
			case show.AsJSON:
				out.Raw(half.Text)
			case show.AsHex:
				out.Value(data[:size])
			default:
				out.Value(half.Text)
			}
			data = data[size:]
		}
		out.Raw("}")
		if len(data) > 0 {
			return fmt.Errorf("%d bytes follow the value", len(data))
		}
		return nil
	}
}

// signed reads a big-endian integer of up to 8 bytes.
func signed(data []byte) int64 {
	n := int64(int8(data[0]))
	for _, b := range data[1:] {
		n = n<<8 | int64(b)
	}
	return n
}

type primitive struct {
	size int
	read func([]byte) any
}

func whole(size int) primitive { return primitive{size, func(b []byte) any { return signed(b) }} }

func moment(size int, layout string, read func([]byte) time.Time) primitive {
	return primitive{size, func(b []byte) any { return read(b).UTC().Format(layout) }}
}

func localDate(b []byte) time.Time { return time.Unix(signed(b[:8])*24*60*60, 0) }

const preciseTime = localTime + ".999999999"

var (
	epochMillis = moment(8, time.RFC3339Nano, func(b []byte) time.Time { return time.UnixMilli(signed(b)) })

	primitives = map[Type]primitive{
		"BOOLEAN": {1, func(b []byte) any { return b[0] != 0 }},
		"INT8":    whole(1), "INT16": whole(2), "INT32": whole(4), "INT64": whole(8),
		"FLOAT":  {4, func(b []byte) any { return math.Float32frombits(binary.BigEndian.Uint32(b)) }},
		"DOUBLE": {8, func(b []byte) any { return math.Float64frombits(binary.BigEndian.Uint64(b)) }},
		"DATE":   epochMillis, "TIME": epochMillis, "TIMESTAMP": epochMillis,
		"INSTANT":    moment(12, time.RFC3339Nano, func(b []byte) time.Time { return time.Unix(signed(b[:8]), signed(b[8:])) }),
		"LOCAL_DATE": moment(8, time.DateOnly, localDate),
		"LOCAL_TIME": moment(8, preciseTime, func(b []byte) time.Time { return time.Unix(0, signed(b)) }),
		"LOCAL_DATE_TIME": moment(16, time.DateOnly+"T"+preciseTime, func(b []byte) time.Time {
			return localDate(b).Add(time.Duration(signed(b[8:])))
		}),
	}
)
