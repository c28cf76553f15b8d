package link

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/health"
)

func TestEveryReasonHasACondition(t *testing.T) {
	for _, r := range append([]*reason{remoteError, localError}, reasons...) {
		require.True(t, slices.ContainsFunc(health.Kinds, func(k health.Kind) bool { return k.Code == r.condition }), r.advice)
	}
}
