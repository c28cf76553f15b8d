package admin

import (
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/health"
)

func (s *server) clusterRoutes() []route {
	return append(slices.Concat(s.brokerRoutes(), s.probeRoutes(), s.auditRoutes()),
		prompt("GET "+own+"/status", auth.Operate, s.status),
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
		Healthy: health.Healthy(conditions), Conditions: conditions, Links: s.Proof.Links(r.Context()),
	}, nil
}

func (s *server) brokerVersion(*http.Request) (any, error) { return plainText(s.Node.Version), nil }

func (s *server) listClusters(*http.Request) (any, error) { return s.clusters(), nil }
