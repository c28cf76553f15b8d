//go:build steering

package cluster

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/wan"
	"github.com/longhaul-mq/longhaul/test/faults"
)

// keptInTheEast starts three regions, of which central is on the way from east to west.
// The east owns orders and has all its copies.
func keptInTheEast(t *testing.T) *demo.Demo {
	d := start(t, faults.ThreeRegions.Nodes...)
	require.NoError(t, d.Delay("east", "west", 60*time.Millisecond))
	require.NoError(t, d.Delay("east", "central", 35*time.Millisecond))
	require.NoError(t, d.Delay("central", "west", 35*time.Millisecond))
	east := d.Node("east")
	longhaul(t, east, "namespace", "set", "public/default", "--durability", "local")
	longhaul(t, east, "topic", "create", orders)
	longhaul(t, east, "topic", "move", orders, "--to", east.Name)
	longhaul(t, east, "map", "pause")
	return d
}

func TestSteeringAFeedAroundABadPath(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ spoil, heal func(*demo.Demo) error }{
		"slow": {
			func(d *demo.Demo) error { return d.Delay("east", "west", 300*time.Millisecond) },
			func(d *demo.Demo) error { return d.Delay("east", "west", 60*time.Millisecond) },
		},
		"narrow": {
			func(d *demo.Demo) error { return d.Limit("east", "west", 2*wan.Mbit) },
			func(d *demo.Demo) error { return d.Limit("east", "west", wan.Unlimited) },
		},
		"cut": {
			func(d *demo.Demo) error { return d.Cut("east", "west") },
			func(d *demo.Demo) error { return d.Heal("east", "west") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := keptInTheEast(t)
			west := clientIn(t, d, "west", "")
			followers := []*follower{readerOf(t, west), consumerOf(t, west, pulsar.Exclusive)}
			producer, sent := producerOf(t, west), 0
			// Messages are under way in both directions whenever the route changes.
			flowsVia := func(region string) {
				t.Helper()
				began, receipts := time.Now(), []receipt(nil)
				for !feedsVia(t, d, region) {
					require.Less(t, time.Since(began), patience, "the feed does not go via %q", region)
					for range 20 {
						receipts, sent = append(receipts, send(producer, strconv.Itoa(sent))), sent+1
						time.Sleep(10 * time.Millisecond)
					}
				}
				t.Logf("via %q after %s", region, time.Since(began))
				for _, r := range receipts {
					r.comes(t)
				}
				publish(t, producer, sent, sent+20)
				sent += 20
				for _, f := range followers {
					f.reaches(t, sent)
				}
			}
			flowsVia("")
			require.NoError(t, c.spoil(d))
			flowsVia("central")
			readerOf(t, west).reaches(t, sent)
			require.NoError(t, c.heal(d))
			flowsVia("")
			if name != "slow" {
				return
			}
			require.NoError(t, c.spoil(d))
			flowsVia("central")
			longhaul(t, d.Node("east"), "namespace", "set", "public/default", "--regions", "east,west")
			flowsVia("")
		})
	}
}

// feedsVia reports whether the west has a feed that goes through a region, or none.
func feedsVia(t *testing.T, d *demo.Demo, region string) bool {
	output, err := try(d.Node("central"), "topic", "where", orders, "--json")
	if err != nil {
		return false // etcd may be electing.
	}
	var found client.Whereabouts
	require.NoError(t, json.Unmarshal(output, &found))
	return slices.ContainsFunc(found.Shadows, func(s shadow.Status) bool {
		return s.Region == "west" && s.Copy != nil && s.Copy.LostSince.IsZero() && s.Copy.Via == region
	})
}

func TestSteeringByAMapThatTellsNodesFromPaths(t *testing.T) {
	t.Parallel()
	d := keptInTheEast(t)
	east := d.Node("east")
	eastToWest := func(c require.TestingT) client.MapPath {
		paths := ask[client.Map](c, east, "map").Paths
		at := slices.IndexFunc(paths, func(p client.MapPath) bool { return p.From == "east" && p.To == "west" })
		require.NotEqual(c, -1, at)
		return paths[at]
	}
	pathIsWell := func(c *assert.CollectT) {
		p := eastToWest(c)
		require.InDelta(c, 65, p.RoundTrip, 10)
		require.Zero(c, p.Bandwidth)
	}
	eventually(t, pathIsWell)

	require.NoError(t, d.Starve("west-1", 0.1))
	eventually(t, func(c *assert.CollectT) {
		output, _ := try(east, "status", "--json") // It fails because of the condition.
		var status client.Status
		require.NoError(c, json.Unmarshal(output, &status))
		require.True(c, slices.ContainsFunc(status.Conditions, func(found health.Condition) bool {
			return found.Code == "cpu-starved" && found.Subject == "west-1"
		}), "%s", output)
	})
	eventually(t, pathIsWell)
	require.NoError(t, d.Relieve("west-1"))

	// Trains cannot see this limit, and with central barred the feed has to meet it.
	const limit = 48 * wan.Mbit
	longhaul(t, east, "namespace", "set", "public/default", "--regions", "east,west")
	require.NoError(t, d.Limit("east", "west", limit))
	readerOf(t, clientIn(t, d, "west", ""))
	producer, payload := producerOf(t, clientIn(t, d, "east", "")), make([]byte, 1<<20)
	for range 40 {
		rand.Read(payload)
		send(producer, string(payload)).comes(t)
	}
	eventually(t, func(c *assert.CollectT) { require.InEpsilon(c, float64(limit/8), eastToWest(c).Bandwidth, 0.3) })
	t.Logf("%+v", eastToWest(t))
}
