package pulsar_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/audit"
)

func denialsAreAudited(t *testing.T, s *secured) {
	const path = "/admin/v2/tenants/audited"
	for _, token := range []string{"hush", s.Token("rival"), s.Token("root")} {
		s.rest(t, http.MethodDelete, path+"?token=hush&force=true", token, `"hush"`)
	}
	page, err := s.root.Audit(bounded(t), audit.Query{Limit: audit.MaxLimit})
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprint(page), "hush")
	var found []string
	for _, r := range page.Records {
		if r.Target == path+"?force=true" && strings.HasPrefix(r.Address, "127.0.0.1:") {
			found = append(found, fmt.Sprintf("%s %s %d", r.Role, r.Outcome, r.Status))
		}
	}
	require.Equal(t, []string{" denied 401", "rival denied 403", "root refused 404"}, found)
}
