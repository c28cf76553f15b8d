package admin

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
)

const (
	maxClusterData = 64 << 10
	peersKey       = "peerClusterNames"
)

// clusterRecordRoutes are Pulsar's endpoints for its records of clusters. A record
// may hold credentials, so all of them are for superusers.
func (s *server) clusterRecordRoutes() []route {
	const path = v2 + "/clusters/{cluster}"
	return []route{
		handle("GET "+path, auth.Operate, s.getCluster),
		handle("PUT "+path, auth.Operate, s.writeCluster).upTo(maxClusterData),
		handle("POST "+path, auth.Operate, s.writeCluster).upTo(maxClusterData),
		handle("DELETE "+path, auth.Operate, s.deleteCluster),
		handle("GET "+path+"/peers", auth.Operate, s.getPeers),
		handle("POST "+path+"/peers", auth.Operate, s.setPeers).upTo(maxClusterData),
	}
}

// clusterData is the part of Pulsar's ClusterData that has a meaning here.
type clusterData struct {
	AdminURL      string   `json:"serviceUrl,omitempty"`
	AdminURLTLS   string   `json:"serviceUrlTls,omitempty"`
	ServiceURL    string   `json:"brokerServiceUrl,omitempty"`
	ServiceURLTLS string   `json:"brokerServiceUrlTls,omitempty"`
	Peers         []string `json:"peerClusterNames,omitempty"`

	Plugin     string `json:"authenticationPlugin,omitempty"`
	Parameters string `json:"authenticationParameters,omitempty"`
	UseTLS     bool   `json:"brokerClientTlsEnabled,omitempty"`
	TrustFile  string `json:"brokerClientTrustCertsFilePath,omitempty"`
	CertFile   string `json:"brokerClientCertificateFilePath,omitempty"`
	KeyFile    string `json:"brokerClientKeyFilePath,omitempty"`
}

func parseClusterData(members map[string]json.RawMessage) (data clusterData, err error) {
	text, err := json.Marshal(members)
	if err == nil {
		err = json.Unmarshal(text, &data)
	}
	return data, badBody(err)
}

// clusters names this cluster, those linked to it, and those that have a record.
func (s *server) clusters() []string {
	recorded := slices.Collect(maps.Keys(s.Catalog.ClusterRecords()))
	return catalog.ClustersOf(nil, slices.Concat(recorded, s.Links.Clusters(), []string{s.Catalog.Cluster()})...)
}

// knownCluster returns the cluster in a request's path.
func (s *server) knownCluster(r *http.Request) (string, error) {
	if cluster := r.PathValue("cluster"); slices.Contains(s.clusters(), cluster) {
		return cluster, nil
	}
	return "", refuse(errNoEndpoint, "Cluster does not exist")
}

// dataOf returns a cluster's record. Without one, this cluster has its node's
// addresses, and a linked one has none: a link does not tell where clients go.
func (s *server) dataOf(cluster string) (members map[string]json.RawMessage, err error) {
	if record, ok := s.Catalog.ClusterRecords()[cluster]; ok || cluster != s.Catalog.Cluster() {
		return object(maps.Clone(record.Data)), nil
	}
	text, err := json.Marshal(clusterData{AdminURL: s.Node.AdminURL, AdminURLTLS: s.Node.AdminURLTLS, ServiceURL: s.Node.ServiceURL, ServiceURLTLS: s.Node.ServiceURLTLS})
	if err == nil {
		err = json.Unmarshal(text, &members)
	}
	return members, err
}

func (s *server) getCluster(r *http.Request) (any, error) {
	cluster, err := s.knownCluster(r)
	if err != nil {
		return nil, err
	}
	return s.dataOf(cluster)
}

// writeCluster creates a record with PUT, and replaces one with POST. A cluster
// that is linked already may be created, since the other side may have paired first.
func (s *server) writeCluster(r *http.Request) (any, error) {
	cluster, create := r.PathValue("cluster"), r.Method == http.MethodPut
	var members map[string]json.RawMessage
	if err := readBody(r, &members); err != nil {
		return nil, err
	} else if members == nil {
		return nil, refuse(errBadRequest, "cluster data is required")
	} else if _, err := s.knownCluster(r); err != nil && !create {
		return nil, err
	} else if err := s.checkClusterData(cluster, members); err != nil {
		return nil, err
	}
	return nil, s.Catalog.EditClusterRecord(r.Context(), cluster, func(record *catalog.ClusterRecord, exists bool) error {
		if create && (exists || cluster == s.Catalog.Cluster()) {
			return refuse(catalog.ErrExists, "Cluster already exists")
		}
		*record = catalog.ClusterRecord{Data: members}
		return nil
	})
}

func (s *server) checkClusterData(cluster string, members map[string]json.RawMessage) error {
	data, err := parseClusterData(members)
	if err != nil {
		return err
	}
	for scheme, text := range map[string]string{"http": data.AdminURL, "https": data.AdminURLTLS} {
		if u, err := url.Parse(text); text != "" && (err != nil || u.Scheme != scheme && u.Scheme != "https" || u.Host == "" || u.User != nil) {
			return refuse(errBadRequest, "a service URL must have the form %s://HOST:PORT, without credentials", scheme)
		}
	}
	if slices.Contains(data.Peers, cluster) {
		return refuse(errPrecondition, "%s itself can't be part of peer-list", cluster)
	}
	return nil
}

// deleteCluster removes the record, and the link.
func (s *server) deleteCluster(r *http.Request) (any, error) {
	cluster, err := s.knownCluster(r)
	if err != nil {
		return nil, err
	} else if cluster == s.Catalog.Cluster() {
		return nil, refuse(errPrecondition, "Cluster not empty: %s is this cluster", cluster)
	}
	for _, ns := range s.Catalog.Namespaces("") {
		if slices.Contains(s.Catalog.Partners(ns), cluster) {
			return nil, refuse(errPrecondition, "Cluster not empty: namespace %s has a route with %s; change its routes first", ns, cluster)
		}
	}
	if err := s.Catalog.DeleteClusterRecord(r.Context(), cluster); err != nil {
		return nil, err
	} else if err := s.Links.Remove(r.Context(), cluster); !errors.Is(err, link.ErrNotFound) {
		return nil, err
	}
	return nil, nil
}

func (s *server) peersOf(cluster string) []string {
	data, _ := parseClusterData(s.Catalog.ClusterRecords()[cluster].Data) // It was checked when it was set.
	return list(data.Peers)
}

func (s *server) getPeers(r *http.Request) (any, error) {
	cluster, err := s.knownCluster(r)
	return s.peersOf(cluster), err
}

func (s *server) setPeers(r *http.Request) (any, error) {
	cluster, err := s.knownCluster(r)
	if err != nil {
		return nil, err
	}
	var peers []string
	if err := readBody(r, &peers); err != nil {
		return nil, err
	}
	for _, peer := range peers {
		if !slices.Contains(s.clusters(), peer) {
			return nil, refuse(errPrecondition, "Peer cluster %.80s does not exist", peer)
		}
	}
	members, err := s.dataOf(cluster)
	if err != nil {
		return nil, err
	} else if members[peersKey], err = json.Marshal(peers); err != nil {
		return nil, err
	} else if err := s.checkClusterData(cluster, members); err != nil {
		return nil, err
	}
	return nil, s.Catalog.EditClusterRecord(r.Context(), cluster, func(record *catalog.ClusterRecord, exists bool) error {
		if !exists {
			record.Data = members
		}
		record.Data[peersKey] = members[peersKey]
		return nil
	})
}

// checkNoPeers keeps Pulsar's rule that peers do not copy a namespace to each other.
func (s *server) checkNoPeers(clusters []string) error {
	for _, cluster := range clusters {
		for _, peer := range s.peersOf(cluster) {
			if slices.Contains(clusters, peer) {
				return refuse(catalog.ErrExists, "%s is a peer of %s, and peers can't be part of the same replication clusters", peer, cluster)
			}
		}
	}
	return nil
}
