"""Tries work in a process of its own, to learn whether it is what killed the last one.

A stage does so for a short while after it has taken over from an owner that died. The trial has
less memory than is free, so that it fails by itself before the kernel ends the whole container.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from kerneltide.base import linux

#: The work since the last checkpoint is a few seconds' worth, and takes twice as long with trials.
_WARY_S = 30.0
#: The share of the free memory that a trial gets. With under the least, the service is too small
#: for ordinary windows, and no capture is to blame.
_MEMORY_SHARE, _LEAST_BYTES = 0.75, 384 << 20
#: Well under the time after which a stage counts as stuck, and is restarted.
_CPU_S = 120
_OUT_OF_MEMORY = 12
_CAUSES = {
    _OUT_OF_MEMORY: "it ran out of memory",
    -signal.SIGXCPU: f"it took over {_CPU_S} s of CPU time",
    **{
        -number: f"it crashed with {number.name}"
        for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
    },
}


class Trials:
    def __init__(self) -> None:
        self._until_s: dict[int, float] = {}
        self._worker: subprocess.Popen[bytes] | None = None

    def begin(self, number: int) -> None:
        self._until_s[number] = time.monotonic() + _WARY_S

    def are_on(self, number: int) -> bool:
        return number in self._until_s

    def end(self, numbers: Iterable[int]) -> None:
        """End them for these partitions, and for those whose time is up."""
        if self._until_s:
            over, now_s = set(numbers), time.monotonic()
            self._until_s = {n: s for n, s in self._until_s.items() if s > now_s and n not in over}
        if not self._until_s:
            self._stop_worker()

    def failure(self, work: Callable[..., object], *arguments: object) -> str:
        """Why `work` cannot be done; empty if it can, or if something else ended the trial."""
        if self._worker is None:
            paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
            pipe, command = subprocess.PIPE, [sys.executable, "-P", "-m", __name__]
            self._worker = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=os.environ | paths
            )
        assert self._worker.stdin and self._worker.stdout
        with suppress(BrokenPipeError):
            pickle.dump((work, arguments), self._worker.stdin)
            self._worker.stdin.flush()
        if self._worker.stdout.read(1):
            return ""
        status = self._worker.wait()
        self._stop_worker()
        return _CAUSES.get(status, "")

    def _stop_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(BrokenPipeError), worker:
                worker.kill()


def _limit(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


def _try(work: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    size_bytes, _ = linux.sizes_bytes("self")
    given = resource.getrlimit(resource.RLIMIT_AS)
    # A limit on the address space holds for each process, and the service's own has more in it.
    service_bytes, _ = linux.sizes_bytes(os.getppid())
    if (room_bytes := linux.room_bytes(linux.MemoryGroups("self"), service_bytes)) is not None:
        _limit(resource.RLIMIT_AS, size_bytes + max(int(_MEMORY_SHARE * room_bytes), _LEAST_BYTES))
    _limit(resource.RLIMIT_CPU, int(time.process_time()) + _CPU_S)
    try:
        work(*arguments)
    except MemoryError:
        os._exit(_OUT_OF_MEMORY)
    except Exception:
        # The stage will meet the same error, and has the dead-letter topic for it.
        pass
    resource.setrlimit(resource.RLIMIT_AS, given)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _limit(resource.RLIMIT_CORE, 0)
    with suppress(EOFError, BrokenPipeError):
        while True:
            _try(*pickle.load(sys.stdin.buffer))
            os.write(1, b".")
