"""Gives a stack to each event of a window, and to each instant of its threads.

A stack is the Python frames around an event, then the annotations and operators around it as they
nest. Only the first part travels, since the second follows from the window's own nesting. The
frames of backward work begin with the whole stack of its forward operator.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kerneltide.columns.forests import common_ancestors, distinct_paths, nearest
from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NO_ROWS, groups, where
from kerneltide.columns.stretches import Stretches
from kerneltide.columns.table import Array
from kerneltide.events.details import Details, MemoryEvents, PythonTime
from kerneltide.events.raw import CpuKind
from kerneltide.events.stacks import FrameKind, Stacks

if TYPE_CHECKING:
    from kerneltide.events.window import HostEvents, LinkedEvents


class WindowStacks:
    """`host`, `gpu` and `memory` give each of the window's events its row of `table`, or -1."""

    table: Stacks
    #: An operator's or annotation's stack ends with itself. A step or an API call adds no frame.
    host: Array
    gpu: Array
    memory: Array

    def __init__(self, host: "HostEvents", gpu: "LinkedEvents", details: Details | None) -> None:
        self._host = host
        is_frame, self._around = _nesting(host)
        spans = where(is_frame)
        place = np.full(len(host) + 1, -1)
        place[spans] = np.arange(len(spans))
        is_operator = host.kind.take(spans) == int(CpuKind.OP)
        kind = is_operator + np.uint8(FrameKind.ANNOTATION)
        name = host.name.take(spans)
        firsts, parent, of_span = distinct_paths(
            place.take(self._around.take(spans)), 2 * name + is_operator
        )
        columns = {"parent": parent, "frame": name.take(firsts), "kind": kind.take(firsts)}
        self.table = Stacks.made(host.strings, columns)
        place[spans] = of_span
        self.host = np.where(is_frame, place[:-1], place.take(self._around))
        self.memory = NO_ROWS
        if details is None:
            self.table, self.gpu = self.table.compact(), lookup(self.host, gpu.launch, -1)
        else:
            self._put_under_frames(gpu, details)

    def split(self, thread: Array, from_ns: Array, to_ns: Array) -> tuple[Array, Array, Array]:
        """Cut intervals of the host's threads by the stack that was running.

        `thread` is as in `window.host`. Return each piece's interval, stack and duration.
        Python's time between operators goes to its own stack where it was long enough to be
        recorded, and otherwise to the frames that the events before and after it share.
        """
        interval, stack, _, dur_ns = self._running.split(thread, from_ns, to_ns)
        return interval, stack, dur_ns

    @cached_property
    def _running(self) -> Stretches:
        """Its owners are stacks."""
        stretches = self._stretches()
        return stretches._replace(owner=lookup(self.host, stretches.owner, -1))

    def _stretches(self) -> Stretches:
        host = self._host
        # An API call inside an operator has that operator's stack, unless Python lies between.
        same = (host.kind >= int(CpuKind.API)) & (host.op >= 0)
        same &= host.frames.take(host.op) == host.frames
        rows = where((host.dur_ns > 0) & ~same & (host.step != np.arange(len(host))))
        return Stretches.of(host.thread, host.start_ns, host.end_ns, self._around, rows)

    def _put_under_frames(self, gpu: "LinkedEvents", details: Details) -> None:
        """So far the stacks are of annotations and operators alone."""
        host, frames, memory = self._host, details.frames, details.memory
        callers, host_frames = frames.parents, frames.rows_of(host.frames)
        stretches = self._stretches()
        in_row = stretches.owner.take(stretches.at(self._threads(memory), memory.start_ns))
        stretches, time_frames = self._with_python(stretches, host_frames, callers, details)
        outer = [host_frames, time_frames, frames.rows_of(memory.frames)]
        inner = [self.host, *(lookup(self.host, rows, -1) for rows in (stretches.owner, in_row))]
        nested = self.table
        parent, last, node = _grafted(
            len(frames), nested.parent, np.concatenate(outer), np.concatenate(inner)
        )
        self.table, row = Stacks.interned(
            frames.strings + nested.strings,
            np.concatenate((callers, parent)),
            np.concatenate((frames.frame, nested.frame.take(last) + len(frames.strings))),
            np.concatenate((frames.kind.clip(max=max(FrameKind)), nested.kind.take(last))),
        )
        stack = lookup(row, node, -1)
        self.host, running, self.memory = np.split(stack, [len(host), len(host) + len(time_frames)])
        self._running = stretches._replace(owner=running)
        in_graph = lookup(row, frames.rows_of(gpu.op_frames), -1)
        self.gpu = np.where(in_graph >= 0, in_graph, lookup(self.host, gpu.launch, -1))

    def _with_python(
        self, stretches: Stretches, host_frames: Array, callers: Array, details: Details
    ) -> tuple[Stretches, Array]:
        """Add Python's recorded time to the stretches, and give each stretch its frames."""
        python, owner = details.python, stretches.owner
        thread = self._threads(python)
        within = stretches.at(thread, python.start_ns)
        end_ns = np.minimum(python.end_ns, stretches.end_ns.take(within))
        rows = where((within > 0) & (python.start_ns < end_ns))
        rows = rows.take(within.take(rows).argsort(kind="stable"))
        within = within.take(rows).repeat(2)
        own = details.frames.rows_of(python.frames.take(rows)).repeat(2)
        times_ns = np.stack((python.start_ns.take(rows), end_ns.take(rows)), axis=1).ravel()

        def with_added(column: Array, added: Array) -> Array:
            return np.insert(column, within + 1, added) if len(rows) else column

        at_edge = with_added(lookup(host_frames, stretches.edge, -1), own)
        owner = with_added(owner, owner.take(within))
        found = lookup(host_frames, owner, -1)
        kind = lookup(self._host.kind, owner, int(CpuKind.ANNOTATION))
        gaps = where(kind == int(CpuKind.ANNOTATION))
        next_edge = np.concatenate((at_edge[1:], (-1,)))
        found[gaps] = common_ancestors(callers, at_edge.take(gaps), next_edge.take(gaps))
        found[(within + 1 + np.arange(len(within)))[::2]] = own[::2]
        thread = with_added(stretches.thread, stretches.thread.take(within))
        return Stretches(thread, with_added(stretches.start_ns, times_ns), owner, NO_ROWS), found

    def _threads(self, table: PythonTime | MemoryEvents) -> Array:
        """The table's threads as `host.thread` numbers them; -1 for one that it lacks."""
        number = {name: at for at, name in enumerate(self._host.strings)} if len(table) else {}
        return np.array([number.get(name, -1) for name in table.strings]).take(table.thread)


def _nesting(host: "HostEvents") -> tuple[Array, Array]:
    """Mark the rows that are frames of stacks, and find the innermost such row around each row."""
    rows = np.arange(len(host))
    around = np.maximum(host.op, host.annotation)
    around = np.where(around < rows, around, -1)
    is_frame = (host.kind <= int(CpuKind.ANNOTATION)) & (host.step != rows)
    # Nsight Systems gives a range twice: as an operator and as an annotation.
    twins = where(is_frame & (around >= 0) & (host.name.take(around) == host.name))
    is_frame[twins[host.kind.take(twins) != host.kind.take(around.take(twins))]] = False
    return is_frame, lookup(nearest(around, is_frame), around, -1)


def _grafted(size: int, parent: Array, outer: Array, inner: Array) -> tuple[Array, Array, Array]:
    """Hang paths of the forest `parent` under nodes of another forest, which has `size` nodes.

    Each path ends at a node of `inner`, and goes under the same entry of `outer`. Either may be -1.
    New nodes count on from `size`. Return their parents, the nodes that they copy, and the node
    in which each path ends.
    """
    width = max(len(parent), 1)
    hung = where(inner >= 0)
    wanted, of_path = groups((outer.take(hung) + 1) * width + inner.take(hung))
    keys = fresh = wanted
    while len(fresh):
        copied = fresh % width
        above = parent.take(copied)
        higher = (fresh + above - copied)[above >= 0]
        fresh = groups(higher[keys.take(keys.searchsorted(higher), mode="clip") != higher])[0]
        keys = np.sort(np.concatenate((keys, fresh)), kind="stable")
    under, copied = np.divmod(keys, width)
    above = parent.take(copied)
    parents = np.where(above >= 0, size + keys.searchsorted(keys + above - copied), under - 1)
    ends = outer.astype(np.int64)
    ends[hung] = size + keys.searchsorted(wanted).take(of_path)
    return parents, copied, ends
