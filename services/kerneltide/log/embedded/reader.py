"""Reads partitions of the embedded log."""

import threading
import time
from contextlib import closing
from sqlite3 import Connection

from kerneltide.log.embedded.database import Database
from kerneltide.log.protocol import Expired, LogUnavailable, Partition, Polled, Record

#: Notified by this process's producers. Those of other processes are found by looking again.
APPENDED = threading.Condition()
_LOOK_AGAIN_S = 0.05
_FRESH_S = 5.0
_PARTITION_BYTES = 1 << 20
_POLL_BYTES = 4 << 20
_PARTITION_RECORDS = 500


class EmbeddedReader:
    def __init__(self, database: Database, prefix: str) -> None:
        self._database = database
        self._prefix = prefix
        #: The partition that has waited longest comes first.
        self._positions: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._extents: dict[tuple[str, int], tuple[int, int, int]] = {}
        self._data_version = -1
        self._heard_at = -_FRESH_S

    def poll(self, timeout_s: float) -> Polled:
        deadline = time.monotonic() + timeout_s
        while True:
            polled = self._read()
            left_s = deadline - time.monotonic()
            if polled.records or polled.expired or left_s <= 0:
                return polled
            with APPENDED:
                APPENDED.wait(min(left_s, _LOOK_AGAIN_S))

    def seek(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = offset

    def drop(self, partition: Partition) -> None:
        self._positions.pop(partition, None)
        self._paused.discard(partition)

    def position(self, partition: Partition) -> int:
        return self._positions[partition]

    def pause(self, partition: Partition) -> None:
        self._paused.add(partition)

    def resume(self, partition: Partition) -> None:
        self._paused.discard(partition)

    def lag(self, partition: Partition) -> int | None:
        extent = self._extent(partition)
        if extent is None or partition not in self._positions or not self.connected:
            return None
        return max(extent[2] - self._positions[partition], 0)

    @property
    def connected(self) -> bool:
        return time.monotonic() - self._heard_at < _FRESH_S

    def close(self) -> None:
        self._database.close()

    def _extent(self, partition: Partition) -> tuple[int, int, int] | None:
        """The partition's id, oldest offset and end."""
        return self._extents.get((self._prefix + partition.topic, partition.number))

    def _read(self) -> Polled:
        started_at = time.monotonic()
        try:
            with self._database.reading() as db:
                self._refresh(db)
                polled, positions = self._fetch(db)
        except LogUnavailable:
            return Polled()
        for partition, position in positions.items():
            del self._positions[partition]
            self._positions[partition] = position
        self._heard_at = started_at
        return polled

    def _refresh(self, db: Connection) -> None:
        version = db.execute("PRAGMA data_version").fetchone()[0]
        if version != self._data_version:
            rows = db.execute("SELECT topic, number, id, oldest, next FROM partitions")
            self._extents = {row[:2]: row[2:] for row in rows}
            self._data_version = version

    def _fetch(self, db: Connection) -> tuple[Polled, dict[Partition, int]]:
        expired: list[Expired] = []
        records: list[Record] = []
        positions: dict[Partition, int] = {}
        budget = _POLL_BYTES
        for partition, position in self._positions.items():
            extent = self._extent(partition)
            if extent is None or partition in self._paused or position == extent[2]:
                continue
            part, oldest, end = extent
            if not oldest <= position <= end:
                expired.append(Expired(partition, position, oldest))
                positions[partition] = oldest
            elif budget > 0:
                found = _records_from(db, partition, part, position)
                # Compaction can leave nothing between a position and the end.
                positions[partition] = found[-1].offset + 1 if found else end
                budget -= sum(len(record.value) for record in found)
                records += found
        return Polled(expired=tuple(expired), records=records), positions


def _records_from(db: Connection, partition: Partition, part: int, offset: int) -> list[Record]:
    query = "SELECT pos, time_ms, key, value FROM records WHERE part = ? AND pos >= ? ORDER BY pos"
    records: list[Record] = []
    size = 0
    with closing(db.execute(query, (part, offset))) as rows:
        for row in rows:
            records.append(Record(partition, *row))
            size += len(row[3])
            if size >= _PARTITION_BYTES or len(records) == _PARTITION_RECORDS:
                break
    return records
