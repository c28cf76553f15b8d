//go:build operate

package cluster

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

func TestNodesOutliveTheirCertificates(t *testing.T) {
	t.Parallel()
	d := demotest.Run(t, demo.Options{Mode: demo.Stretched{}, NodeFlags: []string{"--peer-cert-lifetime=8s"}})
	east, west, sent := d.Node("east-1"), d.Node("west-1"), acked{}
	sent.publish(t, east, orders, 3)
	require.NoError(t, d.Kill(west.Name))
	eventually(t, func(c *assert.CollectT) {
		_, err := pki.Load(filepath.Join(west.DataDir, "tls"))
		require.ErrorContains(c, err, "expired")
	})
	// By then the first certificates of the others have expired too.
	renewed, err := pki.Load(filepath.Join(east.DataDir, "tls"))
	require.NoError(t, err)
	require.Less(t, time.Until(renewed.Certificate().Leaf.NotAfter), 9*time.Second)

	require.NoError(t, d.Start(t.Context(), west.Name))
	awaitHealth(t, west)
	// What is left of etcd's majority, and of the stores, then has only new connections.
	require.NoError(t, d.Kill("central-1"))
	send(newProducer(t, west, "later"), "acked").comes(t)
	requireLog(t, east, "later", "acked")
}
