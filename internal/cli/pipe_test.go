package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func mustProduce(t *testing.T, at, topic, input string) {
	t.Helper()
	invoke(t, strings.NewReader(input), "produce", topic, at).exits(t, exitDone)
}

func numberedLines(from, to int) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}

func TestProduceThenConsumeIsTheInput(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	mustRun(t, "topic", "create", "partitioned", "--partitions", "4", at)
	for topic, input := range map[string]string{
		"odd":         "\ufeffa\r\n\n\n\x00\xff \t\r\r\n\n",
		"one-empty":   "\n",
		"unfinished":  "a\nb",
		"longest":     "a\n" + strings.Repeat("x", maxLine) + "\nb\n",
		"partitioned": numberedLines(0, 10_000),
	} {
		mustProduce(t, at, topic, input)
		want := strings.TrimSuffix(input, "\n") + "\n"
		count := strconv.Itoa(strings.Count(want, "\n"))
		require.True(t, want == mustRun(t, "consume", topic, "--count", count, at), topic)
		require.True(t, want == mustRun(t, "consume", topic, "--count", count, "--subscription", "s", at), topic)
	}
	require.EqualValues(t, 0, mustDecode[map[string]any](t, "produce", "nothing", at)["messages"])

	invoke(t, strings.NewReader(utf16("é\r\n")), "produce", "wide", "--text", at).exits(t, exitDone)
	require.Subset(t, mustDecode[map[string]any](t, "consume", "wide", "-n", "1", "--from", "7d", at),
		map[string]any{"topic": "persistent://public/default/wide", "payload": "w6k=", "text": "é"})
}

func TestProduceRefusals(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	c := invoke(t, strings.NewReader("a\nb\n"+strings.Repeat("x", maxLine+1)+"\nc\n"), "produce", "t", at)
	c.exits(t, exitFailed)
	require.Contains(t, c.stderr.String(), "line 3 is longer")
	require.Contains(t, c.stderr.String(), "the first 2 lines. Nothing after that was sent")
	mustProduce(t, at, "t", "d\n")
	require.Equal(t, "a\nb\nd\n", mustRun(t, "consume", "t", "-n", "3", at))

	mustRefuse(t, exitFailed, "public/absent exists", "produce", "public/absent/t", at)
	mustRefuse(t, exitFailed, "absent.txt", "produce", "t", t.TempDir()+"/absent.txt", at)
	mustRefuse(t, exitFailed, "is a directory", "produce", "t", t.TempDir(), at)
}

func TestEachRunContinuesExactly(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	mustProduce(t, at, "t", numberedLines(0, 5000))
	from := 0
	for _, count := range []int{1, 1, 63, 935, 1500, 2499, 1} {
		require.Equal(t, numberedLines(from, from+count), mustRun(t, "consume", "t", "-s", "s", "-n", strconv.Itoa(count), at))
		from += count
	}
	require.Zero(t, mustDecode[subscriptionDescription](t, "subscription", "describe", "t", "s", at).Backlog)
}

type brokenOutput struct{}

func (brokenOutput) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestWhatWasNotWrittenIsNotAcked(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	mustProduce(t, at, "t", "a\nb\n")
	var stderr capture
	require.Equal(t, exitFailed, Run(t.Context(), []string{"consume", "t", "-s", "s", at}, nil, brokenOutput{}, &stderr))
	require.Contains(t, stderr.String(), "no space left")
	require.Equal(t, "a\nb\n", mustRun(t, "consume", "t", "-s", "s", "-n", "2", at))
}

func TestConsumeFrom(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	mustProduce(t, at, "t", "old\n")
	time.Sleep(5 * time.Millisecond)
	between := time.Now().Format(time.RFC3339Nano)
	mustProduce(t, at, "t", "new\n")
	require.Equal(t, "old\n", mustRun(t, "consume", "t", "--from", "1h", "-n", "1", at))
	require.Equal(t, "new\n", mustRun(t, "consume", "t", "--from", between, "-n", "1", at))
	require.Equal(t, "new\n", mustRun(t, "consume", "t", "--from", between, "-n", "1", "-s", "s", at))

	reader := run(t, "consume", "t", "--from", "latest", "-n", "1", at)
	resumed := run(t, "consume", "t", "--from", "earliest", "-n", "1", "-s", "s", at)
	resumed.stderr.await(t, "continues where it left off")
	for !slices.ContainsFunc(mustDecode[topicDescription](t, "topic", "describe", "t", at).Subscriptions,
		func(s subscriptionDescription) bool { return !s.Durable }) {
		require.NoError(t, sleep(t.Context(), 10*time.Millisecond))
	}
	mustProduce(t, at, "t", "newest\n")
	require.Equal(t, "newest\n", reader.exits(t, exitDone))
	require.Equal(t, "newest\n", resumed.exits(t, exitDone))
}

func TestConsumeWaitsForTopicsAndPartitions(t *testing.T) {
	t.Parallel()
	url := nodetest.Start(t).AdminURL()
	at := "--url=" + url
	c := run(t, "consume", "t", "--from", "latest", "-s", "s", "-n", "4", at)
	reader := run(t, "consume", "t", "--from", "latest", "-n", "3", at)
	c.stderr.await(t, "Waiting for the topic")
	reader.stderr.await(t, "Waiting for the topic")
	require.Empty(t, mustRun(t, "topic", "list", at))
	mustRun(t, "topic", "create", "t", "--partitions", "1", at)
	mustProduce(t, at, "t", "a\n")
	c.stdout.await(t, "a\n")

	grown, err := http.Post(url+"/admin/v2/persistent/public/default/t/partitions", "application/json", strings.NewReader("2"))
	require.NoError(t, err)
	require.NoError(t, grown.Body.Close())
	mustProduce(t, at, "t-partition-1", "b\n")
	c.stdout.await(t, "b\n")
	reader.stdout.await(t, "b\n")

	mustRun(t, "topic", "delete", "t", "--force", at)
	mustProduce(t, at, "t", "c\n")
	c.stdout.await(t, "c\n")
	require.Equal(t, "a\nb\nc\n", reader.exits(t, exitDone))
	c.interrupt()
	require.Equal(t, "a\nb\nc\n", c.exits(t, exitFailed))
	require.Contains(t, c.stderr.String(), "interrupted after 3 of 4")
}

func TestGivingUpOnABrokerThatStaysAway(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t)
	at := "--url=" + n.AdminURL()
	input, feed := io.Pipe()
	defer feed.Close()
	producer := invoke(t, input, "produce", "t", "--timeout", "3s", at)
	consumer := run(t, "consume", "t", "--timeout", "3s", at)
	fmt.Fprintln(feed, "a")
	consumer.stdout.await(t, "a\n")
	require.NoError(t, n.Close())
	fmt.Fprintln(feed, "b")

	for _, c := range []*invocation{producer, consumer} {
		c.exits(t, exitFailed)
		require.Contains(t, c.stderr.String(), "gave up after 3s")
	}
	require.Contains(t, producer.stderr.String(), "Acknowledged: the first 1 line. Of the next 1 line")
}

func TestLargeAndSmallMessagesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	at := startNode(t)
	lines := strings.Repeat(strings.Repeat("x", largePayload+1)+"\n"+strings.Repeat("small\n", 9), 50)
	invoke(t, strings.NewReader(lines), "produce", "mixed", at).exits(t, exitDone)
	require.True(t, lines == mustRun(t, "consume", "mixed", "--count=500", at))
	require.True(t, lines == mustRun(t, "consume", "mixed", "--count=500", "--subscription=s", at))
}
