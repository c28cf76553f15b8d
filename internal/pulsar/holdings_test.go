package pulsar

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

func TestHoldingsAreSharedBetweenRoles(t *testing.T) {
	s := &Server{ctx: t.Context(), handles: auth.NewQuota(8)}
	as := func(role string) *conn {
		c := newConn(s, nil, nil)
		c.id.Role = role
		return c
	}
	first, second, calm := as("flood"), as("flood"), as("calm")
	for id := range uint64(4) {
		require.NoError(t, first.checkHandles())
		first.producers[id] = new(producer)
	}
	first.recount()
	require.ErrorIs(t, second.checkHandles(), auth.ErrShare)
	require.NoError(t, calm.checkHandles())

	clear(first.producers)
	first.recount()
	require.NoError(t, second.checkHandles())
}
