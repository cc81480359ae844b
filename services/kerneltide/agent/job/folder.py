"""The folder through which the jobs on a node and their shipper talk.

inbox/      traces, their entries and beats, as the jobs left them
live/       for each process, the lock that it holds and its last beat
queue/      encoded captures and pulses that the log has not yet acknowledged
requests/   capture requests from the control topic

A *shared* folder is one job's, and is served by a node agent that may run as another user. All in
it is open to any user who can reach it, so its name is random and its parent keeps others out.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerneltide.base.errors import InputError

if TYPE_CHECKING:
    from kerneltide.agent.job.settings import Settings

ENTRY_VERSION = 1
ENTRY, TRACE, QUEUED = ".entry", ".trace.json", ".spool"
#: Ends the name of an entry that is a beat, and of a pulse in the queue.
BEAT = "-beat"
LOCK = ".lock"
#: Starts the name of every folder that jobs write to.
JOBS = "jobs-"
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


def write_whole(path: Path, data: bytes, *, shared: bool = False) -> None:
    draft = path.with_name(path.name + ".tmp")
    try:
        if shared:
            # A new file, so that a link which the other side has put there is not followed.
            draft.unlink(missing_ok=True)
            with draft.open("xb") as file:
                os.fchmod(file.fileno(), 0o644)
                file.write(data)
        else:
            draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


class Folder:
    def __init__(self, path: Path, *, shared: bool = False) -> None:
        self.path, self.shared = path, shared
        self.inbox, self.queue, self.requests = (path / n for n in ("inbox", "queue", "requests"))
        self.live = path / "live"
        self.parts = (path, self.inbox, self.live, self.queue, self.requests)
        self.log = path / "shipper.log"
        #: Holds what the shipper wants the jobs to warn of.
        self.warning = path / "warning"
        #: Exists while the log cannot be written, and holds the cause.
        self.trouble = path / "trouble"
        self.shipper_lock, self.agents_lock = path / "shipper.lock", path / "agents.lock"

    @classmethod
    def for_destination(cls, root: str, destination: str) -> Folder:
        # The host's name keeps nodes apart where the root is on a shared disk.
        return cls(spool_root(root) / (JOBS + short_hash(os.uname().nodename, destination)))

    @classmethod
    def of_job(cls, settings: Settings) -> Folder:
        path = cls.for_destination(settings.spool, settings.destination).path
        return cls(path, shared=not settings.shipper)

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=not self.shared, exist_ok=True)
        for folder in self.parts[1:]:
            folder.mkdir(exist_ok=True)
        if self.shared:
            self.agents_lock.touch()
            self.share(self.agents_lock, 0o666)
            # The outermost last, so that the node agent never meets half a folder.
            for folder in reversed(self.parts):
                self.share(folder, 0o777)

    def share(self, path: Path, mode: int = 0o644) -> None:
        """Open a file of ours to the node agent, whatever the job's umask."""
        if self.shared:
            with contextlib.suppress(PermissionError):
                path.chmod(mode)

    def files(self, part: Path, ending: str = "") -> list[Path]:
        """The plain files of a part, oldest name first. A pipe would hold up whoever reads it."""
        try:
            with os.scandir(part) as entries:
                names = [one.name for one in entries if one.is_file(follow_symlinks=False)]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        return [part / name for name in sorted(names) if name.endswith(ending)]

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
        if trace:
            self.share(self.inbox / (name + TRACE))
        write_whole(self.inbox / (name + ENTRY), json.dumps(entry).encode(), shared=self.shared)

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
        # A job's own lock is not made for it, or the job could not open it.
        with self.agents_lock.open("r+b" if self.shared else "a+b") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return True
        return False
