"""Reads baselines from the log and renews them, beside a running service or without one."""

import uuid
from collections.abc import Iterator
from contextlib import closing

from kerneltide.analysis.log_messages import messages, records
from kerneltide.base.errors import InputError
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.fleet.baselines import WorkloadBaseline, describe, similar_names
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import latest_fleet_state
from kerneltide.log.protocol import Log
from kerneltide.wire import codec
from kerneltide.wire.parts import Assembler


def read_baselines(
    log: Log, config: FleetConfig, workload: str | None, now_ms: int
) -> list[WorkloadBaseline]:
    fleets = (
        current_fleets(log, config, None) if workload is None else [_holder(log, config, workload)]
    )
    found = [baseline for fleet in fleets for baseline in describe(fleet, now_ms)]
    return sorted((b for b in found if workload in (None, b.workload)), key=lambda b: b.workload)


def accept_baseline(log: Log, config: FleetConfig, workload: str, name: str, reason: str) -> None:
    """Refuse names that match nothing, since the service could only ignore them."""
    fleet = _holder(log, config, workload)
    monitor = fleet.monitor(fleet.state.workloads[workload])
    if name and not monitor.knows(name):
        similar = " or ".join(map(repr, similar_names(monitor, name)))
        raise InputError(
            f"workload {workload!r} has no kernel, operator, GPU or straggler {name!r}; "
            + (f"did you mean {similar}?" if similar else "`kerneltide baseline show` lists them")
        )
    event = AcceptBaseline(workload=workload, name=name, id=uuid.uuid4().hex, reason=reason)
    with closing(log.producer()) as producer:
        producer.send("summaries", codec.encode(event), key=workload.encode())
        producer.flush()


def _holder(log: Log, config: FleetConfig, workload: str) -> Fleet:
    for fleet in current_fleets(log, config, workload):
        if workload in fleet.state.workloads:
            return fleet
    raise InputError(
        f"{log.name} has no baseline for workload {workload!r}; "
        "`kerneltide baseline show` lists the workloads"
    )


def current_fleets(log: Log, config: FleetConfig, workload: str | None) -> Iterator[Fleet]:
    """Each partition's snapshot, brought up to date."""
    for stored in latest_fleet_state(log, workload):
        fleet = Fleet.restore(config, stored.snapshot)
        end = log.end_offsets([stored.partition])[stored.partition]
        unreflected = records(log, stored.partition, stored.next_offset, end)
        for message, record in messages(unreflected, Assembler()):
            fleet.handle(message, record.time_ms)
        yield fleet
