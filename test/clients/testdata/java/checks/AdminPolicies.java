import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.admin.LongRunningProcessStatus.Status;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.admin.TopicPolicies;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.AutoSubscriptionCreationOverride;
import org.apache.pulsar.common.policies.data.AutoTopicCreationOverride;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.DelayedDeliveryPolicies;
import org.apache.pulsar.common.policies.data.DispatchRate;
import org.apache.pulsar.common.policies.data.InactiveTopicDeleteMode;
import org.apache.pulsar.common.policies.data.InactiveTopicPolicies;
import org.apache.pulsar.common.policies.data.OffloadPolicies;
import org.apache.pulsar.common.policies.data.PublishRate;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.SchemaAutoUpdateCompatibilityStrategy;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;
import org.apache.pulsar.common.policies.data.SubscribeRate;

/** PulsarAdmin sets, reads and removes each policy. Policing shows their effects. */
final class AdminPolicies {
    interface Setter<T> {
        void set(String target, T value) throws Exception;
    }

    interface Getter<T> {
        T get(String target) throws Exception;
    }

    interface Remover {
        void remove(String target) throws Exception;
    }

    /** Tries policies on one namespace or topic, and reports all that fail. */
    private static final class Trial implements AutoCloseable {
        private final String target;
        private final AssertionError failures = new AssertionError("some policies failed");

        Trial(String target) {
            this.target = target;
        }

        <T> void policy(T value, Setter<T> setter, Getter<T> getter, Remover remover) {
            try {
                T unset = getter.get(target);
                Expect.that(!value.equals(unset), "the value is not there yet");
                setter.set(target, value);
                Expect.equal(value, getter.get(target));
                if (remover != null) {
                    remover.remove(target);
                    Expect.equal(unset, getter.get(target));
                }
            } catch (Exception | AssertionError failure) {
                failures.addSuppressed(new AssertionError(new Throwable().getStackTrace()[1] + ": " + failure));
            }
        }

        @Override
        public void close() {
            if (failures.getSuppressed().length > 0) {
                throw failures;
            }
        }
    }

    private static final RetentionPolicies RETENTION = new RetentionPolicies(60, 100);
    private static final BacklogQuota QUOTA = BacklogQuota.builder().limitSize(1 << 20).limitTime(60).retentionPolicy(BacklogQuota.RetentionPolicy.producer_exception).build();
    private static final DispatchRate RATE = DispatchRate.builder().dispatchThrottlingRateInMsg(10).dispatchThrottlingRateInByte(1000).ratePeriodInSecond(2).build();
    private static final DelayedDeliveryPolicies DELAY = DelayedDeliveryPolicies.builder().active(true).tickTime(500).maxDeliveryDelayInMillis(60_000).build();
    private static final InactiveTopicPolicies INACTIVE = new InactiveTopicPolicies(InactiveTopicDeleteMode.delete_when_subscriptions_caught_up, 3600, true);
    private static final AutoSubscriptionCreationOverride NO_NEW_SUBSCRIPTIONS = AutoSubscriptionCreationOverride.builder().allowAutoSubscriptionCreation(false).build();

    private static OffloadPolicies offloadTo(String bucket) {
        return OffloadPolicies.builder().managedLedgerOffloadDriver("aws-s3").s3ManagedLedgerOffloadBucket(bucket).build();
    }

    private static String bucketOf(OffloadPolicies policies) {
        return policies == null ? null : policies.getS3ManagedLedgerOffloadBucket();
    }

    @Checks.Check
    static void ofNamespace(Scope s) {
        Namespaces n = s.admin.namespaces();
        try (Trial t = new Trial(s.namespace)) {
            t.policy(RETENTION, n::setRetention, n::getRetention, n::removeRetention);
            t.policy(60, n::setNamespaceMessageTTL, n::getNamespaceMessageTTL, n::removeNamespaceMessageTTL);
            t.policy(60, n::setSubscriptionExpirationTime, n::getSubscriptionExpirationTime, n::removeSubscriptionExpirationTime);
            for (BacklogQuota.BacklogQuotaType type : BacklogQuota.BacklogQuotaType.values()) {
                t.policy(QUOTA, (ns, quota) -> n.setBacklogQuota(ns, quota, type), ns -> n.getBacklogQuotaMap(ns).get(type), ns -> n.removeBacklogQuota(ns, type));
            }
            t.policy(true, n::setDeduplicationStatus, n::getDeduplicationStatus, n::removeDeduplicationStatus);
            t.policy(60, n::setDeduplicationSnapshotInterval, n::getDeduplicationSnapshotInterval, n::removeDeduplicationSnapshotInterval);
            t.policy(AutoTopicCreationOverride.builder().allowAutoTopicCreation(true).topicType("partitioned").defaultNumPartitions(2).build(),
                    n::setAutoTopicCreation, n::getAutoTopicCreation, n::removeAutoTopicCreation);
            t.policy(NO_NEW_SUBSCRIPTIONS, n::setAutoSubscriptionCreation, n::getAutoSubscriptionCreation, n::removeAutoSubscriptionCreation);
            t.policy(Set.of(SubscriptionType.Shared), n::setSubscriptionTypesEnabled, n::getSubscriptionTypesEnabled, n::removeSubscriptionTypesEnabled);
            t.policy(new PublishRate(10, 1000), n::setPublishRate, n::getPublishRate, n::removePublishRate);
            t.policy(RATE, n::setDispatchRate, n::getDispatchRate, n::removeDispatchRate);
            t.policy(RATE, n::setSubscriptionDispatchRate, n::getSubscriptionDispatchRate, n::removeSubscriptionDispatchRate);
            t.policy(RATE, n::setReplicatorDispatchRate, n::getReplicatorDispatchRate, n::removeReplicatorDispatchRate);
            t.policy(new SubscribeRate(10, 30), n::setSubscribeRate, n::getSubscribeRate, n::removeSubscribeRate);
            t.policy(DELAY, n::setDelayedDeliveryMessages, n::getDelayedDelivery, n::removeDelayedDeliveryMessages);
            t.policy(INACTIVE, n::setInactiveTopicPolicies, n::getInactiveTopicPolicies, n::removeInactiveTopicPolicies);
            t.policy(5, n::setMaxProducersPerTopic, n::getMaxProducersPerTopic, n::removeMaxProducersPerTopic);
            t.policy(5, n::setMaxConsumersPerTopic, n::getMaxConsumersPerTopic, n::removeMaxConsumersPerTopic);
            t.policy(5, n::setMaxConsumersPerSubscription, n::getMaxConsumersPerSubscription, n::removeMaxConsumersPerSubscription);
            t.policy(5, n::setMaxSubscriptionsPerTopic, n::getMaxSubscriptionsPerTopic, n::removeMaxSubscriptionsPerTopic);
            t.policy(5, n::setMaxUnackedMessagesPerConsumer, n::getMaxUnackedMessagesPerConsumer, n::removeMaxUnackedMessagesPerConsumer);
            t.policy(5, n::setMaxUnackedMessagesPerSubscription, n::getMaxUnackedMessagesPerSubscription, n::removeMaxUnackedMessagesPerSubscription);
            t.policy(5, n::setMaxTopicsPerNamespace, n::getMaxTopicsPerNamespace, n::removeMaxTopicsPerNamespace);
            t.policy(1L << 30, n::setCompactionThreshold, n::getCompactionThreshold, n::removeCompactionThreshold);
            t.policy(true, n::setEncryptionRequiredStatus, n::getEncryptionRequiredStatus, null);
            t.policy(true, n::setSchemaValidationEnforced, n::getSchemaValidationEnforced, null);
            t.policy(false, n::setIsAllowAutoUpdateSchema, n::getIsAllowAutoUpdateSchema, null);
            t.policy(SchemaCompatibilityStrategy.BACKWARD, n::setSchemaCompatibilityStrategy, n::getSchemaCompatibilityStrategy, null);
            t.policy(SchemaAutoUpdateCompatibilityStrategy.Forward, n::setSchemaAutoUpdateCompatibilityStrategy, n::getSchemaAutoUpdateCompatibilityStrategy, null);
            t.policy(1000L, n::setOffloadThreshold, n::getOffloadThreshold, null);
            t.policy(1000L, n::setOffloadThresholdInSeconds, n::getOffloadThresholdInSeconds, null);
            t.policy(1000L, (ns, lag) -> n.setOffloadDeleteLag(ns, lag, TimeUnit.MILLISECONDS), n::getOffloadDeleteLagMs, n::clearOffloadDeleteLag);
            t.policy("bucket", (ns, bucket) -> n.setOffloadPolicies(ns, offloadTo(bucket)), ns -> bucketOf(n.getOffloadPolicies(ns)), n::removeOffloadPolicies);
        }
    }

    @Checks.Check
    static void ofTopic(Scope s) throws Exception {
        s.admin.topics().createNonPartitionedTopic(s.topic);
        TopicPolicies p = s.admin.topicPolicies();
        try (Trial t = new Trial(s.topic)) {
            t.policy(RETENTION, p::setRetention, p::getRetention, p::removeRetention);
            t.policy(60, p::setSubscriptionExpirationTime, p::getSubscriptionExpirationTime, p::removeSubscriptionExpirationTime);
            t.policy("bucket", (topic, bucket) -> p.setOffloadPolicies(topic, offloadTo(bucket)), topic -> bucketOf(p.getOffloadPolicies(topic)), p::removeOffloadPolicies);
            t.policy(60, p::setMessageTTL, p::getMessageTTL, p::removeMessageTTL);
            for (BacklogQuota.BacklogQuotaType type : BacklogQuota.BacklogQuotaType.values()) {
                t.policy(QUOTA, (topic, quota) -> p.setBacklogQuota(topic, quota, type), topic -> p.getBacklogQuotaMap(topic).get(type), topic -> p.removeBacklogQuota(topic, type));
            }
            t.policy(true, p::setDeduplicationStatus, p::getDeduplicationStatus, p::removeDeduplicationStatus);
            t.policy(60, p::setDeduplicationSnapshotInterval, p::getDeduplicationSnapshotInterval, p::removeDeduplicationSnapshotInterval);
            t.policy(NO_NEW_SUBSCRIPTIONS, p::setAutoSubscriptionCreation, topic -> p.getAutoSubscriptionCreation(topic, false), p::removeAutoSubscriptionCreation);
            t.policy(Set.of(SubscriptionType.Shared), p::setSubscriptionTypesEnabled, p::getSubscriptionTypesEnabled, p::removeSubscriptionTypesEnabled);
            t.policy(new PublishRate(10, 1000), p::setPublishRate, p::getPublishRate, p::removePublishRate);
            t.policy(RATE, p::setDispatchRate, p::getDispatchRate, p::removeDispatchRate);
            t.policy(RATE, p::setSubscriptionDispatchRate, p::getSubscriptionDispatchRate, p::removeSubscriptionDispatchRate);
            t.policy(RATE, p::setReplicatorDispatchRate, p::getReplicatorDispatchRate, p::removeReplicatorDispatchRate);
            t.policy(new SubscribeRate(10, 30), p::setSubscribeRate, p::getSubscribeRate, p::removeSubscribeRate);
            t.policy(DELAY, p::setDelayedDeliveryPolicy, p::getDelayedDeliveryPolicy, p::removeDelayedDeliveryPolicy);
            t.policy(INACTIVE, p::setInactiveTopicPolicies, p::getInactiveTopicPolicies, p::removeInactiveTopicPolicies);
            t.policy(5, p::setMaxProducers, p::getMaxProducers, p::removeMaxProducers);
            t.policy(5, p::setMaxConsumers, p::getMaxConsumers, p::removeMaxConsumers);
            t.policy(5, p::setMaxConsumersPerSubscription, p::getMaxConsumersPerSubscription, p::removeMaxConsumersPerSubscription);
            t.policy(5, p::setMaxSubscriptionsPerTopic, p::getMaxSubscriptionsPerTopic, p::removeMaxSubscriptionsPerTopic);
            t.policy(5, p::setMaxUnackedMessagesOnConsumer, p::getMaxUnackedMessagesOnConsumer, p::removeMaxUnackedMessagesOnConsumer);
            t.policy(5, p::setMaxUnackedMessagesOnSubscription, p::getMaxUnackedMessagesOnSubscription, p::removeMaxUnackedMessagesOnSubscription);
            t.policy(1000, p::setMaxMessageSize, p::getMaxMessageSize, p::removeMaxMessageSize);
            t.policy(1L << 30, p::setCompactionThreshold, p::getCompactionThreshold, p::removeCompactionThreshold);
            t.policy(SchemaCompatibilityStrategy.BACKWARD, p::setSchemaCompatibilityStrategy, topic -> p.getSchemaCompatibilityStrategy(topic, false), p::removeSchemaCompatibilityStrategy);
            t.policy(true, s.admin.topics()::setSchemaValidationEnforced, topic -> s.admin.topics().getSchemaValidationEnforced(topic, false), null);
            t.policy(Set.of(AdminCluster.CLUSTER), (topic, clusters) -> s.admin.topics().setReplicationClusters(topic, List.copyOf(clusters)),
                    topic -> p.getReplicationClusters(topic, false), p::removeReplicationClusters);
        }
    }

    /** These nodes have no S3 server. The tests of tiering move messages to one. */
    @Checks.Check
    static void offload(Scope s) throws Exception {
        List<MessageId> ids = s.publish(3);
        Expect.equal(Status.NOT_RUN, s.admin.topics().offloadStatus(s.topic).getStatus());
        Expect.fails(PulsarAdminException.PreconditionFailedException.class, () -> s.admin.topics().triggerOffload(s.topic, ids.get(1)));
        Expect.fails(PulsarAdminException.PreconditionFailedException.class, () -> s.admin.topicPolicies().setOffloadPolicies(s.topic,
                OffloadPolicies.builder().managedLedgerOffloadDriver("aws-s3").s3ManagedLedgerOffloadCredentialSecret("secret").build()));
        s.admin.topicPolicies().setOffloadPolicies(s.topic, offloadTo("bucket"));

        s.admin.topics().triggerOffload(s.topic, ids.get(0));
        Expect.eventually(Status.SUCCESS, () -> s.admin.topics().offloadStatus(s.topic).getStatus());
        Expect.equal(0, ids.get(0).compareTo(s.admin.topics().offloadStatus(s.topic).getFirstUnoffloadedMessage()));

        s.admin.topics().triggerOffload(s.topic, ids.get(2));
        Expect.eventually(Status.ERROR, () -> s.admin.topics().offloadStatus(s.topic).getStatus());
        Expect.that(s.admin.topics().offloadStatus(s.topic).getLastError().contains("--s3-endpoint"), "the error names what is missing");
        Expect.equal(0L, s.admin.topics().getStats(s.topic).getOffloadedStorageSize());
        Expect.equal(false, s.admin.topics().getInternalStats(s.topic).ledgers.get(0).offloaded);
        s.admin.topics().delete(s.topic);
    }

    @Checks.Check
    static void topicBeatsNamespace(Scope s) throws Exception {
        s.admin.topics().createNonPartitionedTopic(s.topic);
        s.admin.namespaces().setNamespaceMessageTTL(s.namespace, 100);
        Expect.equal(null, s.admin.topicPolicies().getMessageTTL(s.topic, false));
        Expect.equal(100, s.admin.topicPolicies().getMessageTTL(s.topic, true));
        s.admin.topicPolicies().setMessageTTL(s.topic, 200);
        Expect.equal(200, s.admin.topicPolicies().getMessageTTL(s.topic, true));
        s.admin.topicPolicies().deleteTopicPolicies(s.topic);
        Expect.equal(100, s.admin.topicPolicies().getMessageTTL(s.topic, true));
    }
}
