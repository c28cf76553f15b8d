import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerCryptoFailureAction;
import org.apache.pulsar.client.api.CryptoKeyReader;
import org.apache.pulsar.client.api.EncryptionKeyInfo;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.PulsarClientException;

/** What a producer can ask of a topic. */
final class Producing {
    @Checks.Check
    static void chunking(Scope s) throws Exception {
        String large = "0123456789".repeat(1_200_000);
        Consumer<String> consumer = s.shared().subscribe();
        Producer<String> producer = s.producer().enableChunking(true).create();
        MessageId id = producer.send(large);
        producer.send("small");
        for (Message<String> message : Expect.receives(consumer, List.of(large, "small"))) {
            consumer.acknowledge(message);
        }
        Expect.eventually(0L, s::backlog);
        Expect.equal(large, Expect.next(s.reader(id).startMessageIdInclusive().create()).getValue());
    }

    @Checks.Check
    static void chunksOfOneMessageReachOneSharedConsumer(Scope s) throws Exception {
        Set<String> received = ConcurrentHashMap.newKeySet();
        for (int i = 0; i < 3; i++) {
            s.shared().receiverQueueSize(2).messageListener((consumer, message) -> {
                received.add(message.getValue());
                consumer.acknowledgeAsync(message);
            }).subscribe();
        }
        List<String> values = Scope.numbers(0, 10).stream().map(digit -> digit.repeat(5000)).toList();
        Scope.send(s.producer().enableChunking(true).chunkMaxMessageSize(1000).create(), values);
        Expect.eventually(values.size(), received::size);
        Expect.equal(Set.copyOf(values), received);
    }

    @Checks.Check
    static void chunkingWithDeduplication(Scope s) throws Exception {
        s.admin.namespaces().setDeduplicationStatus(s.namespace, true);
        List<String> values = List.of("a".repeat(5000), "b".repeat(5000));
        Scope.send(s.producer().enableChunking(true).chunkMaxMessageSize(1000).create(), values);
        Expect.receives(s.consumer().subscribe(), values);
    }

    /** One RSA key pair, for both ends. */
    record Keys(KeyPair pair) implements CryptoKeyReader {
        static Keys generate() throws Exception {
            return new Keys(KeyPairGenerator.getInstance("RSA").generateKeyPair());
        }

        @Override
        public EncryptionKeyInfo getPublicKey(String name, Map<String, String> metadata) {
            return pem("PUBLIC KEY", pair.getPublic().getEncoded());
        }

        @Override
        public EncryptionKeyInfo getPrivateKey(String name, Map<String, String> metadata) {
            // The client reads PKCS #1, which follows a header of fixed size in PKCS #8.
            byte[] pkcs8 = pair.getPrivate().getEncoded();
            return pem("RSA PRIVATE KEY", Arrays.copyOfRange(pkcs8, 26, pkcs8.length));
        }

        private static EncryptionKeyInfo pem(String kind, byte[] der) {
            String text = "-----BEGIN %s-----\n%s\n-----END %1$s-----\n".formatted(kind, Base64.getMimeEncoder().encodeToString(der));
            return new EncryptionKeyInfo(text.getBytes(), Map.of());
        }
    }

    @Checks.Check
    static void encryption(Scope s) throws Exception {
        Keys keys = Keys.generate();
        s.admin.namespaces().setEncryptionRequiredStatus(s.namespace, true);
        Expect.fails(PulsarClientException.class, () -> s.producer().create());
        List<String> secrets = List.of("first secret", "second secret");
        Scope.send(s.batcher().addEncryptionKey("key").cryptoKeyReader(keys).create(), secrets);
        Expect.receives(s.consumer().cryptoKeyReader(keys).subscribe(), secrets);
        Message<String> sealed = Expect.next(s.consumer().subscriptionName("keyless").cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME).subscribe());
        Expect.equal(Set.of("key"), sealed.getEncryptionCtx().orElseThrow().getKeys().keySet());
        Expect.that(!new String(sealed.getData()).contains("secret"), "the payload is sealed");
    }

    @Checks.Check
    static void exclusiveAccess(Scope s) throws Exception {
        Producer<String> shared = s.producer().create();
        Expect.fails(PulsarClientException.ProducerFencedException.class, () -> s.producer().accessMode(ProducerAccessMode.Exclusive).create());
        shared.close();
        Producer<String> only = s.producer().accessMode(ProducerAccessMode.Exclusive).create();
        Expect.fails(PulsarClientException.ProducerFencedException.class, () -> s.producer().accessMode(ProducerAccessMode.Exclusive).create());
        Expect.fails(PulsarClientException.ProducerBusyException.class, () -> s.producer().create());
        only.send("before");
        s.admin.topics().unload(s.topic);
        only.send("after");
        Expect.receives(s.consumer().subscribe(), List.of("before", "after"));
    }

    @Checks.Check
    static void waitForExclusiveAccess(Scope s) throws Exception {
        Producer<String> first = s.producer().accessMode(ProducerAccessMode.WaitForExclusive).create();
        CompletableFuture<Producer<String>> second = s.producer().accessMode(ProducerAccessMode.WaitForExclusive).createAsync();
        Expect.fails(TimeoutException.class, () -> second.get(1, TimeUnit.SECONDS));
        first.send("first");
        first.close();
        second.get(Expect.PATIENCE, TimeUnit.SECONDS).send("second");
        Expect.receives(s.consumer().subscribe(), List.of("first", "second"));
    }

    @Checks.Check
    static void fencing(Scope s) throws Exception {
        Producer<String> old = s.producer().accessMode(ProducerAccessMode.Exclusive).create();
        old.send("old");
        Producer<String> usurper = s.producer().accessMode(ProducerAccessMode.ExclusiveWithFencing).create();
        Expect.fails(PulsarClientException.ProducerFencedException.class, () -> old.send("fenced"));
        usurper.send("new");
        Expect.equal(List.of("old", "new"), Expect.rest(s.reader(MessageId.earliest).create()));
    }

    @Checks.Check
    static void deduplication(Scope s) throws Exception {
        s.admin.namespaces().setDeduplicationStatus(s.namespace, true);
        try (Producer<String> producer = s.producer().producerName("p").create()) {
            Expect.equal(-1L, producer.getLastSequenceId());
            for (int sequence : new int[] {0, 1, 1, 5, 3}) {
                producer.newMessage().sequenceId(sequence).value(Integer.toString(sequence)).send();
            }
        }
        s.admin.topics().unload(s.topic);
        Producer<String> again = s.producer().producerName("p").create();
        Expect.equal(5L, again.getLastSequenceId());
        again.newMessage().sequenceId(5).value("repeat").send();
        again.send("6");
        Expect.equal(List.of("0", "1", "5", "6"), Expect.rest(s.reader(MessageId.earliest).create()));
    }

    @Checks.Check
    static void producerNamesAreUnique(Scope s) throws Exception {
        s.producer().producerName("p").create();
        Expect.fails(PulsarClientException.ProducerBusyException.class, () -> s.producer().producerName("p").create());
    }

    @Checks.Check
    static void termination(Scope s) throws Exception {
        Consumer<String> consumer = s.consumer().subscribe();
        Producer<String> producer = s.producer().create();
        List<MessageId> ids = Scope.send(producer, Scope.numbers(0, 3));
        Expect.equal(ids.get(2), s.admin.topics().terminateTopic(s.topic));
        Expect.fails(PulsarClientException.TopicTerminatedException.class, () -> producer.send("late"));
        List<Message<String>> messages = Expect.receives(consumer, Scope.numbers(0, 3));
        Expect.equal(false, consumer.hasReachedEndOfTopic());
        consumer.acknowledgeCumulative(messages.get(2));
        Expect.eventually(true, consumer::hasReachedEndOfTopic);
        s.admin.topics().unload(s.topic);
        Expect.fails(PulsarClientException.TopicTerminatedException.class, () -> s.producer().create());
    }
}
