"""Describes the baselines that a fleet holds."""

from difflib import get_close_matches
from typing import NamedTuple

from kerneltide.fleet.core import Fleet
from kerneltide.fleet.detectors.detector import Detector, named_series
from kerneltide.fleet.detectors.gauges import SeriesState, series_states
from kerneltide.fleet.detectors.unit import Group
from kerneltide.fleet.findings import Finding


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
                [_model(model, group) for model, group in sorted(state.detector.groups.items())],
                state.detector.ledger.firing(now_ms),
            )
            for name, state in sorted(fleet.state.workloads.items())
        ]


def _model(model: str, group: Group) -> ModelBaseline:
    units = [unit for unit in group.units.values() if unit.live or not group.live]
    watched_share = sum(unit.watched for unit in units) / len(units)
    name = "CPU" if group.catalog.on_host else model or "unnamed GPU"
    return ModelBaseline(name, len(units), watched_share, series_states(group, units))


def knows(detector: Detector, name: str) -> bool:
    """Tell whether accepting `name` would change anything."""
    return (
        any(named_series(group.catalog, name) for group in detector.groups.values())
        or any(name in unit.place.names for _, unit in detector.units())
        or bool(detector.stragglers.named(name, detector.ledger))
    )


def similar_names(detector: Detector, name: str, now_ms: int) -> list[str]:
    """Up to three names that `name` may be a part or a misspelling of; firing ones first."""
    names = [finding.short_name for finding in detector.ledger.firing(now_ms)]
    names += [
        series.short_name for group in detector.groups.values() for series in group.catalog.series
    ]
    names = list(dict.fromkeys(names))
    found = [known for known in names if name.lower() in known.lower()]
    return [n for n in (found or get_close_matches(name, names))[:3] if knows(detector, n)]
