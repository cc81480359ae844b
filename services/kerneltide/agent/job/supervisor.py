"""Keeps one shipper running for all the agents that share a spool folder.

Where a node agent ships instead, it only looks whether that is there.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import time
from typing import BinaryIO

from kerneltide.agent.job.folder import Folder
from kerneltide.agent.job.harmless import warn_once
from kerneltide.agent.job.pauses import CHECKED_FILE
from kerneltide.agent.job.settings import VARIABLE, Settings

_MAX_LOG_BYTES = 1 << 20
_MAX_BACKOFF_S = 60.0
#: A node agent that is away this long gets a warning. While the log is down it looks every 20 s.
AWAY_S = 60.0
#: After this long the job stops filling the node's disk for it.
DESERTED_S = 600.0


class Supervisor:
    """Its locks are POSIX locks, which a forked worker does not inherit."""

    def __init__(self, settings: Settings, folder: Folder) -> None:
        self._settings, self._folder = settings, folder
        self._locks: list[BinaryIO] = []
        self._child: subprocess.Popen[bytes] | None = None
        self._started_s, self._backoff_s = -_MAX_BACKOFF_S, 0.5
        self._served = (0, time.monotonic())
        self.is_deserted = False

    def check(self) -> None:
        if not self._locks or not self._folder.agents_lock.exists():
            self._announce()
        if self._folder.shared:
            self._look_for_node_agent()
        else:
            self._keep_shipper()

    def close(self) -> None:
        while self._locks:
            self._locks.pop().close()
        if self._child and self._child.poll() is None:
            # It is meant to outlive us; this keeps Popen from warning the job about that.
            self._child.returncode = 0

    def _keep_shipper(self) -> None:
        with contextlib.suppress(OSError):
            # A launcher has given the same warning already.
            if VARIABLE not in os.environ:
                warn_once("log", self._folder.warning.read_text(errors="replace"))
        if self._child and self._child.poll() is None:
            return
        age_s = time.monotonic() - self._started_s
        if age_s < self._backoff_s or self._folder.has_shipper():
            return
        try:
            fcntl.lockf(self._locks[1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return
        crashing = age_s < 2 * _MAX_BACKOFF_S and self._child
        self._backoff_s = min(2 * self._backoff_s, _MAX_BACKOFF_S) if crashing else 1.0
        self._started_s = time.monotonic()
        self._child = self._spawn()

    def _look_for_node_agent(self) -> None:
        with contextlib.suppress(OSError):
            touched_ns = (self._folder.path / CHECKED_FILE).stat().st_mtime_ns
            if touched_ns != self._served[0]:
                self._served = touched_ns, time.monotonic()
        away_s = time.monotonic() - self._served[1]
        self.is_deserted = away_s > DESERTED_S
        if away_s > AWAY_S:
            where = self._folder.path.parent
            warn_once("node agent", f"no node agent serves {where}, so nothing is delivered")

    def _announce(self) -> None:
        """Tell the shipper that a job is here. Again if a cleaner of /tmp has been by."""
        self._folder.create()
        paths = (self._folder.agents_lock, self._folder.path / "supervisor.lock")
        while self._locks:
            self._locks.pop().close()
        self._locks = [path.open("a+b") for path in paths]
        fcntl.lockf(self._locks[0], fcntl.LOCK_SH)

    def _spawn(self) -> subprocess.Popen[bytes]:
        settings, log = self._settings, self._folder.log
        environment = {name: text for name, text in os.environ.items() if name != VARIABLE}
        own = ["--ship", str(self._folder.path), "--spool-limit", str(settings.spool_bytes)]
        too_long = log.exists() and log.stat().st_size > _MAX_LOG_BYTES
        # In a session of its own and off the job's pipes, so that nothing waits for it.
        with log.open("wb" if too_long else "ab") as output:
            return subprocess.Popen(
                [*settings.shipper, *own],
                cwd=settings.directory if os.path.isdir(settings.directory) else None,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
