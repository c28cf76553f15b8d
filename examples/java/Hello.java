import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/** Publishes a message through one URL and consumes it through another. */
public class Hello {
    public static void main(String[] args) throws PulsarClientException {
        if (args.length != 2) {
            System.err.println("usage: Hello PRODUCER_URL CONSUMER_URL");
            System.exit(2);
        }
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build();
                Producer<byte[]> producer = client.newProducer().topic("hello").create()) {
            producer.send("hello from Java".getBytes());
        }
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[1]).build();
                Consumer<byte[]> consumer = client.newConsumer()
                        .topic("hello")
                        .subscriptionName("printer")
                        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                        .subscribe()) {
            Message<byte[]> message = consumer.receive();
            System.out.println(new String(message.getValue()));
            consumer.acknowledge(message);
        }
    }
}
