"""Collects a Kineto trace's Python calls and memory events.

They are in no total, so a bad one is left out and costs nothing else.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.details import MemoryEvents
from kerneltide.readers import limits
from kerneltide.readers.columns import Columns
from kerneltide.readers.formats.kineto_events import ABSENT, Args, Call, Event
from kerneltide.readers.formats.kineto_ranks import thread_column
from kerneltide.readers.frame_names import spelled
from kerneltide.readers.numbers import doubles_to_ns, integers, microseconds_to_ns
from kerneltide.readers.reading import Tally
from kerneltide.readers.stacks import Calls

#: Gives a thread's name, or None if it belongs to another rank of a merged trace.
ThreadName = Callable[[tuple[Any, ...]], str | None]
_Table = TypeVar("_Table", Calls, MemoryEvents)


class KinetoDetails:
    def __init__(self, tally: Tally) -> None:
        self._tally, self._is_merged = tally, False
        self._calls, self._memory = Columns(Calls, tally), Columns(MemoryEvents, tally)
        self._names = self._calls.pending_texts()
        self._call_threads = self._calls.pending_texts()
        self._memory_threads = self._memory.pending_texts()

    def add_calls(self, events: list[Event], args: list[Args], _kind: Array) -> None:
        if self._has_room(self._calls, len(events)):
            self._calls.append(
                start_ns=microseconds_to_ns([event.ts for event in events]),
                dur_ns=microseconds_to_ns([event.dur for event in events]),
                thread=thread_column(self._call_threads, events, args),
                name=self._names.column([event.name for event in events]),
            )

    def add_plain_calls(self, calls: list[Call]) -> None:
        if self._has_room(self._calls, len(calls)):
            pids, tids = [call.pid for call in calls], [call.tid for call in calls]
            self._calls.append(
                start_ns=doubles_to_ns([call.ts for call in calls]),
                dur_ns=doubles_to_ns([call.dur for call in calls]),
                thread=self._call_threads.steady_column(pids, tids),
                name=self._names.column([call.name for call in calls]),
            )

    def add_memory(self, events: list[Event], args: list[Args]) -> None:
        if self._has_room(self._memory, len(events)):
            on_gpu = integers([a.device_type for a in args], 0) > 0
            self._memory.append(
                start_ns=microseconds_to_ns([event.ts for event in events]),
                thread=thread_column(self._memory_threads, events, args),
                on_gpu=on_gpu,
                device=np.where(on_gpu, integers([a.device_id for a in args], 0).clip(0), -1),
                size_bytes=integers([a.changed_bytes for a in args], ABSENT),
                allocated_bytes=integers([a.allocated_bytes for a in args], 0).clip(0),
                reserved_bytes=integers([a.reserved_bytes for a in args], 0).clip(0),
                address=integers([a.address for a in args], 0),
            )

    def of_process(
        self, thread_name: ThreadName, base_ns: int, *, is_merged: bool
    ) -> tuple[Calls, MemoryEvents]:
        self._is_merged = is_merged
        return self._own_calls(thread_name, base_ns), self._own_memory(thread_name, base_ns)

    def _own_calls(self, thread_name: ThreadName, base_ns: int) -> Calls:
        names = list(self._names)
        texts = spelled([name if isinstance(name, str) else "" for name in names])
        self._calls.spell(self._names, dict(zip(names, texts, strict=True)).__getitem__)
        dur_ns = self._calls.column("dur_ns")
        is_sound = (dur_ns >= 0) & (dur_ns <= limits.MAX_DURATION_NS)
        is_sound &= np.array(list(map(bool, self._calls.strings))).take(self._calls.column("name"))
        return self._finished(self._calls, self._call_threads, thread_name, is_sound, base_ns)

    def _own_memory(self, thread_name: ThreadName, base_ns: int) -> MemoryEvents:
        columns = self._memory
        is_sound = columns.column("device") < limits.MAX_DEVICES
        for name in ("size_bytes", "allocated_bytes", "reserved_bytes"):
            size_bytes = columns.column(name)
            is_sound &= (size_bytes > -limits.MAX_MEMORY_BYTES) & (
                size_bytes < limits.MAX_MEMORY_BYTES
            )
        return self._finished(columns, self._memory_threads, thread_name, is_sound, base_ns)

    def _has_room(self, columns: Columns[Any], rows: int) -> bool:
        if columns.rows + rows <= limits.MAX_DETAILS:
            return True
        self._tally.add("detail_left_out", rows)
        return False

    def _finished(
        self,
        columns: Columns[_Table],
        threads: Memo[int],
        thread_name: ThreadName,
        is_sound: Array,
        base_ns: int,
    ) -> _Table:
        is_own = np.zeros(len(columns.strings), np.bool_)
        is_own[[number for ids, number in threads.items() if thread_name(ids) is not None]] = True
        columns.spell(threads, lambda ids: thread_name(ids) or "")
        own = is_own.take(columns.column("thread"))
        start_ns = columns.column("start_ns")
        is_sound &= (start_ns >= 0) & (start_ns <= limits.MAX_TIME_NS - base_ns)
        self._tally.add("detail_left_out", len(where(own & ~is_sound)))
        if self._is_merged:
            columns, is_sound = columns.part(own), is_sound[own]
        columns.column("start_ns")[:] += base_ns
        return columns.finish(is_sound)[0]
