package main

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// kind is how a topic's clients are spread: the share of its publishing and of its
// consuming in each of some regions, which are drawn at random.
type kind struct{ publish, consume []float64 }

var kinds = map[string]kind{
	"regional": {[]float64{0.9, 0.1}, []float64{0.9, 0.1}},
	"pipeline": {[]float64{1, 0}, []float64{0, 1}},
	"shared":   {[]float64{0.6, 0.3, 0.1}, []float64{0.6, 0.3, 0.1}},
	"global":   {[]float64{1. / 3, 1. / 3, 1. / 3}, []float64{1. / 3, 1. / 3, 1. / 3}},
}

// dealKinds lists each kind as often as the mix says.
func dealKinds(mix map[string]int) ([]kind, error) {
	var deck []kind
	for _, name := range slices.Sorted(maps.Keys(mix)) {
		k, ok := kinds[name]
		if !ok || mix[name] < 0 || mix[name] > 100 {
			return nil, fmt.Errorf("--mix has %s=%d, but takes parts from 0 to 100 of %s", name, mix[name], strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
		}
		deck = append(deck, slices.Repeat([]kind{k}, mix[name])...)
	}
	if len(deck) == 0 {
		return nil, errors.New("--mix must have a part above 0")
	}
	return deck, nil
}

// audience is the clients of one topic in one region.
type audience struct {
	mean   navigator.Demand
	trace  *trace
	offset int
}

// workload is the demand on a cluster's topics at every step.
type workload struct {
	names     []string
	audiences [][]audience
}

// recipe is what workloads are drawn from.
type recipe struct {
	traces []*trace
	kinds  []kind
}

// draw makes topics that on average take the given share of the brokers' capacity.
// Each trace is a namespace.
func (r recipe) draw(places []place, topics, brokers int, load float64, random *rand.Rand) *workload {
	w := &workload{}
	var total navigator.Resources
	for i := range topics {
		namespace, k := random.IntN(len(r.traces)), r.kinds[random.IntN(len(r.kinds))]
		trace, regions := r.traces[namespace], random.Perm(len(places))
		bytes := math.Exp(random.NormFloat64())
		entries, subscriptions := bytes/float64(int(256)<<random.IntN(5)), float64(1+random.IntN(3))
		var audiences []audience
		for j := range min(len(k.publish), len(places)) {
			rate := navigator.Rate{Bytes: bytes, Entries: entries}
			mean := navigator.Demand{Region: regions[j], Published: times(rate, k.publish[j]), Consumed: times(rate, k.consume[j]*subscriptions)}
			audiences = append(audiences, audience{mean, trace, trace.offset(places[regions[j]].Zone, random.IntN)})
			total = plus(total, navigator.Load([]navigator.Demand{mean}), 1)
		}
		w.names, w.audiences = append(w.names, fmt.Sprintf("persistent://public/trace-%d/topic-%d", namespace, i)), append(w.audiences, audiences)
	}
	total.Memory = 0 // Most of it does not grow with demand.
	scale := load * float64(brokers) / usage(total)
	for _, audiences := range w.audiences {
		for i := range audiences {
			mean := &audiences[i].mean
			mean.Published, mean.Consumed = times(mean.Published, scale), times(mean.Consumed, scale)
		}
	}
	return w
}

func times(r navigator.Rate, factor float64) navigator.Rate {
	return navigator.Rate{Bytes: r.Bytes * factor, Entries: r.Entries * factor}
}

// at gives the topics, without owners, with the demand that their traces have in a step.
func (w *workload) at(step int) []navigator.Topic {
	return w.scaled(func(a audience) float64 { return a.trace.shape[(a.offset+step)%len(a.trace.shape)] })
}

// scaled gives the topics with each audience at some multiple of its mean. What is
// published is consumed: a topic's consuming is divided as its audiences' activity is,
// and its total follows the publishing.
func (w *workload) scaled(activity func(audience) float64) []navigator.Topic {
	topics := make([]navigator.Topic, len(w.names))
	for i, audiences := range w.audiences {
		demand := make([]navigator.Demand, len(audiences))
		var published, meanPublished, consumed, meanConsumed float64
		for j, a := range audiences {
			factor := activity(a)
			demand[j] = navigator.Demand{Region: a.mean.Region, Published: times(a.mean.Published, factor), Consumed: times(a.mean.Consumed, max(factor, 1e-6))}
			published, meanPublished = published+demand[j].Published.Bytes, meanPublished+a.mean.Published.Bytes
			consumed, meanConsumed = consumed+demand[j].Consumed.Bytes, meanConsumed+a.mean.Consumed.Bytes
		}
		for j := range demand {
			demand[j].Consumed = times(demand[j].Consumed, published/meanPublished*meanConsumed/consumed)
		}
		topics[i] = navigator.Topic{Name: w.names[i], Owner: -1, Demand: demand}
	}
	return topics
}

func entries(demand ...navigator.Demand) (sum float64) {
	for _, d := range demand {
		sum += d.Published.Entries + d.Consumed.Entries
	}
	return sum
}

// withGoal copies topics and sets their goal.
func withGoal(topics []navigator.Topic, goal navigator.Goal) []navigator.Topic {
	topics = slices.Clone(topics)
	for i := range topics {
		topics[i].Policy.Goal = goal
	}
	return topics
}
