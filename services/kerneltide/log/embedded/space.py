"""The room that the embedded log has on its disk.

SQLite needs room even to delete: a change goes to its write-ahead file first, and that file
empties only if the main file can take all of it. So appends stop short of a full disk, and an
empty file holds some room back in case another program fills it.
"""

import contextlib
import os
import resource
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

#: Enough to open the log, finish pending writes, and delete in small steps.
RESERVE_BYTES = 8 << 20
_RESERVE_NAME = "reserve"


class Space(NamedTuple):
    free_bytes: int
    #: The most that one file may hold, as `ulimit -f` sets it.
    file_limit_bytes: int
    reserve_bytes: int

    @classmethod
    def of(cls, folder: Path) -> "Space":
        disk = shutil.disk_usage(folder)
        # Some file systems give no figures.
        total_bytes, free_bytes = (disk.total, disk.free) if disk.total else (sys.maxsize,) * 2
        limit_bytes = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        limit_bytes = sys.maxsize if limit_bytes == resource.RLIM_INFINITY else limit_bytes
        return cls(free_bytes, limit_bytes, min(RESERVE_BYTES, total_bytes // 8, limit_bytes))


def size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def hold_reserve(folder: Path) -> None:
    """Raises `OSError` if the disk has no room for it."""
    path, wanted_bytes = folder / _RESERVE_NAME, Space.of(folder).reserve_bytes
    if size_bytes(path) >= wanted_bytes:
        return
    try:
        with path.open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, wanted_bytes)
    except OSError:
        release_reserve(folder)
        raise


def release_reserve(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / _RESERVE_NAME).unlink()
