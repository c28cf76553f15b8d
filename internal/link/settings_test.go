package link_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// rest calls Pulsar's admin API. request is a method and a path.
func (c *cluster) rest(t require.TestingT, request, body string) (int, string) {
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.node.AdminURL()+"/admin/v2/"+path, strings.NewReader(body))
	require.NoError(t, err)
	r.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, strings.TrimSpace(string(text))
}

func (c *cluster) do(request, body string) {
	c.t.Helper()
	status, text := c.rest(c.t, request, body)
	require.Less(c.t, status, http.StatusMultipleChoices, "%s: %s", request, text)
}

func (c *cluster) expect(request, body string, want int, part string) {
	c.t.Helper()
	status, text := c.rest(c.t, request, body)
	require.Equal(c.t, want, status, "%s: %s", request, text)
	require.Contains(c.t, text, part, request)
}

func (c *cluster) awaitAnswer(path string, want int, part string) {
	c.t.Helper()
	c.eventually(func(t *assert.CollectT) {
		status, text := c.rest(t, "GET "+path, "")
		require.Equal(t, want, status, text)
		require.Contains(t, text, part)
	})
}

func (c *cluster) replicate(namespace, plan string) error {
	return c.admin.ChangeRouting(c.ctx(), names.Namespace(namespace), client.Routing{Replicate: &plan})
}

// in returns the cluster for the use of a subtest.
func (c *cluster) in(t *testing.T) *cluster {
	other := *c
	other.world = &world{t, c.Network}
	return &other
}

func TestWhatFollowsTheData(t *testing.T) {
	w := newWorld(t)
	a, b := w.cluster("a"), w.cluster("b")
	cases := map[string]func(t *testing.T, a, b *cluster, ns string){
		"shapes": shapesDisagree, "schemas": schemasDisagree, "off": takenOffTheList, "settings": settingsFollow,
		"deletes": deletesStayLocal, "everywhere": deleteEverywhere, "own": topicsOwnClusters, "now": routeFromNow,
	}
	var granted []string
	for name := range cases {
		granted = append(granted, "public/"+name)
	}
	a.invite(b, granted...)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a.in(t).do("PUT namespaces/public/"+name, "")
			run(t, a.in(t), b.in(t), "public/"+name)
		})
	}
}

func shapesDisagree(t *testing.T, a, b *cluster, ns string) {
	at := "persistent/" + ns
	b.do("PUT namespaces/"+ns, "")
	b.publish(ns+"/clash", "at b")
	a.do("PUT "+at+"/clash/partitions", "1")
	a.publish(ns+"/clash", "at a")
	a.do("PUT "+at+"/wide/partitions", "4")
	a.do("PUT "+at+"/quiet/partitions?createLocalTopicOnly=true", "1")
	require.NoError(t, a.replicate(ns, "a>b"))
	b.awaitAnswer(at+"/wide/partitions", 200, `"partitions":4`)
	a.do("POST "+at+"/wide/partitions", "8")
	a.publish(ns+"/wide-partition-7", "last")
	b.awaitEntries(ns+"/wide-partition-7", 1)
	b.expect("GET "+at+"/wide/partitions", "", 200, `"partitions":8`)

	b.expect("GET "+at+"/quiet/partitions", "", 404, "")
	a.publish(ns+"/quiet", "wakes it")
	b.awaitEntries(ns+"/quiet-partition-0", 1)

	a.eventually(func(t *assert.CollectT) {
		require.True(t, slices.ContainsFunc(a.conditions(), func(c health.Condition) bool { return c.Code == "link-shape-conflict" }))
	})
	require.Equal(t, []string{"at b"}, b.read(ns+"/clash"))
	b.do("DELETE "+at+"/clash?force=true", "")
	b.awaitEntries(ns+"/clash-partition-0", 1)
}

func schemasDisagree(t *testing.T, a, b *cluster, ns string) {
	topic, at := ns+"/t", "schemas/"+ns+"/t/schema"
	// Read with the other one, a message has its fields the wrong way round.
	definitions := []string{
		`{"type":"record","name":"R","fields":[{"name":"x","type":"string"},{"name":"y","type":"string"}]}`,
		`{"type":"record","name":"R","fields":[{"name":"y","type":"string"},{"name":"x","type":"string"}]}`,
	}
	send := func(c *cluster, definition string) {
		producer, err := c.pulsar.CreateProducer(pulsar.ProducerOptions{Topic: topic, Schema: pulsar.NewAvroSchema(definition, nil)})
		require.NoError(t, err)
		defer producer.Close()
		_, err = producer.Send(c.ctx(), &pulsar.ProducerMessage{Value: map[string]any{"x": "X", "y": "Y"}})
		require.NoError(t, err)
	}
	b.do("PUT namespaces/"+ns, "")
	for i := range definitions {
		send(a, definitions[i])
		send(b, definitions[1-i])
	}
	require.NoError(t, a.replicate(ns, "a,b"))
	for _, c := range []*cluster{a, b} {
		c.awaitEntries(topic, 4)
		reader, err := c.pulsar.CreateReader(pulsar.ReaderOptions{
			Topic: topic, StartMessageID: pulsar.EarliestMessageID(), Schema: pulsar.NewAvroSchema(definitions[0], nil),
		})
		require.NoError(t, err)
		for range 4 {
			message, err := reader.Next(c.ctx())
			require.NoError(t, err)
			var value map[string]any
			require.NoError(t, message.GetSchemaValue(&value))
			require.Equal(t, map[string]any{"x": "X", "y": "Y"}, value)
		}
		reader.Close()
	}

	// A schema that no message uses follows too. One that is deleted stays away.
	b.do("DELETE "+at+"?force=true", "")
	a.do("POST "+at, fmt.Sprintf(`{"type":"AVRO","schema":%q}`, strings.Replace(definitions[0], "]}", `,{"name":"zed","type":"string","default":""}]}`, 1)))
	b.awaitAnswer(at+"/3", 200, "zed")
	b.expect("GET "+at+"/0", "", 404, "")
}

func takenOffTheList(t *testing.T, a, b *cluster, ns string) {
	topic, list := ns+"/t", "namespaces/"+ns+"/replication"
	a.do("POST "+list, `["a","b"]`)
	a.publish(topic, "1", "2")
	b.awaitEntries(topic, 2)
	b.do("PUT persistent/"+topic+"/subscription/kept", `{"ledgerId":-1,"entryId":-1}`)
	b.expect("DELETE namespaces/"+ns+"?force=true", "", 412, "take its routes away")
	a.do("POST "+list, `["a"]`)
	b.awaitAnswer(list, 200, `["b"]`)
	a.publish(topic, "3")
	require.Equal(t, []string{"1", "2"}, b.read(topic))
	a.do("POST "+list, `["a","b"]`)
	b.awaitEntries(topic, 3)
	require.Equal(t, []string{"1", "2", "3"}, b.read(topic))
	b.expect("GET persistent/"+topic+"/subscriptions", "", 200, "kept")
}

func settingsFollow(t *testing.T, a, b *cluster, ns string) {
	space, topic := "namespaces/"+ns, "persistent/"+ns+"/t"
	a.do("POST "+space+"/messageTTL", "3600")
	a.do("POST "+space+"/maxTopicsPerNamespace", "77")
	a.do("POST "+space+"/permissions/billing", `["consume"]`)
	a.do("PUT "+topic, `{"owner":"<ops>"}`)
	a.do("POST "+topic+"/maxProducers?isGlobal=true", "5")
	a.do("POST "+topic+"/maxConsumers", "6")
	a.publish(ns+"/t", "1")
	require.NoError(t, a.replicate(ns, "a>b"))

	b.awaitEntries(ns+"/t", 1)
	b.expect("GET "+space+"/messageTTL", "", 200, "3600")
	b.expect("GET "+topic+"/properties", "", 200, "ops")
	b.expect("GET "+topic+"/maxProducers", "", 200, "5")
	b.expect("GET "+topic+"/maxConsumers", "", 204, "")
	b.expect("GET "+space+"/maxTopicsPerNamespace", "", 200, "0")
	b.expect("GET "+space+"/permissions", "", 200, "{}")
	b.expect("POST "+topic+"/publishRate?isGlobal=true", "{}", 412, "each cluster's own")

	b.do("POST "+topic+"/maxProducers", "9")
	a.do("POST "+topic+"/maxProducers?isGlobal=true", "7")
	b.awaitAnswer(topic+"/maxProducers?isGlobal=true", 200, "7")
	b.expect("GET "+topic+"/maxProducers?applied=true", "", 200, "9")
	b.do("DELETE "+topic+"/maxProducers", "")
	b.expect("GET "+topic+"/maxProducers?applied=true", "", 200, "7")
	b.do("DELETE "+space+"/messageTTL", "")
	a.awaitAnswer(space+"/messageTTL", 204, "")
}

func deletesStayLocal(t *testing.T, a, b *cluster, ns string) {
	log := ns + "/t-partition-0"
	a.do("PUT persistent/"+ns+"/t/partitions", "1")
	require.NoError(t, a.replicate(ns, "a,b"))
	for _, payload := range []string{"1", "2", "3"} {
		a.publish(log, payload)
		b.awaitEntries(log, 1)
		require.Equal(t, []string{payload}, b.read(log))
		b.do("DELETE persistent/"+ns+"/t/partitions?force=true", "")
	}
	require.Equal(t, []string{"1", "2", "3"}, a.read(log))
}

func deleteEverywhere(t *testing.T, a, b *cluster, ns string) {
	topic := ns + "/t"
	require.NoError(t, a.replicate(ns, "a,b"))
	a.publish(topic, "old")
	b.awaitEntries(topic, 1)
	require.NoError(t, b.admin.DeleteEverywhere(b.ctx(), b.topic(topic), true))
	a.awaitAnswer("persistent/"+topic+"/partitions", 404, "")

	a.publish(topic, "second")
	b.awaitEntries(topic, 1)
	require.NoError(t, a.admin.DeleteEverywhere(a.ctx(), a.topic(topic), true))
	a.publish(topic, "new 1", "new 2")
	b.awaitEntries(topic, 2)
	require.Equal(t, []string{"new 1", "new 2"}, b.read(topic))
	require.Equal(t, []string{"new 1", "new 2"}, a.read(topic))
}

func topicsOwnClusters(t *testing.T, a, b *cluster, ns string) {
	at := "persistent/" + ns
	for _, name := range []string{"/shared", "/private", "/usual"} {
		a.publish(ns+name, "1")
	}
	a.do("POST "+at+"/private/replication", `["a"]`)
	a.do("POST "+at+"/shared/replication", `["a","b"]`)
	b.awaitEntries(ns+"/shared", 1)
	b.publish(ns+"/shared", "2")
	a.awaitEntries(ns+"/shared", 2)
	b.expect("GET "+at+"/usual/partitions", "", 404, "")

	require.NoError(t, a.replicate(ns, "a,b"))
	b.awaitEntries(ns+"/usual", 1)
	b.expect("GET "+at+"/private/partitions", "", 404, "")
	a.do("DELETE "+at+"/private/replication", "")
	b.awaitEntries(ns+"/private", 1)
}

func routeFromNow(t *testing.T, a, b *cluster, ns string) {
	a.publish(ns+"/t", "before")
	from := time.Now().Add(2 * time.Millisecond)
	require.NoError(t, a.admin.ChangeRouting(a.ctx(), names.Namespace(ns), client.Routing{Replicate: new("a>b"), From: from, Primary: new("a")}))
	time.Sleep(time.Until(from))
	a.publish(ns+"/t", "after")
	b.awaitEntries(ns+"/t", 1)
	require.Equal(t, []string{"after"}, b.read(ns+"/t"))

	require.NoError(t, b.replicate(ns, "a,b"))
	routing, err := b.admin.Routing(b.ctx(), names.Namespace(ns))
	require.NoError(t, err)
	require.Equal(t, new("a"), routing.Primary)
	require.Equal(t, []int64{from.UnixMilli(), 0}, []int64{routing.Routes[0].Start, routing.Routes[1].Start})
	require.ErrorContains(t, b.admin.ChangeRouting(b.ctx(), names.Namespace(ns), client.Routing{Primary: new("b")}), "link failover")
}

// a and b are paired as Pulsar's manual says, and c joins b later, by invitation.
func TestRoutesReachEveryCluster(t *testing.T) {
	w := newWorld(t)
	a, b, c := w.cluster("a"), w.cluster("b"), w.cluster("c")
	record := func(of *cluster) string {
		return fmt.Sprintf(`{"serviceUrl":%q,"brokerServiceUrl":%q}`, of.node.AdminURL(), of.node.ServiceURL())
	}
	a.do("PUT clusters/b", record(c))
	a.eventually(func(t *assert.CollectT) {
		status, err := a.admin.Status(a.t.Context())
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(status.Conditions), `leads to a cluster named "c"`)
	})
	a.expect("PUT clusters/b", record(b), 409, "already exists")
	a.do("POST clusters/b", record(b))
	for _, pair := range [][2]*cluster{{a, b}, {b, a}} {
		here, there := pair[0], pair[1]
		if here == b {
			b.awaitAnswer("namespaces/acme/app/replication", 200, `["a","b"]`)
			b.do("PUT clusters/a", record(a))
		}
		here.expect("GET clusters/"+there.name, "", 200, there.node.ServiceURL())
		here.do("PUT tenants/acme", `{"adminRoles":["ops"],"allowedClusters":["a","b"]}`)
		here.do("PUT namespaces/acme/app", "")
		here.do("POST namespaces/acme/app/replication", `["a","b"]`)
	}
	b.expect("PUT namespaces/acme/app", "", 409, "already exists")
	a.do("PUT persistent/acme/app/orders/partitions", "2")
	a.publish("acme/app/orders-partition-1", "1")
	b.awaitEntries("acme/app/orders-partition-1", 1)
	a.expect("DELETE clusters/b", "", 412, "acme/app")
	a.expect("POST namespaces/acme/app/allowedClusters", `["a"]`, 412, "has a route with cluster b")

	// A glob takes in a cluster that is linked later, and only for what it was granted.
	b.do("PUT namespaces/public/hub", "")
	require.NoError(t, b.replicate("public/hub", "b>c*"))
	b.publish("public/hub/t", "1")
	require.NoError(t, a.replicate(ns, "a>b"))
	b.awaitAnswer("namespaces/"+ns+"/replication", 200, `["a","b"]`)
	require.ErrorContains(t, a.replicate(ns, "a>b>c"), `"c" is not linked to b`)
	require.ErrorContains(t, a.replicate(ns, "a>b,x>y"), "never learn")
	b.invite(c, "public/hub", ns)
	c.awaitEntries("public/hub/t", 1)
	c.expect("GET namespaces/acme/app", "", 404, "")

	// c knows nothing of a, and gets its topic, settings and deletion through b.
	a.do("PUT persistent/"+ns+"/far", `{"from":"a"}`)
	a.publish("far", "1")
	c.eventually(func(t *assert.CollectT) { require.NoError(t, a.replicate(ns, "a>b>c")) })
	c.awaitEntries("far", 1)
	c.expect("GET persistent/"+ns+"/far/properties", "", 200, `"from":"a"`)
	c.expect("GET clusters", "", 200, `["b","c"]`)
	require.NoError(t, a.admin.DeleteEverywhere(a.ctx(), a.topic("far"), true))
	c.awaitAnswer("persistent/"+ns+"/far/partitions", 404, "")
	require.NoError(t, a.replicate(ns, "none"))
	c.awaitAnswer("namespaces/"+ns+"/replication", 200, `["c"]`)
}
