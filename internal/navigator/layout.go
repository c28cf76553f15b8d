package navigator

// layout is an assignment of owners, with what it puts on each node.
type layout struct {
	*problem
	// at is each topic's node, or -1.
	at    []int
	nodes []tenancy
}

type tenancy struct {
	usage
	fill, cost float64
	// arrivals counts the topics that another node owns now.
	topics, arrivals int
}

func (p *problem) layout(owners []int) *layout {
	l := &layout{problem: p, at: make([]int, len(owners)), nodes: make([]tenancy, len(p.brokers))}
	for i, n := range owners {
		l.at[i] = -1
		l.put(i, n)
	}
	return l
}

// put moves topic i to node n, or to none if that is -1.
func (l *layout) put(i, n int) {
	l.count(i, l.at[i], -1)
	l.at[i] = n
	l.count(i, n, 1)
}

func (l *layout) count(i, n, sign int) {
	if n < 0 {
		return
	}
	t, it := &l.nodes[n], &l.items[i]
	t.add(&it.usage, float64(sign))
	if n != it.owner {
		t.arrivals += sign
	}
	if t.topics += sign; t.topics == 0 {
		t.usage = usage{}
	}
	t.fill = l.brokers[n].fill(&t.usage)
	t.cost = l.brokers[n].cost(&t.usage, t.fill)
}

// burden returns what topic i adds to the cost of node n, and how full the node is
// with it, whether or not it is there.
func (l *layout) burden(i, n int) (cost, fill float64) {
	b, t := &l.brokers[n], &l.nodes[n]
	u := t.usage
	if l.at[i] == n {
		u.add(&l.items[i].usage, -1)
		return t.cost - b.cost(&u, b.fill(&u)), t.fill
	}
	u.add(&l.items[i].usage, 1)
	fill = b.fill(&u)
	return b.cost(&u, fill) - t.cost, fill
}

// candidates lists the nodes of a region that may own topic i.
func (l *layout) candidates(i, r int) []int {
	if pin := l.items[i].pinNode; pin >= 0 {
		return []int{pin}
	}
	return l.open[r]
}

// bestIn returns the node of region r that has room for topic i and that it burdens
// least, or -1.
func (l *layout) bestIn(i, r int) (node int, burden float64) {
	node = -1
	for _, n := range l.candidates(i, r) {
		cost, fill := l.burden(i, n)
		if !overfull(fill) && (node < 0 || cost < burden || cost == burden && l.emptier(n, node)) {
			node, burden = n, cost
		}
	}
	return node, burden
}

// emptier settles ties, which idle topics have everywhere.
func (l *layout) emptier(a, b int) bool {
	return float64(l.nodes[a].topics)*l.brokers[a].perRoom.CPU < float64(l.nodes[b].topics)*l.brokers[b].perRoom.CPU
}
