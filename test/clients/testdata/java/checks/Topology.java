import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.schema.GenericRecord;

/** Finding topics: lookups, patterns, partitions and non-persistent topics. */
final class Topology {
    @Checks.Check
    static void httpLookup(Scope s) throws Exception {
        s.admin.topics().createPartitionedTopic(s.topic, 2);
        PulsarClient client = s.open(Scope.clients().serviceUrl(System.getenv("CHECK_HTTP_URL")).authentication(Scope.superuser()));
        client.newProducer(Schema.STRING).topic(s.topic).create().send("found");
        Message<GenericRecord> message = Expect.next(Scope.consumer(client, Schema.AUTO_CONSUME()).topicsPattern(s.topic("top.*")).subscribe());
        Expect.equal("found", message.getValue().getNativeObject());
    }

    @Checks.Check
    static void patternWithWatcher(Scope s) throws Exception {
        Producer<String> early = s.client.newProducer(Schema.STRING).topic(s.topic("match-early")).create();
        // Polling is too rare to find anything here: only the watcher can.
        Consumer<String> consumer = Scope.consumer(s.client, Schema.STRING).topicsPattern(s.topic("match-.*")).patternAutoDiscoveryPeriod(1, TimeUnit.HOURS).subscribe();
        early.send("early");
        Expect.receives(consumer, List.of("early"));
        s.publish(1);
        s.admin.topics().createPartitionedTopic(s.topic("match-parts"), 2);
        for (String name : List.of("match-parts", "match-late")) {
            s.client.newProducer(Schema.STRING).topic(s.topic(name)).create().send(name);
            Expect.receives(consumer, List.of(name));
        }
        Expect.equal(List.of(), s.admin.topics().getSubscriptions(s.topic));
    }

    @Checks.Check
    static void growingPartitions(Scope s) throws Exception {
        s.admin.topics().createPartitionedTopic(s.topic, 2);
        Consumer<String> consumer = s.consumer().autoUpdatePartitionsInterval(1, TimeUnit.SECONDS).subscribe();
        Producer<String> producer = s.producer().autoUpdatePartitionsInterval(1, TimeUnit.SECONDS).create();
        s.admin.topics().updatePartitionedTopic(s.topic, 4);
        Expect.eventually(4, producer::getNumOfPartitions);
        Scope.send(producer, Scope.numbers(0, 8));
        Expect.equal(4L, Expect.take(consumer, 8).stream().map(Message::getTopicName).distinct().count());
    }

    @Checks.Check
    static void subscriptionsReachNewPartitions(Scope s) throws Exception {
        s.admin.topics().createPartitionedTopic(s.topic, 1);
        s.createSubscription();
        s.admin.topics().updatePartitionedTopic(s.topic, 2);
        s.client.newProducer(Schema.STRING).topic(s.topic + "-partition-1").create().send("kept");
        Expect.receives(s.consumer().subscriptionInitialPosition(SubscriptionInitialPosition.Latest).subscribe(), List.of("kept"));
    }

    @Checks.Check
    static void nonPersistent(Scope s) throws Exception {
        String topic = "non-" + s.topic;
        Producer<String> producer = s.producer().topic(topic).create();
        producer.send("nobody listens");
        Consumer<String> consumer = Scope.consumer(s.client, Schema.STRING).topic(topic).subscribe();
        Expect.eventually("live", () -> {
            producer.send("live");
            Message<String> message = consumer.receive(1, TimeUnit.SECONDS);
            Expect.that(message == null || message.getValue().equals("live"), "nothing was kept");
            return message == null ? null : message.getValue();
        });
        Expect.equal(List.of(topic), s.admin.topics().getList(s.namespace));
    }

    @Checks.Check
    static void shadowTopic(Scope s) throws Exception {
        s.publish(2);
        String twin = s.topic("twin");
        s.admin.topics().createShadowTopic(twin, s.topic);
        s.admin.topics().setShadowTopics(s.topic, List.of(twin));
        Expect.equal(List.of(twin), s.admin.topics().getShadowTopics(s.topic));
        Expect.equal(s.topic, s.admin.topics().getShadowSource(twin));
        Expect.receives(Scope.consumer(s.client, Schema.STRING).topic(twin).subscribe(), Scope.numbers(0, 2));
        Expect.fails(PulsarClientException.NotAllowedException.class, () -> s.producer().topic(twin).create().send("no"));
        s.admin.topics().removeShadowTopics(s.topic);
    }
}
