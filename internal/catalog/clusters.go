package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// ClusterRecord is what Pulsar's admin API was told of a cluster.
type ClusterRecord struct {
	// Data is Pulsar's ClusterData as it was given. It may hold credentials.
	Data map[string]json.RawMessage `json:"data"`
	// Paired is set once there has been a link with the cluster, since Data was set.
	Paired bool `json:"paired,omitempty"`
	// Waiting says why the link is not yet as it should be, Since from when, and
	// Noted when the reason was written.
	Waiting string    `json:"waiting,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Noted   time.Time `json:"noted,omitzero"`
}

// ClusterRecords returns all records by name. They must not be changed.
func (c *Catalog) ClusterRecords() map[string]ClusterRecord {
	records := map[string]ClusterRecord{}
	for _, item := range c.clusters.List("") {
		records[item.Key] = item.Value
	}
	return records
}

// EditClusterRecord changes a record, or makes one. edit may run more than once.
func (c *Catalog) EditClusterRecord(ctx context.Context, name string, edit func(r *ClusterRecord, exists bool) error) error {
	if err := names.Check("cluster", name); err != nil {
		return err
	}
	_, err := c.clusters.Update(ctx, name, edit)
	return err
}

// DeleteClusterRecord removes a record, if there is one.
func (c *Catalog) DeleteClusterRecord(ctx context.Context, name string) error {
	return c.clusters.Delete(ctx, name)
}

// WatchClusterRecords calls changed after a record has changed. It must not block.
func (c *Catalog) WatchClusterRecords(changed func()) (stop func()) {
	return c.clusters.Watch(func(string, meta.Item[ClusterRecord], meta.Item[ClusterRecord]) { changed() })
}

// Partners lists the clusters with which this one exchanges a namespace's entries
// directly, by the namespace's routes or by those of any of its topics.
func (c *Catalog) Partners(ns names.Namespace) []string {
	policies, _ := c.Policies(ns) // none, if it has just been deleted
	partners := Neighbours(policies.Routes, c.cluster)
	for _, d := range c.topics.Skim(string(ns) + "/") {
		if config := d.Config; config != nil && config.Policy.Replication != nil {
			partners = append(partners, Neighbours(Mesh(*config.Policy.Replication...), c.cluster)...)
		}
	}
	return ClustersOf(nil, partners...)
}

// CheckAllowed refuses clusters that a namespace, or its tenant, may not use.
func (c *Catalog) CheckAllowed(ns names.Namespace, clusters []string) error {
	tenant, _ := c.tenants.Get(ns.Tenant())
	return checkAllowed(tenant.Value.Settings, c.NamespaceConfig(ns), clusters)
}

func checkAllowed(tenant Tenant, config *Config, clusters []string) error {
	for _, cluster := range clusters {
		if !allows(tenant.Clusters, cluster) {
			return fmt.Errorf("%w: the tenant may not use cluster %.80s, only %v", ErrPolicy, cluster, tenant.Clusters)
		} else if !allows(config.AllowedClusters, cluster) {
			return fmt.Errorf("%w: the namespace may not use cluster %.80s, only %v", ErrPolicy, cluster, config.AllowedClusters)
		}
	}
	return nil
}
