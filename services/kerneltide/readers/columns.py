"""Collects a file's rows as columns, and makes a sealed capture of them. For all formats."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array, Table, constant, is_constant
from kerneltide.events.bad_records import strays
from kerneltide.events.capture import Capture, CaptureInfo, seal, time_order, with_overhead
from kerneltide.events.details import MemoryEvents
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents, Spans
from kerneltide.events.vendors import VendorTable
from kerneltide.readers import limits
from kerneltide.readers.numbers import NO_TIME, integer, integers
from kerneltide.readers.reading import Tally
from kerneltide.readers.stacks import Calls, with_details

_Events = TypeVar("_Events", bound=Table)

#: A clock that reads less than this at a trace's first event may well have started at 0.
_YOUNG_CLOCK_NS = 60 * 10**9
#: This many characters are within the limit for names, however many bytes each takes.
_ALWAYS_SHORT = limits.MAX_NAME_BYTES // 4


def spans(starts: Sequence[Any], ends: Sequence[Any]) -> dict[str, Array]:
    """Make the time columns from first and last nanoseconds, however they are spelled."""
    start_ns, end_ns = integers(starts, NO_TIME), integers(ends, NO_TIME)
    dur_ns = np.where(end_ns == NO_TIME, NO_TIME, end_ns - start_ns)
    return {"start_ns": start_ns, "dur_ns": dur_ns}


def grid_text(sizes: Sequence[object]) -> str:
    """Spell three grid sizes and three block sizes."""
    numbers = [integer(size, 0) for size in sizes]
    return "{}x{}x{}/{}x{}x{}".format(*numbers) if all(numbers) else ""


class Columns(Generic[_Events]):
    """The growing columns of one table. A column that never gets a value takes no memory."""

    def __init__(self, table: type[_Events], tally: Tally) -> None:
        self._table = table
        self._tally = tally
        self._data: dict[str, bytearray] = {}
        self.rows = 0
        self.strings = [""]

    def add_string(self, text: str) -> int:
        if not text:
            return 0
        self.strings.append(self._bounded(text))
        return len(self.strings) - 1

    def texts(self, spell: Callable[[Any], str] = str) -> Memo[int]:
        """Return a map from raw values to the text column's numbers."""
        return Memo(lambda key: 0 if key is None else self.add_string(spell(key)))

    def pending_texts(self) -> Memo[int]:
        """Like `texts`, where the file may give the text only later. `spell` fills it in."""
        return Memo(lambda _: self.add_string("?"))

    def spell(self, pending: Memo[int], text_of: Callable[[Any], str]) -> None:
        for key, number in pending.items():
            self.strings[number] = self._bounded(text_of(key))

    def _bounded(self, text: str) -> str:
        """Cut a name down to the limit. The hash keeps different names different."""
        if len(text) <= _ALWAYS_SHORT or len(encoded := text.encode()) <= limits.MAX_NAME_BYTES:
            return text
        self._tally.add("name_shortened")
        suffix = "...#" + hashlib.blake2b(encoded, digest_size=8).hexdigest()
        return encoded[: limits.MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix

    def append(self, **columns: Any) -> None:
        """Add rows. A scalar stands for a column; one that is left out holds its fill value."""
        specs, rows = self._table.columns(), len(columns["start_ns"])
        for name, values in columns.items():
            if name in self._data or np.count_nonzero(values != specs[name].fill):
                whole = values if isinstance(values, np.ndarray) else np.full(rows, values)
                self._padded(name).extend(np.ascontiguousarray(whole, specs[name].dtype).data)
        self.rows += rows
        limits.check_events(self.rows)

    def column(self, name: str) -> Array:
        """A view to change in place, once all rows are in."""
        return np.frombuffer(self._padded(name), self._table.columns()[name].dtype)

    def _padded(self, name: str) -> bytearray:
        spec = self._table.columns()[name]
        data = self._data.setdefault(name, bytearray())
        if missing := self.rows - len(data) // np.dtype(spec.dtype).itemsize:
            data.extend(np.full(missing, spec.fill, spec.dtype).data)
        return data

    def part(self, rows: Array) -> "Columns[_Events]":
        """Copy the rows that a mask selects."""
        part = Columns(self._table, self._tally)
        part.strings = self.strings.copy()
        part.append(**{name: self.column(name)[rows] for name in {"start_ns", *self._data}})
        return part

    def finish(self, keep: Array) -> tuple[_Events, Array]:
        """Return the kept rows in time order, and where each stood. Empties this object."""
        arrays = {name: self.column(name) for name in {"start_ns", *self._data}}
        self._data = {}
        arrays = (table := self._table.of(self.strings, **arrays)).arrays()
        strings = table.strings
        order = (
            time_order(table)
            if isinstance(table, Spans)
            else arrays["start_ns"].argsort(kind="stable")
        )
        del table
        if not keep.all():
            order = order[keep[order]]
        # One column at a time, so that sorting never holds the table twice.
        for name, column in arrays.items():
            same = is_constant(column)
            arrays[name] = constant(column[0], len(order), column.dtype) if same else column[order]
        return self._table(strings=strings, **arrays), order


class CaptureBuilder:
    def __init__(self, tally: Tally, vendors: VendorTable | None = None) -> None:
        self.tally, self._vendors = tally, vendors
        self.cpu = Columns(CpuEvents, tally)
        self.gpu = Columns(GpuEvents, tally)
        #: Records of one-off pauses. `thread` is empty where the profiler names none.
        self.overhead = Columns(CpuEvents, tally)
        self._syncs: list[dict[str, Array]] = []
        #: Set by `finish`: for each host row that is no overhead, its position when appended.
        self.cpu_order: Array = np.zeros(0, np.intp)
        #: Their times are final: `finish` adds no base to them.
        self.calls, self.memory = Calls.of(), MemoryEvents.of()

    def add_syncs(self, correlation: Array, **fields: Array) -> None:
        """Add synchronisation records, whose fields go to the calls with their correlation id."""
        self._syncs.append({"correlation": correlation, **fields})

    def part(self, cpu: Array, gpu: Array, overhead: Array, syncs: Array) -> "CaptureBuilder":
        """Copy the rows of one process, which the masks select."""
        part = CaptureBuilder(self.tally, self._vendors)
        part.cpu, part.gpu = self.cpu.part(cpu), self.gpu.part(gpu)
        part.overhead = self.overhead.part(overhead)
        if syncs.any():
            part.add_syncs(**{name: column[syncs] for name, column in self._all_syncs().items()})
        return part

    def finish(self, info: CaptureInfo, base_ns: int = 0) -> Capture:
        """Drop events without a usable time, count from `base_ns`, sort and seal."""
        limits.check_events(self.cpu.rows + self.gpu.rows)
        if self._syncs:
            self._fold_syncs()
        self._keep_backward_calls()
        host_start_ns = self.cpu.column("start_ns")
        zero_is_a_time = not (host_start_ns > _YOUNG_CLOCK_NS).any() or bool(
            ((host_start_ns > 0) & (host_start_ns <= _YOUNG_CLOCK_NS)).any()
        )
        del host_start_ns
        keep, _ = self._screen(self.cpu, base_ns, zero_is_a_time or not info.timed)
        cpu, self.cpu_order = self.cpu.finish(keep)
        keep, dropped = self._screen(self.gpu, base_ns, not info.timed)
        gpu, _ = self.gpu.finish(keep)
        info = msgspec.structs.replace(info, dropped=info.dropped | dropped)
        capture = seal(info, cpu, gpu, self._vendors)
        if len(capture.cpu) < len(cpu):
            self.cpu_order = np.delete(self.cpu_order, strays(cpu, gpu)[0])
        self._tally_bad_records(info, capture.info)
        if self.overhead.rows:
            capture = with_overhead(capture, self._overhead(base_ns))
        del cpu, gpu
        return with_details(capture, self.calls, self._fitting(self.memory, capture.cpu))

    def _fitting(self, memory: MemoryEvents, cpu: CpuEvents) -> MemoryEvents:
        """Keep the latest of those that go with one host event, as many as a message holds."""
        most = limits.MAX_MEMORY_EVENTS_IN_A_ROW
        if len(memory) <= most:
            return memory
        row = cpu.start_ns[1:].searchsorted(memory.start_ns, "right")
        kept = memory.take(np.append(row[:-most] != row[most:], np.ones(most, np.bool_)))
        self.tally.add("detail_left_out", len(memory) - len(kept))
        return kept

    def _tally_bad_records(self, given: CaptureInfo, sealed: CaptureInfo) -> None:
        found = Counter(sealed.bad_records) - Counter(given.bad_records)
        if self.tally.counts["truncated"] or self.tally.counts["unreadable"]:
            del found["records_lost"]  # The damage lost them, and has its own warning.
        for reason, count in found.items():
            self.tally.add(reason, count)

    def _overhead(self, base_ns: int) -> CpuEvents:
        """These are in no total, so one without a usable time is left out without a warning."""
        start_ns, dur_ns = self.overhead.column("start_ns"), self.overhead.column("dur_ns")
        keep = (dur_ns > 0) & (dur_ns <= limits.MAX_DURATION_NS)
        keep &= (start_ns >= 0) & (start_ns <= limits.MAX_TIME_NS - base_ns)
        start_ns += base_ns
        return self.overhead.finish(keep)[0]

    def _all_syncs(self) -> dict[str, Array]:
        return {name: np.concatenate([s[name] for s in self._syncs]) for name in self._syncs[0]}

    def _fold_syncs(self) -> None:
        fields = self._all_syncs()
        ids, first = np.unique(fields.pop("correlation"), return_index=True)
        calls = self.cpu.column("correlation")
        nearest = np.searchsorted(ids, calls).clip(max=len(ids) - 1)
        rows = np.flatnonzero((calls != 0) & (ids[nearest] == calls))
        for name, values in fields.items():
            self.cpu.column(name)[rows] = values[first[nearest[rows]]]

    def _keep_backward_calls(self) -> None:
        """Dropping a call for its duration would cost its GPU events their launch."""
        dur_ns = self.cpu.column("dur_ns")
        bad = (dur_ns < 0) | (dur_ns > limits.MAX_DURATION_NS)
        bad &= self.cpu.column("kind") == CpuKind.API
        dur_ns[bad] = 0
        self.tally.add("repaired", int(bad.sum()), "An API call's bad duration was set to 0.")

    def _screen(
        self, columns: Columns[Any], base_ns: int, zero_is_a_time: bool
    ) -> tuple[Array, dict[str, int]]:
        start_ns, dur_ns = columns.column("start_ns"), columns.column("dur_ns")
        out_of_range = (start_ns < -limits.MAX_TIME_NS) | (start_ns > limits.MAX_TIME_NS - base_ns)
        faults = {
            "zero_timestamp": (start_ns == 0) & (not zero_is_a_time),
            "invalid_time": out_of_range | (dur_ns == NO_TIME),
            "negative_duration": dur_ns < 0,
            "overflowed_duration": dur_ns > limits.MAX_DURATION_NS,
        }
        keep = np.ones(columns.rows, np.bool_)
        dropped = {}
        for reason, faulty in faults.items():
            if count := int(np.count_nonzero(faulty & keep)):
                dropped[reason] = count
                self.tally.add(reason, count)
                keep &= ~faulty
        start_ns += base_ns
        return keep, dropped
