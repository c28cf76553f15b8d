package admin

import (
	"fmt"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

// withMessages marks a route that only the nodes in a topic's allowed regions serve.
// The others neither read its body nor pass it on.
func (rt route) withMessages() route {
	rt.messages = true
	return rt
}

// redirect is a refusal that says where to ask instead.
type redirect struct {
	error
	// adminURL is that of a member of this cluster.
	adminURL string
}

// checkRegion sends a request to a broker that may have the topic's messages, unless
// this node may.
func (s *server) checkRegion(r *http.Request, name names.Topic) error {
	outside := s.Router.CheckRegion(name)
	if outside == nil {
		return nil
	} else if callerOf(r.Context()).forwarded {
		return refuse(errUnavailable, "%v", outside)
	}
	ctx, cancel := briefly(r.Context())
	defer cancel()
	to, err := s.Router.Lookup(ctx, name, shadow.Client{})
	if err != nil {
		return refuse(errUnavailable, "%v, and no broker there is available", outside)
	}
	base := to.AdminURL
	if r.TLS != nil {
		base = to.AdminURLTLS
	}
	if base == "" {
		return fmt.Errorf("%w; ask a node there, such as %s", outside, to.Node)
	}
	return redirect{fmt.Errorf("%w; ask %s", outside, base), base}
}
