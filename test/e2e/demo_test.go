package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

// demoProcess is a running `longhaul demo`.
type demoProcess struct {
	*process
	// family reaches its end once the demo and all that it started are gone,
	// because they all inherit the other end of this pipe.
	family *os.File
}

func startDemo(t *testing.T, flags ...string) demoProcess {
	family, inherited, err := os.Pipe()
	require.NoError(t, err)
	defer inherited.Close()
	t.Cleanup(func() { _ = family.Close() })
	cmd := command(t.Context(), append([]string{"demo"}, flags...)...)
	cmd.ExtraFiles = []*os.File{inherited}
	return demoProcess{background(t, cmd), family}
}

// stop signals the demo, waits until no process of it is left and gives its exit code.
func (d demoProcess) stop(t *testing.T, signal syscall.Signal) int {
	require.NoError(t, d.Process.Signal(signal))
	require.NoError(t, d.family.SetReadDeadline(time.Now().Add(patience)))
	_, err := d.family.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF, "a process is left")
	_ = d.Wait() // The exit code tells.
	return d.ProcessState.ExitCode()
}

func listening(url string) bool {
	_, address, _ := strings.Cut(url, "://")
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func requireLines(t *testing.T, adminURL string, lines ...string) {
	t.Helper()
	got := succeed(t, "", "consume", "chat", "--from", "earliest", "--count", strconv.Itoa(len(lines)), "--url", adminURL)
	require.Equal(t, lines, strings.Fields(got))
}

func TestDemoCommands(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("longer than a socket's path ", 5))
	act := func(args ...string) result {
		return run(t, "", append([]string{"demo", "--data-dir", dir}, args...)...)
	}
	must := func(args ...string) string {
		return succeed(t, "", append([]string{"demo", "--data-dir", dir}, args...)...)
	}
	act("cut", "east", "west").requireFailure(t, 1, "no demo is running")

	var ready, resumed struct{ Regions map[string]urls }
	first := startDemo(t, "--mode", "linked", "--json", "--no-traffic", "--data-dir", dir)
	first.awaitReady(t, &ready)
	require.Len(t, ready.Regions, 3)
	east, central, west := ready.Regions["east"], ready.Regions["central"], ready.Regions["west"]
	act().requireFailure(t, 1, "already running")
	act("cut", "east", "north").requireFailure(t, 1, `no region "north"`, "east, central, west")
	act("kill", "north").requireFailure(t, 1, `no region or node "north"`)
	act("limit", "east", "west", "fast").requireFailure(t, 2, "20mbit")

	must("cut", "east", "west")
	succeed(t, "one\n", "produce", "chat", "--url", east.Admin)
	requireLines(t, central.Admin, "one")
	links, err := client.New(west.Admin).Links(t.Context())
	require.NoError(t, err)
	require.Len(t, links, 2)
	require.Zero(t, links[0].ReceivedEntries+links[1].ReceivedEntries, "a message crossed the cut")
	require.JSONEq(t, `{"action":"limit","targets":["east","west"],"bits_per_second":20000000}`, must("limit", "east", "west", "20mbit", "--json"))
	must("heal", "west", "east")
	requireLines(t, west.Admin, "one")

	must("kill", "west-1")
	require.False(t, listening(west.Service))
	succeed(t, "two\n", "produce", "chat", "--url", east.Admin)
	must("start", "west")
	requireLines(t, west.Admin, "one", "two")

	first.stop(t, syscall.SIGKILL)
	for _, region := range ready.Regions {
		require.Eventually(t, func() bool { return !listening(region.Service) }, patience, poll)
	}
	act("heal", "east", "west").requireFailure(t, 1, "no demo is running")

	second := startDemo(t, "--json", "--no-traffic", "--data-dir", dir)
	second.awaitReady(t, &resumed)
	succeed(t, "three\n", "produce", "chat", "--url", resumed.Regions["west"].Admin)
	requireLines(t, resumed.Regions["east"].Admin, "one", "two", "three")
	require.Zero(t, second.stop(t, syscall.SIGINT))
	for _, region := range resumed.Regions {
		require.False(t, listening(region.Service))
	}
}

func TestDemoShowsTrafficBetweenRegionsFromAFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	table := filepath.Join(dir, "rtt.csv")
	require.NoError(t, os.WriteFile(table, []byte("From,To,RTT_ms\r\naws:paris,aws:tokyo,200\r\naws:paris,lima,150\r\n"), 0o600))
	flags := []string{"--mode", "linked", "--data-dir", dir, "--rtt", table}
	run(t, "", append([]string{"demo"}, flags...)...).requireFailure(t, 2, "no round trip between aws:tokyo and lima", "--regions")

	d := startDemo(t, append(flags, "--regions", "aws:tokyo,aws:paris")...)
	cut, _, _ := strings.Cut(d.awaitLine(t, " demo cut "), "#")
	progress := " arrived 0,"
	for strings.Contains(progress, " arrived 0,") {
		progress = d.awaitLine(t, "aws:tokyo to aws:paris: published")
	}
	require.Regexp(t, `latency (\d\d\d ms|[\d.]+ s), lag [^;]*$`, progress, "nothing arrives in less than half the round trip")

	hint := command(t.Context())
	hint.Path, hint.Args = "/bin/sh", []string{"sh", "-c", cut}
	require.NoError(t, hint.Run(), cut)
	d.awaitLine(t, "aws:tokyo and aws:paris are cut off")
	require.Zero(t, d.stop(t, syscall.SIGINT))
}

func TestAHubAnswersItsEdgesThroughACutAndAKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := startDemo(t, "--mode", "hub", "--regions", "hub,oslo,tokyo", "--data-dir", dir)
	hints := map[string]string{}
	for _, verb := range []string{"cut", "heal", "kill", "start", "verify"} {
		hints[verb], _, _ = strings.Cut(d.awaitLine(t, " "+verb+" "), "#")
	}
	try := func(verb string) {
		hint := command(t.Context())
		hint.Path, hint.Args = "/bin/sh", []string{"sh", "-c", hints[verb]}
		output, err := hint.CombinedOutput()
		require.NoError(t, err, "%s\n%s", hints[verb], output)
	}
	// tokyo reads its counts from the next line of progress that has some text.
	tokyo := func(text string) (sold, answered int) {
		progress := d.awaitLine(t, text)
		require.NotContains(t, progress, "wrong")
		_, counts, _ := strings.Cut(progress, "; tokyo sold ")
		_, err := fmt.Sscanf(counts, "%d, answered %d", &sold, &answered)
		require.NoError(t, err, progress)
		return sold, answered
	}

	try("cut")
	sold, answered := tokyo("hub and tokyo are cut off")
	for sold < answered+5 {
		sold, answered = tokyo("hub and tokyo are cut off")
	}
	try("kill")
	try("heal")
	try("start")
	for answered <= sold {
		_, answered = tokyo("world total")
	}
	try("verify")
	require.Zero(t, d.stop(t, syscall.SIGINT))
	run(t, "", "demo", "--data-dir", dir, "--regions", "oslo,hub,tokyo").requireFailure(t, 2, "the hub of this data directory is hub")
}

func TestAFrozenRegionCatchesUp(t *testing.T) {
	t.Parallel()
	d := demotest.Start(t, "east", "west")
	east, west := d.Node("east"), d.Node("west")
	require.NoError(t, d.Freeze("west"))
	require.Equal(t, demo.Frozen, west.State())
	succeed(t, "one\n", "produce", "chat", "--url", east.AdminURL)
	awaitLink(t, east, "west", false)
	require.NoError(t, d.Thaw("west"))
	requireLines(t, west.AdminURL, "one")

	require.NoError(t, d.Freeze("west"))
	require.NoError(t, d.Kill("west"))
	require.ErrorContains(t, d.Thaw("west"), "it is killed")
}

func TestTheDefaultDemoOutlivesARegion(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, "", "demo", "--data-dir", dir, "--nodes", "0").requireFailure(t, 2, "--nodes")

	d := startDemo(t, "--data-dir", dir)
	d.awaitLine(t, "owner east-1")
	require.Contains(t, succeed(t, "", "demo", "--data-dir", dir, "cut", "east"), "east and every other region")
	progress := "owner east-1"
	for !strings.Contains(progress, "owner central-1") && !strings.Contains(progress, "owner west-1") {
		progress = d.awaitLine(t, "east and west are cut off")
	}
	require.NotContains(t, progress, "skipped")
	succeed(t, "", "demo", "--data-dir", dir, "heal", "east")
	require.Zero(t, d.stop(t, syscall.SIGINT))
	run(t, "", "demo", "--data-dir", dir, "--nodes", "2").requireFailure(t, 1, "holds a stretched demo", "3 nodes")
}

func TestEachModeHasItsOwnDefaultDirectory(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	var ready struct{ Regions map[string]urls }
	linked := startDemo(t, "--mode", "linked", "--regions", "east,west", "--no-traffic", "--json")
	linked.awaitReady(t, &ready)
	east, west := ready.Regions["east"], ready.Regions["west"]
	succeed(t, "", "demo", "cut", "east")
	succeed(t, "one\n", "produce", "chat", "--url", east.Admin)
	require.Contains(t, succeed(t, "", "demo", "heal"), "all regions")
	requireLines(t, west.Admin, "one")
	run(t, "", "demo", "--mode", "linked").requireFailure(t, 1, "already running", "--data-dir")

	stretched := startDemo(t, "--regions", "central", "--no-traffic", "--json")
	stretched.awaitReady(t, &ready)
	succeed(t, "", "demo", "kill", "central")
	succeed(t, "", "demo", "kill", "west", "--mode", "linked")
	require.Zero(t, stretched.stop(t, syscall.SIGINT))
	require.Zero(t, linked.stop(t, syscall.SIGINT))
	run(t, "", "demo", "heal").requireFailure(t, 1, "no demo is running", "demo-stretched", "demo-linked")
}
