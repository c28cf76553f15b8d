//go:build operate

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func TestRestoreFromABackupFindsWhatCameAfterIt(t *testing.T) {
	t.Parallel()
	// A small disk makes segments of 512 KiB.
	d := demotest.Run(t, demo.Options{Mode: demo.Stretched{}, NodeFlags: []string{"--max-disk=16MiB"}})
	east, west, sent := d.Node("east-1"), d.Node("west-1"), acked{}
	sent.publish(t, west, orders, 600)
	deleted := acked{}
	deleted.publish(t, east, "deleted", 1)
	acked{}.publish(t, east, "remade", 1)
	file := backUp(t, east)
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	longhaul(t, east, "topic", "delete", "deleted", "--force")
	longhaul(t, east, "topic", "delete", "remade", "--force")
	sent.publish(t, east, "remade", 2)
	longhaul(t, east, "tenant", "create", "shop")
	longhaul(t, east, "namespace", "create", "shop/new")
	longhaul(t, east, "topic", "create", "shop/new/events", "--partitions=3")
	sent.publish(t, east, "shop/new/events-partition-1", 5)
	longhaul(t, east, "topic", "move", orders, "--to", west.Name)
	sent.publish(t, west, orders, 600)
	longhaul(t, east, "consume", orders, "--subscription=billing", "--count=700")
	require.NoError(t, d.Kill(west.Name))
	send(newProducer(t, east, orders), "taken-over").comes(t)
	sent[orders] = append(sent[orders], "taken-over")
	sent.publish(t, east, orders, 600)
	for _, n := range d.Nodes() {
		require.NoError(t, d.Kill(n.Name))
		require.NoError(t, os.RemoveAll(filepath.Join(n.DataDir, "meta")))
	}

	// The node that missed the last segments does the restore, and alone it serves nothing.
	restoreFrom(t, d, file, west)
	first := startAll(t, d, west.Name)
	awaitCritical(t, west, "restoring")
	eventually(t, func(c *assert.CollectT) {
		output, _ := try(west, runbook(t, "status")...) // It fails, as above.
		require.Contains(c, string(output), "waiting for central-1, east-1")
	})
	_, err = try(west, "topic", "create", "early")
	require.ErrorContains(t, err, "being restored")
	startAll(t, d, east.Name, "central-1")()
	first()

	sent.goOn(t, west)
	require.Equal(t, sent[orders][700], strings.TrimSpace(string(longhaul(t, east, "consume", orders, "--subscription=billing", "--count=1"))))
	sent.publish(t, east, "shop/new/events-partition-2", 1)
	outcomes := map[string]backup.Outcome{}
	for _, note := range ask[backup.Record](t, east, runbook(t, "restore report")...).Notes {
		outcomes[note.Topic.Path()] = note.Outcome
	}
	// The stores may have died before they freed the deleted topic. It is then back whole.
	want := map[string]backup.Outcome{"public/default/remade": backup.Recovered, "shop/new/events-partition-1": backup.Recovered}
	if _, noted := outcomes["public/default/deleted"]; noted {
		want["public/default/deleted"], deleted["deleted"] = backup.Emptied, nil
	}
	require.Equal(t, want, outcomes)
	deleted.goOn(t, east)
	longhaul(t, east, runbook(t, "restore accept")...)
	awaitCopies(t, east, orders, "east", "central", "west")
	awaitHealth(t, east)
	require.NoError(t, d.AwaitVoters(patiently(t)))
}

func TestRestoreFromTheLastVoter(t *testing.T) {
	t.Parallel()
	d := start(t, demo.NodeSpec{Name: "east-1", Region: "east"}, demo.NodeSpec{Name: "central-1", Region: "central"},
		demo.NodeSpec{Name: "west-1", Region: "west", Roles: []netmap.Role{netmap.Meta, netmap.Broker}},
		demo.NodeSpec{Name: "west-2", Region: "west", Roles: []netmap.Role{netmap.Broker, netmap.Store}})
	east, other, sent := d.Node("east-1"), d.Node("west-2"), acked{}
	restore := runbook(t, "restore --data-dir", "/var/lib/longhaul", east.DataDir)
	sent.publish(t, east, orders, 10)
	require.NoError(t, d.Kill(east.Name))
	eventually(t, func(c *assert.CollectT) { longhaul(c, other, "node", "token") }) // etcd has a leader again.
	output, err := beside(t, d, east, restore...)
	require.Error(t, err)
	require.Contains(t, output, "still has working metadata")

	// The survivor's copy is now behind, and of the stores that survive only west-2 has these.
	send(newProducer(t, other, orders), "taken-over").comes(t)
	sent[orders] = append(sent[orders], "taken-over")
	sent.publish(t, other, "later", 10)
	for topic := range sent {
		awaitCopiesIn(t, other, topic, "west")
	}
	require.NoError(t, d.Kill("central-1"))
	require.NoError(t, d.Kill("west-1"))
	awaitCritical(t, other, "meta-unavailable")
	output, err = beside(t, d, east, restore...)
	require.NoError(t, err, output)
	pid := other.PID()
	startAll(t, d, east.Name)()
	eventually(t, func(c *assert.CollectT) { longhaul(c, other, "restore", "accept") })
	require.Equal(t, pid, other.PID(), "it rejoined by itself")
	sent.goOn(t, other)

	// Together the old voters would be a majority.
	refusals := make(chan error)
	for _, name := range []string{"central-1", "west-1"} {
		go func() { refusals <- d.Start(t.Context(), name) }()
	}
	for range 2 {
		require.ErrorContains(t, <-refusals, "restored without this node")
	}
	sent.goOn(t, east)
	awaitHealth(t, east)
}

func awaitCopiesIn(t *testing.T, at *demo.Node, topic, region string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		ranges := where(c, at, topic).Ranges
		require.NotEmpty(c, ranges)
		require.Contains(c, ranges[len(ranges)-1].Regions, region)
	})
}
