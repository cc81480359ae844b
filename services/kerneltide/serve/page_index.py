"""A workload's recent captures: those in its index, and any from before it had one."""

import time
from collections.abc import Iterable

from kerneltide.analysis.log_messages import messages, records
from kerneltide.events.summary import Summary
from kerneltide.fleet import index
from kerneltide.fleet.listing import ListedCapture
from kerneltide.log.protocol import Log
from kerneltide.serve.page_log import new_assembler, partition_of

_FIRST_READ, _MAX_READ = 256, 32_768
_READ_S = 5.0


def in_order(captures: Iterable[ListedCapture]) -> list[ListedCapture]:
    """Oldest first. None began after it was logged, whatever its machine's clock said."""
    return sorted(captures, key=lambda c: (min(c.start_ms, c.logged_ms), c.logged_ms))


def before_the_index(log: Log, workload: str, until_ms: int) -> list[ListedCapture]:
    """The first release kept no index. Read back from then until enough are found."""
    key = workload.encode()
    partition, deadline_s = partition_of(log, "summaries", key), time.monotonic() + _READ_S
    end = log.offsets_for_time([partition], until_ms + 1)[partition]
    oldest = max(log.beginning_offsets([partition])[partition], end - _MAX_READ)
    found: dict[str, ListedCapture] = {}
    windows: set[tuple[str, int]] = set()
    size = _FIRST_READ
    while end > oldest and time.monotonic() < deadline_s:
        start = max(end - size, oldest)
        own = (record for record in records(log, partition, start, end) if record.key == key)
        for summary, record in messages(own, new_assembler()):
            if isinstance(summary, Summary) and summary.capture.events:
                info = summary.capture
                if (info.id, summary.index) not in windows:
                    windows.add((info.id, summary.index))
                    listed = ListedCapture.of(info, logged_ms=record.time_ms)
                    found.setdefault(info.id, listed).add(summary)
        end, size = start, min(2 * size, 8 * _FIRST_READ)
        if len(found) >= index.CAPTURES_PER_WORKLOAD:
            break
    return in_order(found.values())


def joined(earlier: list[ListedCapture], indexed: list[ListedCapture]) -> list[ListedCapture]:
    """Each source keeps as many as the index would."""
    by_source: dict[tuple[str, int], dict[str, ListedCapture]] = {}
    for capture in (*earlier, *in_order(indexed)):
        by_source.setdefault((capture.host, capture.rank), {})[capture.id] = capture
    kept = index.kept_of_each(max(len(by_source), 1))
    return in_order(c for own in by_source.values() for c in list(own.values())[-kept:])
