package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// DefaultTimeout is how long a planned failover may take before it is undone.
	DefaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
	// forcedRaise puts a forced failover's version above any changes of the primary that
	// the old one makes while it is away.
	forcedRaise = 1 << 20
	// askTimeout bounds the wait for another cluster's view.
	askTimeout = 10 * time.Second
)

// ErrRefused is wrapped by the error of a failover that cannot be made as asked.
var ErrRefused = errors.New("cannot fail over")

// Status says which cluster takes a namespace's publishes.
type Status struct {
	Namespace names.Namespace `json:"namespace"`
	Primary   string          `json:"primary"`
	Version   catalog.Version `json:"version"`
	// Writable says that the primary has confirmed that it takes publishes.
	Writable bool `json:"writable"`
	// To is set during a planned failover, which has drained so many of its topics.
	To      string `json:"to,omitempty"`
	Topics  int    `json:"topics,omitempty"`
	Drained int    `json:"drained,omitempty"`
	// Waiting says what holds the failover up, or why the primary is not known to be writable.
	Waiting string `json:"waiting,omitempty"`
	// Stranded is set in the result of a forced failover.
	Stranded *Stranded `json:"stranded,omitempty"`
}

// Stranded is what a forced failover leaves behind: the messages and acks that had
// not crossed. They come when the old primary returns.
type Stranded struct {
	Cluster string `json:"cluster"`
	// Reachable says that it still answers, so they are on their way.
	Reachable bool `json:"reachable"`
	// CompleteUntil, if it is known, is the old primary's watermark: all that was
	// published there before is here.
	CompleteUntil *time.Time `json:"complete_until,omitempty"`
	// LinkDownSince is when the direct link to it was lost, or this broker started
	// without one. What was published shortly before may not have crossed either.
	LinkDownSince time.Time `json:"link_down_since,omitzero"`
}

// order is the question opOrder, for the primary. With nothing set it only asks.
type order struct {
	To      string        `json:"to,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	Cancel  bool          `json:"cancel,omitempty"`
}

// outcome is the answer to an order.
type outcome struct {
	Status
	Refusal string `json:"refusal,omitempty"`
}

func refusal(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

func (s *Service) policies(ns names.Namespace) (catalog.Policies, error) {
	p, err := s.o.Catalog.Policies(ns)
	if err == nil && p.Primary == "" {
		err = refusal("namespace %s has no primary in cluster %s; 'longhaul namespace set %[1]s --primary CLUSTER' gives it one", ns, s.cluster)
	}
	return p, err
}

// checkRoutes makes sure that the old primary's messages can reach the new one,
// and the new one's every cluster that got the old one's.
func checkRoutes(p catalog.Policies, to string) error {
	if len(p.Destinations(p.Primary)) == 0 {
		return refusal("no route starts at the primary, %s; add one, or name another with 'longhaul namespace set NAMESPACE --primary CLUSTER'", p.Primary)
	} else if !p.Routed(p.Primary, to) {
		return refusal("there is no route from the primary, %s, to %.80q", p.Primary, to)
	}
	for _, cluster := range append(p.Destinations(p.Primary), p.Primary) {
		if cluster != to && !p.Routed(to, cluster) {
			return refusal("there is no route from %s to %s, which would get no more messages; add one first", to, cluster)
		}
	}
	return nil
}

// Status returns a namespace's status, as its primary sees it if that answers.
func (s *Service) Status(ctx context.Context, ns names.Namespace) (Status, error) {
	p, err := s.policies(ns)
	if err != nil {
		return Status{}, err
	}
	status, err := s.send(ctx, ns, p.Primary, order{})
	if err == nil && !p.PrimaryVersion.After(status.Version) {
		return status, nil
	}
	status = Status{Namespace: ns, Primary: p.Primary, Version: p.PrimaryVersion}
	if status.Waiting = "cluster " + p.Primary + " has yet to hear of the change"; err != nil {
		status.Waiting = err.Error()
	}
	return status, nil
}

// Begin starts a planned failover, or gives one that is under way a new timeout. It
// goes on by itself, and is undone if it has not ended in time.
func (s *Service) Begin(ctx context.Context, ns names.Namespace, to string, timeout time.Duration) (Status, error) {
	if err := names.Check("cluster", to); err != nil {
		return Status{}, err
	}
	return s.command(ctx, ns, order{To: to, Timeout: timeout})
}

// Cancel undoes a planned failover, unless it has ended.
func (s *Service) Cancel(ctx context.Context, ns names.Namespace) (Status, error) {
	return s.command(ctx, ns, order{Cancel: true})
}

func (s *Service) command(ctx context.Context, ns names.Namespace, o order) (Status, error) {
	p, err := s.policies(ns)
	if err != nil {
		return Status{}, err
	}
	return s.send(ctx, ns, p.Primary, o)
}

func (s *Service) send(ctx context.Context, ns names.Namespace, cluster string, o order) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	out, err := link.Ask[outcome](ctx, s.links, cluster, link.OfNamespace(ns), opOrder, o)
	if err != nil {
		return Status{}, refusal("the primary, %s, does not answer (%v); if it is lost, use --force on the cluster that is to take over", cluster, err)
	} else if out.Refusal != "" {
		return Status{}, reworded(out.Refusal)
	}
	return out.Status, nil
}

// reworded is an ErrRefused from another node.
type reworded string

func (r reworded) Error() string { return string(r) }
func (r reworded) Unwrap() error { return ErrRefused }

// obey answers opOrder.
func (s *Service) obey(ctx context.Context, from string, subject link.Subject, o order) (outcome, error) {
	ns := subject.Namespace
	var err error
	if o != (order{}) {
		err = s.o.Catalog.UpdateNamespace(ctx, ns, func(p *catalog.Policies) error {
			if from != s.cluster && !p.Routed(s.cluster, from) {
				return refusal("cluster %s is no standby of %s", from, s.cluster)
			}
			return s.plan(p, o)
		})
	}
	if errors.Is(err, ErrRefused) {
		return outcome{Refusal: err.Error()}, nil
	} else if err != nil && !errors.Is(err, errUnchanged) {
		return outcome{}, err
	}
	p, err := s.o.Catalog.Policies(ns)
	status := Status{Namespace: ns, Primary: p.Primary, Version: p.PrimaryVersion, Writable: p.Primary == s.cluster}
	if h := p.HandoverIn(s.cluster); h != nil {
		status.Writable, status.To = false, h.To
		s.driverOf(ns, *h).report(&status)
	}
	return outcome{Status: status}, err
}

// plan carries out an order on the primary's policies. A handover's ID is the time,
// in Unix nanoseconds, at which it is undone.
func (s *Service) plan(p *catalog.Policies, o order) error {
	switch h := p.HandoverIn(s.cluster); {
	case h == nil && (o.Cancel || o.To == p.Primary):
		return errUnchanged
	case o.Cancel || o.To == p.Primary:
		p.Handover = nil
		return nil
	case p.Primary != s.cluster:
		return refusal("the primary is changing to %q; try again in a moment", p.Primary)
	case h != nil && h.To != o.To:
		return refusal("a failover to %s is under way; --cancel undoes it", h.To)
	case o.Timeout <= 0 || o.Timeout > maxTimeout:
		return refusal("the timeout must be above 0, and at most %v", maxTimeout)
	}
	p.Handover = &catalog.Handover{To: o.To, ID: uint64(time.Now().Add(o.Timeout).UnixNano()), Version: p.PrimaryVersion}
	return checkRoutes(*p, o.To)
}

// Force makes this cluster the primary at once, without the old one's consent.
func (s *Service) Force(ctx context.Context, ns names.Namespace, to string) (Status, error) {
	if _, err := s.policies(ns); err != nil {
		return Status{}, err
	} else if to != s.cluster {
		return Status{}, refusal("this is cluster %s; run a forced failover on %.80q itself", s.cluster, to)
	}
	status := Status{Namespace: ns, Primary: to, Writable: true}
	err := s.o.Catalog.UpdateNamespace(ctx, ns, func(p *catalog.Policies) error {
		if status.Version, status.Stranded = p.PrimaryVersion, nil; p.Primary == to {
			if p.HandoverIn(s.cluster) == nil {
				return errUnchanged
			}
			p.Handover = nil
			return nil
		} else if err := checkRoutes(*p, to); err != nil {
			return err
		}
		status.Stranded = &Stranded{Cluster: p.Primary}
		status.Version = catalog.Version{Counter: p.PrimaryVersion.Counter + forcedRaise, Cluster: to}
		p.SetPrimary(to, status.Version)
		return nil
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return Status{}, err
	}
	if left := status.Stranded; left != nil {
		s.o.Logger.Warn("forced a failover", "namespace", ns, "from", left.Cluster)
		probing, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := s.send(probing, ns, left.Cluster, order{})
		links := s.links.Status()
		if i := slices.IndexFunc(links, func(l link.Status) bool { return l.Cluster == left.Cluster }); i >= 0 && !links[i].Connected {
			left.LinkDownSince = links[i].Since
		}
		left.Reachable = err == nil
	}
	return status, nil
}
