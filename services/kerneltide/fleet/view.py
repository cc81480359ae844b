"""Copies of what the fleet stage knows, which the page can read without holding its lock."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from kerneltide.fleet.core import Fleet
from kerneltide.fleet.coverage import NotCaptured, not_captured
from kerneltide.fleet.detectors.crashes import CRASH
from kerneltide.fleet.drift import gauges
from kerneltide.fleet.findings import Finding
from kerneltide.fleet.state import WorkloadState
from kerneltide.measure.timeline import TIME_KINDS

State = Literal["running", "hung", "crashed", "recent", "ended", "silent"]


class WorkloadView(NamedTuple):
    name: str
    simulated: bool
    ongoing: bool
    state: State
    #: Its series have not expired, or its crash still fires.
    live: bool
    last_ms: int
    source_count: int
    #: GPU time by kind, since it last began to report.
    time_ns: dict[str, int]
    #: The costliest first.
    firing: list[Finding]
    #: Resolved or gone silent, the latest first.
    earlier: list[Finding]
    not_captured: list[NotCaptured]
    #: Captures by the reason why they ended early, since it last began to report.
    cut_short: list[tuple[str, int]]


class WorkloadDetail(NamedTuple):
    overview: WorkloadView
    gpu_ratios: gauges.GpuRatios
    drift: gauges.Drift
    #: As in its `Index`.
    indexed: list[bytes]
    earlier_ms: int
    #: Whether its ranks are captured in rotation.
    takes_turns: bool


def workloads(fleets: Iterable[Fleet], now_ms: int) -> list[WorkloadView]:
    views = []
    for fleet in fleets:
        with fleet.lock:
            views += [_overview(fleet, name, now_ms) for name in fleet.state.workloads]
    return sorted(views, key=lambda view: view.name)


def workload(fleets: Iterable[Fleet], name: str, now_ms: int) -> WorkloadDetail | None:
    for fleet in fleets:
        with fleet.lock:
            if state := fleet.state.workloads.get(name):
                detection = state.unpacked()
                return WorkloadDetail(
                    _overview(fleet, name, now_ms),
                    gauges.gpu_ratios(detection),
                    gauges.drift(detection, now_ms, fleet.config.metrics.top_kernels, 0),
                    state.index.rows(),
                    state.index.earlier_ms,
                    bool(detection.turn_ms),
                )
    return None


def _state(workload: WorkloadState, now_ms: int) -> State:
    if workload.crashed:
        return "crashed"
    if now_ms > workload.until_ms:
        return "silent" if workload.ongoing else "ended"
    if not workload.ongoing:
        return "recent"
    return "hung" if workload.detection.hangs.open else "running"


def _overview(fleet: Fleet, name: str, now_ms: int) -> WorkloadView:
    state = fleet.state.workloads[name]
    return WorkloadView(
        name=name,
        simulated=state.simulated,
        ongoing=state.ongoing and not state.crashed,
        state=_state(state, now_ms),
        live=now_ms <= state.until_ms or state.detection.incidents.is_firing(CRASH, now_ms),
        last_ms=state.last_ms,
        source_count=len(state.sources),
        time_ns={kind: state.time_ns.get(kind, 0) for kind in TIME_KINDS},
        firing=state.detection.incidents.firing(now_ms),
        earlier=state.detection.incidents.earlier(now_ms),
        not_captured=not_captured(state, now_ms, fleet.linger_ms),
        cut_short=fleet.counters[name].cut_short.most_common() if name in fleet.counters else [],
    )
