"""The fleet stage: summaries in, and the state behind /metrics."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kerneltide.events.delivery import Loss
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.triggers import Triggers
from kerneltide.log.consume import checkpoint as loop_checkpoint
from kerneltide.log.consume.stage import Outbox, Stage
from kerneltide.log.partitioner import partition_for
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.wire.errors import WireError


class FleetStage(Stage):
    name = "fleet"
    topics = ("summaries",)
    checkpoint_topic = "snapshots"

    def __init__(self, config: FleetConfig, triggers: Triggers | None = None) -> None:
        """Without `triggers` it asks for no captures."""
        self._config, self._triggers = config, triggers
        self._fleets: dict[int, Fleet] = {}

    def held(self) -> dict[int, Fleet]:
        """The partitions held now, by number. Safe to call from any thread."""
        return dict(self._fleets)

    def assign(self, number: int, pieces: list[bytes]) -> None:
        self._fleets[number] = Fleet.restore(self._config, pieces[0] if pieces else None)

    def revoke(self, number: int) -> None:
        del self._fleets[number]

    def snapshot(self, number: int) -> list[bytes]:
        return [self._fleets[number].snapshot()]

    def handle(self, message: object, record: Record, out: Outbox) -> None:
        if not isinstance(message, Summary | Pulse | AcceptBaseline | Loss):
            raise WireError(f"a {type(message).__name__} does not belong on the summaries topic")
        fleet = self._fleets[record.partition.number]
        repeats = fleet.repeats
        fleet.handle(message, record.time_ms)
        if fleet.repeats > repeats:
            out.count_repeat()
        workload = (
            fleet.state.workloads.get(message.workload) if isinstance(message, Pulse) else None
        )
        if workload and self._triggers:
            self._triggers.ask_if_wanted(workload.detection, record.time_ms)


class StoredFleet(NamedTuple):
    snapshot: bytes | None
    partition: Partition
    #: Where to read on, to bring the snapshot up to date.
    next_offset: int


def latest_fleet_state(log: Log, workload: str | None = None) -> Iterator[StoredFleet]:
    """The newest snapshot of each partition, or of the one that holds `workload`."""
    if count := log.partitions("summaries"):
        numbers = range(count) if workload is None else [partition_for(workload.encode(), count)]
        yield from stored_fleets(log, numbers)


def stored_fleets(log: Log, numbers: Sequence[int]) -> Iterator[StoredFleet]:
    loaded = loop_checkpoint.load(log, FleetStage.checkpoint_topic, FleetStage.name, numbers)
    oldest = log.beginning_offsets([Partition("summaries", number) for number in numbers])
    for partition, offset in oldest.items():
        if checkpoint := loaded[partition.number][1]:
            yield StoredFleet(checkpoint.pieces[0], partition, checkpoint.resume["summaries"])
        else:
            yield StoredFleet(None, partition, offset)
