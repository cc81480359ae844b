"""Reads the present ratios of a workload, for metrics, pages and `baseline show`."""

import math
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.drift.baseline import widened
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.drift.shifts import MIN_RUN
from kerneltide.fleet.drift.signatures import WHOLE, Series
from kerneltide.fleet.drift.statistics import QUANTUM, column_medians
from kerneltide.fleet.state import Detection

#: A workload's ratios are the median over this many of its GPUs, evenly spread, to keep
#: a scrape quick.
_SAMPLED_GPUS = 8
#: By host, rank and device: a GPU's time over its own baseline, and over that of its peers.
GpuRatios = dict[tuple[str, int, int], tuple[float | None, float | None]]


class SeriesState(NamedTuple):
    """A kernel or operator on the typical GPU. Values that are not known yet are NaN."""

    series: Series
    share: float
    ratio: float
    noise: float
    captures: int
    signatures: int


class Drift(NamedTuple):
    kernels: dict[str, float]
    operators: dict[str, float]
    watched: float | None


def gpu_ratios(state: Detection) -> GpuRatios:
    ratios = {}
    for _, gpu in state.gpus():
        if gpu.live and gpu.history.values.shape[1]:
            values = gpu.history.values[:MIN_RUN, WHOLE].tolist()
            weights = gpu.history.weights[:MIN_RUN, WHOLE].tolist()
            own = [v * QUANTUM for v, w in zip(values, weights, strict=True) if w]
            key = (gpu.place.host, gpu.place.rank, gpu.place.device)
            ratios[key] = (_ratio(own), _ratio(gpu.peer_scores[:MIN_RUN]))
    return ratios


def _ratio(logs: list[float]) -> float | None:
    return round(math.exp(median(logs)), 4) if logs else None


def drift(detection: Detection, now_ms: int, kernels: int, operators: int) -> Drift:
    """Give the ratios of the largest kernels and operators, and of any that has a finding."""
    states: list[SeriesState] = []
    watched = []
    for group in detection.groups.values():
        if gpus := [gpu for gpu in group.gpus.values() if gpu.until_ms >= now_ms]:
            states += series_states(group, gpus)
            watched += [gpu.watched for gpu in gpus]
    states.sort(key=lambda state: -state.share)
    ratios: dict[str, dict[str, float]] = {"kernel": {}, "op": {}}
    for kind, limit in (("kernel", kernels), ("op", operators)):
        known = (s for s in states if s.series.kind == kind and not math.isnan(s.ratio))
        for state in islice(known, limit):
            ratios[kind].setdefault(state.series.short_name, round(state.ratio, 4))
    for finding in detection.incidents.firing(now_ms)[: kernels + operators]:
        if finding.kind in ratios:
            ratios[finding.kind][finding.short_name] = round(finding.ratio, 4)
    return Drift(ratios["kernel"], ratios["op"], sum(watched) / len(watched) if watched else None)


def series_states(group: PeerGroup, gpus: list[Gpu]) -> list[SeriesState]:
    """Describe the series that have a baseline on these GPUs, the largest first."""
    signatures = group.signatures
    size, series_of = len(signatures.series), np.array(signatures.series_of)
    sampled = gpus[:: math.ceil(len(gpus) / _SAMPLED_GPUS)]
    columns = zip(*(_columns(gpu, series_of, size) for gpu in sampled), strict=True)
    time_ns, value, sigma, captures = (column_medians(np.stack(rows)) for rows in columns)
    shares = time_ns / max(np.nansum(time_ns[signatures.primary]), 1)
    counts = np.bincount(series_of, minlength=size).tolist()
    rows = np.stack([shares, np.exp(value), sigma, captures], axis=1).tolist()
    states = [
        SeriesState(signatures.series[number], share, ratio, noise, int(learnt), counts[number])
        for number, (share, ratio, noise, learnt) in enumerate(rows)
        if share > 0
    ]
    return sorted(states, key=lambda state: -state.share)


def _columns(gpu: Gpu, series_of: Array, size: int) -> list[Array]:
    """By series: time per window, deviation, noise and captures; NaN where the GPU lacks it."""
    count = widened(gpu.baseline.count, len(series_of))
    weight_ns = widened(gpu.baseline.weight_ns, len(series_of)) * (count > 0)
    time_ns = np.bincount(series_of, weight_ns * count, size)
    captures = np.zeros(size)
    np.maximum.at(captures, series_of, count)
    value, sigma = np.full((2, size), np.nan)
    held = gpu.history.values.shape[1]
    value[:held], sigma[:held] = gpu.history.latest(), gpu.history.sigmas()
    if held and not math.isnan(value[WHOLE]):
        value += value[WHOLE]
    columns = (time_ns / np.maximum(captures, 1), value, sigma, captures)
    return [np.where(captures > 0, column, np.nan) for column in columns]
