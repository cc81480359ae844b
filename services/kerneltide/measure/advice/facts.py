"""What several rules need to know of a window, each worked out once and only if asked for."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kerneltide.columns.groups import Groups, distinct, lookup
from kerneltide.columns.scans import NEVER, NO_ROWS, groups, shifted, where
from kerneltide.columns.table import Array, Table
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import BACKEND_ANNOTATION, Role, Work
from kerneltide.events.window import Window
from kerneltide.measure.advice.rule import Case
from kerneltide.measure.efficiency.costs import EventCosts, costs_of

#: A rule keeps this many cases in a window, and one more for the rest.
MAX_CASES = 24
_OPTIMIZER_STEP = re.compile(r"^Optimizer\.step#")
_BACKWARD = re.compile(r"^autograd::engine::|Backward\d*$")


class Facts:
    def __init__(self, window: Window) -> None:
        self.window, self.host, self.gpu = window, window.host, window.gpu

    @property
    def costs(self) -> EventCosts:
        return costs_of(self.window)

    @cached_property
    def stream_order(self) -> Array:
        """The rows of `gpu`, stream by stream."""
        return Groups(self.gpu.device, self.gpu.stream).order

    @cached_property
    def computes(self) -> Array:
        """This and the next are by row of `gpu`."""
        marked: Array = self.gpu.work == int(Work.COMPUTATION)
        return marked

    @cached_property
    def in_graph(self) -> Array:
        marked: Array = lookup(self.host.role, self.gpu.launch, 0) == int(Role.GRAPH_LAUNCH)
        return marked

    @cached_property
    def eager(self) -> Array:
        """Marks the GPU events that have a launch of their own."""
        marked: Array = (self.gpu.launch >= 0) & ~self.in_graph
        return marked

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
    def _names(self) -> list[int]:
        return list(where(np.bincount(self.host.name) > 0).tolist())

    def _matching(self, pattern: re.Pattern[str]) -> Array:
        strings = self.host.strings
        marked = np.zeros(len(strings), np.bool_)
        marked[[name for name in self._names if pattern.search(strings[name])]] = True
        return marked

    def is_named(self, pattern: re.Pattern[str]) -> Array:
        return self._matching(pattern).take(self.host.name)

    def in_backward(self, rows: Array) -> Array:
        marked: Array = self._matching(_BACKWARD)[self.host.name[self.outermost_op(rows)]]
        return marked

    def spans(self, pattern: re.Pattern[str]) -> Array:
        """The outermost operators and annotations whose name the pattern finds."""
        host, names = self.host, self._matching(pattern)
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
        found = [pattern.search(name) is not None for name in self.gpu.text(names)]
        marked: Array = np.array(found, np.bool_)[place]
        return marked

    def gpu_cases(
        self, rows: Array, after_ns: Array, subjects: Sequence[str], subject: Array
    ) -> list[Case]:
        """Group GPU events by owner and by `subject`, which indexes `subjects`."""
        gpu = self.gpu
        sums = gpu.dur_ns[rows], after_ns, np.ones(len(rows), np.int64), gpu.size_bytes[rows]
        return self._cases(subjects, subject, None, rows, gpu.launch[rows], sums)

    def host_cases(self, rows: Array, subject: Array) -> list[Case]:
        """The same for host rows that the fix does away with. `subject` is a column of text."""
        nothing = np.zeros(len(rows), np.int64)
        sums = self.host.dur_ns[rows], nothing, nothing + 1, nothing
        return self._cases(self.host.strings, subject, None, rows, rows, sums)

    def _cases(
        self,
        subjects: Sequence[str],
        subject: Array,
        owners: Table | None,
        rows: Array,
        calls: Array,
        amounts: Sequence[Array],
    ) -> list[Case]:
        host = self.host
        annotation = lookup(host.annotation, calls, -1)
        # The annotation that PyTorch puts around a collective says nothing of its owner.
        is_backend = self._matching(BACKEND_ANNOTATION)[lookup(host.name, annotation, 0)]
        annotation[is_backend] = host.annotation[annotation[is_backend]]
        label = lookup(host.name, annotation, 0) * (lookup(host.step, annotation, -1) != annotation)
        places = Groups(subject, label)
        sums = np.stack([places.sum(amount) for amount in amounts], axis=1)
        order = (-sums[:, 0]).argsort(kind="stable")
        kept, rest = order[:MAX_CASES], order[MAX_CASES:]
        cases = [
            Case(subjects[subject[at]], host.strings[label[at]], "", *own)
            for at, own in zip(places.first[kept].tolist(), sums[kept].tolist(), strict=True)
        ]
        return cases + [Case("", "", "", *sums[rest].sum(axis=0).tolist())] * bool(len(rest))
