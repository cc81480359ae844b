"""The embedded log's file: its format, its transactions and the meaning of its errors."""

import errno
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.log.embedded import space
from kerneltide.log.embedded.space import RESERVE_BYTES, Space
from kerneltide.log.protocol import LogError, LogFull, LogUnavailable

FILE_NAME = "log.sqlite3"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"KTLG")
_NEARLY_FULL_BYTES = 1 << 20
_PAGE_BYTES = 16_384
#: What a flush writes besides its records: pages of the indexes and of the table of partitions.
_FLUSH_OVERHEAD_BYTES = 32 * _PAGE_BYTES
#: Records or pages that one transaction of a sweep takes, so that writers never wait long.
_STEP = 256
#: While the disk has this much room, the file keeps up to 16 MiB of free pages for new records.
_AMPLE_BYTES = 256 << 20
_SPARE_PAGES = 1024
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# `value` comes last so that reading the other columns never walks its overflow pages.
_SCHEMA = (
    """CREATE TABLE topics (name TEXT PRIMARY KEY, compacted INTEGER NOT NULL,
        retention_ms INTEGER NOT NULL, retention_bytes INTEGER NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE partitions (id INTEGER PRIMARY KEY, topic TEXT NOT NULL,
        number INTEGER NOT NULL, oldest INTEGER NOT NULL DEFAULT 0, next INTEGER NOT NULL DEFAULT 0,
        bytes INTEGER NOT NULL DEFAULT 0, last_ms INTEGER NOT NULL DEFAULT 0,
        UNIQUE (topic, number))""",
    """CREATE TABLE records (id INTEGER PRIMARY KEY, part INTEGER NOT NULL, pos INTEGER NOT NULL,
        time_ms INTEGER NOT NULL, key BLOB, value BLOB NOT NULL, UNIQUE (part, pos))""",
    "CREATE INDEX records_by_time ON records (part, time_ms, pos)",
    """CREATE TABLE commits (grp TEXT, topic TEXT, number INTEGER, pos INTEGER NOT NULL,
        PRIMARY KEY (grp, topic, number)) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Database:
    """One connection, opened on first use, for one thread at a time."""

    def __init__(self, directory: Path, timeout_s: float = 10.0) -> None:
        self.path = directory / FILE_NAME
        self._timeout_s = timeout_s
        self._connection: sqlite3.Connection | None = None

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN IMMEDIATE")

    def appending(self, size_bytes: int) -> AbstractContextManager[sqlite3.Connection]:
        """A transaction that adds about this much, and fails while there is room to delete."""
        with self._explained() as connection:
            pages = self._room_bytes(size_bytes * 5 // 4 + _FLUSH_OVERHEAD_BYTES) // _PAGE_BYTES
            connection.execute(f"PRAGMA max_page_count = {min(pages, 2**32 - 2)}")
        return self.writing()

    def in_steps(self, change: Callable[[int], object]) -> None:
        """Call `change` with a step's size until it returns false, also on a full disk."""
        size, failures = _STEP, 0
        while True:
            try:
                if not change(size):
                    return
                failures = 0
            except LogFull:
                failures += 1
                if failures > 1:
                    if size == 1:
                        raise
                    size //= 4
                    space.release_reserve(self.path.parent)
                with suppress(LogFull), self._explained() as connection:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def give_back_space(self) -> None:
        """Shrink the file: by up to 64 MiB, or while the disk is short of room by all it can."""
        left = 4 * _SPARE_PAGES

        def shrink(pages: int) -> bool:
            nonlocal left
            with self._explained() as connection:
                unused = connection.execute("PRAGMA freelist_count").fetchone()[0]
                is_short = Space.of(self.path.parent).free_bytes < _AMPLE_BYTES
                has_begun = left < 4 * _SPARE_PAGES
                if not unused or not (
                    is_short or (left > 0 and (has_begun or unused > _SPARE_PAGES))
                ):
                    return False
                connection.executescript(f"PRAGMA incremental_vacuum({pages})")
                if is_short:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            left -= pages
            return True

        self.in_steps(shrink)

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._explained() as connection, connection:
            connection.execute(begin)
            yield connection

    @contextmanager
    def _explained(self) -> Iterator[sqlite3.Connection]:
        try:
            try:
                connection = self._connect()
            except sqlite3.Error as error:
                # Even to read, SQLite must make a small file.
                if not isinstance(self._explain(error), LogFull):
                    raise
                space.release_reserve(self.path.parent)
                connection = self._connect()
            yield connection
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _room_bytes(self, ahead_bytes: int) -> int:
        """How large the main file may grow, if `ahead_bytes` go to the write-ahead file first."""
        connection, folder = self._connect(), self.path.parent
        held_bytes = connection.execute("PRAGMA page_count").fetchone()[0] * _PAGE_BYTES
        if held_bytes - space.size_bytes(self.path) > RESERVE_BYTES // 2:
            # The reserve must cover what the main file has yet to take.
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        found, written_bytes = Space.of(folder), space.size_bytes(Path(f"{self.path}-wal"))
        wanted_bytes = written_bytes + 2 * ahead_bytes + RESERVE_BYTES
        if wanted_bytes > min(found.free_bytes, found.file_limit_bytes):
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if held_bytes > _NEARLY_FULL_BYTES:
            space.hold_reserve(folder)
        spare_bytes = Space.of(folder).free_bytes - ahead_bytes
        if spare_bytes < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return min(space.size_bytes(self.path) + spare_bytes, found.file_limit_bytes)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(
                self.path, self._timeout_s, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        if not self._is_log(connection):
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in () if self._is_log(connection) else _SCHEMA:
                    connection.execute(statement)
        self._enter_wal_mode(connection)
        connection.execute("PRAGMA synchronous = NORMAL")
        # Some builds overwrite what they delete, which takes as much room as it frees.
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute(f"PRAGMA journal_size_limit = {32 << 20}")

    def _is_log(self, connection: sqlite3.Connection) -> bool:
        """False for an empty file; an error for anything else but a log that we can read."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a kerneltide log: choose another --data folder")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version} and this kerneltide reads up to "
                f"{FORMAT_VERSION}: upgrade kerneltide"
            )
        return bool(tables)

    def _enter_wal_mode(self, connection: sqlite3.Connection) -> None:
        # SQLite does not wait for this lock, and processes that start together all want it.
        deadline = time.monotonic() + self._timeout_s
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _explain(self, error: sqlite3.Error | OSError) -> KerneltideError:
        code = _code(error)
        if code == sqlite3.SQLITE_BUSY:
            return LogUnavailable(
                f"{self.path} stayed locked for {self._timeout_s:g} s: is a process that "
                "writes to it suspended?"
            )
        if code == sqlite3.SQLITE_NOTADB:
            return InputError(f"{self.path} is not a kerneltide log: choose another --data folder")
        if code == sqlite3.SQLITE_CORRUPT:
            return LogError(f"{self.path} is damaged ({error}): move it aside to start a new log")
        no_room = isinstance(error, OSError) and error.errno in _NO_ROOM
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or no_room or self._nearly_full():
            return LogFull(
                f"cannot write {self.path}: the disk or the quota is full ({error}). What is "
                "stored is intact. Free some space, or start again with a lower --retention, or "
                f"a --data-limit well below the log's {space.size_bytes(self.path) / 1e6:,.0f} MB."
            )
        if isinstance(error, OSError) or code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            cause = getattr(error, "strerror", None) or error
            return InputError(f"cannot keep a log in {self.path.parent}: {cause}")
        return LogError(f"{self.path}: {error}")

    def _nearly_full(self) -> bool:
        try:
            return shutil.disk_usage(self.path.parent).free < _NEARLY_FULL_BYTES
        except OSError:
            return False


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
