"""Finds a workload's messages in the log, reading no more than a page view is worth."""

import time
from collections.abc import Callable, Iterator, Mapping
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
#: Captures that were logged further apart are searched for one by one.
_APART_MS = 20_000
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
    logged_ms: Mapping[str, int],
    keep: Callable[[_Message], _Message] = lambda message: message,
) -> dict[str, list[_Message]]:
    """The windows of each of these captures in order, or as many of them as the log has."""
    partition, deadline_s = partition_of(log, topic, key), time.monotonic() + _SEARCH_S
    found: dict[str, dict[int, _Message]] = {capture_id: {} for capture_id in logged_ms}
    log_end = log.end_offsets([partition])[partition]

    def own(start: int, end: int) -> Iterator[Record]:
        for record in records(log, partition, start, end):
            if time.monotonic() > deadline_s:
                return
            if record.key == key and not is_pulse(record.value):
                yield record

    def search(ids: list[str]) -> None:
        read, missing = (0, 0), {each for each in ids if not _is_whole(found[each])}
        for reach_ms in _REACHES_MS:
            if not missing or time.monotonic() > deadline_s:
                return
            start, end = (
                log.offsets_for_time([partition], max(time_ms, 0))[partition]
                for time_ms in (logged_ms[ids[0]] - reach_ms, logged_ms[ids[-1]] + reach_ms)
            )
            unread = own(start, end) if (start, end) != read else ()
            for message, _ in messages(unread, new_assembler()):
                if isinstance(message, kind) and (capture_id := message.capture.id) in found:
                    found[capture_id][message.index] = keep(message)
                    missing -= {capture_id} if _is_whole(found[capture_id]) else set()
                    if not missing:
                        return
            read = start, end
            if end >= log_end and all(_has_no_gap(found[each]) for each in ids):
                return  # The rest is still to arrive.

    for ids in _logged_together(logged_ms):
        search(ids)
    return _in_order(found)


def _logged_together(logged_ms: Mapping[str, int]) -> list[list[str]]:
    runs: list[list[str]] = []
    for capture_id in sorted(logged_ms, key=logged_ms.__getitem__):
        if not runs or logged_ms[capture_id] - logged_ms[runs[-1][-1]] > _APART_MS:
            runs.append([])
        runs[-1].append(capture_id)
    return runs


def _is_whole(windows: dict[int, _Message]) -> bool:
    return _has_no_gap(windows) and windows[len(windows) - 1].last


def _has_no_gap(windows: dict[int, _Message]) -> bool:
    return len(windows) == max(windows, default=0) + 1


def _in_order(found: dict[str, dict[int, _Message]]) -> dict[str, list[_Message]]:
    return {key: [own[index] for index in sorted(own)] for key, own in found.items() if own}
