import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Reader;

/** Assertions. */
final class Expect {
    /** Bounds each wait, in seconds. Only a hang should ever reach it. */
    static final int PATIENCE = 60;

    interface Action {
        void run() throws Exception;
    }

    static void that(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError("expected that " + what);
        }
    }

    static void equal(Object want, Object got) {
        if (!Objects.deepEquals(want, got)) {
            throw new AssertionError(String.format("expected %.500s, got %.500s", want, got));
        }
    }

    /** Requires a failure that has the given type among its causes. */
    static <E extends Throwable> E fails(Class<E> type, Action action) {
        try {
            action.run();
        } catch (Exception failure) {
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                if (type.isInstance(cause)) {
                    return type.cast(cause);
                }
            }
            throw new AssertionError("expected " + type.getSimpleName(), failure);
        }
        throw new AssertionError("expected " + type.getSimpleName() + ", but it succeeded");
    }

    static void eventually(Object want, Callable<?> current) throws Exception {
        Instant deadline = Instant.now().plusSeconds(PATIENCE);
        Object got = current.call();
        while (!Objects.deepEquals(want, got) && Instant.now().isBefore(deadline)) {
            Thread.sleep(200);
            got = current.call();
        }
        equal(want, got);
    }

    static void takesAtLeast(Duration least, Action action) throws Exception {
        Instant began = Instant.now();
        action.run();
        Duration took = Duration.between(began, Instant.now());
        that(took.compareTo(least) >= 0, "it takes " + least + ", not " + took);
    }

    static <T> Message<T> next(Consumer<T> consumer) throws Exception {
        return Objects.requireNonNull(consumer.receive(PATIENCE, TimeUnit.SECONDS), "no message came");
    }

    static <T> Message<T> next(Reader<T> reader) throws Exception {
        return Objects.requireNonNull(reader.readNext(PATIENCE, TimeUnit.SECONDS), "no message came");
    }

    static <T> List<Message<T>> take(Consumer<T> consumer, int count) throws Exception {
        List<Message<T>> messages = new ArrayList<>();
        while (messages.size() < count) {
            messages.add(next(consumer));
        }
        return messages;
    }

    /** Requires these values next, in order, and leaves them unacknowledged. */
    static <T> List<Message<T>> receives(Consumer<T> consumer, List<T> values) throws Exception {
        List<Message<T>> messages = take(consumer, values.size());
        equal(values, valuesOf(messages));
        return messages;
    }

    static <T> List<T> valuesOf(List<Message<T>> messages) {
        return messages.stream().map(Message::getValue).toList();
    }

    static void silence(Consumer<?> consumer) throws Exception {
        Message<?> message = consumer.receive(1, TimeUnit.SECONDS);
        that(message == null, "nothing comes, but got " + (message == null ? "" : message.getValue()));
    }

    /** Reads for as long as the reader says that there is more. */
    static <T> List<T> rest(Reader<T> reader) throws Exception {
        List<T> values = new ArrayList<>();
        while (reader.hasMessageAvailable()) {
            values.add(next(reader).getValue());
        }
        return values;
    }
}
