"""Lines up two ranks' lists of collectives where the traces have no sequence numbers."""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array

_MAX_SHIFT = 512
# A collective ends on all ranks at once, so under the right shift the ranks' end times differ
# by one constant, their clocks' offset. A shift wins if it is this much steadier than the next.
_STEADIER = 3
_FEWEST_FOR_TIMING = 3
# Clocks cannot tell apart unsteadiness below this.
_CLOCK_NOISE_NS = 1_000


class Series(NamedTuple):
    """One rank's collectives of one group, in order."""

    #: Equal for collectives of the same kind and size.
    kind: Array
    #: The number of the step that launched each, or -1.
    step: Array
    end_ns: Array


def find_shift(ours: Series, theirs: Series) -> int | None:
    """Return the shift at which `theirs[i]` is `ours[i + shift]`, or None if that is unclear."""
    least = (min(len(ours.kind), len(theirs.kind)) + 1) // 2
    possible = range(
        max(least - len(theirs.kind), -_MAX_SHIFT), min(len(ours.kind) - least, _MAX_SHIFT) + 1
    )
    pairs = {
        shift: _overlap(ours, theirs, shift) for shift in agreeing_shifts(ours, theirs, possible)
    }
    # Ranks may count steps from different starts, so steps only narrow the choice.
    pairs = {s: (a, b) for s, (a, b) in pairs.items() if _same_steps(a, b)} or pairs
    if len(pairs) <= 1:
        return next(iter(pairs), None)
    unsteady_ns = {
        shift: _unsteadiness_ns(a.end_ns - b.end_ns)
        for shift, (a, b) in pairs.items()
        if len(a.kind) >= _FEWEST_FOR_TIMING
    }
    limit_ns = _STEADIER * min(unsteady_ns.values(), default=0)
    plausible = [shift for shift in pairs if unsteady_ns.get(shift, 0) <= limit_ns]
    if len(plausible) == 1:
        return plausible[0]
    return 0 if 0 in plausible and len(ours.kind) == len(theirs.kind) else None


def agreeing_shifts(ours: Series, theirs: Series, shifts: range) -> list[int]:
    """The shifts at which the kinds agree wherever the two overlap."""
    # Memory views compare without a call into NumPy, and stop at the first difference.
    a, b = (series.kind.astype(np.int64).data for series in (ours, theirs))
    return [s for s in shifts if a[max(s, 0) : len(b) + s] == b[max(-s, 0) : len(a) - s]]


def _overlap(ours: Series, theirs: Series, shift: int) -> tuple[Series, Series]:
    first, stop = max(-shift, 0), min(len(theirs.kind), len(ours.kind) - shift)
    return (
        Series(*(column[first + shift : stop + shift] for column in ours)),
        Series(*(column[first:stop] for column in theirs)),
    )


def _same_steps(ours: Series, theirs: Series) -> bool:
    known = (ours.step >= 0) & (theirs.step >= 0)
    return bool(known.any() and (ours.step[known] == theirs.step[known]).all())


def _unsteadiness_ns(offset_ns: Array) -> float:
    middle_ns = np.sort(offset_ns)[len(offset_ns) // 2]
    return max(float(np.abs(offset_ns - middle_ns).mean()), _CLOCK_NOISE_NS)
