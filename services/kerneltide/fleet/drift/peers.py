"""Compares GPUs of one model with each other, which needs no baseline.

Assumptions: most GPUs of a workload are healthy, and equal signatures are equal work.

Method: a GPU's score is how far its median kernel is from the peers' median for the same
signatures. Its latest scores are tested for a shift, as a kernel's deviations are. The noise is
how much scores change between captures, and how much they differ between GPUs.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.context import Context
from kerneltide.fleet.drift.alarms import Alarms, Slowdown
from kerneltide.fleet.drift.baseline import widened
from kerneltide.fleet.drift.gpus import PEER, Gpu, PeerGroup
from kerneltide.fleet.drift.shifts import LONG_RUN, MIN_RUN, Noise, Run, Test
from kerneltide.fleet.drift.statistics import (
    MAD_TO_SIGMA,
    MIN_SIGMA,
    QUANTUM,
    column_medians,
    median,
)

#: Healthy GPUs are taken to differ by at least this much, however alike they have been.
_MIN_SPREAD = 0.0075


def is_due(group: PeerGroup) -> bool:
    """Comparing costs time for every GPU, so it waits until an eighth of them have news."""
    return len(group.unscored) >= max(1, group.live // 8)


def compare(
    context: Context, group: PeerGroup, report: Callable[[Slowdown], None], final: bool = False
) -> None:
    """With `final`, nothing more will come, so a first capture is tested if it is all there is."""
    gpus = [gpu for gpu in group.gpus.values() if gpu.live]
    if len(gpus) < 2 or group.signatures.on_host:
        return
    scored = _score(group, gpus)
    gpus = [gpu for gpu in gpus if gpu.peer_scores]
    if len(gpus) < 2:
        return
    brief = final and all(gpu.windows < MIN_RUN and not gpu.inherited for gpu in gpus)
    centre, noise = _norm(gpus, group.spike_rate)
    floor = math.log(context.config.peer_ratio)
    for gpu in gpus if brief else scored:
        values = [score - centre - gpu.peer_offset for score in gpu.peer_scores]
        if not gpu.history.start_ns or (PEER not in gpu.alarms and values[0] < floor / 3):
            continue
        test = Test(PEER, Run(values, [1.0] * len(values)), gpu.history.start_ns, noise, floor, 1.0)
        alarms = Alarms(context, group, gpu)
        if PEER in gpu.alarms:
            if not alarms.update(test):
                del gpu.peer_scores[MIN_RUN:]
        elif shift := alarms.find_shift(test, 1 if brief else MIN_RUN):
            report(Slowdown(context, group, gpu, test, shift))


def _score(group: PeerGroup, gpus: list[Gpu]) -> list[Gpu]:
    """Add a score to each GPU that has reported since the last time, and return those GPUs."""
    series_of = np.array(group.signatures.series_of)
    latest = np.stack([widened(gpu.latest, len(series_of)) for gpu in gpus])
    scores = peer_scores(latest, series_of, group.signatures.primary[series_of])
    scored = []
    for gpu, score in zip(gpus, scores.tolist(), strict=True):
        if gpu.place in group.unscored and not math.isnan(score):
            gpu.peer_scores = [score, *gpu.peer_scores[: LONG_RUN - 1]]
            group.count_spike(gpu.peer_scores)
            scored.append(gpu)
    group.unscored, group.compared = {}, len(gpus)
    return scored


def peer_scores(latest: Array, series_of: Array, usable: Array) -> Array:
    """Score each row, on the signatures that it shares. Unequal work is therefore not slow."""
    shared = np.flatnonzero(usable & (np.count_nonzero(latest, axis=0) >= 2))
    if not len(shared):
        return np.full(len(latest), np.nan)
    shared = shared[np.argsort(series_of[shared], kind="stable")]
    present = latest[:, shared] != 0
    times = np.where(present, latest[:, shared] * np.float32(QUANTUM), np.float32("nan"))
    gaps = np.where(present, times - column_medians(times), 0)
    starts = np.flatnonzero(np.diff(series_of[shared], prepend=-1))
    counts = np.add.reduceat(present, starts, axis=1, dtype=np.int32)
    by_kernel = np.add.reduceat(gaps, starts, axis=1) / np.where(counts, counts, np.nan)
    # The median of fewer than three kernels would follow a single slow one.
    return np.where(np.count_nonzero(counts, axis=1) >= 3, column_medians(by_kernel.T), np.nan)


def _norm(gpus: list[Gpu], spike_rate: float) -> tuple[float, Noise]:
    """Return the median GPU's score, and the noise around it."""
    levels = np.array([sorted(gpu.peer_scores)[len(gpu.peer_scores) // 2] for gpu in gpus])
    centre = float(np.sort(levels)[(len(levels) - 1) // 2])
    changes = np.array([abs(a - b) for gpu in gpus for a, b in pairwise(gpu.peer_scores)])
    sigma, spread = MIN_SIGMA, _MIN_SPREAD
    if len(changes):
        sigma = max(MAD_TO_SIGMA * median(changes) / math.sqrt(2), MIN_SIGMA)
    # Among fewer than five GPUs, the slow one would set the spread itself.
    if len(levels) >= 5:
        between = (MAD_TO_SIGMA * median(np.abs(levels - centre))) ** 2
        # Some of that is only the noise of the few captures behind each level.
        between -= sigma**2 / (1 + len(changes) / len(gpus))
        spread = math.sqrt(max(between, _MIN_SPREAD**2))
    # The minimums under both estimates make them safer, which counts as 30 degrees of freedom.
    return centre, Noise(sigma, 30 + len(changes) / 2, spread**2, spike_rate)
