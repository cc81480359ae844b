"""Takes one capture at a time, from a safe point to a safe point, and says what keeps it from that.

A capture begins only on a thread that can be visited, and with an order for a visit at its time
limit. So it ends in time whatever the thread goes on to do.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kerneltide.agent.job import identity, profiler, safe_point, torch_private, visits, vitals
from kerneltide.agent.job.courier import Courier
from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.safe_point import Obstacle
from kerneltide.agent.job.schedule import MAX_TRIES, Plan, Schedule
from kerneltide.agent.job.settings import Settings
from kerneltide.agent.job.status import CutShort, NotCaptured
from kerneltide.agent.job.visits import Order, Verdict

#: Steps get at least this long, or a busy machine would cut short most captures of quick steps.
_MIN_LIMIT_S = 1.0
#: Steps get this many times as long with stacks, which slow Python-bound steps the most.
_STACKS_SLOWDOWN = 2
#: Between looks for a safe point at which to stop.
_STOP_PAUSES_S = (0.01, 0.1)
_ADVICE: dict[CutShort, str] = {
    "fork": "; where epochs are short, give the DataLoader persistent_workers=True",
    "time_limit": "; where steps are irregular, give --duration",
}


@dataclass
class _Capture:
    plan: Plan
    recording: profiler.Recording
    device: str
    round_id: str
    first_step: int
    began_ns: int
    paused_ns: int
    limit: Order
    #: Set once it is to be discarded.
    cut_short_by: CutShort | None = None

    @contextmanager
    def held(self, *, announced: bool = False) -> Iterator[Obstacle]:
        with safe_point.held(self.device, announced=announced) as obstacle:
            yield "profiler" if self.recording.must_wait else obstacle


class Captures:
    def __init__(self, settings: Settings, courier: Courier, schedule: Schedule) -> None:
        self._settings, self._timed = settings, settings.seconds > 0
        self._courier, self._schedule = courier, schedule
        self._thread_life = threading.local()
        self._capture: _Capture | None = None
        self._pid = os.getpid()
        self._delivered = self._missed = 0
        self.closed = False
        self._trouble: NotCaptured = ""
        if names := torch_private.missing():
            self._trouble = "unsupported_torch"
            warn_once(
                "unsupported",
                f"this PyTorch has no {', '.join(names)}, so there will be step times "
                "but no captures",
            )
        profiler.watch_the_job()

    @property
    def running(self) -> bool:
        return self._capture is not None

    def current_trouble(self) -> NotCaptured:
        """Why the last plan came to nothing, unless that has passed."""
        if self._trouble == "other_profiler" and not profiler.is_taken():
            return ""
        return "" if self._trouble == "spool_full" and self._courier.has_room else self._trouble

    def overdue_s(self) -> float:
        """For how long a capture has been waiting for a safe point at which to stop."""
        capture = self._capture
        return capture.limit.overdue_s() if capture else 0.0

    def begin(self, step: int) -> Obstacle:
        """Carry out the plan that is due, unless this is no safe point."""
        device = identity.device_type(self._settings)
        with safe_point.held(device) as obstacle:
            if obstacle or self._capture or self.closed or not self._schedule.is_due():
                return obstacle
            if plan := self._schedule.take():
                self._try(plan, device, step)
        return ""

    def advance(self, step: int) -> Obstacle:
        """Go on to `step`, or end the capture if that completes it."""
        capture = self._capture
        if not capture or self._timed or capture.recording.thread != threading.get_ident():
            return ""
        with capture.held() as obstacle, harmless("finish a capture"):
            if obstacle:
                return obstacle
            if capture.cut_short_by or step - capture.first_step >= capture.plan.steps:
                self._end()
            else:
                capture.recording.mark_step(step)
        return ""

    def cut_short(self, cause: CutShort) -> None:
        """Discard the capture: now on its own thread, else at that thread's next safe point."""
        capture = self._capture
        if not capture:
            return
        capture.cut_short_by = capture.cut_short_by or cause
        if capture.recording.thread == threading.get_ident():
            with capture.held(announced=cause == "compilation") as obstacle:
                if not obstacle:
                    self._end()
                    return
        capture.limit.move(0)

    def _try(self, plan: Plan, device: str, step: int) -> None:
        is_off = self._trouble == "unsupported_torch" or self._courier.pause
        if not (is_off or self._schedule.sits_out(plan)):
            before, self._trouble = self._trouble, "profiler_error"
            with harmless("start the profiler"):
                self._trouble = self._refusal(plan) or self._start(plan, device, step, before)
        if not self._capture:
            self._schedule.after(plan, plan.steps)

    def _refusal(self, plan: Plan) -> NotCaptured:
        if not self._courier.has_room:
            self._courier.count_drop("spool_full")
            return "spool_full"
        if profiler.is_taken():
            self._schedule.try_again(plan)
            return "other_profiler"
        if not visits.can_visit_this_thread():
            warn_once("visits", "a debugger or Python profiler leaves no way to end a capture")
            return "no_safe_point"
        return ""

    def _start(self, plan: Plan, device: str, step: int, trouble: NotCaptured) -> NotCaptured:
        entered_ns = time.perf_counter_ns()
        # Placed first, so that no capture can begin without it.
        limit = Order(self._at_limit, threading.get_ident(), 3600, _STOP_PAUSES_S)
        try:
            activities = self._settings.device_types[device][0]
            recording = profiler.Recording(activities, self.cut_short, stacks=plan.stacks)
        except BaseException:
            limit.cancel()
            raise
        # A rank that comes late records other steps, which must not pass for the same round.
        round_id = f"{plan.token}-{plan.start if self._timed else step}"
        now_ns = time.perf_counter_ns()
        plan, paused_ns = plan._replace(tries=plan.tries + 1), now_ns - entered_ns
        self._capture = _Capture(plan, recording, device, round_id, step, now_ns, paused_ns, limit)
        limit.move(self._limit_s(plan, paused_ns))
        if not hasattr(self._thread_life, "mark"):
            self._thread_life.mark = threading.Event()
            weakref.finalize(self._thread_life.mark, self._on_thread_exit).atexit = False
        if not self._timed:
            recording.mark_step(step)
        # These last until a capture has been delivered.
        return trouble if trouble in ("cut_short", "profiler_error") else ""

    def _limit_s(self, plan: Plan, paused_ns: int) -> float:
        if self._timed:
            return self._settings.seconds
        budget = self._schedule.budget
        steps_ns = 2 * plan.steps * budget.step_ns + budget.long_step_ns
        steps_ns *= _STACKS_SLOWDOWN if plan.stacks else 1
        # The first step also waits for the other ranks to start their profilers.
        return max(steps_ns / 1e9, _MIN_LIMIT_S) + paused_ns / 1e9

    def _at_limit(self, *_: object) -> Verdict:
        capture = self._capture
        if not capture:
            return Verdict.DONE
        if safe_point.in_backward() or safe_point.is_held_here():
            return Verdict.NEAR
        with capture.held() as obstacle, harmless("finish a capture"):
            if obstacle:
                return Verdict.NEAR if obstacle == "open_event" else Verdict.FAR
            if not (self._timed or capture.recording.draining):
                capture.cut_short_by = capture.cut_short_by or "time_limit"
            self._end()
        return Verdict.FAR if self._capture else Verdict.DONE

    def _on_thread_exit(self) -> None:
        capture = self._capture
        ours = capture and capture.recording.thread == threading.get_ident()
        if capture and ours and os.getpid() == self._pid:
            # There is no later point, so an obstacle only keeps us from waiting for the device.
            with capture.held() as obstacle, harmless("finish a capture"):
                abandon = obstacle == "profiler" or not capture.recording.drain("exit")
                if obstacle or abandon or not self._timed:
                    capture.cut_short_by = capture.cut_short_by or "exit"
                self._finish(abandon=abandon)

    def _end(self) -> None:
        """Now, or at a visit once the collectives that it has seen begin have ended."""
        capture, drained = self._capture, True
        if capture:
            with harmless("wait for collectives"):
                drained = capture.recording.drain(capture.cut_short_by)
            if drained:
                self._finish()
            elif not capture.limit.is_due:
                capture.limit.move(0)

    def _finish(self, *, abandon: bool = False) -> None:
        capture, self._capture = self._capture, None
        if not capture:
            return
        entered_ns = time.perf_counter_ns()
        if capture.recording.displaced:
            capture.cut_short_by = capture.cut_short_by or "other_profiler"
        cause: CutShort | None = capture.cut_short_by or "error"
        try:
            capture.limit.cancel()
            if abandon:
                capture.recording.abandon()
            else:
                capture.recording.stop(capture.cut_short_by)
            if not capture.cut_short_by:
                self._export(capture)
            cause = capture.cut_short_by
        finally:
            capture.recording.free()
            self._account(capture, entered_ns, cause)

    def _export(self, capture: _Capture) -> None:
        path = self._courier.trace_path()
        try:
            with vitals.own_io():
                capture.recording.export(path)
        except Exception:
            self._courier.count_drop("spool_full")
            raise
        turn, stacks = capture.plan.turn, capture.recording.stacks
        turn_ms = turn.cycle_ms if turn else 0
        self._courier.hand_over(path, capture.round_id, agent_stacks=stacks, turn_ms=turn_ms)

    def _account(self, capture: _Capture, stopped_ns: int, cause: CutShort | None) -> None:
        plan, budget = capture.plan, self._schedule.budget
        recorded_ns = stopped_ns - capture.began_ns
        paused_ns = capture.paused_ns + time.perf_counter_ns() - stopped_ns
        steps = 0 if self._timed else self._schedule.position() - capture.first_step
        if self._timed:
            budget.charge_timed(min(recorded_ns, int(2e9 * self._settings.seconds)), paused_ns)
        else:
            budget.charge_steps(max(steps, 1), recorded_ns + paused_ns, paused_ns)
        if cause:
            self._count_miss(cause)
            self._schedule.try_again(plan)
        else:
            self._delivered, self._missed, self._trouble = self._delivered + 1, 0, ""
        first_to_come = not self._delivered and self._missed < MAX_TRIES
        self._schedule.after(plan, plan.steps - steps, soon=first_to_come)

    def _count_miss(self, cause: CutShort) -> None:
        self._courier.count_cut_short(cause)
        if self.closed or cause == "paused":
            return
        self._missed += 1
        if cause == "error":
            self._trouble = "profiler_error"
        elif self._missed >= MAX_TRIES:
            self._trouble = "cut_short"
            why = f"most recently by {cause.replace('_', ' ')}{_ADVICE.get(cause, '')}"
            warn_once("missed", f"the last {MAX_TRIES} captures were cut short, {why}")
