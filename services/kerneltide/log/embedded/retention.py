"""Removes what the embedded log no longer keeps: by age, by size and by compaction."""

import heapq
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from sqlite3 import Connection

from kerneltide.log.embedded.database import Database
from kerneltide.log.embedded.times import offset_for_time
from kerneltide.log.topics import COMPACTION_GRACE_MS

_SIZE = "length(value) + coalesce(length(key), 0)"


def sweep(database: Database, now_ms: int, compaction_lag_ms: int, max_bytes: int) -> None:
    with database.reading() as db:
        partitions = db.execute(
            "SELECT id, compacted, retention_ms, retention_bytes "
            "FROM partitions JOIN topics ON topic = name WHERE oldest < next"
        ).fetchall()
    for part, compacted, retention_ms, retention_bytes in partitions:
        if compacted:
            retention_ms = min(compaction_lag_ms, COMPACTION_GRACE_MS) - 1
        with database.reading() as db:
            young = offset_for_time(db, part, now_ms - retention_ms) if retention_ms >= 0 else 0
        if compacted:
            database.in_steps(partial(_compact, database, part, young))
        else:
            database.in_steps(partial(_trim, database, part, young, retention_bytes))
    database.in_steps(partial(_fit, database, max_bytes))
    database.give_back_space()


def stored_bytes(db: Connection) -> int:
    return int(db.execute("SELECT total(bytes) FROM partitions").fetchone()[0])


def _trim(database: Database, part: int, young: int, max_bytes: int, records: int) -> bool:
    """Remove some records that lie before the offset `young`, or over the partition's limit."""
    query = f"SELECT pos, {_SIZE} FROM records WHERE part = ? ORDER BY pos LIMIT ?"
    last = None
    with database.reading() as db:
        (held_bytes,) = db.execute("SELECT bytes FROM partitions WHERE id = ?", (part,)).fetchone()
        for offset, size in db.execute(query, (part, records)):
            if offset >= young and not 0 <= max_bytes < held_bytes:
                break
            last, held_bytes = offset, held_bytes - size
    if last is not None:
        with database.writing() as db:
            _remove_through(db, part, last)
    return last is not None


def _fit(database: Database, max_bytes: int, records: int) -> bool:
    """Remove some of the oldest records; summaries only once nothing else is left."""
    partitions = (
        "SELECT id, topic LIKE '%summaries' OR topic LIKE '%control' "
        "FROM partitions JOIN topics ON topic = name WHERE NOT compacted AND oldest < next"
    )
    in_order = f"SELECT ?, id, part, pos, {_SIZE} FROM records WHERE part = ? ORDER BY pos"
    last: dict[int, int] = {}
    with database.reading() as db, ExitStack() as stack:
        if (excess_bytes := stored_bytes(db) - max_bytes) <= 0:
            return False
        lanes = [
            stack.enter_context(closing(db.execute(in_order, (spared, part))))
            for part, spared in db.execute(partitions).fetchall()
        ]
        for _, _, part, offset, size in islice(heapq.merge(*lanes), records):
            if excess_bytes <= 0:
                break
            last[part], excess_bytes = offset, excess_bytes - size
    if last:
        with database.writing() as db:
            for part, offset in last.items():
                _remove_through(db, part, offset)
    return bool(last)


def _remove_through(db: Connection, part: int, offset: int) -> None:
    _remove(db, part, "pos <= :offset", offset=offset)
    db.execute("UPDATE partitions SET oldest = max(oldest, ?) WHERE id = ?", (offset + 1, part))


def _compact(database: Database, part: int, young: int, records: int) -> bool:
    """Remove some replaced values. The oldest go first, so no value outlasts its tombstone."""
    settled = "part = :part AND pos < :young"
    newest = f"SELECT max(pos) FROM records WHERE {settled} GROUP BY key"
    obsolete = f"{settled} AND (length(value) = 0 OR pos NOT IN ({newest}))"
    some = f"SELECT pos FROM records WHERE {obsolete} ORDER BY pos LIMIT {records:d}"
    with database.reading() as db:
        found = [str(pos) for (pos,) in db.execute(some, {"part": part, "young": young})]
    if found:
        with database.writing() as db:
            _remove(db, part, f"pos IN ({','.join(found)})")
    return len(found) == records


def _remove(db: Connection, part: int, condition: str, **values: int) -> None:
    rows = f"FROM records WHERE part = :part AND {condition}"
    values["part"] = part
    freed = f"SELECT coalesce(sum({_SIZE}), 0) {rows}"
    db.execute(f"UPDATE partitions SET bytes = bytes - ({freed}) WHERE id = :part", values)
    db.execute(f"DELETE {rows}", values)
