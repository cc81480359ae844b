"""The embedded log's topics and offsets, and the source of its producers and consumers."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from sqlite3 import Connection

from kerneltide.base.errors import KerneltideError
from kerneltide.log import checks
from kerneltide.log.embedded import retention, times
from kerneltide.log.embedded.database import Database
from kerneltide.log.embedded.membership import EmbeddedMembership
from kerneltide.log.embedded.producer import EmbeddedProducer
from kerneltide.log.embedded.reader import APPENDED, EmbeddedReader
from kerneltide.log.group import GroupConsumer
from kerneltide.log.protocol import Consumer, Partition, Producer, Reader, TopicState
from kerneltide.log.topics import (
    DEFAULT_EMBEDDED_BYTES,
    DEFAULT_PREFIX,
    TOPICS,
    Topic,
    TopicsConfig,
    checked_prefix,
)

_SWEEP_INTERVAL_S = 10.0

logger = logging.getLogger(__name__)


def _wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class EmbeddedLog:
    """Nothing is written to `directory` before `ensure_topics`."""

    def __init__(
        self,
        directory: Path | str,
        *,
        prefix: str = DEFAULT_PREFIX,
        topics: TopicsConfig | None = None,
        max_bytes: int = DEFAULT_EMBEDDED_BYTES,
        clock_ms: Callable[[], int] = _wall_clock_ms,
    ) -> None:
        self._directory = Path(directory)
        self._prefix = checked_prefix(prefix)
        self._config = topics or TopicsConfig()
        self._max_bytes = max_bytes
        self._clock_ms = clock_ms
        self._database = Database(self._directory)
        self._lock = threading.Lock()
        self._counts: dict[Topic, int] = {}
        self._sweeper: threading.Thread | None = None
        self._sweep_at = time.monotonic() + _SWEEP_INTERVAL_S

    @property
    def name(self) -> str:
        return f"the log in {self._directory}"

    @property
    def prefix(self) -> str:
        return self._prefix

    def describe(self) -> dict[Topic, TopicState]:
        """Its topics never change, and go only together with the checkpoints."""
        return {topic: TopicState(self.partitions(topic), "embedded") for topic in TOPICS}

    def ensure_topics(self) -> None:
        with self._lock:
            self._database.in_steps(lambda _: self._write_topics())
        self._try_sweep()

    def _write_topics(self) -> None:
        with self._database.writing() as db:
            counts = {topic: self._count(db, topic) for topic in TOPICS}
            checks.check_partition_counts(self._prefix, counts)
            for topic, spec in checks.missing_topics(self._config, counts).items():
                name = self._prefix + topic
                db.execute(
                    "INSERT INTO topics VALUES (?, ?, ?, ?)",
                    (name, spec.compacted, spec.retention_ms, spec.retention_bytes),
                )
                rows = [(name, number) for number in range(spec.partitions)]
                db.executemany("INSERT INTO partitions (topic, number) VALUES (?, ?)", rows)
            for column, limits in (
                ("retention_ms", self._config.retention_ms),
                ("retention_bytes", self._config.retention_bytes),
            ):
                changes = [(limit, self._prefix + topic) for topic, limit in limits.items()]
                db.executemany(f"UPDATE topics SET {column} = ? WHERE name = ?", changes)

    def partitions(self, topic: Topic) -> int:
        if not self._counts.get(topic) and self._database.path.exists():
            with self._lock, self._database.reading() as db:
                self._counts[topic] = self._count(db, topic)
        return self._counts.get(topic, 0)

    def beginning_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, "oldest")

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, "next")

    def offsets_for_time(
        self, partitions: Iterable[Partition], time_ms: int
    ) -> dict[Partition, int]:
        if not (ids := self._offsets(partitions, "id")):
            return {}
        with self._lock, self._database.reading() as db:
            return {p: times.offset_for_time(db, part, time_ms) for p, part in ids.items()}

    def producer(self, *, buffer_bytes: int = 16 << 20, timeout_s: float = 30.0) -> Producer:
        database = Database(self._directory, timeout_s)
        return EmbeddedProducer(
            database, self._prefix, buffer_bytes, self.partitions, self._clock_ms, self._flushed
        )

    def reader(self) -> Reader:
        return EmbeddedReader(Database(self._directory), self._prefix)

    def consumer(
        self, group: str, topics: Sequence[Topic], *, session_timeout_s: float = 10.0
    ) -> Consumer:
        partitions = self.partitions(topics[0])
        if not partitions:
            raise checks.no_such_topic(self._prefix + topics[0])
        membership = EmbeddedMembership(
            Database(self._directory),
            self._prefix + group,
            partitions,
            session_timeout_s,
            self._sweep_when_due,
        )
        return GroupConsumer(self.reader(), membership, topics)

    def sweep(self, *, trust_clock: bool = True) -> None:
        """Apply retention and compaction now.

        Producers and consumers do so as they go, and do not trust a clock that has just leapt.
        """
        with closing(Database(self._directory)) as database:
            now_ms = self._clock_ms()
            now_ms = now_ms if trust_clock else times.retention_time_ms(database, now_ms)
            retention.sweep(database, now_ms, self._config.compaction_lag_ms, self._max_bytes)

    def close(self) -> None:
        with self._lock:
            self._database.close()
            sweeper = self._sweeper
        if sweeper:
            sweeper.join(1.0)

    def _count(self, db: Connection, topic: Topic) -> int:
        query = "SELECT count(*) FROM partitions WHERE topic = ?"
        return int(db.execute(query, (self._prefix + topic,)).fetchone()[0])

    def _offsets(self, partitions: Iterable[Partition], column: str) -> dict[Partition, int]:
        query = f"SELECT {column} FROM partitions WHERE topic = ? AND number = ?"
        wanted = list(partitions)
        for topic, number in wanted:
            checks.destination(self._prefix + topic, self.partitions(topic), b"", None, number)
        if not wanted:
            return {}
        with self._lock, self._database.reading() as db:
            return {
                p: db.execute(query, (self._prefix + p.topic, p.number)).fetchone()[0]
                for p in wanted
            }

    def _flushed(self) -> None:
        with APPENDED:
            APPENDED.notify_all()
        self._sweep_when_due()

    def _sweep_when_due(self) -> None:
        if time.monotonic() < self._sweep_at:
            return
        with self._lock:
            self._sweep_at = time.monotonic() + _SWEEP_INTERVAL_S
            if not (self._sweeper and self._sweeper.is_alive()):
                self._sweeper = threading.Thread(target=self._try_sweep, name="sweep", daemon=True)
                self._sweeper.start()

    def _try_sweep(self) -> None:
        try:
            self.sweep(trust_clock=False)
        except KerneltideError as error:
            logger.warning("retention was not applied: %s", error)
