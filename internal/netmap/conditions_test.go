package netmap

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheMajorityAdvisesRemoval(t *testing.T) {
	v := &View{}
	for _, name := range []string{"east-1", "east-2", "central-1", "west-1", "west-2"} {
		n := &Node{Presence: Present}
		n.Name, n.Roles = name, []Role{Meta}
		n.Region, _, _ = strings.Cut(name, "-")
		v.Nodes = append(v.Nodes, n)
	}
	v.Self = v.Nodes[0]
	silence := func(n *Node) { n.Presence, n.Silent = Absent, true }

	silence(v.Nodes[2])
	silence(v.Nodes[3])
	conditions := v.Conditions()
	require.Len(t, conditions, 2)
	require.Contains(t, conditions[0].Advice, "region remove central --force")
	require.Contains(t, conditions[1].Advice, "node remove west-1 --force")

	silence(v.Nodes[1])
	conditions = v.Conditions()
	require.Len(t, conditions, 3)
	for _, c := range conditions {
		require.Contains(t, c.Advice, "this side that is cut off")
		require.NotContains(t, c.Advice, "remove")
	}
}
