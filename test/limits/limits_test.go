//go:build scale && linux

package limits

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	inDefault = "persistent/public/default/"
	topics    = "/admin/v2/" + inDefault
)

// attempt does something of a size, and returns the node's refusal.
type attempt func(t *testing.T, size int) error

// holds tries each way to a limit: at the documented value it must work, and one
// more must be refused with an error that gives the value.
func holds(t *testing.T, row string, ways map[string]attempt) { holdsAbout(t, row, 0, ways) }

// holdsAbout is for a limit that also counts up to overhead bytes of the node's own.
func holdsAbout(t *testing.T, row string, overhead int, ways map[string]attempt) {
	for way, try := range ways {
		t.Run(row+"/"+way, func(t *testing.T) {
			limit := documented(t, row)
			require.NoError(t, try(t, limit-overhead))
			require.ErrorContains(t, try(t, limit+1), strconv.Itoa(limit))
		})
	}
}

func text(size int) string { return strings.Repeat("x", size) }

// padded fills JSON up to a size.
func padded(json string, size int) string { return strings.Repeat(" ", size-len(json)) + json }

// properties take that many bytes.
func properties(size int) []*pb.Property {
	return []*pb.Property{{Key: new("k"), Value: new(text(size - 3))}}
}

func TestLimits(t *testing.T) {
	n := start(t)
	for _, name := range []string{"rest", "settings"} {
		require.NoError(t, n.rest(t, "PUT", topics+name, ""))
	}
	for _, limits := range []func(*testing.T){n.messages, n.names, n.properties, n.patterns, n.schemas, n.requests} {
		limits(t)
	}
	require.NoError(t, n.send(t, "afterwards", &pb.Metadata{}, []byte("it still works")))
}

func (n *node) messages(t *testing.T) {
	holds(t, "Message, with its key and properties", map[string]attempt{
		"binary": func(t *testing.T, size int) error { return n.send(t, "large", &pb.Metadata{}, make([]byte, size)) },
	})
	holdsAbout(t, "Message, with its key and properties", 1<<10, map[string]attempt{
		"properties": func(t *testing.T, size int) error {
			if size > wire.MaxMessageSize {
				size += wire.FramePadding - 150 // A node leaves room for what clients add after they have checked.
			}
			return n.send(t, "large", &pb.Metadata{Properties: properties(size)}, nil)
		},
		"REST": func(t *testing.T, size int) error {
			return n.rest(t, "POST", "/topics/"+inDefault+"rest", `{"messages":[{"payload":"`+text(size)+`"}]}`)
		},
		"WebSocket": func(t *testing.T, size int) error {
			return n.socket(t, "producer/"+inDefault+"large", `{"payload":"`+base64.StdEncoding.EncodeToString(make([]byte, size))+`"}`)
		},
	})
	// Of a frame that is too large only the length is sent, so the refusal cannot have waited for the rest.
	frame := func(c *client, command []byte, size, limit int) error {
		if size > limit {
			return c.exchange(binary.BigEndian.AppendUint32(nil, uint32(size)))
		}
		command = append(command, make([]byte, 4+size-len(command))...)
		binary.BigEndian.PutUint32(command, uint32(size))
		return c.exchange(command)
	}
	holds(t, "Frame", map[string]attempt{"binary": func(t *testing.T, size int) error {
		return frame(n.connect(t), wire.AppendPing(nil), size, documented(t, "Frame"))
	}})
	holds(t, "Frame before the handshake", map[string]attempt{"binary": func(t *testing.T, size int) error {
		return frame(n.dial(t), hello("test"), size, documented(t, "Frame before the handshake"))
	}})

	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	compressed := func(size int) *pb.Metadata {
		return &pb.Metadata{Compression: pb.Metadata_ZSTD.Enum(), UncompressedSize: new(uint32(size))}
	}
	holds(t, "Messages in a batch", map[string]attempt{"binary": func(t *testing.T, count int) error {
		plain := strings.Repeat("\x00\x00\x00\x02\x18\x00", count)
		m := compressed(len(plain))
		m.BatchSize = new(int32(count))
		return n.send(t, "batches", m, encoder.EncodeAll([]byte(plain), nil))
	}})
	holds(t, "Chunks of a message", map[string]attempt{"binary": func(t *testing.T, count int) error {
		return n.send(t, "chunks", &pb.Metadata{ChunkCount: new(int32(count)), ChunkedSize: new(int32(count))}, []byte("x"))
	}})
	holds(t, "Decompressed size that an entry may declare", map[string]attempt{"binary": func(t *testing.T, size int) error {
		return n.send(t, "declared", compressed(size), []byte("x"))
	}})
	holds(t, "Decompressed size that a node opens", map[string]attempt{"REST": func(t *testing.T, size int) error {
		require.NoError(t, n.send(t, "opened", compressed(size), encoder.EncodeAll(make([]byte, size), nil)))
		return n.rest(t, "GET", topics+"opened/examinemessage?initialPosition=latest", "")
	}})
}

func (n *node) names(t *testing.T) {
	holds(t, "Tenant, namespace, cluster or region name", map[string]attempt{
		"tenant": func(t *testing.T, size int) error { return n.rest(t, "PUT", "/admin/v2/tenants/"+text(size), "{}") },
		"namespace": func(t *testing.T, size int) error {
			return n.rest(t, "PUT", "/admin/v2/namespaces/public/"+text(size), "")
		},
	})
	local := func(first string, size int) string { return first + text(size-len("persistent://public/default/")-1) }
	holds(t, "Topic name, with its domain and namespace", map[string]attempt{
		"binary": func(t *testing.T, size int) error {
			return n.connect(t).produce(&pb.Producer{Topic: new(local("a", size))})
		},
		"REST":      func(t *testing.T, size int) error { return n.rest(t, "PUT", topics+local("b", size), "") },
		"WebSocket": func(t *testing.T, size int) error { return n.socket(t, "producer/"+inDefault+local("c", size), "") },
	})
	holds(t, "Subscription, producer, consumer or role name", map[string]attempt{
		"producer": func(t *testing.T, size int) error {
			return n.connect(t).produce(&pb.Producer{Topic: new("names"), Name: new(text(size))})
		},
		"initial subscription": func(t *testing.T, size int) error {
			return n.connect(t).produce(&pb.Producer{Topic: new("names"), InitialSubscription: new(text(size))})
		},
		"subscription": func(t *testing.T, size int) error {
			return n.connect(t).subscribe(&pb.Subscribe{Topic: new("names"), Subscription: new(text(size))})
		},
		"consumer": func(t *testing.T, size int) error {
			return n.connect(t).subscribe(&pb.Subscribe{Topic: new("names"), Subscription: new("s"), ConsumerName: new(text(size))})
		},
		"REST subscription": func(t *testing.T, size int) error {
			return n.rest(t, "PUT", topics+"rest/subscription/"+text(size), "")
		},
		"REST role": func(t *testing.T, size int) error {
			return n.rest(t, "POST", "/admin/v2/namespaces/public/default/permissions/"+text(size), `["produce"]`)
		},
		"WebSocket subscription": func(t *testing.T, size int) error {
			return n.socket(t, "consumer/"+inDefault+"sockets/"+text(size), "")
		},
		"WebSocket producer": func(t *testing.T, size int) error {
			return n.socket(t, "producer/"+inDefault+"sockets?producerName="+text(size), "")
		},
	})
	holds(t, "Partitions of a topic", map[string]attempt{"REST": func(t *testing.T, count int) error {
		return n.rest(t, "PUT", fmt.Sprintf("/admin/v2/persistent/public/%s/wide-%d/partitions", text(255), count), strconv.Itoa(count))
	}})
}

func (n *node) properties(t *testing.T) {
	holds(t, "Properties of a producer or consumer", map[string]attempt{
		"producer": func(t *testing.T, size int) error {
			return n.connect(t).produce(&pb.Producer{Topic: new("properties"), Properties: properties(size)})
		},
		"consumer": func(t *testing.T, size int) error {
			return n.connect(t).subscribe(&pb.Subscribe{Topic: new("properties"), Subscription: new("s"), Properties: properties(size)})
		},
	})
	require.NoError(t, n.rest(t, "PUT", topics+"settings/subscription/s", ""))
	put := func(path string) attempt {
		return func(t *testing.T, size int) error {
			return n.rest(t, "PUT", path+"/properties", `{"k":"`+text(size-3)+`"}`)
		}
	}
	holds(t, "Properties of a subscription", map[string]attempt{
		"binary": func(t *testing.T, size int) error {
			return n.connect(t).subscribe(&pb.Subscribe{Topic: new("properties"), Subscription: new(fmt.Sprint(size)), SubscriptionProperties: properties(size)})
		},
		"REST": put(topics + "settings/subscription/s"),
	})
	t.Run("Names and properties of a topic's subscriptions", func(t *testing.T) {
		limit, c := documented(t, "Names and properties of a topic's subscriptions"), n.connect(t)
		const each, nameSize = 64 << 10, 4
		subscribe := func(i int) error {
			return c.subscribe(&pb.Subscribe{Topic: new("crowded"), Subscription: new(fmt.Sprintf("%0*d", nameSize, i)), SubscriptionProperties: properties(each - 64 - 3*nameSize)})
		}
		for i := range limit / each {
			require.NoError(t, subscribe(i))
		}
		require.ErrorContains(t, subscribe(limit/each), strconv.Itoa(limit))
		require.ErrorContains(t, n.rest(t, "PUT", topics+"crowded/subscription/more", ""), strconv.Itoa(limit))
		require.ErrorContains(t, put(topics+"crowded/subscription/0000")(t, each), strconv.Itoa(limit))
		require.NoError(t, put(topics+"crowded/subscription/0000")(t, 10))
		require.NoError(t, n.rest(t, "PUT", topics+"crowded/subscription/more", ""))
	})
	holdsAbout(t, "Policies, properties and grants of a topic", 200, map[string]attempt{"REST": put(topics + "settings")})
	holdsAbout(t, "Policies, properties and grants of a namespace", 200, map[string]attempt{"REST": put("/admin/v2/namespaces/public/" + text(255))})
}

func (n *node) patterns(t *testing.T) {
	holds(t, "Pattern", map[string]attempt{"watcher": func(t *testing.T, size int) error { return n.connect(t).watch(text(size)) }})
	holds(t, "Pattern, with its repeats written out", map[string]attempt{"watcher": func(t *testing.T, size int) error {
		return n.connect(t).watch(fmt.Sprintf("a{1000}b{1000}c{%d}", size-2000))
	}})
	holds(t, "Topic watchers", map[string]attempt{"binary": func(t *testing.T, count int) (err error) {
		c := n.connect(t)
		for i := 0; i < count && err == nil; i++ {
			err = c.watch("none")
		}
		return err
	}})
}

func (n *node) schemas(t *testing.T) {
	// Each way has a topic of its own, so no schema is judged against another.
	serial := 0
	ways := func(define func(size int) (definition, property string)) map[string]attempt {
		return map[string]attempt{
			"binary": func(t *testing.T, size int) error {
				serial++
				definition, property := define(size)
				return n.connect(t).produce(&pb.Producer{Topic: new(fmt.Sprint("schema", serial)), Schema: &pb.Schema{
					Name: new("s"), Type: pb.Schema_AVRO.Enum(), Definition: []byte(definition), Properties: []*pb.Property{{Key: new("k"), Value: &property}},
				}})
			},
			"REST": func(t *testing.T, size int) error {
				serial++
				definition, property := define(size)
				return n.rest(t, "POST", fmt.Sprintf("/admin/v2/schemas/public/default/schema%d/schema", serial),
					fmt.Sprintf(`{"type":"AVRO","schema":%q,"properties":{"k":%q}}`, definition, property))
			},
		}
	}
	const record = `{"type":"record","name":"R","fields":[]}`
	holds(t, "Schema definition", ways(func(size int) (string, string) { return padded(record, size), "" }))
	holds(t, "Properties of a schema", ways(func(size int) (string, string) { return record, text(size - len(`{"k":""}`)) }))
	holds(t, "Nesting of a schema", ways(func(depth int) (string, string) {
		return strings.Repeat(`{"type":"array","items":`, depth) + `"int"` + strings.Repeat("}", depth), ""
	}))
}

func (n *node) requests(t *testing.T) {
	// Of a body that is too large only the length is sent.
	bodies := func(row, request, json string) {
		holds(t, row, map[string]attempt{
			"with a length": func(t *testing.T, size int) error {
				head := fmt.Sprintf("%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", request, size)
				if size > documented(t, row) {
					return n.raw(t, head)
				}
				return n.raw(t, head+padded(json, size))
			},
			"in chunks": func(t *testing.T, size int) error {
				return n.raw(t, fmt.Sprintf("%s HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", request, size, padded(json, size)))
			},
		})
	}
	bodies("Request body", "PUT "+topics+"rest/properties", `{"k":"v"}`)
	bodies("Body of a REST publish", "POST /topics/"+inDefault+"rest", `{"messages":[{"payload":"x"}]}`)
	holds(t, "Messages in a REST publish", map[string]attempt{"REST": func(t *testing.T, count int) error {
		return n.rest(t, "POST", "/topics/"+inDefault+"rest", `{"messages":[{"payload":""}`+strings.Repeat(`,{"payload":""}`, count-1)+`]}`)
	}})
	frames := func(row, path, json string) {
		t.Run(row, func(t *testing.T) {
			limit := documented(t, row)
			require.NoError(t, n.socket(t, path, padded(json, limit)))
			require.Regexp(t, fmt.Sprint("1009.*limit is ", limit), n.socket(t, path, padded(json, limit+1)))
		})
	}
	frames("Frame from a WebSocket producer", "producer/"+inDefault+"sockets", `{"payload":"aGk="}`)
	frames("Frame from a WebSocket consumer or reader", "reader/"+inDefault+"empty", `{"type":"isEndOfTopic"}`)
	t.Run("Request line and headers", func(t *testing.T) {
		limit := documented(t, "Request line and headers")
		request := func(size int) string {
			const head = "GET /admin/v2/tenants HTTP/1.1\r\nHost: localhost\r\nFill: "
			return head + text(size-len(head)-4) + "\r\n\r\n"
		}
		require.NoError(t, n.raw(t, request(limit)))
		require.ErrorContains(t, n.raw(t, request(limit+4<<10+1)), "431")
	})
}

// Each of these announces the largest body, and all of them more than a node's share for requests.
func TestSlowRequestsKeepNobodyOut(t *testing.T) {
	n := start(t)
	require.NoError(t, n.rest(t, "PUT", topics+"rest", ""))
	for range 600 {
		socket := dial(t, n.Admin)
		_, err := fmt.Fprintf(socket, "PUT %srest/properties HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", topics, documented(t, "Request body"))
		require.NoError(t, err)
		require.NoError(t, refusalIn(http.ReadResponse(bufio.NewReader(socket), nil)))
	}
	require.NoError(t, n.rest(t, "PUT", topics+"rest/properties", `{"k":"v"}`))
}

func TestConnections(t *testing.T) {
	const limit = 50
	n := start(t, "--max-connections", strconv.Itoa(limit))
	var last *client
	for range limit {
		last = n.connect(t)
	}
	const reason = "50 connections (--max-connections)"
	require.ErrorContains(t, n.dial(t).exchange(hello("test")), reason)
	require.ErrorContains(t, n.socket(t, "producer/"+inDefault+"sockets", ""), reason)
	for _, path := range []string{"/admin/v2/tenants", "/longhaul/v1/status", "/metrics", "/longhaul/v1/backup", "/debug/pprof/heap"} {
		require.NoError(t, n.rest(t, "GET", path, ""), "an operator can still ask for %s", path)
	}
	require.NoError(t, n.rest(t, "POST", "/admin/v2/brokers/configuration/maxMessageSize/1000000", ""))
	require.NoError(t, last.Close())
	require.Eventually(t, func() bool { return n.dial(t).exchange(hello("test")) == nil }, patience, 10*time.Millisecond)
}
