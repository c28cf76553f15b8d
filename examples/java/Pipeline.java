import java.util.Arrays;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/**
 * Collects readings in one region, computes their means in another, and brings the results back.
 * Each side knows only the URL of its own region.
 */
public class Pipeline {
    static final Map<String, String> READINGS =
            new TreeMap<>(Map.of("boiler", "71 73 78", "cellar", "11 12 13", "roof", "18 21 27"));

    public static void main(String[] args) throws PulsarClientException {
        if (args.length != 2 || !Set.of("collect", "compute").contains(args[0])) {
            System.err.println("usage: Pipeline collect|compute URL");
            System.exit(2);
        }
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[1]).build()) {
            if (args[0].equals("collect")) {
                collect(client);
            } else {
                compute(client);
            }
        }
    }

    /** Publishes the readings, and prints each sensor's result once it is back. */
    static void collect(PulsarClient client) throws PulsarClientException {
        try (Consumer<byte[]> results = subscribe(client, "results", "collect");
                Producer<byte[]> producer = client.newProducer().topic("readings").create()) {
            for (Map.Entry<String, String> reading : READINGS.entrySet()) {
                producer.newMessage().key(reading.getKey()).value(reading.getValue().getBytes()).send();
            }
            Set<String> waiting = new HashSet<>(READINGS.keySet());
            while (!waiting.isEmpty()) {
                Message<byte[]> result = results.receive();
                if (waiting.remove(result.getKey())) {
                    System.out.println(result.getKey() + ": mean " + new String(result.getValue()));
                }
                results.acknowledge(result);
            }
        }
    }

    /**
     * Answers readings until it is stopped. It acknowledges one only after its result is stored,
     * so a crash can repeat a result but never lose one.
     */
    static void compute(PulsarClient client) throws PulsarClientException {
        try (Consumer<byte[]> work = subscribe(client, "readings", "compute");
                Producer<byte[]> producer = client.newProducer().topic("results").create()) {
            while (true) {
                Message<byte[]> reading = work.receive();
                String[] values = new String(reading.getValue()).split(" ");
                double mean = Arrays.stream(values).mapToDouble(Double::parseDouble).average().orElseThrow();
                byte[] result = String.format(Locale.ROOT, "%.1f", mean).getBytes();
                producer.newMessage().key(reading.getKey()).value(result).send();
                work.acknowledge(reading);
            }
        }
    }

    static Consumer<byte[]> subscribe(PulsarClient client, String topic, String name) throws PulsarClientException {
        return client.newConsumer()
                .topic(topic)
                .subscriptionName(name)
                .subscriptionType(SubscriptionType.Shared)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .subscribe();
    }
}
