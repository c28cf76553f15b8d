package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

const (
	sampleEvery = 10 * time.Second
	mebibyte    = 1 << 20
)

// meter samples what the nodes and the bucket take, whatever faults they are under.
type meter struct {
	began    time.Time
	duration time.Duration
	// profiles is a directory for each node's heap and goroutines, once a minute.
	profiles string
	// moves counts those of topics, as the nodes do. Some die before they are asked.
	moves tally[navigator.Reason]

	mu     sync.Mutex
	series map[string]*series
}

func (m *meter) add(g gauge, of string, process int, value float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.series[g.name+of]
	if s == nil {
		s = &series{gauge: g, of: of, processes: map[int]bool{}}
		m.series[g.name+of] = s
	}
	s.add(time.Since(m.began), m.duration, process, value)
}

// all lists the series, once nothing is sampled any more.
func (m *meter) all() []*series {
	return slices.SortedFunc(maps.Values(m.series), func(a, b *series) int {
		return cmp.Or(slices.Index(gauges, a.gauge)-slices.Index(gauges, b.gauge), strings.Compare(a.of, b.of))
	})
}

func (m *meter) table() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return tabulate(m.all())
}

func (m *meter) followBucket(ctx context.Context, b *bucket) {
	for alarm.Sleep(ctx, sampleEvery) {
		asking, cancel := context.WithTimeout(ctx, sampleEvery)
		objects, err := b.Objects(asking, bucketPrefix)
		if cancel(); err != nil {
			continue
		}
		var bytes int64
		for _, size := range objects {
			bytes += size
		}
		m.add(objectGauge, "bucket", 0, float64(len(objects)))
		m.add(objectKiBGauge, "bucket", 0, float64(bytes>>10))
	}
}

func (m *meter) followNode(ctx context.Context, node *demo.Node) {
	var process int
	var counted map[string]float64
	for alarm.Sleep(ctx, sampleEvery) {
		m.add(diskGauge, node.Name, 0, float64(diskUse(node.DataDir))/mebibyte)
		asked := node.PID()
		values, err := m.scrape(ctx, node)
		if err != nil || node.PID() != asked {
			continue
		} else if asked != process {
			process, counted = asked, nil
		}
		m.add(heapGauge, node.Name, process, values["go_memstats_heap_alloc_bytes"]/mebibyte)
		m.add(residentGauge, node.Name, process, values["process_resident_memory_bytes"]/mebibyte)
		m.add(goroutineGauge, node.Name, process, values["go_goroutines"])
		m.add(fileGauge, node.Name, process, values["process_open_fds"])
		for name, value := range values {
			if _, rest, ok := strings.Cut(name, `reason="`); ok && strings.HasPrefix(name, "longhaul_topic_moves_total{") {
				reason, _, _ := strings.Cut(rest, `"`)
				m.moves.add(navigator.Reason(reason), int(value-counted[name]))
			}
		}
		counted = values
	}
}

// scrape has a node collect its garbage, and returns its metrics.
func (m *meter) scrape(ctx context.Context, node *demo.Node) (map[string]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleEvery)
	defer cancel()
	if err := m.keepProfile(ctx, node, "heap", "gc=1"); err != nil {
		return nil, err
	}
	text, err := fetch(ctx, node.AdminURL+"/metrics")
	values := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			values[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64) // What is no number is missed below.
		}
	}
	for _, name := range []string{"go_memstats_heap_alloc_bytes", "process_resident_memory_bytes", "go_goroutines", "process_open_fds"} {
		if values[name] == 0 {
			return nil, errors.Join(err, fmt.Errorf("%s reports no %s", node.Name, name))
		}
	}
	return values, errors.Join(err, m.keepProfile(ctx, node, "goroutine", "debug=1"))
}

func (m *meter) keepProfile(ctx context.Context, node *demo.Node, kind, query string) error {
	profile, err := fetch(ctx, node.AdminURL+"/debug/pprof/"+kind+"?"+query)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(m.profiles, fmt.Sprintf("%s.%03d.%s", node.Name, int(time.Since(m.began).Minutes()), kind)), profile, 0o600)
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

// diskUse leaves out the filler of a full disk, and files that go while it looks.
func diskUse(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Name() != fillerName {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}
