"""The fleet's state for all partitions: this process's own, and copies of the others'."""

import threading
import time
from collections.abc import Iterable

from kerneltide.analysis.log_messages import messages
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.counters import WorkloadCounters
from kerneltide.fleet.service import FleetStage
from kerneltide.log.consume import checkpoint as loop_checkpoint
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.log.scan import scan
from kerneltide.serve.page_log import new_assembler, partition_of

#: A copy that nobody has looked at for this long is dropped, and made anew from a snapshot.
IDLE_S = 120.0
#: Snapshots hold no counters, so these many earlier summaries stand in for them.
_WARM_UP_MESSAGES = 64
#: Past this, a request is answered from a copy that is still behind.
_CATCH_UP_S = 5.0


class _Copy:
    """The fleet stage is a function of its messages, so a copy agrees with the owner."""

    def __init__(self, fleet: Fleet, resume: int, oldest: int) -> None:
        self.fleet = fleet
        self.offset = max(resume - _WARM_UP_MESSAGES, oldest)
        self.used_s = time.monotonic()
        self.behind = False
        self._resume = resume
        self._assembler = new_assembler()

    def add(self, record: Record) -> None:
        self.offset = record.offset + 1
        for message, _ in messages([record], self._assembler):
            if record.offset < self._resume:
                self._count(message)
            else:
                self.fleet.handle(message, record.time_ms)

    def _count(self, message: object) -> None:
        if isinstance(message, Summary):
            fleet, name = self.fleet, message.capture.source.workload
            if name in fleet.state.workloads:
                with fleet.lock:
                    counters = fleet.counters.setdefault(
                        name, WorkloadCounters(fleet.config.metrics)
                    )
                    counters.add(message)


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
        if not numbers:
            return
        log, config = self._log, self._config
        loaded = loop_checkpoint.load(log, FleetStage.checkpoint_topic, FleetStage.name, numbers)
        partitions = [Partition("summaries", number) for number in numbers]
        for (_, number), oldest in log.beginning_offsets(partitions).items():
            checkpoint, held = loaded[number][1], self._copies.get(number)
            if held and not (checkpoint and checkpoint.resume["summaries"] > held.offset):
                continue
            if checkpoint:
                fleet = Fleet.restore(config, checkpoint.pieces[0])
                self._copies[number] = _Copy(fleet, checkpoint.resume["summaries"], oldest)
            else:
                self._copies[number] = _Copy(Fleet(config), oldest, oldest)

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
