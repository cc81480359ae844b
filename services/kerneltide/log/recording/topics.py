"""Reads a range of event time from the live raw topics, in no group."""

import time
from collections.abc import Iterator

from kerneltide.base.errors import InputError
from kerneltide.base.wording import utc_text
from kerneltide.events.losses import Notice, notice
from kerneltide.log import set_aside
from kerneltide.log.protocol import Expired, Log, Partition, Record
from kerneltide.log.recording.entry import Entry, Progress, select
from kerneltide.log.recording.selection import Selection
from kerneltide.log.scan import all_partitions, scan
from kerneltide.log.topics import RAW_TOPICS

#: A capture is appended after it ends, unless its host's clock is ahead by more than this.
CLOCK_ALLOWANCE_MS = 3_600_000
_SECOND_NS = 10**9


def read_topics(
    log: Log, selection: Selection, notices: list[Notice], progress: Progress = None
) -> Iterator[Entry]:
    """Yield the selected messages that the topics hold now, in the order of their appending."""
    partitions = all_partitions(log, *RAW_TOPICS)
    if not partitions:
        raise InputError(
            f"{log.name} has no topics under this prefix: check --kafka, --data and --prefix"
        )
    starts, ends = log.beginning_offsets(partitions), log.end_offsets(partitions)
    if any(starts.values()) and (selection.since_ns, selection.until_ns) != (None, None):
        notices += _check_retained(log, selection, _oldest_ns(log, starts, ends), starts)
    if selection.since_ns is not None:
        since_ms = min(selection.since_ns, time.time_ns()) // 1_000_000
        starts = log.offsets_for_time(partitions, since_ms - CLOCK_ALLOWANCE_MS)
    # An old trace can be published at any time, so --until never shortens the scan.
    spans = {partition: (starts[partition], ends[partition]) for partition in partitions}
    entries = select(_entries(log, spans, notices, progress), selection, log.name, notices)
    return _not_set_aside(entries, log, notices)


def _not_set_aside(entries: Iterator[Entry], log: Log, notices: list[Notice]) -> Iterator[Entry]:
    losses, told = set_aside.read_set_aside(log), set()
    for entry in entries:
        if not (losses and entry.capture and (loss := losses.get(entry.capture.id))):
            yield entry
        elif loss.capture_id not in told:
            told.add(loss.capture_id)
            name = f"It is {loss.capture_id} of {entry.capture.source.workload}: {loss.cause}."
            notices.append(notice(log.name, loss.reason, entry.capture.events, name))


def _entries(
    log: Log, spans: dict[Partition, tuple[int, int]], notices: list[Notice], progress: Progress
) -> Iterator[Entry]:
    total = sum(max(end - start, 0) for start, end in spans.values())
    for done, item in enumerate(scan(log, spans)):
        if progress:
            progress(done, total)
        if isinstance(item, Expired):
            count = max(item.oldest - item.wanted, 1)
            notices.append(notice(log.name, "expired", count, f"In {_named(item.partition)}."))
        else:
            yield Entry.from_record(item)


def _oldest_ns(
    log: Log, starts: dict[Partition, int], ends: dict[Partition, int]
) -> dict[Partition, int]:
    """When the first message of each partition that has any began, to the second."""
    firsts = {p: (start, min(start + 1, ends[p])) for p, start in starts.items()}
    oldest_ns = {}
    for record in scan(log, firsts):
        if isinstance(record, Record):
            start_ns, _ = Entry.from_record(record).span_ns
            oldest_ns[record.partition] = start_ns // _SECOND_NS * _SECOND_NS
    return oldest_ns


def _check_retained(
    log: Log, selection: Selection, oldest_ns: dict[Partition, int], starts: dict[Partition, int]
) -> list[Notice]:
    """Refuse a range that begins before all that retention has left."""
    if not oldest_ns:
        raise InputError(f"that range has expired: retention has left no data in {log.name}")
    since_ns, until_ns, first_ns = selection.since_ns, selection.until_ns, min(oldest_ns.values())
    if (since_ns is not None and since_ns < first_ns) or (
        until_ns is not None and until_ns <= first_ns
    ):
        raise InputError(
            f"that range has expired, in whole or in part: the oldest data in {log.name} is from "
            f"{utc_text(first_ns)}. Use --since {utc_text(first_ns)} or later."
        )
    # A limit on size trims busy partitions sooner than quiet ones.
    short = [p for p, ns in oldest_ns.items() if starts[p] and since_ns and since_ns < ns]
    if not short:
        return []
    shortest = max(short, key=oldest_ns.__getitem__)
    detail = (
        f"Some may have been in the range: {_named(shortest)} now begins at "
        f"{utc_text(oldest_ns[shortest])}."
    )
    return [notice(log.name, "expired", len(short), detail)]


def _named(partition: Partition) -> str:
    return f"partition {partition.number} of {partition.topic}"
