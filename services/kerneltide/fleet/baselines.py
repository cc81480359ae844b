"""Describes the baselines that a fleet holds."""

from difflib import get_close_matches
from typing import NamedTuple

from kerneltide.fleet.core import Fleet
from kerneltide.fleet.drift.gauges import SeriesState, series_states
from kerneltide.fleet.drift.gpus import PeerGroup
from kerneltide.fleet.findings import Finding
from kerneltide.fleet.monitor import Monitor


class ModelBaseline(NamedTuple):
    model: str
    gpus: int
    watched_share: float
    #: The largest first.
    series: list[SeriesState]


class WorkloadBaseline(NamedTuple):
    workload: str
    simulated: bool
    last_ms: int
    models: list[ModelBaseline]
    firing: list[Finding]


def describe(fleet: Fleet, now_ms: int) -> list[WorkloadBaseline]:
    with fleet.lock:
        return [
            WorkloadBaseline(
                name,
                state.simulated,
                state.last_ms,
                [_model(model, group) for model, group in sorted(state.unpacked().groups.items())],
                state.detection.incidents.firing(now_ms),
            )
            for name, state in sorted(fleet.state.workloads.items())
        ]


def _model(model: str, group: PeerGroup) -> ModelBaseline:
    gpus = [gpu for gpu in group.gpus.values() if gpu.live or not group.live]
    watched_share = sum(gpu.watched for gpu in gpus) / len(gpus)
    name = "CPU" if group.signatures.on_host else model or "unnamed GPU"
    return ModelBaseline(name, len(gpus), watched_share, series_states(group, gpus))


def similar_names(monitor: Monitor, name: str) -> list[str]:
    """Up to three names that `name` may be a part or a misspelling of; firing ones first."""
    names = [finding.short_name for finding in monitor.state.incidents.firing(0)]
    for group in monitor.state.groups.values():
        names += [series.short_name for series in group.signatures.series]
    names = list(dict.fromkeys(names))
    found = [known for known in names if name.lower() in known.lower()]
    return list(filter(monitor.knows, (found or get_close_matches(name, names))[:3]))
