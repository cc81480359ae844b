"""The folder through which the jobs on a node and their shipper talk.

inbox/      traces, their entries and beats, as the jobs left them
live/       for each process, the lock that it holds and its last beat
queue/      encoded captures and pulses that the log has not yet acknowledged
requests/   capture requests from the control topic
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any

from kerneltide.base.errors import InputError

ENTRY_VERSION = 1
ENTRY, TRACE, QUEUED = ".entry", ".trace.json", ".spool"
#: Ends the name of an entry that is a beat, and of a pulse in the queue.
BEAT = "-beat"
LOCK = ".lock"
#: What the smallest file takes on most disks.
BLOCK_BYTES = 4096


def spool_root(given: str) -> Path:
    """By default a private folder on the node's own disk, since homes are often on NFS."""
    if given:
        return Path(given).expanduser()
    root = Path(os.environ.get("TMPDIR") or "/tmp") / f"kerneltide-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise InputError(f"{root}: belongs to another user; choose a spool folder")
    return root


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def new_name() -> str:
    """Return a name that sorts by age."""
    return f"{time.time_ns():020d}-{os.urandom(4).hex()}"


def write_whole(path: Path, data: bytes) -> None:
    draft = path.with_name(path.name + ".tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.inbox, self.queue, self.requests = (path / n for n in ("inbox", "queue", "requests"))
        self.live = path / "live"
        self.log = path / "shipper.log"
        #: Exists while the log cannot be written, and holds the cause.
        self.trouble = path / "trouble"
        self.shipper_lock, self.agents_lock = path / "shipper.lock", path / "agents.lock"

    @classmethod
    def for_destination(cls, root: str, destination: str) -> Folder:
        # The host's name keeps nodes apart where the root is on a shared disk.
        return cls(spool_root(root) / f"jobs-{short_hash(os.uname().nodename, destination)}")

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.inbox, self.live, self.queue, self.requests):
            folder.mkdir(exist_ok=True)

    def inbox_bytes(self) -> int:
        total = 0
        for entry in os.scandir(self.inbox):
            with contextlib.suppress(FileNotFoundError):
                total += max(entry.stat().st_size, BLOCK_BYTES)
        return total

    def put_entry(
        self, name: str, info: dict[str, Any], *, trace: bool = False, beat: object = None
    ) -> None:
        """Hand over fields of a `CaptureInfo`, with the trace of the same name or with a beat."""
        entry = {"version": ENTRY_VERSION, "info": info, "trace": trace, "beat": beat}
        write_whole(self.inbox / (name + ENTRY), json.dumps(entry).encode())

    def is_waiting(self, name: str) -> bool:
        """An entry is queued before it leaves the inbox."""
        return (self.inbox / (name + ENTRY)).exists()

    def has_shipper(self) -> bool:
        with self.shipper_lock.open("a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            fcntl.flock(file, fcntl.LOCK_UN)
        return False

    def has_agents(self) -> bool:
        with self.agents_lock.open("a+b") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return True
        return False
