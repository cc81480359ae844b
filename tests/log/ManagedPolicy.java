import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses settings as managed clusters do. The first word of a topic's name picks the rules. */
public class ManagedPolicy implements CreateTopicPolicy, AlterConfigPolicy {
  private static final Set<String> REQUIRED = Set.of("cleanup.policy", "message.timestamp.type");

  @Override
  public void validate(CreateTopicPolicy.RequestMetadata request) {
    if (request.topic().startsWith("few") && request.numPartitions() > 2) {
      throw new PolicyViolationException("At most 2 partitions are allowed");
    }
    check(request.topic(), request.configs());
  }

  @Override
  public void validate(AlterConfigPolicy.RequestMetadata request) {
    check(request.resource().name(), request.configs());
  }

  private static void check(String topic, Map<String, String> settings) {
    settings.forEach((name, value) -> {
      if (!allows(topic.split("-")[0], name, value)) {
        throw new PolicyViolationException(name + "=" + value + " is not allowed");
      }
    });
  }

  private static boolean allows(String rules, String name, String value) {
    return switch (rules) {
      case "large" -> !name.equals("segment.bytes") || Long.parseLong(value) >= 50 << 20;
      case "serverless" -> REQUIRED.contains(name) || name.startsWith("retention.");
      case "required" -> REQUIRED.contains(name);
      case "nothing" -> false;
      default -> true;
    };
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void close() {}
}
