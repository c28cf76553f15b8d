package node

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// Each case produces through a shadow, while the topic changes its owner.
func TestProducingFromAfar(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{})
	for name, run := range map[string]func(*testing.T, names.Topic){
		"access modes": r.testAccessModes, "deduplication": r.testDeduplication,
		"a refused message": r.testRefusedMessage, "termination": r.testTermination,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, r.ownedInTheEast(t))
		})
	}
}

func (r *regions) producerWith(t *testing.T, at *Node, options pulsar.ProducerOptions) pulsar.Producer {
	options.DisableBatching, options.SendTimeout = true, patient
	p, err := r.clients[at].CreateProducer(options)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func (r *regions) setProducerPolicy(t *testing.T, name names.Topic, settings policy.Settings) {
	require.NoError(t, r.east.catalog.ConfigureTopic(t.Context(), name, func(c *catalog.Config) error {
		c.Policy = settings
		return nil
	}))
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, r.east.catalog.Track(name).Get(), r.central.catalog.Track(name).Get())
	})
}

func (r *regions) testAccessModes(t *testing.T, name names.Topic) {
	as := func(mode pulsar.ProducerAccessMode) pulsar.ProducerOptions {
		return pulsar.ProducerOptions{Topic: string(name), ProducerAccessMode: mode, DisableBatching: true}
	}
	holder := r.producerWith(t, r.west, as(pulsar.ProducerAccessModeExclusive))
	_, err := r.clients[r.west].CreateProducer(as(pulsar.ProducerAccessModeExclusive))
	require.ErrorContains(t, err, "ProducerFenced")

	// One waits at the owner and one at a shadow.
	promoted := make(chan pulsar.Producer, 2)
	for _, at := range []*Node{r.east, r.west} {
		go func() {
			p, err := r.clients[at].CreateProducer(as(pulsar.ProducerAccessModeWaitForExclusive))
			assert.NoError(t, err)
			promoted <- p
		}()
	}
	awaitAll := func(owner *Node) {
		eventually(t, func(c *assert.CollectT) {
			owned, err := owner.broker.Open(t.Context(), name, false)
			require.NoError(c, err)
			require.Len(c, owned.Producers(), 3)
		})
	}
	awaitAll(r.east)
	r.move(t, name, r.east, r.central)
	publish(t, holder, 0, 2)
	awaitAll(r.central)
	require.Empty(t, promoted)

	holder.Close()
	for i := 2; i < 4; i++ {
		p := <-promoted
		require.NotNil(t, p)
		publish(t, p, i, i+1)
		p.Close()
	}
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 0, 4)
}

func (r *regions) testDeduplication(t *testing.T, name names.Topic) {
	r.setProducerPolicy(t, name, policy.Settings{Deduplication: new(true)})
	options := pulsar.ProducerOptions{Topic: string(name), Name: "app"}
	first := r.producerWith(t, r.west, options)
	publish(t, first, 0, 3)
	first.Close()
	r.move(t, name, r.east, r.central)

	second := r.producerWith(t, r.west, options)
	id, err := second.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("again"), SequenceID: new(int64(1))})
	require.NoError(t, err)
	require.EqualValues(t, -1, id.EntryID())
	publish(t, second, 3, 5)
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 0, 5)
}

func (r *regions) testRefusedMessage(t *testing.T, name names.Topic) {
	r.setProducerPolicy(t, name, policy.Settings{MaxMessageSize: new(100)})
	p := r.producerWith(t, r.west, pulsar.ProducerOptions{Topic: string(name)})
	publish(t, p, 0, 2)
	_, err := p.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte(strings.Repeat("x", 101))})
	require.ErrorContains(t, err, "the maximum message size is 100")
	publish(t, p, 2, 4)
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 0, 4)
}

func (r *regions) testTermination(t *testing.T, name names.Topic) {
	p := r.producerWith(t, r.west, pulsar.ProducerOptions{Topic: string(name)})
	publish(t, p, 0, 2)
	p.Close()
	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	_, err = owned.Terminate(t.Context())
	require.NoError(t, err)
	r.move(t, name, r.east, r.central)
	_, err = r.clients[r.west].CreateProducer(pulsar.ProducerOptions{Topic: string(name)})
	require.ErrorContains(t, err, "TopicTerminatedError")
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 0, 2)
}

// The topic may move between a lookup and the PRODUCER. The Go client cannot be
// refused then, and must not be told of a success that has no grant behind it.
func TestAGoProducerAtTheWrongBrokerIsToldTheTruth(t *testing.T) {
	t.Parallel()
	owner := found(t, "east-1")
	other := join(t, owner, "east-2", roles(netmap.Broker))
	require.NoError(t, owner.catalog.ConfigureNamespace(t.Context(), names.DefaultNamespace, func(c *catalog.Config) error {
		c.Policy.Deduplication = new(true)
		return nil
	}))
	first, err := connect(t, owner).CreateProducer(pulsar.ProducerOptions{Topic: string(orders), Name: "app", DisableBatching: true})
	require.NoError(t, err)
	publish(t, first, 0, 3)
	first.Close()
	eventually(t, func(c *assert.CollectT) {
		require.True(c, other.catalog.Track(orders).Get().Deduplication)
		require.NotEqual(c, owner.broker.Owns(orders), other.broker.Owns(orders))
	})
	if other.broker.Owns(orders) {
		other = owner
	}

	socket, err := net.Dial("tcp", strings.TrimPrefix(other.ServiceURL(), "pulsar://"))
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetDeadline(time.Now().Add(patient)))
	reader := wire.NewReader(socket)
	ask := func(command *pb.Command) *pb.Command {
		_, err := socket.Write(wire.AppendCommand(nil, command))
		require.NoError(t, err)
		var frame wire.Frame
		for !reader.Next(&frame) || frame.Type == pb.Command_PING {
			require.NoError(t, reader.Fill())
		}
		answer, err := frame.Decode()
		require.NoError(t, err)
		return answer
	}
	produce := func(id uint64, p *pb.Producer) *pb.Command {
		p.Topic, p.ProducerId, p.RequestId = new(string(orders)), &id, &id
		return ask(&pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: p})
	}
	ask(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: new("Pulsar Go 0.20.0")}})
	require.EqualValues(t, 2, produce(1, &pb.Producer{Name: new("app")}).GetProducerSuccess().GetLastSequenceId())
	queued := produce(2, &pb.Producer{Access: pb.Producer_WAIT_FOR_EXCLUSIVE.Enum()}).GetProducerSuccess()
	require.False(t, queued.GetReady())
}
