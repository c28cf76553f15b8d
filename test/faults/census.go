package faults

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const censusEvery = time.Second

// role is something that a broker is for a log.
type role string

const (
	anyRole    role = ""
	ownerRole  role = "owner"
	homeRole   role = "home"
	shadowRole role = "shadow"
)

// post is a role that one broker has. name is a home's subscription, or a
// shadow's region.
type post struct {
	log  names.Topic
	role role
	name string
}

// turnover counts how the posts of one role changed hands. It is a lower bound:
// what changes twice between two looks counts once or not at all.
type turnover struct {
	// died were on a broker when it was killed, and moved left one that was not.
	died, moved int
	// followed are the moves to the region that a Shift had given the demand.
	followed int
}

func (t turnover) String() string {
	return fmt.Sprintf("%d died, %d moved, %d of those after demand", t.died, t.moved, t.followed)
}

// census follows, by `topic where`, which broker has each post.
type census struct {
	cluster *demo.Demo

	mu      sync.Mutex
	holders map[post]string
	// killed is when each node last was.
	killed map[string]time.Time
	// demand is the region that draws each role during a Shift.
	demand map[role]string
	counts map[role]turnover
}

func newCensus(cluster *demo.Demo) *census {
	return &census{cluster: cluster, holders: map[post]string{}, killed: map[string]time.Time{}, counts: map[role]turnover{}}
}

// follow looks at the logs until the context ends. It always asks the first node
// that runs, as two that are cut apart would disagree.
func (c *census) follow(ctx context.Context, logs []names.Topic, nodes []*demo.Node) {
	var looking sync.WaitGroup
	for _, log := range logs {
		looking.Go(func() {
			for alarm.Sleep(ctx, censusEvery) {
				c.look(ctx, log, nodes)
			}
		})
	}
	looking.Wait()
}

// look returns who has a log's posts now among a cluster's nodes, or nothing if no node says.
func (c *census) look(ctx context.Context, log names.Topic, nodes []*demo.Node) map[post]string {
	up := slices.IndexFunc(nodes, running)
	if up < 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	asked := time.Now()
	where, err := client.New(nodes[up].AdminURL).Where(ctx, log)
	if err != nil || where.Owner == nil {
		return nil
	}
	found := map[post]string{{log, ownerRole, ""}: where.Owner.Node}
	for _, s := range where.Shadows {
		found[post{log, shadowRole, s.Region}] = s.Node
	}
	for _, s := range where.Subscriptions {
		if s.Home != nil {
			found[post{log, homeRole, s.Name}] = s.Home.Node
		}
	}
	c.record(log, asked, found)
	return found
}

func (c *census) record(log names.Topic, asked time.Time, found map[post]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A shadow may end without a successor.
	maps.DeleteFunc(c.holders, func(p post, _ string) bool { return p.log == log && p.role == shadowRole && found[p] == "" })
	for p, name := range found {
		node := c.cluster.Node(name)
		if !running(node) || c.killed[name].After(asked) {
			continue
		}
		if before := c.holders[p]; before != "" && before != name {
			count := c.counts[p.role]
			if count.moved++; c.demand[p.role] == node.Region {
				count.followed++
			}
			c.counts[p.role] = count
		}
		c.holders[p] = name
	}
}

// bury counts the posts of nodes that were just killed.
func (c *census) bury(nodes ...*demo.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range nodes {
		c.killed[node.Name] = time.Now()
		for p, holder := range c.holders {
			if holder == node.Name {
				count := c.counts[p.role]
				count.died++
				c.counts[p.role] = count
				delete(c.holders, p)
			}
		}
	}
}

// expect names the region that draws each role, until it is called with nil.
func (c *census) expect(demand map[role]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.demand = demand
}

func (c *census) turnover(r role) turnover {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[r]
}

// missed names what should have happened in a run of all faults, and never did.
func (c *census) missed(t Topology) (missed []string) {
	expect := func(count int, what string, args ...any) {
		if count == 0 {
			missed = append(missed, fmt.Sprintf(what, args...))
		}
	}
	for _, r := range []role{ownerRole, homeRole} {
		count := c.turnover(r)
		expect(count.died, "no %s died", r)
		if expect(count.moved, "no %s moved", r); Shift.fits(t) {
			expect(count.followed, "no %s followed demand", r)
		}
	}
	if KillShadow.fits(t) {
		expect(c.turnover(shadowRole).died, "no shadow died")
	}
	return missed
}
