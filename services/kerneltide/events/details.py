"""What travels beside a capture's events: frames, Python's time, and allocations.

These are in no count of events and no part of a capture's id. A row with a time goes wherever the
last host event that starts at or before it goes, so it is in exactly one batch and one window.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self, TypeVar

import msgspec
import numpy as np

from kerneltide.columns.forests import with_ancestors
from kerneltide.columns.scans import NO_ROWS
from kerneltide.columns.table import Array, Code, Id, Int, Rising, Row, Table, Text
from kerneltide.events.raw import Spans
from kerneltide.events.stacks import Stacks


class Frames(Table):
    """Some rows of a capture's `Stacks`, with all their callers. A `frames` column holds an id."""

    #: The row in the whole capture's table, in rising order.
    id: Rising
    #: The id less the caller's id, which is mostly 1 and so packs well. A root's caller is -1.
    above: Int
    frame: Text
    kind: Code

    @classmethod
    def numbered(cls, stacks: Stacks, first_id: int = 0) -> Self:
        rows = np.arange(len(stacks))
        above = np.where(stacks.parent >= 0, rows - stacks.parent, rows + first_id + 1)
        columns = {"id": rows + first_id, "above": above, "frame": stacks.frame}
        return cls.made(stacks.strings, columns | {"kind": stacks.kind})

    def rows_of(self, ids: Array) -> Array:
        """-1 for an id that is not here."""
        if not len(self):
            return np.full(len(ids), -1)
        rows = self.id.searchsorted(ids)
        return np.where(self.id.take(rows, mode="clip") == ids, rows, -1)

    @cached_property
    def parents(self) -> Array:
        """Each row's caller as a row. Whatever a message holds, the result has no cycle."""
        rows = self.rows_of(self.id - self.above)
        return np.where(rows < np.arange(len(self)), rows, -1)

    def used_by(self, *ids: Array) -> Self:
        if not len(self):
            return self
        used = with_ancestors(self.parents, self.rows_of(np.concatenate(ids)))
        return self if used.all() else self.take(used)


class PythonTime(Spans):
    """The longest stretches in which a thread ran Python, and no host event began or ended."""

    thread: Text
    frames: Row


class MemoryEvents(Table):
    """Allocations and releases by PyTorch's allocators, in time order."""

    start_ns: Rising
    thread: Text
    on_gpu: Code
    #: -1 on the host.
    device: Id
    #: Negative for a release.
    size_bytes: Int
    #: The allocator's totals for the device, after this event.
    allocated_bytes: Int
    reserved_bytes: Int
    address: Int
    #: Of an allocation only.
    frames: Row


_Timed = TypeVar("_Timed", PythonTime, MemoryEvents)


class Details(msgspec.Struct, frozen=True):
    frames: Frames = msgspec.field(default_factory=Frames.of)
    python: PythonTime = msgspec.field(default_factory=PythonTime.of)
    memory: MemoryEvents = msgspec.field(default_factory=MemoryEvents.of)

    @property
    def nbytes(self) -> int:
        return self.frames.nbytes + self.python.nbytes + self.memory.nbytes

    def part(self, from_ns: int | None, to_ns: int | None, *ids: Array) -> "Details | None":
        """The rows in [from_ns, to_ns), with the frames that they or `ids` name. None if empty."""
        python, memory = (
            _between(self.python, from_ns, to_ns),
            _between(self.memory, from_ns, to_ns),
        )
        frames = self.frames.used_by(NO_ROWS, python.frames, memory.frames, *ids)
        return (
            Details(frames, python, memory) if len(frames) or len(python) or len(memory) else None
        )

    def after(self, from_ns: int | None) -> "Details":
        """The rows that `part` leaves when it is given this as its end, with all frames."""
        if from_ns is None:
            return Details(self.frames)
        python, memory = _between(self.python, from_ns, None), _between(self.memory, from_ns, None)
        return Details(self.frames, python, memory)


def joined(parts: Sequence[Details | None]) -> Details | None:
    """Put together parts that follow each other in time. They may share frames."""
    some = [part for part in parts if part is not None]
    if len(some) <= 1:
        return some[0] if some else None
    frames = Frames.concat([part.frames for part in some])
    return Details(
        frames.take(np.unique(frames.id, return_index=True)[1]),
        PythonTime.concat([part.python for part in some]),
        MemoryEvents.concat([part.memory for part in some]),
    )


def _between(table: _Timed, from_ns: int | None, to_ns: int | None) -> _Timed:
    rows = (None if at is None else int(table.start_ns.searchsorted(at)) for at in (from_ns, to_ns))
    return table.take(slice(*rows))
