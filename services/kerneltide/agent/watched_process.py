"""What the shipper can tell of a job's process from outside: that it is gone, and how it ended.

A process holds a POSIX lock, which Linux releases when it ends. Asked who holds the lock, Linux
gives a pid as our container sees it, or 0. Only that pid is used, and only for more detail.
"""

import contextlib
import fcntl
import os
import signal
import struct
import time
from pathlib import Path

from kerneltide.base import linux
from kerneltide.events.pulse import Ending

#: How long to wait for the status of a process that is gone. torchrun tells in 1 to 3 s.
STATUS_WAIT_S = 10.0
_FLOCK = struct.Struct("hhqqi4x")
#: `struct pidfd_info` of Linux 6.15: a mask of what is wanted, and in the last word the status.
_PIDFD_INFO = struct.Struct("Q52xi")
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
#: Positions in /proc/PID/stat, counted from the field after the name.
_STATE, _EXIT_CODE = 0, 49
_OOM_KILL = "the kernel killed a process of this cgroup for lack of memory"


class WatchedProcess:
    def __init__(self, lock: Path, status: Path) -> None:
        self._lock_path, self._status_path = lock, status
        self._lock = self._pidfd = -1
        self._pid = self._oom_kills = self._io_bytes = self._touched_ns = 0
        self._groups: linux.MemoryGroups | None = None
        #: By `time.monotonic`: its last sign of life, and when it was first found gone.
        self.heard_s = time.monotonic()
        self._gone_s: float | None = None
        #: The time of day when it last held its lock, or 0 if we came too late.
        self._alive_ns = 0

    def close(self) -> None:
        for file in (self._lock, self._pidfd):
            if file >= 0:
                os.close(file)
        self._lock = self._pidfd = -1

    def is_gone(self) -> bool:
        """Look again. The rest of this class goes by the last look."""
        self._open_lock()
        pid = self._holder()
        if pid is None:
            if self._gone_s is None:
                self._gone_s = time.monotonic()
            return True
        self._gone_s, self._alive_ns = None, time.time_ns()
        if pid > 0 and not self._pid:
            self._follow(pid)
        if (touched_ns := os.fstat(self._lock).st_mtime_ns) != self._touched_ns:
            self._touched_ns, self.heard_s = touched_ns, time.monotonic()
            self._io_bytes = self._read_io_bytes()
            self._oom_kills = self._groups.oom_kills() if self._groups else 0
        return False

    def silence(self) -> str:
        return "stopped" if self._stat(_STATE) in (b"T", b"t") else "blocked"

    def io_since_heard_bytes(self) -> int:
        return max(self._read_io_bytes() - self._io_bytes, 0)

    def ending(self, last_seen_ns: int, *, hurry: bool = False) -> Ending | None:
        """How a process that is gone ended, or None while that may yet become known."""
        # The earliest that it can have been, so that it comes before the failures that it caused.
        time_ns = max(self._alive_ns, last_seen_ns)
        status = self._status()
        waited_s = time.monotonic() - (self._gone_s or 0)
        if status is None and self._alive_ns and waited_s < STATUS_WAIT_S and not hurry:
            return None
        out_of_memory = self._groups and self._groups.oom_kills() > self._oom_kills
        if out_of_memory and status in (None, -signal.SIGKILL):
            return Ending(how="signal", time_ns=time_ns, name="SIGKILL", message=_OOM_KILL)
        if not status:
            return Ending(how="unknown" if status is None else "clean", time_ns=time_ns)
        if status > 0:
            return Ending(how="status", time_ns=time_ns, name=str(status))
        names = {int(known): known.name for known in signal.Signals}
        return Ending(how="signal", time_ns=time_ns, name=names.get(-status, str(-status)))

    def _open_lock(self) -> None:
        """The job makes a new one if a cleaner of /tmp has been by."""
        if self._lock < 0 or not os.fstat(self._lock).st_nlink:
            with contextlib.suppress(OSError):
                flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
                earlier, self._lock = self._lock, os.open(self._lock_path, flags)
                if earlier >= 0:
                    os.close(earlier)

    def _holder(self) -> int | None:
        if self._lock < 0:
            return None
        answer = fcntl.fcntl(self._lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        kind, *_, pid = _FLOCK.unpack(answer)
        return None if kind == fcntl.F_UNLCK else int(pid)

    def _follow(self, pid: int) -> None:
        with contextlib.suppress(OSError, AttributeError):
            self._pidfd = os.pidfd_open(pid)
        # While it still holds the lock, the pid cannot have passed to another.
        if self._holder() == pid:
            self._pid, self._groups = pid, linux.MemoryGroups(pid)
        elif self._pidfd >= 0:
            os.close(self._pidfd)
            self._pidfd = -1

    def _status(self) -> int | None:
        """As `subprocess` gives it: negative for a signal."""
        if self._stat(_STATE) == b"Z" and (code := self._stat(_EXIT_CODE)) not in (b"", b"0"):
            # A 0 may also mean that we are not allowed to know.
            return os.waitstatus_to_exitcode(int(code))
        with contextlib.suppress(OSError, ValueError):
            answer = fcntl.ioctl(
                self._pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
            )
            mask, status = _PIDFD_INFO.unpack(answer)
            if mask & _PIDFD_INFO_EXIT:
                return os.waitstatus_to_exitcode(status)
        with contextlib.suppress(ValueError):
            return int(linux.read(self._status_path))
        return None

    def _stat(self, field: int) -> bytes:
        words = self._read("stat").rpartition(b")")[2].split()
        return words[field] if field < len(words) else b""

    def _read_io_bytes(self) -> int:
        return linux.io_bytes(self._read("io"))

    def _read(self, name: str) -> bytes:
        return linux.read(f"/proc/{self._pid}/{name}") if self._pid else b""
