"""What several rules need to know of a window, each worked out once and only if asked for."""

import re
from functools import cached_property

import numpy as np

from kerneltide.columns.groups import Groups, distinct, lookup
from kerneltide.columns.scans import NEVER, NO_ROWS, groups, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import Role, Work
from kerneltide.events.window import Window
from kerneltide.events.words import marked
from kerneltide.measure.efficiency.costs import EventCosts, costs_of

_OPTIMIZER_STEP = re.compile(r"^Optimizer\.step#")
_BACKWARD = re.compile(r"^autograd::engine::|Backward\d*$")


class Facts:
    def __init__(self, window: Window) -> None:
        self.window, self.host, self.gpu = window, window.host, window.gpu
        self._matches: dict[re.Pattern[str], Array] = {}

    @property
    def costs(self) -> EventCosts:
        return costs_of(self.window)

    @property
    def has_stacks(self) -> bool:
        return self.window.capture.with_stacks

    @cached_property
    def stream_order(self) -> Array:
        """The rows of `gpu`, stream by stream."""
        return Groups(self.gpu.device, self.gpu.stream).order

    @cached_property
    def computes(self) -> Array:
        """This and the next are by row of `gpu`."""
        found: Array = self.gpu.work == int(Work.COMPUTATION)
        return found

    @cached_property
    def in_graph(self) -> Array:
        found: Array = lookup(self.host.role, self.gpu.launch, 0) == int(Role.GRAPH_LAUNCH)
        return found

    @cached_property
    def eager(self) -> Array:
        """Marks the GPU events that have a launch of their own."""
        found: Array = (self.gpu.launch >= 0) & ~self.in_graph
        return found

    @property
    def mostly_graphs(self) -> bool:
        return bool(self.in_graph.sum() > self.eager.sum())

    @cached_property
    def busiest_thread(self) -> int:
        """The thread that runs the steps or, without steps, the most operators."""
        host = self.host
        steps = host.step[host.step >= 0]
        return int(np.bincount(host.thread[steps] if len(steps) else host.thread).argmax())

    @cached_property
    def optimizer_step(self) -> Array:
        """By row of `gpu`: the host row of the optimizer step that launched it, or -1.

        A step that is given a closure runs the model too, so only what follows backward counts.
        """
        found = np.full(len(self.gpu), -1)
        if not len(steps := self.spans(_OPTIMIZER_STEP)):
            return found
        rows = where(self.eager)
        step = self.enclosing(steps, self.gpu.launch[rows])
        rows, step = rows[step >= 0], step[step >= 0]
        backward = where(self.is_named(_BACKWARD))
        before = self.host.start_ns[backward].searchsorted(self.host.end_ns[step]) - 1
        after = self.gpu.launch[rows] > lookup(backward, before, -1)
        after &= ~self.in_backward(self.gpu.launch[rows])
        found[rows[after]] = step[after]
        return found

    @cached_property
    def _names(self) -> tuple[Array, list[str]]:
        """Those of operators and annotations."""
        codes = where(np.bincount(self.host.name[self.host.kind < int(CpuKind.API)]) > 0)
        return codes, self.host.text(codes)

    def matching(self, pattern: re.Pattern[str]) -> Array:
        """Marks the names among the host's strings that the pattern finds."""
        if pattern not in self._matches:
            found = self._matches[pattern] = np.zeros(len(self.host.strings), np.bool_)
            found[self._names[0]] = marked(self._names[1], pattern.search)
        return self._matches[pattern]

    def is_named(self, pattern: re.Pattern[str]) -> Array:
        return self.matching(pattern).take(self.host.name)

    def called_in(self, pattern: re.Pattern[str], rows: Array) -> Array:
        """Marks the host rows whose outermost operator the pattern finds."""
        found: Array = self.matching(pattern)[self.host.name[self.outermost_op(rows)]]
        return found

    def in_backward(self, rows: Array) -> Array:
        return self.called_in(_BACKWARD, rows)

    def spans(self, pattern: re.Pattern[str]) -> Array:
        """The outermost operators and annotations whose name the pattern finds."""
        host, names = self.host, self.matching(pattern)
        if not names.any():
            return NO_ROWS
        rows = where(names.take(host.name) & (host.kind < int(CpuKind.API)))
        end_ns, outer = host.start_ns[rows] + host.dur_ns[rows], np.zeros(len(rows), np.bool_)
        for thread in distinct(host.thread[rows]):
            own = host.thread[rows] == thread
            outer[own] = end_ns[own] > shifted(np.maximum.accumulate(end_ns[own]), NEVER)
        return rows[outer]

    def enclosing(self, spans: Array, rows: Array) -> Array:
        """For each host row, the one of `spans` that it starts in on its thread, or -1."""
        host, found = self.host, np.full(len(rows), -1)
        for thread in distinct(host.thread[spans]):
            own, asked = spans[host.thread[spans] == thread], where(host.thread[rows] == thread)
            start_ns = host.start_ns[rows[asked]]
            span = lookup(own, host.start_ns[own].searchsorted(start_ns, "right") - 1, -1)
            inside = start_ns < host.start_ns[span] + host.dur_ns[span]
            found[asked[inside]] = span[inside]
        return found

    def outermost_op(self, rows: Array) -> Array:
        """For each host row, the operator that the program called; itself outside all operators."""
        rows = rows.astype(np.intp)
        while len(inner := where(self.host.op[rows] >= 0)):
            rows[inner] = self.host.op[rows[inner]]
        return rows

    def kernels_named(self, pattern: re.Pattern[str], rows: Array) -> Array:
        names, place = groups(self.gpu.name[rows])
        return marked(self.gpu.text(names), pattern.search).take(place)
