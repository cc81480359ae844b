"""Counts a job's steps, and offers its safe points to the captures that are due."""

from __future__ import annotations

import os
import threading
import time
from types import FrameType

from kerneltide.agent.job import backward, exits, safe_point, torch_private, visits
from kerneltide.agent.job.budget import ASSUMED_SLOWDOWN
from kerneltide.agent.job.captures import Captures
from kerneltide.agent.job.courier import TICK_S, Courier
from kerneltide.agent.job.harmless import harmless
from kerneltide.agent.job.heart import Work
from kerneltide.agent.job.model_calls import ModelCalls
from kerneltide.agent.job.sampler import Step
from kerneltide.agent.job.schedule import Schedule
from kerneltide.agent.job.settings import Settings
from kerneltide.agent.job.stamps import Stamps
from kerneltide.agent.job.status import NotCaptured
from kerneltide.agent.job.visits import Order, Verdict

#: Between looks for a thread that runs a model. At the longer pause they cost about 0.1%.
SEARCH_PAUSES_S = (0.1, 4.0)
_MAX_STAMPS = 1000
#: How long a timed capture waits for a forward pass to begin before it starts inside one.
_WHOLE_PASS_WAIT_NS = 1_000_000_000
#: A start or stop that has waited this long for a safe point is reported. Less would report
#: every lull in a server's requests.
_STUCK_S = 10.0


class Recorder:
    """`name` is the same on all ranks, and tells their recorders from others in the processes."""

    def __init__(self, settings: Settings, stamps: Stamps, name: str = "") -> None:
        self._settings, self._timed = settings, settings.seconds > 0
        self._stamps = stamps
        self._courier = Courier(settings, self._on_courier_tick, name)
        self._schedule = Schedule(settings, self._courier, self._steps, stamps.interrupt)
        self._captures = Captures(settings, self._courier, self._schedule)
        self._pid = os.getpid()
        self._busy = threading.Lock()
        self._step = 0
        self._step_began_ns = time.perf_counter_ns()
        self._step_was_profiled = False
        #: Whether the last step ended at no safe point, so that the next backward pass stands in.
        self._put_off = False
        self._search: Order | None = None
        self._model_calls = ModelCalls()
        self._model_seen_ns = 0
        #: Since when a capture has been due and has found no safe point.
        self._waiting_s: float | None = None
        #: Set by the launcher's agent, where it has seen a model but no step.
        self.stepless = False
        if self._timed:
            with harmless("watch the job's threads"):
                visits.watch_new_threads()
        #: The thread that steps or serves.
        self._thread = threading.get_ident()
        heart, private = self._courier.heart, torch_private.load()
        heart.work = lambda: Work(self._thread, self._captures.running)
        heart.uncounted_steps = self._uncounted_steps
        exits.watch_exits(private.hide, private.untraced)
        self._courier.start()

    def begin_steps(self, began_ns: int) -> None:
        """Say when the first step began, if that was not when the recorder was made."""
        self._step_began_ns, self.stepless = began_ns, False

    def step(self, entered_ns: int) -> None:
        """`entered_ns` is when the job called the agent, by `time.perf_counter_ns`."""
        if not self._enter():
            return
        try:
            self._end_step(entered_ns)
        finally:
            self._busy.release()

    def catch_up(self, ends_ns: list[int]) -> None:
        """Count steps that were not known to be steps. A capture took them for one, so it goes."""
        if not self._enter():
            return
        try:
            self._count_stamps()
            self._stamps.ends_ns.extend(ends_ns)
            self._count_stamps(profiled=self._captures.running)
            self._captures.cut_short("time_limit")
        finally:
            self._busy.release()

    def close(self) -> None:
        if self._captures.closed or os.getpid() != self._pid:
            return
        if self._enter():
            self._count_stamps()
            self._busy.release()
        self._captures.closed = True
        self._stamps.interrupt()
        if self._search:
            self._search.cancel()
        with harmless("stop the profiler"):
            self._captures.cut_short("exit")
        self._courier.close(time.time_ns() - time.perf_counter_ns() + self._step_began_ns)

    def _enter(self) -> bool:
        """Never waits: where two threads step at once, one of the steps goes uncounted."""
        live = os.getpid() == self._pid and not self._captures.closed
        return live and self._busy.acquire(blocking=False)

    # Steps

    def _steps(self) -> int:
        return self._step + len(self._stamps.ends_ns)

    def _uncounted_steps(self) -> list[Step]:
        """What `_count_stamps` will make of the stamps, which in a hang may never be called."""
        number, busy = self._step, self._busy.locked()
        ends_ns = [self._step_began_ns, *self._stamps.ends_ns.copy()]
        if busy or self._busy.locked() or number != self._step:
            return []
        pairs = enumerate(zip(ends_ns, ends_ns[1:]), number)
        others = self._schedule.others_steps
        return [Step(n, max(end - at, 0), n in others, end) for n, (at, end) in pairs]

    def _end_step(self, entered_ns: int) -> None:
        captures, schedule = self._captures, self._schedule
        # An optimizer that steps inside a backward pass may do so on PyTorch's own thread.
        if self._thread != threading.get_ident() and not safe_point.in_backward():
            self._thread = threading.get_ident()
        self._count_stamps()
        self._step += 1
        profiled, obstacle = self._step_was_profiled, ""
        if captures.running:
            obstacle = captures.advance(self._step)
        # The pause for exporting belongs to the last profiled step, that for starting to the first.
        self._note_step(time.perf_counter_ns() if profiled else entered_ns, profiled)
        if not self._timed:
            schedule.vote_if_due()
        if not (captures.running or profiled) and schedule.is_due():
            obstacle = captures.begin(self._step)
            self._waiting_s = (self._waiting_s or time.monotonic()) if obstacle else None
        if obstacle and not self._put_off:
            backward.passes().waiting.append(self._before_backward)
        self._put_off = bool(obstacle)
        self._step_was_profiled = captures.running
        self._stamps.room = self._uneventful_steps()
        if not (profiled or captures.running):
            schedule.budget.charge(time.perf_counter_ns() - entered_ns)

    def _before_backward(self) -> None:
        put_off, self._put_off = self._put_off, False
        if not (put_off and self._enter()):
            return
        try:
            if self._captures.running:
                self._captures.advance(self._step)
            elif not self._captures.begin(self._step):
                self._waiting_s = None
                self._step_was_profiled |= self._captures.running
        finally:
            self._busy.release()

    def _count_stamps(self, *, profiled: bool = False) -> None:
        while self._stamps.ends_ns:
            self._step += 1
            self._note_step(self._stamps.ends_ns.popleft(), profiled)

    def _note_step(self, end_ns: int, profiled: bool) -> None:
        # Two threads that step at once may leave their stamps out of order.
        wall_ns, self._step_began_ns = max(end_ns - self._step_began_ns, 0), end_ns
        profiled = profiled or self._step - 1 in self._schedule.others_steps
        self._courier.heart.steps.append(Step(self._step - 1, wall_ns, profiled, end_ns))
        if not profiled:
            self._schedule.budget.saw_plain_step(wall_ns)

    def _uneventful_steps(self) -> int:
        if self._captures.running or self._captures.closed:
            return 0
        if self._timed:
            return 0 if self._schedule.is_due() else _MAX_STAMPS
        steps = self._schedule.next_event() - self._step - 1
        # What is due may be waiting to hear of pauses. The courier's tick interrupts us then.
        waiting = steps < 0 and self._courier.pause == "unknown"
        return _MAX_STAMPS if waiting else int(min(_MAX_STAMPS, steps))

    # Timed captures

    def _search_when_due(self) -> None:
        schedule = self._schedule
        in_s = (schedule.next_start() - schedule.position()) / 1000
        if self._captures.running or self._courier.pause == "unknown" or in_s > TICK_S:
            self._waiting_s = None
        elif not (self._search and self._search.stands):
            self._model_seen_ns, self._waiting_s = 0, time.monotonic()
            # A millisecond more, since the position is rounded down.
            self._search = Order(self._on_call, None, in_s + 0.001, SEARCH_PAUSES_S)

    def _on_call(self, frame: FrameType, callee: object, compiled: bool) -> Verdict:
        if not self._model_calls.is_one(callee, compiled):
            return Verdict.MISS
        now_ns, self._thread = time.perf_counter_ns(), threading.get_ident()
        self._model_seen_ns = self._model_seen_ns or now_ns
        waited_ns = now_ns - self._model_seen_ns
        patient = waited_ns < _WHOLE_PASS_WAIT_NS
        if safe_point.in_backward():
            return Verdict.NEAR if patient else Verdict.MISS
        if patient and not self._model_calls.begins_a_pass(frame, callee):
            return Verdict.NEAR
        if not self._enter():
            return Verdict.MISS
        try:
            if self._captures.begin(self._step):
                if self._search:
                    self._search.be_eager()
                return Verdict.FAR
            self._stamps.interrupt()
            self._count_stamps()
            self._step_was_profiled |= self._captures.running
            tapped_ns = min(waited_ns, _WHOLE_PASS_WAIT_NS)
            self._schedule.budget.charge(int(tapped_ns * ASSUMED_SLOWDOWN))
            return Verdict.DONE
        finally:
            self._busy.release()

    # On the courier's thread

    def _on_courier_tick(self) -> None:
        # Has the stamps counted, and makes good an interrupt that a step wrote over.
        self._stamps.interrupt()
        if self._captures.closed:
            return
        if self._courier.pause == "paused":
            self._captures.cut_short("paused")
        self._courier.not_captured = self._why_not_captured()
        for request in self._courier.new_requests():
            self._schedule.accept(request)
        if self._timed:
            self._schedule.vote_if_due()
            self._search_when_due()

    def _why_not_captured(self) -> NotCaptured:
        captures = self._captures
        if self._courier.pause == "paused":
            return "paused"
        if self.stepless:
            return "no_steps"
        if trouble := captures.current_trouble():
            return trouble
        waited_s = time.monotonic() - (self._waiting_s or time.monotonic())
        return "no_safe_point" if max(waited_s, captures.overdue_s()) > _STUCK_S else ""
