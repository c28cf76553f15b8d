package proof

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// VerifyOptions say how thorough Verify is.
type VerifyOptions struct {
	// Wait is how long entries that are on their way, and clusters that do not
	// answer, are waited for.
	Wait time.Duration
	// Deep has each cluster read all its retained entries, and hash them again.
	Deep bool
}

// Verify compares the two ends of every route of a namespace. What it finds is in
// the report; an error means that it could not begin, or was cancelled.
func (s *Service) Verify(ctx context.Context, ns names.Namespace, o VerifyOptions) (Report, error) {
	routes, err := s.allRoutes(ns)
	if err != nil {
		return Report{}, err
	}
	if len(routes) == 0 {
		return Report{}, fmt.Errorf("%w: %s is not copied between clusters", ErrNotRouted, ns)
	}
	if err := s.verifications.Acquire(ctx, 1); err != nil {
		return Report{}, err
	}
	defer s.verifications.Release(1)
	policies, _ := s.o.Catalog.Policies(ns)
	v := verification{options: o, routes: routes, shared: policies.Routes}
	v.ask = func(ctx context.Context, cluster string, q query) (survey, error) {
		return s.survey(ctx, cluster, ns, q)
	}
	report := v.run(ctx)
	report.Namespace = ns
	return report, ctx.Err()
}

// verification is one run of Verify.
type verification struct {
	options VerifyOptions
	// routes are all that this cluster knows of, and shared those of the namespace.
	routes, shared []catalog.Route
	ask            func(ctx context.Context, cluster string, q query) (survey, error)

	deadline time.Time
	sites    map[string]*site
}

// site is the first survey of a cluster.
type site struct {
	survey
	err     error
	byTopic map[names.Topic]*row
}

func (v *verification) run(ctx context.Context) Report {
	v.deadline, v.sites = time.Now().Add(v.options.Wait), map[string]*site{}
	pairs := v.surveyAll(ctx)
	report := Report{Routes: make([]RouteReport, len(pairs))}
	problems := make([][]Range, len(pairs))
	var group sync.WaitGroup
	for i, p := range pairs {
		group.Go(func() {
			c := comparison{verification: v, pair: p}
			report.Routes[i], problems[i] = c.run(ctx), c.problems
		})
	}
	group.Wait()
	if v.options.Deep {
		clusters := slices.DeleteFunc(slices.Sorted(maps.Keys(v.sites)), func(c string) bool { return v.sites[c].err != nil })
		damage := make([][]Range, len(clusters))
		report.Scans = make([]ScanReport, len(clusters))
		for i, cluster := range clusters {
			group.Go(func() { report.Scans[i], damage[i] = v.scanCluster(ctx, cluster) })
		}
		group.Wait()
		for _, d := range slices.Concat(damage...) {
			for i, r := range report.Routes {
				if (d.Cluster == r.From || d.Cluster == r.To) && cmp.Or(d.Origin, r.From) == r.From {
					report.Routes[i].Verified = false
				}
			}
		}
		problems = append(problems, damage...)
	}
	all := append([]Range{}, slices.Concat(problems...)...)
	report.Verified, report.ProblemCount, report.Problems = len(all) == 0, len(all), firstRanges(all)
	return report
}

// surveyAll surveys the clusters on the routes, and on those that only their
// origins know of. It returns the routes.
func (v *verification) surveyAll(ctx context.Context) []pair {
	pairs := map[pair]bool{}
	for _, r := range v.routes {
		pairs[pair{r.From, r.To}] = true
	}
	for {
		var group sync.WaitGroup
		var added []string
		for p := range pairs {
			for _, cluster := range []string{p.from, p.to} {
				if v.sites[cluster] == nil {
					s := &site{byTopic: map[names.Topic]*row{}}
					v.sites[cluster], added = s, append(added, cluster)
					group.Go(func() { s.survey, s.err = v.insist(ctx, cluster, query{All: true}) })
				}
			}
		}
		if group.Wait(); len(added) == 0 {
			break
		}
		for _, cluster := range added {
			s := v.sites[cluster]
			for i := range s.Rows {
				s.byTopic[s.Rows[i].Topic] = &s.Rows[i]
				for _, to := range s.Rows[i].To {
					pairs[pair{cluster, to}] = true
				}
			}
		}
	}
	return slices.SortedFunc(maps.Keys(pairs), func(a, b pair) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
}

// insist asks until there is an answer or the wait is over.
func (v *verification) insist(ctx context.Context, cluster string, q query) (survey, error) {
	for {
		answer, err := v.ask(ctx, cluster, q)
		if err == nil || time.Now().After(v.deadline) || !alarm.Sleep(ctx, retryPause) {
			return answer, err
		}
	}
}
