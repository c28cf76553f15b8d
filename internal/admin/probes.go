package admin

import (
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/health"
)

// The probes of supervisors and load balancers. Anyone may call them, so they
// give a code at most, and ask no other node.
const (
	LivePath  = own + "/health/live"
	ReadyPath = own + "/health/ready"
)

func (s *server) probeRoutes() []route {
	return []route{
		prompt("GET "+LivePath, auth.Probe, func(*http.Request) (any, error) { return plainText("ok"), nil }),
		prompt("GET "+ReadyPath, auth.Probe, s.ready),
		prompt("GET "+v2+"/brokers/ready", auth.Probe, s.ready),
		prompt("GET "+v2+"/brokers/health", auth.Probe, s.brokerHealth),
	}
}

func (s *server) ready(*http.Request) (any, error) {
	if why := s.Unready(); why != "" {
		return nil, refuse(errUnavailable, "%s", why)
	}
	return plainText("ok"), nil
}

// brokerHealth is Pulsar's health check. It leaves out the conditions of links,
// of other nodes and of the cluster as a whole: this node still serves its clients.
func (s *server) brokerHealth(*http.Request) (any, error) {
	for _, c := range s.OwnHealth() {
		if c.Severity != health.Critical {
			continue
		}
		if s.Guard.On() {
			return nil, refuse(errUnavailable, "%s", c.Code) // The problem may name a topic.
		}
		return nil, refuse(errUnavailable, "%s: %s", c.Code, c.Problem)
	}
	return plainText("ok"), nil
}
