package names

import "strings"

const (
	// SystemNamespace holds the topics that the cluster keeps for itself.
	SystemNamespace Namespace = "pulsar/system"
	// Coordinators is the topic whose partitions are the transaction coordinators.
	// Clients may count and look up its partitions, and do nothing else with it.
	Coordinators Topic = Persistent + "://" + Topic(SystemNamespace) + "/transaction_coordinator_assign"
)

// IsCoordinator reports whether the topic is Coordinators or one of its partitions.
func (t Topic) IsCoordinator() bool {
	if !strings.HasPrefix(string(t), string(Coordinators)) {
		return false
	}
	base, _ := t.SplitPartition()
	return base == Coordinators
}
