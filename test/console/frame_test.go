//go:build operate

package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/auth/authtest"
	"github.com/longhaul-mq/longhaul/internal/console"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func TestSignIn(t *testing.T) {
	t.Parallel()
	keys := authtest.New(t)
	hash, err := bcrypt.GenerateFromPassword([]byte("pässword"), bcrypt.MinCost)
	require.NoError(t, err)
	url := nodetest.Start(t, func(c *node.Config) {
		c.Auth.JWTSecret, c.Auth.Superusers, c.Auth.Htpasswd = keys.Secret, []string{"root"}, keys.Write("users", fmt.Appendf(nil, "root:%s\n", hash))
	}).AdminURL()
	for _, call := range [][2]string{{"tenants/acme", `{"adminRoles": ["alice"]}`}, {"namespaces/acme/shop", `{}`}} {
		r, err := http.NewRequest(http.MethodPut, url+"/admin/v2/"+call[0], strings.NewReader(call[1]))
		require.NoError(t, err)
		r.Header.Set("Authorization", "Bearer "+keys.Token("root"))
		response, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusNoContent, response.StatusCode)
	}
	b := open(t, url+"/console/")
	withToken := func(token string) {
		b.click("button", "Use a token")
		b.fill("[name=token]", token)
		b.click("[type=submit]", "")
	}

	b.see("h1", "Sign in")
	b.shot("sign-in")
	b.fill("[name=user]", "root")
	b.fill("[name=password]", "wrong")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.see(".notice.bad", "password")
	b.fill("[name=password]", "pässword")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.see(".card", "One region, and no links")
	b.shot("overview-alone")
	b.menu("Nodes")
	b.click("td button", "Drain")
	b.click("dialog [type=submit]", "")
	b.see("dialog .notice.bad", "broker") // The only one cannot be drained.
	require.Len(t, b.refusals(), 1)
	b.shot("refusal")
	b.click("dialog button", "Cancel")
	b.menu("Links")
	b.see(".empty", "Nothing is linked yet")
	b.do(chromedp.Reload())
	b.see(".role", "root")
	b.click("button", "Sign out")
	b.see("h1", "Sign in")
	require.Zero(t, eval[int](b, `sessionStorage.length + document.cookie.length`))

	withToken(" Bearer " + keys.Token("alice") + " ")
	b.see(".empty", "This page is for superusers")
	require.Equal(t, "Namespaces\nTopics", b.text(".side nav a"))
	b.menu("Namespaces")
	b.see("#page", "acme/shop")
	require.NotContains(t, b.text("#page"), "public/default")
	b.shot("tenant")
	b.menu("Topics")
	require.Empty(t, b.refusals())
	require.Empty(t, b.text(".notice.bad"))

	eval[any](b, `sessionStorage.setItem("longhaul.authorization", %s) ?? 0`, "Bearer "+keys.TokenUntil("alice", time.Now().Add(-time.Hour)))
	eval[string](b, `location.hash = "#/namespaces"`)
	b.see(".door .notice", "expired")
	b.mu.Lock()
	defer b.mu.Unlock()
	require.NotRegexp(t, `eyJ|ssword`, strings.Join(b.requests, " "), "credentials are never in an address")
}

type object = map[string]any

// madeUp is the overview of more regions and links than a test could run.
func madeUp(regions, links int) object {
	places := strings.Fields(`af-south-1 ap-east-1 ap-northeast-1 ap-northeast-2 ap-south-1 ap-southeast-1 ap-southeast-2 ca-central-1 eu-central-1
		eu-north-1 eu-south-1 eu-west-1 eu-west-2 eu-west-3 me-south-1 sa-east-1 us-east-1 us-east-2 us-west-1 us-west-2`)
	all, paths, linked := []object{}, []object{}, []object{}
	for i, a := range places[:regions] {
		all = append(all, object{"name": a, "nodes": 3, "down": []string{}, "draining": []string{}, "topics": 900 * i, "disk_used": i << 36, "disk_free": 1 << 41, "traffic": i << 20, "shadows": object{"count": i}})
		for j, b := range places[i+1 : regions] {
			way := object{"round_trip_ms": 12 + 14*j, "flow": j << 18, "bandwidth": 0, "loss": 0}
			state := map[int]string{2: "cut", 4: "slow"}[len(paths)]
			if state == "" {
				state = "up"
			}
			paths = append(paths, object{"regions": []string{a, b}, "state": state, "ways": []object{way, way}, "trend": []int{20, 22, 21}})
		}
	}
	for i, name := range places[len(places)-links:] {
		linked = append(linked, object{
			"cluster": name, "state": "up", "connected": true, "round_trip_ms": 20 * (i + 1), "lag_seconds": 0.1, "lag_entries": 3, "sent_bytes": 1 << 30,
			"sent_bytes_per_second": 1 << 20, "received_bytes_per_second": 0, "disk_full_seconds": nil, "since": time.Now(), "trend": []int{0, 0},
		})
	}
	return object{
		"cluster": "world", "node": object{"name": "node-1", "region": places[0]}, "regions": all, "paths": paths, "links": linked,
		"conditions": []object{{"code": "sample", "severity": "warning", "subject": markup, "since": time.Now(), "problem": markup, "advice": "Run `" + markup + "`."}},
	}
}

const markup = `<img src=x onerror="alert(1)">`

// The API is a stand-in here, for the sake of sizes and outages.
func TestMapsOfEverySizeAndAnOutage(t *testing.T) {
	t.Parallel()
	var overview atomic.Pointer[object]
	overview.Store(new(madeUp(1, 0)))
	server := httptest.NewServer(console.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o := overview.Load()
		if o == nil {
			panic(http.ErrAbortHandler)
		}
		replies := object{"session": object{"admitted": true, "superuser": true, "cluster": "world"}, "overview": o, "history": []object{}}
		_ = json.NewEncoder(w).Encode(replies[path.Base(r.URL.Path)]) // The page may have been left.
	}), admin.AdmitLocally))
	t.Cleanup(server.Close)
	b := open(t, server.URL+"/console/")
	b.see(".condition", markup)
	require.Zero(t, eval[int](b, `document.querySelectorAll("#page img").length`))

	for _, size := range [][2]int{{2, 0}, {4, 0}, {5, 0}, {6, 0}, {7, 0}, {13, 0}, {1, 1}, {1, 3}, {1, 4}, {1, 5}, {1, 19}, {3, 2}, {20, 0}} {
		overview.Store(new(madeUp(size[0], size[1])))
		eval[bool](b, `dispatchEvent(new Event("changed"))`)
		b.until(`document.querySelectorAll(".place").length === %s && document.querySelectorAll(".linked").length === %s`, size[0]+size[1], size[1])
		for _, width := range []int64{narrow, wide} {
			b.do(chromedp.EmulateViewport(width, tall))
			require.Empty(t, eval[[]string](b, `{
				const map = document.querySelector(".map").getBoundingClientRect();
				const places = [...document.querySelectorAll(".place")].map(e => [e.dataset.key, e.getBoundingClientRect()]);
				places.filter(([, a]) => a.left < map.left || a.right > map.right || a.top < map.top || a.bottom > map.bottom ||
					places.some(([, b]) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).map(([name]) => name)
			}`), "places overlap or stick out, with %v regions and links, %d wide", size, width)
		}
		if size[0]+size[1] > 4 && size[0] != 7 && size[0] != 13 {
			b.shot(fmt.Sprintf("map-%d-regions-%d-links", size[0], size[1]))
		}
	}
	eval[bool](b, `document.querySelector(".place[data-key=eu-west-1]").focus() ?? true`)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.until(`document.querySelectorAll(".place small").length === 19 && document.activeElement.dataset.key === "eu-west-1"`)
	b.shot("map-chosen")
	b.menu("Links")
	b.click("button", "Show all 190")
	b.until(`document.querySelectorAll("tbody tr").length === 190`)
	b.click("button", "Show the worst")

	whole := overview.Swap(nil)
	b.see(".notice", "Not updated since")
	b.see("tbody tr:first-child", "cut")
	b.shot("unreachable")
	overview.Store(whole)
	b.gone(".notice", "Not updated since")
	b.visit("/no/such/%zz")
	b.see(".empty", "There is no such page")
}
