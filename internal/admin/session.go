package admin

import (
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

// session tells the console whether to ask for credentials, and which pages to offer.
type session struct {
	Methods   []string `json:"methods"`
	Admitted  bool     `json:"admitted"`
	Refusal   string   `json:"refusal,omitempty"`
	Role      string   `json:"role"`
	Superuser bool     `json:"superuser"`
	// Tenants are those that a role other than a superuser administers.
	Tenants []string `json:"tenants"`
	Cluster string   `json:"cluster"`
}

func (s *server) consoleRoutes() []route {
	return []route{
		prompt("GET "+own+"/session", auth.Probe, s.session),
		prompt("GET "+own+"/overview", auth.Operate, s.overview),
		prompt("GET "+own+"/history", auth.Operate, s.getHistory),
	}
}

// session answers anyone, but tells a stranger only how to sign in.
func (s *server) session(r *http.Request) (any, error) {
	reply := session{Methods: list(s.Guard.Prompts()), Tenants: []string{}}
	r, err := s.identify(r, auth.Connect)
	id := s.identity(r)
	if err == nil {
		err = s.Guard.Check(id, auth.Connect, auth.Resource{})
	}
	if err != nil {
		if r.Header.Get("Authorization") != "" {
			reply.Refusal = err.Error()
		}
		return reply, nil
	}
	reply.Admitted, reply.Role, reply.Superuser, reply.Cluster = true, id.Role, id.Super, s.Catalog.Cluster()
	if !id.Super {
		reply.Tenants = list(slices.DeleteFunc(s.Catalog.Tenants(), func(tenant string) bool {
			return s.Guard.Check(id, auth.Administer, auth.Resource{Tenant: tenant}) != nil
		}))
	}
	return reply, nil
}

// challenge spares the console the browser's own dialog, which a Basic challenge opens.
func (s *server) challenge(r *http.Request) string {
	if r.Header.Get("X-Requested-With") == "longhaul-console" {
		return `Bearer realm="longhaul"`
	}
	return s.Guard.Challenge()
}

// AdmitToConsole says whether a request may have the console's files. While
// authentication is on anyone may, in order to sign in.
func (h *Handler) AdmitToConsole(r *http.Request) error {
	if h.server.Guard.On() {
		return nil
	}
	return h.server.admit(r, auth.Credentials{})
}
