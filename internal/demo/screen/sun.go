package screen

import (
	"cmp"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
)

const sunBarWidth = 20

// sunLines shows where it is day, and whether the topic has followed.
func sunLines(s snapshot) []line {
	if s.sun == nil {
		return nil
	}
	lines := []line{header("REGION", "TIME", "ORDERS A SECOND", "PUBLISH", "")}
	for _, site := range s.sun {
		var here []string
		if site.Region == s.cluster.owner.Region {
			here = append(here, "owner")
		}
		if site.Consuming {
			here = append(here, "consumer")
		}
		bar := strings.Repeat("█", int(site.Rate/traffic.NoonRate*sunBarWidth+0.5))
		lines = append(lines, essential.line(bold.of(site.Region), normal.f("%02d:%d0", int(site.Hour), int(site.Hour*6)%6),
			yellow.f("%2.0f %-*s", site.Rate, sunBarWidth, bar), timing(site.Receipt).f("%-7s", duration(site.Receipt)), cyan.of(strings.Join(here, ", "))))
	}
	all, verdict := sumOrders(s.sun), green.of("in order, none lost, none twice")
	if fault := trafficFault(all); fault != "" {
		verdict = red.of(fault)
	}
	return append(align(lines), minor.line(),
		essential.line(faint.of("  published "), bold.f("%-7s", count(all.Published)), faint.of(" arrived "), bold.f("%-7s ", count(all.Arrived)), verdict),
		ownerLine(s.cluster), minor.line())
}

func sumOrders(sites []traffic.SunSite) (all traffic.Report) {
	for _, site := range sites {
		all.Published += site.Published
		all.Arrived += site.Arrived
		all.Skipped += site.Skipped
		all.Repeated += site.Repeated
		all.Err = cmp.Or(all.Err, site.Err)
	}
	return all
}

func plainSun(s snapshot) line {
	all := sumOrders(s.sun)
	l := essential.line(normal.f("published %d, arrived %d, owner %s", all.Published, all.Arrived, cmp.Or(s.cluster.owner.Node, "unknown")))
	for _, site := range s.sun {
		l.spans = append(l.spans, normal.f("; %s %.0f/s, publish %s", site.Region, site.Rate, duration(site.Receipt)))
	}
	if fault := trafficFault(all); fault != "" {
		l.spans = append(l.spans, normal.of("; "+fault))
	}
	return l
}
