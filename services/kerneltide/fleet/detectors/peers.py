"""Compares GPUs of one model with each other, which needs no baseline."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.detectors import statistics
from kerneltide.fleet.detectors.alarms import Alarms, Test
from kerneltide.fleet.detectors.baseline import widened
from kerneltide.fleet.detectors.evidence import MIN_RUN, Noise, Run
from kerneltide.fleet.detectors.statistics import MAD_TO_SIGMA, MIN_SIGMA, QUANTUM
from kerneltide.fleet.detectors.unit import OWN, PEER, Group, Unit

_DEPTH = 12
_MIN_SHARED_KERNELS = 3
#: Healthy GPUs are taken to differ by at least this much.
_MIN_SPREAD = 0.0075
_MIN_FOR_SPREAD = 5


def is_due(group: Group) -> bool:
    """Comparing costs time for every GPU, so it waits until a fair part of them have news."""
    return len(group.unscored) >= max(1, group.live // 8)


def compare_peers(alarms: Alarms, final: bool = False) -> None:
    """With `final`, nothing more will come, so a first capture is judged if it is all there is."""
    group = alarms.group
    units = [u for u in group.units.values() if u.live]
    if len(units) < 2 or group.catalog.on_host:
        return
    size = len(group.catalog.numbers)
    latest = np.stack([widened(unit.latest, size) for unit in units])
    series_of = np.array(group.catalog.series_of)
    scores = peer_scores(latest, series_of, group.catalog.primary()[series_of])
    scored = []
    for unit, score in zip(units, scores.tolist(), strict=True):
        if unit.place in group.unscored and not math.isnan(score):
            unit.peer_scores = [score, *unit.peer_scores[: _DEPTH - 1]]
            group.count_spike(unit.peer_scores)
            scored.append(unit)
    group.unscored, group.compared = {}, len(units)
    units = [unit for unit in units if unit.peer_scores]
    if len(units) < 2:
        return
    brief = final and all(unit.windows < MIN_RUN and not unit.inherited for unit in units)
    _judge(alarms, units, units if brief else scored, 1 if brief else MIN_RUN)


def peer_scores(latest: Array, series_of: Array, usable: Array) -> Array:
    """For each GPU, how far its typical kernel is from its peers' time for the same signature.

    A signature that no other GPU has says nothing, so unequal work is no slowness.
    """
    shared = np.flatnonzero(usable & (np.count_nonzero(latest, axis=0) >= 2))
    if not len(shared):
        return np.full(len(latest), np.nan)
    shared = shared[np.argsort(series_of[shared], kind="stable")]
    present = latest[:, shared] != 0
    times = np.where(present, latest[:, shared] * np.float32(QUANTUM), np.float32("nan"))
    gaps = np.where(present, times - statistics.column_medians(times), 0)
    starts = np.flatnonzero(np.diff(series_of[shared], prepend=-1))
    counts = np.add.reduceat(present, starts, axis=1, dtype=np.int32)
    by_kernel = np.add.reduceat(gaps, starts, axis=1) / np.where(counts, counts, np.nan)
    enough = np.count_nonzero(counts, axis=1) >= _MIN_SHARED_KERNELS
    return np.where(enough, statistics.column_medians(by_kernel.T), np.nan)


def _judge(alarms: Alarms, units: list[Unit], scored: list[Unit], min_run: int) -> None:
    centre, noise = _norm(units, alarms.group.spike_rate)
    floor = math.log(alarms.moment.config.peer_ratio)
    for unit in scored:
        if not unit.track.start_ns:
            continue
        values = [score - centre - unit.peer_offset for score in unit.peer_scores]
        if PEER not in unit.flags and values[0] < floor / 3:
            continue
        test = Test(PEER, Run(values, [1.0] * len(values)), unit.track.start_ns, noise, floor, 1.0)
        if PEER in unit.flags:
            alarms.update_flag(unit, test)
            if PEER not in unit.flags:
                del unit.peer_scores[MIN_RUN:]
        elif shift := alarms.shift(test, min_run):
            key = unit.flags[OWN].finding if OWN in unit.flags else alarms.gpu_key(unit.place)
            subject = partial(alarms.gpu_subject, key, [unit.place])
            alarms.raise_flag(unit, test, shift, key, subject)


def _norm(units: list[Unit], spike_rate: float) -> tuple[float, Noise]:
    """The typical GPU's score, how much GPUs differ, and how much one GPU's captures do."""
    levels = np.array([sorted(u.peer_scores)[len(u.peer_scores) // 2] for u in units])
    centre = float(np.sort(levels)[(len(levels) - 1) // 2])
    changes = np.array([abs(a - b) for u in units for a, b in pairwise(u.peer_scores)])
    sigma = MIN_SIGMA
    if len(changes):
        sigma = max(MAD_TO_SIGMA * statistics.median(changes) / math.sqrt(2), MIN_SIGMA)
    spread = _MIN_SPREAD
    if len(levels) >= _MIN_FOR_SPREAD:
        between = (MAD_TO_SIGMA * statistics.median(np.abs(levels - centre))) ** 2
        # Some of that is only the noise of the few captures behind each level.
        between -= sigma**2 / (1 + len(changes) / len(units))
        spread = math.sqrt(max(between, _MIN_SPREAD**2))
    # The floors under both estimates make up for some of their doubt.
    return centre, Noise(sigma, 30 + len(changes) / 2, spread**2, spike_rate)
