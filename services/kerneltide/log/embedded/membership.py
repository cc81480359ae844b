"""Group membership on the embedded log: one file per member, which it locks and keeps touching.

The lock goes when a process dies, so others take over at once; the touching stops when it is
suspended, so they take over after its session timeout. Neither needs room on the disk.
"""

import fcntl
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kerneltide.base.errors import KerneltideError
from kerneltide.log.embedded.database import Database
from kerneltide.log.group import Share
from kerneltide.log.protocol import Partition

_HEARTBEAT_S = 0.2


def range_of(member: int, members: int, partitions: int) -> range:
    """Kafka's Range assignment: equal runs, and one more for the first members."""
    each, extra = divmod(partitions, members)
    start = member * each + min(member, extra)
    return range(start, start + each + (member < extra))


class EmbeddedMembership:
    def __init__(
        self,
        database: Database,
        group: str,
        partitions: int,
        session_timeout_s: float,
        housekeeping: Callable[[], None],
    ) -> None:
        self.share = Share()
        self.joined = False
        self._database = database
        self._group = group
        self._partitions = partitions
        self._session_ms = round(session_timeout_s * 1000)
        self._housekeeping = housekeeping
        self._folder = database.path.parent / "groups" / group
        self._seat: tuple[Path, int] | None = None
        self._closing = threading.Event()
        self._beat()
        self._thread = threading.Thread(target=self._run, name=f"group {group}", daemon=True)
        self._thread.start()

    def commit(self, offsets: dict[Partition, int]) -> bool:
        rows = [(self._group, *partition, offset) for partition, offset in offsets.items()]
        try:
            with self._database.writing() as db:
                db.executemany("INSERT OR REPLACE INTO commits VALUES (?, ?, ?, ?)", rows)
        except KerneltideError:
            return False
        return True

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._leave()
        self._database.close()

    def _run(self) -> None:
        while not self._closing.wait(_HEARTBEAT_S):
            if self.share.abandoned:
                self._leave()
            else:
                self._beat()
                self._housekeeping()

    def _beat(self) -> None:
        try:
            if self._seat and not self._seat[0].exists():
                self._leave()
            self._seat = self._seat or self._join()
            os.utime(self._seat[0])
            seats = [seat for seat in sorted(self._folder.glob("*.member")) if _alive(seat)]
            self.share.update(range_of(seats.index(self._seat[0]), len(seats), self._partitions))
            self.joined = True
        except (OSError, ValueError):
            self._leave()

    def _join(self) -> tuple[Path, int]:
        self._folder.mkdir(parents=True, exist_ok=True)
        # Seats sort by age, so that a newcomer moves as few partitions as ranges allow.
        name = f"{time.time_ns():020d}-{os.urandom(4).hex()}-{self._session_ms}"
        joining = self._folder / f"{name}.joining"
        descriptor = os.open(joining, os.O_CREAT | os.O_WRONLY, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            return joining.rename(joining.with_suffix(".member")), descriptor
        except OSError:
            os.close(descriptor)
            raise

    def _leave(self) -> None:
        self.joined = False
        self.share.update(())
        if self._seat:
            (path, descriptor), self._seat = self._seat, None
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)


def _alive(seat: Path) -> bool:
    """Whether a member holds its seat still. One that does not is evicted."""
    session_s = int(seat.stem.rpartition("-")[2]) / 1000
    with suppress(FileNotFoundError), seat.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.time() - os.fstat(file.fileno()).st_mtime < session_s:
                return True
        seat.unlink()
    return False
