package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/screen"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// shortestDay leaves each region's consumer time to start before the next one does.
const shortestDay = 30 * time.Second

type demoFlags struct {
	mode, rttFile string
	regions       []string
	nodes         int
	noTraffic     bool
	day           time.Duration
}

func newDemoCommand() *cobra.Command {
	var flags demoFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run several regions on this machine, behind an emulated wide-area network",
		Long: "Run the regions east, central and west on this machine: real node processes behind an\n" +
			"emulated wide-area network, with sample traffic. They form one cluster, which outlives any\n" +
			"one region; with --mode linked, each is a cluster of its own. With --mode hub, three edges\n" +
			"send their sales to a hub, which adds them up and sends the totals back.\n" +
			"Ctrl-C stops everything. Running it again resumes with the same data.",
		Example: `  longhaul demo
  longhaul demo kill east
  longhaul demo --sun 3m
  longhaul demo --mode linked
  longhaul demo --mode hub
  longhaul demo --rtt clouds.csv --regions tokyo,paris --data-dir /tmp/clouds`,
		Args: noVerb,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDemo(cmd, flags) },
	}
	cmd.PersistentFlags().String("data-dir", "", "where the demo keeps its data and logs (default: longhaul/demo-MODE in your cache directory)")
	cmd.Flags().StringVar(&flags.mode, "mode", "", "stretched, one cluster over all regions; linked, a cluster in each; or hub, edges linked to the first region (default: what --data-dir holds, or stretched)")
	cmd.Flags().IntVar(&flags.nodes, "nodes", 0, "nodes in each region (default: as last time, or 1)")
	cmd.Flags().StringVar(&flags.rttFile, "rtt", "", "CSV `file` with the columns from,to,rtt_ms, for other regions and round trips")
	cmd.Flags().StringSliceVar(&flags.regions, "regions", nil, fmt.Sprintf("run only these regions (at most %d, or a hub and %d edges)", demo.MaxRegions, demo.MaxEdges))
	cmd.Flags().BoolVar(&flags.noTraffic, "no-traffic", false, "publish no sample messages")
	cmd.Flags().DurationVar(&flags.day, "sun", 0, "have the sample traffic follow the sun through the regions, in a `day` of this length, such as 3m")
	addJSONFlag(cmd)
	cmd.AddCommand(newDemoActionCommands()...)
	return cmd
}

func runDemo(cmd *cobra.Command, flags demoFlags) error {
	options, err := demoOptions(cmd, flags)
	if err != nil {
		return err
	}
	live := isTerminal(cmd.OutOrStdout()) && os.Getenv("TERM") != "dumb" && !wantsJSON(cmd)
	if live {
		fmt.Fprintln(cmd.ErrOrStderr(), "Starting the demo in", printable(options.DataDir))
	} else {
		options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	}

	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if builtByGoRun(options.Binary) {
		go cancelWithParent(ctx, cancel)
	}
	d, err := demo.Start(ctx, options)
	switch {
	case errors.Is(err, demo.ErrRegions):
		return usagef("%w\nChoose with --regions A,B,C.", err)
	case err != nil && ctx.Err() != nil:
		return nil
	case err != nil:
		return err
	}
	defer d.Close()
	stopServing, err := d.Serve()
	if err != nil {
		return err
	}
	defer stopServing()
	consoleURL, stopConsole, err := d.ServeConsole()
	if err != nil {
		return err
	}
	defer stopConsole()

	view := screen.Screen{Demo: d, ConsoleURL: consoleURL, Hints: demoHints(cmd, options.Binary, d, flags)}
	if !flags.noTraffic {
		var sites []traffic.Site
		for _, region := range trafficRegions(d, flags) {
			url, err := trafficURL(d, region)
			if err != nil {
				return err
			}
			c, err := newPulsarClient(url, newClientLog(nil))
			if err != nil {
				return err
			}
			defer closePulsarClient(c)
			sites = append(sites, traffic.Site{Region: region, Client: c})
		}
		switch {
		case isHub(d):
			view.Hub, err = traffic.StartHub(ctx, sites[0], sites[1:], newSteadyBackoff)
		case flags.day > 0:
			view.Sun, err = traffic.StartSun(ctx, sites, flags.day, newSteadyBackoff)
		default:
			if view.Traffic, err = traffic.Start(ctx, sites[0].Client, sites[1].Client, newSteadyBackoff); err == nil {
				err = bringTrafficHome(ctx, d, d.Node(sites[0].Region))
			}
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	switch {
	case live:
		return showDemo(ctx, cmd.OutOrStdout().(*os.File), view)
	case wantsJSON(cmd):
		if err := report(cmd, describeDemo(d, consoleURL), func(io.Writer) {}); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
	return view.Plain(ctx, cmd.OutOrStdout())
}

func demoOptions(cmd *cobra.Command, flags demoFlags) (options demo.Options, err error) {
	options.Regions = flags.regions
	if flags.rttFile != "" {
		if options.RoundTrips, err = readRoundTrips(flags.rttFile); err != nil {
			return options, err
		}
	}
	dirs, err := demoDataDirs(cmd, flags.mode)
	if err != nil {
		return options, err
	}
	options.DataDir = dirs[0]
	if options.Mode, err = demoMode(cmd, flags, options.DataDir); err != nil {
		return options, err
	}
	switch _, stretched := options.Mode.(demo.Stretched); {
	case !cmd.Flags().Changed("sun"):
	case !stretched:
		return options, usagef("--sun needs a stretched demo, in which topics move between regions; this one is %s", options.Mode.Name())
	case flags.noTraffic:
		return options, usagef("--sun shapes the sample traffic, and --no-traffic turns it off; give only one")
	case flags.day < shortestDay:
		return options, usagef("--sun takes a day of %v or more, not %v", shortestDay, flags.day)
	}
	options.Binary, err = os.Executable()
	return options, err
}

func demoMode(cmd *cobra.Command, flags demoFlags, dataDir string) (demo.Mode, error) {
	last, err := demo.ModeIn(dataDir)
	if err != nil {
		return nil, err
	}
	if cmd.Flags().Changed("nodes") && (flags.nodes < 1 || flags.nodes > demo.MaxNodes) {
		return nil, usagef("--nodes must be 1 to %d", demo.MaxNodes)
	}
	modes := demoModes(flags.nodes)
	return modes[max(0, slices.IndexFunc(modes, func(m demo.Mode) bool { return m.Name() == cmp.Or(flags.mode, last) }))], nil
}

// demoModes lists the modes, the default first.
func demoModes(nodes int) []demo.Mode {
	return []demo.Mode{demo.Stretched{PerRegion: nodes}, demo.Linked{PerRegion: nodes}, demo.Hub{PerRegion: nodes}}
}

// demoDataDirs gives the directories that a command may mean, the likeliest
// first: the one it was given, or else the default of its mode, or of each mode.
func demoDataDirs(cmd *cobra.Command, mode string) (dirs []string, _ error) {
	var modes []string
	for _, m := range demoModes(0) {
		modes = append(modes, m.Name())
	}
	if slices.Contains(modes, mode) {
		modes = []string{mode}
	} else if mode != "" {
		return nil, usagef("--mode must be %s, not %q", strings.Join(modes, " or "), mode)
	}
	if dir := cmd.Flag("data-dir").Value.String(); dir != "" {
		return []string{dir}, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, usagef("give --data-dir, because there is no cache directory: %w", err)
	}
	for _, mode := range modes {
		dirs = append(dirs, filepath.Join(cache, "longhaul", "demo-"+mode))
	}
	return dirs, nil
}

func readRoundTrips(path string) (*wan.Table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--rtt: %w", err)
	}
	defer file.Close()
	table, err := wan.ReadTable(file)
	if err != nil {
		return nil, fmt.Errorf("--rtt %s: %w", path, err)
	}
	return table, nil
}

// demoEnds gives the nodes that the sample traffic runs between.
func demoEnds(d *demo.Demo) (from, to *demo.Node) {
	regions := d.Regions()
	return d.Node(regions[0]), d.Node(regions[len(regions)-1])
}

func isStretched(d *demo.Demo) bool {
	_, ok := d.Mode().(demo.Stretched)
	return ok
}

func isHub(d *demo.Demo) bool {
	_, ok := d.Mode().(demo.Hub)
	return ok
}

// trafficRegions are those that have a client of the sample traffic.
func trafficRegions(d *demo.Demo, flags demoFlags) []string {
	if isHub(d) || flags.day > 0 {
		return d.Regions()
	}
	from, to := demoEnds(d)
	return []string{from.Region, to.Region}
}

// trafficURL puts a client in a region. In a stretched demo it turns to
// the nearest other region while its own has no broker.
func trafficURL(d *demo.Demo, region string) (string, error) {
	if !isStretched(d) {
		return demo.ServiceURL(d.NodesIn(region)...), nil
	}
	return d.ClientURL(region)
}

// bringTrafficHome gives the sample topic to the node that the hints suggest to kill.
func bringTrafficHome(ctx context.Context, d *demo.Demo, home *demo.Node) error {
	topic, err := names.ParseTopic(traffic.Topic)
	if err != nil || !isStretched(d) || home.State() != demo.Running {
		return err
	}
	err = client.New(home.AdminURL).MoveTopic(ctx, topic, home.Name)
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusPreconditionFailed {
		return nil // The node was drained in an earlier run.
	}
	return err
}

func describeDemo(d *demo.Demo, consoleURL string) any {
	type urls struct {
		ServiceURL string `json:"service_url"`
		AdminURL   string `json:"admin_url"`
	}
	regions := map[string]urls{}
	for _, region := range d.Regions() {
		regions[region] = urls{d.Node(region).ServiceURL, d.Node(region).AdminURL}
	}
	return map[string]any{"regions": regions, "console_url": consoleURL, "data_dir": d.DataDir()}
}

func showDemo(ctx context.Context, terminal *os.File, view screen.Screen) error {
	size := func() (width, height int) {
		if width, height, _ = term.GetSize(int(terminal.Fd())); width == 0 || height == 0 {
			return 80, 24 // A terminal need not know its size.
		}
		return width, height
	}
	if err := view.Live(ctx, terminal, size, os.Getenv("NO_COLOR") == ""); err != nil {
		return err
	}
	_, err := fmt.Fprintln(terminal, "Stopping. The next run resumes; delete that directory to start afresh.")
	return err
}
