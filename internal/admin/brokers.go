package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// brokerRoutes are Pulsar's endpoints about clusters and brokers. A broker's
// configuration is the cluster's defaults.
func (s *server) brokerRoutes() []route {
	const configuration = v2 + "/brokers/configuration"
	routes := []route{
		handle("GET "+v2+"/brokers/leaderBroker", auth.Operate, s.leaderBroker),
		prompt("GET "+configuration, auth.Operate, defaultNames),
		prompt("GET "+configuration+"/{$}", auth.Operate, defaultNames),
		handle("GET "+configuration+"/values", auth.Operate, s.changedDefaults),
		handle("GET "+configuration+"/runtime", auth.Operate, s.allDefaults),
		handle("POST "+configuration+"/{name}/{value}", auth.Operate, s.setDefault),
		handle("DELETE "+configuration+"/{name}", auth.Operate, s.setDefault),
	}
	for _, part := range []string{"functions", "worker", "worker-stats", "source", "sources", "sink", "sinks", "packages"} {
		routes = append(routes, prompt(v2+"/"+part+"/", auth.Connect, refuseFunctions), prompt("/admin/v3/"+part+"/", auth.Connect, refuseFunctions))
	}
	return append(routes, s.clusterRecordRoutes()...)
}

func refuseFunctions(*http.Request) (any, error) {
	return nil, unsupported("Longhaul runs no Functions or connectors and keeps no packages; run that code as a client")
}

// leaderBroker names the same live broker whichever node is asked. No broker leads.
func (s *server) leaderBroker(*http.Request) (any, error) {
	brokers := liveBrokers(s.Roster.View())
	if len(brokers) == 0 {
		return nil, refuse(errUnavailable, "no broker is alive")
	}
	url := cmp.Or(brokers[0].AdminURL, brokers[0].AdminURLTLS)
	_, address, _ := strings.Cut(url, "://")
	return map[string]string{"brokerId": address, "serviceUrl": url}, nil
}

func defaultNames(*http.Request) (any, error) { return policy.DefaultNames(), nil }

func (s *server) changedDefaults(*http.Request) (any, error) {
	return object(s.Catalog.ClusterDefaults()), nil
}

func (s *server) allDefaults(*http.Request) (any, error) {
	all := s.Catalog.ClusterDefaults().Complete()
	all["clusterName"] = s.Catalog.Cluster()
	return all, nil
}

// setDefault answers 200 with no body, as Pulsar does, and no content type: Java's
// client would wait for ever for a way to parse an empty text.
func (s *server) setDefault(r *http.Request) (any, error) {
	name, value := r.PathValue("name"), r.PathValue("value")
	if !slices.Contains(policy.DefaultNames(), name) {
		return nil, refuse(errPrecondition, "Can't update non-dynamic configuration %.80q; GET %s/brokers/configuration lists the names", name, v2)
	}
	if name == "ownerRegions" {
		known := netmap.Regions(s.Roster.View().Nodes)
		for _, region := range policy.Words(value) {
			if !slices.Contains(known, region) {
				return nil, refuse(errPrecondition, "there is no region %.80q (known: %s)", region, strings.Join(known, ", "))
			}
		}
	}
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), s.Catalog.SetDefault(r.Context(), name, value)
}
