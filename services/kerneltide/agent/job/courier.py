"""The agent's own thread. It does all that could wait on a disk, a lock or a socket."""

from __future__ import annotations

import itertools
import json
import os
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kerneltide.agent.job import identity, torch_private
from kerneltide.agent.job.agreement import Agreement, Decision, Vote, alone
from kerneltide.agent.job.exits import failing
from kerneltide.agent.job.folder import TRACE, Folder, new_name
from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.pauses import PauseSwitch
from kerneltide.agent.job.settings import Settings
from kerneltide.agent.job.status import CutShort, NotCaptured
from kerneltide.agent.job.supervisor import Supervisor

TICK_S = 0.5
#: The longest that closing waits for delivery. The shipper carries on afterwards.
CLOSE_WAIT_S = 5.0
_VOTING_TICK_S = 0.1
#: How often an idle courier looks after the shipper and the spool.
_UPKEEP_S = 2.0
_STEPS_PER_REPORT = 10_000
_instances = itertools.count()


class Courier:
    def __init__(
        self, settings: Settings, on_tick: Callable[[], None] | None = None, name: str = ""
    ) -> None:
        self._settings, self._on_tick = settings, on_tick or self._report_pause
        self.folder = Folder.for_destination(settings.spool, settings.destination)
        self.folder.create()
        self._supervisor = Supervisor(settings, self.folder)
        self._identity = identity.identity(settings)
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._agreement = Agreement(f"kerneltide/{restarts}/{name or next(_instances)}")
        self._votes: list[tuple[Vote, Callable[[Decision], None]]] = []
        # Unlike a lock, this is safe to use from a signal handler or a finaliser.
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._dropped: Counter[str] = Counter()
        self._cut_short: Counter[CutShort] = Counter()
        self._seen_requests: set[str] = set()
        self._switch = PauseSwitch(self.folder.path, settings.workload)
        #: What the switch last said: "paused", "unknown" or "".
        self.pause = "unknown"
        #: A change is reported at once.
        self.not_captured: NotCaptured = ""
        self._said_not_captured: NotCaptured = ""
        self._reported_ns = time.time_ns()
        self._last_name = ""
        self._failed = False
        #: Step number, wall time, and whether it was profiled.
        self.steps: deque[tuple[int, int, bool]] = deque(maxlen=10 * _STEPS_PER_REPORT)
        self.has_room = True
        self.cpu_ns = 0
        self._thread = threading.Thread(target=self._run, name="kerneltide", daemon=True)

    # Called on the job's threads. None of these waits.

    def start(self) -> None:
        self._thread.start()

    def trace_path(self) -> Path:
        return self.folder.inbox / (new_name() + TRACE)

    def hand_over(self, trace: Path, round_id: str, *, stacks: bool = False) -> None:
        self._tasks.put(lambda: self._put_trace(trace, round_id, stacks))

    def count_drop(self, reason: str) -> None:
        self._tasks.put(lambda: self._dropped.update([reason]))

    def count_cut_short(self, cause: CutShort) -> None:
        self._tasks.put(lambda: self._cut_short.update([cause]))

    def vote(self, vote: Vote, then: Callable[[Decision], None]) -> None:
        self._tasks.put(lambda: self._votes.append((vote, then)))

    def close(self) -> None:
        """This one waits, for a few seconds at most."""
        self._failed = failing()
        self._tasks.put(None)
        self._thread.join(CLOSE_WAIT_S + 2)

    # The rest runs on the courier's thread.

    def new_requests(self) -> list[dict[str, Any]]:
        names = {name for name in os.listdir(self.folder.requests) if name.endswith(".json")}
        fresh, self._seen_requests = sorted(names - self._seen_requests), names
        if not fresh:
            return []
        self._refresh_identity()
        source = self._identity["source"]
        return [
            request
            for request in (json.loads((self.folder.requests / n).read_bytes()) for n in fresh)
            if request["workload"] == source["workload"]
            and request["rank"] in (-1, max(source["rank"], 0))
            and request["expires_ms"] > time.time() * 1000
        ]

    def _run(self) -> None:
        task: Callable[[], object] | None = self._on_tick
        upkeep_s = 0.0
        while task:
            with harmless("hand over a capture"):
                self.pause = self._switch.state()
                task()
            if task is not self._on_tick or time.monotonic() >= upkeep_s or self._has_news():
                upkeep_s = time.monotonic() + min(_UPKEEP_S, self._settings.report_interval_s)
                self._keep_up()
            self._votes = [pair for pair in self._votes if not self._settle(*pair)]
            self.cpu_ns = time.thread_time_ns()
            try:
                task = self._tasks.get(timeout=_VOTING_TICK_S if self._votes else TICK_S)
            except queue.Empty:
                task = self._on_tick
        with harmless("hand over the last steps"):
            self._finish()
        self._supervisor.close()

    def _report_pause(self) -> None:
        self.not_captured = "paused" if self.pause == "paused" else ""

    def _keep_up(self) -> None:
        with harmless("start the shipper"):
            self._supervisor.check()
        with harmless("write to the spool"):
            self.has_room = self.folder.inbox_bytes() < self._settings.spool_bytes // 2
            due = time.time_ns() - self._reported_ns > self._settings.report_interval_s * 1e9
            if due or self._has_news() or len(self.steps) >= _STEPS_PER_REPORT:
                self._report()

    def _has_news(self) -> bool:
        return self.not_captured != self._said_not_captured

    def _settle(self, vote: Vote, then: Callable[[Decision], None]) -> bool:
        decision: Decision | None = alone(vote)
        with harmless("agree on a schedule with the other ranks"):
            group = identity.process_group()
            if group and (ranks := group.get_world_size()) > 1:
                store = torch_private.default_store(group)
                decision = self._agreement.poll(store, ranks, vote, time.monotonic())
        if decision:
            with harmless("plan a capture"):
                then(decision)
        return decision is not None

    def _put_trace(self, trace: Path, round_id: str, stacks: bool) -> None:
        self._refresh_identity()
        info = {"round_id": round_id, "ongoing": True, "devices": [], "agent_stacks": stacks}
        with harmless("find out the GPUs' names"):
            info["devices"] = identity.devices(self._settings)
        try:
            self._put(trace.name.removesuffix(TRACE), info, trace=True)
        except OSError:
            self._dropped["spool_full"] += 1
            trace.unlink(missing_ok=True)
            raise

    def _report(self, *, last: bool = False) -> None:
        """Say that the job lives, with its step times and the captures that it had to skip."""
        self._refresh_identity()
        start_ns, self._reported_ns = self._reported_ns, time.time_ns()
        steps = [self.steps.popleft() for _ in range(min(len(self.steps), _STEPS_PER_REPORT))]
        news, self._said_not_captured = self._has_news(), self.not_captured
        if not (self.has_room or last or news):
            self._dropped["step_times_dropped"] += 1
            return
        info: dict[str, Any] = {"ongoing": True, "start_ns": start_ns, "end_ns": self._reported_ns}
        if steps:
            numbers, wall_ns, profiled = zip(*steps)
            times = {"first_step": numbers[0], "wall_ns": wall_ns, "profiled": profiled}
            info["step_times"] = times
        info |= {"not_captured": self._said_not_captured, "cut_short": dict(self._cut_short)}
        self._put(new_name(), {**info, "dropped_captures": dict(self._dropped)})
        self._dropped.clear()
        self._cut_short.clear()

    def _refresh_identity(self) -> None:
        # A job that has destroyed its process group is still the rank that it was.
        if identity.process_group():
            with harmless("find out the rank"):
                self._identity = identity.identity(self._settings)

    def _put(self, name: str, info: dict[str, Any], *, trace: bool = False) -> None:
        self.folder.put_entry(name, self._identity | info, trace=trace)
        self._last_name = name

    def _finish(self) -> None:
        deadline_s = time.monotonic() + CLOSE_WAIT_S
        for vote, then in self._votes:
            then(alone(vote))
        while not self._tasks.empty():
            (self._tasks.get() or bool)()
        self._report(last=True)
        while self.steps:
            self._report(last=True)
        # Like a job that is killed, one that crashes must be missed unless it comes back.
        if not self._failed:
            now_ns = time.time_ns()
            self._put(new_name(), {"ongoing": False, "start_ns": now_ns, "end_ns": now_ns})
        self._supervisor.check()
        while self.folder.holds(self._last_name):
            if self.folder.trouble.exists() or time.monotonic() > deadline_s:
                where = f"they wait in {self.folder.path}; see {self.folder.log.name} there"
                warn_once("undelivered", f"not all captures are delivered yet: {where}")
                return
            time.sleep(0.05)
            self._supervisor.check()
