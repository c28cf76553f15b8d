import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/**
 * Publishes as fast as a window allows. The arguments are URL TOPIC SIZE BATCH WINDOW COUNT WARM-UP
 * LENGTH, the last two in nanoseconds. It prints "begin", then "acked MESSAGES in NANOSECONDS".
 */
public record Load(PulsarClient client, int size, int batch, int window, long count) {
    private static final int POOL_BYTES = 16 << 20;

    public static void main(String[] args) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            Load load = new Load(client, Integer.parseInt(args[2]), Integer.parseInt(args[3]),
                    Integer.parseInt(args[4]), Long.parseLong(args[5]));
            byte[][] payloads = load.payloads();
            try (Producer<byte[]> producer = load.producer(args[1] + "-warm")) {
                load.publish(producer, payloads, Long.parseLong(args[6]));
            }
            try (Producer<byte[]> producer = load.producer(args[1])) {
                System.out.println("begin");
                long began = System.nanoTime();
                long acked = load.publish(producer, payloads, Long.parseLong(args[7]));
                System.out.println("acked " + acked + " in " + (System.nanoTime() - began));
            }
        }
    }

    private byte[][] payloads() {
        byte[][] payloads = new byte[POOL_BYTES / size + 1][size];
        Random random = new Random();
        for (byte[] payload : payloads) {
            random.nextBytes(payload);
        }
        return payloads;
    }

    private Producer<byte[]> producer(String topic) throws PulsarClientException {
        return client.newProducer().topic(topic).blockIfQueueFull(true).sendTimeout(0, TimeUnit.SECONDS)
                .enableBatching(batch > 1).batchingMaxMessages(batch).create();
    }

    /** Returns how many messages were sent, once all are acked. A failed send ends the program. */
    private long publish(Producer<byte[]> producer, byte[][] payloads, long nanoseconds) {
        Semaphore room = new Semaphore(window);
        long began = System.nanoTime();
        long sent = 0;
        do {
            room.acquireUninterruptibly();
            producer.sendAsync(payloads[(int) (sent++ % payloads.length)]).whenComplete((id, failure) -> {
                if (failure != null) {
                    failure.printStackTrace();
                    Runtime.getRuntime().halt(1);
                }
                room.release();
            });
        } while (sent < count && System.nanoTime() - began < nanoseconds);
        room.acquireUninterruptibly(window);
        return sent;
    }
}
