"""Tells whether two runs that mark no steps hold the same number of iterations.

A loop launches each of its kernels a fixed number of times, so a run with more iterations has
more launches of every kernel, all by one factor.
"""

import numpy as np

from kerneltide.analysis.compare.model import Samples, by_kernel
from kerneltide.analysis.compare.noise import weighted_medians

#: Counts that differ by less are the same. A judgement: it lets a long capture begin and end in
#: the middle of an iteration, and moves a result by a third of a limit of 3% at most.
_TOLERANCE = 0.01
#: The share of GPU time whose launches must all have grown by the factor. More layers in a model
#: also multiply most launches, but not those of its first and last layers or its optimizer's.
_AGREEING_SHARE = 0.99


def length_ratio(baseline: Samples, test: Samples) -> float | None:
    """Return the test's iterations over the baseline's, or None if no one factor fits.

    It is 1 where most of the time is in kernels that were launched equally often, as the other
    launches are then a real change; and where the sides have no counted kernel in common.
    """
    before, after = baseline.by(by_kernel), test.by(by_kernel)
    launches = dict(zip(after.keys, after.events.tolist(), strict=True))
    test_events = np.array([launches.get(key, 0.0) for key in before.keys])
    both = (before.events > 0) & (test_events > 0)
    if not both.any():
        return 1.0
    ratios, time_ms = test_events[both] / before.events[both], before.time_ms.sum(axis=0)[both]
    usual = float(weighted_medians(ratios[None, :], time_ms)[0])
    if abs(usual - 1) <= _TOLERANCE:
        return 1.0
    agreeing = np.abs(ratios / usual - 1) <= _TOLERANCE
    return usual if time_ms[agreeing].sum() >= _AGREEING_SHARE * time_ms.sum() else None
