//go:build etcd

package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

func TestRestoreIntoAnEmptyExternalEtcd(t *testing.T) {
	t.Parallel()
	clients, peers := freeURL(t), freeURL(t)
	kill := startEtcd(t, t.TempDir(), clients, peers)
	d := demotest.Run(t, demo.Options{Mode: demo.Stretched{Etcd: []string{clients}}})
	east, west, sent := d.Node("east-1"), d.Node("west-1"), acked{}
	sent.publish(t, east, orders, 10)
	file := backUp(t, east)
	longhaul(t, east, "topic", "move", orders, "--to", west.Name)
	sent.publish(t, west, orders, 10)
	sent.publish(t, west, "later", 10)

	// Neither a running node nor one that starts believes the empty etcd.
	kill()
	startEtcd(t, t.TempDir(), clients, peers)
	awaitCritical(t, west, "meta-unavailable")
	require.NoError(t, d.Kill(east.Name))
	require.ErrorContains(t, d.Start(t.Context(), east.Name), "longhaul restore")

	awaitCritical(t, d.Node("central-1"), "meta-unavailable")
	restoreFrom(t, d, file, east)
	startAll(t, d, east.Name)()
	eventually(t, func(c *assert.CollectT) { longhaul(c, west, "restore", "accept") })
	sent.goOn(t, west)
	awaitHealth(t, east)
}
