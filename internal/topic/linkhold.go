package topic

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/catalog"
)

// LinkHold names the hold on what this cluster publishes for a destination, by
// whichever path it goes.
func LinkHold(cluster string) string { return "link/" + cluster }

// RelayHold names the hold on the entries of other clusters, sorted, that this one
// passes on to a destination. Another set of origins starts with a new hold.
func RelayHold(cluster string, origins []string) string {
	return fmt.Sprintf("relay/%s/%x", cluster, crc32.ChecksumIEEE([]byte(strings.Join(origins, ","))))
}

// SetLinkHold moves a LinkHold or a RelayHold. Those are positions, as in Scan.
func (t *Topic) SetLinkHold(name string, position uint64) {
	t.mu.Lock()
	position = min(position, t.state.dataEnd) // Or saving a hold would move it again.
	if _, known := t.state.holds[name]; !known && strings.HasPrefix(name, "relay/") {
		earlier := name[:strings.LastIndexByte(name, '/')+1]
		maps.DeleteFunc(t.state.holds, func(other string, _ uint64) bool { return strings.HasPrefix(other, earlier) })
	}
	t.mu.Unlock()
	t.SetHold(name, position)
}

// linkHold returns the position from which the topic's routes need its log. No ack
// lifts it, and so no TTL or eviction does.
func (t *Topic) linkHold() uint64 {
	policies, err := t.broker.catalog.RoutesOf(t.name)
	if err != nil {
		return 0
	}
	held := RoutesHold(policies, t.origin.Cluster, t.state.holds)
	if held >= t.state.dataEnd {
		return math.MaxUint64
	}
	return held
}

// RoutesHold returns the lowest of the holds that a cluster keeps for its routes.
func RoutesHold(policies catalog.Policies, self string, holds map[string]uint64) uint64 {
	held := uint64(math.MaxUint64)
	for _, cluster := range policies.Destinations(self) {
		held = min(held, holds[LinkHold(cluster)])
	}
	for cluster, origins := range policies.Relayed(self) {
		held = min(held, holds[RelayHold(cluster, origins)])
	}
	return held
}
