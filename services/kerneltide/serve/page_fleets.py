"""The fleet's state for any partition: this process's own, or a copy of another's."""

import threading
import time
from collections.abc import Iterator

from kerneltide.analysis.log_messages import messages, records
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import FleetStage, stored_fleets
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.serve.page_log import new_assembler, partition_of

#: A copy that nobody has looked at for this long is dropped, and made anew from a snapshot.
IDLE_S = 120.0
#: Past this, a request is answered from a copy that is still behind.
_CATCH_UP_S = 5.0
#: Each takes as much memory as it does in its owner.
_MAX_COPIES = 2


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

    def held(self) -> dict[int, Fleet]:
        return self._stage.held()

    def holding(self, workload: str) -> list[Fleet]:
        return [self.of(partition_of(self._log, "summaries", workload.encode()).number)]

    def one_by_one(self) -> Iterator[Fleet]:
        """All partitions. Each copy may be dropped as the next is made."""
        return map(self.of, range(self._log.partitions("summaries")))

    def drop_idle(self) -> None:
        with self._lock:
            oldest_s = time.monotonic() - IDLE_S
            self._copies = {n: c for n, c in self._copies.items() if c.used_s > oldest_s}

    def of(self, number: int) -> Fleet:
        if fleet := self.held().get(number):
            return fleet
        with self._lock:
            copy = self._copies.pop(number, None)
            self._copies = dict(list(self._copies.items())[1 - _MAX_COPIES :])
            # The owner's next snapshot is the quicker way forward for a copy that is still behind.
            if copy is None or copy.behind:
                ((snapshot, _, offset),) = stored_fleets(self._log, [number])
                if copy is None or (snapshot and offset > copy.offset):
                    copy = _Copy(Fleet.restore(self._config, snapshot), offset)
            self._copies[number] = copy
            self._catch_up(Partition("summaries", number), copy)
            return copy.fleet

    def _catch_up(self, partition: Partition, copy: _Copy) -> None:
        copy.used_s, end = time.monotonic(), self._log.end_offsets([partition])[partition]
        for record in records(self._log, partition, copy.offset, end):
            copy.add(record)
            if time.monotonic() > copy.used_s + _CATCH_UP_S:
                break
        copy.behind = copy.offset < end
