package node

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// marked is a topic in a namespace of its own, whose messages can be found on a disk.
type marked struct {
	*regions
	t      *testing.T
	name   names.Topic
	marker string
}

func (r *regions) marked(t *testing.T, durability catalog.Durability, settings policy.Settings) marked {
	m := marked{regions: r, t: t, name: names.TopicAt("public/" + strings.ToLower(rand.Text()) + "/t"), marker: rand.Text()}
	require.NoError(t, r.east.catalog.CreateNamespace(t.Context(), m.name.Namespace(), catalog.Policies{Durability: durability}))
	m.set(settings)
	return m
}

// set replaces the namespace's settings, and waits until every node has them.
func (m marked) set(settings policy.Settings) {
	require.NoError(m.t, m.east.catalog.ConfigureNamespace(m.t.Context(), m.name.Namespace(), func(c *catalog.Config) error {
		c.Policy = settings
		return nil
	}))
	for _, n := range []*Node{m.east, m.central, m.west} {
		require.NoError(m.t, n.meta.Sync(m.t.Context()))
	}
}

func only(regions ...string) policy.Settings { return policy.Settings{Regions: &regions} }

// send is publish with the marker in each message.
func (m marked) send(p pulsar.Producer, from, to int) {
	publish(m.t, markingProducer{p, m.marker}, from, to)
}

type markingProducer struct {
	pulsar.Producer
	marker string
}

func (p markingProducer) Send(ctx context.Context, message *pulsar.ProducerMessage) (pulsar.MessageID, error) {
	message.Properties = map[string]string{"marker": p.marker}
	return p.Producer.Send(ctx, message)
}

// onDisk reports whether any file of a node has the marker.
func (m marked) onDisk(t require.TestingT, n *Node) (found bool) {
	require.NoError(t, filepath.WalkDir(n.config.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && !found {
			var data []byte
			data, err = os.ReadFile(path)
			found = bytes.Contains(data, []byte(m.marker))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return found
}

// segments returns the topic's sealed segments and its open one.
func (m marked) segments(t require.TestingT) ([]log.Segment, *log.Segment) {
	definition, _ := m.east.catalog.Cached(m.name)
	head, _ := m.east.catalog.Logs().Head(definition.Log)
	require.NotNil(t, head.Open)
	sealed, err := m.east.catalog.Logs().SealedOf(m.t.Context(), definition.Log)
	require.NoError(t, err)
	return sealed, head.Open
}

func regionsIn(s *log.Segment) (regions []string) {
	for _, member := range s.Ensemble {
		regions = append(regions, member.Region)
	}
	return regions
}

func reports(n *Node, code string) bool {
	return slices.ContainsFunc(n.conditions(), func(c health.Condition) bool { return c.Code == code })
}

// inflow is the bytes that the west has had from the other nodes. They are encrypted.
func (r *regions) inflow(t *testing.T) (total uint64) {
	for _, n := range []*Node{r.east, r.central} {
		there, err := n.nodes.Session(t.Context(), n.nodes.View().Node(r.west.self.Name))
		require.NoError(t, err)
		back, err := r.west.nodes.Session(t.Context(), r.west.nodes.View().Node(n.self.Name))
		require.NoError(t, err)
		total += there.Stats().SentBytes + back.Stats().ReceivedBytes
	}
	return total
}

func TestRegions(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{})
	t.Run("no traffic leaves", r.testNoTrafficLeaves)
	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"every door": r.testEveryDoor, "narrowing": r.testNarrowing, "trailing copies": r.testTrailingCopiesGo,
			"a link": r.testLinkStaysInside, "cold": r.testColdRegion, "the cost goal": r.testCostGoal,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("the allowed region is down", r.testNoSpill)
}

func (r *regions) testNoTrafficLeaves(t *testing.T) {
	const size = 4 << 20
	crossed := func(name names.Topic) uint64 {
		before, noise := r.inflow(t), make([]byte, size)
		_, _ = rand.Read(noise) // It never fails.
		c, p := r.consumer(t, r.west, name, pulsar.Exclusive), r.producer(t, r.east, name)
		_, err := p.Send(t.Context(), &pulsar.ProducerMessage{Payload: noise})
		require.NoError(t, err)
		require.True(t, bytes.Equal(noise, next(t, c).Payload()))
		return r.inflow(t) - before
	}
	limited := r.marked(t, catalog.Durability{}, only("central", "east")).name
	require.Less(t, crossed(limited), uint64(size))
	require.Less(t, crossed("non-"+limited), uint64(size))
	require.GreaterOrEqual(t, crossed(r.ownedInTheEast(t)), uint64(size))
}

func (r *regions) testEveryDoor(t *testing.T) {
	m := r.marked(t, catalog.Durability{}, only("central", "east"))
	m.send(r.producer(t, r.west, m.name), 0, 5)
	consume(t, r.consumer(t, r.west, m.name, pulsar.Shared), 0, 5)
	_, open := m.segments(t)
	require.ElementsMatch(t, []string{"central", "east"}, regionsIn(open))
	require.Equal(t, log.Rule{Acks: 2, Regions: 2}, open.Rule)

	twin := names.TopicAt("public/default/twin-of-limited")
	require.NoError(t, r.west.catalog.CreateShadowTopic(t.Context(), twin, m.name, 0, true))
	require.Len(t, r.readAll(t, r.west, twin), 5)

	examine := "/examinemessage?initialPosition=earliest"
	require.Equal(t, "0", rest(t, r.west, "GET", pathOf(m.name)+examine, "", 200), "after a redirect")
	for _, name := range []names.Topic{m.name, twin} {
		for _, call := range [][2]string{
			{"GET", pathOf(name) + examine}, {"GET", pathOf(name) + "/ledger/1/entry/0"}, {"GET", pathOf(name) + "/subscription/s/position/1"},
			{"GET", "/longhaul/v1/topics/persistent/" + name.Path() + "/messages"}, {"POST", "/topics/persistent/" + name.Path()},
		} {
			request, err := http.NewRequestWithContext(t.Context(), call[0], r.west.AdminURL()+call[1], nil)
			require.NoError(t, err)
			response, err := http.DefaultTransport.RoundTrip(request)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.Equal(t, http.StatusTemporaryRedirect, response.StatusCode, call)
			require.Contains(t, []string{r.east.AdminURL() + call[1], r.central.AdminURL() + call[1]}, response.Header.Get("Location"))
		}
		browsed, err := client.New(r.west.AdminURL()).Browse(t.Context(), name, "", 0, 1)
		require.NoError(t, err, "the client asks the broker that is named")
		require.Len(t, browsed, 1)
		for kind, suffix := range map[string]string{"producer": "", "consumer": "/s", "reader": ""} {
			_, status := tryWebSocket(t, r.west, kind, name, suffix)
			require.Equal(t, http.StatusTemporaryRedirect, status, kind)
		}
		require.Contains(t, produceWithoutLookup(t, r.west, name).GetError().GetMessage(), "outside the allowed regions")
	}
	rest(t, r.west, "GET", pathOf(m.name)+"/stats", "", 200)
	require.ErrorContains(t, client.New(r.west.AdminURL()).MoveTopic(t.Context(), m.name, "west-1"), "does not allow")
	require.ErrorContains(t, client.New(r.west.AdminURL()).SetDurability(t.Context(), m.name.Namespace(), catalog.Durability{Regions: 3}), "regions")

	// Even a topic that is handed to the west is not loaded there.
	owned, err := r.east.broker.Lookup(t.Context(), m.name)
	require.NoError(t, err)
	r.move(t, m.name, map[string]*Node{"east": r.east, "central": r.central}[owned.Region], r.west)
	_, err = r.west.broker.Open(t.Context(), m.name, false)
	require.Error(t, err)
	require.Len(t, r.readAll(t, r.west, m.name), 5)

	require.True(t, m.onDisk(t, r.central))
	require.False(t, m.onDisk(t, r.west))
}

func produceWithoutLookup(t *testing.T, at *Node, name names.Topic) (answer *pb.Command) {
	socket, err := net.Dial("tcp", strings.TrimPrefix(at.ServiceURL(), "pulsar://"))
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetDeadline(time.Now().Add(patient)))
	reader := wire.NewReader(socket)
	for _, command := range []*pb.Command{
		{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: new("Pulsar Go 0.20.0"), ProtocolVersion: new(int32(20))}},
		{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{Topic: new(string(name)), ProducerId: new(uint64(1)), RequestId: new(uint64(1))}},
	} {
		_, err := socket.Write(wire.AppendCommand(nil, command))
		require.NoError(t, err)
		var frame wire.Frame
		for !reader.Next(&frame) || frame.Type == pb.Command_PING {
			require.NoError(t, reader.Fill())
		}
		answer, err = frame.Decode()
		require.NoError(t, err)
	}
	return answer
}

// The west has the owner, the only copy, and the clients.
func (r *regions) testNarrowing(t *testing.T) {
	m := r.marked(t, catalog.Durability{Local: true}, policy.Settings{})
	p, c := r.producer(t, r.west, m.name), r.consumer(t, r.west, m.name, pulsar.Exclusive)
	m.send(p, 0, 10)
	consume(t, c, 0, 10)
	require.True(t, m.onDisk(t, r.west))

	m.set(only("east"))
	m.send(p, 10, 20)
	eventually(t, func(c *assert.CollectT) {
		sealed, open := m.segments(c)
		for _, s := range append(sealed, *open) {
			require.Equal(c, []string{"east"}, regionsIn(&s))
		}
		require.False(c, reports(r.west, "outside-regions"))
		require.False(c, m.onDisk(c, r.west))
	})
	consume(t, c, 10, 20)
	require.Len(t, r.readAll(t, r.west, m.name), 20)
	require.False(t, m.onDisk(t, r.central))
}

func (r *regions) testTrailingCopiesGo(t *testing.T) {
	m := r.marked(t, catalog.Durability{Local: true}, policy.Settings{})
	p, c := r.producer(t, r.east, m.name), r.consumer(t, r.west, m.name, pulsar.Exclusive)
	m.send(p, 0, 10)
	consume(t, c, 0, 10)
	eventually(t, func(c *assert.CollectT) { require.True(c, m.onDisk(c, r.west)) })
	session := openWebSocket(t, r.west, "reader", m.name, "")

	m.set(only("east"))
	_, _, err := session.ReadMessage()
	require.ErrorContains(t, err, "outside the allowed regions")
	m.send(p, 10, 20)
	consume(t, c, 10, 20)
	eventually(t, func(c *assert.CollectT) {
		require.Empty(c, r.west.router.Shadows(t.Context(), m.name))
		require.False(c, reports(r.west, "outside-regions"))
		require.False(c, m.onDisk(c, r.west))
	})
}

// The other cluster is paired through the west, and has no limit of its own.
func (r *regions) testLinkStaysInside(t *testing.T) {
	m := r.marked(t, catalog.Durability{}, only("east"))
	ctx, ns := t.Context(), string(m.name.Namespace())
	edge := found(t, "edge-1", func(c *Config) { c.Cluster = "edge" })
	ours := client.New(r.west.AdminURL())
	invitation, err := ours.Invite(ctx, []string{ns})
	require.NoError(t, err)
	_, err = client.New(edge.AdminURL()).Accept(ctx, invitation)
	require.NoError(t, err)
	require.NoError(t, ours.SetRoutes(ctx, ns, catalog.Mesh(r.east.Cluster(), "edge")))
	eventually(t, func(c *assert.CollectT) {
		policies, _ := edge.catalog.Policies(m.name.Namespace())
		require.NotEmpty(c, policies.Routes)
	})
	p, err := connect(t, edge).CreateProducer(pulsar.ProducerOptions{Topic: string(m.name)})
	require.NoError(t, err)
	defer p.Close()
	c := r.consumer(t, r.west, m.name, pulsar.Exclusive)
	m.send(p, 0, 5)
	consume(t, c, 0, 5)
	require.False(t, m.onDisk(t, r.west) || m.onDisk(t, r.central))

	// Entries that are fetched pass through whichever broker is asked.
	fetch := func(at *Node, cluster string) error {
		_, err := link.Ask[[]byte](ctx, at.links, cluster, link.OfTopic(m.name), "link.read", fields{"origin": topic.Origin{Cluster: "edge"}})
		return err
	}
	require.ErrorContains(t, fetch(r.west, "edge"), "outside the namespace's allowed regions")
	eventually(t, func(c *assert.CollectT) { require.NoError(c, fetch(edge, r.east.Cluster())) })
	require.NoError(t, ours.SetRoutes(ctx, ns, nil))
}

func (r *regions) testColdRegion(t *testing.T) {
	for durability, want := range map[catalog.Durability][]string{{Local: true}: {"west"}, {}: {"east", "west"}} {
		t.Run(durability.String(), func(t *testing.T) {
			t.Parallel()
			m := r.marked(t, durability, policy.Settings{})
			p := r.producer(t, r.east, m.name)
			m.send(p, 0, 10)
			m.set(policy.Settings{ColdTo: new("west"), ColdAfterSeconds: new(int64(0))})
			eventually(t, func(c *assert.CollectT) {
				sealed, _ := m.segments(c)
				require.NotEmpty(c, sealed)
				require.ElementsMatch(c, want, regionsIn(&sealed[0]))
			})
			m.send(p, 10, 12)
			// The next owner has nothing in its cache.
			r.move(t, m.name, r.east, r.central)
			for _, at := range []*Node{r.east, r.central, r.west} {
				require.Len(t, r.readAll(t, at, m.name), 12)
			}
		})
	}
}

func (r *regions) testCostGoal(t *testing.T) {
	_, err := r.east.catalog.ChangePrices(t.Context(), []catalog.PriceChange{{Kind: catalog.Egress, Region: "east", To: "west", Dollars: new(0.001)}}, false)
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) {
		chart := r.east.scheduler.Chart()
		require.InDelta(c, 0.001, chart.Regions[chart.RegionIndex("east")].Egress[chart.RegionIndex("west")], 1e-9)
	})
	m := r.marked(t, catalog.Durability{}, policy.Settings{})
	p := r.producer(t, r.east, m.name)
	m.send(p, 0, 5)
	m.set(policy.Settings{Goal: new(policy.GoalCost)})
	eventually(t, func(c *assert.CollectT) {
		sealed, open := m.segments(c)
		require.Equal(c, []string{"east", "west"}, regionsIn(open))
		require.Len(c, sealed, 1)
		require.Len(c, sealed[0].Ensemble, 3)
	})
	m.send(p, 5, 10)
	require.Len(t, r.readAll(t, r.central, m.name), 10)
}

func (r *regions) testNoSpill(t *testing.T) {
	m := r.marked(t, catalog.Durability{}, only("west"))
	p := r.producer(t, r.east, m.name)
	m.send(p, 0, 5)
	require.ErrorContains(t, r.east.roster.SetDraining(t.Context(), []string{"west-1"}, true), "limited to the regions")
	require.NoError(t, r.west.Close())
	sent := make(chan error, 1)
	p.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: []byte("5"), Properties: map[string]string{"marker": m.marker}},
		func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { sent <- err })
	eventually(t, func(c *assert.CollectT) { require.True(c, reports(r.east, "allowed-regions-down")) })
	_, err := r.east.broker.Open(t.Context(), m.name, false)
	require.Error(t, err)
	require.Empty(t, sent)

	restart(t, r.west)
	require.NoError(t, <-sent)
	require.Len(t, r.readAll(t, r.east, m.name), 6)
	require.False(t, m.onDisk(t, r.east) || m.onDisk(t, r.central))
}
