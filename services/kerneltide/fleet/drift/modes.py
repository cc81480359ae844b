"""Guards against kernels that have two speeds, as real ones do from one step to the next.

Assumption: their noise is far from normal. Three slow captures in a row are no surprise from a
kernel that is slow in one capture out of five.

Method: count the kernel's earlier visits to the level in question. The present run must be longer
than so many visits make likely, by Laplace's rule of succession.
"""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.drift.statistics import OUTLIER_SIGMAS

#: Captures that leave the history are counted in these bands of deviation, by lower edge.
BANDS = 0.02 * 1.4 ** np.arange(12)
#: A run of this many captures is believed, whatever came before.
_LONGEST_RUN = 20
#: What happens in this share of captures is common, and no outlier.
_OFTEN = 0.12


class Past(NamedTuple):
    """One series: its latest captures, the newest first, and counts of older ones by band."""

    values: Array
    #: Captures in which most kernels were far off.
    outliers: Array
    older: Array
    captures: int
    #: The noise apart from any second speed.
    core_sigma: float


def outlasts_chance(past: Past, effect: float) -> bool:
    low = min(effect / 3, effect - 3 * past.core_sigma)
    # An outlier capture does not break a run, unless they are common.
    rare = np.count_nonzero(past.outliers) <= max(2, _OFTEN * len(past.outliers))
    breaks = np.flatnonzero((past.values < low) & ~(past.outliers & rare))
    run = int(breaks[0]) if len(breaks) else len(past.values)
    return run >= run_needed(_visits(past, run, effect), past.captures - run)


def _visits(past: Past, run: int, effect: float) -> int:
    """Count the captures near this level before the run; or around it, if those are common."""
    values, middles = past.values[run:], BANDS * 1.4**0.5

    def between(low: float, high: float) -> tuple[Array, int]:
        bands = (min(low, BANDS[-1]) <= middles) & (high >= middles)
        lately = (values >= low) & (values <= high)
        return lately, int(lately.sum() + past.older[bands].sum())

    _, around = between(max(0.4 * effect, 3 * past.core_sigma), 3 * effect)
    if around >= max(3, _OFTEN * (past.captures - run)):
        return around
    lately, near = between(max(0.7 * effect, OUTLIER_SIGMAS * past.core_sigma), 1.5 * effect)
    # Outlier captures put some kernel at every level, so one such visit means nothing.
    return near - (int((lately & past.outliers[run:]).sum()) == 1)


def run_needed(visits: int, captures: int) -> int:
    """The shortest run that is unlikely. A level that was visited before needs more evidence."""
    chance, allowed = 1.0, 3e-5 if visits else 1e-3
    for run in range(1, _LONGEST_RUN):
        chance *= (visits + run) / (max(captures, visits) + 1 + run)
        if chance <= allowed:
            return run
    return _LONGEST_RUN
