import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.AutoSubscriptionCreationOverride;
import org.apache.pulsar.common.policies.data.AutoTopicCreationOverride;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.ConsumerStats;
import org.apache.pulsar.common.policies.data.DelayedDeliveryPolicies;
import org.apache.pulsar.common.policies.data.DispatchRate;
import org.apache.pulsar.common.policies.data.InactiveTopicDeleteMode;
import org.apache.pulsar.common.policies.data.InactiveTopicPolicies;
import org.apache.pulsar.common.policies.data.PublishRate;
import org.apache.pulsar.common.policies.data.RetentionPolicies;

/** What clients see of policies. */
final class Policing {
    @Checks.Check
    static void limitsOnClients(Scope s) throws Exception {
        s.admin.namespaces().setMaxProducersPerTopic(s.namespace, 1);
        s.admin.namespaces().setMaxConsumersPerSubscription(s.namespace, 1);
        s.admin.namespaces().setMaxConsumersPerTopic(s.namespace, 2);
        s.producer().create();
        Expect.fails(PulsarClientException.ProducerBusyException.class, () -> s.producer().create());
        s.shared().subscribe();
        Expect.fails(PulsarClientException.ConsumerBusyException.class, () -> s.shared().subscribe());
        s.shared().subscriptionName("second").subscribe();
        Expect.fails(PulsarClientException.ConsumerBusyException.class, () -> s.shared().subscriptionName("third").subscribe());
        s.admin.topicPolicies().setMaxProducers(s.topic, 2);
        s.producer().create();
    }

    @Checks.Check
    static void limitsOnSubscriptions(Scope s) throws Exception {
        s.admin.namespaces().setMaxSubscriptionsPerTopic(s.namespace, 1);
        s.admin.namespaces().setSubscriptionTypesEnabled(s.namespace, Set.of(SubscriptionType.Shared));
        Expect.fails(PulsarClientException.NotAllowedException.class, () -> s.consumer().subscribe());
        s.shared().subscribe();
        Expect.fails(PulsarClientException.NotAllowedException.class, () -> s.shared().subscriptionName("second").subscribe());
    }

    @Checks.Check
    static void limitOnTopics(Scope s) throws Exception {
        s.admin.namespaces().setMaxTopicsPerNamespace(s.namespace, 1);
        s.publish(1);
        String reason = Expect.fails(PulsarClientException.class, () -> s.producer().topic(s.topic("second")).create()).getMessage();
        Expect.that(reason.contains("maximum number of topics"), "the reason is given");
    }

    @Checks.Check
    static void limitOnMessageSize(Scope s) throws Exception {
        s.admin.topics().createNonPartitionedTopic(s.topic);
        s.admin.topicPolicies().setMaxMessageSize(s.topic, 1000);
        Producer<String> producer = s.producer().create();
        Expect.fails(PulsarClientException.NotAllowedException.class, () -> producer.send("x".repeat(2000)));
        producer.send("small");
        Expect.receives(s.consumer().subscribe(), List.of("small"));
    }

    @Checks.Check
    static void limitOnUnacked(Scope s) throws Exception {
        s.admin.namespaces().setMaxUnackedMessagesPerConsumer(s.namespace, 4);
        s.publish(8);
        Consumer<String> consumer = s.shared().subscribe();
        List<Message<String>> held = Expect.receives(consumer, Scope.numbers(0, 4));
        Expect.silence(consumer);
        Expect.eventually(true, () -> s.subscriptionStats().getConsumers().stream().anyMatch(ConsumerStats::isBlockedConsumerOnUnackedMsgs));
        consumer.acknowledge(held.stream().map(Message::getMessageId).toList());
        Expect.receives(consumer, Scope.numbers(4, 8));
    }

    private static void overfill(Scope s, BacklogQuota.RetentionPolicy action) throws Exception {
        s.createSubscription();
        try (Producer<String> producer = s.producer().create()) {
            Scope.send(producer, Collections.nCopies(20, "x".repeat(1000)));
        }
        s.admin.namespaces().setBacklogQuota(s.namespace, BacklogQuota.builder().limitSize(5000).retentionPolicy(action).build());
    }

    /** The class of the failure to make a producer, or null. */
    private static Class<?> refusalOfProducer(Scope s) {
        try {
            s.producer().create().close();
            return null;
        } catch (PulsarClientException refused) {
            return refused.getClass();
        }
    }

    @Checks.Check
    static void backlogQuotaFailsProducers(Scope s) throws Exception {
        overfill(s, BacklogQuota.RetentionPolicy.producer_exception);
        Expect.eventually(PulsarClientException.ProducerBlockedQuotaExceededException.class, () -> refusalOfProducer(s));
        s.admin.topics().skipAllMessages(s.topic, Scope.SUBSCRIPTION);
        Expect.eventually(null, () -> refusalOfProducer(s));
    }

    @Checks.Check
    static void backlogQuotaHoldsProducers(Scope s) throws Exception {
        Producer<String> producer = s.producer().sendTimeout(0, TimeUnit.SECONDS).create();
        overfill(s, BacklogQuota.RetentionPolicy.producer_request_hold);
        Expect.eventually(PulsarClientException.ProducerBlockedQuotaExceededError.class, () -> refusalOfProducer(s));
        CompletableFuture<MessageId> held = producer.sendAsync("held");
        Expect.fails(TimeoutException.class, () -> held.get(1, TimeUnit.SECONDS));
        s.admin.topics().skipAllMessages(s.topic, Scope.SUBSCRIPTION);
        held.get(Expect.PATIENCE, TimeUnit.SECONDS);
        Expect.receives(s.consumer().subscribe(), List.of("held"));
    }

    @Checks.Check
    static void backlogQuotaEvicts(Scope s) throws Exception {
        overfill(s, BacklogQuota.RetentionPolicy.consumer_backlog_eviction);
        Expect.eventually(true, () -> s.backlog() <= 5);
    }

    @Checks.Check
    static void timeToLive(Scope s) throws Exception {
        s.createSubscription();
        s.publish(3);
        s.admin.namespaces().setNamespaceMessageTTL(s.namespace, 1);
        Expect.eventually(0L, s::backlog);
        Expect.silence(s.consumer().subscribe());
    }

    @Checks.Check
    static void retention(Scope s) throws Exception {
        s.admin.namespaces().setRetention(s.namespace, new RetentionPolicies(-1, -1));
        s.publish(3);
        s.admin.topics().unload(s.topic);
        s.admin.topics().trimTopic(s.topic);
        Callable<List<String>> kept = () -> {
            try (Reader<String> reader = s.reader(MessageId.earliest).create()) {
                return Expect.rest(reader);
            }
        };
        Expect.equal(Scope.numbers(0, 3), kept.call());
        s.admin.namespaces().setRetention(s.namespace, new RetentionPolicies(0, 0));
        s.admin.topics().trimTopic(s.topic);
        Expect.eventually(List.of(), kept);
    }

    @Checks.Check
    static void publishRate(Scope s) throws Exception {
        s.admin.namespaces().setPublishRate(s.namespace, new PublishRate(5, -1));
        Producer<String> producer = s.producer().create();
        Expect.takesAtLeast(Duration.ofSeconds(2), () -> {
            for (String value : Scope.numbers(0, 25)) {
                producer.send(value);
            }
        });
        Expect.receives(s.consumer().subscribe(), Scope.numbers(0, 25));
    }

    private static final DispatchRate SLOW = DispatchRate.builder().dispatchThrottlingRateInMsg(5).dispatchThrottlingRateInByte(-1).ratePeriodInSecond(1).build();

    private static void dispatchesSlowly(Scope s) throws Exception {
        s.publish(25);
        Expect.takesAtLeast(Duration.ofSeconds(2), () -> Expect.receives(s.consumer().subscribe(), Scope.numbers(0, 25)));
    }

    @Checks.Check
    static void dispatchRate(Scope s) throws Exception {
        s.admin.namespaces().setDispatchRate(s.namespace, SLOW);
        dispatchesSlowly(s);
    }

    @Checks.Check
    static void subscriptionDispatchRate(Scope s) throws Exception {
        s.admin.namespaces().setSubscriptionDispatchRate(s.namespace, SLOW);
        dispatchesSlowly(s);
    }

    @Checks.Check
    static void autoCreation(Scope s) throws Exception {
        s.admin.namespaces().setAutoTopicCreation(s.namespace, AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build());
        Expect.fails(PulsarClientException.TopicDoesNotExistException.class, () -> s.producer().create());
        Expect.fails(PulsarClientException.TopicDoesNotExistException.class, () -> s.consumer().subscribe());
        s.admin.namespaces().setAutoTopicCreation(s.namespace,
                AutoTopicCreationOverride.builder().allowAutoTopicCreation(true).topicType("partitioned").defaultNumPartitions(3).build());
        Expect.equal(3, s.producer().create().getNumOfPartitions());
        s.admin.namespaces().setAutoSubscriptionCreation(s.namespace, AutoSubscriptionCreationOverride.builder().allowAutoSubscriptionCreation(false).build());
        Expect.that(Expect.fails(PulsarClientException.class, () -> s.consumer().subscribe()).getMessage().contains("subscription does not exist"), "the reason is given");
        s.createSubscription();
        s.consumer().subscribe();
    }

    @Checks.Check
    static void inactiveTopics(Scope s) throws Exception {
        s.createSubscription();
        s.admin.namespaces().setRetention(s.namespace, new RetentionPolicies(0, 0));
        s.producer().topic(s.topic("idle")).create().close();
        s.admin.namespaces().setInactiveTopicPolicies(s.namespace, new InactiveTopicPolicies(InactiveTopicDeleteMode.delete_when_no_subscriptions, 1, true));
        Expect.eventually(List.of(s.topic), () -> s.admin.topics().getList(s.namespace));
    }

    @Checks.Check
    static void delayedDeliveryOff(Scope s) throws Exception {
        s.admin.namespaces().setDelayedDeliveryMessages(s.namespace, DelayedDeliveryPolicies.builder().active(false).tickTime(1000).build());
        s.producer().create().newMessage().value("at once").deliverAfter(1, TimeUnit.DAYS).send();
        Expect.receives(s.shared().subscribe(), List.of("at once"));
    }
}
