package admin

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/schema/show"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// How much is shown of one message, in bytes of text.
const (
	maxValueText      = 64 << 10
	maxKeyText        = 4 << 10
	maxPropertiesText = 16 << 10
)

// Fields of Pulsar's MessageMetadata.
const fieldCompression, fieldUncompressedSize, fieldSchemaVersion = 8, 9, 16

var codecs = map[uint64]string{1: "LZ4", 2: "ZLIB", 3: "ZSTD", 4: "SNAPPY"}

// shownMessage is a message for people. The numbers that a producer chooses are strings,
// since they may need all 64 bits. Times are in Unix milliseconds.
type shownMessage struct {
	Place     place  `json:"place"`
	ID        string `json:"id"`
	Origin    string `json:"origin"`
	Producer  string `json:"producer"`
	Sequence  uint64 `json:"sequence_id,string"`
	Published int64  `json:"published,string"`
	Stored    int64  `json:"stored,string"`
	EventTime int64  `json:"event_time,string,omitempty"`
	DeliverAt int64  `json:"deliver_at,string,omitempty"`

	Batch       int32  `json:"batch,omitempty"`
	Compression string `json:"compression,omitempty"`
	// SchemaType is empty if the registry does not have the version.
	SchemaVersion string      `json:"schema_version,omitempty"`
	SchemaType    schema.Type `json:"schema_type,omitempty"`

	// Key and Value are nil if the message has none.
	Key           *show.Shown `json:"key"`
	Value         *show.Shown `json:"value"`
	Size          int         `json:"size"`
	Properties    [][2]string `json:"properties"`
	PropertiesCut bool        `json:"properties_cut,omitempty"`
	// Unreadable says why the entry could not be opened. Value then has it as it is stored.
	Unreadable string `json:"unreadable,omitempty"`
}

func (m *shownMessage) textBytes() int {
	size := len(m.Producer)
	for _, shown := range []*show.Shown{m.Key, m.Value} {
		if shown != nil {
			size += len(shown.Text)
		}
	}
	for _, p := range m.Properties {
		size += len(p[0]) + len(p[1])
	}
	return size
}

// opener opens and decodes the entries of one request.
type opener struct {
	topic    *topic.Topic
	name     names.Topic
	schemas  *schema.Registry
	versions map[int64]schemaVersion
	// opened counts the bytes that were read or decompressed.
	opened int
}

type schemaVersion struct {
	kind    schema.Type
	decoder schema.Decoder
	err     error
}

// openEntry is an entry with its messages. One that cannot be opened counts as one message.
type openEntry struct {
	*entry.Entry
	metadata entry.Metadata
	codec    string
	version  []byte
	messages []batch.Message
	err      error
}

func (e *openEntry) place(i int) place { return place{e.Offset, max(e.messages[i].Index, 0)} }

func (o *opener) open(stored *entry.Entry) *openEntry {
	e := &openEntry{Entry: stored}
	if o.opened += len(e.Data); e.Hidden || len(e.Data) == 0 {
		return e
	}
	e.metadata, _ = entry.ParseMetadata(e.Data) // If that fails, so does opening the batch.
	if e.messages, e.err = batch.Messages(e.Data, maxPayload); e.err != nil {
		whole := batch.Message{
			Index: -1, Sequence: e.metadata.Sequence,
			Key: string(e.metadata.PartitionKey), HasKey: e.metadata.PartitionKey != nil, KeyIsBase64: e.metadata.PartitionKeyIsBase64,
		}
		// What these cannot read stays empty.
		whole.Payload, _ = batch.Stored(e.Data)
		whole.Properties, _ = batch.Properties(e.Data)
		e.messages = []batch.Message{whole}
	}
	// An entry without valid metadata has none of these.
	_ = batch.Fields(e.Data, func(field protowire.Number, number uint64, bytes []byte) {
		switch field {
		case fieldCompression:
			e.codec = codecs[number]
		case fieldUncompressedSize:
			o.opened += int(min(number, maxPayload))
		case fieldSchemaVersion:
			e.version = bytes
		}
	})
	return e
}

func (o *opener) schema(ctx context.Context, number int64) schemaVersion {
	v, known := o.versions[number]
	if known {
		return v
	}
	// A negative number must not be taken for schema.Latest.
	if v.err = schema.ErrNotFound; number >= 0 {
		var found schema.Version
		if found, v.err = o.schemas.Get(ctx, o.name, number); v.err == nil {
			v.kind = found.Type
			v.decoder, v.err = found.Decoder()
		}
	}
	o.versions[number] = v
	return v
}

func (o *opener) show(ctx context.Context, e *openEntry, i int) shownMessage {
	m := &e.messages[i]
	out := shownMessage{
		Place: e.place(i), ID: idText(idAt(o.topic, e.Offset)), Sequence: m.Sequence, Batch: e.metadata.BatchSize, Size: len(m.Payload),
		Published: e.metadata.PublishTime, Stored: e.Time, EventTime: m.EventTime, DeliverAt: e.metadata.DeliverAt, Compression: e.codec,
	}
	if out.Producer, _ = show.Clip(e.metadata.Producer, maxKeyText); m.Index >= 0 {
		out.ID += ":" + strconv.Itoa(m.Index)
	}
	var v schemaVersion
	if len(e.version) == 8 {
		number := int64(binary.BigEndian.Uint64(e.version))
		v = o.schema(ctx, number)
		out.SchemaVersion, out.SchemaType = strconv.FormatInt(number, 10), v.kind
	}
	if m.HasKey {
		key := []byte(m.Key)
		if plain, err := base64.StdEncoding.DecodeString(m.Key); m.KeyIsBase64 && err == nil {
			key = plain
		}
		out.Key = new(v.decoder.Key(key, maxKeyText))
	}
	switch {
	case m.NullValue:
	case e.err != nil:
		out.Value, out.Unreadable = new(show.Guess(m.Payload, maxValueText)), e.err.Error()
	case e.metadata.Chunks > 1:
		out.Value = new(show.Guess(m.Payload, maxValueText))
		out.Value.Note = fmt.Sprintf("This is chunk %d of %d of one message.", e.metadata.Chunk+1, e.metadata.Chunks)
	default:
		if out.Value = new(v.decoder.Value(m.Payload, maxValueText)); v.err != nil {
			out.Value.Note = fmt.Sprintf("Not decoded by its schema: %.300s.", v.err)
		}
	}
	out.Properties, out.PropertiesCut = showProperties(m.Properties)
	return out
}

func showProperties(properties []batch.Property) (shown [][2]string, cut bool) {
	const overhead = 16 // Empty ones must count too.
	shown = [][2]string{}
	room := maxPropertiesText
	for _, p := range properties {
		if room <= 0 {
			return shown, true
		}
		key, keyCut := show.Clip(p.Key, room)
		value, valueCut := show.Clip(p.Value, room-len(key))
		shown, room, cut = append(shown, [2]string{key, value}), room-len(key)-len(value)-overhead, cut || keyCut || valueCut
	}
	return shown, cut
}
