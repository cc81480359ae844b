"""Kafka's topics and offsets, and the source of its producers and consumers."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, OffsetSpec, errors
from kafka.admin import ConfigResource

from kerneltide.log import checks
from kerneltide.log.group import GroupConsumer
from kerneltide.log.kafka.cluster import Cluster, is_transient
from kerneltide.log.kafka.creation import change_retention, create_topics
from kerneltide.log.kafka.membership import KafkaMembership
from kerneltide.log.kafka.producer import KafkaProducer
from kerneltide.log.kafka.reader import KafkaReader
from kerneltide.log.kafka.topic_settings import chosen_settings, required_settings
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.protocol import Consumer, Partition, Producer, Reader, TopicState
from kerneltide.log.topics import (
    DEFAULT_PREFIX,
    RAW_TOPICS,
    TOPICS,
    Topic,
    TopicsConfig,
    checked_prefix,
)

_Answer = TypeVar("_Answer")

logger = logging.getLogger(__name__)


class KafkaLog:
    """Connects on first use, and again after an outage."""

    def __init__(
        self,
        config: KafkaConfig,
        *,
        prefix: str = DEFAULT_PREFIX,
        topics: TopicsConfig | None = None,
    ) -> None:
        self._cluster = Cluster(config, checked_prefix(prefix))
        self._prefix = prefix
        self._config = topics or TopicsConfig()
        self._lock = threading.Lock()
        self._admin: Any = None
        self._counts: dict[Topic, int] = {}
        self._existed: set[Topic] = set()

    @property
    def name(self) -> str:
        return self._cluster.name

    @property
    def prefix(self) -> str:
        return self._prefix

    def describe(self) -> dict[Topic, TopicState]:
        return self._ask(self._describe)

    def ensure_topics(self) -> None:
        counts = self._ask(self._count_partitions)
        checks.check_partition_counts(self._prefix, counts)
        if not all(counts.values()):
            self._ask(self._create_topics)
            # Another process may have created some of them, with other settings.
            checks.check_partition_counts(self._prefix, self._ask(self._await_topics))
        self._ask(self._apply_settings)
        self._ask(lambda admin: self._check_settings(admin, [t for t in TOPICS if counts[t]]))

    def partitions(self, topic: Topic) -> int:
        return self._counts.get(topic) or self._ask(self._count_partitions)[topic]

    def beginning_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.LATEST)

    def offsets_for_time(
        self, partitions: Iterable[Partition], time_ms: int
    ) -> dict[Partition, int]:
        # The ends come first, or a record appended between the two questions would be skipped.
        ends = self.end_offsets(partitions)
        found = self._offsets(ends, max(time_ms, 0))
        return {p: found[p] if found[p] >= 0 else end for p, end in ends.items()}

    def producer(self, *, buffer_bytes: int = 16 << 20, timeout_s: float = 30.0) -> Producer:
        return KafkaProducer(self._cluster, buffer_bytes, timeout_s, self._count_of_needed)

    def reader(self) -> Reader:
        return KafkaReader(self._cluster)

    def consumer(
        self, group: str, topics: Sequence[Topic], *, session_timeout_s: float = 10.0
    ) -> Consumer:
        if not self._count_of_needed(topics[0]):
            raise checks.no_such_topic(self._prefix + topics[0])
        reader = self.reader()
        try:
            membership = KafkaMembership(self._cluster, group, topics, session_timeout_s)
        except BaseException:
            reader.close()
            raise
        return GroupConsumer(reader, membership, topics)

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            with suppress(Exception):
                admin.close()

    def _count_of_needed(self, topic: Topic) -> int:
        if not (count := self.partitions(topic)) and topic in self._existed:
            raise checks.deleted_topic(self._prefix + topic)
        return count

    def _ask(self, question: Callable[[Any], _Answer]) -> _Answer:
        """Put a question to the admin client, again and again while the cluster is unsettled."""
        deadline = time.monotonic() + self._cluster.config.timeout_s
        with self._lock:
            while True:
                left_s = max(deadline - time.monotonic(), 1.0)
                self._admin = self._admin or self._cluster.connect(KafkaAdminClient, left_s)
                try:
                    return question(self._admin)
                except errors.KafkaError as error:
                    if not is_transient(error) or time.monotonic() > deadline:
                        self.close()
                        raise self._cluster.explain(error) from error
                time.sleep(0.1)

    def _count_partitions(self, admin: Any) -> dict[Topic, int]:
        return {topic: state.partitions for topic, state in self._describe(admin).items()}

    def _describe(self, admin: Any) -> dict[Topic, TopicState]:
        states = {}
        for topic in admin.describe_topics([self._prefix + topic for topic in TOPICS]):
            error = errors.for_code(topic["error_code"])
            if error not in (errors.NoError, errors.UnknownTopicOrPartitionError):
                raise error(topic["name"])
            count = len(topic["partitions"])
            states[topic["name"]] = TopicState(count, str((count and topic.get("topic_id")) or ""))
        counts = {topic: states[self._prefix + topic].partitions for topic in TOPICS}
        self._existed |= {topic for topic in TOPICS if counts[topic]}
        if counts["cpu"] != counts["gpu"]:
            # While one has grown before the other, a capture's two sides must still meet.
            counts |= {t: min(counts[t], self._counts.get(t) or counts[t]) for t in RAW_TOPICS}
        self._counts = counts
        return {topic: states[self._prefix + topic] for topic in TOPICS}

    def _create_topics(self, admin: Any) -> None:
        missing = checks.missing_topics(self._config, self._count_partitions(admin))
        create_topics(admin, self.name, {self._prefix + t: spec for t, spec in missing.items()})

    def _await_topics(self, admin: Any) -> dict[Topic, int]:
        counts = self._count_partitions(admin)
        if not all(counts.values()):
            raise errors.UnknownTopicOrPartitionError("the new topics have not appeared")
        return counts

    def _apply_settings(self, admin: Any) -> None:
        """Bring existing topics in line with what the user chose; defaults change nothing."""
        chosen = {self._prefix + topic: chosen_settings(self._config, topic) for topic in TOPICS}
        change_retention(admin, chosen)

    def _check_settings(self, admin: Any, topics: list[Topic]) -> None:
        """Warn of topics that someone else made without the settings that the stages rely on."""
        resources = [ConfigResource("TOPIC", self._prefix + topic) for topic in topics]
        try:
            found = admin.describe_configs(resources, config_filter="all") if topics else {}
        except errors.AuthorizationError:
            return
        for topic in topics:
            name = self._prefix + topic
            actual = found.get("topic", {}).get(name, {})
            for setting, needed in required_settings(self._config.spec(topic)).items():
                if actual.get(setting, {}).get("value", needed) != needed:
                    logger.warning(
                        f"{name} needs {setting}={needed}: run `kafka-configs.sh "
                        f"--bootstrap-server HOST:PORT --alter --topic {name} "
                        f"--add-config {setting}={needed}`"
                    )

    def _offsets(self, partitions: Iterable[Partition], spec: Any) -> dict[Partition, int]:
        wanted = list(partitions)
        for topic, number in wanted:
            count = self._count_of_needed(topic)
            checks.destination(self._prefix + topic, count, b"", None, number)
        if not wanted:
            return {}
        specs = {self._cluster.theirs(partition): spec for partition in wanted}

        def ask(admin: Any) -> Any:
            try:
                return admin.list_partition_offsets(specs)
            except errors.UnknownTopicOrPartitionError:
                counts = self._count_partitions(admin)
                if gone := [topic for topic, _ in wanted if not counts[topic]]:
                    raise checks.deleted_topic(self._prefix + gone[0]) from None
                raise

        found = self._ask(ask)
        return {partition: found[self._cluster.theirs(partition)].offset for partition in wanted}
