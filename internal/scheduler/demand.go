package scheduler

import (
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// Forecast is what the pilot last told a broker of the demand on its busiest
// topics. An owner cannot see what is consumed in other regions.
type Forecast struct {
	// Regions names the regions that Topics refer to by index.
	Regions []string                           `json:"regions"`
	Topics  map[names.Topic][]navigator.Demand `json:"topics"`
}

// Expect replaces the forecast, which guides the choice of ensembles.
func (s *Scheduler) Expect(f *Forecast) { s.forecast.Store(f) }

// demandOf returns a topic's demand in the chart's regions, or nil if it is not known.
func (s *Scheduler) demandOf(chart *navigator.Map, name names.Topic) (demand []navigator.Demand) {
	f := s.forecast.Load()
	if f == nil {
		return nil
	}
	for _, d := range f.Topics[name] {
		if d.Region < 0 || d.Region >= len(f.Regions) {
			continue
		}
		if d.Region = chart.RegionIndex(f.Regions[d.Region]); d.Region >= 0 {
			demand = append(demand, d)
		}
	}
	return demand
}

// PolicyOf is what a namespace asks of placement.
func (s *Scheduler) PolicyOf(ns names.Namespace) navigator.Policy {
	return navigatorPolicy(s.durability(ns), s.catalog.NamespacePolicy(ns))
}
