package link

// A seeded simulation of one topic in linked clusters. The decisions are the product's:
// routes and plans, the cursor, a receiver's marks, the goals of reach and the holds that
// stop retention. The logs, streams and disks around them are models.

import (
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

var (
	simSeeds = flag.Uint64("seeds", 100, "how many seeds to simulate in each topology")
	simSeed  = flag.Uint64("seed", 0, "simulate only this seed")
)

const simSteps = 4000

// simTopologies have the routes to begin and end with, and then some to change to.
var simTopologies = map[string][]string{
	"mesh":  {"a,b,c,d", "a,b,c", "b,c,d", "a>b>c>d,d>c>b>a", "none"},
	"hub":   {"b>a,c>a,d>a,a>b,a>c,a>d", "b>a,c>a,d>a", "b>a>c,d>a>c,a>b", "c>a>b,c>a>d,a>c"},
	"relay": {"a>b>c>d,d>c>b", "a>c>b>d", "a>b,b>c,c>d", "a>d,b>c>d", "d>b>c,a>b>c"},
}

type simCluster struct {
	origin topic.Origin
	// log has a record at each position. Those below first are freed, and are kept
	// for the checks alone. Those from durable on may be lost.
	log            []topic.Run
	first, durable uint64
	marks          map[topic.Origin]topic.Mark
	holds, saved   map[string]uint64
	routes         catalog.Policies
	goals          map[string]*goal
}

// simFlow is what one cluster sends to another. The stream's parts are zero without one.
type simFlow struct {
	from, to *simCluster
	cursor   *cursor
	stream   simStream
	// stale is what an ended stream may yet bring, even beside the next one.
	stale []topic.Run
}

type simStream struct {
	// offered is set from the receiver's opening until the stream ends.
	offered bool
	opening map[topic.Origin]topic.Mark
	runs    []topic.Run
	answers []simAnswer
	// parked has how far each origin that is set aside must be fetched.
	parked map[topic.Origin]topic.Mark
}

// simAnswer is a confirmation, which waits until a position is durable, or a parking.
type simAnswer struct {
	confirmation
	after   uint64
	parking bool
}

type simulation struct {
	t        *testing.T
	seed     uint64
	dice     *rand.Rand
	now      int64
	clusters []*simCluster
	flows    []*simFlow
	// changing says that routes change. Only then may there be gaps.
	changing bool
	// seen counts events, to show that a run had them.
	seen map[string]int
}

func (s *simulation) check(ok bool, format string, args ...any) {
	if !ok {
		s.t.Fatalf("seed %d: invariant broken at step %d: %s", s.seed, s.now, fmt.Sprintf(format, args...))
	}
}

func (s *simulation) cluster(name string) *simCluster { return s.clusters[name[0]-'a'] }

func (c *simCluster) name() string { return c.origin.Cluster }

// marksAt returns the marks after the records below a position.
func (c *simCluster) marksAt(position uint64) map[topic.Origin]topic.Mark {
	marks := map[topic.Origin]topic.Mark{}
	for _, r := range slices.Backward(c.log[:position]) {
		if _, found := marks[r.Origin]; !found {
			marks[r.Origin] = r.End()
		}
	}
	return marks
}

func (c *simCluster) append(run topic.Run) {
	c.log, c.marks[run.Origin] = append(c.log, run), run.End()
}

func (c *simCluster) sync() { c.durable, c.saved = uint64(len(c.log)), maps.Clone(c.holds) }

// find gives the position of an origin's first retained entry from a sequence number on.
func (c *simCluster) find(origin topic.Origin, sequence uint64) uint64 {
	for at := c.first; at < c.durable; at++ {
		if r := &c.log[at]; r.Origin == origin && len(r.Entries) > 0 && r.Next() > sequence {
			return at
		}
	}
	return c.durable
}

func (c *simCluster) scan(from, records uint64, p *plan) topic.Scanned {
	from = max(from, c.first)
	scanned := topic.Scanned{Next: max(from, min(from+records, c.durable)), Time: 1}
	for _, r := range c.log[from:scanned.Next] {
		if p.carries(r.Origin.Cluster) {
			scanned.Runs = append(scanned.Runs, r)
		}
	}
	scanned.More = scanned.Next < c.durable
	return scanned
}

func (s *simulation) publish(c *simCluster) {
	run := topic.Run{Origin: c.origin, From: c.marks[c.origin]}
	for range 1 + s.dice.IntN(3) {
		data := binary.BigEndian.AppendUint64([]byte{1, 1}, s.dice.Uint64())
		run.Entries = append(run.Entries, entry.Entry{Data: data, Messages: 1, Time: s.now})
	}
	c.append(run)
}

// sync confirms a cluster's log, and tells its cursors.
func (s *simulation) sync(c *simCluster) {
	c.sync()
	for _, f := range s.flows {
		if f.from == c && f.cursor != nil {
			f.cursor.grew(topic.Frontier{End: c.durable, Published: c.marks[c.origin].Next, Exact: true}, s.now)
		}
	}
}

// crash loses some of what is not durable, the holds that are not saved, and all streams.
func (s *simulation) crash(c *simCluster) {
	c.durable += s.dice.Uint64N(uint64(len(c.log)) - c.durable + 1)
	c.log, c.marks, c.holds = c.log[:c.durable], c.marksAt(c.durable), maps.Clone(c.saved)
	clear(c.goals)
	for _, f := range s.flows {
		if f.from == c || f.to == c {
			f.end()
		}
		if f.from == c {
			f.cursor = nil
		}
	}
}

// trim frees all that the holds allow.
func (s *simulation) trim(c *simCluster) {
	c.sync()
	end := min(topic.RoutesHold(c.routes, c.name(), c.holds), c.durable)
	if end <= c.first {
		return
	}
	for _, route := range c.routes.Routes {
		if route.From != c.name() && route.Via != c.name() {
			continue
		}
		origin, to := s.cluster(route.From).origin, s.cluster(route.To)
		have := to.marksAt(to.durable)[origin].Next
		for _, r := range c.log[c.first:end] {
			s.check(r.Origin != origin || len(r.Entries) == 0 || r.Next() <= have,
				"%s frees entry %d of %s, and %s has only %d", c.name(), r.Next()-1, route.From, route.To, have)
		}
	}
	c.first = end
	s.seen["trim"]++
}

// reach asks the destinations behind a relay.
func (s *simulation) reach(c *simCluster) {
	latest := &goal{position: c.durable, counts: countsOf(c.marksAt(c.durable), c.name())}
	for _, route := range c.routes.Routes {
		if route.From != c.name() || route.Via == "" {
			continue
		}
		to := s.cluster(route.To)
		if g := c.goals[route.To]; g == nil {
			c.goals[route.To] = latest
		} else if g.metBy(countsOf(to.marksAt(to.durable), c.name())) {
			c.holds[topic.LinkHold(route.To)], c.goals[route.To] = g.position, latest
		}
	}
}

func (f *simFlow) end() {
	f.stale = f.stream.runs
	if f.stream = (simStream{}); f.cursor != nil && f.cursor.sending {
		f.cursor.stop()
	}
}

func (f *simFlow) saveHold() {
	if f.cursor != nil {
		for _, name := range f.cursor.plan.holds {
			f.from.holds[name] = f.cursor.hold
		}
	}
}

// hear gives a cluster routes, and ends the flows whose plans they change.
func (s *simulation) hear(c *simCluster, routes catalog.Policies) {
	c.routes = routes
	for _, f := range s.flows {
		if f.from == c && f.cursor != nil && !f.cursor.plan.equal(newPlan(routes, c.name(), f.to.name())) {
			f.end()
			f.cursor = nil
		}
	}
}

// advance takes the next step towards a stream.
func (s *simulation) advance(f *simFlow) {
	from, to := f.from, f.to
	switch p := newPlan(from.routes, from.name(), to.name()); {
	case p == nil:
	case f.cursor == nil:
		hold := from.durable
		for _, name := range p.holds {
			hold = min(hold, from.holds[name])
		}
		f.cursor = new(newCursor(p, from.origin, hold))
	case !f.stream.offered:
		if theirs := newPlan(to.routes, from.name(), to.name()); theirs != nil && theirs.digest == p.digest {
			s.sync(to)
			f.stream = simStream{offered: true, opening: maps.Clone(to.marks), parked: map[topic.Origin]topic.Mark{}}
		}
	case !f.cursor.sending:
		s.sync(from)
		var outsets []outset
		for _, c := range s.clusters {
			if theirs := f.stream.opening[c.origin].Next; p.carries(c.name()) {
				outsets = append(outsets, outset{origin: c.origin, theirs: theirs, ours: from.marks[c.origin], position: from.find(c.origin, theirs)})
			}
		}
		f.cursor.begin(outsets, from.durable)
		f.saveHold()
	}
}

func (s *simulation) send(f *simFlow) {
	if c := f.cursor; c != nil && c.sending {
		var admit func(*entry.Entry) bool
		if s.dice.IntN(4) == 0 {
			admit = func(*entry.Entry) bool { return s.dice.IntN(3) > 0 }
		}
		runs, _ := c.take(c.read, f.from.scan(c.read, 1+s.dice.Uint64N(12), c.plan), admit)
		f.stream.runs = append(f.stream.runs, runs...)
	}
}

// store is what a topic does with a run.
func (s *simulation) store(c *simCluster, run topic.Run) {
	held := c.marks[run.Origin]
	if run.Skipped != "" {
		if run.From.Next > held.Next {
			origin := s.cluster(run.Origin.Cluster)
			freed := origin.marksAt(origin.first)[run.Origin].Next
			s.check(s.changing && run.From.Next <= freed, "%s does without entries %d to %d of %s, which has freed %d",
				c.name(), held.Next, run.From.Next-1, origin.name(), freed)
			c.append(run)
			s.seen["gap"]++
		}
		return
	}
	fresh, err := held.Admit(run)
	s.check(err == nil, "%s refuses a run: %v", c.name(), err)
	if len(fresh.Entries) < len(run.Entries) {
		s.seen["overlap"]++
	}
	if len(fresh.Entries) > 0 {
		c.append(fresh)
	}
}

func (s *simulation) receive(f *simFlow) {
	stream := &f.stream
	if len(f.stale) > 0 && s.dice.IntN(2) == 0 {
		if run := f.stale[0]; run.Skipped == "" && run.From.Next <= f.to.marks[run.Origin].Next {
			s.store(f.to, run)
		}
		f.stale = f.stale[1:]
	}
	for n := 1 + s.dice.IntN(8); n > 0 && len(stream.runs) > 0; n-- {
		run := stream.runs[0]
		stream.runs = stream.runs[1:]
		answer := simAnswer{confirmation: confirmation{run.Origin, run.Next()}}
		if _, parked := stream.parked[run.Origin]; parked {
			continue
		} else if answer.parking = run.Skipped != "" && run.Origin != f.from.origin; answer.parking {
			stream.parked[run.Origin] = run.From
		} else {
			s.store(f.to, run)
			answer.after = uint64(len(f.to.log))
		}
		stream.answers = append(stream.answers, answer)
	}
}

func (s *simulation) answer(f *simFlow) {
	for n := 1 + s.dice.IntN(8); n > 0 && len(f.stream.answers) > 0 && f.stream.answers[0].after <= f.to.durable; n-- {
		a := f.stream.answers[0]
		f.stream.answers = f.stream.answers[1:]
		var err error
		if a.parking {
			err = f.cursor.park(a.origin)
		} else {
			err = f.cursor.confirm(a.origin, a.count)
		}
		s.check(err == nil, "%s rejects an answer of %s: %v", f.from.name(), f.to.name(), err)
	}
}

// fetch gets from its origin what a relay lacks, and has the stream start anew.
func (s *simulation) fetch(f *simFlow) {
	for _, from := range s.clusters {
		need, parked := f.stream.parked[from.origin]
		if !parked || !from.routes.Routed(from.name(), f.to.name()) {
			continue
		}
		s.sync(from)
		have, only := f.to.marks[from.origin].Next, &plan{legs: map[string]leg{from.name(): {}}}
		c := newCursor(only, from.origin, 0)
		c.begin([]outset{{origin: from.origin, theirs: have, ours: from.marks[from.origin], position: from.find(from.origin, have)}}, from.durable)
		runs, _ := c.take(c.read, from.scan(c.read, 12, only), nil)
		for _, run := range runs {
			if f.to.marks[from.origin].Next < need.Next {
				s.store(f.to, run)
			}
		}
		if s.seen["fetch"]++; f.to.marks[from.origin].Next >= need.Next {
			f.end()
		}
		return
	}
}

// work is one step of a system in which nothing fails.
func (s *simulation) work() {
	c, f := s.clusters[s.dice.IntN(len(s.clusters))], s.flows[s.dice.IntN(len(s.flows))]
	switch s.dice.IntN(12) {
	case 0:
		s.sync(c)
	case 1:
		s.trim(c)
	case 2:
		s.reach(c)
	case 3:
		f.saveHold()
	case 4:
		s.fetch(f)
	case 5:
		s.advance(f)
	case 6, 7:
		s.send(f)
	case 8, 9:
		s.receive(f)
	default:
		s.answer(f)
	}
}

// settled reports whether every route is served, and every cluster has freed its log.
func (s *simulation) settled() bool {
	for _, c := range s.clusters {
		for _, to := range c.routes.Destinations(c.name()) {
			if s.cluster(to).marks[c.origin] != c.marks[c.origin] {
				return false
			}
		}
		if c.first < uint64(len(c.log)) {
			return false
		}
	}
	return true
}

// compare checks each log, entry by entry, against those of the origins.
func (s *simulation) compare(everRouted map[[2]string]bool) {
	published := map[topic.Origin][]entry.Entry{}
	for _, c := range s.clusters {
		for _, r := range c.log {
			if r.Origin == c.origin {
				published[c.origin] = append(published[c.origin], r.Entries...)
			}
		}
	}
	for _, c := range s.clusters {
		next := map[topic.Origin]uint64{}
		for _, r := range c.log {
			origin := r.Origin
			s.check(origin == c.origin || everRouted[[2]string{origin.Cluster, c.name()}], "%s has entries of %s", c.name(), origin.Cluster)
			if r.Skipped != "" {
				next[origin] = r.From.Next
			}
			for _, e := range r.Entries {
				s.check(next[origin] < uint64(len(published[origin])) && slices.Equal(e.Data, published[origin][next[origin]].Data),
					"%s has another entry in place %d of %s", c.name(), next[origin], origin.Cluster)
				next[origin]++
			}
		}
	}
}

func (s *simulation) run(plans []catalog.Policies) {
	for _, name := range []string{"a", "b", "c", "d"} {
		c := &simCluster{
			origin: topic.Origin{Cluster: name, Log: 1}, routes: plans[0],
			marks: map[topic.Origin]topic.Mark{}, holds: map[string]uint64{}, saved: map[string]uint64{}, goals: map[string]*goal{},
		}
		for _, other := range s.clusters {
			s.flows = append(s.flows, &simFlow{from: c, to: other}, &simFlow{from: other, to: c})
		}
		s.clusters = append(s.clusters, c)
	}
	everRouted, newest := map[[2]string]bool{}, plans[0]
	choose := func(p catalog.Policies) {
		newest = p
		for _, r := range p.Routes {
			everRouted[[2]string{r.From, r.To}] = true
		}
	}
	choose(plans[0])
	for s.now = 1; s.now < simSteps; s.now++ {
		switch c, roll := s.clusters[s.dice.IntN(len(s.clusters))], s.dice.IntN(1000); {
		case roll < 2 && s.changing:
			choose(plans[s.dice.IntN(len(plans))])
		case roll < 6:
			s.crash(c)
		case roll < 20:
			s.flows[s.dice.IntN(len(s.flows))].end()
		case roll < 60:
			s.hear(c, newest) // Each cluster hears of a change in its own time.
		case roll < 120:
			s.publish(c)
		default:
			s.work()
		}
	}
	for _, c := range s.clusters {
		s.hear(c, plans[0])
	}
	for ; !s.settled(); s.now++ {
		s.check(s.now < 50*simSteps, "the copies do not finish, or a log is held for nobody")
		s.work()
	}
	s.compare(everRouted)
}

func TestSeeds(t *testing.T) {
	for name, texts := range simTopologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var plans []catalog.Policies
			for _, text := range texts {
				p, err := catalog.ParsePlan(text)
				require.NoError(t, err)
				routes, err := p.Routes(nil)
				require.NoError(t, err)
				plans = append(plans, catalog.Policies{Routes: routes})
			}
			first, last, seen := uint64(1), *simSeeds, map[string]int{}
			if *simSeed != 0 {
				first, last = *simSeed, *simSeed
			}
			for seed := first; seed <= last; seed++ {
				s := simulation{t: t, seed: seed, dice: rand.New(rand.NewPCG(seed, 0)), changing: seed%3 != 0, seen: seen}
				s.run(plans)
			}
			if t.Log(seen); last-first >= 30 {
				require.Subset(t, slices.Collect(maps.Keys(seen)), []string{"trim", "gap", "fetch", "overlap"}, "the run proves less than it should")
			}
		})
	}
}
