//go:build conformance && linux

package conformance

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	binaryFlag  = flag.String("binary", "", "the longhaul `executable` to test (default: build one)")
	serversFlag = flag.Int("servers", 0, "how many deployments run at once (default: 12 standalone, or 8 stretched)")
	limitFlag   = flag.Duration("limit", 3*time.Minute, "how long one of the client's tests may take")
	logsFlag    = flag.String("logs", "", "`directory` that gets the whole output of each failed test")
)

func TestMain(m *testing.M) {
	if os.Getenv(sandboxVariable) == "" {
		m.Run() // The testing package exits with its result.
	} else if err := serveSandbox(); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

// TestStandalone runs every class against one node with TLS and authentication.
func TestStandalone(t *testing.T) { runSuite(t, standalone, 12, slices.Collect(maps.Keys(classSizes))) }

// TestStretched runs the core class in the west of the stretched demo, while the
// east owns every topic.
func TestStretched(t *testing.T) { runSuite(t, stretched, 8, []string{"core"}) }

func runSuite(t *testing.T, m mode, servers int, classes []string) {
	template := job{Mode: m, Suite: prepareSuite(t), Binary: longhaulBinary(t), Limit: *limitFlag}
	if *serversFlag > 0 {
		servers = *serversFlag
	}
	idle := make(chan *sandbox, servers)
	for range servers {
		s := &sandbox{dir: t.TempDir()}
		t.Cleanup(s.close)
		idle <- s
	}
	score := scoreboard{ran: map[string]int{}, passed: map[string]int{}}
	runOne := func(s *sandbox, test upstreamTest, tries int) {
		t.Run(test.Class+"/"+test.Name, func(t *testing.T) {
			j := template
			j.Test = test
			result := s.run(j)
			for ; result.Failure != "" && tries > 1; tries-- {
				t.Log("trying again after:", abridge(result.Output))
				result = s.run(j)
			}
			score.add(test.Class, result)
			judge(t, j, result)
		})
		idle <- s
	}
	var running sync.WaitGroup
	var last []upstreamTest
	for _, test := range selectTests(t, template.Suite.Source) {
		switch {
		case !slices.Contains(classes, test.Class):
		case stopwatch[test.Name] != "":
			last = append(last, test)
		default:
			s := <-idle
			running.Go(func() { runOne(s, test, 1) })
		}
	}
	running.Wait()
	for len(idle) > 1 {
		(<-idle).close()
	}
	for _, test := range last {
		runOne(<-idle, test, stopwatchTries)
	}
	for _, class := range slices.Sorted(maps.Keys(score.ran)) {
		t.Logf("%s: %d of %d passed", class, score.passed[class], score.ran[class])
	}
	if m == stretched {
		t.Logf("%d topics of %d tests were seen owned in %s", score.remoteTopics, score.remoteTests, ownerRegion)
		if ran := score.ran["core"]; ran == classSizes["core"] {
			require.Greater(t, score.remoteTests, ran*9/10, "tests whose topics were seen in another region")
		}
	}
}

func longhaulBinary(t *testing.T) string {
	if *binaryFlag != "" {
		binary, err := filepath.Abs(*binaryFlag)
		require.NoError(t, err)
		return binary
	}
	binary := filepath.Join(t.TempDir(), "longhaul")
	goTool(t, "build", "-buildvcs=false", "-o", binary, "github.com/longhaul-mq/longhaul/cmd/longhaul")
	return binary
}

func judge(t *testing.T, j job, result outcome) {
	if result.Failure == "" {
		return
	}
	if *logsFlag != "" {
		require.NoError(t, os.MkdirAll(*logsFlag, 0o700))
		file := filepath.Join(*logsFlag, fmt.Sprintf("%s-%s-%s.log", j.Mode, j.Test.Class, j.Test.Name))
		require.NoError(t, os.WriteFile(file, []byte(result.Failure+"\n"+result.Output+"\nserver:\n"+result.ServerLog), 0o600))
	}
	if reason, ok := exceptions[fmt.Sprintf("%s/%s/%s", j.Mode, j.Test.Class, j.Test.Name)]; ok {
		t.Skip("a listed exception: ", reason)
	}
	t.Errorf("%s\n%s\nserver:\n%s", result.Failure, abridge(result.Output), tail(result.ServerLog, 2<<10))
}

type scoreboard struct {
	mu                        sync.Mutex
	ran, passed               map[string]int
	remoteTopics, remoteTests int
}

func (s *scoreboard) add(class string, result outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ran[class]++
	if result.Failure == "" {
		s.passed[class]++
	}
	s.remoteTopics += result.RemoteTopics
	s.remoteTests += min(result.RemoteTopics, 1)
}
