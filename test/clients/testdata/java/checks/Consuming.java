import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.ConsumerEventListener;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.KeySharedPolicy;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.ConsumerStats;
import org.apache.pulsar.common.policies.data.SubscriptionStats;
import org.apache.pulsar.common.util.Murmur3_32Hash;

/** Acknowledgements, redelivery and the types of subscription. */
final class Consuming {
    @Checks.Check
    static void batchIndexAcks(Scope s) throws Exception {
        Scope.send(s.batcher().create(), Scope.numbers(0, 6));
        try (Consumer<String> consumer = s.shared().enableBatchIndexAcknowledgment(true).subscribe()) {
            List<Message<String>> messages = Expect.receives(consumer, Scope.numbers(0, 6));
            for (int i : new int[] {0, 2, 5}) {
                consumer.acknowledge(messages.get(i));
            }
        }
        s.admin.topics().unload(s.topic);
        Consumer<String> consumer = s.shared().enableBatchIndexAcknowledgment(true).subscribe();
        for (Message<String> message : Expect.receives(consumer, List.of("1", "3", "4"))) {
            consumer.acknowledge(message);
        }
        Expect.eventually(0L, s::backlog);
    }

    @Checks.Check
    static void cumulativeAckInsideBatch(Scope s) throws Exception {
        Scope.send(s.batcher().create(), Scope.numbers(0, 6));
        try (Consumer<String> consumer = s.consumer().enableBatchIndexAcknowledgment(true).subscribe()) {
            consumer.acknowledgeCumulative(Expect.take(consumer, 6).get(3));
        }
        Expect.receives(s.consumer().subscribe(), Scope.numbers(4, 6));
    }

    @Checks.Check
    static void ackReceipts(Scope s) throws Exception {
        s.publish(4);
        Consumer<String> consumer = s.shared().subscribe();
        List<Message<String>> messages = Expect.take(consumer, 4);
        consumer.acknowledge(List.of(messages.get(0).getMessageId(), messages.get(2).getMessageId()));
        Expect.equal(2L, s.backlog());
        consumer.close();
        s.admin.topics().unload(s.topic);
        Expect.receives(s.shared().subscribe(), List.of("1", "3"));
    }

    @Checks.Check
    static void negativeAcks(Scope s) throws Exception {
        s.publish(2);
        Consumer<String> consumer = s.shared().negativeAckRedeliveryDelay(100, TimeUnit.MILLISECONDS).subscribe();
        consumer.acknowledge(Expect.next(consumer));
        for (int count = 0; count < 3; count++) {
            Message<String> message = Expect.next(consumer);
            Expect.equal(List.of("1", count), List.of(message.getValue(), message.getRedeliveryCount()));
            consumer.negativeAcknowledge(message);
        }
    }

    @Checks.Check
    static void ackTimeout(Scope s) throws Exception {
        s.publish(1);
        Consumer<String> consumer = s.shared().ackTimeout(1, TimeUnit.SECONDS).subscribe();
        Expect.equal(List.of(0, 1), Expect.take(consumer, 2).stream().map(Message::getRedeliveryCount).toList());
    }

    @Checks.Check
    static void redeliverAllInOrder(Scope s) throws Exception {
        s.publish(20);
        Consumer<String> consumer = s.consumer().receiverQueueSize(5).subscribe();
        consumer.acknowledgeCumulative(Expect.take(consumer, 8).get(2));
        consumer.redeliverUnacknowledgedMessages();
        Expect.receives(consumer, Scope.numbers(3, 20));
    }

    @Checks.Check
    static void deadLetters(Scope s) throws Exception {
        s.publish(1);
        DeadLetterPolicy policy = DeadLetterPolicy.builder().maxRedeliverCount(2).deadLetterTopic(s.topic("dead")).initialSubscriptionName("keeper").build();
        s.shared().negativeAckRedeliveryDelay(100, TimeUnit.MILLISECONDS).deadLetterPolicy(policy)
                .messageListener(Consumer::negativeAcknowledge).subscribe();
        Expect.eventually(0L, s::backlog);
        Expect.equal(List.of("keeper"), s.admin.topics().getSubscriptions(s.topic("dead")));
        Message<String> dead = Expect.next(s.client.newConsumer(Schema.STRING).topic(s.topic("dead")).subscriptionName("keeper").subscribe());
        Expect.equal(List.of("0", s.topic), List.of(dead.getValue(), dead.getProperty("REAL_TOPIC")));
    }

    @Checks.Check
    static void retryTopic(Scope s) throws Exception {
        s.publish(1);
        Consumer<String> consumer = s.shared().enableRetry(true).deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(1).build()).subscribe();
        Expect.takesAtLeast(Duration.ofSeconds(1), () -> {
            consumer.reconsumeLater(Expect.next(consumer), 2, TimeUnit.SECONDS);
            Message<String> retried = Expect.next(consumer);
            Expect.equal(s.topic + "-sub-RETRY", retried.getTopicName());
            consumer.reconsumeLater(retried, 1, TimeUnit.SECONDS);
        });
        Expect.receives(Scope.consumer(s.client, Schema.STRING).topic(s.topic + "-sub-DLQ").subscribe(), List.of("0"));
    }

    @Checks.Check
    static void priorities(Scope s) throws Exception {
        Consumer<String> low = s.shared().priorityLevel(1).subscribe();
        Consumer<String> high = s.shared().priorityLevel(0).receiverQueueSize(5).subscribe();
        Expect.eventually(1005, () -> s.subscriptionStats().getConsumers().stream().mapToInt(ConsumerStats::getAvailablePermits).sum());
        s.publish(8);
        Expect.receives(low, Scope.numbers(5, 8));
        Expect.receives(high, Scope.numbers(0, 5));
    }

    @Checks.Check
    static void exclusive(Scope s) throws Exception {
        s.consumer().subscribe();
        Expect.fails(PulsarClientException.ConsumerBusyException.class, () -> s.consumer().subscribe());
        Expect.fails(PulsarClientException.ConsumerBusyException.class, () -> s.shared().subscribe());
    }

    @Checks.Check
    static void failover(Scope s) throws Exception {
        Map<String, Boolean> active = new ConcurrentHashMap<>();
        ConsumerBuilder<String> builder = s.consumer().subscriptionType(SubscriptionType.Failover).consumerEventListener(new ConsumerEventListener() {
            @Override
            public void becameActive(Consumer<?> consumer, int partition) {
                active.put(consumer.getConsumerName(), true);
            }

            @Override
            public void becameInactive(Consumer<?> consumer, int partition) {
                active.put(consumer.getConsumerName(), false);
            }
        });
        Consumer<String> first = builder.clone().consumerName("a").subscribe();
        Consumer<String> second = builder.clone().consumerName("b").subscribe();
        Expect.eventually(Map.of("a", true, "b", false), () -> active);
        s.publish(4);
        first.acknowledgeCumulative(Expect.take(first, 4).get(1));
        first.close();
        Expect.receives(second, Scope.numbers(2, 4));
        Expect.eventually(true, () -> active.get("b"));
    }

    private static void publishKeyed(Producer<String> producer, int from, int to) throws Exception {
        for (int i = from; i < to; i++) {
            producer.newMessage().key("key-" + i % 50).value(Integer.toString(i)).sendAsync();
        }
        producer.flush();
    }

    @Checks.Check
    static void keySharedKeepsOrderAcrossJoins(Scope s) throws Exception {
        Producer<String> producer = s.producer().create();
        Consumer<String> first = s.consumer().subscriptionType(SubscriptionType.Key_Shared).subscribe();
        publishKeyed(producer, 0, 50);
        List<Message<String>> held = Expect.take(first, 50);
        Consumer<String> second = s.consumer().subscriptionType(SubscriptionType.Key_Shared).subscribe();
        publishKeyed(producer, 50, 150);
        Expect.silence(second);
        first.acknowledge(held.stream().map(Message::getMessageId).toList());

        Map<String, List<Integer>> byKey = new HashMap<>();
        Map<String, Consumer<String>> holders = new HashMap<>();
        Expect.eventually(100, () -> {
            for (Consumer<String> consumer : List.of(first, second)) {
                for (Message<String> message; (message = consumer.receive(10, TimeUnit.MILLISECONDS)) != null; ) {
                    byKey.computeIfAbsent(message.getKey(), key -> new ArrayList<>()).add(Integer.valueOf(message.getValue()));
                    Expect.equal(consumer, holders.computeIfAbsent(message.getKey(), key -> consumer));
                }
            }
            return byKey.values().stream().mapToInt(List::size).sum();
        });
        for (int i = 0; i < 50; i++) {
            Expect.equal(List.of(50 + i, 100 + i), byKey.get("key-" + i));
        }
        Expect.equal(2, Set.copyOf(holders.values()).size());
    }

    private static Consumer<String> sticky(Scope s, int from, int to) throws Exception {
        return s.consumer().subscriptionType(SubscriptionType.Key_Shared).keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(from, to))).subscribe();
    }

    /** The values among the first hundred whose keys hash into the lower half, or into the upper. */
    private static List<String> half(boolean lower) {
        return Scope.numbers(0, 100).stream()
                .filter(value -> Murmur3_32Hash.getInstance().makeHash(("key-" + Integer.parseInt(value) % 50).getBytes()) % 65536 < 32768 == lower)
                .toList();
    }

    @Checks.Check
    static void keySharedSticky(Scope s) throws Exception {
        Consumer<String> lower = sticky(s, 0, 32767);
        Expect.fails(PulsarClientException.ConsumerAssignException.class, () -> sticky(s, 32767, 40000));
        publishKeyed(s.producer().create(), 0, 100);
        Expect.receives(lower, half(true));
        Expect.receives(sticky(s, 32768, 65535), half(false));
    }

    @Checks.Check
    static void readerOfHashRange(Scope s) throws Exception {
        publishKeyed(s.producer().create(), 0, 100);
        Reader<String> reader = s.reader(MessageId.earliest).keyHashRange(Range.of(32768, 65535)).create();
        for (String value : half(false)) {
            Expect.equal(value, Expect.next(reader).getValue());
        }
    }

    @Checks.Check
    static void delayedDelivery(Scope s) throws Exception {
        Consumer<String> consumer = s.shared().subscribe();
        Producer<String> producer = s.producer().create();
        producer.newMessage().value("tomorrow").deliverAfter(1, TimeUnit.DAYS).send();
        producer.send("now");
        consumer.acknowledge(Expect.receives(consumer, List.of("now")).get(0));
        Expect.takesAtLeast(Duration.ofSeconds(2), () -> {
            producer.newMessage().value("soon").deliverAfter(3, TimeUnit.SECONDS).send();
            s.admin.topics().unload(s.topic);
            Expect.receives(consumer, List.of("soon"));
        });
        Expect.eventually(1L, () -> s.subscriptionStats().getMsgDelayed());
        Expect.receives(s.consumer().subscriptionName("exclusive").subscribe(), List.of("tomorrow", "now", "soon"));
    }

    @Checks.Check
    static void zeroQueue(Scope s) throws Exception {
        s.publish(4);
        List<Consumer<String>> pair = List.of(s.shared().receiverQueueSize(0).subscribe(), s.shared().receiverQueueSize(0).subscribe());
        for (int i = 0; i < 4; i++) {
            Expect.equal(Integer.toString(i), pair.get(i % 2).receiveAsync().get(Expect.PATIENCE, TimeUnit.SECONDS).getValue());
        }
    }

    @Checks.Check
    static void unsubscribe(Scope s) throws Exception {
        Consumer<String> consumer = s.shared().subscriptionProperties(Map.of("team", "a")).subscribe();
        Consumer<String> other = s.shared().subscribe();
        Expect.equal(Map.of("team", "a"), s.admin.topics().getSubscriptionProperties(s.topic, Scope.SUBSCRIPTION));
        Expect.fails(PulsarClientException.class, consumer::unsubscribe);
        consumer.unsubscribe(true);
        // The other consumer reconnects, which makes the subscription anew.
        Expect.eventually(Map.of(), () -> Optional.ofNullable(s.subscriptionStats()).map(SubscriptionStats::getSubscriptionProperties).orElse(null));
        Expect.eventually(true, other::isConnected);
        other.unsubscribe();
        Expect.equal(List.of(), s.admin.topics().getSubscriptions(s.topic));
    }
}
