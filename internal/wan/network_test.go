package wan

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const (
	serverName = "server.localhost:7000"
	patience   = 30 * time.Second
	// quiet is how long a test listens to be satisfied that nothing comes.
	quiet = 150 * time.Millisecond
)

// rig is a network with one server, in the west.
type rig struct {
	*Network
	t        testing.TB
	listener net.Listener
}

func newRig(t testing.TB, roundTrip time.Duration) *rig {
	network, err := New("east", "west")
	require.NoError(t, err)
	t.Cleanup(network.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	require.NoError(t, network.Register(serverName, "west", listener.Addr().String()))
	require.NoError(t, network.SetRoundTrip("east", "west", roundTrip))
	return &rig{network, t, listener}
}

func (r *rig) request(region, name, early string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.ProxyURL(region), "http://"))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n%s", name, early)
	require.NoError(r.t, err)
	return conn
}

func (r *rig) status(conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	require.NoError(r.t, err)
	return response.StatusCode
}

func (r *rig) accept() net.Conn {
	server, err := r.listener.Accept()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = server.Close() })
	return server
}

func (r *rig) connect(region string) (client, server net.Conn) {
	client = r.request(region, serverName, "")
	require.Equal(r.t, http.StatusOK, r.status(client))
	return client, r.accept()
}

func write(t testing.TB, conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func expect(t testing.TB, conn net.Conn, text string) {
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(patience)))
	got := make([]byte, len(text))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func expectSilence(t testing.TB, conn net.Conn) {
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(quiet)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(patience)))
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func TestNothingArrivesEarly(t *testing.T) {
	r := newRig(t, 40*time.Millisecond)
	var client, server net.Conn
	require.GreaterOrEqual(t, timed(func() { client, server = r.connect("east") }), 40*time.Millisecond)
	require.GreaterOrEqual(t, timed(func() { write(t, client, "ping"); expect(t, server, "ping") }), 20*time.Millisecond)
	require.NoError(t, r.SetRoundTrip("east", "west", 120*time.Millisecond))
	require.GreaterOrEqual(t, timed(func() { write(t, server, "pong!"); expect(t, client, "pong!") }), 60*time.Millisecond)
	r.Close()
	require.EqualValues(t, 4, r.Path("east", "west").Bytes)
	require.EqualValues(t, 5, r.Path("west", "east").Bytes)
}

func TestARegionIsUntouchedByItsPaths(t *testing.T) {
	r := newRig(t, time.Hour)
	require.NoError(t, r.Cut("east", "west"))
	client := r.request("west", serverName, "sent early")
	require.Equal(t, http.StatusOK, r.status(client))
	expect(t, r.accept(), "sent early")
}

func TestRefusals(t *testing.T) {
	r := newRig(t, 0)
	require.Equal(t, http.StatusForbidden, r.status(r.request("east", r.listener.Addr().String(), "")))
	require.NoError(t, r.listener.Close())
	require.Equal(t, http.StatusBadGateway, r.status(r.request("east", serverName, "")))
	require.ErrorContains(t, r.Register(serverName, "west", "0.0.0.0:1"), "not a loopback")
	require.ErrorContains(t, r.Cut("east", "north"), `no region "north"; the regions are east, west`)
	require.ErrorContains(t, r.Cut("east", "east"), "named twice")
	require.ErrorContains(t, r.Limit("east", "west", -1), "not between")
}

func TestCutHoldsBytesClosesAndNewConnections(t *testing.T) {
	r := newRig(t, 10*time.Millisecond)
	client, server := r.connect("east")
	require.NoError(t, r.Cut("east", "west"))
	write(t, client, "held")
	require.NoError(t, client.Close())
	write(t, server, "to a closed socket")
	late := r.request("east", serverName, "")
	expectSilence(t, server)
	expectSilence(t, late)

	require.NoError(t, r.Heal("east", "west"))
	expect(t, server, "held")
	_, err := server.Read(make([]byte, 1))
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Equal(t, http.StatusOK, r.status(late))
}

func TestOneWayCutHidesADeadReceiver(t *testing.T) {
	r := newRig(t, 2*time.Millisecond)
	client, server := r.connect("east")
	require.NoError(t, r.CutOneWay("west", "east"))
	write(t, server, "last words")
	write(t, client, "passes")
	expect(t, server, "passes")
	require.NoError(t, server.Close())
	for range 3 {
		write(t, client, "into the void")
		expectSilence(t, client)
	}
	require.NoError(t, r.Heal("east", "west"))
	expect(t, client, "last words")
	require.Eventually(t, func() bool { _, err := client.Write([]byte{0}); return err != nil }, patience, time.Millisecond)
}

func TestSenderBlocksWhenNobodyReads(t *testing.T) {
	r := newRig(t, 0)
	client, _ := r.connect("east")
	piece := make([]byte, 1<<20)
	for sent := 0; ; sent += len(piece) {
		require.Less(t, sent, 3*window)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(quiet)))
		if _, err := client.Write(piece); err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			return
		}
	}
}

func TestConnectionsShareALimit(t *testing.T) {
	r := newRig(t, 0)
	require.NoError(t, r.Limit("east", "west", 8*Mbit))
	var group errgroup.Group
	start := time.Now()
	for range 3 {
		client, server := r.connect("east")
		group.Go(func() error { _, err := client.Write(make([]byte, 100_000)); return err })
		group.Go(func() error { _, err := io.CopyN(io.Discard, server, 100_000); return err })
	}
	require.NoError(t, group.Wait())
	require.GreaterOrEqual(t, time.Since(start), 300*time.Millisecond)
}

func TestStreamSurvivesRandomChanges(t *testing.T) {
	for seed := range byte(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			source := rand.NewChaCha8([32]byte{seed})
			random := rand.New(source)
			sent := make([]byte, 3<<20)
			_, _ = source.Read(sent)
			r := newRig(t, 0)
			client, server := r.connect("east")
			var got []byte
			var group errgroup.Group
			group.Go(func() (err error) { got, err = io.ReadAll(server); return err })
			for rest := sent; len(rest) > 0; {
				require.NoError(t, r.SetRoundTrip("east", "west", time.Duration(random.IntN(20_000))*time.Microsecond))
				require.NoError(t, r.Limit("east", "west", Rate(random.IntN(3))*100*Mbit))
				if random.IntN(8) == 0 {
					require.NoError(t, r.Cut("east", "west"))
					time.AfterFunc(5*time.Millisecond, func() { _ = r.Heal("east", "west") })
				}
				n, err := client.Write(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(19)))])
				require.NoError(t, err)
				rest = rest[n:]
			}
			require.NoError(t, client.Close())
			require.NoError(t, group.Wait())
			require.True(t, bytes.Equal(sent, got))
		})
	}
}

// BenchmarkRoundTrip reports by how much the median round trip exceeds 60 ms.
func BenchmarkRoundTrip(b *testing.B) {
	client, server := newRig(b, 60*time.Millisecond).connect("east")
	var times []time.Duration
	for b.Loop() {
		times = append(times, timed(func() {
			write(b, client, "ping")
			expect(b, server, "ping")
			write(b, server, "pong")
			expect(b, client, "pong")
		}))
	}
	slices.Sort(times)
	b.ReportMetric(float64((times[len(times)/2] - 60*time.Millisecond).Microseconds()), "µs-late")
}

// BenchmarkThroughput streams over one connection at a round trip of 60 ms.
func BenchmarkThroughput(b *testing.B) {
	client, server := newRig(b, 60*time.Millisecond).connect("east")
	go func() {
		for piece := make([]byte, 1<<20); ; {
			if _, err := client.Write(piece); err != nil {
				return
			}
		}
	}()
	piece := make([]byte, 1<<20)
	b.SetBytes(int64(len(piece)))
	for b.Loop() {
		_, err := io.ReadFull(server, piece)
		require.NoError(b, err)
	}
}

func TestHealRestoresADegradedPath(t *testing.T) {
	r := newRig(t, 60*time.Millisecond)
	require.NoError(t, r.Degrade("east", "west", time.Second))
	require.NoError(t, r.Degrade("west", "east", 300*time.Millisecond))
	require.Equal(t, PathState{Delay: 150 * time.Millisecond, Degraded: true}, r.Path("east", "west"))
	require.ErrorContains(t, r.Degrade("east", "west", time.Minute), "from 0 to 2s")
	require.NoError(t, r.Reconnect("west"))
	require.Equal(t, PathState{Delay: 30 * time.Millisecond}, r.Path("east", "west"))
	require.Equal(t, PathState{Delay: 30 * time.Millisecond}, r.Path("west", "east"))
}
