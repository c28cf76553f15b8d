package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
)

const (
	// askTimeout bounds a request to a node that may be cut off.
	askTimeout = 2 * time.Second
	// repairedFor outlasts the time for which status hides missing copies.
	repairedFor = 4 * time.Second
	// followsAfter is the least time that demand must last to move an owner or a home.
	followsAfter = 10 * time.Second
	maxJump      = 12 // hours
)

// nemesis breaks a cluster and heals it.
type nemesis struct {
	options Options
	cluster *demo.Demo
	load    *workload.Workload
	logs    []names.Topic
	disk    *disk
	census  *census
	journal *slog.Logger
	// routes are those of a linked topology, and undo ends its pauses and detours.
	routes catalog.Policies
	undo   []func(context.Context) error
	// bucket is nil outside a soak.
	bucket *bucket
	// spared are the nodes whose processes must live on. They still get the other faults.
	spared []string
	dealt  tally[Fault]
	dir    string
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

func (n *nemesis) nodes(keep func(*demo.Node) bool) []*demo.Node {
	return slices.DeleteFunc(n.cluster.Nodes(), func(node *demo.Node) bool { return !keep(node) })
}

func running(node *demo.Node) bool { return node.State() == demo.Running }

// play takes one step. An error means that the cluster did not do its part.
func (n *nemesis) play(ctx context.Context, s step) error {
	for i, fault := range s.faults {
		if i > 0 {
			alarm.Sleep(ctx, time.Duration(s.dice.Int64N(int64(time.Second))))
		}
		if err := n.inject(ctx, fault, s.dice); err != nil {
			return fmt.Errorf("%s: %w", fault, err)
		}
		n.dealt.add(fault, 1)
	}
	n.hold(ctx, s.hold)
	if err := n.heal(ctx); err != nil {
		return fmt.Errorf("heal: %w", err)
	}
	if slices.Contains(s.faults, FullDisk) {
		if err := n.reviveMetaMember(ctx); err != nil {
			return err
		}
	}
	// Sends may be refused until all have seen that the disk has room again.
	if s.settle || slices.Contains(s.faults, FullDisk) {
		if err := n.settle(ctx); err != nil {
			return err
		}
	}
	alarm.Sleep(ctx, s.rest)
	return nil
}

func (n *nemesis) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, n.options.Patience)
	defer cancel()
	began := time.Now()
	if err := n.load.Progress(ctx); err != nil {
		return fmt.Errorf("no progress after healing: %w", err)
	}
	n.load.MayRefuse(false)
	n.journal.Info("progress", "after", time.Since(began).Round(time.Millisecond), "acked", n.load.Acked())
	return nil
}

// victim is a node that has a role for some log, or any node if none is known.
// Homes away from the owner go first: the others are hit with it.
func (n *nemesis) victim(ctx context.Context, dice *rand.Rand, aim role) *demo.Node {
	victim, log := pick(dice, n.cluster.Nodes()), pick(dice, n.logs)
	if aim == anyRole || len(n.clusterOf(victim)) == 1 {
		return victim
	}
	posts := n.census.look(ctx, log, n.clusterOf(victim))
	owner := posts[post{log, ownerRole, ""}]
	var others []string
	for p, node := range posts {
		if p.role == aim && node != owner {
			others = append(others, node)
		}
	}
	if slices.Sort(others); len(others) > 0 {
		return n.cluster.Node(pick(dice, others))
	} else if owner != "" {
		return n.cluster.Node(owner)
	}
	return victim
}

func (n *nemesis) aimOf(fault Fault, dice *rand.Rand) role {
	switch {
	case n.options.OwnersOnly:
		return ownerRole
	case fault == KillHome:
		return homeRole
	case fault == KillShadow:
		return shadowRole
	}
	return pick(dice, []role{anyRole, anyRole, ownerRole, ownerRole, homeRole, shadowRole})
}

func (n *nemesis) mortal(node *demo.Node) bool { return !slices.Contains(n.spared, node.Name) }

// kill sends SIGKILL to those of the nodes that are not spared, all at once.
func (n *nemesis) kill(nodes ...*demo.Node) error {
	nodes = slices.DeleteFunc(nodes, func(node *demo.Node) bool { return !n.mortal(node) })
	defer n.census.bury(nodes...)
	var group errgroup.Group
	for _, node := range nodes {
		group.Go(func() error { return n.cluster.Kill(node.Name) })
	}
	return group.Wait()
}

func (n *nemesis) inject(ctx context.Context, fault Fault, dice *rand.Rand) error {
	victim := n.victim(ctx, dice, n.aimOf(fault, dice))
	if !n.mortal(victim) && slices.Contains([]Fault{KillNode, KillHome, KillShadow, KillRegion, Restart}, fault) {
		victim = pick(dice, n.nodes(n.mortal))
	}
	note := func(args ...any) { n.journal.Info(string(fault), args...) }
	switch fault {
	case KillNode, KillHome, KillShadow:
		note("node", victim.Name)
		return n.kill(victim)
	case KillRegion:
		note("region", victim.Region)
		return n.kill(n.nodes(func(node *demo.Node) bool { return node.Region == victim.Region })...)
	case KillAll:
		note("spared", n.spared)
		return n.kill(n.cluster.Nodes()...)
	case Freeze:
		if note("node", victim.Name, "state", victim.State()); !running(victim) {
			return nil
		}
		return n.cluster.Freeze(victim.Name)
	case Isolate:
		note("region", victim.Region)
		return n.cluster.Isolate(victim.Region)
	case Cut, CutOneWay:
		from, to := victim.Region, pick(dice, n.nodes(func(other *demo.Node) bool { return other.Region != victim.Region })).Region
		if dice.IntN(2) == 0 {
			from, to = to, from
		}
		if note("from", from, "to", to); fault == Cut {
			return n.cluster.Cut(from, to)
		}
		return n.cluster.CutOneWay(from, to)
	case Restart:
		note("node", victim.Name)
		return n.cluster.Stop(victim.Name)
	case Move:
		n.move(ctx, dice)
		return nil
	case Pause:
		n.pause(ctx, victim, dice)
		return nil
	case Reroute:
		return n.reroute(ctx, victim, dice)
	case Shift:
		n.shift(ctx, dice)
		return nil
	case KillS3:
		note()
		n.bucket.Kill()
		n.undo = append(n.undo, n.bucket.Resume)
		return nil
	case FullDisk:
		note("node", n.disk.node, "tmpfs", n.disk.mounted)
		n.load.MayRefuse(true)
		if err := n.disk.fill(); err != nil || n.disk.mounted {
			return err
		}
		return errors.Join(n.cluster.Stop(n.disk.node), n.cluster.Start(ctx, n.disk.node))
	case WipeDisk:
		if !n.mayWipe(victim) {
			victim = pick(dice, n.nodes(n.mayWipe))
		}
		if err := n.awaitHealth(ctx, repairedFor); err != nil {
			return err
		}
		note("node", victim.Name)
		defer n.census.bury(victim)
		return n.cluster.Wipe(victim.Name)
	case ClockJump:
		// The clock stays there, across restarts, until the node's next jump. But S3 refuses
		// a request that is signed with a wrong time, so in a soak it jumps back.
		if n.bucket != nil {
			n.undo = append(n.undo, func(context.Context) error { return shiftClock(victim.DataDir, 0) })
		}
		hours := int8(dice.IntN(2*maxJump+1) - maxJump)
		note("node", victim.Name, "hours", hours)
		if err := shiftClock(victim.DataDir, hours); err != nil || !running(victim) {
			return err
		}
		return confirmShift(ctx, victim, hours)
	}
	return errors.New("there is no such fault")
}

// mayWipe spares a mount point, which cannot be removed, and a store that has the
// only copies, by local durability or as the whole of its cluster.
func (n *nemesis) mayWipe(node *demo.Node) bool {
	stores := n.nodes(func(other *demo.Node) bool { return other.Region == node.Region && other.Has(netmap.Store) })
	return node.Name != n.disk.node && n.mortal(node) && len(n.clusterOf(node)) > 1 && (!n.options.Topology.Local || len(stores) > 1)
}

// shift gives one region all the publishing and one all the shared consuming. It
// returns once the first owner or the first home has followed, whichever has done so
// less often, so that a second fault meets the others on their way.
func (n *nemesis) shift(ctx context.Context, dice *rand.Rand) {
	brokers := n.nodes(func(node *demo.Node) bool { return node.Has(netmap.Broker) && len(n.clusterOf(node)) > 1 })
	publishing, consuming := pick(dice, brokers).Region, pick(dice, brokers).Region
	n.journal.Info(string(Shift), "publishing", publishing, "consuming", consuming)
	n.load.Favour(publishing, consuming)
	// Until the demand has had time to draw anything, moves have other causes.
	alarm.Sleep(ctx, followsAfter)
	n.census.expect(map[role]string{ownerRole: publishing, homeRole: consuming})
	defer n.census.expect(nil)
	// There may be none to follow, if all are there already.
	ctx, cancel := context.WithTimeout(ctx, 4*followsAfter)
	defer cancel()
	awaited := homeRole
	if n.census.turnover(ownerRole).followed < n.census.turnover(homeRole).followed {
		awaited = ownerRole
	}
	before := n.census.turnover(awaited).followed
	for n.census.turnover(awaited).followed == before && alarm.Sleep(ctx, 100*time.Millisecond) {
	}
}

// move sends every log to some broker of each cluster. Under another fault a move may be refused.
func (n *nemesis) move(ctx context.Context, dice *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	brokers := n.nodes(func(node *demo.Node) bool { return node.Has(netmap.Broker) })
	var moves sync.WaitGroup
	for _, log := range n.logs {
		for _, to := range n.oneOfEachCluster(dice, brokers) {
			moves.Go(func() {
				n.journal.Info(string(Move), "topic", log, "to", to.Name, "error", client.New(to.AdminURL).MoveTopic(ctx, log, to.Name))
			})
		}
	}
	moves.Wait()
}

// hold watches every node meanwhile, as monitoring would, and notes what status
// said. Asking for a log's statistics starts a takeover while the old owner's
// clients are still with it. Under a fault any question may fail.
func (n *nemesis) hold(ctx context.Context, duration time.Duration) {
	every := cmp.Or(n.options.WatchEvery, 500*time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	var asking sync.WaitGroup
	var mu sync.Mutex
	codes := map[string]bool{}
	for _, node := range n.nodes(running) {
		api := client.New(node.AdminURL)
		for _, log := range n.logs {
			asking.Go(func() {
				for alarm.Sleep(ctx, every) {
					_, _ = api.Stats(ctx, log)
				}
			})
		}
		asking.Go(func() {
			for alarm.Sleep(ctx, every) {
				status, _ := api.Status(ctx)
				mu.Lock()
				for _, condition := range status.Conditions {
					codes[condition.Code] = true
				}
				mu.Unlock()
			}
		})
	}
	<-ctx.Done()
	asking.Wait()
	n.journal.Info("held", "for", duration, "conditions", slices.Sorted(maps.Keys(codes)))
}

// heal ends every fault but a clock's, and waits until all nodes run.
func (n *nemesis) heal(ctx context.Context) (err error) {
	n.load.Favour("", "")
	for _, region := range n.cluster.Regions() {
		err = errors.Join(err, n.cluster.Reconnect(region))
	}
	if n.disk.full {
		if err = errors.Join(err, n.disk.free()); !n.disk.mounted {
			err = errors.Join(err, n.cluster.Stop(n.disk.node))
		}
	}
	err = errors.Join(err, n.onAll(func(node *demo.Node) error {
		switch node.State() {
		case demo.Failed, demo.Removed:
			return fmt.Errorf("node %s ended by itself", node.Name)
		case demo.Frozen:
			return n.cluster.Thaw(node.Name)
		}
		return n.cluster.Start(ctx, node.Name)
	}))
	for _, undo := range n.undo {
		err = errors.Join(err, n.insist(ctx, undo))
	}
	n.undo = nil
	return err
}

// reviveMetaMember is the one thing that the nemesis does as an operator. An
// embedded etcd halts when a write finds its disk full, and status then asks for
// a restart of the node.
func (n *nemesis) reviveMetaMember(ctx context.Context) error {
	var status client.Status
	err := n.insist(ctx, func(ctx context.Context) (err error) {
		status, err = client.New(n.cluster.Node(n.disk.node).AdminURL).Status(ctx)
		return err
	})
	if err != nil || !slices.ContainsFunc(status.Conditions, func(c health.Condition) bool { return c.Code == "meta-member-failed" }) {
		return err
	}
	n.journal.Warn("restart, as status advises", "node", n.disk.node)
	return errors.Join(n.cluster.Stop(n.disk.node), n.cluster.Start(ctx, n.disk.node))
}

func (n *nemesis) onAll(act func(*demo.Node) error) error {
	var group errgroup.Group
	for _, node := range n.cluster.Nodes() {
		group.Go(func() error { return act(node) })
	}
	return group.Wait()
}

// awaitHealth waits until every node's status has been clean for some time.
func (n *nemesis) awaitHealth(ctx context.Context, lasting time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, n.options.Patience+lasting)
	defer cancel()
	var last error
	for since := time.Now(); ; {
		err := n.onAll(func(node *demo.Node) error {
			status, err := client.New(node.AdminURL).Status(ctx)
			// A busy machine is no fault of the cluster's.
			if err == nil && !health.Healthy(slices.DeleteFunc(status.Conditions, func(c health.Condition) bool {
				return c.Code == health.CPUStarved || c.Code == health.RegionOverCapacity
			})) {
				err = fmt.Errorf("%s says %+v", node.Name, status.Conditions)
			}
			return err
		})
		if err == nil && time.Since(since) >= lasting {
			return nil
		} else if err != nil && (ctx.Err() == nil || last == nil) {
			since, last = time.Now(), err
		}
		if !alarm.Sleep(ctx, 250*time.Millisecond) {
			return fmt.Errorf("status does not come clean: %w", errors.Join(last, ctx.Err()))
		}
	}
}
