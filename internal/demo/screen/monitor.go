package screen

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

const (
	pollInterval  = 500 * time.Millisecond
	pollTimeout   = 2 * time.Second
	historyLength = 60
)

// snapshot is everything that a view shows.
type snapshot struct {
	stretched, hub bool
	dataDir        string
	consoleURL     string
	age            time.Duration
	nodes          []nodeState
	pairs          []pairState
	route          pairState // the pair that the traffic crosses; zero if none
	// from and to are the regions of the traffic's producer and consumer.
	from, to string
	cluster  clusterState
	traffic  *traffic.Report
	totals   *traffic.HubReport
	sun      []traffic.SunSite
	flowing  bool            // messages arrived in the last poll interval
	history  []time.Duration // the traffic's worst latency or lag in each poll interval
}

type nodeState struct {
	name, region, serviceURL, adminURL, logFile string
	state                                       demo.State
	isolated                                    bool // its region is cut off from all others
	starved                                     bool
}

// pairState is two regions; a comes first in the demo's order.
type pairState struct{ a, b side }

// side is one region's end of a pair.
type side struct {
	region         string
	state          demo.State
	path           wan.PathState // towards the other
	bytesPerSecond float64
	link           *link.Status // nil if unknown
}

func (p pairState) cut() bool { return p.a.path.Cut || p.b.path.Cut }

func (p pairState) roundTrip() time.Duration { return p.a.path.Delay + p.b.path.Delay }

// monitor polls in the background whatever is slow to ask for or needs a history.
type monitor struct {
	Screen
	started time.Time
	stop    func()

	mu      sync.Mutex
	links   map[string][]link.Status // by region
	cluster clusterState
	meters  map[[2]string]meter
	history []time.Duration
	arrived uint64
	flowing bool
}

// meter turns a growing count of bytes into a smoothed rate.
type meter struct {
	at        time.Time
	bytes     uint64
	perSecond float64
}

func (m meter) next(bytes uint64) meter {
	next := meter{at: time.Now(), bytes: bytes}
	if !m.at.IsZero() {
		next.perSecond = (m.perSecond + float64(bytes-m.bytes)/next.at.Sub(m.at).Seconds()) / 2
	}
	return next
}

func watch(ctx context.Context, s Screen) *monitor {
	ctx, cancel := context.WithCancel(ctx)
	var polling sync.WaitGroup
	m := &monitor{
		Screen:  s,
		started: time.Now(),
		stop:    func() { cancel(); polling.Wait() },
		links:   map[string][]link.Status{},
		meters:  map[[2]string]meter{},
	}
	poll := func(step func()) {
		polling.Go(func() { _ = every(ctx, pollInterval, func() error { step(); return nil }) })
	}
	poll(m.sample)
	if m.stretched() {
		poll(func() { m.askOwner(ctx) })
		poll(func() { m.askLeader(ctx) })
		return m
	}
	for _, region := range s.Demo.Regions() {
		nodes, admins := s.Demo.NodesIn(region), map[*demo.Node]*client.Client{}
		for _, n := range nodes {
			admins[n] = client.New(n.AdminURL)
		}
		poll(func() {
			ctx, cancel := context.WithTimeout(ctx, pollTimeout)
			defer cancel()
			up := max(0, slices.IndexFunc(nodes, func(n *demo.Node) bool { return n.State() == demo.Running }))
			links, _ := admins[nodes[up]].Links(ctx) // Without an answer the links show as unknown.
			m.mu.Lock()
			defer m.mu.Unlock()
			m.links[region] = links
		})
	}
	return m
}

func (m *monitor) sample() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, from := range m.Demo.Regions() {
		for _, to := range m.Demo.Regions() {
			key := [2]string{from, to}
			m.meters[key] = m.meters[key].next(m.Demo.Network().Path(from, to).Bytes)
		}
	}
	if m.Traffic == nil {
		return
	}
	report := m.Traffic.Report()
	fresh := int(min(report.Arrived-m.arrived, uint64(len(report.Latest))))
	worst := report.Lag
	for _, arrival := range report.Latest[len(report.Latest)-fresh:] {
		worst = max(worst, arrival.Latency)
	}
	m.arrived, m.flowing = report.Arrived, fresh > 0
	m.history = append(m.history[max(0, len(m.history)+1-historyLength):], worst)
}

func (m *monitor) snapshot() snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := snapshot{
		stretched:  m.stretched(),
		cluster:    m.cluster,
		dataDir:    m.Demo.DataDir(),
		consoleURL: m.ConsoleURL,
		age:        time.Since(m.started),
		flowing:    m.flowing,
		history:    slices.Clone(m.history),
	}
	for _, n := range m.Demo.Nodes() {
		s.nodes = append(s.nodes, nodeState{n.Name, n.Region, n.ServiceURL, n.AdminURL, n.LogFile, n.State(), m.isolated(n.Region), n.Starved()})
	}
	regions := m.Demo.Regions()
	_, s.hub = m.Demo.Mode().(demo.Hub)
	for i, a := range regions {
		if s.hub && i > 0 {
			break
		}
		for _, b := range regions[i+1:] {
			s.pairs = append(s.pairs, pairState{m.side(a, b), m.side(b, a)})
		}
	}
	s.from, s.to = regions[0], regions[len(regions)-1]
	if len(regions) > 1 {
		s.route = s.pairs[len(regions)-2]
	}
	if m.Traffic != nil {
		s.traffic = new(m.Traffic.Report())
	}
	if m.Sun != nil {
		s.sun = m.Sun.Report()
	}
	if m.Hub != nil {
		s.totals = new(m.Hub.Report())
	}
	return s
}

func (m *monitor) side(region, other string) side {
	s := side{
		region:         region,
		state:          m.regionState(region),
		path:           m.Demo.Network().Path(region, other),
		bytesPerSecond: m.meters[[2]string{region, other}].perSecond,
	}
	links := m.links[region]
	if at := slices.IndexFunc(links, func(l link.Status) bool { return l.Cluster == other }); at >= 0 && s.state == demo.Running {
		s.link = &links[at]
	}
	return s
}
