"""Removes what the embedded log no longer keeps: by age, by size and by compaction."""

from sqlite3 import Connection

from kerneltide.log.embedded.database import Database
from kerneltide.log.topics import COMPACTION_GRACE_MS

#: Records removed in one transaction, so that writers never wait long for a sweep.
_STEP_RECORDS = 256

_SIZE = "length(value) + coalesce(length(key), 0)"


def sweep(database: Database, now_ms: int, compaction_lag_ms: int, max_bytes: int) -> None:
    with database.reading() as db:
        partitions = db.execute(
            "SELECT id, compacted, retention_ms, retention_bytes, bytes "
            "FROM partitions JOIN topics ON topic = name WHERE oldest < next"
        ).fetchall()
    for part, compacted, retention_ms, retention_bytes, size in partitions:
        if compacted:
            _compact(database, part, now_ms - min(compaction_lag_ms, COMPACTION_GRACE_MS))
        else:
            before_ms = now_ms - retention_ms if retention_ms >= 0 else -1
            excess = size - retention_bytes if retention_bytes >= 0 else 0
            _trim(database, part, before_ms, excess)
    _fit(database, max_bytes)
    database.give_back_space()


def stored_bytes(db: Connection) -> int:
    return int(db.execute("SELECT total(bytes) FROM partitions").fetchone()[0])


def _trim(database: Database, part: int, before_ms: int, excess_bytes: int) -> None:
    query = f"SELECT pos, time_ms, {_SIZE} FROM records WHERE part = ? ORDER BY pos LIMIT ?"
    while True:
        last = None
        with database.reading() as db:
            for offset, time_ms, size in db.execute(query, (part, _STEP_RECORDS)):
                if time_ms >= before_ms and excess_bytes <= 0:
                    break
                last, excess_bytes = offset, excess_bytes - size
        if last is None:
            return
        with database.writing() as db:
            _remove_through(db, part, last)


def _fit(database: Database, max_bytes: int) -> None:
    """Remove the oldest records until the log fits; summaries only once nothing else is left."""
    query = (
        "SELECT part, pos FROM partitions p JOIN topics ON topic = name "
        "JOIN records ON part = p.id AND pos = oldest WHERE NOT compacted "
        "ORDER BY topic LIKE '%summaries' OR topic LIKE '%control', records.id LIMIT 1"
    )
    while True:
        with database.reading() as db:
            if stored_bytes(db) <= max_bytes:
                return
        with database.writing() as db:
            for _ in range(_STEP_RECORDS):
                oldest = db.execute(query).fetchone()
                if oldest is None or stored_bytes(db) <= max_bytes:
                    return
                _remove_through(db, *oldest)


def _remove_through(db: Connection, part: int, offset: int) -> None:
    _remove(db, part, "pos <= :offset", offset=offset)
    db.execute("UPDATE partitions SET oldest = max(oldest, ?) WHERE id = ?", (offset + 1, part))


def _compact(database: Database, part: int, before_ms: int) -> None:
    settled = "part = :part AND time_ms <= :before_ms"
    newest = f"SELECT max(pos) FROM records WHERE {settled} GROUP BY key"
    obsolete = f"{settled} AND (length(value) = 0 OR pos NOT IN ({newest}))"
    with database.reading() as db:
        values = {"part": part, "before_ms": before_ms}
        found = db.execute(f"SELECT 1 FROM records WHERE {obsolete} LIMIT 1", values).fetchone()
    if found:
        with database.writing() as db:
            _remove(db, part, obsolete, before_ms=before_ms)


def _remove(db: Connection, part: int, condition: str, **values: int) -> None:
    rows = f"FROM records WHERE part = :part AND {condition}"
    values["part"] = part
    freed = f"SELECT coalesce(sum({_SIZE}), 0) {rows}"
    db.execute(f"UPDATE partitions SET bytes = bytes - ({freed}) WHERE id = :part", values)
    db.execute(f"DELETE {rows}", values)
