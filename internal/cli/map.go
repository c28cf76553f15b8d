package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// hoursInMonth is the month that clouds bill by.
const hoursInMonth = 730

func newMapCommand() *cobra.Command {
	cmd := reporting(&cobra.Command{
		Use:   "map",
		Short: "Show the regions, brokers and paths by which topics are placed",
		Long: `Show what the scheduler knows: each region's demand, prices and need for brokers,
each broker's load, and the paths between regions. The commands below say why
topics are where they are, and what would happen if something changed.`,
		Example: `  longhaul map
  longhaul map explain greetings
  longhaul map plan --what-if lose=east`,
		Args: noVerb,
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		m, err := api.Map(cmd.Context())
		if err != nil {
			return err
		}
		return report(cmd, m, func(w io.Writer) { printMap(w, m) })
	})
	cmd.AddCommand(newMapExplainCommand(), newMapPlanCommand(), newMapRouteCommand(), newMapMovesCommand(),
		newMapPinsCommand(), newMapPauseCommand(), newMapResumeCommand(), newMapPricesCommand())
	return cmd
}

func printMap(w io.Writer, m client.Map) {
	t := newTable(w, "REGION", "BROKERS", "NEEDED", "STORES", "PUBLISHED", "CONSUMED", "CORE-HOUR", "GB-MONTH")
	for _, r := range m.Regions {
		t.row(r.Name, r.Brokers, r.BrokersNeeded, r.Stores, formatDemand(r.Published), formatDemand(r.Consumed), formatPrice(r.Compute), formatPrice(r.Storage))
	}
	t.end()

	fmt.Fprintln(w)
	t = newTable(w, "BROKER", "REGION", "ACTIVE TOPICS", "CPU", "CPU WAIT", "MEMORY", "NETWORK", "TAKES TOPICS")
	for _, n := range slices.SortedStableFunc(slices.Values(m.Nodes), func(a, b client.MapNode) int { return cmp.Compare(a.Region, b.Region) }) {
		takes := "yes"
		if n.Closed != "" {
			takes = "no, it " + n.Closed
		}
		t.row(n.Name, n.Region, fmt.Sprintf("%d of %d", n.ActiveTopics, max(n.Topics, n.ActiveTopics)),
			formatUse(n.Used.CPU, n.Capacity.CPU, formatCores), formatShare(n.Starved),
			formatUse(n.Used.Memory, n.Capacity.Memory, func(bytes float64) string { return byteSize(bytes).String() }),
			formatUse(n.Used.Network, n.Capacity.Network, formatBandwidth), takes)
	}
	t.end()

	if len(m.Paths) > 0 {
		fmt.Fprintln(w)
		printPaths(w, m)
	}
	fmt.Fprintln(w)
	printSteering(w, m)
}

// printPaths has a row for each region that sends, and a column for each that receives.
func printPaths(w io.Writer, m client.Map) {
	cells := map[[2]string]string{}
	for _, p := range m.Paths {
		cells[[2]string{p.From, p.To}] = formatPath(p)
	}
	header := []any{"FROM"}
	for _, to := range m.Regions {
		header = append(header, "TO "+to.Name)
	}
	t := newTable(w, header...)
	for _, from := range m.Regions {
		row := []any{from.Name}
		for _, to := range m.Regions {
			row = append(row, cmp.Or(cells[[2]string{from.Name, to.Name}], none))
		}
		t.row(row...)
	}
	t.end()
}

func formatPath(p client.MapPath) string {
	if p.Cut {
		return "cut"
	}
	parts := []string{"not measured"}
	if p.RoundTrip > 0 {
		parts[0] = formatMillis(p.RoundTrip)
	}
	if p.Loss >= 0.0005 {
		parts = append(parts, fmt.Sprintf("%.1f%% lost", 100*p.Loss))
	}
	if p.Bandwidth > 0 {
		parts = append(parts, formatBandwidth(p.Bandwidth))
	}
	return strings.Join(append(parts, formatPrice(p.Egress)+"/GB"), ", ")
}

func printSteering(w io.Writer, m client.Map) {
	t := newTable(w)
	state := "steering"
	if m.Paused {
		state = "PAUSED until 'longhaul map resume'"
	}
	state += fmt.Sprintf("; %s planned %v ago", m.Leader, age(m.Planned))
	if m.WaitingMoves > 0 {
		state += ", and holds back " + counted(m.WaitingMoves, "move")
	}
	t.row("Scheduler", state)
	t.row("Topics", fmt.Sprintf("%s active, %s pinned", humanize.Comma(int64(m.ActiveTopics)), humanize.Comma(int64(m.Pins))))
	if m.ActiveTopics > 0 {
		t.row("Latency", fmt.Sprintf("%s on average, %s to publish", formatMillis(m.Totals.Latency), formatMillis(m.Totals.PublishLatency)))
		t.row("Bill", fmt.Sprintf("%s, with %s between regions", formatBill(m.Totals.Bill), formatByteRate(m.Totals.EgressBytes)))
	}
	if m.Forecast.Models > 0 {
		t.row("Forecast", fmt.Sprintf("%d of %s in use; the rest do no better than \"same as now\"", m.Forecast.Trusted, counted(m.Forecast.Models, "model")))
	}
	t.end()
}

func newMapPauseCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "pause",
		Short: "Stop the scheduler from moving topics",
		Long: `Stop the scheduler from moving topics, until 'longhaul map resume'. The pause
outlasts restarts, and status warns of it. Takeovers, drains and pins still work.`,
		Example: "  longhaul map pause",
		Args:    positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if err := api.PauseScheduler(cmd.Context()); err != nil {
			return err
		}
		return report(cmd, map[string]bool{"paused": true}, func(w io.Writer) {
			fmt.Fprintln(w, "The scheduler is paused until 'longhaul map resume'. Takeovers, drains and pins still work.")
		})
	})
}

func newMapResumeCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "resume",
		Short:   "Let the scheduler move topics again",
		Example: "  longhaul map resume",
		Args:    positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if err := api.ResumeScheduler(cmd.Context()); err != nil {
			return err
		}
		return report(cmd, map[string]bool{"paused": false}, func(w io.Writer) { fmt.Fprintln(w, "The scheduler is steering.") })
	})
}

func formatDemand(r navigator.Rate) string {
	if r.Entries < 0.05 {
		return none
	}
	return fmt.Sprintf("%s/s, %s", humanize.Commaf(rounded(r.Entries)), formatByteRate(r.Bytes))
}

// rounded keeps one decimal of a number below ten, and else none.
func rounded(x float64) float64 {
	if x < 10 {
		return math.Round(10*x) / 10
	}
	return math.Round(x)
}

func formatUse(used, capacity float64, format func(float64) string) string {
	if capacity <= 0 {
		return none
	}
	return formatShare(used/capacity) + " of " + format(capacity)
}

func formatCores(cores float64) string {
	if cores == 1 {
		return "1 core"
	}
	return strconv.FormatFloat(math.Round(100*cores)/100, 'f', -1, 64) + " cores"
}

func formatShare(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func formatMillis(millis float64) string { return humanize.Commaf(rounded(millis)) + " ms" }

func formatByteRate(bytes float64) string { return humanize.IBytes(uint64(max(bytes, 0))) + "/s" }

func formatBandwidth(bytes float64) string {
	value, prefix := humanize.ComputeSI(8 * bytes)
	return fmt.Sprintf("%v %sbit/s", rounded(value), prefix)
}

func formatBill(dollarsAnHour float64) string {
	return "$" + humanize.FormatFloat("#,###.##", dollarsAnHour*hoursInMonth) + "/month"
}

// formatChange is a difference as a percentage, or empty if there is none to speak of.
func formatChange(before, after float64) string {
	if before <= 0 || math.Abs(after/before-1) < 0.005 {
		return ""
	}
	return fmt.Sprintf("%+.0f%%", 100*(after/before-1))
}
