"""A workload's recent captures, read from the tail of the summaries topic on demand."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from kerneltide.analysis.log_messages import messages, records
from kerneltide.events.summary import Summary
from kerneltide.log.protocol import Log, Record
from kerneltide.reports.page.listing import ListedCapture
from kerneltide.serve.page_log import new_assembler, partition_of
from kerneltide.wire.pulses import is_pulse

CAPTURES_PER_SOURCE = 60
#: A large job keeps fewer for each source, down to one.
CAPTURES_PER_WORKLOAD = 4_000
_FIRST_READ = 256
#: An agent without pulses sends about as many summaries without events, which hold step times.
_MESSAGES_PER_CAPTURE = 2
_MAX_READ = 32_768
_MAX_HELD_BYTES = 64 << 20
_READ_S = 5.0

#: The first and last log times of some stretches, in order.
Spans = Sequence[tuple[int, int]]


class CaptureIndex:
    def __init__(self, log: Log, workload: str) -> None:
        self._log = log
        self._key = workload.encode()
        self._partition = partition_of(log, "summaries", self._key)
        self._captures: dict[str, ListedCapture] = {}
        self._windows: dict[str, set[int]] = {}
        self._assembler = new_assembler()
        self._offset: int | None = None
        self._lock = threading.Lock()

    def captures(self, spans_ms: Spans, sources: int) -> list[ListedCapture]:
        """Oldest first. The fleet's state says when captures came, and the workload's size."""
        with self._lock:
            end = self._offset_after(spans_ms[-1][1])
            wanted = min(max(sources, 1) * CAPTURES_PER_SOURCE, max(CAPTURES_PER_WORKLOAD, sources))
            wanted *= _MESSAGES_PER_CAPTURE
            if self._offset is None or end - self._offset > _MAX_READ:
                found: Iterator[Record] = iter(self._read_back(end, wanted, spans_ms))
            else:
                found = filter(self._is_own, records(self._log, self._partition, self._offset, end))
            for message, record in messages(found, self._assembler):
                if isinstance(message, Summary):
                    self._add(message, record.time_ms)
            self._offset = max(end, self._offset or 0)
            self._trim()
            return sorted(self._captures.values(), key=lambda c: (c.start_ms, c.logged_ms))

    def _offset_after(self, time_ms: int) -> int:
        return self._log.offsets_for_time([self._partition], time_ms + 1)[self._partition]

    def _is_own(self, record: Record) -> bool:
        return record.key == self._key and not is_pulse(record.value)

    def _read_back(self, end: int, wanted: int, spans_ms: Spans) -> list[Record]:
        """The workload's last `wanted` summaries, or as many as the limits allow."""
        oldest = self._log.beginning_offsets([self._partition])[self._partition]
        deadline_s, size, held_bytes = time.monotonic() + _READ_S, _FIRST_READ, 0
        found: list[Record] = []
        left = _MAX_READ
        while end > oldest and len(found) < wanted and held_bytes < _MAX_HELD_BYTES and left > 0:
            start = max(end - size, oldest)
            read = list(records(self._log, self._partition, start, end))
            found[:0] = earlier = list(filter(self._is_own, read))
            held_bytes += sum(len(record.value) for record in earlier)
            end, size, left = start, min(size * 2, 8 * _FIRST_READ), left - size
            # Between two stretches there may be millions of pulses, and no capture.
            before_ms = [last for first, last in spans_ms if read and first <= read[0].time_ms]
            if before_ms and before_ms[-1] < read[0].time_ms:
                end, size = min(end, self._offset_after(before_ms[-1])), _FIRST_READ
            if time.monotonic() > deadline_s:
                break
        return found[-wanted:]

    def _add(self, summary: Summary, logged_ms: int) -> None:
        info = summary.capture
        if not info.events:
            return
        if (capture_id := info.id) not in self._captures:
            self._captures[capture_id] = ListedCapture.of(info, logged_ms=logged_ms)
            self._windows[capture_id] = set()
        if summary.index not in self._windows[capture_id]:
            self._windows[capture_id].add(summary.index)
            self._captures[capture_id].add(summary)

    def _trim(self) -> None:
        sources = len({(c.host, c.rank) for c in self._captures.values()}) or 1
        limit = max(min(CAPTURES_PER_SOURCE, CAPTURES_PER_WORKLOAD // sources), 1)
        kept: Counter[tuple[str, int]] = Counter()
        for capture in reversed(list(self._captures.values())):
            kept[source := (capture.host, capture.rank)] += 1
            if kept[source] > limit or len(kept) > _MAX_READ:
                del self._captures[capture.id], self._windows[capture.id]
