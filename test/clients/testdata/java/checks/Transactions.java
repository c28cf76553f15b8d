import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.api.transaction.TransactionCoordinatorClientException;
import org.apache.pulsar.client.api.transaction.TxnID;
import org.apache.pulsar.common.policies.data.TransactionMetadata;

/** Transactions, through clients and through PulsarAdmin. */
final class Transactions {
    private static PulsarClient client(Scope s) throws Exception {
        return s.open(Scope.clients().authentication(Scope.superuser()).enableTransaction(true));
    }

    private static Transaction begin(PulsarClient client, int seconds) throws Exception {
        return await(client.newTransaction().withTransactionTimeout(seconds, TimeUnit.SECONDS).build());
    }

    private static Transaction begin(PulsarClient client) throws Exception {
        return begin(client, 600);
    }

    private static <T> T await(CompletableFuture<T> future) throws Exception {
        return future.get(Expect.PATIENCE, TimeUnit.SECONDS);
    }

    private static Producer<String> producer(PulsarClient client, String topic) throws Exception {
        return client.newProducer(Schema.STRING).topic(topic).sendTimeout(0, TimeUnit.SECONDS).create();
    }

    private static Consumer<String> consumer(PulsarClient client, String topic, SubscriptionType type) throws Exception {
        return Scope.consumer(client, Schema.STRING).topic(topic).subscriptionType(type).enableBatchIndexAcknowledgment(true).subscribe();
    }

    @Checks.Check
    static void commitAcrossTopics(Scope s) throws Exception {
        PulsarClient client = client(s);
        s.admin.topics().createPartitionedTopic(s.topic("parts"), 2);
        Consumer<String> consumer = Scope.consumer(client, Schema.STRING).topic(s.topic, s.topic("parts")).subscribe();
        Transaction txn = begin(client);
        producer(client, s.topic).newMessage(txn).value("0").send();
        Producer<String> parts = producer(client, s.topic("parts"));
        for (String value : Scope.numbers(1, 9)) {
            parts.newMessage(txn).key(value).value(value).sendAsync();
        }
        parts.flush();
        Expect.silence(consumer);
        await(txn.commit());
        Expect.equal(Set.copyOf(Scope.numbers(0, 9)), Set.copyOf(Expect.valuesOf(Expect.take(consumer, 9))));
    }

    @Checks.Check
    static void abortIsNeverSeen(Scope s) throws Exception {
        PulsarClient client = client(s);
        Producer<String> producer = producer(client, s.topic);
        Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Exclusive);
        Transaction txn = begin(client);
        producer.newMessage(txn).value("aborted").send();
        producer.send("plain");
        producer.newMessage(txn).value("aborted too").send();
        Expect.silence(consumer);
        await(txn.abort());
        consumer.acknowledge(Expect.receives(consumer, List.of("plain")).get(0));
        Expect.eventually(0L, s::backlog);
        s.admin.topics().unload(s.topic);
        Expect.equal(List.of("plain"), Expect.rest(s.reader(MessageId.earliest).create()));
    }

    @Checks.Check
    static void consumeTransformProduce(Scope s) throws Exception {
        PulsarClient client = client(s);
        Scope.send(s.batcher().create(), Scope.numbers(0, 3));
        Consumer<String> input = consumer(client, s.topic, SubscriptionType.Shared);
        Producer<String> output = producer(client, s.topic("output"));
        for (boolean commit : new boolean[] {false, true}) {
            Transaction txn = begin(client);
            List<Message<String>> messages = Expect.receives(input, Scope.numbers(0, 3));
            await(input.acknowledgeAsync(messages.stream().map(Message::getMessageId).toList(), txn));
            output.newMessage(txn).value("committed: " + commit).send();
            await(commit ? txn.commit() : txn.abort());
        }
        Expect.eventually(0L, s::backlog);
        Expect.receives(consumer(client, s.topic("output"), SubscriptionType.Exclusive), List.of("committed: true"));
    }

    @Checks.Check
    static void partsOfOneBatch(Scope s) throws Exception {
        PulsarClient client = client(s);
        Scope.send(s.batcher().create(), Scope.numbers(0, 3));
        try (Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Shared)) {
            List<Message<String>> messages = Expect.take(consumer, 3);
            Transaction first = begin(client);
            Transaction second = begin(client);
            await(consumer.acknowledgeAsync(messages.get(0).getMessageId(), first));
            await(consumer.acknowledgeAsync(messages.get(2).getMessageId(), second));
            await(first.commit());
            await(second.commit());
        }
        Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Shared);
        Expect.receives(consumer, List.of("1"));
        Expect.silence(consumer);
    }

    @Checks.Check
    static void cumulativeAck(Scope s) throws Exception {
        PulsarClient client = client(s);
        s.publish(4);
        Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Failover);
        Transaction txn = begin(client);
        await(consumer.acknowledgeCumulativeAsync(Expect.take(consumer, 4).get(2).getMessageId(), txn));
        Expect.equal(4L, s.backlog());
        await(txn.commit());
        Expect.eventually(1L, s::backlog);
    }

    @Checks.Check
    static void conflictingAcks(Scope s) throws Exception {
        PulsarClient client = client(s);
        s.publish(1);
        Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Shared);
        MessageId id = Expect.next(consumer).getMessageId();
        await(consumer.acknowledgeAsync(id, begin(client)));
        Expect.fails(PulsarClientException.TransactionConflictException.class, () -> await(consumer.acknowledgeAsync(id, begin(client))));
    }

    @Checks.Check
    static void timeout(Scope s) throws Exception {
        PulsarClient client = client(s);
        Producer<String> producer = producer(client, s.topic);
        Transaction txn = begin(client, 8);
        producer.newMessage(txn).value("abandoned").send();
        producer.send("plain");
        Expect.receives(s.consumer().subscribe(), List.of("plain"));
        Expect.fails(TransactionCoordinatorClientException.class, () -> await(txn.commit()));
    }

    @Checks.Check
    static void survivesUnload(Scope s) throws Exception {
        PulsarClient client = client(s);
        s.publish(1);
        Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Shared);
        Transaction txn = begin(client);
        await(consumer.acknowledgeAsync(Expect.next(consumer).getMessageId(), txn));
        producer(client, s.topic).newMessage(txn).value("pending").send();
        s.admin.topics().unload(s.topic);
        Expect.silence(consumer);
        await(txn.commit());
        Expect.receives(consumer, List.of("pending"));
        Expect.eventually(1L, s::backlog);
    }

    @Checks.Check
    static void administration(Scope s) throws Exception {
        org.apache.pulsar.client.admin.Transactions admin = s.admin.transactions();
        PulsarClient client = client(s);
        s.publish(1);
        Consumer<String> consumer = consumer(client, s.topic, SubscriptionType.Shared);
        Transaction txn = begin(client);
        TxnID id = txn.getTxnID();
        await(consumer.acknowledgeAsync(Expect.next(consumer).getMessageId(), txn));
        MessageIdAdv sent = (MessageIdAdv) producer(client, s.topic).newMessage(txn).value("pending").send();

        TransactionMetadata metadata = admin.getTransactionMetadata(id);
        Expect.equal(List.of(id.toString(), "OPEN", 600_000L), List.of(metadata.txnId, metadata.status, metadata.timeoutAt));
        Expect.equal(Set.of(s.topic), metadata.producedPartitions.keySet());
        Expect.equal(Set.of(Scope.SUBSCRIPTION), metadata.ackedPartitions.get(s.topic).keySet());
        Expect.that(admin.getSlowTransactions(0, TimeUnit.MILLISECONDS).containsKey(id.toString()), "it is among the slow ones");
        Expect.equal(admin.listTransactionCoordinators().size(), admin.getCoordinatorStats().size());
        Expect.equal("Ready", admin.getCoordinatorStatsById((int) id.getMostSigBits()).state);
        Expect.that(admin.getCoordinatorInternalStats((int) id.getMostSigBits(), false).transactionLogStats != null, "the coordinator describes its log");
        Expect.equal(1L, admin.getTransactionBufferStats(s.topic).ongoingTxnSize);
        Expect.equal(sent.getLedgerId() + ":" + sent.getEntryId(), admin.getTransactionInBufferStats(id, s.topic).startPosition);
        Expect.equal(1L, admin.getPendingAckStats(s.topic, Scope.SUBSCRIPTION).ongoingTxnSize);
        Expect.equal(null, admin.getTransactionInPendingAckStats(id, s.topic, Scope.SUBSCRIPTION).cumulativeAckPosition);

        int coordinators = admin.listTransactionCoordinators().size();
        admin.scaleTransactionCoordinators(coordinators + 1);
        Expect.equal(coordinators + 1, admin.listTransactionCoordinators().size());

        admin.abortTransaction(id);
        Expect.receives(consumer, List.of("0"));
        Expect.fails(TransactionCoordinatorClientException.class, () -> await(txn.commit()));
    }
}
