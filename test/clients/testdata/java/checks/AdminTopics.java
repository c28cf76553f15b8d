import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import org.apache.pulsar.client.admin.ListNamespaceTopicsOptions;
import org.apache.pulsar.client.admin.Mode;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.admin.Topics;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.common.policies.data.ConsumerStats;
import org.apache.pulsar.common.policies.data.PartitionedTopicStats;
import org.apache.pulsar.common.policies.data.PersistentTopicInternalStats;
import org.apache.pulsar.common.policies.data.PublisherStats;
import org.apache.pulsar.common.policies.data.SubscriptionStats;
import org.apache.pulsar.common.policies.data.TopicStats;

/** PulsarAdmin on topics, subscriptions, messages and stats. */
final class AdminTopics {
    private static final String SUB = Scope.SUBSCRIPTION;

    private static void lifecycle(Scope s, String domain) throws Exception {
        Topics topics = s.admin.topics();
        String plain = domain + "://" + s.namespace + "/plain";
        String parts = domain + "://" + s.namespace + "/parts";
        topics.createNonPartitionedTopic(plain);
        Expect.fails(PulsarAdminException.ConflictException.class, () -> topics.createNonPartitionedTopic(plain));
        topics.createPartitionedTopic(parts, 1);
        topics.updatePartitionedTopic(parts, 2);
        Expect.equal(2, topics.getPartitionedTopicMetadata(parts).partitions);
        Expect.equal(0, topics.getPartitionedTopicMetadata(plain).partitions);
        Expect.equal(List.of(parts), topics.getPartitionedTopicList(s.namespace));
        Expect.equal(Scope.SERVICE_URL, s.admin.lookups().lookupTopic(plain));

        try (Producer<String> producer = s.producer().topic(plain).create(); Producer<String> spread = s.producer().topic(parts).create()) {
            Set<String> all = Set.of(plain, parts + "-partition-0", parts + "-partition-1");
            Expect.equal(all, Set.copyOf(topics.getList(s.namespace)));
            Expect.equal(all, Set.copyOf(s.admin.namespaces().getTopics(s.namespace, ListNamespaceTopicsOptions.builder().mode(Mode.ALL).build())));
            producer.send("0");
            Scope.send(spread, Scope.numbers(0, 2));
            Expect.equal(1L, topics.getStats(plain).getMsgInCounter());
            Expect.equal(2L, topics.getPartitionedStats(parts, false).getMsgInCounter());
            Expect.fails(PulsarAdminException.PreconditionFailedException.class, () -> topics.delete(plain));
        }
        topics.delete(plain);
        topics.deletePartitionedTopic(parts);
        Expect.equal(List.of(), topics.getList(s.namespace));
        Expect.fails(PulsarAdminException.NotFoundException.class, () -> topics.getStats(plain));
    }

    @Checks.Check
    static void persistentLifecycle(Scope s) throws Exception {
        lifecycle(s, "persistent");
    }

    @Checks.Check
    static void nonPersistentLifecycle(Scope s) throws Exception {
        lifecycle(s, "non-persistent");
    }

    @Checks.Check
    static void properties(Scope s) throws Exception {
        Topics topics = s.admin.topics();
        topics.createNonPartitionedTopic(s.topic, Map.of("a", "1"));
        topics.createPartitionedTopic(s.topic("parts"), 2, Map.of("a", "1"));
        for (String topic : List.of(s.topic, s.topic("parts"))) {
            topics.updateProperties(topic, Map.of("b", "2"));
            Expect.equal(Map.of("a", "1", "b", "2"), topics.getProperties(topic));
            topics.removeProperties(topic, "a");
            Expect.equal(Map.of("b", "2"), topics.getProperties(topic));
        }
    }

    @Checks.Check
    static void stats(Scope s) throws Exception {
        Consumer<String> consumer = s.shared().consumerName("c").property("k", "v").subscribe();
        List<MessageId> ids = Scope.send(s.producer().producerName("p").create(), Scope.numbers(0, 3));
        consumer.acknowledge(Expect.take(consumer, 3).get(0));

        TopicStats topic = s.admin.topics().getStats(s.topic, true, true, true);
        Expect.equal(List.of(3L, 3L), List.of(topic.getMsgInCounter(), topic.getMsgOutCounter()));
        Expect.that(topic.getBacklogSize() > 0 && topic.getStorageSize() >= topic.getBacklogSize(), "the backlog is stored");
        PublisherStats publisher = topic.getPublishers().get(0);
        Expect.equal(List.of("p", ProducerAccessMode.Shared), List.of(publisher.getProducerName(), publisher.getAccessMode()));
        SubscriptionStats subscription = topic.getSubscriptions().get(SUB);
        Expect.equal(List.of("Shared", 2L, 2L, true), List.of(subscription.getType(), subscription.getMsgBacklog(), subscription.getUnackedMessages(), subscription.isDurable()));
        Expect.that(subscription.getEarliestMsgPublishTimeInBacklog() > 0 && subscription.getLastAckedTimestamp() > 0, "times are given");
        ConsumerStats reader = subscription.getConsumers().get(0);
        Expect.equal(List.of("c", Map.of("k", "v"), 2), List.of(reader.getConsumerName(), reader.getMetadata(), reader.getUnackedMessages()));

        PersistentTopicInternalStats internal = s.admin.topics().getInternalStats(s.topic);
        Expect.equal(List.of(3L, position(ids.get(2)), position(ids.get(0))),
                List.of(internal.numberOfEntries, internal.lastConfirmedEntry, internal.cursors.get(SUB).markDeletePosition));
        Expect.that(s.admin.topics().getInternalInfo(s.topic).contains("\"ledgers\""), "the ledgers are listed");
        Expect.that(s.admin.brokerStats().getTopics().contains(s.topic), "the broker lists the topic");
        Expect.that(s.admin.topics().getBacklogSizeByMessageId(s.topic, ids.get(0)) > 0, "bytes follow the first message");
        Expect.equal(2L, s.admin.topics().analyzeSubscriptionBacklog(s.topic, SUB, Optional.empty()).getMessages());
    }

    private static String position(MessageId id) {
        return ((MessageIdAdv) id).getLedgerId() + ":" + ((MessageIdAdv) id).getEntryId();
    }

    @Checks.Check
    static void partitionedTopic(Scope s) throws Exception {
        Topics topics = s.admin.topics();
        topics.createPartitionedTopic(s.topic, 2);
        topics.createMissedPartitions(s.topic);
        s.createSubscription();
        s.publish(4);
        PartitionedTopicStats stats = topics.getPartitionedStats(s.topic, true);
        Expect.equal(List.of(2, 2, 4L), List.of(stats.getMetadata().partitions, stats.getPartitions().size(), stats.getSubscriptions().get(SUB).getMsgBacklog()));
        Expect.equal(2L, topics.getPartitionedInternalStats(s.topic).partitions.get(s.topic + "-partition-1").numberOfEntries);
        Expect.equal(2, s.admin.lookups().lookupPartitionedTopic(s.topic).size());
        Expect.equal(Set.of(0, 1), topics.terminatePartitionedTopic(s.topic).keySet());
    }

    @Checks.Check
    static void messages(Scope s) throws Exception {
        Topics topics = s.admin.topics();
        s.createSubscription();
        MessageIdAdv first = (MessageIdAdv) s.producer().create().newMessage().key("k").property("city", "Lyon").eventTime(1234).value("0").send();
        MessageIdAdv batch = (MessageIdAdv) Scope.send(s.batcher().compressionType(CompressionType.ZSTD).create(), Scope.numbers(1, 4)).get(2);
        Function<List<Message<byte[]>>, List<String>> texts = messages -> messages.stream().map(message -> new String(message.getData())).toList();

        List<Message<byte[]>> peeked = topics.peekMessages(s.topic, SUB, 10);
        Expect.equal(Scope.numbers(0, 4), texts.apply(peeked));
        Expect.equal(List.of("k", "Lyon", 1234L), List.of(peeked.get(0).getKey(), peeked.get(0).getProperty("city"), peeked.get(0).getEventTime()));
        Expect.equal(Scope.numbers(1, 4), texts.apply(topics.getMessagesById(s.topic, batch.getLedgerId(), batch.getEntryId())));
        Expect.equal(List.of("0"), texts.apply(List.of(topics.examineMessage(s.topic, "earliest", 1))));
        Expect.equal(position(first), position(topics.getMessageIdByTimestamp(s.topic, 1)));
        Expect.equal(position(batch), position(topics.getLastMessageId(s.topic)));
    }

    @Checks.Check
    static void cursors(Scope s) throws Exception {
        Topics topics = s.admin.topics();
        List<MessageId> ids = s.publish(10);
        topics.createSubscription(s.topic, SUB, MessageId.earliest, false, Map.of("a", "1"));
        Expect.fails(PulsarAdminException.ConflictException.class, s::createSubscription);
        Expect.equal(Map.of("a", "1"), topics.getSubscriptionProperties(s.topic, SUB));
        topics.updateSubscriptionProperties(s.topic, SUB, Map.of("b", "2"));
        Expect.equal(Map.of("b", "2"), topics.getSubscriptionProperties(s.topic, SUB));
        topics.setReplicatedSubscriptionStatus(s.topic, SUB, false);
        Expect.equal(Map.of(s.topic, false), topics.getReplicatedSubscriptionStatus(s.topic, SUB));
        topics.skipMessages(s.topic, SUB, 2);
        Expect.equal(8L, s.backlog());
        topics.resetCursor(s.topic, SUB, ids.get(5));
        Expect.equal(5L, s.backlog());
        topics.resetCursor(s.topic, SUB, ids.get(5), true);
        Expect.equal(4L, s.backlog());
        topics.expireMessages(s.topic, SUB, ids.get(7), false);
        Expect.equal(2L, s.backlog());
        Thread.sleep(1100); // The messages must be a second old.
        for (Expect.Action clear : List.<Expect.Action>of(
                () -> topics.skipAllMessages(s.topic, SUB),
                () -> topics.expireMessages(s.topic, SUB, 1),
                () -> topics.expireMessagesForAllSubscriptions(s.topic, 1),
                () -> topics.truncate(s.topic))) {
            topics.resetCursor(s.topic, SUB, 1);
            Expect.equal(10L, s.backlog());
            clear.run();
            Expect.equal(0L, s.backlog());
        }
        Consumer<String> consumer = s.consumer().subscribe();
        Expect.fails(PulsarAdminException.PreconditionFailedException.class, () -> topics.deleteSubscription(s.topic, SUB));
        consumer.close();
        topics.deleteSubscription(s.topic, SUB);
        Expect.equal(List.of(), topics.getSubscriptions(s.topic));
    }
}
