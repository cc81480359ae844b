"""The fleet's state for all partitions: this process's own, and copies of the others'."""

import threading
import time
from collections.abc import Iterable

from kerneltide.analysis.log_messages import messages
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import FleetStage, stored_fleets
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.log.scan import scan
from kerneltide.serve.page_log import new_assembler, partition_of

#: A copy that nobody has looked at for this long is dropped, and made anew from a snapshot.
IDLE_S = 120.0
#: Past this, a request is answered from a copy that is still behind.
_CATCH_UP_S = 5.0


class _Copy:
    """The fleet stage is a function of its messages, so a copy agrees with the owner."""

    def __init__(self, fleet: Fleet, offset: int) -> None:
        self.fleet = fleet
        self.offset = offset
        self.used_s = time.monotonic()
        self.behind = False
        self._assembler = new_assembler()

    def add(self, record: Record) -> None:
        self.offset = record.offset + 1
        for message, _ in messages([record], self._assembler):
            self.fleet.handle(message, record.time_ms)


class Fleets:
    def __init__(self, log: Log, stage: FleetStage, config: FleetConfig) -> None:
        self._log = log
        self._stage = stage
        self._config = config
        self._copies: dict[int, _Copy] = {}
        self._lock = threading.Lock()

    def all(self) -> list[Fleet]:
        return self._of(range(self._log.partitions("summaries")))

    def holding(self, workload: str) -> list[Fleet]:
        return self._of([partition_of(self._log, "summaries", workload.encode()).number])

    def drop_idle(self) -> None:
        with self._lock:
            oldest_s = time.monotonic() - IDLE_S
            self._copies = {n: c for n, c in self._copies.items() if c.used_s > oldest_s}

    def _of(self, numbers: Iterable[int]) -> list[Fleet]:
        held, wanted = self._stage.held(), list(numbers)
        fleets = [held[number] for number in wanted if number in held]
        if others := [number for number in wanted if number not in held]:
            with self._lock:
                copies = self._copies
                self._restore([n for n in others if n not in copies or copies[n].behind])
                self._catch_up(others)
                fleets += [self._copies[number].fleet for number in others]
        return fleets

    def _restore(self, numbers: list[int]) -> None:
        for snapshot, (_, number), offset in stored_fleets(self._log, numbers) if numbers else ():
            if number not in self._copies or (snapshot and offset > self._copies[number].offset):
                self._copies[number] = _Copy(Fleet.restore(self._config, snapshot), offset)

    def _catch_up(self, numbers: list[int]) -> None:
        now_s, spans = time.monotonic(), {}
        ends = self._log.end_offsets([Partition("summaries", number) for number in numbers])
        for partition, end in ends.items():
            self._copies[partition.number].used_s = now_s
            spans[partition] = self._copies[partition.number].offset, end
        for item in scan(self._log, spans):
            if isinstance(item, Record):
                self._copies[item.partition.number].add(item)
            if time.monotonic() > now_s + _CATCH_UP_S:
                break
        # The owner's next snapshot is the quicker way forward for a copy that is still behind.
        for partition, end in ends.items():
            self._copies[partition.number].behind = self._copies[partition.number].offset < end
