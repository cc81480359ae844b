"""The rules about topics and records that both logs enforce, in the same words."""

from collections.abc import Mapping

from kerneltide.log.partitioner import partition_for
from kerneltide.log.protocol import LogError, TopicsChanged
from kerneltide.log.topics import MAX_RECORD_BYTES, TOPICS, Topic, TopicsConfig, TopicSpec

#: Partition N of each of these is handled with partition N of the topic that it maps to.
_FOLLOWS: dict[Topic, Topic] = {"gpu": "cpu", "checkpoints": "cpu", "snapshots": "summaries"}


def missing_topics(config: TopicsConfig, counts: Mapping[Topic, int]) -> dict[Topic, TopicSpec]:
    """How to create the topics that have no partitions yet, so that they fit the others."""
    leaders = {_FOLLOWS.get(topic, topic): counts[topic] for topic in TOPICS[::-1] if counts[topic]}
    specs = {topic: config.spec(topic) for topic in TOPICS if not counts[topic]}
    return {
        topic: spec._replace(partitions=leaders.get(_FOLLOWS.get(topic, topic), spec.partitions))
        for topic, spec in specs.items()
    }


def check_partition_counts(prefix: str, counts: Mapping[Topic, int]) -> None:
    for follower, leader in _FOLLOWS.items():
        fewer, more = sorted((leader, follower), key=counts.__getitem__)
        spare_state = more == follower and follower != "gpu"
        if 0 < counts[fewer] < counts[more] and not spare_state:
            raise TopicsChanged(
                f"{prefix}{leader} has {counts[leader]} partitions and {prefix}{follower} has "
                f"{counts[follower]}, but each partition of one needs its twin in the other. "
                f"Stop the agents and run `kafka-topics.sh --bootstrap-server HOST:PORT --alter "
                f"--topic {prefix}{fewer} --partitions {counts[more]}`, or use another --prefix."
            )


def destination(
    name: str, partitions: int, value: bytes, key: bytes | None, partition: int | None
) -> int:
    """The partition of the topic `name` that a record goes to, if it can be sent at all."""
    size = len(value) + len(key or b"")
    if size > MAX_RECORD_BYTES:
        raise LogError(f"a record of {size} bytes for {name} is over {MAX_RECORD_BYTES} bytes")
    if not partitions:
        raise no_such_topic(name)
    if partition is None:
        return partition_for(key, partitions)
    if not 0 <= partition < partitions:
        raise LogError(f"{name} has no partition {partition}: it has {partitions}")
    return partition


def no_such_topic(name: str) -> LogError:
    return TopicsChanged(
        f"the topic {name} does not exist: check --prefix, or start a linker first"
    )


def deleted_topic(name: str) -> LogError:
    return TopicsChanged(
        f"the topic {name} was deleted: create it again, or restart a service, which creates it"
    )
