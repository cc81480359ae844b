"""Plain copies of what the fleet stage knows, for pages and commands. All encode as JSON."""

from collections.abc import Iterable

import msgspec

from kerneltide.events.capture import Device
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.counters import TIME_KINDS, RecentWindow, SourceCounters, WorkloadCounters
from kerneltide.fleet.detectors import gauges
from kerneltide.fleet.findings import Finding


class FindingView(msgspec.Struct, frozen=True):
    finding: Finding
    #: The labels of its alert: the short name, host, UUID, ranks, onset and `replay` command.
    labels: dict[str, str]


class GpuView(msgspec.Struct, frozen=True):
    device: Device
    time_ns: dict[str, int]
    drift_ratio: float | None
    peer_ratio: float | None


class SourceView(msgspec.Struct, frozen=True):
    host: str
    rank: int
    last_ms: int
    captured_ns: int
    wait_caused_ns: int
    gpus: list[GpuView]
    #: Oldest first.
    recent: list[RecentWindow]


class WorkloadView(msgspec.Struct, frozen=True, kw_only=True):
    """Totals count from when the partition was assigned."""

    name: str
    simulated: bool
    ongoing: bool
    last_ms: int
    captures: int
    source_count: int
    gpu_count: int
    time_ns: dict[str, int]
    gpu_events: dict[str, int]
    #: The costliest first.
    firing: list[FindingView]


class WorkloadDetail(msgspec.Struct, frozen=True, kw_only=True):
    overview: WorkloadView
    sources: list[SourceView]
    #: (short name, time), largest first, then `other`.
    kernel_ns: list[tuple[str, int]]
    operator_ns: list[tuple[str, int]]
    host_operator_ns: list[tuple[str, int]]
    #: Time over the baseline, by short name.
    kernel_ratios: dict[str, float]
    watched_share: float | None
    #: The latest first.
    resolved: list[FindingView]


def workloads(fleets: Iterable[Fleet], now_ms: int) -> list[WorkloadView]:
    """List the workloads whose series have not expired, by name."""
    views = []
    for fleet in fleets:
        with fleet.lock:
            live = [name for name, w in fleet.state.workloads.items() if now_ms <= w.until_ms]
            views += [_overview(fleet, name, now_ms) for name in live]
    return sorted(views, key=lambda view: view.name)


def workload(fleets: Iterable[Fleet], name: str, now_ms: int) -> WorkloadDetail | None:
    for fleet in fleets:
        with fleet.lock:
            if name in fleet.state.workloads:
                return _detail(fleet, name, now_ms)
    return None


def _counters(fleet: Fleet, name: str) -> WorkloadCounters:
    return fleet.counters.get(name) or WorkloadCounters(fleet.config.metrics)


def _overview(fleet: Fleet, name: str, now_ms: int) -> WorkloadView:
    state, counters = fleet.state.workloads[name], _counters(fleet, name)
    gpus = [gpu for source in counters.sources.values() for gpu in source.gpus.values()]
    return WorkloadView(
        name=name,
        simulated=state.simulated,
        ongoing=state.ongoing,
        last_ms=state.last_ms,
        captures=counters.captures,
        source_count=len(state.sources),
        gpu_count=len(gpus),
        time_ns={kind: sum(gpu.time_ns[i] for gpu in gpus) for i, kind in enumerate(TIME_KINDS)},
        gpu_events=dict(counters.gpu_events),
        firing=[finding_view(finding) for finding in state.detector.ledger.firing(now_ms)],
    )


def _detail(fleet: Fleet, name: str, now_ms: int) -> WorkloadDetail:
    state, counters, config = fleet.state.workloads[name], _counters(fleet, name), fleet.config
    ratios = gauges.gpu_ratios(state.detector)
    drift = gauges.drift(state.detector, now_ms, config.metrics.top_kernels, 0)
    sources = []
    for host, rank in sorted(state.sources, key=lambda key: key[::-1]):
        source = counters.sources.get((host, rank)) or SourceCounters()
        gpus = [
            GpuView(
                gpu.device,
                dict(zip(TIME_KINDS, gpu.time_ns, strict=True)),
                *ratios.get((host, rank, index), (None, None)),
            )
            for index, gpu in sorted(source.gpus.items())
        ]
        totals = (state.sources[host, rank].last_ms, source.captured_ns, source.wait_caused_ns)
        sources.append(SourceView(host, rank, *totals, gpus, list(source.recent)))
    return WorkloadDetail(
        overview=_overview(fleet, name, now_ms),
        sources=sources,
        kernel_ns=counters.kernels.items(),
        operator_ns=counters.operators.items(),
        host_operator_ns=counters.host_operators.items(),
        kernel_ratios=drift.kernels,
        watched_share=drift.watched,
        resolved=[finding_view(finding) for finding in reversed(state.detector.ledger.resolved)],
    )


def finding_view(finding: Finding) -> FindingView:
    copy = msgspec.structs.replace(finding, history=list(finding.history))
    return FindingView(copy, finding.labels())
