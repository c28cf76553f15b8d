// Package schema is the registry of topics' schemas, with Pulsar's rules for
// which may follow which.
//
// A topic has one list of versions, which its partitions and shadow topics
// share. Numbers count from 0. The list may exist before the topic does, and is
// removed in the commit that removes the topic or its namespace.
//
// # Storage
//
// Two tables in etcd, both under the topic's path:
//
//	schemas        PATH/    the head: the next number, and each version's number, type and fingerprint
//	schema-bodies  PATH/ID  a definition, which never changes; ID is random
//
// Every change is one commit guarded by the head, so concurrent registrations
// agree. Every answer starts from a linearizable read of the head, so a broker
// whose cache is behind gives the same one as any other. Only while etcd is away
// does the cached head stand in, so that clients can reconnect. Bodies are read
// on demand into a cache of bounded size. Clients without a schema cause no read
// unless validation is enforced, and a topic without one has no key.
//
// All methods are safe for concurrent use.
package schema

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/schema/avro"
)

// The limits of one schema, of one topic's versions, and of one tenant's.
const (
	MaxBytes         = 512 << 10
	MaxPropertyBytes = 256 << 10
	MaxVersions      = 1000
	MaxTopicBytes    = 16 << 20
	MaxTenantBytes   = 256 << 20
)

// The errors of this package wrap one of these.
var (
	ErrInvalid      = errors.New("invalid schema")
	ErrIncompatible = errors.New("incompatible schema")
	ErrNotFound     = errors.New("schema not found")
	ErrFull         = errors.New("too many schemas")
)

// Type is a kind of schema, under its name in Pulsar's admin API.
type Type string

// The types that this package treats specially. None is raw bytes.
const (
	None           Type = "NONE"
	String         Type = "STRING"
	JSON           Type = "JSON"
	Protobuf       Type = "PROTOBUF"
	Avro           Type = "AVRO"
	KeyValue       Type = "KEY_VALUE"
	ProtobufNative Type = "PROTOBUF_NATIVE"
	AutoConsume    Type = "AUTO_CONSUME"
	External       Type = "EXTERNAL"

	// rawBytes is what Java calls None in a half of a KeyValue.
	rawBytes Type = "BYTES"
)

// types are in the order of their numbers in the binary protocol.
var types = []Type{
	None, String, JSON, Protobuf, Avro, "BOOLEAN", "INT8", "INT16", "INT32", "INT64", "FLOAT", "DOUBLE", "DATE", "TIME", "TIMESTAMP",
	KeyValue, "INSTANT", "LOCAL_DATE", "LOCAL_TIME", "LOCAL_DATE_TIME", ProtobufNative, AutoConsume, External,
}

// TypeOf returns the type that has a number in the binary protocol. Clients
// number their pseudo-types, such as raw bytes, below zero.
func TypeOf(number int32) Type {
	if int(number) >= len(types) {
		return Type(fmt.Sprint(number))
	}
	return types[max(number, 0)]
}

// Number is the inverse of TypeOf.
func (t Type) Number() int32 { return int32(slices.Index(types, t)) }

// Schema describes a topic's payloads.
type Schema struct {
	Type Type `json:"type"`
	// Data is the definition, as in the binary protocol.
	Data       []byte            `json:"data,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
}

// parsed is a Schema that has been found valid.
type parsed struct {
	Schema
	// fingerprint is equal for schemas that share a version.
	fingerprint []byte
	avro        *avro.Schema
	rootMessage string    // of a ProtobufNative
	halves      []*parsed // of a KeyValue
}

// propertyBytes is the size of the properties as they are stored.
func (s Schema) propertyBytes() int {
	stored, _ := json.Marshal(s.Properties) // Strings always encode.
	return len(stored)
}

func parse(s Schema) (*parsed, error) {
	if len(s.Data) > MaxBytes {
		return nil, fmt.Errorf("%w: the definition has %d bytes; the limit is %d", ErrInvalid, len(s.Data), MaxBytes)
	} else if size := s.propertyBytes(); size > MaxPropertyBytes {
		return nil, fmt.Errorf("%w: the properties have %d bytes; the limit is %d", ErrInvalid, size, MaxPropertyBytes)
	}
	p := &parsed{Schema: s}
	if err := p.read(); err != nil {
		return nil, fmt.Errorf("%w of type %.40s: %w", ErrInvalid, s.Type, err)
	}
	return p, nil
}

func (p *parsed) read() (err error) {
	if p.Type == rawBytes {
		p.Type = None
	}
	essence := p.Data
	switch p.Type {
	case Avro, JSON, Protobuf:
		if p.avro, err = avro.Parse(p.Data); err != nil {
			return err
		} else if p.Type == Avro && p.avro.IsUnion() {
			return errors.New("the outermost type may not be a union")
		}
		essence = p.avro.Fingerprint()
	case ProtobufNative:
		essence, err = p.readDescriptors()
	case KeyValue:
		essence, err = p.readHalves()
	case None, External:
	default:
		if p.Type == AutoConsume || p.Type.Number() < 0 {
			return errors.New("no topic can have that type")
		}
		// Python gives a string the definition "null".
		if len(p.Data) > 0 && (p.Type != String || string(p.Data) != "null") {
			return errors.New("that type takes no definition")
		}
	}
	sum := sha256.Sum256(slices.Concat([]byte(p.Type), []byte{0}, essence))
	p.fingerprint = sum[:]
	return err
}
