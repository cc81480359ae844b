"""The fleet's list of workloads and alerts, put together from one overview for each partition.

With several simulators, each writes the overviews of its own partitions to the checkpoints topic.
So whichever is asked reads only the answer, and not the others' baselines. An overview is no state:
where there is no recent one, it is made from the partition's snapshot.
"""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Literal

import msgspec
import zstandard

from kerneltide.log.protocol import Log, LogError, Partition, Producer, Record
from kerneltide.log.scan import scan
from kerneltide.log.topics import MAX_RECORD_BYTES
from kerneltide.reports.page import fleet_views
from kerneltide.serve.page_fleets import Fleets

#: One that has not changed is written again after the first time, and is too old after the second.
_REPEAT_MS, _FRESH_MS = 20_000, 60_000
_WRITE_TIMEOUT_S = 3.0

logger = logging.getLogger(__name__)


class _Overview(msgspec.Struct):
    version: Literal[1]
    time_ms: int
    view: fleet_views.View


class Overviews:
    def __init__(self, log: Log, fleets: Fleets, connection: Sequence[str]) -> None:
        self._log, self._fleets, self._connection = log, fleets, connection
        self._producer: Producer | None = None
        self._written: dict[int, _Overview] = {}
        self._others: dict[int, _Overview] = {}
        self._offsets: dict[Partition, int] = {}
        self._read_ms = 0
        self._lock = threading.Lock()

    def view(self, now_ms: int) -> fleet_views.View:
        held = self._fleets.held()
        views = [fleet_views.fleet_view(list(held.values()), now_ms, self._connection)]
        if others := [n for n in range(self._log.partitions("summaries")) if n not in held]:
            with self._lock:
                self._read(others, now_ms)
                views += [self._of_another(number, now_ms) for number in others]
        return fleet_views.merged(views)

    def publish(self, now_ms: int) -> None:
        held = self._fleets.held()
        try:
            if len(held) < self._log.partitions("summaries"):
                views = {
                    number: fleet_views.fleet_view([fleet], now_ms, self._connection)
                    for number, fleet in held.items()
                }
                self._write({n: _Overview(1, now_ms, view) for n, view in views.items()})
        except LogError as error:
            self._written = {}
            logger.info("could not write the page's overview", extra={"cause": error})

    def close(self) -> None:
        if self._producer:
            with closing(self._producer):
                self._producer = None

    def _write(self, overviews: dict[int, _Overview]) -> None:
        self._producer = self._producer or self._log.producer(timeout_s=_WRITE_TIMEOUT_S)
        for number, new in overviews.items():
            old = self._written.get(number)
            if old and old.view == new.view and 0 <= new.time_ms - old.time_ms < _REPEAT_MS:
                overviews[number] = old
                continue
            value, key = zstandard.compress(msgspec.json.encode(new)), _key(number)
            if len(value) + len(key) <= MAX_RECORD_BYTES:
                topic, partition = self._partition(number)
                self._producer.send(topic, value, key=key, partition=partition)
        self._producer.flush()
        self._written = overviews

    def _partition(self, number: int) -> Partition:
        return Partition("checkpoints", number % self._log.partitions("checkpoints"))

    def _read(self, numbers: list[int], now_ms: int) -> None:
        wanted, partitions = {_key(n): n for n in numbers}, set(map(self._partition, numbers))
        if not (0 <= now_ms - self._read_ms < _FRESH_MS and partitions <= self._offsets.keys()):
            self._offsets = self._log.offsets_for_time(partitions, now_ms - _FRESH_MS)
        ends = self._log.end_offsets(partitions)
        for record in scan(self._log, {p: (self._offsets[p], end) for p, end in ends.items()}):
            if isinstance(record, Record) and record.key and record.key in wanted:
                with suppress(zstandard.ZstdError, msgspec.DecodeError):
                    text = zstandard.decompress(record.value)
                    self._others[wanted[record.key]] = msgspec.json.decode(text, type=_Overview)
        self._offsets, self._read_ms = ends, now_ms

    def _of_another(self, number: int, now_ms: int) -> fleet_views.View:
        if (found := self._others.get(number)) and abs(now_ms - found.time_ms) < _FRESH_MS:
            return found.view
        return fleet_views.fleet_view([self._fleets.of(number)], now_ms, self._connection)


def _key(number: int) -> bytes:
    return b"overview/%d" % number
