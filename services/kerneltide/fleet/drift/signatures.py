"""Decides what is compared with what.

A signature is a kernel with its operator, grid, shapes, load bucket and position in its graph, so
equal signatures should take equal time. A series is what is tested and reported: all signatures of
one kernel, or of one operator.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from kerneltide.base.names import stem
from kerneltide.columns.table import Array
from kerneltide.events.summary import KernelTotals, Summary
from kerneltide.events.vendors import Work
from kerneltide.events.words import marked
from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.names import short_name

#: Signature 0 and series 0 stand for the GPU as a whole: what all its kernels do together.
WHOLE = 0
#: A limit on the state of one workload on one model of GPU.
MAX_SERIES = 1_024
#: The "model" of a process that uses no GPU.
HOST_MODEL = "\0host"
#: Operators that mostly wait, for other ranks or for data.
_WAITING = re.compile(r"c10d|gloo|record_param_comms|wait_tensor|DataLoader")
_TEXT_COLUMNS = ("name", "op", "shapes", "grid", "bucket", "graph_launch")


class Series(msgspec.Struct, gc=False):
    kind: Literal["kernel", "op", "gpu"]
    #: Without a compile counter, and as first seen.
    key: str
    name: str
    #: The age of its `Signatures` when it was first seen.
    born: int = 0

    @property
    def id(self) -> tuple[str, str]:
        return self.kind, self.key

    @property
    def short_name(self) -> str:
        return short_name(self.kind, self.name)


class Layout(NamedTuple):
    """Entry i adds row `rows[i]` of a table to the signature `signatures[slots[i]]`."""

    rows: Array
    slots: Array
    signatures: Array
    #: By slot: its series; and for an operator one of its rows, else -1.
    series: Array
    op_row: Array
    #: By slot: whether its time counts towards the GPU's. An operator's is its kernels' again.
    own_time: Array
    #: The GPU's rows of computation, and those of them that could have a baseline.
    computing: Array
    comparable: Array


class Observation(NamedTuple):
    """One GPU in one window, by slot of the layout."""

    table: KernelTotals
    layout: Layout
    log_ns: Array
    time_ns: Array

    def rows_of(self, series: int) -> Array:
        return np.unique(self.layout.rows[self.layout.series[self.layout.slots] == series])

    def main_operator(self, rows: Array) -> str:
        table = self.table
        return table.strings[int(np.bincount(table.op[rows], table.total_ns[rows]).argmax())]


class _Entry(NamedTuple):
    row: int
    kind: Literal["kernel", "op"]
    name: str
    signature: int
    own_time: bool = True


class Signatures(msgspec.Struct, dict=True):
    """Numbers the signatures and series of one workload on one model of GPU."""

    on_host: bool = False
    #: The most windows that any of its GPUs has had.
    age: int = 0
    numbers: dict[int, int] = msgspec.field(default_factory=lambda: {0: WHOLE})
    #: By signature: its series, and the age at which it was first seen.
    series_of: list[int] = msgspec.field(default_factory=lambda: [WHOLE])
    born: list[int] = msgspec.field(default_factory=lambda: [0])
    series: list[Series] = msgspec.field(default_factory=lambda: [Series("gpu", "", "")])

    @cached_property
    def _layouts(self) -> dict[object, Layout]:
        return {}

    @cached_property
    def series_numbers(self) -> dict[tuple[str, str], int]:
        return {series.id: i for i, series in enumerate(self.series)}

    @cached_property
    def primary(self) -> Array:
        """By series: whether it is one of those that the GPU's time is divided among."""
        return np.array([s.kind == ("op" if self.on_host else "kernel") for s in self.series])

    def named(self, name: str) -> list[int]:
        """Find kernels and operators by their full or short name."""
        matches = [stem(name) == s.key or name == s.short_name for s in self.series]
        return [number for number, match in enumerate(matches) if match and number != WHOLE]

    def observe(self, table: KernelTotals, device: int, config: DriftConfig) -> Observation:
        layout = self._layout(table, device, config)
        rows, slots, size = layout.rows, layout.slots, len(layout.signatures)
        counts = table.count[rows]
        typical_ns = np.bincount(slots, table.median_ns[rows] * counts, size)
        calls = np.bincount(slots, counts, size)
        calls = np.where(layout.op_row >= 0, table.op_calls[layout.op_row], calls)
        time_ns = np.maximum(typical_ns, 1.0)
        return Observation(table, layout, np.log(time_ns / np.maximum(calls, 1)), time_ns)

    def _layout(self, table: KernelTotals, device: int, config: DriftConfig) -> Layout:
        columns = (*_TEXT_COLUMNS, "device", "work", "graph_position")
        key = (device, table.strings, *[getattr(table, name).tobytes() for name in columns])
        if layout := self._layouts.get(key):
            return layout
        rows = _comparable_rows(table, device)
        entries = list(self._entries(table, rows, config))
        known = all(entry.signature in self.numbers for entry in entries)
        computing = np.flatnonzero((table.device == device) & (table.work == Work.COMPUTATION))
        comparable = np.intersect1d(rows, computing, assume_unique=True)
        layout = Layout._make(
            [*self._numbered(entries, config.max_signatures), computing, comparable]
        )
        # With a new signature in it, the same table is laid out differently the next time.
        if known:
            # A job has few layouts, unless they never repeat and keeping them is of no use.
            if len(self._layouts) >= 64:
                self._layouts.clear()
            self._layouts[key] = layout
        return layout

    def _entries(self, table: KernelTotals, rows: Array, config: DriftConfig) -> Iterator[_Entry]:
        texts = [table.text(getattr(table, column)[rows]) for column in _TEXT_COLUMNS]
        positions = table.graph_position[rows].tolist()
        for row, position, *words in zip(rows.tolist(), positions, *texts, strict=True):
            name, op, shapes, grid, bucket, graph = words
            if self.on_host:
                yield _Entry(row, "op", name, _hash("host", name, shapes))
                continue
            place = (stem(name), stem(op), grid, graph, str(position))
            signature = _hash("kernel", *place, shapes, bucket)
            yield _Entry(row, "kernel", name, signature)
            # Only signatures never seen before feed the coarser one, so it gains a baseline
            # only where shapes or context lengths keep changing.
            if self.age and signature not in self.numbers and (grid or not shapes):
                coarse = re.sub(r",?\bkv=\d+", "", bucket)
                by_context = coarse != bucket and re.search(config.context_kernels, name)
                if (shapes or coarse != bucket) and not by_context:
                    yield _Entry(row, "kernel", name, _hash("coarse", *place, coarse), False)
            # A graph is an operator of sorts, where the bucket says how much work it was given.
            if op := op or graph * bool(bucket):
                yield _Entry(row, "op", op, _hash("op", stem(op), shapes, bucket), False)

    def _numbered(self, entries: list[_Entry], limit: int) -> list[Array]:
        slot_of: dict[int, int] = {}
        firsts, rows, slots = [], [], []
        for entry in entries:
            if (number := self._number(entry, limit)) is None:
                continue
            if number not in slot_of:
                slot_of[number] = len(slot_of)
                firsts.append(entry)
            rows.append(entry.row)
            slots.append(slot_of[number])
        per_call = [e.row if e.kind == "op" and not self.on_host else -1 for e in firsts]
        series = [self.series_of[number] for number in slot_of]
        indices = (rows, slots, list(slot_of), series, per_call)
        own_time = np.array([entry.own_time for entry in firsts], np.bool_)
        return [*(np.array(column, np.intp) for column in indices), own_time]

    def _number(self, entry: _Entry, limit: int) -> int | None:
        if entry.signature not in self.numbers:
            key = (entry.kind, stem(entry.name))
            is_new = key not in self.series_numbers
            if len(self.numbers) >= limit or (is_new and len(self.series) >= MAX_SERIES):
                return None
            if is_new:
                self.series_numbers[key] = len(self.series)
                self.series.append(Series(*key, entry.name, self.age))
                vars(self).pop("primary", None)
            self.numbers[entry.signature] = len(self.numbers)
            self.series_of.append(self.series_numbers[key])
            self.born.append(self.age)
        return self.numbers[entry.signature]

    def keep(self, signatures: Array) -> Array:
        """Renumber down to these signatures, in order, and return the series that remain."""
        series, series_of = np.unique(np.array(self.series_of)[signatures], return_inverse=True)
        hashes = list(self.numbers)
        self.numbers = {hashes[old]: new for new, old in enumerate(signatures.tolist())}
        self.born = [self.born[old] for old in signatures.tolist()]
        self.series_of = series_of.tolist()
        self.series = [self.series[old] for old in series.tolist()]
        vars(self).clear()
        return series


def host_table(summary: Summary) -> KernelTotals:
    """Let a process that uses no GPU be watched as one is, with its operators for kernels."""
    ops = summary.host_ops
    ops = ops.take(~marked(ops.strings, _WAITING.search)[ops.op] & (ops.median_ns > 0))
    same = {name: getattr(ops, name) for name in ("op", "shapes", "count", "total_ns", "median_ns")}
    return KernelTotals.of(ops.strings, device=-1, name=ops.op, **same)


def _comparable_rows(table: KernelTotals, device: int) -> Array:
    """Rows whose time says something of speed."""
    # The size of a copy or a fill is known only from its operator's shapes.
    fills = marked(table.strings, re.compile("Memset|__amd_rocclr_fillBuffer").match)[table.name]
    unsized = ((table.work == Work.MEMCPY) | fills) & (table.shapes == 0)
    usable = (table.device == device) & (table.work != Work.COMM) & ~unsized
    # Calls launched before the capture began are an accidental sample of a kernel's shapes.
    placed = (table.op != 0) | (table.graph_position >= 0)
    usable &= placed | ~np.isin(table.name, table.name[usable & placed])
    return np.flatnonzero(usable)


def _hash(*words: str) -> int:
    text = "\0".join(words).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little", signed=True)
