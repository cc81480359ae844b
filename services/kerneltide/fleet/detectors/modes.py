"""Guards against kernels that have two speeds, as real ones do from one step to the next.

Their noise is far from normal: three slow captures in a row are no surprise from a kernel that
is slow in one capture out of five. So a level that a kernel has visited before, and come back
from, must be held for longer than such visits last by chance.
"""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array

#: Captures that leave the history are counted in these bands of deviation, by lower edge.
BANDS = 0.02 * 1.4 ** np.arange(12)
_MIDDLES = BANDS * 1.4**0.5
#: The chance of a run that is let through, at a level that is new and at one that is not.
_CHANCE_IF_NEW, _CHANCE_IF_VISITED = 1e-3, 3e-5
_LONGEST_RUN = 20
#: As multiples of the level in question. Visits that are only around it count if common.
_NEAR, _AROUND = (0.7, 1.5), (0.4, 3.0)
_CORE_SIGMAS, _LONE_VISIT_SIGMAS = 3.0, 4.5
_OFTEN = 0.12


class Past(NamedTuple):
    """One series: its latest captures, the newest first, and counts of older ones by band."""

    values: Array
    #: Captures in which most kernels were far off.
    wild: Array
    older: Array
    captures: int
    #: The noise apart from any second speed.
    core_sigma: float


def outlasts_chance(past: Past, effect: float) -> bool:
    low = min(effect / 3, effect - _CORE_SIGMAS * past.core_sigma)
    breaks = np.flatnonzero((past.values < low) & ~_lone(past.wild))
    run = int(breaks[0]) if len(breaks) else len(past.values)
    return run >= _LONGEST_RUN or run >= run_needed(_visits(past, run, effect), past.captures - run)


def _lone(wild: Array) -> Array:
    """A wild capture is passed over, unless they are common."""
    return wild & (np.count_nonzero(wild) <= max(2, _OFTEN * len(wild)))


def _visits(past: Past, run: int, effect: float) -> int:
    values, wild = past.values[run:], past.wild[run:]

    def within(multiples: tuple[float, float], sigmas: float) -> tuple[Array, int]:
        low = max(multiples[0] * effect, sigmas * past.core_sigma)
        high = multiples[1] * effect
        bands = (min(low, BANDS[-1]) <= _MIDDLES) & (high >= _MIDDLES)
        return (values >= low) & (values <= high), int(past.older[bands].sum())

    lately, older = within(_AROUND, _CORE_SIGMAS)
    if (visits := int(lately.sum()) + older) >= max(3, _OFTEN * (past.captures - run)):
        return visits
    # Outlier captures put some kernel at every level, so one such visit means nothing.
    lately, older = within(_NEAR, _LONE_VISIT_SIGMAS)
    in_wild = int((lately & wild).sum())
    return int(lately.sum()) - (in_wild == 1) + older


def run_needed(visits: int, captures: int) -> int:
    """The shortest run that is unlikely after so many visits, by the rule of succession."""
    chance, allowed = 1.0, _CHANCE_IF_VISITED if visits else _CHANCE_IF_NEW
    for run in range(1, _LONGEST_RUN):
        chance *= (visits + run) / (max(captures, visits) + 1 + run)
        if chance <= allowed:
            return run
    return _LONGEST_RUN
