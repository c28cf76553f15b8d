package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// MaxRegions is the most regions that a demo runs. Each costs a process or
// more, and the paths between them grow with the square.
const MaxRegions = 10

// MaxEdges is the most edges that a hub has.
const MaxEdges = 24

// MaxNodes is the most nodes that a demo runs, in all regions together.
const MaxNodes = 32

// ErrRegions is wrapped by errors about the choice of regions.
var ErrRegions = errors.New("cannot run these regions")

const (
	layoutFile    = "demo.json"
	layoutVersion = 1
)

// layout is what a demo remembers between runs.
type layout struct {
	Version    int         `json:"version"`
	Mode       string      `json:"mode"`
	Regions    []string    `json:"regions"`
	RoundTrips []roundTrip `json:"round_trips"`
	Nodes      []place     `json:"nodes"`
	Wired      bool        `json:"wired"`
}

type roundTrip struct {
	From string        `json:"from"`
	To   string        `json:"to"`
	Time time.Duration `json:"nanoseconds"`
}

// ModeIn names the mode of the last run in a data directory, or is empty.
func ModeIn(dataDir string) (string, error) {
	saved, err := loadLayout(dataDir)
	if saved == nil {
		return "", err
	}
	return saved.Mode, nil
}

// planLayout combines the options with what the data directory remembers.
func planLayout(options Options) (*layout, error) {
	saved, err := loadLayout(options.DataDir)
	if err != nil {
		return nil, err
	}
	table := options.RoundTrips
	if table == nil && saved == nil && options.Mode.Name() == (Hub{}).Name() {
		table = hubTable()
	} else if table == nil {
		table = saved.table()
	}
	l := &layout{Version: layoutVersion, Mode: options.Mode.Name(), Regions: options.Regions}
	switch {
	case len(l.Regions) > 0:
	case options.RoundTrips == nil && saved != nil:
		l.Regions = saved.Regions
	default:
		l.Regions = table.Regions()
	}
	if hub := (Hub{}).Name(); l.Mode == hub && saved != nil && saved.Mode == hub && slices.Index(l.Regions, saved.Regions[0]) > 0 {
		return nil, fmt.Errorf("%w: the hub of this data directory is %s, so name it first", ErrRegions, saved.Regions[0])
	}
	if err := l.takeRoundTrips(table); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRegions, err)
	}
	var earlier []NodeSpec
	if saved != nil && sameSet(saved.Regions, l.Regions) {
		for _, p := range saved.Nodes {
			earlier = append(earlier, p.NodeSpec)
		}
	}
	specs, err := options.Mode.plan(l.Regions, earlier)
	if err != nil {
		return nil, err
	}
	for _, spec := range specs {
		p, err := l.newPlace(spec)
		if err != nil {
			return nil, err
		}
		l.Nodes = append(l.Nodes, p)
	}
	if saved != nil && !l.resume(saved) {
		return nil, fmt.Errorf("%s holds a %s demo of %s with %d nodes; delete it, or give another --data-dir, to run a different one",
			options.DataDir, saved.Mode, strings.Join(saved.Regions, ", "), len(saved.Nodes))
	}
	return l, assignPorts(l.Nodes, nil)
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// newPlace names a further node, and checks that it fits among the others.
func (l *layout) newPlace(spec NodeSpec) (place, error) {
	taken := func(name string) bool {
		return slices.ContainsFunc(l.Nodes, func(p place) bool { return strings.EqualFold(p.Name, name) })
	}
	for i := 1; spec.Name == ""; i++ {
		if name := fmt.Sprintf("%s-%d", spec.Region, i); !taken(name) {
			spec.Name = name
		}
	}
	switch {
	case !slices.Contains(l.Regions, spec.Region):
		return place{}, fmt.Errorf("node %s is in region %q, which is not one of %s", spec.Name, spec.Region, strings.Join(l.Regions, ", "))
	case taken(spec.Name):
		return place{}, fmt.Errorf("there is already a node named %s", spec.Name)
	case len(l.Nodes) == MaxNodes:
		return place{}, fmt.Errorf("a demo runs at most %d nodes", MaxNodes)
	}
	return place{NodeSpec: spec}, names.Check("node", spec.Name)
}

// resume takes over the ports of an earlier run, if that had the same nodes.
func (l *layout) resume(saved *layout) bool {
	for i, p := range l.Nodes {
		at := slices.IndexFunc(saved.Nodes, func(old place) bool { return old.Name == p.Name })
		if at < 0 {
			return false
		}
		l.Nodes[i] = saved.Nodes[at]
		l.Nodes[i].Flags = p.Flags
	}
	l.Wired = saved.Wired
	return l.Mode == saved.Mode && len(l.Nodes) == len(saved.Nodes)
}

// table gives the round trips of an earlier run, or for nil the built-in ones.
func (l *layout) table() *wan.Table {
	table := new(wan.Table)
	if l == nil {
		table.Set("east", "central", 30*time.Millisecond)
		table.Set("central", "west", 40*time.Millisecond)
		table.Set("east", "west", 60*time.Millisecond)
		return table
	}
	for _, trip := range l.RoundTrips {
		table.Set(trip.From, trip.To, trip.Time)
	}
	return table
}

func (l *layout) takeRoundTrips(table *wan.Table) error {
	hub, most := l.Mode == Hub{}.Name(), MaxRegions
	if hub {
		most = 1 + MaxEdges
	}
	if len(l.Regions) == 0 || len(l.Regions) > most {
		return fmt.Errorf("a demo takes 1 to %d regions, not %d; pick some of %s", most, len(l.Regions), listRegions(table))
	}
	for i, region := range l.Regions {
		if len(l.Regions) > 1 && !slices.Contains(table.Regions(), region) {
			return fmt.Errorf("%q is not one of %s", region, listRegions(table))
		}
		if err := names.Check("region", region); err != nil {
			return err
		}
		// Names that differ only in case would share a directory on macOS.
		if slices.ContainsFunc(l.Regions[:i], func(other string) bool { return strings.EqualFold(other, region) }) {
			return fmt.Errorf("%q is named twice, in the same or another case", region)
		}
	}
	for _, from := range l.Regions {
		for _, to := range l.Regions {
			if from == to {
				continue
			}
			trip, ok := table.RoundTrip(from, to)
			if !ok && hub && from != l.Regions[0] && to != l.Regions[0] {
				continue // Edges never speak to each other.
			} else if !ok {
				return fmt.Errorf("the table has no round trip between %s and %s", from, to)
			}
			l.RoundTrips = append(l.RoundTrips, roundTrip{from, to, trip})
		}
	}
	return nil
}

func listRegions(table *wan.Table) string {
	const shown = 100
	regions := table.Regions()
	if len(regions) > shown {
		regions = append(regions[:shown], "...")
	}
	return strings.Join(regions, ", ")
}

// startNetwork starts the emulated network, with every node's peer port on it.
func (l *layout) startNetwork() (*wan.Network, error) {
	network, err := wan.New(l.Regions...)
	if err != nil {
		return nil, err
	}
	for _, trip := range l.RoundTrips {
		err = errors.Join(err, network.SetDelay(trip.From, trip.To, trip.Time/2))
	}
	for _, p := range l.Nodes {
		err = errors.Join(err, p.register(network))
	}
	if err != nil {
		network.Close()
		return nil, err
	}
	return network, nil
}

func (p place) register(network *wan.Network) (err error) {
	for _, port := range append(slices.Clone(p.FormerPeerPorts), p.PeerPort) {
		err = errors.Join(err, network.Register(fmt.Sprintf("%s:%d", p.peerHost(), port), p.Region, loopback(p.PeerPort)))
	}
	return err
}

// loadLayout gives nil for a directory that no demo has used.
func loadLayout(dir string) (*layout, error) {
	path := filepath.Join(dir, layoutFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var l layout
	if err := json.Unmarshal(data, &l); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); delete %s to start afresh", path, err, dir)
	}
	if l.Version != layoutVersion {
		return nil, fmt.Errorf("%s has format %d, but this longhaul reads format %d", path, l.Version, layoutVersion)
	}
	return &l, nil
}

func (l *layout) save(dir string) error { return writeJSON(filepath.Join(dir, layoutFile), l) }

// writeJSON replaces a file in one step. Only its owner can read it.
func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// lockDir creates the data directory and holds it until the file is closed.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, "demo.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("a demo is already running in %s; stop it, or give another --data-dir", dir)
		}
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return file, nil
}
