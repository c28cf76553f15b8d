package navigator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestATopicThatTakesItsTroubleAlongComesToRest(t *testing.T) {
	for name, trouble := range map[string]func(*Node){
		"unexplained load": func(n *Node) { n.Base.CPU = 1 },
		"overload":         func(n *Node) { n.Base.CPU = 2 },
		"starvation":       func(n *Node) { n.Starved = 0.7 },
	} {
		for _, brokers := range []int{1, 3} {
			c := cluster{topics: alike(1, 0, from(east, 10_000))}
			moves := func(d time.Duration) (count int) {
				for range d / (2 * time.Second) {
					c.m = earth(brokers)
					trouble(&c.m.Nodes[c.topics[0].Owner])
					count += len(c.run(2 * time.Second))
				}
				return count
			}
			moves(time.Hour)
			require.LessOrEqual(t, moves(time.Hour), 4*brokers, "%s, with %d brokers a region", name, brokers)
		}
	}
}

func TestAHeldTopicStillFollowsItsClients(t *testing.T) {
	c := cluster{topics: alike(1, 0, from(east, 10_000))}
	for range 600 {
		c.m = earth(2)
		c.m.Nodes[c.topics[0].Owner].Base.CPU = 1
		c.run(2 * time.Second)
	}
	c.m, c.topics[0].Demand = earth(2), from(asia, 10_000)
	c.run(30 * time.Second)
	require.Equal(t, asia, c.m.Nodes[c.topics[0].Owner].Region)
}

// The topics of a broker that has died are taken over only when they are next used.
func TestMovesThatNobodyMakesHoldUpNoOthers(t *testing.T) {
	m, topics := earth(1), alike(100, central, nil)
	m.Nodes[central].Closed = true
	topics[0].Owner, topics[0].Demand = east, from(west, 100)
	var watch Watch
	now, moved := time.Unix(1_800_000_000, 0), false
	for range 15 {
		now = now.Add(2 * time.Second)
		plan := Plan(m, topics, Options{Now: now, Watch: &watch})
		require.Len(t, plan.Moves, fewestMoves)
		moved = moved || plan.Owners[0] == west
	}
	require.True(t, moved)
}
