"""The agent's own thread. It does all that could wait on a disk, a lock or a socket."""

from __future__ import annotations

import itertools
import json
import os
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kerneltide.agent.job import exits, identity, torch_private
from kerneltide.agent.job.agreement import Agreement, Decision, Vote, alone
from kerneltide.agent.job.folder import TRACE, Folder, new_name
from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.heart import Heart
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
_instances = itertools.count()


class Courier:
    def __init__(
        self, settings: Settings, on_tick: Callable[[], None] | None = None, name: str = ""
    ) -> None:
        self._settings, self._on_tick = settings, on_tick or self._report_pause
        self.folder = Folder.of_job(settings)
        self.folder.create()
        self._supervisor = Supervisor(settings, self.folder)
        self._identity = identity.Identity(settings)
        self.heart = Heart(settings, self.folder, self._identity)
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._agreement = Agreement(f"kerneltide/{restarts}/{name or next(_instances)}")
        self._votes: list[tuple[Vote, Callable[[Decision], None]]] = []
        # Unlike a lock, this is safe to use from a signal handler or a finaliser.
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._seen_requests: set[str] = set()
        self._switch = PauseSwitch(self.folder.path, settings.workload)
        #: What the switch last said: "paused", "unknown" or "".
        self.pause = "unknown"
        #: A change is reported at once.
        self.not_captured: NotCaptured = ""
        self._last_trace = ""
        self._ending: tuple[exits.Ending, bool] | None = None
        self.has_room = True
        self._cpu_ns = 0
        self._thread = threading.Thread(target=self._run, name="kerneltide", daemon=True)

    # Called on the job's threads. None of these waits.

    def start(self) -> None:
        self.heart.start()
        self._thread.start()

    @property
    def cpu_ns(self) -> int:
        """What the agent's threads have used."""
        return self._cpu_ns + self.heart.cpu_ns

    def trace_path(self) -> Path:
        return self.folder.inbox / (new_name() + TRACE)

    def hand_over(self, trace: Path, round_id: str, **more: object) -> None:
        """`more` are further fields of the capture's `CaptureInfo`."""
        self._tasks.put(lambda: self._put_trace(trace, {"round_id": round_id, **more}))

    def count_drop(self, reason: str) -> None:
        self.heart.dropped.append(reason)

    def count_cut_short(self, cause: CutShort) -> None:
        self.heart.cut_short.append(cause)

    def vote(self, vote: Vote, then: Callable[[Decision], None]) -> None:
        self._tasks.put(lambda: self._votes.append((vote, then)))

    def close(self, last_step_ns: int = 0) -> None:
        """This one waits, for a few seconds at most."""
        if self._ending:
            return
        self._ending = exits.ending(last_step_ns), exits.exiting()
        self._tasks.put(None)
        self._thread.join(CLOSE_WAIT_S + 1)
        # In case our thread is held up by another rank.
        self.heart.end(*self._ending, 1)

    # The rest runs on the courier's thread.

    def new_requests(self) -> list[dict[str, Any]]:
        names = {name for name in os.listdir(self.folder.requests) if name.endswith(".json")}
        fresh, self._seen_requests = sorted(names - self._seen_requests), names
        if not fresh:
            return []
        source = self._identity.fields()["source"]
        return [
            request
            for request in (json.loads((self.folder.requests / n).read_bytes()) for n in fresh)
            if request["workload"] == source["workload"]
            and (request["rank"] < 0 or request["rank"] == max(source["rank"], 0))
            and request["expires_ms"] > time.time() * 1000
        ]

    def _run(self) -> None:
        task: Callable[[], object] | None = self._on_tick
        upkeep_s = 0.0
        while task:
            with harmless("hand over a capture"):
                self.pause = self.heart.pause = self._switch.state()
                task()
            self.heart.say(self.not_captured)
            if task is not self._on_tick or time.monotonic() >= upkeep_s:
                upkeep_s = time.monotonic() + min(_UPKEEP_S, self._settings.pulse_s())
                self._keep_up()
            self._votes = [pair for pair in self._votes if not self._settle(*pair)]
            self._cpu_ns = time.thread_time_ns()
            self.heart.courier = threading.get_native_id(), self._cpu_ns
            try:
                task = self._tasks.get(timeout=_VOTING_TICK_S if self._votes else TICK_S)
            except queue.Empty:
                task = self._on_tick
        with harmless("hand over the last steps"):
            self._finish()
        self.heart.let_go()
        self._supervisor.close()

    def _report_pause(self) -> None:
        self.not_captured = "paused" if self.pause == "paused" else ""

    def _keep_up(self) -> None:
        with harmless("start the shipper"):
            self._supervisor.check()
        with harmless("write to the spool"):
            fits = self.folder.inbox_bytes() < self._settings.spool_bytes // 2
            self.has_room = fits and not self._supervisor.is_deserted
            self.heart.has_room = self.has_room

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

    def _put_trace(self, trace: Path, told: dict[str, object]) -> None:
        info = {**told, "ongoing": True, "devices": []}
        with harmless("find out the GPUs' names"):
            info["devices"] = identity.devices(self._settings)
        name = trace.name.removesuffix(TRACE)
        try:
            self.folder.put_entry(name, self._identity.fields() | info, trace=True)
        except OSError:
            self.count_drop("spool_full")
            trace.unlink(missing_ok=True)
            raise
        self._last_trace = name

    def _finish(self) -> None:
        deadline_s = time.monotonic() + CLOSE_WAIT_S
        for vote, then in self._votes:
            then(alone(vote))
        while not self._tasks.empty():
            (self._tasks.get() or bool)()
        if self._ending:
            self.heart.end(*self._ending, CLOSE_WAIT_S)
        self._supervisor.check()
        folder, names = self.folder, (self._last_trace, self.heart.last_name)
        if self._wait_until(lambda: not any(map(folder.is_waiting, names)), deadline_s):
            queued = set(os.listdir(folder.queue))
            self._wait_until(lambda: queued.isdisjoint(os.listdir(folder.queue)), deadline_s)

    def _wait_until(self, delivered: Callable[[], bool], deadline_s: float) -> bool:
        while not delivered():
            if self.folder.trouble.exists() or time.monotonic() > deadline_s:
                where = f"they wait in {self.folder.path}"
                own_log = f"; see {self.folder.log.name} there"
                where += " for the node agent" if self.folder.shared else own_log
                warn_once("undelivered", f"not all captures are delivered yet: {where}")
                return False
            time.sleep(0.05)
            self._supervisor.check()
        return True
