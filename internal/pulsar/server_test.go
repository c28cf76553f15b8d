package pulsar_test

import (
	"cmp"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// outsider is a broker that owns no topic. It answers lookups with a fixed URL,
// its own by default, and fails every Open.
type outsider struct {
	url  string
	open func(context.Context) error
}

func (o *outsider) Lookup(context.Context, names.Topic, shadow.Client) (topic.Location, error) {
	return topic.Location{ServiceURL: o.url}, nil
}

func (o *outsider) Open(ctx context.Context, _ names.Topic, _ bool) (shadow.Topic, error) {
	return nil, o.open(ctx)
}

func (o *outsider) Reach(ctx context.Context, name names.Topic, create bool) (shadow.Topic, error) {
	return o.Open(ctx, name, create)
}

func listen(t *testing.T) (net.Listener, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener, "pulsar://" + listener.Addr().String()
}

func TestServer(t *testing.T) {
	r := newRig(t)
	cat, err := catalog.Open(bounded(t), metatest.New(t), "test")
	require.NoError(t, err)
	serve := func(t *testing.T, broker *outsider, options pulsar.Options) string {
		listener, url := listen(t)
		broker.url = cmp.Or(broker.url, url)
		options.Broker, options.Catalog = broker, cat
		server, served := pulsar.NewServer(options), make(chan error, 1)
		go func() { served <- server.Serve(listener) }()
		t.Cleanup(func() {
			require.NoError(t, server.Close())
			require.NoError(t, <-served)
		})
		return url
	}

	t.Run("resent messages are stored once", func(t *testing.T) {
		relayURL, cuts := flakyRelay(t, r.ServiceURL())
		flaky := newClient(t, serve(t, &outsider{url: relayURL}, pulsar.Options{}))
		want := texts(0, 20_000)
		publish(t, newProducer(t, flaky, client.ProducerOptions{Topic: "flaky", DisableBatching: true}), want)
		require.GreaterOrEqual(t, cuts.Load(), int32(3))
		require.Equal(t, want, contents(t, r.client, "flaky"))
	})

	t.Run("slow requests block nothing and are bounded", func(t *testing.T) {
		c := connect(t, serve(t, &outsider{open: func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}}, pulsar.Options{}))
		c.command(producerCommand("slow", &pb.Producer{}))
		c.command(producerCommand("slow", &pb.Producer{}))
		c.expectError(pb.Code_ServiceNotReady, "still under way")
		c.command(lookupCommand("slow"))
		c.expect(pb.Command_LOOKUP_RESPONSE)
		c.command(closeProducer)
		c.expect(pb.Command_SUCCESS)

		for id := range uint64(520) {
			command := producerCommand("slow", bulkyProducer(64<<10))
			command.Producer.ProducerId = &id
			c.command(command)
		}
		c.expectError(pb.Code_TooManyRequests, "unanswered")
	})

	t.Run("a crowd of slow requests overlaps, up to a bound", func(t *testing.T) {
		const bound = 16 + 16384
		var waiting atomic.Int32
		c := connect(t, serve(t, &outsider{open: func(ctx context.Context) error {
			waiting.Add(1)
			<-ctx.Done()
			return ctx.Err()
		}}, pulsar.Options{}))
		for id := range uint64(bound + 100) {
			command := producerCommand("slow", &pb.Producer{})
			command.Producer.ProducerId = &id
			c.command(command)
		}
		c.command(closeProducer)
		c.expect(pb.Command_SUCCESS)
		require.Eventually(t, func() bool { return waiting.Load() >= bound }, time.Minute, time.Millisecond)
		require.EqualValues(t, bound, waiting.Load())
	})

	t.Run("a full disk reaches the application", func(t *testing.T) {
		url := serve(t, &outsider{open: func(context.Context) error { return topic.ErrFull }}, pulsar.Options{})
		_, err := newClient(t, url).CreateProducer(client.ProducerOptions{Topic: "full"})
		require.ErrorContains(t, err, "ProducerBlockedQuotaExceededException: "+topic.ErrFull.Error())
	})

	t.Run("a silent client is pinged once and closed", func(t *testing.T) {
		var log logBuffer
		c := connect(t, serve(t, &outsider{}, pulsar.Options{KeepAlive: 250 * time.Millisecond, Logger: log.logger()}))
		c.frame(pb.Command_PING)
		_, err := c.next()
		require.ErrorIs(t, err, io.EOF)
		log.await(t, "the client was silent for 500ms")
	})
}

// flakyRelay forwards connections to a broker. It cuts each of the first three
// after 100 kB of answers, while receipts are on their way.
//
// The client's writes never fail, so it learns of a cut only after reading all
// receipts. The Go client can panic if it reconnects while it is still reading:
// two connections then finish the same pending send.
func flakyRelay(t *testing.T, target string) (url string, cuts *atomic.Int32) {
	listener, url := listen(t)
	cuts = new(atomic.Int32)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", strings.TrimPrefix(target, "pulsar://"))
			if err != nil {
				t.Error(err)
				return
			}
			running.Go(func() {
				defer near.Close()
				_, _ = io.Copy(far, near)
				_ = far.Close()
				_, _ = io.Copy(io.Discard, near)
			})
			running.Go(func() {
				defer func() {
					_ = near.(*net.TCPConn).CloseWrite()
					_ = far.Close()
				}()
				if cuts.Load() >= 3 {
					_, _ = io.Copy(near, far)
				} else if _, err := io.CopyN(near, far, 100_000); err == nil {
					cuts.Add(1)
				}
			})
		}
	})
	return url, cuts
}
