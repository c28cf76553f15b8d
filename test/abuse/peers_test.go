//go:build scale && linux

package abuse

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// publishMuch publishes one and a half times the budget.
func publishMuch(t *testing.T, n *demo.Node) {
	run(t, n, "perf", "produce", "bulk", "--size", "64KiB", "--count", "6000", "--topics", "8", "--timeout", patience.String())
}

func TestCutLink(t *testing.T) {
	d := start(t, demo.Linked{}, "east", "west")
	east, west := d.NodesIn("east")[0], d.NodesIn("west")[0]
	h := startHealthy(t, east, west)
	require.NoError(t, d.Cut("east", "west"))
	publishMuch(t, east)
	h.advances(&h.sent)
	require.NoError(t, d.Heal("east", "west"))
	h.works()
	run(t, west, "perf", "consume", "bulk", "--count", "6000", "--topics", "8", "--timeout", patience.String())
}

func TestDeadStores(t *testing.T) {
	store := demo.NodeSpec{Region: "east", Roles: []netmap.Role{netmap.Store}}
	front := demo.NodeSpec{Region: "east", Roles: []netmap.Role{netmap.Broker, netmap.Meta}}
	d := start(t, demo.Stretched{Nodes: []demo.NodeSpec{front, store, store, store}}, "east")
	broker, stores := d.Nodes()[0], d.Nodes()[1:]
	h := startHealthy(t, broker, broker)
	sockets := producers(t, broker, 20)

	require.NoError(t, d.Freeze(stores[0].Name))
	publishMuch(t, broker)
	h.works()

	for _, s := range stores[1:] {
		require.NoError(t, d.Freeze(s.Name))
	}
	pour(sockets, sendFrame(t, 1<<20))()
	for _, s := range stores {
		require.NoError(t, d.Thaw(s.Name))
	}
	h.works()
}
