"""Turns a trace's Python calls into a table of frames, and gives each host event its row in it.

Calls outnumber all other events, so they do not leave the reader. What leaves is the frames around
host events and allocations, and the longest stretches of Python in between.

A node of a backward pass counts as one more call, whose caller is its forward operator. That is
settled here, where the whole capture is at hand, so no later stage has to remember a forward pass.
"""

import re
from typing import NamedTuple

import numpy as np

from kerneltide.columns.forests import nearest, with_ancestors
from kerneltide.columns.groups import lookup
from kerneltide.columns.nesting import Threads
from kerneltide.columns.scans import where
from kerneltide.columns.stretches import Stretches
from kerneltide.columns.table import Array, Text, constant
from kerneltide.events.capture import Capture, time_order
from kerneltide.events.details import Details, Frames, MemoryEvents, PythonTime
from kerneltide.events.raw import CpuEvents, CpuKind, Spans
from kerneltide.events.stacks import BACKWARD_FRAME, FrameKind, Stacks
from kerneltide.events.words import marked
from kerneltide.readers.backward import Backward, backward_pass
from kerneltide.readers.frame_names import kind_of

#: Shorter Python time goes to the frames around it. Dispatching one operator takes up to this.
_LONG_NS = 50_000
#: One stretch of Python time is kept for this many host events, and as many more. Measured on the
#: corpus, that keeps stacks under a third of a capture's bytes.
_EVENTS_PER_STRETCH = 32
#: How many operators and annotations, from the innermost, a forward operator passes on.
_FORWARD_DEPTH = 16
_CHECKPOINT = re.compile(r"torch/utils/checkpoint\.py\(\d+\): (\w+)")
_RECOMPUTING = ("recompute_fn", "unpack_hook", "unpack", "backward")


class Calls(Spans):
    """Calls of Python's functions, built-ins and modules, in time order."""

    thread: Text
    name: Text


def with_details(capture: Capture, calls: Calls, memory: MemoryEvents) -> Capture:
    cpu = capture.cpu
    backward = backward_pass(cpu)
    if not (len(cpu) and len(calls) + len(memory) + len(backward.nodes)):
        return capture
    allocations = where(memory.size_bytes > 0)
    forest = _Forest(calls, cpu, backward.nodes, memory.take(allocations))
    python = _python_time(forest, cpu) if len(calls) else PythonTime.of()
    if len(backward.nodes):
        forest.hang_under_forward(cpu, backward)
    of_memory = np.full(len(memory), -1)
    of_memory[allocations] = forest.of_allocation
    stacks, (of_row, of_python, of_memory) = forest.interned(
        forest.of_row, python.frames, of_memory
    )
    return Capture(
        capture.with_info(with_stacks=len(calls) > 0).info,
        cpu.replace(frames=of_row, forward_thread=constant(0, len(cpu), np.int64)),
        capture.gpu,
        Details(
            Frames.numbered(stacks),
            python.replace(frames=of_python).compact(),
            memory.replace(frames=of_memory).compact(),
        ),
    )


class _Nodes(NamedTuple):
    parent: Array
    frame: Array
    kind: Array
    #: Sorting by this, stably, puts parents before children.
    place: Array


class _Forest:
    """Calls and the nodes of backward passes in time order, each under the innermost around it."""

    def __init__(
        self, calls: Calls, cpu: CpuEvents, nodes: Array, allocations: MemoryEvents
    ) -> None:
        self.strings = (*calls.strings, *cpu.strings, BACKWARD_FRAME)
        self._first_host_word, size = len(calls.strings), len(calls) + len(nodes)
        in_backward = cpu.take(nodes)
        tables = (calls, in_backward, cpu, allocations)
        no_time = np.zeros(len(allocations), np.int64)
        start_ns = np.concatenate([table.start_ns for table in tables])
        dur_ns = np.concatenate((calls.dur_ns, in_backward.dur_ns, cpu.dur_ns, no_time))
        order = time_order(Spans(start_ns=start_ns, dur_ns=dur_ns))
        given = order.take(own := where(order < size))
        self.start_ns = start_ns.take(given)
        # Reading a large trace peaks here, so each long array goes as soon as it can.
        end_ns = np.add(start_ns, dur_ns, out=dur_ns).take(order, out=start_ns, mode="clip")
        del start_ns, dur_ns
        number = {name: at for at, name in enumerate(cpu.strings)}
        thread = np.concatenate([_threads(table, number) for table in tables]).take(order)
        self.thread, self.end_ns, order = thread.take(own), end_ns.take(own), order.astype(np.int32)
        threads = Threads(thread, end_ns)
        del thread, end_ns
        inside = threads.innermost(order < size)
        del threads
        node = np.full(len(order) + 1, -1, np.int32)
        node[own] = np.arange(size)
        around = np.empty(len(order), np.int32)
        around[order] = node[inside]
        self.of_row, self.of_allocation = np.split(around[size:], [len(cpu)])
        self.parent = around.take(given)
        self.frame = np.append(calls.name, [len(self.strings) - 1] * len(nodes)).astype(np.int32)
        self.frame = self.frame.take(given)
        kinds = np.array([*map(kind_of, calls.strings), FrameKind.BACKWARD], np.uint8)
        self.kind = kinds.take(self.frame, mode="clip")
        self._added: list[_Nodes] = []

    def hang_under_forward(self, cpu: CpuEvents, backward: Backward) -> None:
        matched = backward.forward >= 0
        nodes, rows = (
            where(self.kind == int(FrameKind.BACKWARD))[matched],
            backward.forward[matched],
        )
        in_backward = nearest(self.parent, self.kind == int(FrameKind.BACKWARD))
        callers = np.full(len(self.parent), -1)
        callers[nodes] = above = self.of_row.take(rows)
        self._hang_recomputation(lookup(callers, in_backward, -1))
        levels: list[Array] = []
        while len(levels) < _FORWARD_DEPTH and (rows >= 0).any():
            levels.append(rows)
            rows = lookup(backward.around, rows, -1)
        is_step = marked(cpu.strings, lambda name: name.startswith("ProfilerStep#"))
        for rows in reversed(levels):
            some = where((rows >= 0) & ~is_step.take(cpu.name.take(rows)))
            is_operator = cpu.kind.take(rows[some]) == int(CpuKind.OP)
            frame = cpu.name.take(rows[some]) + self._first_host_word
            kind = is_operator + np.uint8(FrameKind.ANNOTATION)
            above[some] = self._add(_Nodes(above[some], frame, kind, nodes[some]))
        self.parent[nodes] = above

    def _hang_recomputation(self, forward_callers: Array) -> None:
        """Charge it to the checkpoint, and not to whichever operator first needs an activation."""
        matches = map(_CHECKPOINT.fullmatch, self.strings[: self._first_host_word])
        functions = np.array([*(match[1] if match else "" for match in matches), ""])
        is_checkpoint = (functions == "checkpoint").take(self.frame, mode="clip")
        recomputes = np.isin(functions, _RECOMPUTING).take(self.frame, mode="clip")
        checkpoint = lookup(nearest(self.parent, is_checkpoint), forward_callers, -1)
        calls = where(recomputes & (checkpoint >= 0))
        frame = np.full(len(calls), len(self.strings) - 1)
        kind = np.full(len(calls), FrameKind.BACKWARD, np.uint8)
        self.parent[calls] = self._add(_Nodes(checkpoint.take(calls), frame, kind, calls))

    def _add(self, nodes: _Nodes) -> Array:
        """Add nodes, each just before the node at its `place`, and return their numbers."""
        first = len(self.parent) + sum(len(added.parent) for added in self._added)
        self._added.append(nodes)
        return np.arange(first, first + len(nodes.parent))

    def interned(self, *wanted: Array) -> tuple[Stacks, list[Array]]:
        """The table of the wanted nodes' stacks, and the wanted nodes as its rows."""
        own = _Nodes(self.parent, self.frame, self.kind, np.arange(len(self.parent)) + 0.5)
        parent, frame, kind, place = map(np.concatenate, zip(own, *self._added, strict=True))
        used = where(with_ancestors(parent, np.concatenate(wanted)))
        if self._added:
            used = used.take(place.take(used).argsort(kind="stable"))
        row = np.full(len(parent) + 1, -1, np.int32)
        row[used] = np.arange(len(used))
        stacks, row[used] = Stacks.interned(
            self.strings, row.take(parent.take(used)), frame.take(used), kind.take(used)
        )
        return stacks, [row.take(nodes) for nodes in wanted]


def _threads(table: Calls | CpuEvents | MemoryEvents, number: dict[str, int]) -> Array:
    """Number threads as the host's events do. Those without host events share one more number."""
    known = np.array([number.get(name, len(number)) for name in table.strings], np.int32)
    return known.take(table.thread)


def _python_time(forest: _Forest, cpu: CpuEvents) -> PythonTime:
    """Its `frames` are nodes of the forest."""
    none = constant(-1, len(cpu), np.int32)
    host = Stretches.of(cpu.thread, cpu.start_ns, cpu.end_ns, none, where(cpu.dur_ns > 0))
    end_ns = host.end_ns
    quiet = where(host.start_ns + _LONG_NS <= end_ns)[1:]
    long_calls = where(forest.end_ns - forest.start_ns >= _LONG_NS)
    python = Stretches.of(forest.thread, forest.start_ns, forest.end_ns, forest.parent, long_calls)
    which, node, start_ns, dur_ns = python.split(
        host.thread.take(quiet), host.start_ns.take(quiet), end_ns.take(quiet)
    )
    quiet = quiet.take(which)
    kept = (dur_ns >= _LONG_NS) & (node >= 0)
    # An operator or API call that begins or ends the stretch, and covers it, says the same.
    for rows in (host.edge.take(quiet), host.edge.take(quiet + 1, mode="clip")):
        covers = (cpu.start_ns.take(rows) <= start_ns) & (start_ns < cpu.end_ns.take(rows))
        covers &= (rows >= 0) & (cpu.kind.take(rows) != int(CpuKind.ANNOTATION))
        kept &= ~(covers & (forest.of_row.take(rows) == node))
    rows = where(kept)
    most = len(cpu) // _EVENTS_PER_STRETCH + _EVENTS_PER_STRETCH
    rows = rows.take((-dur_ns.take(rows)).argsort(kind="stable")[:most])
    rows = rows.take(start_ns.take(rows).argsort(kind="stable"))
    return PythonTime(
        strings=cpu.strings,
        start_ns=start_ns.take(rows),
        dur_ns=dur_ns.take(rows),
        thread=host.thread.take(quiet.take(rows)).astype(np.int32),
        frames=node.take(rows),
    )
