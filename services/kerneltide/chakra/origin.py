"""Checks that two traces come from one process at one time.

The ranks of a job, and two runs of a script, have the same operators with the same ids.
"""

from datetime import UTC, datetime
from typing import Any

import msgspec

from kerneltide.chakra.execution_trace import ExecutionTrace, Node
from kerneltide.chakra.pairing import NotAPair, Pairing
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.raw import CpuEvents

#: The host trace gives local time, and every time zone is a multiple of this from UTC.
_ZONE_STEP_S = 900
_WIDEST_ZONE_S = 14 * 3600
#: Its start is cut to whole seconds, and the profiler's clock is an estimate.
_CLOCK_SLACK_S = 3
#: How far apart traces of different steps may be, in lengths of the host trace.
_STEPS_APART = 10
#: A device trace that starts before 2017 counts from boot, not from 1970.
_FIRST_REAL_TIME_S = 1_483_228_800
_OTHER_SHAPES_SHARE = 0.01


class OtherOrigin(NotAPair):
    """The operators pair up, or may, but the traces seem to be of different runs or ranks."""


def check_process(trace: ExecutionTrace, info: CaptureInfo) -> None:
    if trace.pid and info.source.pid > 0 and trace.pid != info.source.pid:
        raise OtherOrigin(
            f"the host trace is of process {trace.pid} and the device trace of process "
            f"{info.source.pid}, as of another rank or another run"
        )


def check_time(trace: ExecutionTrace, cpu: CpuEvents, pairing: Pairing) -> None:
    """In containers, every run can have the same process id."""
    try:
        began_s = datetime.fromisoformat(trace.time).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return
    rows = pairing.rows.values()
    first_s, last_s = (int(cpu.start_ns[row]) / 1e9 for row in (min(rows), max(rows)))
    if first_s < _FIRST_REAL_TIME_S or trace.finish_ts <= trace.start_ts:
        return
    ended_s = began_s + (trace.finish_ts - trace.start_ts) / 1000
    slack_s = _CLOCK_SLACK_S + pairing.other_step * _STEPS_APART * (ended_s - began_s)
    for zone_s in range(-_WIDEST_ZONE_S, _WIDEST_ZONE_S + 1, _ZONE_STEP_S):
        if began_s - slack_s <= first_s + zone_s and last_s + zone_s <= ended_s + slack_s:
            return
    raise OtherOrigin(
        f"the host trace began at {datetime.fromtimestamp(began_s, UTC):%F %T} local time and "
        f"lasted {ended_s - began_s:.1f} s, which in no time zone covers the device trace's "
        f"operators from {datetime.fromtimestamp(first_s, UTC):%F %T} UTC, as of another run"
    )


def check_shapes(trace: ExecutionTrace, cpu: CpuEvents, pairing: Pairing) -> None:
    compared = 0
    differing: list[Node] = []
    for node in trace.nodes:
        row = pairing.rows.get(node.id)
        if row is not None and cpu.shapes[row]:
            compared += 1
            if _shapes_differ(node, shapes_in(cpu.strings[cpu.shapes[row]])):
                differing.append(node)
    if len(differing) > _OTHER_SHAPES_SHARE * compared:
        raise OtherOrigin(
            f"{len(differing):,} of {compared:,} operators have other input shapes in the device "
            f"trace, first node {differing[0].id}"
        )


def shapes_in(text: str) -> list[Any]:
    """Parse a host event's `shapes`; anything but a list counts as not recorded."""
    try:
        return msgspec.json.decode(text or "[]", type=list)
    except (msgspec.DecodeError, RecursionError):
        return []


def _shapes_differ(node: Node, recorded: list[Any]) -> bool:
    """Compare plain tensors only: the two traces spell lists of them differently."""
    return any(
        str(kind).startswith("Tensor") and ours and theirs and ours != theirs
        for kind, ours, theirs in zip(node.inputs.types, node.inputs.shapes, recorded, strict=False)
    )
