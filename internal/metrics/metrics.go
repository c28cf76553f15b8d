// Package metrics exports one node's state to Prometheus, under Pulsar's names
// where it has them.
//
// A scrape reads what the other packages keep anyway, and asks no other node or
// disk. Only two histograms are fed as work is done. Every series has the label
// cluster, except those of the Go runtime, the process and etcd.
//
// The number of series is bounded. Namespaces beyond topic.MaxCounted are summed
// under topic.Others; topics and subscriptions appear only if a scrape asks for
// them; and longhaul_metrics_omitted counts what any other cap has left out.
package metrics

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// maxScrapes bounds the pages that are being made at one time. Further ones wait.
const maxScrapes = 2

// Options are the parts of a running node.
type Options struct {
	Cluster, Version string
	// Memory is the node's budget, in bytes.
	Memory    int64
	Clients   *budget.Pool
	Broker    *topic.Broker
	Guard     *auth.Guard
	Meta      *meta.Store
	Nodes     *netmap.Map
	Pilot     *pilot.Pilot
	Proof     *proof.Service
	Scheduler *scheduler.Scheduler
	// Store is nil without that role.
	Store *store.Store
	// Conditions must not wait.
	Conditions health.Source
	Unready    func() string
}

// Metrics is a node's /metrics. It takes timings from the start, and scrapes
// after Attach.
type Metrics struct {
	confirms, syncs prometheus.Histogram
	written         prometheus.Counter
	scrapes         chan struct{}
	options         Options
}

// New returns a node's metrics, which need no closing.
func New() *Metrics {
	seconds := []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .075, .1, .15, .25, .5, 1, 2.5, 10}
	return &Metrics{
		confirms: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "longhaul_write_latency_seconds", Help: "Time from append to confirmation; each topic times one write at a time.", Buckets: seconds,
		}),
		syncs: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "longhaul_store_sync_seconds", Help: "Time that the store takes to write and sync a batch.", Buckets: seconds,
		}),
		written: prometheus.NewCounter(prometheus.CounterOpts{Name: "longhaul_store_written_bytes_total", Help: "Bytes that the store has written and synced."}),
		scrapes: make(chan struct{}, maxScrapes),
	}
}

// Confirmed takes the time that a topic's write took.
func (m *Metrics) Confirmed(took time.Duration) { m.confirms.Observe(took.Seconds()) }

// Synced takes a write of the store.
func (m *Metrics) Synced(bytes int, took time.Duration) {
	m.syncs.Observe(took.Seconds())
	m.written.Add(float64(bytes))
}

// Attach is called once, before the first scrape.
func (m *Metrics) Attach(o Options) { m.options = o }

// ServeHTTP answers a scrape. With the parameter topics it gives only the topics
// whose names start with one of its values, and their subscriptions.
func (m *Metrics) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case m.scrapes <- struct{}{}:
		defer func() { <-m.scrapes }()
	case <-r.Context().Done():
		http.Error(w, "other scrapes took all the time", http.StatusServiceUnavailable)
		return
	}
	o, registry := &m.options, prometheus.NewRegistry()
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"cluster": o.Cluster}, registry)
	p := &page{cluster: o.Cluster, descs: map[string]*prometheus.Desc{}}
	gatherers := prometheus.Gatherers{registry}
	if prefixes, asked := r.URL.Query()["topics"]; asked {
		collectTopics(o, p, prefixes)
	} else {
		for _, part := range []func(*Options, *page){collectNode, collectConditions, collectNamespaces, collectScheduler, collectLinks} {
			part(o, p)
		}
		if labelled.MustRegister(m.confirms); o.Store != nil {
			labelled.MustRegister(m.syncs, m.written)
		}
		gatherers = append(gatherers, libraries{etcd: o.Nodes.View().Self.Has(netmap.Meta)})
	}
	registry.MustRegister(p)
	promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// ofEtcd are the few of etcd's hundreds of series that tell of its health.
var ofEtcd = []string{
	"etcd_server_has_leader", "etcd_server_is_leader", "etcd_server_leader_changes_seen_total", "etcd_server_proposals_pending",
	"etcd_server_proposals_failed_total", "etcd_server_quota_backend_bytes", "etcd_mvcc_db_total_size_in_bytes",
	"etcd_disk_wal_fsync_duration_seconds", "etcd_disk_backend_commit_duration_seconds",
}

// libraries picks from the registry that libraries share.
type libraries struct{ etcd bool }

// Gather implements prometheus.Gatherer.
func (l libraries) Gather() ([]*dto.MetricFamily, error) {
	families, err := prometheus.DefaultGatherer.Gather()
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool {
		name := f.GetName()
		wanted := strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_") || l.etcd && slices.Contains(ofEtcd, name)
		return !wanted
	}), err
}

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

// page is the series of one scrape. It is a prometheus.Collector.
type page struct {
	cluster string
	descs   map[string]*prometheus.Desc
	series  []prometheus.Metric
}

func (*page) Describe(chan<- *prometheus.Desc) {}

func (p *page) Collect(out chan<- prometheus.Metric) {
	for _, s := range p.series {
		out <- s
	}
}

// add takes labels as names and values in turn, with the same names for one metric.
func (p *page) add(name, help string, kind prometheus.ValueType, value float64, labels ...string) {
	names, values := make([]string, 0, 4), make([]string, 0, 4)
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, strings.ToValidUTF8(pair[1], "\uFFFD"))
	}
	if p.descs[name] == nil {
		p.descs[name] = prometheus.NewDesc(name, help, slices.Clone(names), prometheus.Labels{"cluster": p.cluster})
	}
	p.series = append(p.series, prometheus.MustNewConstMetric(p.descs[name], kind, value, values...))
}

func (p *page) gauge(name, help string, value float64, labels ...string) {
	p.add(name, help, gauge, value, labels...)
}

// metric is a series for each T.
type metric[T any] struct {
	name, help string
	kind       prometheus.ValueType
	value      func(*T) float64
}

func collect[T any](p *page, metrics []metric[T], subject *T, labels ...string) {
	for _, m := range metrics {
		p.add(m.name, m.help, m.kind, m.value(subject), labels...)
	}
}

// capped returns the first of some things, and exports how many it has left out.
func capped[T any](p *page, kind string, all []T, limit int) []T {
	p.omitted(kind, len(all)-limit)
	return all[:min(len(all), limit)]
}

func (p *page) omitted(kind string, count int) {
	p.gauge("longhaul_metrics_omitted", "Things that a cap has left out of this scrape.", float64(max(count, 0)), "kind", kind)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// nanUnless keeps what is unknown from showing as 0.
func nanUnless(known bool, value float64) float64 {
	if known {
		return value
	}
	return math.NaN()
}
