"""Records that were fetched and wait their turn, for one partition number of a stage's topics."""

from collections import deque
from collections.abc import Mapping

from kerneltide.base.steady_time import LEAP_MS
from kerneltide.log.protocol import Cursor, Partition, Record

#: A partition with more than this waiting is not fetched, which bounds a stage's memory.
PAUSE_BYTES = 512 << 10


class Inbox:
    """Hands out records in the order of their append times, across topics.

    A topic that is ahead waits for one that is behind, and never for one that is caught up. So a
    stage that catches up sees the two sides of a capture together, as a live one does.
    """

    def __init__(self, cursor: Cursor, positions: Mapping[Partition, int]) -> None:
        self._cursor = cursor
        #: For each partition, the offset after the last record handed out.
        self.positions = dict(positions)
        self._queues: dict[Partition, deque[Record]] = {p: deque() for p in positions}
        self._bytes = dict.fromkeys(positions, 0)
        self._paused: set[Partition] = set()
        for partition, offset in positions.items():
            cursor.seek(partition, offset)
            cursor.resume(partition)

    def put(self, record: Record) -> None:
        self._queues[record.partition].append(record)
        self._bytes[record.partition] += len(record.value)

    def skip_to(self, partition: Partition, offset: int) -> None:
        """Note that the log has nothing between what was fetched and `offset`."""
        if not self._queues[partition]:
            self.positions[partition] = offset

    def take(self) -> Record | None:
        heads = [queue[0] for queue in self._queues.values() if queue]
        if not heads or any(
            not queue and self._cursor.lag(partition) != 0
            for partition, queue in self._queues.items()
        ):
            return None
        record = min(heads, key=self._due_ms)
        self._queues[record.partition].popleft()
        self._bytes[record.partition] -= len(record.value)
        self.positions[record.partition] = record.offset + 1
        return record

    def _due_ms(self, head: Record) -> int:
        """A record that a wrong clock stamped far ahead must not hold back those behind it."""
        last_ms = self._queues[head.partition][-1].time_ms
        return 0 if head.time_ms > last_ms + LEAP_MS else head.time_ms

    def apply_backpressure(self) -> None:
        for partition, waiting_bytes in self._bytes.items():
            if waiting_bytes > PAUSE_BYTES and partition not in self._paused:
                self._paused.add(partition)
                self._cursor.pause(partition)
            elif waiting_bytes <= PAUSE_BYTES and partition in self._paused:
                self._paused.remove(partition)
                self._cursor.resume(partition)

    def lag(self, partition: Partition) -> int | None:
        """Records not yet handed out; None while the log's end is not known."""
        unfetched = self._cursor.lag(partition)
        return None if unfetched is None else unfetched + len(self._queues[partition])

    @property
    def caught_up(self) -> bool:
        return all(self.lag(partition) == 0 for partition in self._queues)

    @property
    def nbytes(self) -> int:
        return sum(self._bytes.values())
