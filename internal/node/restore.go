package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log/remote"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/metrics"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	// etcdTimeout is how long a restore waits for an external etcd to answer at all.
	etcdTimeout = 10 * time.Second
	// servingRounds is how often a node is asked whether its metadata works, to outlast an election.
	servingRounds = 3
)

// Restoration says how to restore a cluster's metadata.
type Restoration struct {
	// Config is that of a stopped node. Only its data directory, name, region, zone and
	// etcd count. The directory may be empty if there is a backup.
	Config Config
	// Backup is nil for what the node's own member of etcd, or an external etcd, still has.
	Backup *backup.File
	// Lost names the nodes that are gone for good.
	Lost []string
	// Force goes ahead although the cluster's metadata still answers.
	Force bool
	// Progress is told how many entries there are, and returns what to call for each.
	Progress func(entries int) func()
}

// Restore starts a new generation of a cluster on one node. The rest happens when that
// node is started. Until the last step, the directory is as it was.
func Restore(ctx context.Context, r Restoration) (_ *backup.Plan, err error) {
	n := &Node{config: r.Config, metrics: metrics.New(), logger: cmp.Or(r.Config.Logger, slog.New(slog.DiscardHandler))}
	defer func() { err = errors.Join(err, n.runClosers()) }()
	if _, err := os.Stat(r.Config.DataDir); err != nil && r.Backup == nil {
		return nil, invalid("--data-dir: %v", err)
	}
	if n.dir, err = openDataDir(r.Config.DataDir); err != nil {
		return nil, err
	}
	d := n.dir
	n.onClose(d.lock.Close)
	if d.Authority != "" && cmp.Or(r.Config.Region, d.Region) != d.Region {
		return nil, invalid("--region is %s, but the node in %s is in %s, and a restore does not move it", r.Config.Region, d.path, d.Region)
	}
	if err := d.adopt(&n.config); err != nil {
		return nil, err
	}
	if err := n.prepareToRestore(r.Backup); err != nil {
		return nil, err
	}
	snapshot, source, err := n.snapshotFor(ctx, r.Backup)
	if err != nil {
		return nil, err
	}
	self := netmap.Member{Name: d.Name, Region: d.Region, Zone: d.Zone, Roles: d.Roles, Instance: d.Instance}
	if _, err := os.Stat(d.join("store")); err == nil {
		if err := n.openStoreOnly(); err != nil {
			return nil, err
		}
		self.Store = n.self.Store
	}
	plan, err := backup.NewPlan(snapshot, source, d.Roster, self, r.Lost)
	if err != nil {
		return nil, err
	}
	generation, err := n.nextGeneration(ctx, plan, r)
	if err != nil {
		return nil, err
	}

	d.Generation, d.Roster, d.Voters = generation, plan.Roster, nil
	d.Founder, d.Registered, d.Rejoining, d.EtcdJoin = true, true, false, nil
	store, closeStore, err := n.connectAlone(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(plan.Begin(ctx, store, r.Progress(len(snapshot.Entries))), closeStore()); err != nil {
		return nil, err
	}
	return plan, d.save()
}

// prepareToRestore gives the node, in memory, the identity that it needs.
func (n *Node) prepareToRestore(from *backup.File) (err error) {
	d := n.dir
	switch {
	case d.Authority == "" && from == nil:
		return invalid("%s holds no node; name a surviving node's --data-dir, or a backup", d.path)
	case d.Authority == "":
		d.Cluster, d.Authority = from.Cluster, from.Authority
		d.Roles = slices.DeleteFunc(slices.Clone(netmap.AllRoles), func(r netmap.Role) bool { return r == netmap.Meta })
	case from != nil && from.Authority != d.Authority:
		return invalid("the backup is of another cluster (%s) than the node in %s (%s), whatever their names", from.Cluster, d.path, d.Cluster)
	case from == nil && len(d.Etcd) == 0 && !d.has(netmap.Meta):
		return invalid("node %s has no copy of the metadata; use one with the meta role, or name a backup", d.Name)
	}
	if len(d.Etcd) == 0 && !d.has(netmap.Meta) {
		d.Roles = append(d.Roles, netmap.Meta)
	}
	n.authority, err = pki.ParseAuthority([]byte(d.Authority))
	return err
}

func (n *Node) snapshotFor(ctx context.Context, from *backup.File) (_ meta.Snapshot, source string, _ error) {
	d := n.dir
	if from != nil {
		return from.Metadata, "the backup of " + from.Taken.Format(time.RFC3339), nil
	} else if len(d.Etcd) == 0 {
		snapshot, err := meta.ReadEmbedded(d.metaDir(), d.Cluster, d.Generation)
		return snapshot, "the copy on node " + d.Name, err
	}
	store, closeStore, err := n.connectAlone(ctx)
	if err != nil {
		return meta.Snapshot{}, "", err
	}
	snapshot, err := store.Snapshot(ctx)
	return snapshot, "the external etcd", errors.Join(err, closeStore())
}

// connectAlone reaches the metadata of the directory's generation without other nodes.
func (n *Node) connectAlone(ctx context.Context) (_ *meta.Store, closeAll func() error, _ error) {
	options, err := n.externalEtcd()
	if err != nil {
		return nil, nil, err
	}
	closeMember := func() error { return nil }
	if len(n.dir.Etcd) == 0 {
		if options.Embedded, err = meta.StartEmbedded(ctx, meta.EmbeddedOptions{Dir: n.dir.metaDir(), Name: n.dir.Name, Logger: n.logger}); err != nil {
			return nil, nil, err
		}
		closeMember = options.Embedded.Close
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	store, err := meta.Connect(ctx, options)
	if err != nil {
		return nil, nil, errors.Join(err, closeMember())
	}
	return store, func() error { return errors.Join(store.Close(), closeMember()) }, nil
}

// nextGeneration asks the members whether a restore is called for, and numbers it. The
// time makes it higher than one that was begun elsewhere.
func (n *Node) nextGeneration(ctx context.Context, plan *backup.Plan, r Restoration) (uint64, error) {
	d := n.dir
	identity, err := n.authority.IssueOn(pki.Terms{Node: d.Name, Generation: d.Generation})
	if err != nil {
		return 0, err
	}
	endpoint, err := transport.Listen(transport.Options{Identity: identity, Logger: n.logger})
	if err != nil {
		return 0, err
	}
	defer endpoint.Close()
	highest := d.Generation
	if r.Backup != nil {
		highest = max(highest, r.Backup.Generation)
	}
	notices := map[string]notice{}
	members := slices.Concat(plan.Roster.Members, plan.Dropped)
	for round := 0; round < servingRounds && len(members) > 0; round++ {
		if round > 0 {
			time.Sleep(askEvery)
		}
		exchangeNotices(ctx, endpoint, members, notice{}, func(name string, theirs notice) { notices[name] = theirs })
		members = slices.DeleteFunc(members, func(m netmap.Member) bool {
			theirs, answered := notices[m.Name]
			return !answered || theirs.Serving
		})
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	for _, name := range slices.Sorted(maps.Keys(notices)) {
		switch highest = max(highest, notices[name].Generation); {
		case r.Force:
		case notices[name].Serving:
			return 0, fmt.Errorf("node %s still has working metadata, and a restore would set the whole cluster back; "+
				"just start this node, or add --force if that is what you want", name)
		case slices.Contains(r.Lost, name):
			return 0, fmt.Errorf("--lost names %s, which is running; leave it out so that its store counts, or add --force", name)
		}
	}
	return max(highest+1, uint64(time.Now().UnixMilli())), nil
}

// awaitRestore holds the node back while the metadata is older than the stores. It
// offers its store to the node that reconciles them, and answers only for its status.
func (n *Node) awaitRestore(ctx context.Context) error {
	if !n.backups.Record().Pending() {
		return nil
	}
	n.logger.Warn("the cluster is being restored, and serves no client yet; `longhaul status` says what it waits for", "url", cmp.Or(n.self.AdminURL, n.self.AdminURLTLS))
	n.openMap()
	if n.store != nil {
		n.onStop(backup.ServeSurveys(n.transport, n.store))
	}
	stores := remote.New(n.nodes, n.store, transport.Live)
	n.onStop(stores.Close)
	n.guard = n.newGuard()
	n.front.open(admin.NewRestoringHandler(admin.Options{
		Catalog: n.catalog, Node: n.info(), Guard: n.guard, Hosts: n.config.HTTPHosts, LoopbackOnly: n.loopbackOnly(), Logger: n.logger,
		Backups: n.backups, Health: func() []health.Condition { return health.Collect(n.backups.Conditions, n.meta.Conditions) },
	}, n.nodes.Refresh), n.guard)
	n.onStop(n.front.close)
	return cmp.Or(n.backups.Reconcile(ctx, backup.Options{
		Node: n.self.Name, Store: n.store, Members: n.members, Nodes: n.nodes, Stores: stores, Catalog: n.catalog, Tier: n.newTier(stores), Logger: n.logger,
	}), errAgain)
}
