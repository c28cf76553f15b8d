package pulsar

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

func TestHoldingsAreSharedBetweenRoles(t *testing.T) {
	s := &Server{ctx: t.Context(), handles: auth.NewQuota(8), bufferBytes: auth.NewQuota(8 * bufferStep)}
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
	first.readBuffer, first.out.replyBytes = 3*bufferStep, bufferStep
	require.NoError(t, first.account())

	second.readBuffer, calm.readBuffer = bufferStep, bufferStep
	require.ErrorIs(t, second.checkHandles(), auth.ErrShare)
	require.ErrorIs(t, second.account(), auth.ErrShare)
	require.NoError(t, calm.checkHandles())
	require.NoError(t, calm.account())

	clear(first.producers)
	first.readBuffer = 0
	require.NoError(t, first.account())
	require.NoError(t, second.checkHandles())
	require.NoError(t, second.account())
}
