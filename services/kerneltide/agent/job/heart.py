"""The thread that samples the job and writes its beats. A beat is one process's part of a pulse.

It calls nothing that could wait for another rank, so that the shipper may take a process that
writes no beat for one that cannot run.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import queue
import threading
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kerneltide.agent.job import exits, frames, identity
from kerneltide.agent.job.collectives import Collectives
from kerneltide.agent.job.folder import BEAT, LOCK, Folder, new_name
from kerneltide.agent.job.harmless import harmless, logger, warn_once
from kerneltide.agent.job.sampler import Sampler, Step
from kerneltide.agent.job.settings import Settings
from kerneltide.agent.job.status import NotCaptured
from kerneltide.agent.job.vitals import Vitals
from kerneltide.base import linux

STEPS_PER_BEAT = 10_000
#: This thread's share of one core. Pulses may cost 0.2%; the rest is for handing over the GIL.
CPU_SHARE = 0.0013
#: The least and the most time between samples, whatever they cost.
_CELL_NS = (50_000_000, 500_000_000)
#: How often that time is adjusted.
_PACE_NS = 5_000_000_000
#: The first beat is early, so that the shipper knows of a job that soon dies.
_FIRST_BEAT_S = 1.0
_CHANGE, _END = "change", "end"


class Work(NamedTuple):
    """What the job's threads are doing, as its recorder sees it."""

    thread: int
    capturing: bool


class Heart:
    def __init__(self, settings: Settings, folder: Folder, who: identity.Identity) -> None:
        self._settings, self._folder, self._who = settings, folder, who
        self._interval_ns = int(settings.pulse_s() * 1e9)
        # Other threads write these.
        self.steps: deque[Step] = deque(maxlen=10 * STEPS_PER_BEAT)
        self.dropped: deque[str] = deque()
        self.cut_short: deque[str] = deque()
        self.has_room, self.pause = True, "unknown"
        #: The native id of the courier's thread, and its CPU time.
        self.courier = (0, 0)
        #: Set by a recorder. The second gives steps that have ended and are not yet in `steps`.
        self.work: Callable[[], Work] | None = None
        self.uncounted_steps: Callable[[], list[Step]] = list
        self._not_captured: NotCaptured = ""
        self._ending: exits.Ending | None = None
        self._exiting = False
        # And read these.
        self.cpu_ns, self.last_name = 0, ""
        self.run = os.urandom(8).hex()
        self._lock_path, self._lock = folder.live / (self.run + LOCK), -1
        self._began_ns = self._beat_ns = time.time_ns()
        self._number = self._next_step = self._last_step_ns = 0
        self._unsent: list[Step] = []
        self._sampler = Sampler(2 * _CELL_NS[0], serving=settings.seconds > 0)
        self._paced = (0, time.perf_counter_ns())
        self._vitals: Vitals | None = None
        self._collectives = Collectives()
        self._wake: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="kerneltide-pulse", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def say(self, not_captured: NotCaptured) -> None:
        """A change is reported at once, and so are steps that pile up."""
        if not_captured != self._not_captured or len(self.steps) >= STEPS_PER_BEAT:
            self._not_captured = not_captured
            self._wake.put(_CHANGE)

    def end(self, ending: exits.Ending, exiting: bool, wait_s: float) -> None:
        """Write the last beat."""
        self._ending, self._exiting = ending, exiting
        self._wake.put(_END)
        self._thread.join(wait_s)

    def let_go(self) -> None:
        lock, self._lock = self._lock, -1
        if lock >= 0:
            self._lock_path.unlink(missing_ok=True)
            os.close(lock)

    def _run(self) -> None:
        due_ns = time.perf_counter_ns() + min(self._interval_ns, int(_FIRST_BEAT_S * 1e9))
        while (word := self._sample_until(due_ns)) != _END:
            with harmless("write to the spool"):
                self._beat(news=word == _CHANGE)
            due_ns = time.perf_counter_ns() + self._until_next_beat_ns()
        with harmless("hand over the last steps"):
            self._beat(last=True)

    def _sample_until(self, due_ns: int) -> str:
        """Return early with the word that wakes us."""
        sampler, get, now_ns = self._sampler, self._wake.get, time.perf_counter_ns
        while now_ns() < due_ns:
            sampling = self.work and not self.pause
            until_ns = min(sampler.next_ns, due_ns) if sampling else min(due_ns, now_ns() + 10**9)
            try:
                return get(timeout=max(until_ns - now_ns(), 0) / 1e9)
            except queue.Empty:
                pass
            # Were this thread to end, the job would pass for one that hangs.
            try:
                work = self.work() if self.work and sampling and not self.pause else None
                if not work or work.capturing:
                    sampler.skip()
                elif sampler.next_ns <= now_ns():
                    sampler.sample(work.thread)
                    if sampler.is_full:
                        self._gather_steps()
            except Exception as error:
                sampler.skip()
                warn_once("sample", f"could not sample a stack, and the job goes on: {error}")
            if now_ns() > self._paced[1] + _PACE_NS:
                self._pace()
        return ""

    def _until_next_beat_ns(self) -> int:
        """A workload's ranks beat together, and at another moment than other workloads."""
        phase_ns = zlib.crc32(self._settings.workload.encode()) * 1000
        left_ns = self._interval_ns - (time.time_ns() + phase_ns) % self._interval_ns
        return left_ns + (self._interval_ns if left_ns < self._interval_ns // 50 else 0)

    def _pace(self) -> None:
        """Sample as often as this thread's share of the budget pays for."""
        self.cpu_ns, now_ns = time.thread_time_ns(), time.perf_counter_ns()
        cpu_ns, wall_ns = self.cpu_ns - self._paced[0], now_ns - self._paced[1]
        self._paced = self.cpu_ns, now_ns
        over = cpu_ns / wall_ns / min(CPU_SHARE, self._settings.budget / 5)
        cell_ns = int(self._sampler.cell_ns * min(max(over, 0.8), 1.5))
        self._sampler.cell_ns = min(max(cell_ns, _CELL_NS[0]), _CELL_NS[1])

    def _gather_steps(self, *, last: bool = False) -> None:
        # In this order, so that a step that is counted meanwhile comes twice rather than never.
        uncounted, fresh = self.uncounted_steps(), []
        for step in [*(self.steps.popleft() for _ in range(len(self.steps))), *uncounted]:
            if step.number >= self._next_step:
                self._next_step = step.number + 1
                fresh.append(step)
        if fresh:
            self._last_step_ns = time.time_ns() - time.perf_counter_ns() + fresh[-1].end_ns
        self._unsent += fresh
        self._sampler.settle(fresh, last=last)

    def _beat(self, *, news: bool = False, last: bool = False) -> None:
        self._hold_lock()
        self._gather_steps(last=last)
        unsent, self._unsent = self._unsent, []
        untaken = not self.has_room and self._folder.is_waiting(self.last_name)
        if untaken and not (news or last):
            self.dropped.append("step_times_dropped")
            self._sampler.take()
            return
        starts = range(0, max(len(unsent), 1), STEPS_PER_BEAT)
        for start in starts:
            try:
                self._write(unsent[start : start + STEPS_PER_BEAT], last and start == starts[-1])
            except OSError:
                self.dropped.append("step_times_dropped")
                raise

    def _hold_lock(self) -> None:
        """The shipper learns of our end from this lock, which forked workers do not inherit.

        It is touched at each beat, which works on a full disk too.
        """
        try:
            os.utime(self._lock_path)
        except FileNotFoundError:
            self._folder.create()
            earlier, self._lock = (
                self._lock,
                os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600),
            )
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._folder.share(self._lock_path)
            if earlier >= 0:
                os.close(earlier)

    def _write(self, steps: list[Step], last: bool) -> None:
        """A beat is an entry with more to it, so an older shipper still sends its step times."""
        ending = self._ending if last else None
        start_ns, self._beat_ns = self._beat_ns, max(time.time_ns(), self._beat_ns + 1)
        dropped, cut_short = _drained(self.dropped), _drained(self.cut_short)
        who = self._who.fields()
        info = who | {
            "ongoing": not ending or exits.is_failure(ending),
            "start_ns": start_ns,
            "end_ns": self._beat_ns,
            "not_captured": self._not_captured,
            "dropped_captures": Counter(dropped),
            "cut_short": Counter(cut_short),
        }
        self._interval_ns = int(self._settings.pulse_s(who["world_size"]) * 1e9)
        if steps:
            numbers, wall_ns, profiled, _ = zip(*steps)
            times = {"first_step": numbers[0], "wall_ns": wall_ns, "profiled": profiled}
            info["step_times"] = times
        name, stacks = new_name() + BEAT, self._sampler.take()
        beat = {
            "pulse": self._pulse() | {"ending": ending},
            "stacks": [] if self.pause == "paused" else stacks,
            "exiting": last and self._exiting,
            "status_name": linux.status_name(os.getpid()),
        }
        try:
            self._folder.put_entry(name, info, beat=beat)
        except OSError:
            self.dropped.extend(dropped)
            self.cut_short.extend(cut_short)
            raise
        self._number, self.last_name = self._number + 1, name

    def _pulse(self) -> dict[str, Any]:
        """The fields of a `RankPulse` that a `CaptureInfo` lacks."""
        fields: dict[str, Any] = {
            "run": self.run,
            "number": self._number,
            "began_ns": self._began_ns,
            "interval_ns": self._interval_ns,
            "serving": self._settings.seconds > 0 or not self.work,
            "steps": self._next_step,
            "last_step_ns": self._last_step_ns,
            "compile_ns": self._sampler.compile_ns,
        }
        with harmless("read the process's counters"):
            self._vitals = self._vitals or Vitals()
            fields |= self._vitals.read(*self.courier)
        if self.pause == "paused":
            return fields
        stack = self._sampler.look(self.work().thread) if self.work and not self._ending else []
        fields["stack"] = frames.spelled(stack)
        # These differ between versions of PyTorch, and a pulse does without them.
        with _optional("the flight recorder"):
            fields["groups"] = self._collectives.read(stack)
        with _optional("the device"):
            fields |= self._who.device_fields()
        return fields


def _drained(words: deque[str]) -> list[str]:
    return [words.popleft() for _ in range(len(words))]


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.debug("could not read %s", what, exc_info=True)
