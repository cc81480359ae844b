"""One process: stages and other tasks on threads, behind one HTTP server, until a signal."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from kerneltide.base.allocator import tidy_memory
from kerneltide.log.consume.loop import Loop, LoopConfig
from kerneltide.log.consume.stage import Stage
from kerneltide.log.protocol import Log
from kerneltide.serve.http import METRICS_TYPE, Request, Response, Server, verdict
from kerneltide.serve.lanes import Lane
from kerneltide.serve.metrics import LoopCollector

#: A loop that has not come round for this long is stuck, and a restart is the cure.
STUCK_S = 600.0
#: A stage that is this late makes the page out of date. A large window can take half as long.
_LATE_S = 60.0
#: Within Kubernetes' default grace period. Leaving early loses nothing; it causes repeats.
_STOP_TIMEOUT_S = 25.0


#: Runs until it is done or the event is set. If it raises, the service stops with that error.
Task = Callable[[threading.Event], object]

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, log: Log, host: str, port: int, config: LoopConfig) -> None:
        self.log = log
        self.server = Server(host, port)
        #: The options with which a command finds the same log.
        self.connection: list[str] = []
        self.registry = CollectorRegistry()
        #: More of /metrics, already in the text format.
        self.expositions: list[Callable[[], bytes]] = []
        self.loops: list[Loop] = []
        self.stop = threading.Event()
        self._config = config
        self._threads: list[threading.Thread] = []
        self._awaited: list[threading.Thread] = []
        self._errors: list[BaseException] = []
        ProcessCollector(registry=self.registry)
        self.registry.register(LoopCollector(self.loops))
        self.server.mount("/metrics", self._metrics, Lane(1))
        self.server.mount("/healthz", self._health)
        self.server.mount("/readyz", self._readiness)

    def add_stage(self, stage: Stage) -> None:
        loop = Loop(self.log, stage, self._config)
        self.loops.append(loop)
        self.add_task(stage.name, loop.run)

    def add_task(self, name: str, task: Task, *, finishes_on_stop: bool = True) -> None:
        """A task that does not heed the stop event is not waited for."""
        thread = threading.Thread(target=self._guard, args=(task,), name=name, daemon=True)
        self._threads.append(thread)
        if finishes_on_stop:
            self._awaited.append(thread)

    def run(self) -> None:
        with closing(self.server):
            self.server.start()
            for thread in self._threads:
                thread.start()
            logger.info("serving", extra={"url": self.server.url, "log": self.log.name})
            # The kernel may give a signal to another thread, which would not end a plain wait.
            for second in itertools.count(1):
                if self.stop.wait(1.0):
                    break
                tidy_memory(second)
            deadline_s = time.monotonic() + _STOP_TIMEOUT_S
            for thread in self._awaited:
                thread.join(max(0.0, deadline_s - time.monotonic()))
        if self._errors:
            raise self._errors[0]
        if unfinished := [thread.name for thread in self._threads if thread.is_alive()]:
            logger.warning("leaving work unfinished", extra={"tasks": unfinished})
        logger.info("stopped")

    def has_work_waiting(self) -> bool:
        return any(any(loop.status.lag.values()) for loop in self.loops)

    def delays(self) -> list[str]:
        """Say why what this process shows may be out of date; nothing if all is well."""
        found = []
        for status in (loop.status for loop in self.loops):
            if (stuck_s := time.monotonic() - status.turned_s) > _LATE_S:
                found.append(f"The {status.stage} stage has been stuck for {stuck_s / 60:.0f} min.")
            elif status.delay_s > _LATE_S:
                found.append(f"The {status.stage} stage is {status.delay_s / 60:.0f} min behind.")
        return found

    def _guard(self, task: Task) -> None:
        try:
            task(self.stop)
        except BaseException as error:
            self._errors.append(error)
            self.stop.set()

    def _metrics(self, request: Request) -> Response:
        texts = [generate_latest(self.registry), *(expose() for expose in self.expositions)]
        return Response(b"".join(texts), content_type=METRICS_TYPE)

    def _health(self, request: Request) -> Response:
        now_s = time.monotonic()
        stuck = [loop for loop in self.loops if now_s - loop.status.turned_s > STUCK_S]
        return verdict([f"{loop.stage.name}: stuck" for loop in stuck])

    def _readiness(self, request: Request) -> Response:
        problems = [(loop.stage.name, loop.status.problem) for loop in self.loops]
        return verdict([f"{stage}: {problem}" for stage, problem in problems if problem])
