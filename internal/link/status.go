package link

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// The states of a link.
const (
	// StateConnecting is a link's state in its first moments on this broker.
	StateConnecting = "connecting"
	// StateUp is a connected link with no stalls and no backlog to speak of.
	StateUp = "up"
	// StateCatchingUp is a connected link whose lag is more than a few seconds.
	StateCatchingUp = "catching-up"
	// StateStalled is a connected link on which some topic makes no progress.
	StateStalled = "stalled"
	// StatePaused is a connected link that either cluster has paused.
	StatePaused = "paused"
	// StateDown is a link with no session.
	StateDown = "down"
)

const (
	// grace is how long something that usually passes may last unreported.
	grace = 3 * time.Second
	// farBehind is the lag at which a link that works is reported all the same.
	farBehind = time.Minute
	// maxStalls is the most stalls that a Status lists.
	maxStalls = 100
)

// Status is this broker's view of one link. Lag and topics are of what it sends.
type Status struct {
	Cluster   string `json:"cluster"`
	Connected bool   `json:"connected"`
	State     string `json:"state"`
	// Reason says why the link is down or stalled.
	Reason string `json:"reason,omitempty"`
	// Since is when Connected last changed, or when the broker started.
	Since time.Time `json:"since"`
	// LagSeconds is the age of the oldest entry that the other cluster has not
	// confirmed. It is nil if that is unknown, and 0 only if there is none.
	LagSeconds *float64 `json:"lag_seconds"`
	// LagEntries counts the entries that are known to be unconfirmed.
	LagEntries uint64 `json:"lag_entries"`
	// LagBytes estimates their size.
	LagBytes uint64 `json:"lag_bytes"`
	// Beyond names the destinations behind this cluster whose lag the numbers give,
	// if the link itself keeps up.
	Beyond []string `json:"behind_relay,omitempty"`
	// Paused and Limit are what was set on this cluster.
	Paused bool  `json:"paused"`
	Limit  int64 `json:"limit_bytes_per_second"`
	// WireBytes counts what was sent since the broker started, after compression.
	WireBytes uint64 `json:"wire_bytes"`
	// StoreWaitSeconds is how long, in all, arriving entries have waited to be taken by their topics.
	StoreWaitSeconds float64 `json:"store_wait_seconds"`
	RoundTripMillis  float64 `json:"round_trip_ms"`
	// The counts are since the broker started. They include what was sent again
	// after a cut, and bytes are before compression.
	SentEntries     uint64 `json:"sent_entries"`
	SentBytes       uint64 `json:"sent_bytes"`
	ReceivedEntries uint64 `json:"received_entries"`
	ReceivedBytes   uint64 `json:"received_bytes"`
	// Namespaces are those that the link was granted.
	Namespaces []names.Namespace `json:"namespaces"`
	Topics     int               `json:"topics"`
	// Stalled lists the oldest stalls, up to 100.
	Stalled []Stall `json:"stalled,omitempty"`
}

// Stall is a topic, or a whole namespace, that makes no progress.
type Stall struct {
	Topic string `json:"topic"`
	// Code is a stable name for the kind of Reason, such as "shape-conflict".
	Code   string    `json:"code"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

// stalled is a stall with the name of what it holds up.
type stalled struct {
	name string
	*stall
}

// Status reports on every link, by cluster name.
func (m *Manager) Status() []Status {
	all := []Status{}
	for _, p := range m.sortedPeers() {
		status, stalls, _ := p.state()
		complete := p.measureLag(&status)
		if status.LagSeconds == nil && complete && status.Connected && len(stalls) == 0 {
			status.LagSeconds = new(0.0)
		}
		if status.State == StateUp && status.LagSeconds != nil && *status.LagSeconds > grace.Seconds() {
			status.State = StateCatchingUp
		}
		for _, s := range stalls[:min(len(stalls), maxStalls)] {
			status.Stalled = append(status.Stalled, Stall{Topic: s.name, Code: s.reason.name(), Reason: s.text, Since: s.since})
		}
		all = append(all, status)
	}
	return all
}

// state returns a link's status without its lag, and either its stalls, the
// oldest first, or why it has no session.
func (p *peer) state() (Status, []stalled, error) {
	status := Status{
		Cluster: p.cluster, State: StateUp, Namespaces: p.granted,
		Paused: p.paused.Load(), Limit: p.limit.Load(), StoreWaitSeconds: time.Duration(p.storeWait.Load()).Seconds(),
		SentEntries: p.sent.entries.Load(), SentBytes: p.sent.bytes.Load(),
		ReceivedEntries: p.received.entries.Load(), ReceivedBytes: p.received.bytes.Load(),
	}
	p.mu.Lock()
	failure, tried, stalls, pausedBy := p.failure, p.tried, p.stalls(), p.pausedBy
	status.Since, status.WireBytes = p.since, p.wireBytes
	var session *transport.Session
	for session = range p.sessions {
		status.WireBytes += session.Stats().SentBytes
	}
	p.mu.Unlock()

	if session == nil {
		status.State, status.Reason = StateDown, "no answer yet"
		if !tried && time.Since(status.Since) < grace {
			status.State = StateConnecting
		}
		if failure != nil {
			status.Reason = failure.Error()
		}
		return status, nil, failure
	}
	status.Connected, status.RoundTripMillis = true, session.RoundTrip().Seconds()*1000
	if pausedBy != "" {
		status.State, status.Reason = StatePaused, "paused by cluster "+pausedBy
		return status, nil, nil
	}
	slices.SortFunc(stalls, func(a, b stalled) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.name, b.name)) })
	if len(stalls) > 0 {
		status.State, status.Reason = StateStalled, describe(stalls)
	}
	return status, stalls, nil
}

// stalls needs p.mu.
func (p *peer) stalls() []stalled {
	var stalls []stalled
	for name, f := range p.flows {
		if f.stall != nil {
			stalls = append(stalls, stalled{string(name), f.stall})
		} else if f.attempt != nil {
			for _, parked := range f.attempt.parked {
				stalls = append(stalls, stalled{string(name), parked})
			}
		}
	}
	for name, ns := range p.namespaces {
		if ns.stall != nil {
			stalls = append(stalls, stalled{string(name), ns.stall})
		}
	}
	for r, since := range *p.m.unlinked.Load() {
		if r.to == p.cluster {
			stalls = append(stalls, stalled{string(r.namespace), &stall{reason: notGranted, text: errNotGranted.Error(), since: since}})
		}
	}
	return stalls
}

func describe(stalls []stalled) string {
	if first := stalls[0]; len(stalls) > 1 {
		return fmt.Sprintf("%s and %d more: %s", first.name, len(stalls)-1, first.text)
	}
	return stalls[0].name + ": " + stalls[0].text
}

// measureLag fills in the lag of the entries that are known to wait, and
// reports whether the other cluster has confirmed all the rest.
func (p *peer) measureLag(status *Status) (complete bool) {
	complete = true
	for name, ns := range p.namespaces {
		plan := newPlan(p.m.policies(name), p.m.cluster, p.cluster)
		p.mu.Lock()
		complete = complete && (plan == nil || plan.equal(ns.plan) && ns.listed && ns.agreed)
		p.mu.Unlock()
	}
	var sources []*source
	p.mu.Lock()
	for _, f := range p.flows {
		if complete = complete && f.source != nil && !f.busy && f.queued == [priorities]bool{}; f.source != nil {
			sources = append(sources, f.source)
		}
	}
	p.mu.Unlock()

	now := time.Now().UnixMilli()
	oldest := now
	for _, s := range sources {
		counts, mean := s.topic.Counts(), s.topic.MeanEntryBytes()
		p.mu.Lock()
		c := &s.cursor
		complete = complete && c.sending
		if entries := c.lag(counts); entries > 0 {
			status.LagEntries, status.LagBytes = status.LagEntries+entries, status.LagBytes+entries*mean
			oldest = min(oldest, cmp.Or(c.oldest(), now))
		}
		p.mu.Unlock()
	}
	status.Topics = len(sources)
	if lags := p.m.reach.lags.Load(); lags != nil && (*lags)[p.cluster].entries > 0 {
		far := (*lags)[p.cluster]
		if now-oldest <= grace.Milliseconds() {
			status.Beyond = far.clusters
		}
		status.LagEntries, status.LagBytes = max(status.LagEntries, far.entries), max(status.LagBytes, far.bytes)
		oldest = min(oldest, far.since.UnixMilli())
	}
	if status.LagEntries > 0 {
		status.LagSeconds = new(float64(max(now-oldest, 1)) / 1000)
	}
	return complete
}

// Conditions reports each link that is down once, whatever its topics do; the
// stalls of the others, once for each reason; a link that is far behind; and
// routes that have no link.
func (m *Manager) Conditions() []health.Condition {
	var conditions []health.Condition
	for _, p := range m.sortedPeers() {
		status, stalls, failure := p.state()
		if status.State == StateDown {
			conditions = append(conditions, downCondition(status, failure))
		}
		if status.State == StateUp {
			conditions = append(conditions, p.lagCondition()...)
		}
		if status.State == StatePaused {
			conditions = append(conditions, health.Condition{
				Code: health.LinkPaused, Severity: health.Warning, Subject: "link " + p.cluster, Since: status.Since,
				Problem: fmt.Sprintf("The link with cluster %s is %s. Entries are kept until it resumes.", p.cluster, status.Reason),
				Advice:  "Run `longhaul link resume` on that cluster.",
			})
		}
		byReason := map[*reason][]stalled{}
		for _, s := range stalls {
			if !s.reason.passing || time.Since(s.since) > grace {
				byReason[s.reason] = append(byReason[s.reason], s)
			}
		}
		for r, alike := range byReason {
			conditions = append(conditions, health.Condition{
				Code: r.condition, Severity: health.Critical, Subject: "link " + p.cluster, Since: alike[0].since,
				Problem: fmt.Sprintf("The copy to cluster %s has stalled for %s", p.cluster, describe(alike)), Advice: r.advice,
			})
		}
	}
	peers := *m.peers.Load()
	for r, since := range *m.unlinked.Load() {
		if peers[r.to] == nil {
			conditions = append(conditions, health.Condition{
				Code: health.LinkMissing, Severity: health.Warning, Subject: "namespace " + string(r.namespace), Since: since,
				Problem: fmt.Sprintf("It is routed to cluster %s, which has no link with this one. Its entries are kept until they are copied.", r.to),
				Advice:  "Pair the clusters with `longhaul link invite` and `longhaul link accept`, or take the route away.",
			})
		}
	}
	slices.SortFunc(conditions, func(a, b health.Condition) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Problem, b.Problem))
	})
	return conditions
}

func (p *peer) lagCondition() []health.Condition {
	var status Status
	if p.measureLag(&status); status.LagSeconds == nil || *status.LagSeconds < farBehind.Seconds() {
		return nil
	}
	lag := time.Duration(*status.LagSeconds) * time.Second
	return []health.Condition{{
		Code: health.LinkBehind, Severity: health.Warning, Subject: "link " + p.cluster, Since: time.Now().Add(farBehind - lag),
		Problem: fmt.Sprintf("Cluster %s has not confirmed %d entries; the oldest is %s old", p.cluster, status.LagEntries, lag),
		Advice:  "Watch `longhaul link status`. If the lag does not shrink, the path is too narrow or the other cluster stores too slowly.",
	}}
}

func downCondition(status Status, failure error) health.Condition {
	advice := fmt.Sprintf("Check that cluster %s is running and that one side can reach the other's peer address. "+
		"Entries are kept meanwhile, and the copy resumes by itself.", status.Cluster)
	if told := (*transport.Error)(nil); errors.As(failure, &told) && told.Code == transport.CodeDenied {
		advice = fmt.Sprintf("The other cluster has removed the link. Pair the clusters again, or run `longhaul link remove %s` here.", status.Cluster)
	} else if errors.Is(failure, transport.ErrWrongPeer) {
		advice = fmt.Sprintf("Another cluster answers at its address. If %[1]s was set up anew, run `longhaul link remove %[1]s` and pair again.", status.Cluster)
	}
	return health.Condition{
		Code: health.LinkDown, Severity: health.Critical, Subject: "link " + status.Cluster, Since: status.Since,
		Problem: fmt.Sprintf("Cluster %s is unreachable: %s", status.Cluster, status.Reason), Advice: advice,
	}
}
