import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends each line of its input with Kafka's client at its defaults. For each it
 * prints the line's index, followed by the error if the send failed.
 * The arguments are the bootstrap servers and the topic.
 */
public final class LineProducer {
    public static void main(String[] args) throws IOException {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (KafkaProducer<String, String> producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                BufferedReader input = new BufferedReader(new InputStreamReader(System.in))) {
            long count = 0;
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                long index = count++;
                producer.send(new ProducerRecord<>(args[1], line),
                        (metadata, error) -> System.out.println(error == null ? index : index + " " + error.getClass().getName()));
            }
        }
    }
}
