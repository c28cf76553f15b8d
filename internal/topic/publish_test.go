package topic

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// setPolicy sets the largest message on the topic, and the rest on its namespace.
func (r *rig) setPolicy(settings policy.Settings) {
	ctx := r.t.Context()
	_, err := r.catalog.Resolve(ctx, orders, true)
	require.NoError(r.t, err)
	require.NoError(r.t, r.catalog.ConfigureTopic(ctx, orders, func(c *catalog.Config) error {
		c.Policy.MaxMessageSize = settings.MaxMessageSize
		return nil
	}))
	require.NoError(r.t, r.catalog.ConfigureNamespace(ctx, orders.Namespace(), func(c *catalog.Config) error {
		c.Policy = settings
		c.Policy.MaxMessageSize = nil
		return nil
	}))
}

// fields are a message's metadata, by Pulsar's field numbers.
type fields map[protowire.Number]any

func sendWith(sequence uint64, payload string, metadata fields) Send {
	b := data("")
	for number, value := range metadata {
		if text, ok := value.(string); ok {
			b = protowire.AppendString(protowire.AppendTag(b, number, protowire.BytesType), text)
		} else {
			b = protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), uint64(value.(int)))
		}
	}
	binary.BigEndian.PutUint32(b[6:], uint32(len(b)-entry.HeaderSize))
	b = append(b, payload...)
	binary.BigEndian.PutUint32(b[2:], crc32.Checksum(b[6:], crc32.MakeTable(crc32.Castagnoli)))
	return Send{Data: b, Messages: 1, Sequence: sequence}
}

func chunk(sequence uint64, payload string, index, of int) Send {
	s := sendWith(sequence, payload, fields{27: of, 29: index})
	s.Flags = Chunk
	return s
}

func deduplicated(t *testing.T) (*rig, *Topic) {
	r := newRig(t)
	r.setPolicy(policy.Settings{Deduplication: new(true)})
	return r, r.takeOver("a")
}

// An application that crashes starts a new producer, and sends again from some
// earlier message in new frames.
func TestDeduplicationThroughCrashesAndTakeovers(t *testing.T) {
	r, topic := deduplicated(t)
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	var want []string
	for round := range 40 {
		p := attach(t, topic, "p")
		require.EqualValues(t, len(want)-1, receive(t, p.grants).LastSequence)
		var sends []Send
		var offsets []uint64
		for i, end := random.IntN(len(want)+1), len(want)+random.IntN(5); i < end; i++ {
			sends, offsets = append(sends, sendWith(uint64(i), fmt.Sprint(i), fields{3: round})), append(offsets, NotStored)
			if i == len(want) {
				want, offsets[len(offsets)-1] = append(want, fmt.Sprint(i)), uint64(i)
			}
		}
		require.Equal(t, offsets, append([]uint64(nil), p.publish(sends...)...))
		if random.IntN(4) == 0 {
			checkpointNow(t, topic)
		}
		switch random.IntN(3) {
		case 0:
			topic = r.takeOver(fmt.Sprint(round))
		case 1:
			p.Abandon()
		default:
			p.close()
		}
	}
	require.Equal(t, want, payloads(t, topic))
}

func TestADuplicateWaitsForItsOriginal(t *testing.T) {
	r, topic := deduplicated(t)
	p := attach(t, topic, "p")
	r.pause()
	batch := send(3, "batch")
	batch.HighestSequence = 7
	p.Publish([]Send{batch})
	p.Abandon()
	p = attach(t, topic, "p")
	p.Publish([]Send{send(7, "its last message")})
	require.Empty(t, p.receipts)
	require.Empty(t, p.grants, "sequence id 7 may yet be lost")
	r.resume()
	require.Equal(t, NotStored, receive(t, p.receipts).Offset)
	require.EqualValues(t, 7, receive(t, p.grants).LastSequence)

	p.publish(send(8, "a"), send(8, "b"), send(9, "c"))
	p.Settle(4)
	require.Zero(t, p.trail.sent.Len())
}

func TestChunksAreDeduplicatedAsOneMessage(t *testing.T) {
	r, topic := deduplicated(t)
	attach(t, topic, "p").publish(chunk(0, "a", 0, 3), chunk(0, "b", 1, 3))
	topic = r.takeOver("b")
	p := attach(t, topic, "p")
	require.EqualValues(t, -1, receive(t, p.grants).LastSequence)
	p.publish(chunk(0, "c", 2, 3), chunk(0, "again", 0, 2), chunk(0, "again", 1, 2))
	require.Equal(t, []string{"a", "b", "c"}, payloads(t, topic))
	require.EqualValues(t, 1, topic.Producers()[0].Chunks)
}

func TestAReplicatorIsDeduplicatedByOriginalProducer(t *testing.T) {
	r, topic := deduplicated(t)
	from := func(producer string, sequence int, payload string) Send {
		return sendWith(uint64(sequence), payload, fields{1: producer, 2: sequence})
	}
	marker := from("x", 99, "marker")
	marker.Flags = Marker
	attach(t, topic, "pulsar.repl.west").publish(from("x", 5, "x5"), from("y", 1, "y1"), marker, from("x", 5, "again"))
	topic = r.takeOver("b")
	attach(t, topic, "pulsar.repl.west").publish(from("y", 1, "again"), from("y", 2, "y2"), from("x", 6, "x6"))
	require.Equal(t, []string{"x5", "y1", "y2", "x6"}, payloads(t, topic))
}

func TestOldMarksDoNotOutliveThePolicy(t *testing.T) {
	r, topic := deduplicated(t)
	p := attach(t, topic, "p")
	p.publish(send(100, "old"))
	p.close()
	r.setPolicy(policy.Settings{})
	require.EqualValues(t, -1, receive(t, attach(t, topic, "p").grants).LastSequence)
	require.NoError(t, topic.await(t.Context(), func() {}))
	r.setPolicy(policy.Settings{Deduplication: new(true)})
	require.Equal(t, []uint64{1}, attach(t, r.takeOver("b"), "p").publish(send(0, "new")))
}

func TestPoliciesRefuseMessages(t *testing.T) {
	for reason, c := range map[string]struct {
		settings  policy.Settings
		good, bad fields
	}{
		"maximum message size is 3": {settings: policy.Settings{MaxMessageSize: new(3)}},
		"requires encryption":       {settings: policy.Settings{EncryptionRequired: new(true)}, good: fields{13: "key"}},
		"delay of 1000 milliseconds": {
			policy.Settings{DelayedDelivery: &policy.DelayedSetting{Active: true, MaxDelayMillis: 1000}},
			fields{3: 5000, 19: 6000}, fields{3: 5000, 19: 6001},
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			r.setPolicy(c.settings)
			topic := r.takeOver("a")
			sends := []Send{sendWith(0, "one", c.good), sendWith(1, "wrong", c.bad), sendWith(2, "two", c.good)}

			strict := attachAs(t, topic, ProducerInfo{Name: "strict", Encrypted: true})
			strict.Publish(sends)
			require.ErrorContains(t, receive(t, strict.detached), reason)
			require.Len(t, strict.receipts, 1)

			// The second time they are resent, to a new owner.
			for _, node := range []string{"b", "c"} {
				p := attachAs(t, topic, ProducerInfo{Name: "skips", Encrypted: true, SkipsRefused: true})
				p.Publish(sends)
				require.EqualValues(t, 1, receive(t, p.receipts).Offset)
				require.ErrorContains(t, receive(t, p.receipts).Refusal, reason)
				require.EqualValues(t, 2, receive(t, p.receipts).Offset)
				topic = r.takeOver(node)
			}
			require.Equal(t, "one one two", strings.Join(payloads(t, topic), " "))
		})
	}
}

func TestPoliciesRefuseProducers(t *testing.T) {
	r := newRig(t)
	r.setPolicy(policy.Settings{MaxProducers: new(1), MaxMessageSize: new(3)})
	topic := r.takeOver("a")
	attach(t, topic, "pulsar.repl.west")
	attach(t, topic, "p")
	refused(t, topic, ProducerInfo{Name: "q"}, ErrProducerBusy)
	p := attachAs(t, topic, ProducerInfo{Name: "p", Epoch: 1})
	require.Equal(t, []uint64{0}, p.publish(chunk(0, "chunks may be larger", 0, 2)))
	p.close()
	r.setPolicy(policy.Settings{EncryptionRequired: new(true)})
	refused(t, topic, ProducerInfo{Name: "q"}, ErrNotAllowed)
}
