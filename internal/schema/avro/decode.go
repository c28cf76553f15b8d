package avro

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/longhaul-mq/longhaul/internal/schema/show"
)

var errShort = errors.New("it ends too soon")

// Show writes a value in the binary encoding as JSON for people: a union's value is
// not wrapped, and bytes are in hex. It stops once the text is full.
func (s *Schema) Show(out *show.JSON, data []byte) error {
	r := reader{out: out, rest: data}
	if r.value(s, 0); r.err == nil && !out.Full() && len(r.rest) > 0 {
		return fmt.Errorf("%d bytes follow the value", len(r.rest))
	}
	return r.err
}

// reader keeps its first error, after which it reads zeros.
type reader struct {
	out  *show.JSON
	rest []byte
	err  error
}

func (r *reader) fail(err error) {
	if r.rest = nil; r.err == nil {
		r.err = err
	}
}

func (r *reader) done() bool { return r.err != nil || r.out.Full() }

func (r *reader) long() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.fail(errShort)
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) take(size int64) (taken []byte) {
	if size < 0 || size > int64(len(r.rest)) {
		r.fail(errShort)
		return make([]byte, 8)
	}
	taken, r.rest = r.rest[:size], r.rest[size:]
	return taken
}

func choose[T any](r *reader, among []T) (chosen T) {
	if i := r.long(); i >= 0 && i < int64(len(among)) {
		return among[i]
	}
	r.fail(errors.New("it has a symbol or a branch that the schema lacks"))
	return chosen
}

func (r *reader) value(s *Schema, depth int) {
	if depth > MaxDepth {
		r.fail(fmt.Errorf("it nests more than %d deep", MaxDepth))
	}
	if r.done() {
		return
	}
	switch s.kind {
	case "null":
		r.out.Raw("null")
	case "boolean":
		r.out.Value(r.take(1)[0] != 0)
	case "int", "long":
		r.out.Value(r.long())
	case "float":
		r.out.Value(math.Float32frombits(binary.LittleEndian.Uint32(r.take(4))))
	case "double":
		r.out.Value(math.Float64frombits(binary.LittleEndian.Uint64(r.take(8))))
	case "string":
		r.out.Value(string(r.take(r.long())))
	case "bytes":
		r.bytes(s, r.take(r.long()))
	case "fixed":
		r.bytes(s, r.take(s.size))
	case "enum":
		r.out.Value(choose(r, s.symbols))
	case "union":
		r.value(choose(r, s.branches), depth+1)
	case "array":
		r.out.Raw("[")
		r.blocks(func() { r.value(s.items, depth+1) })
		r.out.Raw("]")
	case "map":
		r.out.Raw("{")
		r.blocks(func() {
			r.out.Name(string(r.take(r.long())))
			r.value(s.items, depth+1)
		})
		r.out.Raw("}")
	case "record":
		r.out.Raw("{")
		for i := 0; i < len(s.fields) && !r.done(); i++ {
			r.out.Next()
			r.out.Name(s.fields[i].name)
			r.value(s.fields[i].schema, depth+1)
		}
		r.out.Raw("}")
	}
}

// blocks reads the items of an array or a map. An item may take no bytes, so only the
// limit on the text bounds their number.
func (r *reader) blocks(item func()) {
	for count := r.long(); count != 0 && !r.done(); count = r.long() {
		if count < 0 {
			count = -count
			r.long() // the block's size
		}
		for ; count > 0; count-- {
			r.out.Next()
			if item(); r.done() {
				return
			}
		}
	}
}

// bytes writes a decimal of a sensible size as the number that it is.
func (r *reader) bytes(s *Schema, data []byte) {
	const most = 100
	text, _ := s.extras["scale"].(json.Number)
	scale, _ := text.Int64() // Without one it is 0.
	if s.extras["logicalType"] != "decimal" || len(data) == 0 || len(data) > most || scale < 0 || scale > most {
		r.out.Value(data)
		return
	}
	n := new(big.Int).SetBytes(data)
	if data[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	r.out.Raw(new(big.Rat).SetFrac(n, new(big.Int).Exp(big.NewInt(10), big.NewInt(scale), nil)).FloatString(int(scale)))
}
