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
from kerneltide.log.kafka.membership import KafkaMembership
from kerneltide.log.kafka.producer import KafkaProducer
from kerneltide.log.kafka.reader import KafkaReader
from kerneltide.log.kafka.topic_settings import chosen_settings, creation_request, required_settings
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.protocol import Consumer, LogError, Partition, Producer, Reader
from kerneltide.log.topics import DEFAULT_PREFIX, TOPICS, Topic, TopicsConfig, checked_prefix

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

    @property
    def name(self) -> str:
        return self._cluster.name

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
        return KafkaProducer(self._cluster, buffer_bytes, timeout_s, self.partitions)

    def reader(self) -> Reader:
        return KafkaReader(self._cluster)

    def consumer(
        self, group: str, topics: Sequence[Topic], *, session_timeout_s: float = 10.0
    ) -> Consumer:
        if not self.partitions(topics[0]):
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
        described = admin.describe_topics([self._prefix + topic for topic in TOPICS])
        by_name = {topic["name"]: topic for topic in described}
        for name, topic in by_name.items():
            error = errors.for_code(topic["error_code"])
            if error not in (errors.NoError, errors.UnknownTopicOrPartitionError):
                raise error(name)
        self._counts = {t: len(by_name[self._prefix + t]["partitions"]) for t in TOPICS}
        return self._counts

    def _create_topics(self, admin: Any) -> None:
        brokers = len(admin.describe_cluster()["brokers"])
        missing = checks.missing_topics(self._config, self._count_partitions(admin))
        request = {self._prefix + t: creation_request(spec, brokers) for t, spec in missing.items()}
        for topic in admin.create_topics(request, raise_errors=False)["topics"] if request else ():
            error = errors.for_code(topic["error_code"])()
            if is_transient(error) or isinstance(error, errors.AuthorizationError):
                raise type(error)(topic["name"])
            if not isinstance(error, errors.NoError | errors.TopicAlreadyExistsError):
                raise LogError(
                    f"{self.name} would not create {topic['name']}: "
                    f"{topic.get('error_message') or error} Check --partitions and --replication."
                )

    def _await_topics(self, admin: Any) -> dict[Topic, int]:
        counts = self._count_partitions(admin)
        if not all(counts.values()):
            raise errors.UnknownTopicOrPartitionError("the new topics have not appeared")
        return counts

    def _apply_settings(self, admin: Any) -> None:
        """Bring existing topics in line with what the user chose; defaults change nothing."""
        changes = [
            ConfigResource("TOPIC", self._prefix + topic, settings)
            for topic in TOPICS
            if (settings := chosen_settings(self._config, topic))
        ]
        if not changes:
            return
        results = admin.alter_configs(changes, raise_on_unknown=False, incremental=True)
        for name, result in results["topic"].items():
            if result != "OK":
                logger.warning("the retention of %s was not changed: %s", name, result)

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
            checks.destination(self._prefix + topic, self.partitions(topic), b"", None, number)
        if not wanted:
            return {}
        specs = {self._cluster.theirs(partition): spec for partition in wanted}
        found = self._ask(lambda admin: admin.list_partition_offsets(specs))
        return {partition: found[self._cluster.theirs(partition)].offset for partition in wanted}
