package main

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

const replaceTarget = 20 // seconds

// measureCluster gives every active topic to the first of three nodes, and kills it.
// That node is also a store of each topic, and usually etcd's leader.
func (r *run) measureCluster(ctx context.Context) error {
	cluster, err := peers.LonghaulClusterOf(ctx, r.binary, r.dir)
	if err != nil {
		return err
	}
	return cluster.Stop(r.replace(cluster))
}

func (r *run) replace(cluster *peers.Cluster) error {
	victim, addresses := cluster.Nodes[0], cluster.Addresses()
	c := &client{ctx: cluster.Context(), seeds: addresses[1:]}
	// Or some of the topics would be moved away before the crash.
	if _, err := peers.Ask(c.ctx, http.MethodPost, victim.AdminURL()+"/longhaul/v1/map/pause", ""); err != nil {
		return err
	}
	// A broker takes a topic that has no owner when it is asked for it.
	atVictim := func(topic int) (*conn, error) { return c.connect(topic, reach.Route{Address: addresses[0]}) }
	if _, err := c.activate(r.active, atVictim, func() {}); err != nil {
		return err
	}
	killed := time.Now()
	if err := cluster.Kill(victim.Name); err != nil {
		return err
	}
	cpu, _, err := cluster.Meter(func() error {
		_, err := c.activate(r.active, c.lookup, sync.OnceFunc(func() {
			r.note(figure{Name: "broker's crash to the first ack", Value: time.Since(killed).Seconds(), Unit: "s"})
		}))
		return err
	})
	if err != nil {
		return err
	}
	r.note(figure{"broker's crash to an ack on every topic", time.Since(killed).Seconds(), "s", replaceTarget})
	r.note(figure{Name: "broker's crash to an ack on every topic, CPU of the other two", Value: cpu, Unit: "s"})
	return c.sample(r.active)
}
