"""Finds the folders that jobs make for a node agent, and removes those that they have left.

A job's folder lies in the served folder, or one level below where Kubernetes gives each pod a
folder of its own.
"""

import contextlib
import logging
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from kerneltide.agent.job.folder import JOBS, Folder

#: A folder without a process is kept this long. A job that comes back makes it again.
IDLE_S = 60.0
#: A pod's empty folder is kept this long, since a pod that still runs could not make it again.
POD_IDLE_S = 14 * 86_400.0
_LIST_S = 0.5
_logger = logging.getLogger(__name__)


class JobFolders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders: list[Folder] = []
        #: By `time.monotonic`, when each folder last had a process or a file.
        self._used_s: dict[Path, float] = {}
        self._refused: set[Path] = set()
        self._list_at_s = 0.0

    def current(self) -> list[Folder]:
        if time.monotonic() >= self._list_at_s:
            before_s = time.thread_time()
            found = [Folder(path, shared=True) for path in self._paths()]
            self._used_s = {f.path: self._used_s.get(f.path, time.monotonic()) for f in found}
            self._refused &= self._used_s.keys()
            self._folders = [folder for folder in found if self._serves(folder)]
            # Many folders are listed less often, so that an idle agent stays idle.
            self._list_at_s = time.monotonic() + max(_LIST_S, 50 * (time.thread_time() - before_s))
        return self._folders

    def _paths(self) -> Iterator[Path]:
        for outer in _folders_in(self.root):
            if outer.name.startswith(JOBS):
                yield outer
            elif inner := [path for path in _folders_in(outer) if path.name.startswith(JOBS)]:
                yield from inner
            else:
                with contextlib.suppress(OSError):
                    if time.time() - outer.stat().st_mtime > POD_IDLE_S:
                        outer.rmdir()

    def _serves(self, folder: Folder) -> bool:
        usable = all(map(_is_open_to_us, folder.parts))
        if usable and _is_in_use(folder):
            self._used_s[folder.path] = time.monotonic()
        elif time.monotonic() - self._used_s[folder.path] > IDLE_S:
            if not usable and folder.path not in self._refused:
                self._refused.add(folder.path)
                _logger.warning("%s is not served: its folders are not open to us", folder.path)
            shutil.rmtree(folder.path, ignore_errors=True)
            return False
        return usable


def _is_in_use(folder: Folder) -> bool:
    try:
        return folder.has_agents() or bool(folder.files(folder.inbox))
    except OSError:
        return True


def _is_open_to_us(path: Path) -> bool:
    """A link could lead to another job's files, or to our own."""
    return os.access(path, os.R_OK | os.W_OK | os.X_OK) and not path.is_symlink() and path.is_dir()


def _folders_in(path: Path) -> list[Path]:
    try:
        with os.scandir(path) as entries:
            return sorted(Path(one.path) for one in entries if one.is_dir(follow_symlinks=False))
    except OSError:
        return []
