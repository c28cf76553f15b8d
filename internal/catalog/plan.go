package catalog

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	maxPlanText = 64 << 10
	// MaxMesh is the most clusters in a full mesh.
	MaxMesh = 64
	// MaxRoutes is the most routes that a namespace may have.
	MaxRoutes = MaxMesh * (MaxMesh - 1)
)

// Plan is routes as people write them: "a,b" for a full mesh, or chains such as
// "a>b>c,c>a", in which each cluster's entries go to all that follow it, through
// those between. A name with * or ? stands for all the clusters that it matches.
type Plan struct {
	// chains has one name each in a mesh.
	chains [][]string
}

func isGlob(name string) bool { return strings.ContainsAny(name, "*?") }

// ParsePlan reads a Plan. "none" and "" have no routes.
func ParsePlan(text string) (Plan, error) {
	var p Plan
	if text = strings.TrimSpace(text); text == "" || text == "none" {
		return p, nil
	} else if len(text) > maxPlanText {
		return p, fmt.Errorf("%w: the routes take %d bytes; the limit is %d", ErrPolicy, len(text), maxPlanText)
	}
	for item := range strings.SplitSeq(text, ",") {
		chain := strings.Split(item, ">")
		for i := range chain {
			chain[i] = strings.TrimSpace(chain[i])
			if err := names.Check("cluster", strings.NewReplacer("*", "x", "?", "x").Replace(chain[i])); err != nil {
				return p, fmt.Errorf("in %.200q: %w", item, err)
			} else if !isGlob(chain[i]) && slices.Contains(chain[:i], chain[i]) {
				return p, fmt.Errorf("%w: %.200q is a loop, which leads from %s to itself; for both directions write 'a>b,b>a'", ErrPolicy, item, chain[i])
			}
		}
		if p.chains = append(p.chains, chain); (len(chain) == 1) != p.Mesh() {
			return p, fmt.Errorf("%w: %.200q mixes a list of clusters with directed routes; use one form", ErrPolicy, text)
		}
	}
	// An unquoted a>b reaches us as "a", and must not switch copying off.
	if p.Mesh() && !p.Open() && len(p.Named()) == 1 {
		return p, fmt.Errorf("%w: %.200q names one cluster; name two or more, put quotes around 'a>b', or give none to stop copying", ErrPolicy, text)
	}
	return p, nil
}

// Mesh reports whether the plan is a list of clusters.
func (p Plan) Mesh() bool { return len(p.chains) > 0 && len(p.chains[0]) == 1 }

// Open reports whether the plan has globs, so that more clusters may join it.
func (p Plan) Open() bool { return slices.ContainsFunc(slices.Concat(p.chains...), isGlob) }

// Named lists the clusters that the plan spells out.
func (p Plan) Named() []string {
	return ClustersOf(nil, slices.DeleteFunc(slices.Concat(p.chains...), isGlob)...)
}

// Matching lists those of the clusters that any glob of the plan matches.
func (p Plan) Matching(clusters []string) (matched []string) {
	for _, name := range slices.Concat(p.chains...) {
		if isGlob(name) {
			matched = append(matched, matching(name, clusters)...)
		}
	}
	return ClustersOf(nil, matched...)
}

func matching(name string, clusters []string) []string {
	if !isGlob(name) {
		return []string{name}
	}
	return slices.DeleteFunc(slices.Clone(clusters), func(cluster string) bool {
		matched, _ := path.Match(name, cluster) // ParsePlan allows no malformed pattern.
		return !matched
	})
}

// Routes spells the plan out, with its globs matched against the given clusters.
func (p Plan) Routes(clusters []string) ([]Route, error) {
	chains := make([][][]string, len(p.chains))
	for i, chain := range p.chains {
		for _, name := range chain {
			chains[i] = append(chains[i], matching(name, clusters))
		}
	}
	if p.Mesh() {
		all := ClustersOf(nil, slices.Concat(slices.Concat(chains...)...)...)
		chains = [][][]string{{all, all}}
	}
	s := spelling{via: map[[2]string]string{}}
	for _, chain := range chains {
		for len(chain) > 1 {
			for _, origin := range chain[0] {
				if err := s.follow(origin, chain[1:]); err != nil {
					return nil, err
				}
			}
			chain = chain[1:]
		}
	}
	return s.routes, nil
}

// spelling collects the routes of a Plan, each once.
type spelling struct {
	routes []Route
	via    map[[2]string]string
}

// follow leads one origin's entries through the stages of a chain.
func (s *spelling) follow(origin string, stages [][]string) error {
	upstreams := []string{origin}
	for _, stage := range stages {
		var reached []string
		for _, to := range stage {
			for _, upstream := range upstreams {
				if to == origin || to == upstream {
					continue // Globs may overlap.
				} else if err := s.add(origin, to, upstream); err != nil {
					return err
				}
				reached = append(reached, to)
			}
		}
		upstreams = reached
	}
	return nil
}

func (s *spelling) add(from, to, upstream string) error {
	if other, known := s.via[[2]string{from, to}]; known && other != upstream {
		return fmt.Errorf("%w: %s would get the messages of %s from two upstreams, %s and %s; keep one", ErrPolicy, to, from, other, upstream)
	} else if known {
		return nil
	} else if len(s.routes) == MaxRoutes {
		return fmt.Errorf("%w: that makes more than %d routes, the limit", ErrPolicy, MaxRoutes)
	}
	route := Route{From: from, To: to}
	if s.via[[2]string{from, to}] = upstream; upstream != from {
		route.Via = upstream
	}
	s.routes = append(s.routes, route)
	return nil
}

// ClustersOf names the ends of routes, and any more clusters, once each and in order.
func ClustersOf(routes []Route, more ...string) []string {
	clusters := slices.Clone(more)
	for _, route := range routes {
		clusters = append(clusters, route.From, route.To)
	}
	slices.Sort(clusters)
	return slices.Compact(clusters)
}

// Neighbours lists the clusters that one needs a link with to follow the routes.
func Neighbours(routes []Route, cluster string) (neighbours []string) {
	for _, r := range routes {
		if sender := r.Upstream(); sender == cluster {
			neighbours = append(neighbours, r.To)
		} else if r.To == cluster {
			neighbours = append(neighbours, sender)
		}
	}
	return ClustersOf(nil, neighbours...)
}

func allows(allowed []string, cluster string) bool {
	return len(allowed) == 0 || slices.Contains(allowed, cluster)
}
