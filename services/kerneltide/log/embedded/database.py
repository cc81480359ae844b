"""The embedded log's file: its format, its transactions and the meaning of its errors."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.log.protocol import LogError, LogFull, LogUnavailable

FILE_NAME = "log.sqlite3"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"KTLG")
_NEARLY_FULL_BYTES = 1 << 20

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

    def give_back_space(self) -> None:
        with suppress(sqlite3.Error):
            connection = self._connect()
            if connection.execute("PRAGMA freelist_count").fetchone()[0] > 1024:
                connection.executescript("PRAGMA incremental_vacuum(4096)")

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._connect() as connection:
                connection.execute(begin)
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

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
            connection.execute("PRAGMA page_size = 16384")
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in () if self._is_log(connection) else _SCHEMA:
                    connection.execute(statement)
        self._enter_wal_mode(connection)
        connection.execute("PRAGMA synchronous = NORMAL")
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
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or self._nearly_full():
            return LogFull(
                f"cannot write {self.path}: the disk or the quota is full ({error}). What is "
                "stored is intact. Free some space, or lower --data-limit or --retention."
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
