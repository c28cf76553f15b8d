package forecast

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

const (
	// DefaultModels keeps the saved state under 1 MB.
	DefaultModels = 512
	// Past maxSeries, which take about 100 MB, a topic's demand is passed on as measured.
	maxSeries = 400_000

	// A topic that is missing from rounds keeps its demand for heldFor seconds, and is then idle.
	heldFor = 60
	// How long an idle series is remembered, in seconds.
	keptUnlisted  = 3600
	keptListed    = 25 * 3600
	keptWithModel = 8 * 24 * 3600
)

// Options tune a Tracker. The zero value has the defaults.
type Options struct {
	// Models limits how many series have a model. Zero is DefaultModels. Negative is
	// none: demand is smoothed, and never forecast.
	Models int
}

// Status counts a Tracker's models, and those that are now better than "same as now".
type Status struct {
	Models  int `json:"models"`
	Trusted int `json:"trusted"`
}

// Tracker follows the demand of each region on each topic.
//
// Models go to the busiest namespaces and topics, region by region. Any other
// topic is expected to keep its recent share of its namespace's forecast, for as
// long as that beats "same as now" on that topic.
type Tracker struct {
	models     int
	topics     map[string]*subject
	namespaces map[string]*subject
	series     int
	last       float64 // the time of the last round
	reviewed   int64   // the window in which models were last given out
}

// subject is a topic or a namespace.
type subject struct {
	series []*series
	listed float64 // when it was last in a round
}

func (s *subject) in(region string) *series {
	if s != nil {
		for _, one := range s.series {
			if one.region == region {
				return one
			}
		}
	}
	return nil
}

// round is what all series share in one Update.
type round struct {
	at                      time.Time
	now, elapsed            float64
	recentShare, usualShare float64
}

// NewTracker returns a Tracker that knows nothing yet.
func NewTracker(o Options) *Tracker {
	return &Tracker{models: max(0, cmp.Or(o.Models, DefaultModels)), topics: map[string]*subject{}, namespaces: map[string]*subject{}}
}

// Update takes each topic's Demand as measured since the last call, replaces it with the
// smoothed demand, and sets its Forecast, which is empty for "same as now". The slices that
// held the measurements are not written to. Regions are known by their names in m, so
// their indexes may change between calls.
func (t *Tracker) Update(at time.Time, m *navigator.Map, topics []navigator.Topic) {
	r := t.begin(at)
	tracked := make([]*subject, len(topics))
	for i := range topics {
		tracked[i] = t.measure(r, m, &topics[i])
	}
	t.advance(r)

	regions := make(map[string]int, len(m.Regions))
	for i, region := range m.Regions {
		regions[region.Name] = i
	}
	for i, s := range tracked {
		topics[i].Forecast = nil
		if s != nil {
			topics[i].Demand, topics[i].Forecast = s.outlook(r, regions)
		}
	}
	if n := windowAt(r.now); n != t.reviewed {
		t.reviewed = n
		t.forget(r.now)
		t.giveOutModels()
	}
}

// Status counts the models.
func (t *Tracker) Status() (status Status) {
	t.each(func(_ bool, _ string, s *series) {
		if s.model != nil {
			status.Models++
			if s.model.Trusted() {
				status.Trusted++
			}
		}
	})
	return status
}

func (t *Tracker) begin(at time.Time) round {
	now := seconds(at)
	elapsed := now - t.last
	if t.last == 0 || elapsed <= 0 || elapsed > longestGap {
		// The clock has jumped, or nobody was watching: that time does not count as idle.
		for _, s := range t.topics {
			s.listed += elapsed
		}
		t.each(func(_ bool, _ string, s *series) { s.active += elapsed })
		elapsed = quickMemory
	}
	t.last = now
	return round{at, now, elapsed, -math.Expm1(-elapsed / window), -math.Expm1(-elapsed / (24 * 3600))}
}

// measure notes a topic's demand, and returns nil if the topic is not followed.
func (t *Tracker) measure(r round, m *navigator.Map, topic *navigator.Topic) *subject {
	s := t.topics[topic.Name]
	for _, d := range topic.Demand {
		raw := ratesOf(d)
		if d.Region < 0 || d.Region >= len(m.Regions) || raw.size() <= idle {
			continue
		}
		one := s.in(m.Regions[d.Region].Name)
		if one == nil {
			if t.series >= maxSeries {
				return nil
			}
			one = t.topicSeries(topic.Name, m.Regions[d.Region].Name)
			s = t.topics[topic.Name]
		}
		one.raw = one.raw.plus(raw, 1)
	}
	if s != nil {
		s.listed = r.now
	}
	return s
}

func (t *Tracker) topicSeries(topic, region string) *series {
	s := t.seriesOf(t.topics, topic, region)
	s.namespace = t.seriesOf(t.namespaces, namespaceOf(topic), region)
	return s
}

func (t *Tracker) seriesOf(subjects map[string]*subject, name, region string) *series {
	s := subjects[name]
	if s == nil {
		s = &subject{}
		subjects[name] = s
	}
	one := s.in(region)
	if one == nil {
		one = &series{region: region, active: t.last}
		s.series = append(s.series, one)
		t.series++
	}
	return one
}

// namespaceOf gives tenant/namespace from a topic's name, with or without its scheme.
func namespaceOf(topic string) string {
	if _, rest, ok := strings.Cut(topic, "://"); ok {
		topic = rest
	}
	tenant, rest, ok := strings.Cut(topic, "/")
	if !ok {
		return ""
	}
	namespace, _, _ := strings.Cut(rest, "/")
	return topic[:len(tenant)+1+len(namespace)]
}

func (t *Tracker) advance(r round) {
	for _, topic := range t.topics {
		missing := r.now - topic.listed
		for _, s := range topic.series {
			if missing > 0 && missing <= heldFor {
				s.raw = s.now.mean
			}
			s.namespace.raw = s.namespace.raw.plus(s.raw, 1)
			s.advance(r)
		}
	}
	for _, namespace := range t.namespaces {
		for _, s := range namespace.series {
			s.advance(r)
		}
	}
}

func (s *subject) outlook(r round, regions map[string]int) (now, ahead []navigator.Demand) {
	both := make([]navigator.Demand, 2*len(s.series))
	now, ahead = both[:0:len(s.series)], both[len(s.series):len(s.series)]
	differs := false
	for _, one := range s.series {
		region, ok := regions[one.region]
		if !ok {
			continue
		}
		if one.now.mean.size() > idle {
			now = append(now, one.now.mean.demand(region))
		}
		expected, forecast := one.forecast(r)
		differs = differs || forecast
		if forecast || expected.size() > idle {
			ahead = append(ahead, expected.demand(region))
		}
	}
	if !differs {
		return now, nil
	}
	return now, ahead
}

func (t *Tracker) each(visit func(namespace bool, name string, s *series)) {
	for i, subjects := range []map[string]*subject{t.namespaces, t.topics} {
		for name, subject := range subjects {
			for _, s := range subject.series {
				visit(i == 0, name, s)
			}
		}
	}
}

// forget drops idle series. A namespace's stays for as long as one of its topics' does.
func (t *Tracker) forget(now float64) {
	needed := map[*series]bool{}
	for _, subjects := range []map[string]*subject{t.topics, t.namespaces} {
		for name, subject := range subjects {
			subject.series = slices.DeleteFunc(subject.series, func(s *series) bool {
				kept := float64(keptUnlisted)
				if s.model != nil {
					kept = keptWithModel
				} else if subject.listed == now {
					kept = keptListed
				}
				if now-s.active <= kept || needed[s] {
					needed[s.namespace] = true
					return false
				}
				t.series--
				return true
			})
			if len(subject.series) == 0 {
				delete(subjects, name)
			}
		}
	}
}

// giveOutModels leaves the models with the busiest series. A namespace is at least as
// busy as its topics, so it comes first. To take a model away, a series must be twice as busy.
func (t *Tracker) giveOutModels() {
	type claim struct {
		name     string
		series   *series
		strength float64
	}
	claims := make([]claim, 0, t.series)
	t.each(func(namespace bool, name string, s *series) {
		strength := s.usual
		if namespace {
			strength *= 2
		}
		if s.model != nil {
			strength *= 2
		}
		claims = append(claims, claim{name, s, strength})
	})
	slices.SortFunc(claims, func(a, b claim) int {
		if a.strength != b.strength {
			return cmp.Compare(b.strength, a.strength)
		}
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.series.region, b.series.region))
	})
	for rank, c := range claims {
		if rank >= t.models {
			c.series.model = nil
		} else if c.series.model == nil {
			c.series.model = &Model{}
		}
	}
}
