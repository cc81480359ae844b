"""The process's totals and its memory, without the agent's own share."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kerneltide.agent.job import collector
from kerneltide.base import linux

#: Each costs two reads in every pulse.
_MAX_WORKERS = 32
_OWN_IO = "/proc/thread-self/io"


class Vitals:
    """Made and read on one thread of the agent."""

    def __init__(self) -> None:
        self._groups = linux.MemoryGroups("self")
        self._collector = collector.clock()
        #: Each worker's memory when it was first seen.
        self._workers: dict[int, int] = {}
        self._io_bytes = self._cpu_ns = 0

    def read(self, other_thread: int, other_cpu_ns: int) -> dict[str, int]:
        """Return fields of a `RankPulse`. The agent has another thread, with this native id."""
        size_bytes, host_bytes = linux.sizes_bytes("self")
        host_bytes += self._workers_growth_bytes()
        # Linux adds a worker's I/O to its parent's once the worker has ended.
        workers_io_bytes = sum(linux.io_bytes(linux.read(f"/proc/{n}/io")) for n in self._workers)
        room_bytes = linux.room_bytes(self._groups, size_bytes)
        texts = [linux.read(path) for path in (f"/proc/self/task/{other_thread}/io", _OWN_IO)]
        own_bytes = sum(map(linux.io_bytes, texts)) + len(texts[1]) + _exports.size_bytes
        io_bytes = linux.io_bytes(linux.read("/proc/self/io")) - own_bytes
        if not _exports.under_way:
            self._io_bytes = max(self._io_bytes, io_bytes + workers_io_bytes)
        cpu_ns = time.process_time_ns() - time.thread_time_ns() - other_cpu_ns
        self._cpu_ns = max(self._cpu_ns, cpu_ns)
        return {
            "io_bytes": self._io_bytes,
            "cpu_ns": self._cpu_ns,
            "gc_ns": self._collector.total_ns,
            "host_bytes": host_bytes,
            "host_limit_bytes": 0 if room_bytes is None else host_bytes + max(room_bytes, 0),
        }

    def _workers_growth_bytes(self) -> int:
        """Return by how much a DataLoader's workers have grown. They begin as copies of us."""
        # `active_children` would reap those that have ended, which is for the job to do.
        children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
        pids = [getattr(getattr(one, "_popen", None), "pid", 0) for one in list(children)]
        before, self._workers, grown_bytes = self._workers, {}, 0
        for pid in sorted(filter(None, pids))[:_MAX_WORKERS]:
            held_bytes = linux.sizes_bytes(pid)[1]
            self._workers[pid] = before.get(pid, held_bytes)
            grown_bytes += max(held_bytes - self._workers[pid], 0)
        return grown_bytes


class _Exports:
    size_bytes = under_way = 0


_exports = _Exports()


@contextmanager
def own_io() -> Iterator[None]:
    """What this thread of the job writes in the block is the agent's."""
    _exports.under_way += 1
    before = linux.read(_OWN_IO)
    try:
        yield
    finally:
        after = linux.read(_OWN_IO)
        _exports.size_bytes += linux.io_bytes(after) - linux.io_bytes(before) + len(after)
        _exports.under_way -= 1
