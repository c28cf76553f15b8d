package topic

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func TestTheLayoutFollowsAFork(t *testing.T) {
	own, parent, branch := Origin{"here", 1}, Origin{"there", 2}, Origin{"there", 3}
	s := state{origin: own, subscriptions: subscription.NewSet(nil, nil)}
	copied := func(sequence, offset, end uint64) {
		s.layout.note(&runReader{flags: hasOrigin, cluster: []byte("there"), log: 2, mark: Mark{Next: sequence}, offset: offset, end: end}, own)
	}
	copied(0, 0, 4)
	copied(4, 4, 10)
	s.layout.note(&runReader{offset: 10, end: 12}, own)
	s.forkSubscriptions(parent, branch, 7)
	copied(7, 12, 13)

	var restored layout
	d := varint.Decoder{Rest: s.layout.appendTo(nil)}
	restored.restore(&d)
	require.NoError(t, d.Err)
	require.Equal(t, []span{{0, 0, 0, 7}, {2, 0, 7, 3}, {1, 0, 10, 2}, {0, 7, 12, 1}}, restored.recent)
	require.Equal(t, []Stretch{{parent, 0, 13, 8}, {own, 10, 12, 2}, {branch, 0, 10, 3}}, restored.origins)

	forks := []Fork{{Parent: parent, Branch: branch, At: Mark{Next: 7}, below: 5}}
	require.Equal(t, []Span{{parent, 4, 4, 3}, {branch, 0, 7, 3}}, appendRenamed(nil, forks, 4, Span{parent, 4, 4, 6}))
	require.Equal(t, []Span{{parent, 7, 12, 1}}, appendRenamed(nil, forks, 5, Span{parent, 7, 12, 1}))
}
