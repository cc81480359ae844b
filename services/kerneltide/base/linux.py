"""Reads what Linux says of a process and of its memory. A file that is not there reads as empty."""

from __future__ import annotations

import os
import resource
from pathlib import Path

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
#: Version 1 writes "no limit" as a number near 2**63.
_NO_LIMIT = 1 << 60


def read(path: str | Path) -> bytes:
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(file, 1 << 16)
        finally:
            os.close(file)
    except OSError:
        return b""


def figure(text: bytes, name: bytes) -> int:
    """The number on the line that starts with the word `name`, or 0."""
    words = (b"\n" + text).partition(b"\n" + name + b" ")[2].split(None, 1)
    return int(words[0]) if words else 0


def io_bytes(text: bytes) -> int:
    """What an `io` file says was read and written, from caches and pipes too."""
    return figure(text, b"rchar:") + figure(text, b"wchar:")


def sizes_bytes(pid: int | str) -> tuple[int, int]:
    """A process's address space, and what it holds in memory that no file backs."""
    size, resident, shared = map(int, read(f"/proc/{pid}/statm").split()[:3] or (0, 0, 0))
    return size * PAGE_BYTES, (resident - shared) * PAGE_BYTES


def status_name(pid: int) -> str:
    """Names a process of our pid namespace to another container, where its pid may be in use."""
    try:
        return f"{os.stat('/proc/self/ns/pid').st_ino}-{pid}.status"
    except OSError:
        return f"0-{pid}.status"


class MemoryGroups:
    """A process's memory cgroup and those above it, in version 1 or 2."""

    def __init__(self, pid: int | str, proc: str = "/proc", root: str = "/sys/fs/cgroup") -> None:
        lines = os.fsdecode(read(f"{proc}/{pid}/cgroup")).splitlines()
        paths = {kind: at.split(":", 2)[2] for at in lines for kind in at.split(":")[1].split(",")}
        self._old = "memory" in paths
        top = Path(root, "memory") if self._old else Path(root)
        own = Path(paths.get("memory" if self._old else "", "/").lstrip("/"))
        # A container may have its own group mounted at the top, under the host's name for it.
        self._folders = [top / path for path in (own, *own.parents) if (top / path).is_dir()]
        limit = "memory.limit_in_bytes" if self._old else "memory.max"
        self._limits = [str(folder / limit) for folder in self._folders]
        self._limits = [path for path in self._limits if _limit_bytes(path)]

    def room_bytes(self) -> list[int]:
        """What each limit leaves, after all that share it. Cached files make way."""
        usage, prefix = ("usage_in_bytes", b"total_") if self._old else ("current", b"")
        rooms = []
        for path in self._limits:
            stem = path.rpartition(".")[0]
            stat = read(f"{stem}.stat")
            cached = figure(stat, prefix + b"inactive_file") + figure(stat, prefix + b"active_file")
            if limit := _limit_bytes(path):
                rooms.append(limit - int(read(f"{stem}.{usage}") or 0) + cached)
        return rooms

    def oom_kills(self) -> int:
        name = "memory.oom_control" if self._old else "memory.events"
        return figure(read(self._folders[0] / name), b"oom_kill") if self._folders else 0


def room_bytes(groups: MemoryGroups, size_bytes: int) -> int | None:
    """What the tightest limit leaves to a process whose address space has this size."""
    rooms = groups.room_bytes()
    if available_kib := figure(read("/proc/meminfo"), b"MemAvailable:"):
        rooms.append(1024 * available_kib)
    address_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_limit != resource.RLIM_INFINITY:
        rooms.append(address_limit - size_bytes)
    return min(rooms, default=None)


def _limit_bytes(path: str) -> int:
    text = read(path).strip()
    return int(text) if text.isdigit() and int(text) < _NO_LIMIT else 0
