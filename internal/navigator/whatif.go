package navigator

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// WhatIfForms lists the edits that WhatIf takes.
const WhatIfForms = "lose=REGION, lose=NODE, add=REGION[:COUNT], cut=REGION:REGION, rtt=REGION:REGION:DURATION, " +
	"egress=REGION[:REGION]:PRICE, compute=REGION:PRICE or storage=REGION:PRICE"

// ErrWhatIf says that an edit cannot be understood or made.
var ErrWhatIf = errors.New("bad what-if")

// mostAdded is how many nodes the edits may add in all.
const mostAdded = 1000

// WhatIf returns a copy of m with the edits made, which have the WhatIfForms.
// Regions and nodes keep their indexes. The clients of a lost region go on, through
// the nearest that is left.
func WhatIf(m *Map, edits ...string) (*Map, error) {
	c := m.Clone()
	for _, edit := range edits {
		verb, rest, _ := strings.Cut(edit, "=")
		if err := c.edit(strings.TrimSpace(verb), c.arguments(rest), len(m.Nodes)+mostAdded); err != nil {
			return nil, fmt.Errorf("%w %.80q: %w", ErrWhatIf, edit, err)
		}
	}
	return c, nil
}

// arguments splits text at its colons, but for those in a region's name.
func (m *Map) arguments(text string) (args []string) {
	for {
		text = strings.TrimSpace(text)
		arg, _, _ := strings.Cut(text, ":")
		for _, r := range m.Regions {
			if rest, ok := strings.CutPrefix(text, r.Name); ok && len(r.Name) > len(arg) && (rest == "" || rest[0] == ':') {
				arg = r.Name
			}
		}
		args = append(args, strings.TrimSpace(arg))
		if len(arg) == len(text) {
			return args
		}
		text = text[len(arg)+1:]
	}
}

func (m *Map) edit(verb string, args []string, mostNodes int) error {
	n, last := len(args), args[len(args)-1]
	switch {
	case verb == "lose" && last != "":
		return m.lose(strings.Join(args, ":"))
	case verb == "add" && n == 1:
		return m.add(args[0], "1", mostNodes)
	case verb == "add" && n == 2:
		return m.add(args[0], last, mostNodes)
	case verb == "cut" && n == 2:
		return m.editPath(args, func(p *Path) { p.Cut = true })
	case verb == "rtt" && n == 3:
		d, err := time.ParseDuration(last)
		if err != nil || d <= 0 {
			return fmt.Errorf("%.40q is not a round trip such as 200ms", last)
		}
		return m.editPath(args[:2], func(p *Path) { p.RoundTrip, p.Cut = d.Seconds()*1000, false })
	case verb == "egress" && n == 3, n == 2 && (verb == "egress" || verb == "compute" || verb == "storage"):
		return m.reprice(verb, args[:n-1], last)
	}
	return errors.New("use " + WhatIfForms)
}

func (m *Map) regionIndexes(names ...string) ([]int, error) {
	var indexes []int
	for _, name := range names {
		r := m.RegionIndex(name)
		if r < 0 {
			return nil, fmt.Errorf("there is no region %.40q; the regions are %s", name, m.regionNames())
		}
		if slices.Contains(indexes, r) {
			return nil, errors.New("the two regions must differ")
		}
		indexes = append(indexes, r)
	}
	return indexes, nil
}

func (m *Map) regionNames() string {
	var names []string
	for _, r := range m.Regions {
		names = append(names, r.Name)
	}
	return strings.Join(names, ", ")
}

func (m *Map) lose(name string) error {
	if r := m.RegionIndex(name); r >= 0 {
		for n := range m.Nodes {
			if m.Nodes[n].Region == r {
				m.loseNode(&m.Nodes[n])
			}
		}
		m.Regions[r].Stores = 0
		return nil
	}
	n := m.NodeIndex(name)
	if n < 0 {
		return fmt.Errorf("there is no region or broker %.40q; the regions are %s", name, m.regionNames())
	}
	m.loseNode(&m.Nodes[n])
	return nil
}

func (m *Map) loseNode(n *Node) {
	if n.Store && m.hasRegion(n.Region) {
		m.Regions[n.Region].Stores--
	}
	n.Closed, n.Shadows, n.Store = true, false, false
}

// add makes brokers as large as the region's first, or else as the cluster's.
func (m *Map) add(region, number string, mostNodes int) error {
	at, err := m.regionIndexes(region)
	if err != nil {
		return err
	}
	count, err := strconv.Atoi(number)
	if err != nil || count < 1 || count > mostNodes-len(m.Nodes) {
		return fmt.Errorf("the count must be a number from 1, and at most %d nodes can be added", mostAdded)
	}
	node := Node{Region: at[0]}
	if len(m.Nodes) > 0 {
		node.Capacity = m.Nodes[max(slices.IndexFunc(m.Nodes, func(n Node) bool { return n.Region == at[0] }), 0)].Capacity
	}
	for serial := 1; count > 0; serial++ {
		if node.Name = fmt.Sprintf("%s-new-%d", region, serial); m.NodeIndex(node.Name) < 0 {
			m.Nodes, count = append(m.Nodes, node), count-1
		}
	}
	return nil
}

func (m *Map) editPath(regions []string, edit func(*Path)) error {
	at, err := m.regionIndexes(regions...)
	if err != nil {
		return err
	}
	edit(&m.Paths[at[0]][at[1]])
	edit(&m.Paths[at[1]][at[0]])
	return nil
}

func (m *Map) reprice(what string, regions []string, text string) error {
	at, err := m.regionIndexes(regions...)
	if err != nil {
		return err
	}
	price, err := strconv.ParseFloat(text, 64)
	if err != nil || price != sane(price) {
		return fmt.Errorf("%.40q is not a price such as 0.09", text)
	}
	switch region := &m.Regions[at[0]]; {
	case what == "compute":
		region.Compute = price
	case what == "storage":
		region.Storage = price
	case len(at) == 2:
		region.Egress[at[1]] = price
	default:
		for to := range region.Egress {
			if to != at[0] {
				region.Egress[to] = price
			}
		}
	}
	return nil
}
