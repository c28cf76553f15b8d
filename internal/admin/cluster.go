package admin

import (
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/health"
)

func (s *server) clusterRoutes() []route {
	return append(s.brokerRoutes(),
		prompt("GET "+own+"/status", auth.Operate, s.status),
		prompt("GET "+v2+"/brokers/health", auth.Probe, s.brokerHealth),
		prompt("GET "+v2+"/brokers/ready", auth.Probe, s.brokerReady),
		prompt("GET "+v2+"/brokers/version", auth.Connect, s.brokerVersion),
		prompt("/admin/", auth.Connect, notImplemented),
		prompt("/lookup/", auth.Connect, notImplemented),
		prompt("/", auth.Connect, notFound),
		handle("GET "+v2+"/brokers", auth.Operate, s.listBrokers),
		handle("GET "+v2+"/brokers/{cluster}", auth.Operate, s.listBrokers),
		handle("GET "+v2+"/clusters", auth.Connect, s.listClusters),
	)
}

func (s *server) status(r *http.Request) (any, error) {
	s.catchUp(r.Context(), statusSync)
	regions := describeRegions(s.Roster.View())
	conditions := list(s.Health())
	return client.Status{
		Cluster: s.Catalog.Cluster(), Node: s.Node, Regions: regions,
		Healthy: len(conditions) == 0, Conditions: conditions, Links: s.Proof.Links(r.Context()),
	}, nil
}

// brokerHealth is what supervisors poll. It leaves out the conditions of links,
// of other nodes and of the cluster as a whole: this node still serves its clients.
func (s *server) brokerHealth(*http.Request) (any, error) {
	for _, c := range s.OwnHealth() {
		if c.Severity == health.Critical {
			return nil, refuse(errUnavailable, "%s: %s", c.Code, c.Problem)
		}
	}
	return plainText("ok"), nil
}

// brokerReady can always say yes: a node serves HTTP only once it has started.
func (s *server) brokerReady(*http.Request) (any, error) { return plainText("ok"), nil }

func (s *server) brokerVersion(*http.Request) (any, error) { return plainText(s.Node.Version), nil }

func (s *server) listClusters(*http.Request) (any, error) { return s.clusters(), nil }
