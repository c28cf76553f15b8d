package admin

import (
	"encoding/base64"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/auth"
)

func TestCredentialsThatCannotBeCheckedAreAuditedAsDenied(t *testing.T) {
	issuer := httptest.NewServer(http.NotFoundHandler())
	defer issuer.Close()
	logger := slog.New(slog.DiscardHandler)
	authenticator, err := auth.NewAuthenticator(auth.Settings{OIDCIssuer: issuer.URL, OIDCAudience: "mq", Superusers: []string{"admin"}}, logger)
	require.NoError(t, err)
	log, err := audit.Open(t.TempDir(), "east-1")
	require.NoError(t, err)
	defer func() { require.NoError(t, log.Close()) }()
	handler := NewHandler(Options{Guard: auth.NewGuard(auth.GuardOptions{Authenticator: authenticator}), Audit: log, Logger: logger})

	encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	request, answer := httptest.NewRequest(http.MethodDelete, v2+"/tenants/acme", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+encode(`{"alg":"RS256"}`)+"."+encode(`{"sub":"admin","iss":"`+issuer.URL+`"}`)+"."+encode("unsigned"))
	handler.ServeHTTP(answer, request)
	require.Equal(t, http.StatusServiceUnavailable, answer.Code)
	page, err := log.Read(audit.Query{Limit: 10})
	require.NoError(t, err)
	require.Len(t, page.Records, 1)
	require.Equal(t, audit.Denied, page.Records[0].Outcome)
}
