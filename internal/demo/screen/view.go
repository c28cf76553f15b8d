package screen

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

const (
	// designWidth is the width that the drawings grow to.
	designWidth = 78
	// lateAfter is the latency or lag that is shown as a warning.
	lateAfter   = time.Second
	latestShown = 3
)

func liveView(s snapshot, hints []Hint, width int) []line {
	gap := []line{minor.line()}
	title := []line{essential.line(bold.of("  Longhaul"), faint.f("  %s  ·  Ctrl-C stops", summary(s)))}
	if s.consoleURL != "" {
		title = append(title, essential.line(faint.of("  Console   "), bold.of(s.consoleURL)))
	}
	between := pairLines
	if s.stretched {
		between = pathLines
	}
	return slices.Concat(
		title, gap,
		trafficLines(s, min(width-2, designWidth)),
		hubLines(s),
		sunLines(s),
		nodeLines(s), gap,
		between(s), gap,
		hintLines(hints, width),
		[]line{spare.line(), spare.line(faint.of("  Data and logs: " + s.dataDir))},
	)
}

func summary(s snapshot) string {
	regions := map[string]bool{}
	for _, n := range s.nodes {
		regions[n.region] = true
	}
	switch {
	case s.hub:
		return fmt.Sprintf("a hub and %s on an emulated wide-area network", english.Plural(len(regions)-1, "edge", ""))
	case !s.stretched:
		return fmt.Sprintf("%d linked regions on an emulated wide-area network", len(regions))
	case len(regions) == 1:
		return "one cluster in one region"
	}
	return fmt.Sprintf("one cluster over %d regions, on an emulated network", len(regions))
}

func trafficLines(s snapshot, width int) []line {
	t := s.traffic
	if t == nil {
		return nil
	}
	verdict := green.of("in order, none lost, none twice")
	if fault := trafficFault(*t); fault != "" {
		verdict = red.of(fault)
	}
	lines := []line{
		wire(s, width),
		essential.line(
			faint.of("  published "), bold.f("%-7s", count(t.Published)),
			faint.of(" arrived "), bold.f("%-7s ", count(t.Arrived)), verdict),
		essential.line(slices.Concat([]span{
			faint.of("  latency   "), timing(t.Median).f("%-7s", duration(t.Median)),
			faint.of(" lag     "), timing(t.Lag).f("%-7s ", duration(t.Lag.Round(time.Millisecond))),
		}, sparkline(s.history, width-36))...),
	}
	if s.stretched {
		lines[2].spans = slices.Concat([]span{
			faint.of("  publish   "), timing(t.Receipt).f("%-7s", duration(t.Receipt)),
			faint.of(" deliver "), timing(t.Median).f("%-7s ", duration(t.Median)),
		}, sparkline(s.history, width-36))
		lines = append(lines, ownerLine(s.cluster), shadowLine(s.cluster))
	}
	for i := range latestShown {
		l := minor.line()
		if i > 0 {
			l.importance = spare
		}
		if at := len(t.Latest) - 1 - i; at >= 0 {
			arrival := t.Latest[at]
			l.spans = []span{faint.f("  ▸ %-32s", arrival.Text), faint.f("in %s after %s", s.to, duration(arrival.Latency))}
		}
		if i == 0 && t.Lag >= lateAfter {
			l.spans = []span{yellow.f("  ▸ %s messages are safe on disk, and will follow", count(t.Waiting()))}
		}
		lines = append(lines, l)
	}
	return append(lines, minor.line())
}

// trafficFault is empty while all is well.
func trafficFault(t traffic.Report) string {
	switch {
	case t.Err != nil:
		return t.Err.Error()
	case t.Skipped > 0 || t.Repeated > 0:
		return fmt.Sprintf("%d skipped, %d repeated or late", t.Skipped, t.Repeated)
	}
	return ""
}

// wire draws the traffic's route, with dots that move while messages arrive.
func wire(s snapshot, width int) line {
	const dotSpacing = 6
	route := s.route
	if route.a.region == "" {
		return minor.line()
	}
	from := stateStyle(route.a.state).f("  %s %s ", route.a.region, stateMark(route.a.state))
	to := stateStyle(route.b.state).f(" %s %s", stateMark(route.b.state), route.b.region)
	label, ink := bold.f(" %s round trip ", duration(route.roundTrip())), cyan
	moving := s.flowing && route.a.state == demo.Running && route.b.state == demo.Running
	if route.cut() {
		label, moving = red.of("╳  cut  ╳"), false
	}
	if !moving {
		ink = faint
	}
	track := []rune(strings.Repeat("─", max(2, width-from.width()-label.width()-to.width()-1)))
	for i := int(s.age/frameInterval) % dotSpacing; moving && i < len(track); i += dotSpacing {
		track[i] = '•'
	}
	half := len(track) / 2
	return essential.line(from, ink.of(string(track[:half])), label, ink.of(string(track[half:])+"▶"), to)
}

// sparkline draws times on a logarithmic scale from 10 ms to 30 s.
func sparkline(history []time.Duration, width int) []span {
	bars := []rune("▁▂▃▄▅▆▇█")
	var spans []span
	for _, d := range history[max(0, len(history)-max(0, width)):] {
		if d == 0 {
			spans = append(spans, faint.of("·"))
			continue
		}
		height := int(math.Log(d.Seconds()/0.01) / math.Log(3000) * float64(len(bars)-1))
		spans = append(spans, timing(d).of(string(bars[min(max(height, 0), len(bars)-1)])))
	}
	return spans
}

func nodeLines(s snapshot) []line {
	lines := []line{header("REGION", "NODE", "STATE", "SERVICE URL", "ADMIN URL")}
	var failures []line
	for _, n := range s.nodes {
		state := stateStyle(n.state).f("%-8s", n.state)
		if n.isolated && n.state == demo.Running {
			state = red.f("%-8s", "cut off")
		} else if n.starved && n.state == demo.Running {
			state = yellow.f("%-8s", "starved")
		}
		lines = append(lines, essential.line(bold.of(n.region), normal.of(n.name), state, normal.of(n.serviceURL), normal.of(n.adminURL)))
		if n.state == demo.Failed {
			failures = append(failures, line{spans: []span{red.f("  %s ended by itself; see %s", n.name, n.logFile)}, importance: essential, wraps: true})
		}
	}
	if lines = align(lines); s.cluster.leader != "" {
		lines = append(lines, minor.line(faint.f("  %s leads etcd", s.cluster.leader)))
	} else if s.stretched && s.age > pollTimeout {
		lines = append(lines, minor.line(yellow.of("  etcd has no leader")))
	}
	return append(lines, failures...)
}

func pairLines(s snapshot) []line {
	lines := []line{header("LINK", "NETWORK", "LAG →", "LAG ←", "TRAFFIC", "STATE")}
	for _, p := range s.pairs {
		state := linkState(p)
		l := minor.line(normal.of(p.a.region+" ⇄ "+p.b.region), network(p), lag(p.a), lag(p.b),
			normal.f("%-10s", bitRate(p.a.bytesPerSecond+p.b.bytesPerSecond)), state)
		if len(s.pairs) <= 3 || p.cut() || state.style != green || (p.a.region == s.route.a.region && p.b.region == s.route.b.region) {
			l.importance = useful
		}
		lines = append(lines, l)
	}
	return align(lines)
}

func network(p pairState) span {
	switch {
	case p.cut():
		return red.of("cut")
	case p.a.path.Limit != wan.Unlimited:
		return yellow.f("%s, %v", duration(p.roundTrip()), p.a.path.Limit)
	case p.a.path.Degraded:
		return yellow.of(duration(p.roundTrip()))
	}
	return normal.of(duration(p.roundTrip()))
}

// linkState is the worse of what the two ends say.
func linkState(p pairState) span {
	state := faint.of("unknown")
	for _, end := range []side{p.a, p.b} {
		switch l := end.link; {
		case l == nil:
		case !l.Connected:
			return red.of(l.State)
		case l.State != link.StateUp:
			return yellow.of(l.State)
		default:
			state = green.of(l.State)
		}
	}
	return state
}

func lag(from side) span {
	if from.link == nil || from.link.LagSeconds == nil {
		return faint.of("unknown")
	}
	d := time.Duration(*from.link.LagSeconds * float64(time.Second)).Round(time.Millisecond)
	if d < lateAfter {
		return normal.f("%-7s", duration(d))
	}
	return yellow.f("%-7s", duration(d))
}

// hintLines puts each effect beside its command, as a shell comment, where there is room.
func hintLines(hints []Hint, width int) []line {
	column := 0
	for _, hint := range hints {
		if n := cyan.of(hint.Command).width(); hint.Effect != "" && n+len(hint.Effect)+8 <= width {
			column = max(column, n)
		}
	}
	lines := []line{useful.line(bold.of("  Try, in another terminal:"))}
	for _, hint := range hints {
		l := useful.line(cyan.of("    " + hint.Command))
		commented := useful.line(cyan.f("    %-*s", column, hint.Command), faint.of("  # "+hint.Effect))
		if hint.Effect != "" && commented.width() <= width {
			l = commented
		}
		l.wraps = true
		lines = append(lines, l)
	}
	return lines
}

func plainIntroduction(s snapshot, hints []Hint) string {
	var out strings.Builder
	gap := []line{{}}
	title := []line{essential.line(normal.f("Longhaul: %s. Data and logs: %s", summary(s), s.dataDir)), essential.line(normal.of("Console: " + s.consoleURL))}
	for _, l := range slices.Concat(title, gap, nodeLines(s), gap, hintLines(hints, math.MaxInt), gap) {
		fmt.Fprintln(&out, l)
	}
	return out.String()
}

func plainTraffic(s snapshot) line {
	if s.totals != nil {
		return plainTotals(*s.totals)
	} else if s.sun != nil {
		return plainSun(s)
	}
	t := s.traffic
	l := essential.line(normal.f("%s to %s: published %d, arrived %d, latency %s, lag %s", s.from, s.to,
		t.Published, t.Arrived, duration(t.Median), duration(t.Lag.Round(time.Millisecond))))
	if s.stretched {
		l.spans = append(l.spans, normal.f(", publish %s, owner %s", duration(t.Receipt), cmp.Or(s.cluster.owner.Node, "unknown")))
	}
	if fault := trafficFault(*t); fault != "" {
		l.spans = append(l.spans, normal.of("; "+fault))
	}
	return l
}

func plainProgress(s snapshot) line {
	l := plainTraffic(s)
	for _, p := range s.pairs {
		if p.cut() {
			l.spans = append(l.spans, normal.f("; %s and %s are cut off", p.a.region, p.b.region))
		}
	}
	for _, n := range s.nodes {
		if n.state != demo.Running {
			l.spans = append(l.spans, normal.f("; %s is %s", n.name, n.state))
		} else if n.starved {
			l.spans = append(l.spans, normal.f("; %s is starved", n.name))
		}
	}
	return l
}

func count(n uint64) string { return humanize.Comma(int64(n)) }

// bitRate rounds to whole kilobits, so that a quiet path settles at zero.
func bitRate(bytesPerSecond float64) string {
	return humanize.SIWithDigits(math.Round(bytesPerSecond*8/1000)*1000, 0, "bit/s")
}

func timing(d time.Duration) style {
	if d >= lateAfter {
		return yellow
	}
	return green
}

func stateStyle(state demo.State) style {
	switch state {
	case demo.Running:
		return green
	case demo.Starting, demo.Frozen:
		return yellow
	default:
		return red
	}
}

func stateMark(state demo.State) string {
	if state == demo.Running {
		return "●"
	}
	return "○"
}
