import com.google.protobuf.Int32Value;
import com.google.protobuf.SourceContext;
import java.nio.ByteBuffer;
import java.sql.Time;
import java.sql.Timestamp;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** The schema registry, through clients and through PulsarAdmin. */
final class Schemas {
    /** A class for the client to derive schemas from. */
    public static final class Order {
        public String item;
        public int count;

        static Order of(String item, int count) {
            Order order = new Order();
            order.item = item;
            order.count = count;
            return order;
        }
    }

    private static final String ID = "{\"name\":\"id\",\"type\":\"int\"}";
    private static final String NOTE = "{\"name\":\"note\",\"type\":\"string\"}";
    private static final String OPTIONAL_NOTE = "{\"name\":\"note\",\"type\":\"string\",\"default\":\"none\"}";

    private static SchemaInfo record(SchemaType type, String... fields) {
        String definition = "{\"type\":\"record\",\"name\":\"Event\",\"fields\":[" + String.join(",", fields) + "]}";
        return SchemaInfo.builder().name("").type(type).schema(definition.getBytes()).properties(Map.of()).build();
    }

    private static SchemaInfo avro(String... fields) {
        return record(SchemaType.AVRO, fields);
    }

    private static <T> T roundTrip(Scope s, String name, Schema<T> schema, T value) throws Exception {
        String topic = s.topic(name);
        s.client.newProducer(schema).topic(topic).create().send(value);
        Expect.equal(schema.getSchemaInfo().getType(), s.admin.schemas().getSchemaInfo(topic).getType());
        return Expect.next(Scope.consumer(s.client, schema).topic(topic).subscribe()).getValue();
    }

    private static GenericRecord readBlind(Scope s, String name) throws Exception {
        return Expect.next(s.client.newReader(Schema.AUTO_CONSUME()).topic(s.topic(name)).startMessageId(MessageId.earliest).create()).getValue();
    }

    private static <T> void primitive(Scope s, Schema<T> schema, T value) throws Exception {
        String name = schema.getSchemaInfo().getType().name();
        Expect.equal(value, roundTrip(s, name, schema, value));
        Expect.equal(value, readBlind(s, name).getNativeObject());
    }

    @Checks.Check
    static void primitives(Scope s) throws Exception {
        primitive(s, Schema.STRING, "東京");
        primitive(s, Schema.BOOL, true);
        primitive(s, Schema.INT8, (byte) -8);
        primitive(s, Schema.INT16, (short) 16);
        primitive(s, Schema.INT32, 32);
        primitive(s, Schema.INT64, Long.MIN_VALUE);
        primitive(s, Schema.FLOAT, 0.5f);
        primitive(s, Schema.DOUBLE, 0.25);
        primitive(s, Schema.DATE, new Date(1000));
        primitive(s, Schema.TIME, new Time(1000));
        primitive(s, Schema.TIMESTAMP, new Timestamp(1000));
        primitive(s, Schema.INSTANT, Instant.ofEpochSecond(1, 2));
        primitive(s, Schema.LOCAL_DATE, LocalDate.of(2020, 2, 29));
        primitive(s, Schema.LOCAL_TIME, LocalTime.NOON);
        primitive(s, Schema.LOCAL_DATE_TIME, LocalDateTime.of(2020, 2, 29, 12, 0));
        Expect.fails(PulsarClientException.IncompatibleSchemaException.class, () -> s.client.newProducer(Schema.INT64).topic(s.topic("INT32")).create());
        Expect.fails(PulsarClientException.IncompatibleSchemaException.class, () -> Scope.consumer(s.client, Schema.STRING).subscriptionName("other").topic(s.topic("INT32")).subscribe());
    }

    @Checks.Check
    static void avroAndJson(Scope s) throws Exception {
        for (Schema<Order> schema : List.of(Schema.AVRO(Order.class), Schema.JSON(Order.class))) {
            String name = schema.getSchemaInfo().getType().name();
            Expect.equal("tea", roundTrip(s, name, schema, Order.of("tea", 2)).item);
            Expect.equal(2, readBlind(s, name).getField("count"));
        }
        Expect.fails(PulsarClientException.IncompatibleSchemaException.class, () -> s.client.newProducer(Schema.JSON(Order.class)).topic(s.topic("AVRO")).create());
    }

    @Checks.Check
    static void protobuf(Scope s) throws Exception {
        SourceContext value = SourceContext.newBuilder().setFileName("a.proto").build();
        Expect.equal(value, roundTrip(s, "plain", Schema.PROTOBUF(SourceContext.class), value));
        Expect.equal(value, roundTrip(s, "native", Schema.PROTOBUF_NATIVE(SourceContext.class), value));
        Expect.equal("a.proto", readBlind(s, "native").getField("file_name"));
        Expect.fails(PulsarClientException.IncompatibleSchemaException.class, () -> s.client.newProducer(Schema.PROTOBUF_NATIVE(Int32Value.class)).topic(s.topic("native")).create());
    }

    @Checks.Check
    static void keyValue(Scope s) throws Exception {
        for (KeyValueEncodingType encoding : KeyValueEncodingType.values()) {
            Schema<KeyValue<String, Order>> schema = Schema.KeyValue(Schema.STRING, Schema.AVRO(Order.class), encoding);
            KeyValue<String, Order> got = roundTrip(s, encoding.name(), schema, new KeyValue<>("k", Order.of("tea", 2)));
            Expect.equal(List.of("k", "tea"), List.of(got.getKey(), got.getValue().item));
            Expect.equal("k", ((KeyValue<?, ?>) readBlind(s, encoding.name()).getNativeObject()).getKey());

            s.admin.schemas().createSchema(s.topic("copy-" + encoding), s.admin.schemas().getSchemaInfo(s.topic(encoding.name())));
            Expect.equal("k", roundTrip(s, "copy-" + encoding, schema, got).getKey());
            Expect.fails(PulsarClientException.IncompatibleSchemaException.class,
                    () -> s.client.newProducer(Schema.KeyValue(Schema.INT32, Schema.AVRO(Order.class), encoding)).topic(s.topic(encoding.name())).create());
        }
    }

    @Checks.Check
    static void versionsOnOneProducer(Scope s) throws Exception {
        GenericSchema<GenericRecord> first = Schema.generic(avro(ID));
        GenericSchema<GenericRecord> second = Schema.generic(avro(ID, OPTIONAL_NOTE));
        Producer<GenericRecord> producer = s.client.newProducer(first).topic(s.topic).create();
        producer.send(first.newRecordBuilder().set("id", 1).build());
        producer.newMessage(second).value(second.newRecordBuilder().set("id", 2).set("note", "hello").build()).send();
        Expect.fails(PulsarClientException.IncompatibleSchemaException.class, () -> producer.newMessage(Schema.STRING).value("text").send());

        List<Message<GenericRecord>> messages = Expect.take(Scope.consumer(s.client, Schema.AUTO_CONSUME()).topic(s.topic).subscribe(), 2);
        Expect.equal(List.of(0L, 1L), messages.stream().map(message -> ByteBuffer.wrap(message.getSchemaVersion()).getLong()).toList());
        Expect.equal(1, messages.get(0).getValue().getFields().size());
        Expect.equal("hello", messages.get(1).getValue().getField("note"));
    }

    @Checks.Check
    static void compatibilityRules(Scope s) throws Exception {
        // Whether each strategy allows: a new field with a default, one without, and the loss of one without.
        Map<SchemaCompatibilityStrategy, List<Boolean>> rules = Map.of(
                SchemaCompatibilityStrategy.ALWAYS_COMPATIBLE, List.of(true, true, true),
                SchemaCompatibilityStrategy.ALWAYS_INCOMPATIBLE, List.of(false, false, false),
                SchemaCompatibilityStrategy.BACKWARD, List.of(true, false, true),
                SchemaCompatibilityStrategy.FORWARD, List.of(true, true, false),
                SchemaCompatibilityStrategy.FULL, List.of(true, false, false));
        for (SchemaCompatibilityStrategy strategy : rules.keySet()) {
            s.admin.namespaces().setSchemaCompatibilityStrategy(s.namespace, strategy);
            for (SchemaType type : List.of(SchemaType.AVRO, SchemaType.JSON)) {
                Expect.equal(Map.of(strategy, rules.get(strategy)), Map.of(strategy, List.of(
                        evolves(s, record(type, ID), record(type, ID, OPTIONAL_NOTE)),
                        evolves(s, record(type, ID), record(type, ID, NOTE)),
                        evolves(s, record(type, ID, NOTE), record(type, ID)))));
            }
        }
    }

    @Checks.Check
    static void transitiveRules(Scope s) throws Exception {
        s.admin.namespaces().setSchemaCompatibilityStrategy(s.namespace, SchemaCompatibilityStrategy.BACKWARD);
        Expect.equal(true, evolves(s, avro(ID), avro(ID, OPTIONAL_NOTE), avro(ID, NOTE)));
        s.admin.namespaces().setSchemaCompatibilityStrategy(s.namespace, SchemaCompatibilityStrategy.BACKWARD_TRANSITIVE);
        Expect.equal(false, evolves(s, avro(ID), avro(ID, OPTIONAL_NOTE), avro(ID, NOTE)));
    }

    /** Whether a new topic takes producers with these schemas, one after another. */
    private static boolean evolves(Scope s, SchemaInfo... versions) throws Exception {
        String topic = s.topic(UUID.randomUUID().toString());
        try {
            for (SchemaInfo version : versions) {
                s.client.newProducer(Schema.generic(version)).topic(topic).create().close();
            }
            return true;
        } catch (PulsarClientException.IncompatibleSchemaException refused) {
            return false;
        }
    }

    @Checks.Check
    static void validationAndAutoUpdate(Scope s) throws Exception {
        s.publish(1);
        s.client.newProducer().topic(s.topic).create().close();
        s.admin.namespaces().setSchemaValidationEnforced(s.namespace, true);
        Expect.fails(PulsarClientException.IncompatibleSchemaException.class, () -> s.client.newProducer().topic(s.topic).create());
        s.client.newProducer(Schema.AUTO_PRODUCE_BYTES()).topic(s.topic).create().send("1".getBytes());
        Expect.receives(s.consumer().subscribe(), Scope.numbers(0, 2));
        s.admin.namespaces().setIsAllowAutoUpdateSchema(s.namespace, false);
        Expect.equal(false, evolves(s, avro(ID), avro(ID, OPTIONAL_NOTE)));
    }

    @Checks.Check
    static void registry(Scope s) throws Exception {
        org.apache.pulsar.client.admin.Schemas schemas = s.admin.schemas();
        s.admin.topics().createNonPartitionedTopic(s.topic);
        Expect.fails(PulsarAdminException.NotFoundException.class, () -> schemas.getSchemaInfo(s.topic));
        schemas.createSchema(s.topic, avro(ID));
        Expect.equal(true, schemas.testCompatibility(s.topic, avro(ID, OPTIONAL_NOTE)).isCompatibility());
        schemas.createSchema(s.topic, avro(ID, OPTIONAL_NOTE));
        Expect.fails(PulsarAdminException.ConflictException.class, () -> schemas.createSchema(s.topic, avro(NOTE)));
        Expect.equal(1L, schemas.getSchemaInfoWithVersion(s.topic).getVersion());
        Expect.equal(avro(ID).getSchemaDefinition(), schemas.getSchemaInfo(s.topic, 0).getSchemaDefinition());
        Expect.equal(1L, schemas.getVersionBySchema(s.topic, avro(ID, OPTIONAL_NOTE)));
        Expect.equal(2, schemas.getAllSchemas(s.topic).size());
        schemas.deleteSchema(s.topic);
        Expect.fails(PulsarAdminException.NotFoundException.class, () -> schemas.getSchemaInfo(s.topic));
        schemas.createSchema(s.topic, avro(NOTE));
        s.admin.topics().delete(s.topic);
        Expect.fails(PulsarAdminException.NotFoundException.class, () -> schemas.getSchemaInfo(s.topic));
    }
}
