"""Time in the embedded log, whose clock may be wrong for a while.

Append times follow the clock, so a partition may hold a few that lie far ahead of their
neighbours. Such a record counts as being as old as the next one that is in order.
"""

from contextlib import suppress
from sqlite3 import Connection

from kerneltide.base.steady_time import SteadyTime
from kerneltide.log.embedded.database import Database
from kerneltide.log.protocol import LogUnavailable

#: A clock that is set back by up to this much leaves append times in order. After a longer step
#: they follow it, since the earlier times were probably the wrong ones.
_SMOOTHED_MS = 60_000
_SAVE_INTERVAL_MS = 60_000
#: Not part of the file's format: a release that does not know the table leaves it alone.
_TABLE = "CREATE TABLE IF NOT EXISTS clock (id INTEGER PRIMARY KEY, time_ms, leap_ms)"


def append_time_ms(now_ms: int, last_ms: int) -> int:
    return last_ms if now_ms < last_ms <= now_ms + _SMOOTHED_MS else now_ms


def offset_for_time(db: Connection, part: int, time_ms: int) -> int:
    """Where the partition's records from `time_ms` on begin, or its end."""
    query = """
        WITH nearest AS (
            SELECT pos FROM records WHERE part = :part AND time_ms >= :time_ms
            ORDER BY time_ms, pos LIMIT 1)
        SELECT coalesce((
            SELECT pos + 1 FROM records WHERE part = :part AND +time_ms < :time_ms
                AND pos < coalesce((SELECT pos FROM nearest), next)
            ORDER BY pos DESC LIMIT 1), oldest)
        FROM partitions WHERE id = :part"""
    return int(db.execute(query, {"part": part, "time_ms": time_ms}).fetchone()[0])


def retention_time_ms(database: Database, now_ms: int) -> int:
    """The time by which ages count: `now_ms`, unless the clock has only just leapt there."""
    with database.reading() as db:
        has_table = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'clock'").fetchone()
        saved = has_table and db.execute("SELECT time_ms, leap_ms FROM clock").fetchone()
        (newest_ms,) = db.execute("SELECT max(last_ms) FROM partitions").fetchone()
    before = SteadyTime(*saved) if saved else SteadyTime(newest_ms or now_ms)
    after = before.after(now_ms)
    has_moved = abs(after.time_ms - before.time_ms) >= _SAVE_INTERVAL_MS
    if not saved or has_moved or after.leap_ms != before.leap_ms:
        # On a full disk, the sweep that makes room matters more.
        with suppress(LogUnavailable), database.writing() as db:
            db.execute(_TABLE)
            db.execute("INSERT OR REPLACE INTO clock VALUES (0, ?, ?)", after)
    return after.time_ms
