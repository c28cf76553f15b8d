package pulsar_test

import (
	"fmt"
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	admin "github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func TestNamespaceTopics(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	api := admin.New(r.AdminURL())
	for name, run := range map[string]func(*testing.T, *rig, *admin.Client, string){
		"list": testFilteredList, "watch": testWatcher, "limit": testWatcherLimit, "create": testCreationOnUse,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, api.CreateNamespace(t.Context(), names.Namespace("public/"+name)))
			run(t, r, api, "public/"+name)
		})
	}
}

func testFilteredList(t *testing.T, r *rig, api *admin.Client, ns string) {
	at := "persistent://" + ns + "/"
	for name, partitions := range map[string]int{at + "a1": 0, at + "a2": 1, at + "ba1": 0, "non-" + at + "a3": 0, at + "__change_events": 0} {
		require.NoError(t, api.CreateTopic(t.Context(), names.Topic(name), partitions))
	}
	c := connect(t, r.ServiceURL())
	list := func(mode pb.Topics_Mode, pattern string) *pb.TopicsResponse {
		c.command(&pb.Command{Type: pb.Command_GET_TOPICS_OF_NAMESPACE.Enum(), Topics: &pb.Topics{Namespace: &ns, Mode: &mode, Pattern: &pattern, RequestId: new(uint64)}})
		return c.expect(pb.Command_GET_TOPICS_OF_NAMESPACE_RESPONSE).TopicsResponse
	}
	filtered := list(pb.Topics_PERSISTENT, at+`a\d`)
	require.True(t, filtered.GetFiltered())
	require.Equal(t, []string{at + "a1", at + "a2-partition-0"}, filtered.Topics)
	require.Equal(t, []string{"non-" + at + "a3"}, list(pb.Topics_NON_PERSISTENT, `\Q`+at+`\E.*`).Topics)
	javaOnly := list(pb.Topics_ALL, at+"(?!b).*")
	require.False(t, javaOnly.GetFiltered())
	require.Len(t, javaOnly.Topics, 4)
}

func watchCommand(id uint64, ns, pattern string) *pb.Command {
	return &pb.Command{Type: pb.Command_WATCH_TOPIC_LIST.Enum(), WatchTopics: &pb.WatchTopics{RequestId: &id, WatcherId: &id, Namespace: &ns, Pattern: &pattern}}
}

func testWatcher(t *testing.T, r *rig, api *admin.Client, ns string) {
	at, ctx := "persistent://"+ns+"/", t.Context()
	create := func(local string, partitions int) {
		require.NoError(t, api.CreateTopic(ctx, names.Topic(at+local), partitions))
	}
	create("a1", 0)
	c := connect(t, r.ServiceURL())
	c.command(watchCommand(1, ns, at+"a.*"))
	first := c.expect(pb.Command_WATCH_TOPIC_LIST_SUCCESS).WatchTopicsSuccess
	require.Equal(t, []string{at + "a1"}, first.Topics)
	update := func() *pb.WatchTopicsUpdate { return c.expect(pb.Command_WATCH_TOPIC_UPDATE).WatchTopicsUpdate }

	create("b", 0)
	create("a2", 2)
	partitions := []string{at + "a2-partition-0", at + "a2-partition-1"}
	require.Equal(t, partitions, update().Created)
	require.NoError(t, api.DeleteTopic(ctx, names.Topic(at+"a2"), true))
	gone := update()
	require.Equal(t, partitions, gone.Deleted)
	require.Equal(t, first.GetHash(), gone.GetHash())

	c.command(watchCommand(2, ns, at+"c"))
	c.expect(pb.Command_WATCH_TOPIC_LIST_SUCCESS)
	c.command(&pb.Command{Type: pb.Command_WATCH_TOPIC_LIST_CLOSE.Enum(), WatchTopicsClose: &pb.WatchTopicsClose{RequestId: new(uint64), WatcherId: new(uint64(1))}})
	c.expect(pb.Command_SUCCESS)
	create("a3", 0)
	create("c", 0)
	require.EqualValues(t, 2, update().GetWatcherId())
	c.roundTrip()
}

func testWatcherLimit(t *testing.T, r *rig, _ *admin.Client, ns string) {
	c := connect(t, r.ServiceURL())
	c.command(watchCommand(0, ns, "("))
	c.expectError(pb.Code_NotAllowedError, "RE2")
	for id := range uint64(1001) {
		c.command(watchCommand(id, ns, fmt.Sprint(id)))
	}
	for range 1000 {
		c.expect(pb.Command_WATCH_TOPIC_LIST_SUCCESS)
	}
	c.expectError(pb.Code_NotAllowedError, "1000 topic watchers")
}

func testCreationOnUse(t *testing.T, r *rig, api *admin.Client, ns string) {
	set := func(s policy.Settings) {
		require.NoError(t, api.SetPolicies(t.Context(), admin.OfNamespace(names.Namespace(ns)), s))
	}
	set(policy.Settings{AutoCreateTopics: &policy.AutoTopicSetting{}})
	_, err := r.client.CreateProducer(client.ProducerOptions{Topic: ns + "/a"})
	require.ErrorContains(t, err, "does not create topics")

	set(policy.Settings{AutoCreateTopics: &policy.AutoTopicSetting{Allow: true, Type: policy.Partitioned, Partitions: new(int32(2))}, MaxTopics: new(3)})
	publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: ns + "/a"}), texts(0, 4))
	partitions, err := api.Partitions(t.Context(), names.TopicAt(ns+"/a"))
	require.NoError(t, err)
	require.Equal(t, 2, partitions)
	_, err = r.client.CreateProducer(client.ProducerOptions{Topic: ns + "/b"})
	require.ErrorContains(t, err, "may have 3 topics")
}
