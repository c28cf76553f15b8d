//go:build operate

// Package console_test uses the web console in headless Chromium, which must be on PATH.
package console_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

const (
	patience     = time.Minute
	wide, narrow = 1440, 390
	tall         = 900
)

var shots = flag.String("shots", "", "write screenshots of every page, light and dark, wide and narrow, to this `folder`")

func TestMain(m *testing.M) { demotest.Main(m) }

// serve returns the address of a demo's own console.
func serve(t *testing.T, d *demo.Demo) string {
	address, stop, err := d.ServeConsole()
	require.NoError(t, err)
	t.Cleanup(stop)
	return address
}

// tab is a browser with one page. The test fails if the page has a script error,
// breaks its security policy, or sends a request to another origin.
type tab struct {
	t       *testing.T
	ctx     context.Context
	console string

	mu       sync.Mutex
	faults   []string
	requests []string
	refused  []string
}

// open starts a browser at a console's address, which ends in /console/.
func open(t *testing.T, console string) *tab {
	t.Helper()
	program, err := exec.LookPath("chromium")
	require.NoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("force-prefers-reduced-motion", true))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	b := &tab{t: t, console: console}
	var closeTab context.CancelFunc
	b.ctx, closeTab = chromedp.NewContext(ctx, chromedp.WithListener(b.hear))
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		b.mu.Lock()
		defer b.mu.Unlock()
		require.Empty(t, b.faults)
		origin := regexp.MustCompile(`^https?://[^/]+/`).FindString(console)
		require.NotEmpty(t, b.requests)
		for _, address := range b.requests {
			require.True(t, strings.HasPrefix(address, origin), "a request went to %s", address)
		}
	})
	// The first action starts the browser, which lives as long as that action's context.
	require.NoError(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(wide, tall)))
	b.do(chromedp.Navigate(console))
	return b
}

func (b *tab) hear(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, "data:") { // Chromium's own icons, as in a date field
			b.requests = append(b.requests, e.Request.URL)
		}
	case *network.EventResponseReceived:
		if e.Response.Status >= 400 {
			b.refused = append(b.refused, fmt.Sprint(e.Response.Status, " ", e.Response.URL))
		}
	case *runtime.EventExceptionThrown:
		text, _ := json.Marshal(e.ExceptionDetails) // It came as JSON.
		b.faults = append(b.faults, string(text))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" && e.Entry.Source != "network" {
			b.faults = append(b.faults, e.Entry.Text)
		}
	}
}

// refusals returns the status and address of each request that has failed since the last call.
func (b *tab) refusals() (refused []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	refused, b.refused = b.refused, nil
	return refused
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

// eval returns the value of a script, in which each %s is an argument as JSON.
func eval[T any](b *tab, script string, args ...any) T {
	b.t.Helper()
	value, err := try[T](b, script, args...)
	require.NoError(b.t, err)
	return value
}

func try[T any](b *tab, script string, args ...any) (T, error) {
	quoted := make([]any, len(args))
	for i, arg := range args {
		text, err := json.Marshal(arg)
		require.NoError(b.t, err)
		quoted[i] = text
	}
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](fmt.Sprintf(script, quoted...), chromedp.EvalAwaitPromise))
}

// until waits for a script, as for eval, to give true.
func (b *tab) until(script string, args ...any) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		done, err := try[bool](b, script, args...) // It fails while a page loads.
		if done {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("never true: %s with %q (%v). The page says:\n%s", script, args, err, b.text("body"))
		}
	}
}

// matching is a script for the visible elements that fit a selector and hold a text.
const matching = `[...document.querySelectorAll(%s)].filter(e => e.checkVisibility() && (e.innerText ?? e.textContent).includes(%s))`

// see waits for an element that fits the selector and holds the text, which may be empty.
func (b *tab) see(selector, text string) {
	b.t.Helper()
	b.until(matching+`.length > 0`, selector, text)
}

// gone waits until there is no such element.
func (b *tab) gone(selector, text string) {
	b.t.Helper()
	b.until(matching+`.length === 0`, selector, text)
}

// click waits for such an element that is enabled and not covered, and clicks the first.
func (b *tab) click(selector, text string) {
	b.t.Helper()
	b.until(matching+`.some(e => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getClientRects()[0];
		if (e.disabled || !e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))) return false;
		e.focus();
		e.click();
		return true;
	})`, selector, text)
}

// fill replaces the value of a field, or chooses one in a select.
func (b *tab) fill(selector, value string) {
	b.t.Helper()
	b.until(matching+`.some(e => {
		e.focus();
		e.value = %s;
		for (const type of ["input", "change"]) e.dispatchEvent(new Event(type, {bubbles: true}));
		return true;
	})`, selector, "", value)
}

// confirm submits the open dialog, and waits for it to close.
func (b *tab) confirm() {
	b.t.Helper()
	b.click("dialog [type=submit]", "")
	b.gone("dialog", "")
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return eval[string](b, `[...document.querySelectorAll(%s)].map(e => e.innerText).join("\n")`, selector)
}

// visit goes to an address such as "/nodes", and waits until the page has its data.
func (b *tab) visit(address string) {
	b.t.Helper()
	b.see("#page", "")
	b.until(`new Promise(done => {
		const hash = new URL("#" + %s, location).hash;
		if (location.hash === hash) return done(true);
		addEventListener("hashchange", () => done(true), {once: true});
		location.hash = hash;
	})`, address)
	b.loaded()
}

func (b *tab) loaded() {
	b.t.Helper()
	b.until(`!!document.querySelector("#page > * > *") && !document.querySelector("[aria-busy]")`)
}

// shot checks that the page fits a wide and a narrow screen. With -shots it also writes pictures.
func (b *tab) shot(name string) {
	b.t.Helper()
	for _, width := range []int64{narrow, wide} {
		b.do(chromedp.EmulateViewport(width, tall))
		b.until(`(scrollTo(0, 0), document.documentElement.scrollWidth <= %s)`, width)
		if *shots == "" {
			continue
		}
		require.NoError(b.t, os.MkdirAll(*shots, 0o755))
		eval[bool](b, `document.getElementById("toasts")?.replaceChildren() ?? true`)
		b.do(chromedp.EmulateViewport(width, eval[int64](b, `document.documentElement.scrollHeight`)))
		for _, theme := range []string{"dark", "light"} {
			eval[string](b, `document.documentElement.dataset.theme = %s`, theme)
			picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			require.NoError(b.t, err)
			file := fmt.Sprintf("%s-%s-%s.png", name, map[int64]string{wide: "wide", narrow: "narrow"}[width], theme)
			require.NoError(b.t, os.WriteFile(filepath.Join(*shots, file), picture, 0o644))
		}
		b.do(chromedp.EmulateViewport(width, tall))
	}
}
