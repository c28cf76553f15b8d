package topic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// replicated is an entry as Pulsar's replicator sends it. All have one sequence id.
func replicated(cluster, position string, published int) Send {
	property := protowire.AppendString([]byte{1<<3 | 2}, "__MSG_PROP_REPL_SOURCE_POSITION")
	property = protowire.AppendString(append(property, 2<<3|2), position)
	return sendWith(0, cluster+position, fields{1: "p", 3: published, 4: string(property), 5: cluster})
}

func TestForwardedEntriesAreStoredOnceByPosition(t *testing.T) {
	r, topic := deduplicated(t)
	p := attach(t, topic, "pulsar.repl.a-->here")
	p.publish(replicated("a", "7:9", 50), replicated("a", "7:10", 40), replicated("a", "7:9", 50))
	p.close()
	attach(t, topic, "pulsar.repl.b-->here").publish(replicated("b", "1:0", 1))

	topic = r.takeOver("b")
	topic.mu.Lock()
	expireTrails(topic.state.trails, time.Now().Add(2*trailLifetime))
	restored := state{}
	for name, trail := range topic.state.trails {
		d := varint.Decoder{Rest: trail.appendTo(protowire.AppendString(nil, name))}
		restored.readTrail(&d)
	}
	topic.mu.Unlock()
	require.Equal(t, &sourceMark{entry.Position{Ledger: 7, Entry: 10}, 50}, restored.sourceMark("a"))

	importer := attach(t, topic, entry.ImporterPrefix+"a")
	importer.Publish([]Send{{Data: data(""), Flags: Marker}})
	require.Equal(t, Receipt{Sequence: 8, HighestSequence: 10, Offset: NotStored}, receive(t, importer.receipts))

	// The last two come from a cluster that was built anew.
	attach(t, topic, "pulsar.repl.a-->here").publish(replicated("a", "7:10", 40), replicated("a", "10:0", 30), replicated("a", "0:0", 60), replicated("a", "0:1", 60))
	require.Equal(t, []string{"a7:9", "a7:10", "b1:0", "a10:0", "a0:0", "a0:1"}, payloads(t, topic))
}
