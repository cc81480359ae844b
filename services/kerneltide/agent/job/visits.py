"""Runs the agent's code on a thread of the job, whatever Python that thread is running.

An order names a thread, or any, and a time. From then on a tap reports the thread's calls or lines
to the order, until the order is done. A tap slows Python severalfold, so after a fixed number of
events in vain the thread is left alone for a pause. A thread that is blocked costs nothing, and is
visited as soon as it wakes.
"""

from __future__ import annotations

import contextlib
import enum
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from types import FrameType

from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.taps import new_tap

#: A few milliseconds' worth. More would find a model sooner in a busy thread, and cost it more.
_EVENTS_IN_VAIN = 3000
_PAUSE_GROWTH = 1.2


class Verdict(enum.Enum):
    DONE = enum.auto()
    #: Not here, and this event was in vain.
    MISS = enum.auto()
    #: Not here, but soon, so keep the tap on.
    NEAR = enum.auto()
    #: Not for a while, so take the tap off until after the pause.
    FAR = enum.auto()


Visit = Callable[[FrameType, object, bool], Verdict]


class Order:
    """`visit` takes a tap's event. Pauses grow from the first of `pauses_s` to the second."""

    def __init__(
        self, visit: Visit, thread: int | None, in_s: float, pauses_s: tuple[float, float]
    ) -> None:
        self.visit, self.thread = visit, thread
        self.next_s = time.monotonic() + in_s
        self._pauses_s, self._pause_s = pauses_s, pauses_s[0]
        self.is_due, self._due_s = False, 0.0
        #: Events in vain since the last pause, by thread.
        self.misses: dict[int, int] = {}
        _visitor.add(self)

    @property
    def stands(self) -> bool:
        return self in _visitor.orders

    def move(self, in_s: float) -> None:
        self.next_s = time.monotonic() + in_s
        _visitor.wake.put(None)

    def overdue_s(self) -> float:
        return time.monotonic() - self._due_s if self.is_due else 0.0

    def be_eager(self) -> None:
        """Go back to short pauses."""
        self._pause_s = self._pauses_s[0]
        if self.next_s > time.monotonic() + self._pause_s:
            self.move(self._pause_s)

    def cancel(self) -> None:
        with contextlib.suppress(ValueError):
            _visitor.orders.remove(self)

    def renew(self, now_s: float) -> None:
        self._due_s = self._due_s or now_s
        self.is_due, self.misses, self.next_s = True, {}, now_s + self._pause_s
        self._pause_s = min(self._pause_s * _PAUSE_GROWTH, self._pauses_s[1])

    def wants(self, thread: int) -> bool:
        ours = self.is_due and self.thread in (None, thread)
        return ours and self.misses.get(thread, 0) < _EVENTS_IN_VAIN


class _Visitor:
    """Has a thread of its own, since the courier's may be waiting on a disk or a socket."""

    def __init__(self) -> None:
        self.tap = new_tap(self._on_event)
        self._started = False
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def add(self, order: Order) -> None:
        with self._starting:
            if not self._started:
                threading.Thread(target=self._run, name="kerneltide-visits", daemon=True).start()
                self._started = True
        self.orders.append(order)
        self.wake.put(None)

    def _reset(self) -> None:
        self.orders: list[Order] = []
        self.wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._starting = threading.RLock()
        self._started = False

    def _run(self) -> None:
        while True:
            for order in list(self.orders):
                if order.next_s <= time.monotonic():
                    order.renew(time.monotonic())
                    with harmless("reach the job's thread"):
                        self.tap.attach(order.thread)
            next_s = min((order.next_s for order in list(self.orders)), default=math.inf)
            with contextlib.suppress(queue.Empty):
                self.wake.get(timeout=min(max(next_s - time.monotonic(), 0), 3600))

    def _on_event(self, frame: FrameType, callee: object, compiled: bool) -> None:
        thread, wanted = threading.get_ident(), False
        for order in tuple(self.orders):
            if not order.wants(thread):
                continue
            try:
                verdict = order.visit(frame, callee, compiled)
            except Exception as error:
                verdict = Verdict.FAR
                warn_once("visit", f"could not look at a thread, and the job goes on: {error}")
            if verdict is Verdict.DONE:
                order.cancel()
                continue
            wanted = True
            if verdict is Verdict.MISS:
                order.misses[thread] = order.misses.get(thread, 0) + 1
            else:
                order.misses[thread] = 0 if verdict is Verdict.NEAR else _EVENTS_IN_VAIN
        if not wanted:
            self.tap.detach(everywhere=not any(order.is_due for order in tuple(self.orders)))


_visitor = _Visitor()
watch_new_threads = _visitor.tap.watch_new_threads
can_visit_this_thread = _visitor.tap.reaches_this_thread
