import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Fills and reads the join's topics, which Python is too slow to do a record at a time.
 *
 * <p>Arguments: bootstrap, topic prefix, a file of one capture's events, a file for the output.
 * Each number on stdin publishes that many more copies. When stdin ends, the output is saved.
 */
public final class Records {
  // An event in the file: its side, its correlation id, then the value, which starts with its time.
  private static final int VALUE_AT = 9;
  private static final int EVENT_BYTES = VALUE_AT + 29;
  private static final long INTERVAL_MS = 60_000;

  public static void main(String[] args) throws IOException {
    ByteBuffer events = ByteBuffer.wrap(Files.readAllBytes(Path.of(args[2])));
    Map<String, Object> settings =
        Map.of("bootstrap.servers", args[0], "batch.size", 512 * 1024, "linger.ms", 100);
    ByteArraySerializer bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      int copy = 0;
      for (Scanner requests = new Scanner(System.in); requests.hasNextInt(); ) {
        for (int stop = copy + requests.nextInt(); copy < stop; copy++) {
          publish(producer, args[1], events, copy);
        }
        producer.flush();
        System.out.println("published");
      }
    }
    save(args[0], new TopicPartition(args[1] + "linked", 0), Path.of(args[3]));
  }

  private static void publish(
      KafkaProducer<byte[], byte[]> producer, String prefix, ByteBuffer events, int copy) {
    String[] topics = {prefix + "cpu", prefix + "gpu"};
    for (int at = 0; at < events.capacity(); at += EVENT_BYTES) {
      long correlation = events.getLong(at + 1);
      byte[] key =
          correlation == 0
              ? null
              : ByteBuffer.allocate(12).putInt(copy).putLong(correlation).array();
      byte[] value = Arrays.copyOfRange(events.array(), at + VALUE_AT, at + EVENT_BYTES);
      // The in-memory store searches once for each distinct timestamp within the window, so whole
      // seconds make the join many times faster than milliseconds do.
      long timeMs = events.getLong(at + VALUE_AT) / 1_000_000_000 * 1000 + copy * INTERVAL_MS;
      producer.send(new ProducerRecord<>(topics[events.get(at)], 0, timeMs, key, value));
    }
  }

  private static void save(String bootstrap, TopicPartition linked, Path file) throws IOException {
    Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap);
    ByteArrayDeserializer bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes);
        OutputStream out = new BufferedOutputStream(Files.newOutputStream(file))) {
      consumer.assign(List.of(linked));
      consumer.seek(linked, 0);
      long end = consumer.endOffsets(List.of(linked)).get(linked);
      while (consumer.position(linked) < end) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          out.write(record.key());
          out.write(record.value());
        }
      }
    }
  }
}
