package admin

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// onNode and onRegion turn the name in a request's path into the nodes meant.

func (s *server) onNode(e func(*http.Request, []string) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		name := r.PathValue("node")
		if err := names.Check("node", name); err != nil {
			return nil, err
		}
		if s.Roster.View().Node(name) == nil {
			return nil, fmt.Errorf("node %s is %w", name, membership.ErrNotFound)
		}
		return e(r, []string{name})
	}
}

func (s *server) onRegion(e func(*http.Request, []string) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		region := r.PathValue("region")
		if err := names.Check("region", region); err != nil {
			return nil, err
		}
		nodes, err := s.Roster.InRegion(region)
		if err != nil {
			return nil, err
		}
		return e(r, nodes)
	}
}

func (s *server) startDrain(r *http.Request, nodes []string) (any, error) {
	return nil, s.Roster.SetDraining(r.Context(), nodes, true)
}

func (s *server) cancelDrain(r *http.Request, nodes []string) (any, error) {
	return nil, s.Roster.SetDraining(r.Context(), nodes, false)
}

func (s *server) getDrain(r *http.Request, nodes []string) (any, error) {
	ctx, cancel := briefly(r.Context())
	defer cancel()
	holdings, err := s.Roster.Holdings(ctx)
	if err != nil {
		return nil, err
	}
	v := s.Roster.View()
	drain := client.Drain{Nodes: nodes, Draining: true, Obstacles: []string{}}
	for _, n := range v.Where(func(n *netmap.Node) bool { return slices.Contains(nodes, n.Name) }) {
		held := holdings[n.Name]
		drain.Draining = drain.Draining && n.Draining
		drain.Topics += held.Topics
		drain.Segments += held.Segments
		if n.Presence == netmap.Absent && held.Sole > 0 {
			drain.Obstacles = append(drain.Obstacles, fmt.Sprintf(
				"node %s is down, and %s cannot be recovered without it; start it again", n.Name, english.Plural(held.Sole, "segment", "")))
		}
	}
	drain.Done = drain.Draining && drain.Topics+drain.Segments == 0
	if drain.Topics > 0 && !slices.ContainsFunc(v.Nodes, func(n *netmap.Node) bool { return whyNotBroker(n) == "" && !slices.Contains(nodes, n.Name) }) {
		drain.Obstacles = append(drain.Obstacles, "no other broker is up to take the topics; start or add one")
	}
	if drain.Segments > 0 {
		drain.Obstacles = append(drain.Obstacles, s.storeObstacles(v)...)
	}
	return drain, nil
}

// storeObstacles says why the stores that stay may not be taking copies.
func (s *server) storeObstacles(v *netmap.View) (obstacles []string) {
	said := map[string]bool{}
	for _, ns := range s.Catalog.Namespaces("") {
		if err := s.Scheduler.CheckPlaceable(ns); err != nil && !said[err.Error()] {
			said[err.Error()] = true
			obstacles = append(obstacles, fmt.Sprintf("namespace %s has nowhere to go: %v", ns, err))
		}
	}
	for _, n := range v.Where(func(n *netmap.Node) bool { return n.Has(netmap.Store) && !n.Draining }) {
		switch {
		case n.Presence == netmap.Absent:
			obstacles = append(obstacles, fmt.Sprintf("node %s is down, so its copies do not count; start it, or remove it with --force", n.Name))
		case n.Failed:
			obstacles = append(obstacles, fmt.Sprintf("the disk of node %s has failed, so it takes no copies; replace the node", n.Name))
		case n.Full:
			obstacles = append(obstacles, fmt.Sprintf("the disk of node %s is full, so it takes no copies; free space or add a store", n.Name))
		}
	}
	return obstacles
}
