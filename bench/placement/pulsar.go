package main

import (
	"cmp"
	"math"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// The defaults of Pulsar 4.2's ModularLoadManagerImpl, ThresholdShedder and LeastLongTermMessageRate.
const (
	sheddingInterval    = time.Minute      // loadBalancerSheddingIntervalMinutes
	sheddingGrace       = 30 * time.Minute // loadBalancerSheddingGracePeriodMinutes
	sheddingThreshold   = 0.10             // loadBalancerBrokerThresholdShedderPercentage
	sheddingMargin      = 0.05
	leastShedThroughput = 10 << 20 // loadBalancerBundleUnloadMinThroughputThreshold
	usageHistory        = 0.9      // loadBalancerHistoryResourcePercentage
	overloadedUsage     = 0.85     // loadBalancerBrokerOverloadedThresholdPercentage
	shortSamples        = 10
	longSamples         = 1000
)

// pulsarPlacer follows Pulsar's default load manager. Each topic is a bundle of its own,
// which gives it a finer choice than Pulsar has.
type pulsarPlacer struct {
	brokers int
	random  *rand.Rand

	samples int
	bundles []bundle
	usage   []float64 // of each broker, now
	history []float64 // and its running mean
}

type bundle struct {
	namespace                 string
	throughput                float64
	shortThroughput, longRate float64
	unloaded                  time.Time
}

func (p *pulsarPlacer) place(now time.Time, topics []navigator.Topic, owners []int) {
	if p.bundles == nil {
		p.bundles, p.usage = make([]bundle, len(topics)), make([]float64, p.brokers)
		for i := range topics {
			p.bundles[i].namespace = path.Dir(topics[i].Name)
		}
		p.sample(topics)
		for i := range topics {
			owners[i] = p.leastLoaded(i, owners)
		}
	}
	for since := time.Duration(0); since < step; since += sheddingInterval {
		p.sample(topics)
		p.measure(topics, owners)
		for _, i := range p.shed(now.Add(since), owners) {
			if to := p.leastLoaded(i, owners); to != owners[i] {
				owners[i], p.bundles[i].unloaded = to, now.Add(since)
			}
		}
	}
}

func (p *pulsarPlacer) sample(topics []navigator.Topic) {
	p.samples++
	for i := range topics {
		b := &p.bundles[i]
		b.throughput = 0
		for _, d := range topics[i].Demand {
			b.throughput += d.Published.Bytes + d.Consumed.Bytes
		}
		b.shortThroughput += (b.throughput - b.shortThroughput) / float64(min(p.samples, shortSamples))
		b.longRate += (entries(topics[i].Demand...) - b.longRate) / float64(min(p.samples, longSamples))
	}
}

func (p *pulsarPlacer) measure(topics []navigator.Topic, owners []int) {
	used := make([]navigator.Resources, p.brokers)
	for i, owner := range owners {
		used[owner] = plus(used[owner], navigator.Load(topics[i].Demand), 1)
	}
	for broker := range used {
		p.usage[broker] = usage(used[broker])
	}
	if p.history == nil {
		p.history = slices.Clone(p.usage)
	}
	for broker := range used {
		p.history[broker] = usageHistory*p.history[broker] + (1-usageHistory)*p.usage[broker]
	}
}

// shed picks the largest bundles of each broker that is well above the mean.
func (p *pulsarPlacer) shed(now time.Time, owners []int) (chosen []int) {
	mean := 0.0
	for _, usage := range p.history {
		mean += usage / float64(p.brokers)
	}
	for broker, usage := range p.history {
		if usage < mean+sheddingThreshold {
			continue
		}
		var own []int
		throughput := 0.0
		for i, owner := range owners {
			if owner == broker {
				own, throughput = append(own, i), throughput+p.bundles[i].throughput
			}
		}
		excess := throughput * (usage - mean - sheddingThreshold + sheddingMargin)
		if excess < leastShedThroughput || len(own) < 2 {
			continue
		}
		slices.SortStableFunc(own, func(a, b int) int { return cmp.Compare(p.bundles[b].shortThroughput, p.bundles[a].shortThroughput) })
		for _, i := range own {
			if excess > 0 && now.Sub(p.bundles[i].unloaded) >= sheddingGrace {
				chosen, excess = append(chosen, i), excess-p.bundles[i].shortThroughput
			}
		}
	}
	return chosen
}

// leastLoaded picks, among the brokers with the fewest bundles of the namespace, that with
// the least long-term message rate. If they are all overloaded, it picks among all brokers.
func (p *pulsarPlacer) leastLoaded(topic int, owners []int) int {
	rates, siblings := make([]float64, p.brokers), make([]int, p.brokers)
	for i, owner := range owners {
		if owner >= 0 {
			rates[owner] += p.bundles[i].longRate
			if p.bundles[i].namespace == p.bundles[topic].namespace {
				siblings[owner]++
			}
		}
	}
	order := p.random.Perm(p.brokers)
	for _, mostSiblings := range []int{slices.Min(siblings), math.MaxInt} {
		best := -1
		for _, broker := range order {
			if siblings[broker] <= mostSiblings && p.usage[broker] <= overloadedUsage && (best < 0 || rates[broker] < rates[best]) {
				best = broker
			}
		}
		if best >= 0 {
			return best
		}
	}
	return order[0]
}
