package admin

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// lastDate is the last Unix millisecond of the year 9999.
const lastDate = 253402300799999

// Fields of Pulsar's MessageMetadata that more than one header depends on.
const (
	fieldKey         = 6
	fieldKeyIsBase64 = 17
	fieldMarker      = 20
)

// entryHeader is how one field of an entry's metadata is sent.
type entryHeader struct {
	field  protowire.Number
	name   string
	format func(number uint64, bytes []byte) string
}

// entryHeaders have Pulsar's spelling, in which Java looks for some of them.
var entryHeaders = []entryHeader{
	{1, "producer-name", asText}, {2, "sequence-id", asNumber}, {3, "publish-time", asDate},
	{5, "replicated-from", asText}, {7, "replicated-to", asText},
	{8, "compression", asCodec}, {9, "uncompressed-size", asNumber}, {11, "num-batch-message", asNumber}, {12, "event-time", asDate},
	{13, "Base64-encryption-keys", asBase64}, {14, "encryption-algo", asText}, {15, "Base64-encryption-param", asBase64},
	// Pulsar's broker sends the first of these, and its client reads the second.
	{16, "Base64-schema-version", asBase64}, {16, "Base64-schema-version-b64encoded", asBase64},
	{18, "Base64-ordering-key", asBase64}, {19, "deliver-at-time", asDate}, {fieldMarker, "marker-type", asNumber},
	{22, "txnid-least-bits", asNumber}, {23, "txnid-most-bits", asNumber}, {24, "highest-sequence-id", asNumber},
	{25, "null-value", asBool}, {26, "uuid", asText}, {27, "num-chunks-from-msg", asNumber}, {27, "PROPERTY-TOTAL-CHUNKS", asNumber},
	{28, "total-chunk-msg-size", asNumber}, {29, "chunk-id", asNumber}, {29, "PROPERTY-CHUNK-ID", asNumber}, {30, "null-partition-key", asBool},
}

func asNumber(n uint64, _ []byte) string { return strconv.FormatInt(int64(n), 10) }
func asBool(n uint64, _ []byte) string   { return strconv.FormatBool(n != 0) }
func asBase64(_ uint64, b []byte) string { return base64.StdEncoding.EncodeToString(b) }
func asText(_ uint64, b []byte) string   { return headerText(string(b)) }

func asDate(n uint64, _ []byte) string {
	return time.UnixMilli(min(max(int64(n), 0), lastDate)).UTC().Format("2006-01-02T15:04:05.000Z07:00")
}

func asCodec(n uint64, _ []byte) string {
	codecs := [...]string{"NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"}
	if n >= uint64(len(codecs)) {
		n = 0
	}
	return codecs[n]
}

// headerText writes all but printable ASCII as \uXXXX, so JSON keeps its meaning.
func headerText(s string) string {
	var out strings.Builder
	for _, unit := range utf16.Encode([]rune(s)) {
		if unit >= ' ' && unit <= '~' {
			out.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// rawEntry answers with an entry as Pulsar does: its payload, decompressed if it
// can be, and its metadata in headers.
func rawEntry(ctx context.Context, t *topic.Topic, offset uint64) (any, error) {
	e, err := readEntry(ctx, t, offset)
	if err != nil {
		return nil, err
	}
	id := idText(idAt(t, offset))
	payload, err := batch.Payload(e.Data, maxPayload)
	encrypted := errors.Is(err, batch.ErrEncrypted)
	if encrypted || errors.Is(err, batch.ErrChunk) {
		payload, err = batch.Stored(e.Data)
	}
	header, headerErr := headersOf(e.Data, e.Hidden)
	if err := errors.Join(err, headerErr); err != nil {
		return nil, refuse(errPrecondition, "message %s of %s cannot be shown: %v", id, t.Name(), err)
	}
	header["Message-ID"], header["Is-Encrypted"] = []string{id}, []string{strconv.FormatBool(encrypted)}
	if header["num-batch-message"] != nil {
		header["batch-size"] = []string{strconv.Itoa(len(payload))}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for name, values := range header {
			w.Header()["X-Pulsar-"+name] = values
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(payload)))
		// Both fail only if the caller has left.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(requestTimeout))
		_, _ = w.Write(payload)
	}), nil
}

// headersOf returns an entry's headers, by their names after "X-Pulsar-".
func headersOf(data []byte, hidden bool) (map[string][]string, error) {
	header := map[string][]string{}
	var key []byte
	var keyIsBase64 bool
	if err := batch.Fields(data, func(field protowire.Number, number uint64, bytes []byte) {
		switch field {
		case fieldKey:
			key = bytes
		case fieldKeyIsBase64:
			keyIsBase64 = number != 0
		case fieldMarker:
			hidden = false // Its own header says so.
		}
		for _, h := range entryHeaders {
			if h.field == field {
				header[h.name] = append(header[h.name], h.format(number, bytes))
			}
		}
	}); err != nil {
		return nil, err
	}
	if key != nil {
		text := string(key)
		// A key that a header would change goes in the form that Pulsar has for binary ones.
		if !keyIsBase64 && strings.TrimSpace(headerText(text)) != text {
			text, keyIsBase64 = asBase64(0, key), true
		}
		header["partition-key"], header["partition-key-b64-encoded"] = []string{headerText(text)}, []string{strconv.FormatBool(keyIsBase64)}
	}
	if hidden {
		header["txn-aborted"] = []string{"true"}
	}
	properties, err := batch.Properties(data)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(propertyMap(properties))
	header["PROPERTY"] = []string{headerText(string(text))}
	return header, err
}
