package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

func TestRequestsUnderWayStopOnlyTheirRole(t *testing.T) {
	s := &server{Options: Options{Guard: auth.NewGuard(auth.GuardOptions{})}, requests: auth.NewQuota(3 * requestOverhead)}
	// ask makes a request, which calls meanwhile as it writes its reply.
	ask := func(role string, meanwhile func()) int {
		ctx := context.WithValue(t.Context(), callerKey{}, caller{Identity: auth.Identity{Role: role, Super: true}, forwarded: true})
		answer := httptest.NewRecorder()
		s.serve(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), prompt("/", auth.Operate, func(*http.Request) (any, error) {
			return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { meanwhile() }), nil
		}))
		return answer.Code
	}
	require.Equal(t, http.StatusOK, ask("flood", func() {
		require.Equal(t, http.StatusTooManyRequests, ask("flood", func() {}))
		require.Equal(t, http.StatusOK, ask("calm", func() {}))
		open, _ := s.Guard.Connections()
		require.Zero(t, open, "only a lastingReply counts as a connection")
	}))
	require.Equal(t, http.StatusOK, ask("flood", func() {}))
}
