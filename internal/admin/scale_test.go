package admin_test

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

var consoleTopics = flag.Int("topics", 100_000, "how many topics BenchmarkConsole makes")

// BenchmarkConsole times each request of the console's pages, on a node whose topics are all
// loaded and have a subscription. Run it with -benchtime 20x.
func BenchmarkConsole(b *testing.B) {
	const workers = 512
	n, ctx := nodetest.Start(b), b.Context()
	api := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers}}
	defer api.CloseIdleConnections()
	name := func(i int) names.Topic { return names.Topic(fmt.Sprintf("persistent://public/default/Sensor-%06d", i)) }

	began := time.Now()
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range *consoleTopics {
		group.Go(func() error {
			response := must(api.Do(must(http.NewRequest(http.MethodPut, n.AdminURL()+"/admin/v2/persistent/"+name(i).Path()+"/subscription/s", nil))))
			if response.StatusCode != http.StatusNoContent {
				return fmt.Errorf("%s: %s", name(i), must(io.ReadAll(response.Body)))
			}
			return response.Body.Close()
		})
	}
	require.NoError(b, group.Wait())
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: n.ServiceURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer c.Close()
	producer := must(c.CreateProducer(pulsar.ProducerOptions{Topic: string(name(0)), CompressionType: pulsar.ZSTD}))
	for i := range 100_000 {
		producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: fmt.Appendf(nil, `{"reading": %d, "note": "%01000d"}`, i, i)}, nil)
	}
	require.NoError(b, producer.FlushWithCtx(ctx))
	fmt.Printf("made %d topics in %v\n", *consoleTopics, time.Since(began).Round(time.Second))

	onPage := url.Values{}
	for i := range 25 {
		onPage.Add("topic", string(name(i)))
	}
	const own, topic = "/longhaul/v1", "/persistent/public/default/Sensor-000000"
	for _, call := range [][2]string{
		{"session", own + "/session"},
		{"status", own + "/status"},
		{"overview", own + "/overview"},
		{"nodes", own + "/nodes"},
		{"regions", own + "/regions"},
		{"map", own + "/map"},
		{"plan", own + "/map/plan"},
		{"moves", own + "/map/moves"},
		{"pins", own + "/map/pins"},
		{"namespaces", own + "/namespaces?count=25"},
		{"namespace", own + "/namespaces/public/default"},
		{"topics", own + "/topics?count=25"},
		{"topics-last", own + fmt.Sprint("/topics?count=25&skip=", *consoleTopics-25)},
		{"topics-search", own + "/topics?count=25&q=sensor+999"},
		{"figures", own + "/topics/figures?" + onPage.Encode()},
		{"topic", own + "/topics" + topic},
		{"stats", "/admin/v2" + topic + "/stats?subscriptionBacklogSize=false"},
		{"where", own + "/topics" + topic + "/where"},
		{"holdings", own + "/topics" + topic + "/holdings"},
		{"explain", own + "/map/topics" + topic + "/explain"},
		{"browse-latest", own + "/topics" + topic + "/browse?count=25&before=latest"},
		{"browse-oldest", own + "/topics" + topic + "/browse?count=25"},
		{"browse-time", own + "/topics" + topic + "/browse?count=25&from=" + began.UTC().Format(time.RFC3339)},
	} {
		b.Run(call[0], func(b *testing.B) {
			var slowest time.Duration
			for b.Loop() {
				asked := time.Now()
				response := must(http.Get(n.AdminURL() + call[1]))
				body := must(io.ReadAll(response.Body))
				require.NoError(b, response.Body.Close())
				require.Equal(b, http.StatusOK, response.StatusCode, "%s", body)
				slowest = max(slowest, time.Since(asked))
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}
