"""Finds a workload's messages in the log, reading no more than a page view is worth."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from kerneltide.analysis.log_messages import messages, records
from kerneltide.events.graph import Graph
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.log.partitioner import partition_for
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.log.topics import Topic
from kerneltide.wire.parts import Assembler
from kerneltide.wire.pulses import is_pulse

_Message = TypeVar("_Message", Summary, Graph, Window)

#: A search widens from the times at which the captures' summaries were logged, by these steps.
_REACHES_MS = (2_000, 30_000, 600_000, 6 * 3_600_000, 7 * 86_400_000)
_SEARCH_S = 20.0
_MAX_PENDING_BYTES = 256 << 20


class Refusal(Exception):
    """A request that cannot be met, with its HTTP status and words for the user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def partition_of(log: Log, topic: Topic, key: bytes) -> Partition:
    return Partition(topic, partition_for(key, max(log.partitions(topic), 1)))


def new_assembler() -> Assembler:
    return Assembler(max_bytes=_MAX_PENDING_BYTES)


def find_windows(
    log: Log,
    topic: Topic,
    key: bytes,
    kind: type[_Message],
    span_ms: tuple[int, int],
    ids: set[str],
    keep: Callable[[_Message], _Message] = lambda message: message,
) -> dict[str, list[_Message]]:
    """The windows of each of these captures in order, or as many of them as the log has."""
    partition, deadline_s = partition_of(log, topic, key), time.monotonic() + _SEARCH_S
    found: dict[str, dict[int, _Message]] = {capture_id: {} for capture_id in ids}
    missing = set(ids)

    def own(start: int, end: int) -> Iterator[Record]:
        for record in records(log, partition, start, end):
            if time.monotonic() > deadline_s:
                return
            if record.key == key and not is_pulse(record.value):
                yield record

    read, log_end = (0, 0), log.end_offsets([partition])[partition]
    for reach_ms in _REACHES_MS:
        start, end = (
            log.offsets_for_time([partition], max(time_ms, 0))[partition]
            for time_ms in (span_ms[0] - reach_ms, span_ms[1] + reach_ms)
        )
        unread = own(start, end) if (start, end) != read else ()
        for message, _ in messages(unread, new_assembler()):
            if isinstance(message, kind) and message.capture.id in found:
                found[message.capture.id][message.index] = keep(message)
                missing -= {message.capture.id} if _is_whole(found[message.capture.id]) else set()
                if not missing:
                    return _in_order(found)
        read = start, end
        still_arriving = all(map(_has_no_gap, found.values())) and end >= log_end
        if still_arriving or time.monotonic() > deadline_s:
            break
    return _in_order(found)


def _is_whole(windows: dict[int, _Message]) -> bool:
    return _has_no_gap(windows) and windows[len(windows) - 1].last


def _has_no_gap(windows: dict[int, _Message]) -> bool:
    return len(windows) == max(windows, default=0) + 1


def _in_order(found: dict[str, dict[int, _Message]]) -> dict[str, list[_Message]]:
    return {key: [own[index] for index in sorted(own)] for key, own in found.items() if own}
