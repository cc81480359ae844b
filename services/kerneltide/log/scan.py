"""Reads a finite stretch of a log without joining a group."""

import heapq
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing

from kerneltide.log.protocol import Expired, Log, LogUnavailable, Partition, Reader, Record
from kerneltide.log.topics import Topic

STALL_TIMEOUT_S = 30.0


def all_partitions(log: Log, *topics: Topic) -> list[Partition]:
    return [Partition(topic, n) for topic in topics for n in range(log.partitions(topic))]


def scan(log: Log, spans: Mapping[Partition, tuple[int, int]]) -> Iterator[Record | Expired]:
    """Yield offsets [start, end) of each partition, merged by append time.

    Holds no more than one poll's worth of each partition.
    """
    wanted = {partition: span for partition, span in sorted(spans.items()) if span[0] < span[1]}
    if wanted:
        with closing(log.reader()) as reader:
            lanes = _Lanes(log.name, reader, wanted)
            yield from heapq.merge(*map(lanes.lane, wanted), key=_append_time_ms)


def _append_time_ms(item: Record | Expired) -> int:
    return item.time_ms if isinstance(item, Record) else -1


class _Lanes:
    """One iterator for each partition over one reader, which pauses those that have a backlog."""

    def __init__(
        self, log_name: str, reader: Reader, spans: Mapping[Partition, tuple[int, int]]
    ) -> None:
        self._log_name = log_name
        self._reader = reader
        self._ends = {partition: end for partition, (_, end) in spans.items()}
        self._backlogs: dict[Partition, deque[Record | Expired]] = {p: deque() for p in spans}
        for partition, (start, _) in spans.items():
            reader.seek(partition, start)

    def lane(self, partition: Partition) -> Iterator[Record | Expired]:
        backlog = self._backlogs[partition]
        while backlog or self._fill(partition):
            yield backlog.popleft()

    def _fill(self, partition: Partition) -> bool:
        deadline = time.monotonic() + STALL_TIMEOUT_S
        self._reader.resume(partition)
        while partition in self._ends and not self._backlogs[partition]:
            if time.monotonic() > deadline:
                raise LogUnavailable(f"{self._log_name} sent nothing for {STALL_TIMEOUT_S:.0f} s")
            self._poll()
        return bool(self._backlogs[partition])

    def _poll(self) -> None:
        polled = self._reader.poll(0.2)
        for expired in polled.expired:
            self._backlogs[expired.partition].append(expired)
        for record in polled.records:
            if record.offset < self._ends[record.partition]:
                self._backlogs[record.partition].append(record)
        for partition, end in list(self._ends.items()):
            if self._reader.position(partition) >= end:
                self._reader.drop(partition)
                del self._ends[partition]
            elif self._backlogs[partition]:
                self._reader.pause(partition)
