import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Authentication;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientSharedResources;
import org.apache.pulsar.client.api.ReaderBuilder;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;
import org.apache.pulsar.common.policies.data.SubscriptionStats;

/** What one check has to itself: a namespace, a topic in it, and a superuser's client. */
final class Scope implements AutoCloseable {
    static final String SERVICE_URL = System.getenv("CHECK_SERVICE_URL");
    static final String ADMIN_URL = System.getenv("CHECK_ADMIN_URL");
    static final String KEYS = System.getenv("CHECK_KEYS");
    static final String SUBSCRIPTION = "sub";

    private static final PulsarAdmin ADMIN = newAdmin();
    private static final PulsarClientSharedResources THREADS =
            PulsarClientSharedResources.builder().build();

    final PulsarAdmin admin = ADMIN;
    final String namespace;
    final String topic;
    final PulsarClient client;
    private final Deque<AutoCloseable> opened = new ArrayDeque<>();

    Scope(String name) throws Exception {
        namespace = "public/" + name;
        admin.namespaces().createNamespace(namespace);
        topic = topic("topic");
        client = open(clients().authentication(superuser()));
    }

    static Authentication superuser() {
        String token = System.getenv("CHECK_TOKEN");
        return token == null ? new AuthenticationDisabled() : AuthenticationFactory.token(token);
    }

    private static PulsarAdmin newAdmin() {
        try {
            return PulsarAdmin.builder().serviceHttpUrl(ADMIN_URL).authentication(superuser()).build();
        } catch (PulsarClientException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Starts a client without credentials. */
    static ClientBuilder clients() {
        return PulsarClient.builder().serviceUrl(SERVICE_URL).sharedResources(THREADS);
    }

    PulsarClient open(ClientBuilder builder) throws Exception {
        return keep(builder.build());
    }

    /** Closes something when the check ends. */
    <T extends AutoCloseable> T keep(T resource) {
        opened.push(resource);
        return resource;
    }

    String topic(String name) {
        return "persistent://" + namespace + "/" + name;
    }

    ProducerBuilder<String> producer() {
        return client.newProducer(Schema.STRING).topic(topic).enableBatching(false);
    }

    /** Sends nothing until it is flushed, and then one batch. */
    ProducerBuilder<String> batcher() {
        return producer().enableBatching(true).batchingMaxPublishDelay(1, TimeUnit.HOURS);
    }

    ConsumerBuilder<String> consumer() {
        return consumer(client, Schema.STRING).topic(topic);
    }

    ConsumerBuilder<String> shared() {
        return consumer().subscriptionType(SubscriptionType.Shared);
    }

    /** Starts at the earliest message, and waits for the receipt of each ack. */
    static <T> ConsumerBuilder<T> consumer(PulsarClient client, Schema<T> schema) {
        return client.newConsumer(schema)
                .subscriptionName(SUBSCRIPTION)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .acknowledgmentGroupTime(0, TimeUnit.SECONDS)
                .isAckReceiptEnabled(true);
    }

    ReaderBuilder<String> reader(MessageId start) {
        return client.newReader(Schema.STRING).topic(topic).startMessageId(start);
    }

    /** Publishes "0" up to count, unbatched. */
    List<MessageId> publish(int count) throws Exception {
        try (Producer<String> producer = producer().create()) {
            return send(producer, numbers(0, count));
        }
    }

    static <T> List<MessageId> send(Producer<T> producer, List<T> values) throws Exception {
        List<CompletableFuture<MessageId>> receipts = values.stream().map(producer::sendAsync).toList();
        producer.flush();
        List<MessageId> ids = new ArrayList<>();
        for (CompletableFuture<MessageId> receipt : receipts) {
            ids.add(receipt.get(Expect.PATIENCE, TimeUnit.SECONDS));
        }
        return ids;
    }

    static List<String> numbers(int from, int to) {
        return IntStream.range(from, to).mapToObj(Integer::toString).toList();
    }

    void createSubscription() throws Exception {
        admin.topics().createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
    }

    SubscriptionStats subscriptionStats() throws Exception {
        return admin.topics().getStats(topic).getSubscriptions().get(SUBSCRIPTION);
    }

    long backlog() throws Exception {
        return subscriptionStats().getMsgBacklog();
    }

    @Override
    public void close() throws Exception {
        for (AutoCloseable resource : opened) {
            resource.close();
        }
    }
}
