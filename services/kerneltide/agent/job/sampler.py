"""Samples the stack of the thread that does the job's work, and folds the samples.

Time is cut into cells, and one moment is drawn at random in each, so no rhythm of the job's can
hide from the samples or pile them up. A sample needs the GIL and may get it late. It then stands
for every cell whose moment has passed, which gives a call that holds the GIL its true weight.
"""

from __future__ import annotations

import gc
import random
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

from kerneltide.agent.job import collector, frames
from kerneltide.agent.job.frames import Frame

#: A step is slow if it takes this many times the median of the recent ones.
SLOW_FACTOR = 3
MAX_STACKS = 200
MAX_STACK_BYTES = 256 << 10
OTHER_STACKS = "[other stacks]"
_COLLECTING = Frame("[garbage collection]", "", "library")
#: Samples wait for the end of their step. With more than this, the oldest half stops waiting.
_MAX_WAITING = 4000
#: How many other threads of a server one sample looks at.
_MAX_THREADS = 4
_MODEL_MODULE = "torch.nn.modules.module"


class Step(NamedTuple):
    number: int
    wall_ns: int
    profiled: bool
    #: By `time.perf_counter_ns`.
    end_ns: int


class _Sample(NamedTuple):
    time_ns: int
    weight_ns: int
    stack: tuple[Frame, ...]


class Sampler:
    def __init__(self, cell_ns: int, *, serving: bool) -> None:
        self.cell_ns, self._serving = cell_ns, serving
        #: Totals.
        self.samples = self.compile_ns = 0
        # One of our own, since a draw from the shared generator would change the job's results.
        self._random = random.Random()
        self._collector = collector.clock()
        self._cell_end_ns = time.perf_counter_ns()
        self.next_ns = self._draw()
        self._waiting: deque[_Sample] = deque()
        self._folded: Counter[tuple[tuple[Frame, ...], bool]] = Counter()
        self._recent_steps_ns: deque[int] = deque(maxlen=101)
        self._step_began_ns = self._cell_end_ns
        self._server_thread = 0

    def sample(self, thread: int) -> None:
        """Call once `next_ns` has come."""
        stack = tuple(self.look(thread))
        moments_ns = self.skip()
        kinds = {frame.kind for frame in stack}
        self.samples += 1
        if "agent" in kinds or not stack:
            return
        if "compiler" in kinds:
            self.compile_ns += len(moments_ns) * self.cell_ns
        began_ns, ended_ns = self._collector.last_ns()
        collecting = sum(began_ns <= moment_ns <= ended_ns for moment_ns in moments_ns)
        for cells, added in ((collecting, (_COLLECTING,)), (len(moments_ns) - collecting, ())):
            if cells:
                self._waiting.append(_Sample(moments_ns[-1], cells * self.cell_ns, stack + added))

    def skip(self) -> list[int]:
        """Go on to the first moment that is still to come, and return those that have passed."""
        now_ns, passed_ns = time.perf_counter_ns(), []
        while self.next_ns <= now_ns:
            passed_ns.append(self.next_ns)
            self.next_ns = self._draw()
        return passed_ns

    def look(self, thread: int) -> list[Frame]:
        """The stack of `thread`, or of the main thread if that has none."""
        tops = _top_frames()
        top = tops.get(self._server_thread) or tops.get(thread)
        stack = frames.stack_of(top or tops.get(threading.main_thread().ident or 0))
        if not self._serving or _runs_a_model(stack):
            return stack
        # A server may have a pool of threads. Those that wait do so in Python's own library.
        busy = [key for key, other in tops.items() if other is not top and not _waits(other)]
        for key in self._random.sample(busy, min(len(busy), _MAX_THREADS)):
            if _runs_a_model(other := frames.stack_of(tops[key])):
                self._server_thread = key
                return other
        return stack

    @property
    def is_full(self) -> bool:
        return len(self._waiting) > _MAX_WAITING

    def settle(self, steps: Sequence[Step], *, last: bool = False) -> None:
        """Fold the samples of these steps, and those of a running step that is slow already."""
        recent_ns = sorted(self._recent_steps_ns or (step.wall_ns for step in steps))
        slow_ns = SLOW_FACTOR * recent_ns[len(recent_ns) // 2] if recent_ns else 0
        judged = bool(slow_ns) and not self._serving
        for step in steps:
            self._fold(step.end_ns, judged and step.wall_ns > slow_ns, kept=not step.profiled)
            self._step_began_ns = step.end_ns
        self._recent_steps_ns.extend(step.wall_ns for step in steps if not step.profiled)
        now_ns = time.perf_counter_ns()
        slow = judged and now_ns - self._step_began_ns > slow_ns
        if slow or last or not judged:
            self._fold(now_ns, slow)
        elif len(self._waiting) > _MAX_WAITING // 2:
            self._fold(self._waiting[-_MAX_WAITING // 2].time_ns, False)

    def take(self) -> list[tuple[str, int, int]]:
        """Return each stack that was folded, 1 if of a slow step, and its time."""
        rows: Counter[tuple[str, int]] = Counter()
        size = 0
        for (stack, slow), weight_ns in self._folded.most_common():
            text = "\n".join(frames.spelled(stack))
            size += len(text)
            fits = len(rows) < MAX_STACKS and size <= MAX_STACK_BYTES
            rows[text if fits else OTHER_STACKS, int(slow)] += weight_ns
        self._folded.clear()
        return [(text, slow, weight_ns) for (text, slow), weight_ns in rows.items()]

    def _fold(self, until_ns: int, slow: bool, *, kept: bool = True) -> None:
        while self._waiting and self._waiting[0].time_ns <= until_ns:
            _, weight_ns, stack = self._waiting.popleft()
            if kept:
                room = len(self._folded) < _MAX_WAITING or (stack, slow) in self._folded
                self._folded[stack if room else (Frame(OTHER_STACKS, "", ""),), slow] += weight_ns

    def _draw(self) -> int:
        self._cell_end_ns += self.cell_ns
        return self._cell_end_ns - int(self._random.random() * self.cell_ns)


def _top_frames() -> dict[int, FrameType]:
    # Python 3.11 can deadlock if a collection begins inside this call.
    hold = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if hold:
        gc.disable()
    try:
        tops = sys._current_frames()
    finally:
        if hold:
            gc.enable()
    # Our own frame would make a cycle, which keeps the job's frames and their tensors alive.
    del tops[threading.get_ident()]
    return tops


def _runs_a_model(stack: list[Frame]) -> bool:
    return any(frame.module == _MODEL_MODULE for frame in stack)


def _waits(top: FrameType) -> bool:
    return top.f_code.co_filename.startswith(frames.STDLIB)
