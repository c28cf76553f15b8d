package admin

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
)

const (
	mapPath      = own + "/map"
	mapTopicPath = mapPath + "/topics/{domain}/{tenant}/{ns}/{topic}"

	maxWhatIfs = 100
)

var mapStatuses = []errorStatus{
	{http.StatusBadRequest, []error{navigator.ErrWhatIf, catalog.ErrPrice}},
	{http.StatusServiceUnavailable, []error{pilot.ErrNoLeader, navigator.ErrNoTopic}},
}

// mapRoutes leaves to superusers whatever names the topics of all tenants, or spends
// what they share.
func (s *server) mapRoutes() []route {
	return []route{
		handle("GET "+mapPath, auth.Operate, s.getMap),
		handle("GET "+mapPath+"/plan", auth.Operate, s.plan),
		handle("GET "+mapPath+"/moves", auth.Operate, func(r *http.Request) (any, error) { return latest(r, s.Pilot.Moves()) }),
		handle("GET "+mapPath+"/pins", auth.Operate, func(*http.Request) (any, error) { return s.Pilot.Pins(), nil }),
		handle("POST "+mapPath+"/pause", auth.Operate, func(r *http.Request) (any, error) { return nil, s.Pilot.Pause(r.Context()) }),
		handle("POST "+mapPath+"/resume", auth.Operate, func(r *http.Request) (any, error) { return nil, s.Pilot.Resume(r.Context()) }),
		handle("GET "+mapPath+"/prices", auth.Operate, s.getPrices),
		handle("PATCH "+mapPath+"/prices", auth.Operate, s.changePrices),
		handle("GET "+mapTopicPath+"/explain", auth.Administer, onTopic(s.explain)),
		handle("GET "+mapTopicPath+"/moves", auth.Administer, onTopic(s.topicMoves)),
		handle("GET "+mapTopicPath+"/route", auth.Lookup, onTopic(s.route)),
		handle("PUT "+mapTopicPath+"/pin", auth.Operate, onTopic(s.pin)),
		handle("DELETE "+mapTopicPath+"/pin", auth.Operate, onTopic(func(r *http.Request, name names.Topic) (any, error) {
			return nil, s.Pilot.Unpin(r.Context(), name)
		})),
	}
}

// getMap puts names in the place of the navigator's indexes.
func (s *server) getMap(r *http.Request) (any, error) {
	o, err := s.Pilot.Map(r.Context())
	if err != nil {
		return nil, err
	}
	chart, v := o.Map.Clone(), s.Roster.View()
	m := client.Map{
		Version: chart.Version, Leader: o.Leader, Planned: o.Planned, Paused: o.Paused, Nodes: []client.MapNode{}, Paths: []client.MapPath{},
		ActiveTopics: o.Active, Totals: o.Totals, WaitingMoves: o.Waiting, Pins: len(s.Pilot.Pins()), Forecast: o.Forecast,
	}
	for i, from := range chart.Regions {
		region := client.MapRegion{
			Name: from.Name, Stores: from.Stores, Compute: from.Compute, Storage: from.Storage, Published: o.Demand[i].Published, Consumed: o.Demand[i].Consumed,
		}
		if at := slices.IndexFunc(o.Brokers, func(n navigator.Need) bool { return n.Region == from.Name }); at >= 0 {
			region.Brokers, region.BrokersNeeded = o.Brokers[at].Have, o.Brokers[at].Need
		}
		m.Regions = append(m.Regions, region)
		for j, to := range chart.Regions {
			if i != j {
				m.Paths = append(m.Paths, client.MapPath{From: from.Name, To: to.Name, Path: chart.Paths[i][j], Flow: v.Path(from.Name, to.Name).Flow, Egress: from.Egress[j]})
			}
		}
	}
	for i, n := range chart.Nodes {
		owned := o.Owned[i]
		node := client.MapNode{
			Name: n.Name, Region: chart.Regions[n.Region].Name, Capacity: n.Capacity, Starved: n.Starved, Topics: owned.Topics, ActiveTopics: owned.Active,
		}
		member := v.Node(n.Name)
		if member == nil {
			node.Closed = "was removed"
		} else if n.Closed {
			node.Closed = cmp.Or(whyNotBroker(member), "is outside ownerRegions")
		}
		// The planner's own figures leave out what is too small to matter to it.
		if member != nil && member.Presence != netmap.Absent {
			node.Used = navigator.Resources{
				CPU: member.CPU * member.Cores, Memory: member.Memory * float64(member.MemoryBytes), Network: member.Network * member.Bandwidth,
			}
		}
		m.Nodes = append(m.Nodes, node)
	}
	return m, nil
}

// onlyParameter returns the values of the one query parameter that an endpoint takes.
func onlyParameter(r *http.Request, name string) ([]string, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, refuse(errBadRequest, "the query is malformed: %.200s", err)
	}
	for other := range query {
		if other != name {
			return nil, refuse(errBadRequest, "there is no parameter %.40q here, only %s", other, name)
		}
	}
	return query[name], nil
}

func (s *server) plan(r *http.Request) (any, error) {
	whatIfs, err := onlyParameter(r, "what_if")
	if err != nil {
		return nil, err
	} else if len(whatIfs) > maxWhatIfs {
		return nil, refuse(errBadRequest, "a plan takes at most %d what-ifs, not %d", maxWhatIfs, len(whatIfs))
	}
	plan, err := s.Pilot.Plan(r.Context(), whatIfs...)
	plan.Moves, plan.Brokers = list(plan.Moves), list(plan.Brokers)
	return plan, err
}

// latest cuts a list of moves to the count that a request asks for.
func latest(r *http.Request, moves []scheduler.Moved) (any, error) {
	counts, err := onlyParameter(r, "count")
	for _, text := range counts {
		count, err := strconv.Atoi(text)
		if err != nil || count < 1 {
			return nil, refuse(errBadRequest, "count must be a number from 1 up, not %.40q", text)
		}
		moves = moves[:min(count, len(moves))]
	}
	return list(moves), err
}

func (s *server) pin(r *http.Request, name names.Topic) (any, error) {
	var pin navigator.Pin
	if err := readOwnBody(r, &pin); err != nil {
		return nil, err
	}
	s.settledView(r.Context())
	return nil, s.Pilot.Pin(r.Context(), name, pin)
}

func (s *server) getPrices(*http.Request) (any, error) {
	prices, _ := s.Catalog.Prices()
	return client.Prices{Prices: prices, Regions: netmap.Regions(s.Roster.View().Nodes)}, nil
}

func (s *server) changePrices(r *http.Request) (any, error) {
	var body client.PriceChanges
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	prices, err := s.Catalog.ChangePrices(r.Context(), body.Changes, body.Replace)
	return client.Prices{Prices: prices, Regions: netmap.Regions(s.Roster.View().Nodes)}, err
}
