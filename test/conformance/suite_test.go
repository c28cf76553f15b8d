//go:build conformance && linux

package conformance

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	clientModule = "github.com/apache/pulsar-client-go"
	clientDir    = "pulsar"
	adminDir     = "pulsaradmin/pkg/admin"
)

// classSizes makes a new version of the client stop the run until its tests have
// been sorted: some need Docker or dial other hosts.
var classSizes = map[string]int{"core": 198, "schema": 23, "txn": 9, "auth-tls": 31, "admin": 59}

// classes sorts the tests that need a server. The first rule that matches wins. A
// file without a rule has only unit tests, or needs several brokers in Docker.
var classes = []struct{ dir, files, names, class string }{
	{clientDir, "client_impl", "TLS|HTTPS|Auth", "auth-tls"},
	{clientDir, "producer", "FailedSchema|MultipleSchema|SchemaNotFound", "schema"},
	{clientDir, "reader", "WithSchema", "schema"},
	{clientDir, "schema", "", "schema"},
	{clientDir, "transaction", "", "txn"},
	{clientDir, "client_impl client_impl_with_slog consumer consumer_multitopic consumer_regex consumer_zero_queue message_chunking producer reader table_view", "", "core"},
	{adminDir, "schema", "", "schema"},
	{adminDir, "brokers namespace subscription topic", "", "admin"},
}

// leftOut gives, by reason, the tests in those files that are never run.
var leftOut = map[string]string{
	"needs no server": `
		TestClient TestClientInvalidScheme TestHTTPOAuth2AuthFailed TestConfigureConnectionMaxIdleTime
		TestMultipleCloseClient TestDefaultConnectionTimeout TestDefaultKeepAliveInterval
		TestConsumerWithInvalidConf TestConsumerWithInvalidPriorityLevel TestIsNonRetriableSubscribeError
		TestInternalTopicSubscribeToPartitionsDoesNotBlockExistingPartitionLookup
		TestInternalTopicSubscribeToPartitionsPublishesConsumersBeforeDispatchingMessages
		TestFilterTopics TestTopicsDiff TestRetryEnableZeroQueueConsumer TestInvalidChunkingConfig
		TestInvalidURL TestProducerNoTopic TestMessageSingleRouter TestProducuerCreationFailOnNilKeyReader
		TestReaderConfigErrors TestTxn_NoTransactionCoordinator TestTxn_txnStateErrorMessage
		TestParseTopicSchemaCompatibilityStrategy`,
	"dials another host": `TestConsumerConnectError TestProducerConnectError TestReaderConnectError`,
	"starts Pulsar in Docker": `
		TestConsumerKeepReconnectingAndThenCallClose TestConsumerOnCloseInterceptorOnMaxReconnect
		TestReconnectConsumer TestReconnectedBrokerSendPermits
		TestProducerKeepReconnectingAndThenCallClose TestSendAsyncCouldTimeoutWhileReconnecting`,
	"configures BookKeeper": `TestNamespaces_BookieAffinityGroup TestNamespaces_Persistence TestTopics_Persistence`,
}

// upstreamTest is one top-level test of the client.
type upstreamTest struct{ Dir, Name, Class string }

var testFunction = regexp.MustCompile(`(?m)^func (Test\w*)\(`)

func classOf(dir, file, name string) string {
	for _, names := range leftOut {
		if slices.Contains(strings.Fields(names), name) {
			return ""
		}
	}
	for _, rule := range classes {
		if rule.dir == dir && slices.Contains(strings.Fields(rule.files), file) && regexp.MustCompile(rule.names).MatchString(name) {
			return rule.class
		}
	}
	return ""
}

// selectTests reads the names of the tests from the client's source.
func selectTests(t *testing.T, source string) []upstreamTest {
	var tests []upstreamTest
	sizes := map[string]int{}
	for _, dir := range []string{clientDir, adminDir} {
		files, err := filepath.Glob(filepath.Join(source, dir, "*_test.go"))
		require.NoError(t, err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			for _, match := range testFunction.FindAllStringSubmatch(string(text), -1) {
				if class := classOf(dir, strings.TrimSuffix(filepath.Base(file), "_test.go"), match[1]); class != "" {
					tests = append(tests, upstreamTest{dir, match[1], class})
					sizes[class]++
				}
			}
		}
	}
	require.Equal(t, classSizes, sizes)
	return tests
}

// suite is the client's tests, ready to run.
type suite struct {
	// Source is a writable copy of the module: the tests find keys by relative
	// path, and some write a file.
	Source string
	// Programs is the directory of the compiled tests.
	Programs string
}

func (s suite) program(dir string) string { return filepath.Join(s.Programs, path.Base(dir)+".test") }

// fixture is the path of one of the module's certificates, keys or tokens.
func (s suite) fixture(name string) string { return filepath.Join(s.Source, "integration-tests", name) }

func prepareSuite(t *testing.T) suite {
	module := goTool(t, "list", "-m", "-f", "{{.Dir}}", clientModule)
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	key := sha256.Sum256([]byte(module + runtime.Version()))
	s := suite{Source: t.TempDir(), Programs: filepath.Join(cache, "longhaul", "conformance", fmt.Sprintf("%x", key[:6]))}
	require.NoError(t, os.CopyFS(s.Source, os.DirFS(module)))
	for _, dir := range []string{clientDir, adminDir} {
		if _, err := os.Stat(s.program(dir)); err != nil {
			partial := fmt.Sprintf("%s.%d", s.program(dir), os.Getpid())
			goTool(t, "test", "-c", "-vet=off", "-ldflags=-w", "-o", partial, path.Join(clientModule, dir))
			require.NoError(t, os.Rename(partial, s.program(dir)))
		}
	}
	return s
}

func goTool(t *testing.T, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	require.NoError(t, err, "go %v", args)
	return strings.TrimSpace(string(output))
}
