//go:build scale && linux

package abuse

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// crowd is how many clients misbehave. Unchecked, they would take several times the budget.
	crowd = 400
	path  = "persistent/public/default/"
)

// dial opens a socket with small buffers, so that the system holds little for it.
func dial(t *testing.T, address string) net.Conn {
	u, err := url.Parse(address)
	require.NoError(t, err)
	socket, err := net.Dial("tcp", u.Host)
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	require.NoError(t, socket.(*net.TCPConn).SetReadBuffer(128<<10))
	require.NoError(t, socket.(*net.TCPConn).SetWriteBuffer(128<<10))
	require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
	return socket
}

// attach connects, and waits for the answer to a command. Nothing is read after that.
func attach(t *testing.T, n *demo.Node, command *pb.Command, answer pb.Command_Type) net.Conn {
	socket := dial(t, n.ServiceURL)
	hello := &pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: new("abuse"), ProtocolVersion: new(int32(20))}}
	_, err := socket.Write(wire.AppendCommand(wire.AppendCommand(nil, hello), command))
	require.NoError(t, err)
	for frames, frame := wire.NewReader(socket), new(wire.Frame); frame.Type != answer; {
		require.NotEqual(t, pb.Command_ERROR, frame.Type, "%q", frame.Body)
		if !frames.Next(frame) {
			require.NoError(t, frames.Fill())
		}
	}
	return socket
}

// producers attaches a crowd to so many topics.
func producers(t *testing.T, n *demo.Node, topics int) []net.Conn {
	sockets := make([]net.Conn, crowd)
	for i := range sockets {
		sockets[i] = attach(t, n, &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{
			Topic: new(fmt.Sprint("flood-", i%topics)), ProducerId: new(uint64(1)), RequestId: new(uint64(1)),
		}}, pb.Command_PRODUCER_SUCCESS)
	}
	return sockets
}

// reader attaches a consumer to the start of the backlog. It has no permits yet.
func reader(t *testing.T, n *demo.Node, name int) net.Conn {
	return attach(t, n, &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: &pb.Subscribe{
		Topic: new("backlog"), Subscription: new(fmt.Sprint(name)), Type: pb.Subscribe_EXCLUSIVE.Enum(), Durable: new(false),
		InitialPosition: pb.Subscribe_EARLIEST.Enum(), ConsumerId: new(uint64(1)), RequestId: new(uint64(1)),
	}}, pb.Command_SUCCESS)
}

func sendFrame(t *testing.T, size int) []byte {
	metadata, err := (&pb.Metadata{ProducerName: new("p"), SequenceId: new(uint64(0)), PublishTime: new(uint64(1))}).MarshalVT()
	require.NoError(t, err)
	entry := wire.AppendEntry(nil, metadata, make([]byte, size))
	return append((&wire.Send{Producer: 1}).Append(nil, len(entry)), entry...)
}

func webSocket(t *testing.T, n *demo.Node, endpoint string) net.Conn {
	dialer := websocket.Dialer{NetDialContext: func(context.Context, string, string) (net.Conn, error) { return dial(t, n.AdminURL), nil }}
	session, response, err := dialer.Dial("ws"+n.AdminURL[len("http"):]+"/ws/v2/"+endpoint, nil)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return session.NetConn()
}

// textFrame is a client's WebSocket frame, masked with zeros.
func textFrame(text []byte) []byte {
	n := len(text)
	return append([]byte{0x81, 0xff, 0, 0, 0, 0, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n), 0, 0, 0, 0}, text...)
}

func jsonMessage(size int) []byte {
	return fmt.Appendf(nil, `{"payload":"%s"}`, bytes.Repeat([]byte("AAAA"), size/4))
}

func restRequest(size int) []byte {
	body := fmt.Sprintf(`{"messages":[%s]}`, jsonMessage(size))
	return fmt.Appendf(nil, "POST /topics/%sflood HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
}

func opened(open func(i int) net.Conn) []net.Conn {
	sockets := make([]net.Conn, crowd)
	for i := range sockets {
		sockets[i] = open(i)
	}
	return sockets
}

// pour writes the same bytes to every socket. What it returns waits until each has taken them or is closed.
func pour(sockets []net.Conn, data []byte) (wait func()) {
	var writers sync.WaitGroup
	for _, socket := range sockets {
		writers.Go(func() { _, _ = socket.Write(data) }) // The node may close it.
	}
	return writers.Wait
}

// awaitEvictions waits until the node has said why it closed so many clients.
func awaitEvictions(t *testing.T, n *demo.Node, count int) {
	t.Helper()
	require.Eventually(t, func() bool {
		log, err := os.ReadFile(n.LogFile)
		return err == nil && bytes.Count(log, []byte(budget.ErrStalled.Error())) >= count
	}, patience, poll, "too few clients were evicted")
}

// awaitAnswer waits until what one of the sockets receives starts with a text.
func awaitAnswer(t *testing.T, sockets []net.Conn, text string) {
	var found atomic.Bool
	for _, socket := range sockets {
		go func() {
			if answer, _ := io.ReadAll(io.LimitReader(socket, int64(len(text)))); string(answer) == text {
				found.Store(true)
			}
		}()
	}
	require.Eventually(t, found.Load, patience, poll, "nobody was answered %q", text)
}

func TestStalledConsumers(t *testing.T) {
	for _, size := range []int{4 << 10, 2 << 20} {
		t.Run(fmt.Sprint("entries of ", size), func(t *testing.T) {
			n := startOne(t)
			run(t, n, "perf", "produce", "backlog", "--size", fmt.Sprint(size), "--count", fmt.Sprint(24<<20/size))
			h := startHealthy(t, n, n)
			sockets := opened(func(i int) net.Conn { return reader(t, n, i) })
			// Every other one stops asking, and the rest stop reading.
			for i, socket := range sockets {
				_, err := socket.Write((&wire.Flow{Consumer: 1, Permits: uint32(1 + i%2*1_000_000)}).Append(nil))
				require.NoError(t, err)
			}
			h.works()
			if size > 1<<20 {
				awaitEvictions(t, n, 20)
			}
			run(t, n, "perf", "consume", "backlog", "--count", fmt.Sprint(min(24<<20/size, 1000)))
			h.works()
		})
	}
}

// TestFanOut sends the largest message to a crowd that reads it, some of them at 1 MB/s.
// A busy machine can stall any of them, so those that are closed come back.
func TestFanOut(t *testing.T) {
	t.Parallel() // It mostly waits.
	const size, step = 5_000_000, 50_000
	n := startOne(t)
	run(t, n, "perf", "produce", "backlog", "--size", fmt.Sprint(size), "--count", "1")
	h := startHealthy(t, n, n)
	var closed atomic.Int32
	for round, left := 0, crowd; left > 0; round++ {
		require.Less(t, round, 5, "%d consumers are closed again and again", left)
		var readers sync.WaitGroup
		for i := range left {
			socket := reader(t, n, round*crowd+i)
			readers.Go(func() {
				_, err := socket.Write((&wire.Flow{Consumer: 1, Permits: 1}).Append(nil))
				for read := 0; read < size && err == nil; read += step {
					if _, err = io.CopyN(io.Discard, socket, step); i%20 == 0 {
						time.Sleep(step * time.Microsecond)
					}
				}
				if err != nil {
					closed.Add(1)
				}
			})
		}
		readers.Wait()
		t.Logf("%d of %d consumers were closed", closed.Load(), left)
		left = int(closed.Swap(0))
	}
	h.works()
}

func TestStalledWebSocketConsumers(t *testing.T) {
	n := startOne(t)
	run(t, n, "perf", "produce", "backlog", "--size", "256KiB", "--count", "100")
	h := startHealthy(t, n, n)
	opened(func(int) net.Conn { return webSocket(t, n, "reader/"+path+"backlog?messageId=earliest") })
	h.works()
	awaitEvictions(t, n, 50)
	h.works()
}

// TestSenders has a crowd send one long message each, whole or but for its last byte.
func TestSenders(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, n *demo.Node, size int) ([]net.Conn, []byte){
		"binary": func(t *testing.T, n *demo.Node, size int) ([]net.Conn, []byte) {
			return producers(t, n, 20), sendFrame(t, size)
		},
		"WebSocket": func(t *testing.T, n *demo.Node, size int) ([]net.Conn, []byte) {
			return opened(func(int) net.Conn { return webSocket(t, n, "producer/"+path+"flood") }), textFrame(jsonMessage(size))
		},
		"REST": func(t *testing.T, n *demo.Node, size int) ([]net.Conn, []byte) {
			run(t, n, "topic", "create", "flood")
			return opened(func(int) net.Conn { return dial(t, n.AdminURL) }), restRequest(size)
		},
	} {
		t.Run("flooding/"+name, func(t *testing.T) {
			n := startOne(t)
			h := startHealthy(t, n, n)
			sockets, data := prepare(t, n, 1<<20)
			wait := pour(sockets, data)
			h.works()
			wait()
			h.works()
		})
		t.Run("slow/"+name, func(t *testing.T) {
			t.Parallel() // It mostly waits.
			n := startOne(t)
			h := startHealthy(t, n, n)
			sockets, data := prepare(t, n, 5_000_000)
			wait := pour(sockets, data[:len(data)-1])
			h.works()
			wait()
			h.works()
			if name == "REST" {
				awaitAnswer(t, sockets, "HTTP/1.1 503")
			} else {
				awaitEvictions(t, n, 1)
			}
		})
	}
}

func TestUnreadReplies(t *testing.T) {
	n := startOne(t)
	h := startHealthy(t, n, n)
	pour(producers(t, n, 1)[:30], bytes.Repeat(wire.AppendPing(nil), 2_000_000))
	awaitEvictions(t, n, 5)
	h.works()
}
