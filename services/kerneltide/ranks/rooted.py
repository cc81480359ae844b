"""Says which ranks waited for each other in a broadcast, reduce, gather or scatter.

A rank leaves these as soon as its own part is done. So a short kernel belongs either to the rank
that came last, or to one that came early and had nobody to wait for. The last one leaves together
with those that waited, and the early one long before them.
"""

import numpy as np

from kerneltide.columns.table import Array

ROOTED = ("broadcast", "reduce", "gather", "scatter")
#: Two times are the same if they differ by less than this share of the longest wait. A larger
#: share allows for worse clocks, and mistakes more early ranks for late ones.
_SAME_TIME = 0.2


def who_met(present: Array, dur_ns: Array, end_ns: Array, *, guess: bool) -> Array:
    """Mark the ranks that waited and those that they waited for; none where that is unclear.

    The matrices have a row for each collective and a column for each rank. `guess` says that the
    clocks may differ and that no rank is missing. Then, if all but one rank waited, it was for
    that one, unless the clocks show it arriving with the rest.
    """
    longest = np.where(present, dur_ns, -1).argmax(1)[:, None]
    longest_ns = np.take_along_axis(dur_ns, longest, 1)
    wait_ns = longest_ns - np.where(present, dur_ns, longest_ns).min(1, keepdims=True)

    def with_longest(time_ns: Array) -> Array:
        apart_ns = np.abs(time_ns - np.take_along_axis(time_ns, longest, 1))
        same: Array = present & (apart_ns <= _SAME_TIME * wait_ns)
        return same

    short = present & (longest_ns - dur_ns >= (1 - _SAME_TIME) * wait_ns)
    met = with_longest(end_ns)
    if guess:
        alone = (short.sum(1) == 1) & present.all(1)
        met[alone & ~(short & with_longest(end_ns - dur_ns)).any(1)] = True
    met[~(met & short).any(1)] = False
    return met
