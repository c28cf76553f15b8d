package proof

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const (
	// gatherTimeout bounds the wait for other brokers, and for the other cluster.
	gatherTimeout = 2 * time.Second
	maxStalls     = 100
	// A link is held back by its limit if it uses limitShare of it, and by the other
	// side's stores if these keep storeShare of a stream waiting.
	limitShare = 0.7
	storeShare = 0.5
	// diskWarning is the time to a full disk from which that is a condition.
	diskWarning = 24 * time.Hour
)

// Why a link is slow.
const (
	SlowUnreachable = "unreachable"
	SlowPaused      = "paused"
	SlowRemoteDisk  = "remote-disk"
	SlowConflict    = "conflict"
	SlowStalled     = "stalled"
	SlowLimit       = "limit"
	SlowBehindRelay = "behind-relay"
	SlowLinkFull    = "link-full"
)

// LinkStatus is a link as all of a cluster's brokers together see it.
type LinkStatus struct {
	link.Status
	// LagBytes is nil whenever LagSeconds is.
	LagBytes *uint64 `json:"lag_bytes"`
	// The rates cover about ten seconds.
	SentBytesPerSecond     float64 `json:"sent_bytes_per_second"`
	WireBytesPerSecond     float64 `json:"wire_bytes_per_second"`
	ReceivedBytesPerSecond float64 `json:"received_bytes_per_second"`
	// CatchUpSeconds is nil while the lag is unknown, or is large and not shrinking.
	CatchUpSeconds *float64 `json:"catch_up_seconds"`
	// DiskFullSeconds is how long the free space of the fullest store lasts while all
	// links' backlogs grow as they do. It is nil unless this one's grows.
	DiskFullSeconds *float64 `json:"disk_full_seconds"`
	// Slow is one of the Slow constants, or empty if the link keeps up.
	Slow string `json:"slow,omitempty"`
	// Unanswered names the brokers whose part is missing from the numbers.
	Unanswered []string `json:"unanswered_brokers,omitempty"`

	rates, recent Rates
}

// brokerStatus answers statusService.
type brokerStatus struct {
	Links      []BrokerLink       `json:"links"`
	Conditions []health.Condition `json:"conditions"`
}

func (s *Service) ownStatus(_ context.Context, withConditions bool) (brokerStatus, error) {
	status := brokerStatus{Links: s.BrokerLinks()}
	if withConditions {
		status.Conditions = s.o.Links.Conditions()
	}
	return status, nil
}

// gather asks every broker. It names those that may have entries to send, and
// did not answer.
func (s *Service) gather(ctx context.Context, withConditions bool) (answers []brokerStatus, unanswered []string) {
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, n := range s.o.Nodes.View().Where(func(n *netmap.Node) bool { return n.Has(netmap.Broker) }) {
		calls.Go(func() {
			if n.Presence == netmap.Absent && !s.ownsAny(n.Name) {
				return
			}
			answer, err := callNode(ctx, s, n.Name, statusService, s.ownStatus, withConditions)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				unanswered = append(unanswered, n.Name)
			} else {
				answers = append(answers, answer)
			}
		})
	}
	calls.Wait()
	slices.Sort(unanswered)
	return answers, unanswered
}

func (s *Service) ownsAny(node string) bool {
	for id := range s.o.Catalog.EachLog() {
		if head, _ := s.o.Catalog.Logs().Head(id); head.Owner == node {
			return true
		}
	}
	return false
}

// Links reports on every link of the cluster, by name.
func (s *Service) Links(ctx context.Context) []LinkStatus {
	if len(s.o.Links.Clusters()) == 0 {
		return []LinkStatus{}
	}
	answers, unanswered := s.gather(ctx, false)
	return s.describe(ctx, answers, unanswered)
}

func (s *Service) describe(ctx context.Context, answers []brokerStatus, unanswered []string) []LinkStatus {
	links := []LinkStatus{}
	for _, cluster := range s.o.Links.Clusters() {
		links = append(links, merge(cluster, answers, unanswered))
	}
	forecast(links, s.o.Nodes.View())
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	var asks sync.WaitGroup
	for i := range links {
		if l := &links[i]; l.Slow == SlowLinkFull && len(l.Namespaces) > 0 {
			asks.Go(func() {
				// Without an answer, the path is the likelier cause.
				wait, _ := link.Ask[float64](ctx, s.o.Links, l.Cluster, link.OfNamespace(l.Namespaces[0]), pressureOp, nil)
				if wait >= storeShare {
					l.Slow = SlowRemoteDisk
				}
			})
		}
	}
	asks.Wait()
	return links
}

// pressure answers pressureOp with the StoreWait of the asker's link.
func (s *Service) pressure(ctx context.Context, from string, _ link.Subject, _ struct{}) (float64, error) {
	answers, unanswered := s.gather(ctx, false)
	l := merge(from, answers, unanswered)
	return max(l.rates.StoreWait, l.recent.StoreWait), nil
}

// badness ranks the states of a link.
func badness(state string) int {
	return slices.Index([]string{link.StateUp, link.StateCatchingUp, link.StateConnecting, link.StateStalled, link.StatePaused, link.StateDown}, state)
}

// merge adds up the brokers' parts of a link. The worst of them gives its state.
func merge(cluster string, answers []brokerStatus, unanswered []string) LinkStatus {
	var parts []BrokerLink
	for _, answer := range answers {
		if i := slices.IndexFunc(answer.Links, func(l BrokerLink) bool { return l.Cluster == cluster }); i >= 0 {
			parts = append(parts, answer.Links[i])
		}
	}
	l := LinkStatus{Unanswered: unanswered}
	if len(parts) == 0 {
		l.Status = link.Status{Cluster: cluster, State: link.StateConnecting, Reason: "no broker has reported on it", Since: time.Now()}
		return l
	}
	slices.SortStableFunc(parts, func(a, b BrokerLink) int { return cmp.Or(badness(b.State)-badness(a.State), a.Since.Compare(b.Since)) })
	l.Status = parts[0].Status
	lag, known := 0.0, len(unanswered) == 0 && len(parts) == len(answers)
	for i, p := range parts {
		l.rates.add(p.Rates)
		l.recent.add(p.Recent)
		if known = known && p.LagSeconds != nil; p.LagSeconds != nil {
			lag = max(lag, *p.LagSeconds)
		}
		if i == 0 {
			continue
		}
		l.Connected, l.RoundTripMillis = l.Connected && p.Connected, max(l.RoundTripMillis, p.RoundTripMillis)
		l.LagEntries, l.Status.LagBytes, l.Topics = l.LagEntries+p.LagEntries, l.Status.LagBytes+p.LagBytes, l.Topics+p.Topics
		l.SentEntries, l.SentBytes, l.WireBytes = l.SentEntries+p.SentEntries, l.SentBytes+p.SentBytes, l.WireBytes+p.WireBytes
		l.ReceivedEntries, l.ReceivedBytes = l.ReceivedEntries+p.ReceivedEntries, l.ReceivedBytes+p.ReceivedBytes
		l.Beyond = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Beyond, p.Beyond))))
		l.StoreWaitSeconds, l.Stalled = l.StoreWaitSeconds+p.StoreWaitSeconds, slices.Concat(l.Stalled, p.Stalled)
	}
	// Every broker reports the stall of a whole namespace.
	slices.SortStableFunc(l.Stalled, func(a, b link.Stall) int { return a.Since.Compare(b.Since) })
	listed := map[string]bool{}
	l.Stalled = slices.DeleteFunc(l.Stalled, func(s link.Stall) bool {
		again := listed[s.Topic] || len(listed) == maxStalls
		if !again {
			listed[s.Topic] = true
		}
		return again
	})
	if l.LagSeconds = nil; known || lag > 0 {
		l.LagSeconds, l.LagBytes = &lag, new(l.Status.LagBytes)
	}
	l.SentBytesPerSecond, l.WireBytesPerSecond, l.ReceivedBytesPerSecond = l.rates.SentBytes, l.rates.WireBytes, l.rates.ReceivedBytes
	l.Slow = l.whySlow()
	switch {
	case l.LagSeconds == nil:
	case l.Slow == "":
		l.CatchUpSeconds = &lag
	case l.Connected && !l.Paused && l.State != link.StateStalled && min(l.rates.LagBytes, l.recent.LagBytes) < 0:
		// The longer window is steadier, but may hold the time when the backlog grew.
		shrinking := l.rates.LagBytes
		if shrinking > l.recent.LagBytes/2 {
			shrinking = min(shrinking, l.recent.LagBytes)
		}
		l.CatchUpSeconds = new(float64(l.Status.LagBytes) / -shrinking)
	}
	return l
}

func (l *LinkStatus) whySlow() string {
	stalledBy := func(codes ...string) bool {
		return slices.ContainsFunc(l.Stalled, func(s link.Stall) bool { return slices.Contains(codes, s.Code) })
	}
	switch {
	case l.State == link.StateDown, stalledBy("origin-unreachable"):
		return SlowUnreachable
	case l.Paused || l.State == link.StatePaused:
		return SlowPaused
	case stalledBy("remote-disk-full"):
		return SlowRemoteDisk
	case stalledBy("shape-conflict", "diverged"):
		return SlowConflict
	case l.State == link.StateStalled:
		return SlowStalled
	case l.State != link.StateCatchingUp:
		return ""
	case len(l.Beyond) > 0:
		return SlowBehindRelay
	case l.Limit > 0 && max(l.rates.WireBytes, l.recent.WireBytes) >= limitShare*float64(l.Limit):
		return SlowLimit
	}
	return SlowLinkFull
}

// forecast fills in when the disk is full. It assumes that every store takes a
// copy and frees nothing, so the truth is no sooner.
func forecast(links []LinkStatus, v *netmap.View) {
	stores := v.Where(func(n *netmap.Node) bool { return n.Has(netmap.Store) && n.Presence != netmap.Absent && !n.Draining })
	if len(stores) == 0 {
		return
	}
	free := slices.MinFunc(stores, func(a, b *netmap.Node) int { return cmp.Compare(a.DiskFree, b.DiskFree) }).DiskFree
	var growing []*LinkStatus
	growth := 0.0
	for i := range links {
		if l := &links[i]; l.Slow != "" && l.rates.LagBytes > 0 && l.CatchUpSeconds == nil {
			growing, growth = append(growing, l), growth+l.rates.LagBytes
		}
	}
	for _, l := range growing {
		l.DiskFullSeconds = new(float64(free) / growth)
	}
}

// Explanation says in words why the link is slow, and what helps.
func (l *LinkStatus) Explanation() (why, advice string) {
	switch l.Slow {
	case SlowUnreachable, SlowStalled, SlowConflict:
		return l.Reason, "Run `longhaul status`."
	case SlowPaused:
		return cmp.Or(l.Reason, "the link is paused"), "Run `longhaul link resume` on the cluster that paused it."
	case SlowRemoteDisk:
		return fmt.Sprintf("the disks of cluster %s are full, or slower than the link", l.Cluster), "Run `longhaul status` there."
	case SlowBehindRelay:
		return fmt.Sprintf("the entries have not got from %s to %s", l.Cluster, strings.Join(l.Beyond, ", ")), fmt.Sprintf("Run `longhaul link status` on %s.", l.Cluster)
	case SlowLimit:
		return "the link runs at its bandwidth limit", fmt.Sprintf("Raise it with `longhaul link limit %s RATE`.", l.Cluster)
	case SlowLinkFull:
		return "the path carries no more", "If the lag in `longhaul link status` does not shrink, widen the path or route less over it."
	}
	return "", ""
}

// Conditions reports what is wrong with the cluster's links, each thing once.
func (s *Service) Conditions() []health.Condition {
	if len(s.o.Links.Clusters()) == 0 {
		return s.o.Links.Conditions()
	}
	answers, unanswered := s.gather(s.ctx, true)
	var conditions []health.Condition
	for _, answer := range answers {
		conditions = append(conditions, answer.Conditions...)
	}
	slices.SortStableFunc(conditions, func(a, b health.Condition) int { return a.Since.Compare(b.Since) })
	seen := map[[2]string]bool{}
	conditions = slices.DeleteFunc(conditions, func(c health.Condition) bool {
		key := [2]string{c.Code, c.Subject}
		if c.Code == health.LinkMissing {
			key[0] = c.Problem // It names the cluster.
		}
		again := seen[key]
		seen[key] = true
		return again
	})
	for _, l := range s.describe(s.ctx, answers, unanswered) {
		subject := "link " + l.Cluster
		why, advice := l.Explanation()
		if i := slices.IndexFunc(conditions, func(c health.Condition) bool { return c.Code == health.LinkBehind && c.Subject == subject }); i >= 0 && why != "" && l.LagSeconds != nil {
			conditions[i].Problem = fmt.Sprintf("Cluster %s has not confirmed %d entries, the oldest for %s: %s", l.Cluster, l.LagEntries, Seconds(*l.LagSeconds), why)
			conditions[i].Advice = advice
		}
		if l.DiskFullSeconds != nil && *l.DiskFullSeconds < diskWarning.Seconds() && l.LagSeconds != nil && *l.LagSeconds > time.Minute.Seconds() {
			conditions = append(conditions, health.Condition{
				Code: health.LinkFillingDisk, Severity: health.Warning, Subject: subject, Since: time.Now().Add(time.Minute - Seconds(*l.LagSeconds)),
				Problem: fmt.Sprintf("The entries kept for cluster %s may fill a disk in %s, and producers are then refused", l.Cluster, Seconds(*l.DiskFullSeconds)),
				Advice:  "Mend the link, add space, or take the route away.",
			})
		}
	}
	return conditions
}

// Seconds turns one of a status's numbers into a duration that is short to print.
func Seconds(seconds float64) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	d := time.Duration(min(seconds, century.Seconds()) * float64(time.Second))
	if d < 10*time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}
