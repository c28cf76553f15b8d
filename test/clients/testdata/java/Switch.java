import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.impl.PulsarClientImpl;

/**
 * One consumer and one reader whose client is switched between clusters, as Pulsar's own failover
 * providers do it. The arguments are a service URL and a topic. Each line of input gets one line:
 * "receive" and "read" the next payload, and "ack PAYLOAD" (cumulative) and "switch URL" the word "done".
 */
public final class Switch {
    public static void main(String[] args) throws Exception {
        Map<String, MessageId> ids = new HashMap<>();
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build();
                Consumer<byte[]> consumer = client.newConsumer()
                        .topic(args[1])
                        .subscriptionName("work")
                        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                        .replicateSubscriptionState(true)
                        .subscribe();
                Reader<byte[]> reader = client.newReader().topic(args[1]).startMessageId(MessageId.earliest).create()) {
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split(" ");
                String answer = "done";
                switch (words[0]) {
                    case "receive" -> {
                        Message<byte[]> message = consumer.receive();
                        answer = new String(message.getValue(), UTF_8);
                        ids.putIfAbsent(answer, message.getMessageId());
                    }
                    case "read" -> answer = new String(reader.readNext().getValue(), UTF_8);
                    case "ack" -> consumer.acknowledgeCumulative(ids.get(words[1]));
                    default -> {
                        long consumerLeft = consumer.getLastDisconnectedTimestamp();
                        client.updateServiceUrl(words[1]);
                        ((PulsarClientImpl) client).reloadLookUp();
                        while (consumer.getLastDisconnectedTimestamp() == consumerLeft || !consumer.isConnected() || !reader.isConnected()) {
                            TimeUnit.MILLISECONDS.sleep(20);
                        }
                    }
                }
                System.out.println(answer);
            }
        }
    }
}
