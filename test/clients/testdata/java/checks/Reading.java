import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.TableView;

/** Seeks, readers and compacted topics. */
final class Reading {
    @Checks.Check
    static void seekById(Scope s) throws Exception {
        List<MessageId> ids = s.publish(6);
        Consumer<String> consumer = s.consumer().startMessageIdInclusive().subscribe();
        consumer.acknowledgeCumulative(Expect.take(consumer, 6).get(5));
        consumer.seek(ids.get(3));
        Expect.receives(consumer, Scope.numbers(3, 6));
        consumer.seek(MessageId.earliest);
        Expect.receives(consumer, Scope.numbers(0, 6));
        consumer.seek(MessageId.latest);
        Expect.equal(0L, s.backlog());
    }

    @Checks.Check
    static void seekIntoBatch(Scope s) throws Exception {
        List<MessageId> ids = Scope.send(s.batcher().create(), Scope.numbers(0, 6));
        Consumer<String> consumer = s.consumer().startMessageIdInclusive().subscribe();
        consumer.seek(ids.get(4));
        Expect.receives(consumer, Scope.numbers(4, 6));
    }

    @Checks.Check
    static void seekByTime(Scope s) throws Exception {
        s.admin.topics().createPartitionedTopic(s.topic, 2);
        Producer<String> producer = s.producer().create();
        Scope.send(producer, Scope.numbers(0, 4));
        Thread.sleep(5);
        long between = System.currentTimeMillis();
        Scope.send(producer, Scope.numbers(4, 8));
        Consumer<String> consumer = s.consumer().subscribe();
        Expect.take(consumer, 8);
        consumer.seek(between);
        Expect.equal(Set.copyOf(Scope.numbers(4, 8)), Set.copyOf(Expect.valuesOf(Expect.take(consumer, 4))));
        Expect.silence(consumer);
    }

    @Checks.Check
    static void readersFromAnyPosition(Scope s) throws Exception {
        Expect.equal(List.of(), Expect.rest(s.reader(MessageId.earliest).create()));
        List<MessageId> ids = new ArrayList<>(s.publish(3));
        ids.addAll(Scope.send(s.batcher().create(), Scope.numbers(3, 6)));
        Expect.equal(Scope.numbers(0, 6), Expect.rest(s.reader(MessageId.earliest).create()));
        for (int i = 0; i < ids.size(); i++) {
            Expect.equal(Scope.numbers(i + 1, 6), Expect.rest(s.reader(ids.get(i)).create()));
            Expect.equal(Scope.numbers(i, 6), Expect.rest(s.reader(ids.get(i)).startMessageIdInclusive().create()));
        }
        Reader<String> latest = s.reader(MessageId.latest).create();
        Expect.equal(List.of(), Expect.rest(latest));
        s.producer().create().send("new");
        Expect.equal("new", Expect.next(latest).getValue());
        Expect.equal(List.of("new"), Expect.rest(s.reader(MessageId.latest).startMessageIdInclusive().create()));
    }

    @Checks.Check
    static void readerByTime(Scope s) throws Exception {
        s.publish(3);
        Reader<String> reader = s.client.newReader(Schema.STRING).topic(s.topic).startMessageFromRollbackDuration(1, TimeUnit.HOURS).create();
        Expect.equal("0", Expect.next(reader).getValue());
        reader.seek(System.currentTimeMillis() + 1000);
        Expect.equal(List.of(), Expect.rest(reader));
        reader.seek(1);
        Expect.equal(Scope.numbers(0, 3), Expect.rest(reader));
    }

    @Checks.Check
    static void lastMessageId(Scope s) throws Exception {
        Consumer<String> consumer = s.consumer().subscribe();
        Expect.equal(-1L, ((MessageIdAdv) consumer.getLastMessageIds().get(0)).getEntryId());
        MessageId single = s.publish(2).get(1);
        Expect.equal(0, single.compareTo(consumer.getLastMessageIds().get(0)));
        MessageId batched = Scope.send(s.batcher().create(), Scope.numbers(0, 3)).get(2);
        Expect.equal(0, batched.compareTo(consumer.getLastMessageIds().get(0)));
    }

    /** Sends each "key=value" under its key. "key=" deletes the key. */
    private static void put(Producer<String> producer, String... pairs) throws Exception {
        for (String pair : pairs) {
            producer.newMessage().key(pair.split("=")[0]).value(pair.endsWith("=") ? null : pair).sendAsync();
        }
        producer.flush();
    }

    static void compact(Scope s) throws Exception {
        s.admin.topics().triggerCompaction(s.topic);
        Expect.eventually(LongRunningProcessStatus.Status.SUCCESS, () -> s.admin.topics().compactionStatus(s.topic).status);
    }

    private static List<String> compacted(Scope s) throws Exception {
        try (Reader<String> reader = s.reader(MessageId.earliest).readCompacted(true).create()) {
            return Expect.rest(reader);
        }
    }

    @Checks.Check
    static void compaction(Scope s) throws Exception {
        Producer<String> producer = s.producer().create();
        put(producer, "a=1", "b=1", "c=1");
        put(s.batcher().compressionType(CompressionType.LZ4).create(), "a=2", "d=1", "a=3", "b=");
        compact(s);
        Expect.equal(List.of("c=1", "d=1", "a=3"), compacted(s));
        put(producer, "c=2");
        s.admin.topics().unload(s.topic);
        Expect.receives(s.consumer().readCompacted(true).subscribe(), List.of("c=1", "d=1", "a=3", "c=2"));
        Expect.equal(8, Expect.rest(s.reader(MessageId.earliest).create()).size());
    }

    @Checks.Check
    static void compactionOfEverything(Scope s) throws Exception {
        put(s.producer().create(), "a=1", "a=");
        compact(s);
        Expect.equal(List.of(), compacted(s));
    }

    @Checks.Check
    static void compactionThreshold(Scope s) throws Exception {
        put(s.producer().create(), "a=1", "a=2");
        s.admin.topicPolicies().setCompactionThreshold(s.topic, 1);
        Expect.eventually(List.of("a=2"), () -> compacted(s));
    }

    @Checks.Check
    static void tableView(Scope s) throws Exception {
        Producer<String> producer = s.producer().create();
        put(producer, "a=1", "b=1", "a=2", "c=1", "c=");
        compact(s);
        TableView<String> view = s.client.newTableViewBuilder(Schema.STRING).topic(s.topic).createAsync().get(Expect.PATIENCE, TimeUnit.SECONDS);
        Expect.equal(Set.of("a=2", "b=1"), Set.copyOf(view.values()));
        put(producer, "b=", "d=1");
        view.refreshAsync().get(Expect.PATIENCE, TimeUnit.SECONDS);
        Expect.equal(Set.of("a=2", "d=1"), Set.copyOf(view.values()));
    }
}
