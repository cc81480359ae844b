"""Reads a finite stretch of a log without joining a group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from kerneltide.log.protocol import Expired, Log, LogUnavailable, Partition, Record
from kerneltide.log.topics import Topic

STALL_TIMEOUT_S = 30.0


def all_partitions(log: Log, *topics: Topic) -> list[Partition]:
    return [Partition(topic, n) for topic in topics for n in range(log.partitions(topic))]


def scan(log: Log, spans: Mapping[Partition, tuple[int, int]]) -> Iterator[Record | Expired]:
    """Yield offsets [start, end) of each partition, in order within a partition."""
    ends = {partition: end for partition, (start, end) in spans.items() if start < end}
    if not ends:
        return
    with closing(log.reader()) as reader:
        for partition in ends:
            reader.seek(partition, spans[partition][0])
        deadline = time.monotonic() + STALL_TIMEOUT_S
        while ends:
            polled = reader.poll(0.2)
            yield from polled.expired
            yield from (r for r in polled.records if r.offset < ends[r.partition])
            for partition in [p for p, end in ends.items() if reader.position(p) >= end]:
                reader.drop(partition)
                del ends[partition]
            if polled.records:
                deadline = time.monotonic() + STALL_TIMEOUT_S
            elif ends and time.monotonic() > deadline:
                raise LogUnavailable(f"{log.name} sent nothing for {STALL_TIMEOUT_S:.0f} s")


def read_partition(log: Log, partition: Partition) -> Iterator[Record]:
    """Yield what a partition holds now, from its oldest record."""
    span = log.beginning_offsets([partition])[partition], log.end_offsets([partition])[partition]
    return (item for item in scan(log, {partition: span}) if isinstance(item, Record))


def latest_values(log: Log, partition: Partition) -> dict[bytes, Record]:
    """The newest record of each key of a compacted partition, without the deleted keys."""
    latest: dict[bytes, Record] = {}
    for record in read_partition(log, partition):
        latest.pop(record.key or b"", None)
        if record.value:
            latest[record.key or b""] = record
    return latest
