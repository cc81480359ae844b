"""Decides when to capture, on the job's own thread."""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from kerneltide.agent.job import identity, profiler
from kerneltide.agent.job.agreement import Decision, Vote, alone
from kerneltide.agent.job.budget import LEAD_NS, Budget
from kerneltide.agent.job.courier import Courier
from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.settings import MAX_STEPS, Settings
from kerneltide.agent.job.stamps import Stamps

#: The first steps compile and warm caches. The later ones show what a step usually takes.
WARM_UP_STEPS = 10
_MAX_PATIENCE_S = 10.0
_MAX_PLANS = 8
_MAX_STAMPS = 1000
_MAX_TRIES = 3
_MISSED = (
    f"the last {_MAX_TRIES} captures were cut short by a fork, a pause in the steps or another "
    "profiler; where epochs are short, give the DataLoader persistent_workers=True"
)
_MIN_OVERRUN_NS = 5_000_000_000


class Plan(NamedTuple):
    start: int
    token: str
    steps: int
    #: When a request expires; 0 for a round of the schedule.
    expires_ms: int = 0
    tries: int = 0


@dataclass
class _Capture:
    plan: Plan
    recording: profiler.Recording
    round_id: str
    first_step: int
    began_ns: int
    paused_ns: int
    #: Steps that should have come by now have not: the job is evaluating, or saving.
    overrun_ns: int


class Recorder:
    """A position is a step number, or for timed captures the time in milliseconds."""

    def __init__(self, settings: Settings, stamps: Stamps) -> None:
        self._settings, self._timed = settings, settings.seconds > 0
        self._stamps = stamps
        self._budget = Budget(settings.budget, int(settings.min_interval_s * 1e9))
        self._courier = Courier(settings, self._on_courier_tick)
        self._hook = profiler.ModuleHook(self._on_module)
        self._pid = os.getpid()
        self._busy = threading.Lock()
        self._thread_life = threading.local()
        self._plans: list[Plan] = []
        self._capture: _Capture | None = None
        self._rounds = self._step = self._charged_cpu_ns = self._missed = 0
        self._step_began_ns = time.perf_counter_ns()
        self._step_was_profiled = False
        #: The step after which to vote on the next round.
        self._vote_after: int | None = None if self._timed else WARM_UP_STEPS
        self._closed = False
        profiler.watch_for_other_profilers()
        self._courier.start()
        if self._timed:
            self._vote_on_round(LEAD_NS)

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
            self._count_stamps(profiled=self._capture is not None)
            if self._capture:
                self._capture.recording.must_end = True
        finally:
            self._busy.release()

    def close(self) -> None:
        if self._closed or os.getpid() != self._pid:
            return
        if self._enter():
            self._count_stamps()
            self._busy.release()
        self._closed = True
        self._stamps.interrupt()
        if self._capture and self._capture.recording.thread == threading.get_ident():
            with harmless("stop the profiler"):
                self._give_up()
        self._courier.close()
        # A recording on another thread ends when that thread next runs a module, or exits.
        self._hook.turn(self._capture is not None)

    def _enter(self) -> bool:
        """Never waits: where two threads step at once, one of the steps goes uncounted."""
        live = os.getpid() == self._pid and (not self._closed or self._capture is not None)
        return live and self._busy.acquire(blocking=False)

    def _end_step(self, entered_ns: int) -> None:
        self._count_stamps()
        self._step += 1
        profiled, self._step_was_profiled = self._step_was_profiled, False
        if self._capture:
            with harmless("finish a capture"):
                self._advance_capture()
        # The pause for exporting belongs to the last profiled step, that for starting to the first.
        self._note_step(time.perf_counter_ns(), profiled)
        if self._vote_after is not None and self._step >= self._vote_after:
            self._vote_after = None
            self._vote_on_round(self._gap_ns() if self._rounds else LEAD_NS)
        if self._plans and not self._capture and not profiled:
            self._begin_if_due()
        self._step_was_profiled = self._capture is not None
        self._stamps.room = self._uneventful_steps()
        if not (profiled or self._capture):
            self._budget.charge(time.perf_counter_ns() - entered_ns)

    def _count_stamps(self, *, profiled: bool = False) -> None:
        while self._stamps.ends_ns:
            self._step += 1
            self._note_step(self._stamps.ends_ns.popleft(), profiled)

    def _note_step(self, end_ns: int, profiled: bool) -> None:
        # Two threads that step at once may leave their stamps out of order.
        wall_ns, self._step_began_ns = max(end_ns - self._step_began_ns, 0), end_ns
        self._courier.steps.append((self._step - 1, wall_ns, profiled))
        if not profiled:
            self._budget.saw_plain_step(wall_ns)

    def _uneventful_steps(self) -> int:
        if self._capture or self._closed or (self._timed and self._plans_due()):
            return 0
        events = [] if self._timed else [plan.start for plan in list(self._plans)]
        if self._vote_after is not None:
            events.append(self._vote_after)
        return min([_MAX_STAMPS, *(step - self._step - 1 for step in events)])

    def _plans_due(self) -> bool:
        return any(plan.start <= self._position() for plan in list(self._plans))

    def _plan(self, plan: Plan) -> None:
        self._plans.append(plan)
        self._stamps.interrupt()

    def _on_module(self) -> None:
        if not self._enter():
            return
        try:
            with harmless("finish a capture"):
                if self._capture:
                    self._advance_capture(at_step=False)
                elif self._timed:
                    self._begin_if_due()
        finally:
            self._busy.release()

    def _advance_capture(self, *, at_step: bool = True) -> None:
        capture = self._capture
        if not capture or capture.recording.thread != threading.get_ident():
            return
        now_ns = time.perf_counter_ns()
        if capture.recording.must_end or self._closed:
            self._give_up()
        elif self._timed:
            if now_ns - capture.began_ns >= self._settings.seconds * 1e9:
                self._end(keep=True)
        elif not at_step:
            if now_ns > capture.overrun_ns:
                self._give_up()
        elif self._step - capture.first_step >= capture.plan.steps:
            self._end(keep=True)
        else:
            capture.recording.mark_step(self._step)

    def _begin_if_due(self) -> None:
        # The courier only appends, so this thread is the only one to remove.
        plan = min(self._plans, default=None)
        if not plan or plan.start > self._position() or self._courier.pause == "unknown":
            return
        self._plans.remove(plan)
        if 0 < plan.expires_ms < time.time() * 1000:
            return
        with harmless("start the profiler"):
            if self._courier.pause:
                pass
            elif not self._courier.has_room:
                self._courier.count_drop("spool_full")
            elif profiler.is_taken():
                self._try_again(plan)
            else:
                self._begin(plan._replace(tries=plan.tries + 1))
        if not self._capture:
            self._after(plan, plan.steps)

    def _begin(self, plan: Plan) -> None:
        entered_ns = time.perf_counter_ns()
        self._stamps.interrupt()
        self._count_stamps()
        activities, _ = self._settings.device_types[identity.device_type(self._settings)]
        recording = profiler.Recording(activities, self._give_up)
        # A rank that comes late records other steps, which must not pass for the same round.
        round_id = f"{plan.token}-{plan.start if self._timed else self._step}"
        now_ns = time.perf_counter_ns()
        overrun_ns = now_ns + _MIN_OVERRUN_NS + 5 * plan.steps * self._budget.step_ns
        self._capture = _Capture(
            plan, recording, round_id, self._step, now_ns, now_ns - entered_ns, overrun_ns
        )
        if not hasattr(self._thread_life, "mark"):
            self._thread_life.mark = threading.Event()
            weakref.finalize(self._thread_life.mark, self._on_thread_exit).atexit = False
        if not self._timed:
            recording.mark_step(self._step)

    def _give_up(self) -> None:
        self._end(keep=False)

    def _on_thread_exit(self) -> None:
        capture = self._capture
        ours = capture and capture.recording.thread == threading.get_ident()
        if ours and os.getpid() == self._pid:
            with harmless("finish a capture"):
                self._end(keep=self._timed and not self._closed)

    def _end(self, *, keep: bool) -> None:
        capture = self._capture
        if not capture:
            return
        entered_ns = time.perf_counter_ns()
        try:
            capture.recording.stop()
            if keep:
                self._export(capture)
        finally:
            steps = self._step - capture.first_step
            recorded_ns = entered_ns - capture.began_ns
            plan, paused_ns = capture.plan, capture.paused_ns
            self._capture = None
            capture.recording.free()
            paused_ns += time.perf_counter_ns() - entered_ns
            if self._timed:
                recorded_ns = min(recorded_ns, int(2e9 * self._settings.seconds))
                self._budget.charge_timed(recorded_ns, paused_ns)
            else:
                self._budget.charge_steps(max(steps, 1), recorded_ns + paused_ns, paused_ns)
            self._hook.turn(False)
            self._after(plan, plan.steps - steps)
            self._missed = 0 if keep or self._closed else self._missed + 1
            if self._missed >= _MAX_TRIES:
                warn_once("missed", _MISSED)
            if not keep:
                self._try_again(plan)

    def _try_again(self, plan: Plan) -> None:
        """Somebody waits for a request, whereas the schedule has a next round."""
        if plan.expires_ms and plan.tries < _MAX_TRIES:
            self._plan(plan._replace(start=self._position() + (1000 if self._timed else 1)))

    def _export(self, capture: _Capture) -> None:
        path = self._courier.trace_path()
        try:
            capture.recording.export(path)
        except Exception:
            self._courier.count_drop("spool_full")
            raise
        self._courier.hand_over(path, capture.round_id)

    def _after(self, plan: Plan, steps_left: int) -> None:
        """Vote a step after the round is over on all ranks, when all have paid for it."""
        if plan.expires_ms:
            return
        if self._timed:
            self._vote_on_round(self._gap_ns())
        else:
            self._vote_after = self._step + steps_left + 1

    def _gap_ns(self) -> int:
        cpu_ns = self._courier.cpu_ns
        self._budget.charge(cpu_ns - self._charged_cpu_ns)
        self._charged_cpu_ns = cpu_ns
        return self._budget.take_gap_ns()

    def _vote_on_round(self, gap_ns: int) -> None:
        self._rounds += 1
        steps = self._settings.steps
        self._courier.vote(
            self._vote(f"round-{self._rounds}", gap_ns),
            lambda decided: self._plan(Plan(decided.start, decided.token, steps)),
        )

    def _vote(self, name: str, gap_ns: int) -> Vote:
        step_ns = self._budget.step_ns
        ahead = gap_ns // 10**6 if self._timed else max(math.ceil(gap_ns / step_ns), 2)
        patience_s = min(gap_ns / 2e9, _MAX_PATIENCE_S)
        return Vote(name, self._position() + ahead, time.monotonic() + patience_s)

    def _position(self) -> int:
        return time.time_ns() // 10**6 if self._timed else self._step + len(self._stamps.ends_ns)

    def _on_courier_tick(self) -> None:
        # Has the stamps counted, and makes good an interrupt that a step wrote over.
        self._stamps.interrupt()
        capture = self._capture
        if self._timed:
            self._hook.turn(bool(self._plans_due() or self._capture))
        else:
            overrun = capture and time.perf_counter_ns() > capture.overrun_ns
            self._hook.turn(bool(overrun or (capture and capture.recording.must_end)))
        for request in self._courier.new_requests()[: max(_MAX_PLANS - len(self._plans), 0)]:
            self._accept(request)
        self._courier.not_captured = "paused" if self._courier.pause == "paused" else ""

    def _accept(self, request: dict[str, Any]) -> None:
        def plan(decided: Decision) -> None:
            steps = min(max(request["steps"], 1), MAX_STEPS)
            self._plan(Plan(decided.start, request["id"], steps, request["expires_ms"]))

        # Other nodes' shippers may see the request a moment later than ours.
        vote = self._vote(request["id"], 2 * LEAD_NS)
        if request["rank"] < 0 and identity.process_group():
            self._courier.vote(vote, plan)
        else:
            plan(alone(self._vote(request["id"], 0)))
