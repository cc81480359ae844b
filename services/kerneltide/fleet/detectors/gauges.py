"""Reads the present ratios out of a detector, for metrics, pages and `baseline show`."""

import math
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.detectors.baseline import widened
from kerneltide.fleet.detectors.detector import Detector
from kerneltide.fleet.detectors.signatures import WHOLE, Series
from kerneltide.fleet.detectors.statistics import QUANTUM, column_medians
from kerneltide.fleet.detectors.unit import Group, Unit

#: A workload's ratios are the median over this many of its GPUs, evenly spread.
_SAMPLED_GPUS = 8
_LATEST = 3


class SeriesState(NamedTuple):
    """A kernel or operator on the typical GPU. Values that are not known yet are NaN."""

    series: Series
    share: float
    ratio: float
    noise: float
    captures: int
    signatures: int

    @property
    def short_name(self) -> str:
        return self.series.short_name


class Drift(NamedTuple):
    kernels: dict[str, float]
    operators: dict[str, float]
    watched: float | None


def gpu_ratios(detector: Detector) -> dict[tuple[str, int, int], tuple[float | None, float | None]]:
    """By host, rank and device: the ratio to the GPU's own baseline, and that to its peers."""
    ratios = {}
    for _, unit in detector.units():
        if unit.live and unit.track.values.shape[1]:
            values, weights = (
                unit.track.values[:_LATEST, WHOLE],
                unit.track.weights[:_LATEST, WHOLE],
            )
            own = [v * QUANTUM for v, w in zip(values.tolist(), weights.tolist(), strict=True) if w]
            key = (unit.place.host, unit.place.rank, unit.place.device)
            ratios[key] = (_ratio(own), _ratio(unit.peer_scores[:_LATEST]))
    return ratios


def _ratio(logs: list[float]) -> float | None:
    return round(math.exp(median(logs)), 4) if logs else None


def drift(detector: Detector, now_ms: int, kernels: int, operators: int) -> Drift:
    """Give the ratios of the largest kernels and operators, and of any that has a finding."""
    states: list[SeriesState] = []
    watched = []
    for group in detector.groups.values():
        if units := [u for u in group.units.values() if u.until_ms >= now_ms]:
            states += series_states(group, units)
            watched += [unit.watched for unit in units]
    states.sort(key=lambda state: -state.share)
    ratios: dict[str, dict[str, float]] = {"kernel": {}, "op": {}}
    for kind, limit in (("kernel", kernels), ("op", operators)):
        known = (s for s in states if s.series.kind == kind and not math.isnan(s.ratio))
        for state in islice(known, limit):
            ratios[kind].setdefault(state.short_name, round(state.ratio, 4))
    for finding in detector.ledger.firing(now_ms)[: kernels + operators]:
        if finding.kind in ratios:
            ratios[finding.kind][finding.short_name] = round(finding.ratio, 4)
    return Drift(ratios["kernel"], ratios["op"], sum(watched) / len(watched) if watched else None)


def series_states(group: Group, units: list[Unit]) -> list[SeriesState]:
    """Describe the series that have a baseline on these GPUs, the largest first."""
    catalog = group.catalog
    size, series_of = len(catalog.series), np.array(catalog.series_of)
    sampled = units[:: math.ceil(len(units) / _SAMPLED_GPUS)]
    columns = zip(*(_columns(unit, series_of, size) for unit in sampled), strict=True)
    time_ns, value, sigma, captures = (column_medians(np.stack(rows)) for rows in columns)
    shares = time_ns / max(np.nansum(time_ns[catalog.primary()]), 1)
    signatures = np.bincount(series_of, minlength=size)
    rows = zip(
        shares.tolist(), np.exp(value).tolist(), sigma.tolist(), captures.tolist(), strict=True
    )
    states = [
        SeriesState(
            catalog.series[number], share, ratio, noise, int(count), int(signatures[number])
        )
        for number, (share, ratio, noise, count) in enumerate(rows)
        if share > 0
    ]
    return sorted(states, key=lambda state: -state.share)


def _columns(unit: Unit, series_of: Array, size: int) -> list[Array]:
    """By series: time per window, deviation, noise and captures; NaN where the GPU lacks it."""
    count = widened(unit.baseline.count, len(series_of))
    weight_ns = widened(unit.baseline.weight_ns, len(series_of)) * (count > 0)
    time_ns = np.bincount(series_of, weight_ns * count, size)
    captures = np.zeros(size)
    np.maximum.at(captures, series_of, count)
    value, sigma = np.full((2, size), np.nan)
    held = unit.track.values.shape[1]
    value[:held], sigma[:held] = unit.track.latest(), unit.track.sigmas()
    if held and not math.isnan(value[WHOLE]):
        value += value[WHOLE]
    columns = (time_ns / np.maximum(captures, 1), value, sigma, captures)
    return [np.where(captures > 0, column, np.nan) for column in columns]
