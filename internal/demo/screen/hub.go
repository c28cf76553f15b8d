package screen

import (
	"slices"

	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
)

// hubLines follow each edge's sales to the hub, and the totals back.
func hubLines(s snapshot) []line {
	t := s.totals
	if t == nil {
		return nil
	}
	var sales uint64
	verdict := green.of("every edge's own sum agrees")
	table := []line{header("EDGE", "SOLD ▶", "AT HUB ▶", "ANSWERED", "SHARE", "ROUND TRIP", "KNOWS TOTAL")}
	for _, e := range t.Edges {
		sales += e.Collected
		if fault := trafficFault(e.Report); fault != "" {
			verdict = red.f("%s: %s", e.Name, fault)
		}
		trip := timing(e.Median).f("%-13s", duration(e.Median))
		if e.Lag >= lateAfter {
			trip = yellow.f("%-13s", "waits "+duration(e.Lag))
		}
		table = append(table, essential.line(bold.of(e.Name), normal.of(count(e.Published)), normal.of(count(e.Collected)),
			normal.of(count(e.Arrived)), normal.f("%3.0f%%", 100*float64(e.Total)/float64(max(t.World, 1))), trip, timing(e.Lag).of("$"+count(e.Known))))
	}
	return slices.Concat([]line{
		useful.line(faint.f("  Edges publish their sales. %s adds them up, and the totals flow back.", s.from)),
		essential.line(faint.of("  world total "), bold.of("$"+count(t.World)), faint.f(" from %s sales  ", count(sales)), verdict),
	}, align(table), []line{minor.line()})
}

func plainTotals(t traffic.HubReport) line {
	l := essential.line(normal.f("world total %d", t.World))
	for _, e := range t.Edges {
		l.spans = append(l.spans, normal.f("; %s sold %d, answered %d, round trip %s", e.Name, e.Published, e.Arrived, duration(e.Median)))
		if fault := trafficFault(e.Report); fault != "" {
			l.spans = append(l.spans, normal.f(" (wrong: %s)", fault))
		}
	}
	return l
}
