//go:build operate

package console_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// keepPublishing sends messages to a topic until the test ends, whatever becomes of them.
func keepPublishing(t *testing.T, topic string, nodes ...*demo.Node) {
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: demo.ServiceURL(nodes...), Logger: pulsarlog.NewLoggerWithSlog(slog.New(slog.DiscardHandler))})
	require.NoError(t, err)
	producer, err := c.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBlockIfQueueFull: true})
	require.NoError(t, err)
	var sender sync.WaitGroup
	sender.Go(func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: make([]byte, 4000)}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
		}
	})
	t.Cleanup(func() {
		sender.Wait()
		go c.Close() // It waits for a broker that the test may have killed.
	})
}

// menu goes to a page as a user does.
func (b *tab) menu(title string) {
	b.t.Helper()
	b.click(".side nav a", title)
	b.see("h1", title)
	b.loaded()
}

// breaks presses one of the demo's buttons, such as "Cut east and west".
func (b *tab) breaks(label string) {
	b.t.Helper()
	b.click(`#demo [aria-label="`+label+`"][aria-disabled=false]`, "")
}

func TestStretchedCluster(t *testing.T) {
	t.Parallel()
	d := demotest.Run(t, demo.Options{Mode: demo.Stretched{}})
	keepPublishing(t, "orders", d.Nodes()...)
	address := serve(t, d)
	b := open(t, address)
	east := client.New(d.Node("east").AdminURL)
	b.see("#verdict", "All is well")
	b.until(`document.querySelectorAll(".map .label.up").length === 3 && document.querySelectorAll(".matrix td.up").length === 6`)

	b.menu("Nodes")
	b.see("tr[data-key=west-1]", "meta (voter)")
	b.shot("nodes")
	b.click("tr[data-key=west-1] button", "Drain")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.gone("dialog", "")
	drain, err := east.Drain(t.Context(), client.OneNode("west-1"))
	require.NoError(t, err)
	require.False(t, drain.Draining, "nothing is done without confirmation")
	b.click("tr[data-key=west-1] button", "Drain")
	b.confirm()
	b.see("tr[data-key=west-1] .badge", "draining")
	b.shot("nodes-draining")
	b.click("tr[data-key=west-1] button", "Stop draining")
	b.confirm()
	b.gone(".badge", "draining")

	for _, to := range []string{"west-1", "east-1"} {
		require.Eventually(t, func() bool {
			return east.MoveTopic(context.Background(), names.Topic("persistent://public/default/orders"), to) == nil
		}, patience, 100*time.Millisecond)
	}
	b.menu("Namespaces")
	b.click("td a", "public/default")
	b.see("#placement strong", "balanced")
	b.menu("Topics")
	b.click("td a", "orders")
	b.see("main", "Where the data is")
	b.click("a", "Browse messages")
	b.see(".head + .message", "")

	b.menu("Scheduler")
	b.see("#moves tr", "manual")
	b.click(".heading button", "Pause")
	b.confirm()
	b.see(".notice", "Takeovers")
	b.click(".heading button", "Resume")
	b.confirm()
	b.see(".heading button", "Pause")
	b.fill("#plan select", "lose=east")
	b.see("#plan tr", "orders")
	b.shot("scheduler")

	b.menu("Overview")
	b.see("#verdict", "All is well")
	b.shot("overview")
	b.breaks("Cut east and west")
	b.breaks("Slow central and west")
	b.see("#verdict .condition", "What to do")
	b.see(".map .label.cut", "cut")
	b.see(".map .label.slow", "slow")
	b.see(".matrix td.cut", "cut")
	b.shot("overview-trouble")
	b.click(".map .label.cut", "")
	b.see("#history h2", "east ⇄ west")
	b.see("tbody tr:first-child", "cut")
	b.see("tbody tr:nth-child(2)", "round trip has risen")
	b.see("#history .shaded", "cut")
	b.shot("paths")
	b.menu("Overview")
	b.breaks("Heal east and west")
	b.breaks("Heal central and west")
	b.see("#verdict", "All is well")

	b.see(".card", "As east-1 sees it")
	b.breaks("Kill east")
	b.see(".map .place.bad[data-key=east]", "does not answer")
	b.see("#verdict .condition", "region-down")
	b.shot("overview-killed")
	b.breaks("Start east")
	b.see("#verdict", "All is well")

	refusesOtherSites(t, address)
	refusesOtherSites(t, d.Node("west").AdminURL+"/console/")
	own := open(t, d.Node("west").AdminURL+"/")
	own.see(".card", "As west-1 sees it")
	require.Empty(t, own.text("#demo"), "only the demo's own console breaks things")
}

func TestLinkedClusters(t *testing.T) {
	t.Parallel()
	d := demotest.Start(t)
	keepPublishing(t, "orders", d.Node("east"))
	address := serve(t, d)
	b := open(t, address)
	const west = `tr[data-key="link=west"] `
	b.see("#verdict", "All is well")
	b.until(`document.querySelectorAll(".map .label.up").length === 2`)

	b.menu("Links")
	b.click(west+"button", "Limit")
	b.fill("dialog input", "0.001")
	b.click("dialog [type=submit]", "")
	b.see("dialog .notice.bad", "limit")
	b.fill("dialog input", "20")
	b.confirm()
	b.see(west+"button", "Limit: 20 Mbit/s")
	b.click(west+"button", "Pause")
	b.confirm()
	b.see("tbody tr:first-child", "paused")
	b.click(west+"button", "Resume")
	b.confirm()
	b.see(west+".badge", "up")

	b.menu("Overview")
	b.see("#verdict", "All is well")
	b.shot("linked")
	b.breaks("Cut east and west")
	b.see("#verdict .condition", "link-down")
	b.see(".map .label.cut", "lag")
	b.shot("linked-trouble")
	b.menu("Links")
	b.see("tbody tr:first-child", "east → west")
	b.see(west+".outlook", "growing")
	b.see("#history .shaded", "cut") // The server kept it while another page was open.
	b.shot("links")
	b.menu("Overview")
	b.breaks("Heal east and west")
	b.see("#verdict", "All is well")

	b.fill("#cluster select", "west")
	b.see(".card", "As west-")
	b.breaks("Kill west")
	b.see(".card", "As east-")
	b.see("#demo [aria-label='Start west']", "")
	refusesOtherSites(t, address+"../clusters/east/console/")
}

// refusesOtherSites sends what a browser would for a page of another site, and for
// one whose name has been pointed at the console's address.
func refusesOtherSites(t *testing.T, console string) {
	status := func(method, path string, header ...string) int {
		r, err := http.NewRequest(method, console, strings.NewReader(`{"action": "kill", "targets": ["central"]}`))
		require.NoError(t, err)
		r.URL, err = r.URL.Parse(path)
		require.NoError(t, err)
		for i := 0; i < len(header); i += 2 {
			r.Header.Set(header[i], header[i+1])
		}
		r.Host = r.Header.Get("Host")
		response, err := http.DefaultTransport.RoundTrip(r)
		require.NoError(t, err)
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		require.NoError(t, err)
		if path == "./" {
			require.Contains(t, response.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
		}
		return response.StatusCode
	}
	for _, header := range [][]string{{"Host", "rebound.example"}, {"Origin", "http://other.example"}, {"Sec-Fetch-Site", "cross-site"}} {
		for path, method := range map[string]string{"./": "GET", "../longhaul/v1/overview": "GET", "../longhaul/v1/session": "GET", "../longhaul/demo/v1/commands": "POST"} {
			require.Equal(t, http.StatusForbidden, status(method, path, header...), "%s with %v", path, header)
		}
	}
	require.Equal(t, http.StatusOK, status("GET", "./", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"), "a link may lead here")
}
