package backup

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

func TestTheRestoringNodesStoreIsGivenUpOnlyByName(t *testing.T) {
	self := netmap.Member{Name: "east-1", Instance: "i", Store: "old"}
	value, err := json.Marshal(self)
	require.NoError(t, err)
	snapshot := meta.Snapshot{Entries: []meta.Entry{{Key: netmap.MembersTable + "/east-1", Value: value}}}
	_, err = NewPlan(snapshot, "a backup", Roster{}, self, []string{"east-1"})
	require.ErrorContains(t, err, "the node that restores")

	for _, self.Store = range []segment.StoreID{"", "new"} {
		_, err := NewPlan(snapshot, "a backup", Roster{}, self, nil)
		require.ErrorContains(t, err, "put that back")
		plan, err := NewPlan(snapshot, "a backup", Roster{}, self, []string{"east-1"})
		require.NoError(t, err)
		require.True(t, plan.Record.StoresLost)
		require.Equal(t, []netmap.Member{self}, plan.Roster.Members)
	}
}
