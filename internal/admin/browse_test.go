package admin_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/auth/authtest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/schema/show"
)

// viewer calls the REST API with a role's token.
type viewer struct{ url, token string }

func (v viewer) call(method, path, body string) (int, []byte) {
	r := must(http.NewRequest(method, v.url+path, strings.NewReader(body)))
	r.Header.Set("Authorization", "Bearer "+v.token)
	response := must(http.DefaultClient.Do(r))
	defer response.Body.Close()
	return response.StatusCode, must(io.ReadAll(response.Body))
}

func (v viewer) change(t *testing.T, method, path, body string) {
	t.Helper()
	status, reply := v.call(method, "/admin/v2"+path, body)
	require.Equal(t, http.StatusNoContent, status, "%s", reply)
}

func (v viewer) refused(t *testing.T, status int, path string) {
	t.Helper()
	got, reply := v.call(http.MethodGet, "/longhaul/v1"+path, "")
	require.Equal(t, status, got, "%s: %s", path, reply)
}

func view[T any](t *testing.T, v viewer, path string) (reply T) {
	t.Helper()
	status, body := v.call(http.MethodGet, "/longhaul/v1"+path, "")
	require.Equal(t, http.StatusOK, status, "%s: %s", path, body)
	require.NoError(t, json.Unmarshal(body, &reply))
	return reply
}

// search returns how many there are, and the names on the page.
func (v viewer) search(t *testing.T, path string) (total int, found []string) {
	t.Helper()
	page := view[struct {
		Total int
		Rows  []struct{ Name string }
	}](t, v, path)
	for _, row := range page.Rows {
		found = append(found, strings.TrimPrefix(row.Name, "persistent://"))
	}
	return page.Total, found
}

type browsed struct {
	First, Next string
	End         int
	Messages    []struct {
		Place, Origin, Compression string
		Schema                     string `json:"schema_type"`
		Key, Value                 *show.Shown
		Properties                 [][2]string
	}
}

func (b browsed) values() (values []string) {
	for _, m := range b.Messages {
		values = append(values, m.Value.Text)
	}
	return values
}

func TestSearchAndBrowse(t *testing.T) {
	t.Parallel()
	keys := authtest.New(t)
	n := nodetest.Start(t, func(c *node.Config) {
		c.Cluster, c.Auth.JWTSecret, c.Auth.Superusers = "east", keys.Secret, []string{"root"}
	})
	as := func(role string) viewer { return viewer{n.AdminURL(), keys.Token(role)} }
	root := as("root")
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: n.ServiceURL(), Logger: pulsarlog.DefaultNopLogger(), Authentication: pulsar.NewAuthenticationToken(root.token)}))
	t.Cleanup(c.Close)
	for name, test := range map[string]func(*testing.T){
		"search":  func(t *testing.T) { testSearch(t, as) },
		"paging":  func(t *testing.T) { testBrowsePaging(t, root, c) },
		"bounds":  func(t *testing.T) { testBrowseBounds(t, root, c) },
		"schemas": func(t *testing.T) { testBrowseSchemas(t, root, c) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func testSearch(t *testing.T, as func(role string) viewer) {
	root := as("root")
	root.change(t, "PUT", "/tenants/acme", `{"adminRoles": ["boss"]}`)
	for _, path := range []string{"/namespaces/acme/shop", "/namespaces/acme/many", "/persistent/acme/shop/Orders", "/non-persistent/acme/shop/ticks"} {
		root.change(t, "PUT", path, "")
	}
	root.change(t, "PUT", "/persistent/acme/shop/split/partitions", "3")
	root.change(t, "PUT", "/persistent/acme/shop/split/subscription/s", "")
	root.change(t, "POST", "/persistent/acme/shop/Orders/permissions/writer", `["produce"]`)
	root.change(t, "POST", "/namespaces/acme/shop/permissions/reader", `["consume"]`)
	const many = 530 // more than one step of a walk
	var group errgroup.Group
	group.SetLimit(64)
	api := client.NewWith(root.url, client.Credentials{Method: auth.Token, Secret: func() (string, error) { return root.token, nil }})
	for i := range many {
		group.Go(func() error {
			return api.CreateTopic(t.Context(), names.Topic(fmt.Sprintf("persistent://acme/many/t%03d", i)), 0)
		})
	}
	require.NoError(t, group.Wait())

	shop := []string{"non-persistent://acme/shop/ticks", "acme/shop/Orders", "acme/shop/split"}
	for _, c := range []struct {
		role, path string
		total      int
		want       []string
	}{
		{"root", "/topics?namespace=acme/shop", 3, shop},
		{"root", "/topics?q=ORDER+acme", 1, shop[1:2]},
		{"root", "/topics?q=persistent://acme/shop/split-partition-1", 1, shop[2:]},
		{"boss", "/topics?skip=511&count=2", many + 3, []string{"acme/many/t511", "acme/many/t512"}},
		{"boss", "/topics?skip=9223372036854775807", many + 3, nil},
		{"reader", "/topics", 3, shop},
		{"reader", "/topics/persistent/acme/shop/split/partitions?skip=2", 3, []string{"acme/shop/split-partition-2"}},
		{"writer", "/topics", 1, shop[1:2]},
		{"writer", "/namespaces", 1, []string{"acme/shop"}},
		{"boss", "/namespaces?q=man", 1, []string{"acme/many"}},
		{"stranger", "/topics?namespace=acme/shop", 0, nil},
		{"stranger", "/namespaces", 0, nil},
	} {
		total, found := as(c.role).search(t, c.path)
		require.Equal(t, c.want, found, c)
		require.Equal(t, c.total, total, c)
	}
	require.Equal(t, []any{map[string]any{"name": "acme/shop", "topics": 1.0, "settings": nil}}, view[map[string]any](t, as("writer"), "/namespaces")["rows"])
	as("writer").refused(t, http.StatusForbidden, "/topics/figures?topic=acme/shop/split")
	as("writer").refused(t, http.StatusForbidden, "/topics/persistent/acme/shop/Orders/browse")
	for _, query := range []string{"count=0", "count=201", "skip=-1", "search=x", "q=" + strings.Repeat("a+", 17)} {
		root.refused(t, http.StatusBadRequest, "/topics?"+query)
	}

	loaded := func() int {
		return view[client.TopicFigures](t, as("reader"), "/topics/figures?topic=acme/shop/split").Topics["persistent://acme/shop/split"].Loaded
	}
	require.Equal(t, 3, loaded())
	root.change(t, "PUT", "/persistent/acme/shop/split/unload", "")
	root.search(t, "/topics?q=split")
	require.Equal(t, []int{0, 0}, []int{loaded(), loaded()}, "looking loads nothing")
}

func testBrowsePaging(t *testing.T, root viewer, c pulsar.Client) {
	const path = "/topics/persistent/public/default/paged/browse?"
	producer := must(c.CreateProducer(pulsar.ProducerOptions{Topic: "paged", BatchingMaxPublishDelay: time.Hour, CompressionType: pulsar.ZSTD}))
	require.Empty(t, view[browsed](t, root, path+"before=latest").Messages)
	var all []string
	for _, size := range []int{1, 7, 2, 1, 1, 9, 3} {
		for range size {
			all = append(all, strconv.Itoa(len(all)))
			producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: []byte(all[len(all)-1]), Key: "k", Properties: map[string]string{"a": "b"}}, nil)
		}
		require.NoError(t, producer.FlushWithCtx(t.Context()))
	}
	for _, count := range []int{1, 2, 5, 8, 200} {
		var forwards, backwards []string
		for from := "oldest"; from != "7"; {
			page := view[browsed](t, root, fmt.Sprintf("%scount=%d&from=%s", path, count, from))
			require.Len(t, page.Messages, min(count, len(all)-len(forwards)))
			forwards, from = append(forwards, page.values()...), page.Next
		}
		for before := "latest"; before != "0"; {
			page := view[browsed](t, root, fmt.Sprintf("%scount=%d&before=%s", path, count, before))
			require.Len(t, page.Messages, min(count, len(all)-len(backwards)))
			backwards, before = slices.Concat(page.values(), backwards), page.First
		}
		require.Equal(t, all, forwards)
		require.Equal(t, all, backwards)
	}
	for query, want := range map[string][]string{
		"from=1:5&before=2:1": all[6:9], "from=5:8&before=latest": all[20:], "from=7&before=latest": nil, "from=3&before=2": nil,
		"from=18446744073709551615": nil, "from=2001-01-01T00:00:00Z": all, "from=2999-01-01T00:00:00Z": nil,
	} {
		require.Equal(t, want, view[browsed](t, root, path+query).values(), query)
	}
	m := view[browsed](t, root, path+"from=1:2").Messages[0]
	require.Equal(t, []any{"1:2", "east", "ZSTD", "k", [][2]string{{"a", "b"}}}, []any{m.Place, m.Origin, m.Compression, m.Key.Text, m.Properties})
	for _, query := range []string{"from=-1", "from=1:x", "before=noon", "count=201", "offset=1"} {
		root.refused(t, http.StatusBadRequest, path+query)
	}
	root.refused(t, http.StatusNotFound, "/topics/persistent/public/default/absent/browse")
	_, subscriptions := root.call("GET", "/admin/v2/persistent/public/default/paged/subscriptions", "")
	require.Equal(t, "[]", string(subscriptions))
	require.Equal(t, map[string]uint64{"east": 7}, view[client.Holdings](t, root, "/topics/persistent/public/default/paged/holdings").Origins)
}

func testBrowseBounds(t *testing.T, root viewer, c pulsar.Client) {
	producer := must(c.CreateProducer(pulsar.ProducerOptions{Topic: "large", DisableBatching: true, CompressionType: pulsar.LZ4}))
	const sent = 40
	for range sent {
		producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: bytes.Repeat([]byte("€"), 30_000)}, nil)
	}
	require.NoError(t, producer.FlushWithCtx(t.Context()))
	page := view[browsed](t, root, "/topics/persistent/public/default/large/browse?before=latest")
	require.Len(t, page.Messages, 32, "2 MiB of text, with the names of producers")
	require.Equal(t, strconv.Itoa(sent-32), page.First)
	require.Equal(t, &show.Shown{Format: "text", Text: strings.Repeat("€", 64<<10/3), Cut: true}, page.Messages[0].Value)
}

func testBrowseSchemas(t *testing.T, root viewer, c pulsar.Client) {
	const name = "<a b>?#%"
	for _, more := range []string{"", `, {"name": "note", "type": "string", "default": ""}`} {
		schema := pulsar.NewAvroSchema(`{"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}`+more+`]}`, nil)
		producer := must(c.CreateProducer(pulsar.ProducerOptions{Topic: name, Schema: schema}))
		must(producer.Send(t.Context(), &pulsar.ProducerMessage{Value: map[string]any{"id": int64(1<<53 + 1), "note": "new"}}))
	}
	page := view[browsed](t, root, "/topics/persistent/public/default/"+url.PathEscape(name)+"/browse")
	require.Equal(t, []string{`{"id":9007199254740993}`, `{"id":9007199254740993,"note":"new"}`}, page.values())
	require.Equal(t, "AVRO", page.Messages[0].Schema)
}
