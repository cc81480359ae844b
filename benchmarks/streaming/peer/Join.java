import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/** Joins GPU events to their launches. Arguments: bootstrap, topic prefix, state folder. */
public final class Join {
  public static void main(String[] args) {
    String prefix = args[1];
    StreamsBuilder builder = new StreamsBuilder();
    KStream<byte[], byte[]> gpu = builder.stream(prefix + "gpu");
    // Host events that cannot have launched anything are dropped before they reach a store.
    KStream<byte[], byte[]> launches =
        builder.<byte[], byte[]>stream(prefix + "cpu").filter((key, event) -> key != null);
    JoinWindows bounds =
        JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(30), Duration.ofMinutes(10))
            .after(Duration.ofSeconds(1));
    StreamJoined<byte[], byte[], byte[]> stores =
        StreamJoined.with(BuiltInDslStoreSuppliers.IN_MEMORY);
    gpu.join(launches, Join::pair, bounds, stores).to(prefix + "linked");
    new KafkaStreams(builder.build(), settings(args[0], prefix, args[2])).start();
  }

  private static byte[] pair(byte[] event, byte[] launch) {
    return ByteBuffer.allocate(event.length + launch.length).put(event).put(launch).array();
  }

  private static Properties settings(String bootstrap, String prefix, String stateFolder) {
    Properties settings = new Properties();
    settings.put("application.id", prefix + "join");
    settings.put("bootstrap.servers", bootstrap);
    settings.put("state.dir", stateFolder);
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("buffered.records.per.partition", 20_000);
    settings.put("max.task.idle.ms", 200);
    settings.put("enable.metrics.push", false);
    settings.put("consumer.max.poll.records", 10_000);
    settings.put("producer.batch.size", 512 * 1024);
    settings.put("producer.linger.ms", 100);
    // The benchmark suspends this process while it fills the topics.
    settings.put("consumer.session.timeout.ms", 600_000);
    settings.put("request.timeout.ms", 600_000);
    settings.put("producer.delivery.timeout.ms", 700_000);
    return settings;
  }
}
