//go:build scale && linux

package limits

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// The kernel ends a node that takes more than these.
	memoryCap = 1 << 30
	cpuCap    = 30 * time.Second
	// patience bounds each wait. Only a hang should reach it.
	patience = 2 * time.Minute
)

var errClosed = errors.New("the producer was closed")

func TestMain(m *testing.M) { demotest.Main(m) }

// documented is the value in the row of docs/limits.md that has this name.
func documented(t *testing.T, name string) int {
	t.Helper()
	page, err := os.ReadFile("../../docs/limits.md")
	require.NoError(t, err)
	row := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(name) + ` \| (\d+(?:,\d{3})*) ?(KiB|MiB)?`).FindSubmatch(page)
	require.NotNil(t, row, "the page has no number for %q", name)
	n, err := strconv.Atoi(strings.ReplaceAll(string(row[1]), ",", ""))
	require.NoError(t, err)
	return n << map[string]int{"KiB": 10, "MiB": 20}[string(row[2])]
}

type node struct {
	Service string `json:"service_url"`
	Admin   string `json:"admin_url"`
}

// start runs a node under the caps. It must last until the test stops it.
func start(t *testing.T, flags ...string) *node {
	script := fmt.Sprintf(`ulimit -d %d && ulimit -t %.0f && exec "$@"`, memoryCap>>10, cpuCap.Seconds())
	cmd := exec.Command("sh", append([]string{
		"-c", script, "sh", demotest.Binary(), "standalone", "--json", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
	}, flags...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LONGHAUL_") })
	var logged strings.Builder
	cmd.Stderr, cmd.SysProcAttr = &logged, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		// The peak that Wait gives would include this process, from before the exec.
		var status procfs.ProcStatus
		if process, err := procfs.NewProc(cmd.Process.Pid); err == nil {
			status, _ = process.NewStatus()
		}
		_ = cmd.Process.Signal(syscall.SIGTERM) // Wait tells if it has died.
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		require.NoError(t, cmd.Wait(), "%.20000s", &logged)
		state := cmd.ProcessState
		t.Logf("the node took %v of CPU and %d MiB", state.UserTime()+state.SystemTime(), status.VmHWM>>20)
	})
	n := new(node)
	require.NoError(t, json.NewDecoder(stdout).Decode(n))
	return n
}

func dial(t *testing.T, url string) net.Conn {
	_, address, _ := strings.Cut(url, "://")
	socket, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
	return socket
}

func refusalIn(response *http.Response, err error) error {
	if response == nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode >= 300 || strings.Contains(string(body), "errorMsg") {
		return fmt.Errorf("%d: %.1000s", response.StatusCode, body)
	}
	return err
}

// rest makes a request, and returns its refusal.
func (n *node) rest(t *testing.T, method, path, body string) error {
	r, err := http.NewRequestWithContext(t.Context(), method, n.Admin+path, strings.NewReader(body))
	require.NoError(t, err)
	r.Header.Set("Content-Type", "application/json")
	return refusalIn((&http.Client{Timeout: patience}).Do(r))
}

// raw sends the text as it is, which need not be a whole request.
func (n *node) raw(t *testing.T, text string) error {
	socket := dial(t, n.Admin)
	_, _ = io.WriteString(socket, text) // The answer may come before all is written.
	return refusalIn(http.ReadResponse(bufio.NewReader(socket), nil))
}

// socket opens a WebSocket and, if there is a frame, sends it and reads the answer.
func (n *node) socket(t *testing.T, path, frame string) error {
	socket, response, err := websocket.DefaultDialer.DialContext(t.Context(), "ws"+strings.TrimPrefix(n.Admin, "http")+"/ws/v2/"+path, nil)
	if err != nil {
		return refusalIn(response, err)
	}
	defer socket.Close()
	if frame == "" {
		return nil
	}
	require.NoError(t, socket.SetReadDeadline(time.Now().Add(patience)))
	_ = socket.WriteMessage(websocket.TextMessage, []byte(frame)) // The refusal may come first.
	_, answer, err := socket.ReadMessage()
	if err == nil && strings.Contains(string(answer), "errorMsg") {
		return fmt.Errorf("%s", answer)
	}
	return err
}

// client speaks the binary protocol without a library, which would keep to the limits.
type client struct {
	net.Conn
	reader *wire.Reader
	ids    uint64
}

func (n *node) dial(t *testing.T) *client {
	socket := dial(t, n.Service)
	return &client{Conn: socket, reader: wire.NewReader(socket)}
}

func (n *node) connect(t *testing.T) *client {
	c := n.dial(t)
	require.NoError(t, c.exchange(hello("test")))
	return c
}

func hello(version string) []byte {
	return wire.AppendCommand(nil, &pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: &version, ProtocolVersion: new(int32(21))}})
}

// exchange sends a frame, and returns the refusal in the answer.
func (c *client) exchange(request []byte) error {
	_, _ = c.Write(request) // The refusal may come first.
	for frame := new(wire.Frame); ; {
		if !c.reader.Next(frame) {
			if err := c.reader.Fill(); err != nil {
				return fmt.Errorf("no answer: %w", err)
			}
			continue
		}
		switch answer, err := frame.Decode(); {
		case err != nil:
			return err
		case frame.Type == pb.Command_PING:
		case frame.Type == pb.Command_CLOSE_PRODUCER:
			return errClosed
		case answer.Error != nil:
			return fmt.Errorf("%v: %s", answer.Error.GetCode(), answer.Error.GetMessage())
		case answer.SendError != nil:
			return fmt.Errorf("%v: %s", answer.SendError.GetCode(), answer.SendError.GetMessage())
		default:
			return nil
		}
	}
}

func (c *client) id() *uint64 {
	c.ids++
	return new(c.ids)
}

func (c *client) produce(r *pb.Producer) error {
	r.RequestId, r.ProducerId = c.id(), c.id()
	return c.exchange(wire.AppendCommand(nil, &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: r}))
}

func (c *client) subscribe(r *pb.Subscribe) error {
	r.RequestId, r.ConsumerId, r.Type = c.id(), c.id(), pb.Subscribe_SHARED.Enum()
	return c.exchange(wire.AppendCommand(nil, &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: r}))
}

func (c *client) watch(pattern string) error {
	return c.exchange(wire.AppendCommand(nil, &pb.Command{Type: pb.Command_WATCH_TOPIC_LIST.Enum(), WatchTopics: &pb.WatchTopics{
		RequestId: c.id(), WatcherId: c.id(), Namespace: new("public/default"), Pattern: &pattern,
	}}))
}

// send publishes one entry, on a connection of its own.
func (n *node) send(t *testing.T, topic string, m *pb.Metadata, payload []byte) error {
	c := n.connect(t)
	defer c.Close()
	require.NoError(t, c.produce(&pb.Producer{Topic: &topic}))
	m.ProducerName, m.SequenceId, m.PublishTime = new("p"), new(uint64(0)), new(uint64(1))
	metadata, err := m.MarshalVT()
	require.NoError(t, err)
	frame := (&wire.Send{Producer: c.ids, Messages: 1}).Append(nil, wire.EntrySize(metadata, payload))
	err = c.exchange(wire.AppendEntry(frame, metadata, payload))
	if errors.Is(err, errClosed) {
		// Clients other than Java's learn the reason when they come back.
		return c.exchange(wire.AppendCommand(nil, &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{Topic: &topic, ProducerId: new(c.ids), RequestId: c.id()}}))
	}
	return err
}
