package metrics

import (
	"slices"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/store"
)

// maxSubjects bounds the conditions that are exported with their subject.
const maxSubjects = 200

var needMetrics = []metric[navigator.Need]{
	{"longhaul_region_brokers_needed", "Brokers that the region needs for the topics that belong there; the same on every node.", gauge,
		func(n *navigator.Need) float64 { return float64(n.Need) }},
	{"longhaul_region_brokers", "Brokers in the region that take topics; the same on every node.", gauge, func(n *navigator.Need) float64 { return float64(n.Have) }},
}

var pilotMetrics = []metric[pilot.Pilot]{
	{"longhaul_scheduler_paused", "1 if planned moves are stopped.", gauge, func(p *pilot.Pilot) float64 { return oneIf(p.Paused()) }},
}

var moveMetrics = []metric[uint64]{
	{"longhaul_topic_moves_total", "Topics that this node has handed over or taken over.", counter, func(count *uint64) float64 { return float64(*count) }},
}

var loadMetrics = []metric[netmap.Node]{
	{"longhaul_cpu_ratio", "Share of its cores that the node uses.", gauge, func(n *netmap.Node) float64 { return n.CPU }},
	{"longhaul_network_ratio", "Share of its bandwidth that the node uses.", gauge, func(n *netmap.Node) float64 { return n.Network }},
	{"longhaul_draining", "1 if the node is being drained.", gauge, func(n *netmap.Node) float64 { return oneIf(n.Draining) }},
	{"longhaul_shadows", "Topics that this broker serves for an owner in another region.", gauge, func(n *netmap.Node) float64 { return float64(n.Shadows.Count) }},
	{"longhaul_shadow_lag_entries", "Entries that those shadows have yet to get.", gauge, func(n *netmap.Node) float64 { return float64(n.Shadows.Lag) }},
}

var storeMetrics = []metric[store.Usage]{
	{"longhaul_store_used_bytes", "Size of the store's data and index.", gauge, func(u *store.Usage) float64 { return float64(u.Used) }},
	{"longhaul_store_free_bytes", "How much more the store would take.", gauge, func(u *store.Usage) float64 { return float64(u.Free) }},
}

var pathMetrics = []metric[netmap.Path]{
	{"longhaul_path_round_trip_seconds", "Round trip between two regions; NaN if unknown.", gauge,
		func(p *netmap.Path) float64 { return nanUnless(p.RoundTrip > 0, p.RoundTrip.Seconds()) }},
	{"longhaul_path_loss_ratio", "Share of packets that are sent again; NaN if unknown.", gauge, func(p *netmap.Path) float64 { return nanUnless(p.LossKnown, p.Loss) }},
	{"longhaul_path_bandwidth_bytes_per_second", "What the path carries at most; NaN while no limit has shown.", gauge,
		func(p *netmap.Path) float64 { return nanUnless(p.Bandwidth > 0, p.Bandwidth) }},
	{"longhaul_path_flow_bytes_per_second", "What the whole cluster sends this way.", gauge, func(p *netmap.Path) float64 { return p.Flow }},
	{"longhaul_path_cut", "1 if no node at one end hears any at the other.", gauge, func(p *netmap.Path) float64 { return oneIf(p.Cut) }},
}

func collectNode(o *Options, p *page) {
	view := o.Nodes.View()
	self := view.Self
	p.gauge("longhaul_node_info", "1, with the node's name, place and version.", 1, "node", self.Name, "region", self.Region, "zone", self.Zone, "version", o.Version)
	p.gauge("longhaul_ready", "1 if the readiness probe succeeds.", oneIf(o.Unready() == ""))
	collect(p, loadMetrics, self)
	open, limit := o.Guard.Connections()
	p.gauge("pulsar_active_connections", "Clients' lasting connections.", float64(open))
	p.gauge("longhaul_connections_limit", "The most connections that the node takes.", float64(limit))
	p.gauge("longhaul_meta_available", "1 if a majority of etcd answers this node and takes writes.", oneIf(o.Meta.Available()))
	p.gauge("longhaul_meta_revision", "The latest revision of etcd that this node has seen.", float64(o.Meta.Revision()))
	if o.Store != nil {
		collect(p, storeMetrics, new(o.Store.Usage()))
	}
	for _, region := range netmap.Regions(view.Nodes) {
		nodes := view.Where(func(n *netmap.Node) bool { return n.Region == region })
		p.gauge("longhaul_region_nodes", "Members in the region.", float64(len(nodes)), "region", region)
		nodes = slices.DeleteFunc(nodes, func(n *netmap.Node) bool { return n.Presence != netmap.Absent })
		p.gauge("longhaul_region_nodes_down", "Members in the region that are down, as this node sees it.", float64(len(nodes)), "region", region)
		if region != self.Region {
			collect(p, pathMetrics, new(view.Path(self.Region, region)), "from", self.Region, "to", region)
		}
	}
}

func collectScheduler(o *Options, p *page) {
	collect(p, pilotMetrics, o.Pilot)
	for _, need := range o.Pilot.BrokersNeeded() {
		collect(p, needMetrics, &need, "region", need.Region)
	}
	for reason, count := range o.Scheduler.MoveCounts() {
		collect(p, moveMetrics, &count, "reason", string(reason))
	}
}

func collectConditions(o *Options, p *page) {
	type kind struct{ code, severity string }
	type instance struct {
		kind
		subject string
	}
	counts, seen := map[kind]float64{}, map[instance]bool{}
	for _, k := range health.Kinds {
		counts[kind{k.Code, string(k.Severity)}] = 0
	}
	conditions := slices.DeleteFunc(slices.Clone(o.Conditions()), func(c health.Condition) bool {
		id := instance{kind{c.Code, string(c.Severity)}, c.Subject}
		if seen[id] {
			return true
		}
		seen[id] = true
		counts[id.kind]++
		return false
	})
	for k, count := range counts {
		p.gauge("longhaul_conditions", "Subjects that have the condition, as far as this node knows.", count, "code", k.code, "severity", k.severity)
	}
	for _, c := range capped(p, "conditions", conditions, maxSubjects) {
		p.gauge("longhaul_condition_since_timestamp_seconds", "When a condition that holds now began.", float64(max(c.Since.Unix(), 0)),
			"code", c.Code, "severity", string(c.Severity), "subject", c.Subject)
	}
}
