package navigator

import "slices"

const (
	// syncMs is what a publish takes without any path between regions.
	syncMs = 2
	// usualEntryBytes stands in where only the bytes of some traffic are known.
	usualEntryBytes = 1 << 10
)

// traffic is a topic's demand, made sane and gathered by the region that serves it.
type traffic struct {
	flows               []Demand
	published, consumed Rate
	cores               float64
	// doorstep is what clients add that must go to another region to be served.
	doorstep terms
}

// terms is what a topic costs wherever in one region its owner is. Times are summed
// over the entries of a second, and prices are for an hour.
type terms struct {
	publishMs, consumeMs float64
	// wait is the worth of those times.
	wait        float64
	egressBytes float64
	egressBill  float64
	// restBill is for compute and storage.
	restBill float64
}

func (t *terms) bill() float64 { return t.egressBill + t.restBill }

func (t *terms) send(l *leg, bytes float64) {
	t.egressBytes += bytes * l.crossings
	t.egressBill += bytes * l.price
}

func (t *terms) publish(l *leg, entries float64) {
	t.publishMs += entries * l.ms
	t.wait += entries * l.wait
}

// deliver counts one way of a round trip.
func (t *terms) deliver(l *leg, entries float64) {
	t.consumeMs += entries * l.ms / 2
	t.wait += entries * l.wait / 2
}

func (c *class) objective(t *terms) float64 { return t.wait + c.billWeight*t.bill() }

func (r Rate) scaled(by float64) Rate {
	r = Rate{Bytes: sane(r.Bytes) * by, Entries: sane(r.Entries) * by}
	if r.Entries == 0 {
		r.Entries = r.Bytes / usualEntryBytes
	}
	return r
}

func (r *Rate) add(other Rate) {
	r.Bytes += other.Bytes
	r.Entries += other.Entries
}

// gather adds a share of some demand to t.
func (c *class) gather(t *traffic, demand []Demand, share float64) {
	for i := range demand {
		d := &demand[i]
		published, consumed := d.Published.scaled(share), d.Consumed.scaled(share)
		if !c.m.hasRegion(d.Region) || published.Entries+consumed.Entries == 0 {
			continue
		}
		door := c.door(d.Region)
		if door != d.Region {
			in, out := c.leg(d.Region, door), c.leg(door, d.Region)
			t.doorstep.publish(&in, published.Entries)
			t.doorstep.send(&in, published.Bytes)
			t.doorstep.deliver(&out, consumed.Entries)
			t.doorstep.send(&out, consumed.Bytes)
		}
		at := slices.IndexFunc(t.flows, func(f Demand) bool { return f.Region == door })
		if at < 0 {
			at, t.flows = len(t.flows), append(t.flows, Demand{Region: door})
		}
		t.flows[at].Published.add(published)
		t.flows[at].Consumed.add(consumed)
		t.published.add(published)
		t.consumed.add(consumed)
	}
	t.cores = Load(t.flows).CPU * c.m.effort()
}

func (t *traffic) entries() float64 { return t.published.Entries + t.consumed.Entries }

// fed is how many bytes a region needs for its consumers. Subscriptions share them,
// so it is no more than is published, unless they only read the past.
func (t *traffic) fed(f *Demand) float64 {
	if t.published.Bytes == 0 {
		return f.Consumed.Bytes
	}
	return min(f.Consumed.Bytes, t.published.Bytes)
}

// termsAt prices a topic with its owner in a region and the best ensemble for that.
func (c *class) termsAt(t *traffic, owner int) terms {
	var room [usualCopies]int
	s := c.site(owner)
	return c.terms(t, s, c.ensemble(t, s, room[:0]))
}

func (c *class) terms(t *traffic, s *site, ensemble []int) terms {
	sum := t.doorstep
	sum.restBill = t.cores * sane(c.m.Regions[s.region].Compute)
	sum.publish(&leg{ms: syncMs, wait: syncMs * c.waitWorth}, t.published.Entries)
	sum.publish(s.confirmation(ensemble), t.published.Entries)
	for _, r := range ensemble {
		sum.send(&s.links[r].out, t.published.Bytes)
		sum.restBill += t.published.Bytes * s.links[r].storage
	}
	for i := range t.flows {
		f := &t.flows[i]
		l := &s.links[f.Region]
		sum.publish(&l.in, f.Published.Entries)
		sum.send(&l.in, f.Published.Bytes)
		if slices.Contains(ensemble, f.Region) {
			sum.deliver(&l.out, f.Consumed.Entries)
		} else {
			sum.deliver(&l.feed, f.Consumed.Entries)
			sum.send(&l.feed, t.fed(f))
		}
	}
	return sum
}
