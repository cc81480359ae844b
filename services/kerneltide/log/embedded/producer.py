"""Appends to the embedded log. A flush is one transaction: all of it is stored, or none."""

from collections.abc import Callable

from kerneltide.log.checks import destination
from kerneltide.log.embedded.database import Database
from kerneltide.log.embedded.times import append_time_ms
from kerneltide.log.topics import Topic

_RECORD_OVERHEAD_BYTES = 128


class EmbeddedProducer:
    def __init__(
        self,
        database: Database,
        prefix: str,
        buffer_bytes: int,
        partitions: Callable[[Topic], int],
        clock_ms: Callable[[], int],
        flushed: Callable[[], None],
    ) -> None:
        self._database = database
        self._prefix = prefix
        self._buffer_bytes = buffer_bytes
        self._partitions = partitions
        self._clock_ms = clock_ms
        self._flushed = flushed
        self._queued: list[tuple[str, int, bytes | None, bytes]] = []
        self._queued_bytes = 0

    def send(
        self, topic: Topic, value: bytes, *, key: bytes | None = None, partition: int | None = None
    ) -> None:
        name = self._prefix + topic
        number = destination(name, self._partitions(topic), value, key, partition)
        size = len(value) + len(key or b"") + _RECORD_OVERHEAD_BYTES
        if self._queued_bytes + size > self._buffer_bytes:
            self.flush()
        self._queued.append((name, number, key, value))
        self._queued_bytes += size

    def flush(self) -> None:
        queued, size_bytes = self._queued, self._queued_bytes
        self._queued, self._queued_bytes = [], 0
        if not queued:
            return
        with self._database.appending(size_bytes) as db:
            now_ms = self._clock_ms()
            for name, number, key, value in queued:
                part, offset, last_ms = db.execute(
                    "SELECT id, next, last_ms FROM partitions WHERE topic = ? AND number = ?",
                    (name, number),
                ).fetchone()
                time_ms = append_time_ms(now_ms, last_ms)
                db.execute(
                    "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)",
                    (part, offset, time_ms, key, value),
                )
                db.execute(
                    "UPDATE partitions SET next = ?, last_ms = ?, bytes = bytes + ? WHERE id = ?",
                    (offset + 1, time_ms, len(value) + len(key or b""), part),
                )
        self._flushed()

    def close(self) -> None:
        self._queued, self._queued_bytes = [], 0
        self._database.close()
