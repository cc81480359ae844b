"""Reads baselines from the log and renews them, beside a running service or without one."""

import uuid
from collections.abc import Iterator
from contextlib import closing

from kerneltide.events.errors import InputError
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.events.summary import Summary
from kerneltide.fleet.baselines import WorkloadBaseline, describe, knows, similar_names
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import StoredFleet, latest_fleet_state
from kerneltide.log.protocol import Log, Record
from kerneltide.log.scan import scan
from kerneltide.wire import codec
from kerneltide.wire.parts import Assembler


def read_baselines(
    log: Log, config: FleetConfig, workload: str | None, now_ms: int
) -> list[WorkloadBaseline]:
    fleets = _fleets(log, config, None) if workload is None else [_holder(log, config, workload)]
    found = [baseline for fleet in fleets for baseline in describe(fleet, now_ms)]
    return sorted((b for b in found if workload in (None, b.workload)), key=lambda b: b.workload)


def accept_baseline(log: Log, config: FleetConfig, workload: str, name: str, reason: str) -> None:
    """Refuse names that match nothing, since the service could only ignore them."""
    state = _holder(log, config, workload).state.workloads[workload]
    if name and not knows(state.detector, name):
        similar = " or ".join(map(repr, similar_names(state.detector, name, state.last_ms)))
        raise InputError(
            f"workload {workload!r} has no kernel, operator, GPU or straggler {name!r}; "
            + (f"did you mean {similar}?" if similar else "`kerneltide baseline show` lists them")
        )
    event = AcceptBaseline(workload=workload, name=name, id=uuid.uuid4().hex, reason=reason)
    with closing(log.producer()) as producer:
        producer.send("summaries", codec.encode(event), key=workload.encode())
        producer.flush()


def _holder(log: Log, config: FleetConfig, workload: str) -> Fleet:
    for fleet in _fleets(log, config, workload):
        if workload in fleet.state.workloads:
            return fleet
    raise InputError(
        f"{log.name} has no baseline for workload {workload!r}; "
        "`kerneltide baseline show` lists the workloads"
    )


def _fleets(log: Log, config: FleetConfig, workload: str | None) -> Iterator[Fleet]:
    for stored in latest_fleet_state(log, workload):
        fleet = Fleet.restore(config, stored.snapshot) if stored.snapshot else Fleet(config)
        for message, time_ms in _messages_after(log, stored):
            if isinstance(message, Summary):
                fleet.add(message, time_ms)
            elif isinstance(message, AcceptBaseline):
                fleet.accept(message, time_ms)
        yield fleet


def _messages_after(log: Log, stored: StoredFleet) -> Iterator[tuple[object, int]]:
    """What the snapshot does not reflect yet."""
    partition, assembler = stored.partition, Assembler()
    span = stored.next_offset, log.end_offsets([partition])[partition]
    for record in scan(log, {partition: span}):
        if isinstance(record, Record):
            try:
                whole = assembler.add(record.value, record.offset)
                message = codec.decode(whole) if whole else None
            except codec.WireError:
                # The service has put it in the dead-letter topic, and left it out too.
                continue
            yield message, record.time_ms
