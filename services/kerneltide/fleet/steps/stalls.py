"""Finds long steps that come more often than they used to.

Assumptions: a job has long steps of its own, for checkpoints and evaluations, and some come too
seldom for a short baseline to have seen them. What tells a new stall from those is the quiet
before the first. A checkpoint every 30 minutes follows 30 quiet minutes, as each later one does.
A pause every 6 s that follows 4 quiet minutes is new.

Method: at each stall, take those that are about as costly or more. Find the one since which their
rate is most surely higher than it was before. Time is that of ordinary steps, so a long
evaluation, a hang or a restart is not quiet time.
"""

import math
from statistics import median
from typing import NamedTuple

from kerneltide.fleet.stored_steps import Stall, Stalls
from kerneltide.slowdown.sampled import Sampled

_MAX_RECENT = 128
#: Stalls are alike from this share of the latest one's cost.
_ALIKE_SHARE = 0.6
#: New stalls come at least this many times as often as before, and after this much ordinary time.
_RATE_RATIO, _MIN_QUIET_NS = 3, 60 * 10**9
#: Minus the logarithm of the chance of such a run: to gather stacks, to report it, and to be sure.
_SUSPECT, _REPORT, _SURE = 3, 7, 9
#: The stalls after the first, and the time since it, that a notice needs and a critical alert.
_REPORT_RUN, _SURE_RUN = (4, 40 * 10**9), (6, 90 * 10**9)


class Run(NamedTuple):
    """New stalls, after their first."""

    surprise: float
    stalls: int
    #: Ordinary time since the first, and what they have cost beyond the usual.
    clock_ns: int
    lost_ns: float
    #: How much longer than others each long step is, and their number.
    each_ns: float
    steps: int

    @property
    def share(self) -> float:
        return self.lost_ns / (self.clock_ns + self.lost_ns)

    def lasts(self, sure: bool) -> bool:
        count, time_ns = _SURE_RUN if sure else _REPORT_RUN
        is_long = self.stalls >= count and self.clock_ns + self.lost_ns >= time_ns
        return is_long and self.surprise >= (_SURE if sure else _REPORT)


def _size_class(lost_ns: float) -> int:
    return round(4 * math.log2(max(lost_ns, 1)))


def add(stalls: Stalls, stall: Stall) -> Run | None:
    """Add a stall, and return the run of new ones that it belongs to, if any."""
    stalls.recent.append(stall)
    if len(stalls.recent) > _MAX_RECENT:
        oldest = stalls.recent.pop(0)
        if not stalls.onset or oldest.clock_ns < stalls.onset.clock_ns:
            size = _size_class(oldest.lost_ns)
            stalls.older[size] = stalls.older.get(size, 0) + 1
    if stalls.onset and stall.lost_ns > 10 * stalls.size_ns:
        # The samples of a long evaluation would outweigh those of the stalls.
        stalls.after = Sampled()
    run = _run(stalls, _ALIKE_SHARE * stall.lost_ns)
    stalls.usual_lost_ns += stall.lost_ns * (stalls.onset is None)
    return run


def _run(stalls: Stalls, least_ns: float) -> Run | None:
    alike = [stall for stall in stalls.recent if stall.lost_ns >= least_ns]
    older = sum(count for size, count in stalls.older.items() if size >= _size_class(least_ns))
    best, best_at, best_ratio = float(_SUSPECT), None, 1.0
    for at, first in enumerate(alike[:-1]):
        # Once the first of a long run is forgotten, the quiet still ends where it began.
        is_cut = stalls.onset and stalls.onset.clock_ns < stalls.recent[0].clock_ns
        quiet_ns = stalls.onset.clock_ns if stalls.onset and is_cut else first.clock_ns
        since_ns, earlier, later = stalls.clock_ns - first.clock_ns, older + at, len(alike) - at - 1
        ratio = later * quiet_ns / max((earlier + 1) * since_ns, 1)
        if quiet_ns >= _MIN_QUIET_NS and ratio >= _RATE_RATIO:
            surprise = _surprise(earlier, later, since_ns / (quiet_ns + since_ns))
            if surprise > best:
                best, best_at, best_ratio = surprise, at, ratio * (earlier + 1) / max(earlier, 1e-9)
        if is_cut:
            break
    if best_at is None:
        return None
    first, *rest = alike[best_at:]
    size_ns, clock_ns = int(median(s.lost_ns for s in rest)), stalls.clock_ns - first.clock_ns
    # One long evaluation among them counts as no more than a few stalls do.
    lost_ns = sum(min(stall.lost_ns, 3 * size_ns) for stall in rest)
    steps = sum(stall.steps for stall in rest)
    run = Run(best, len(rest), clock_ns, lost_ns * (1 - 1 / best_ratio), lost_ns / steps, steps)
    # A run of small stalls must not take the place of a costlier one.
    if not stalls.onset or size_ns >= _ALIKE_SHARE / 2 * stalls.size_ns:
        if not stalls.onset or stalls.onset.clock_ns >= stalls.recent[0].clock_ns:
            stalls.onset = first
        stalls.size_ns, stalls.gap_ns = size_ns, clock_ns // len(rest)
        return run
    return None


def _surprise(earlier: int, later: int, later_share: float) -> float:
    """The log likelihood ratio of two rates against one. Its chance is at most exp(-result)."""
    total = earlier + later
    parts = ((later, later_share), (earlier, 1 - later_share))
    return sum(
        count * math.log(count / (total * max(share, 1e-12))) for count, share in parts if count
    )


def have_stopped(stalls: Stalls) -> bool:
    """Tell whether the suspected stalls now come at under a quarter of their rate."""
    if stalls.onset is None:
        return False
    window_ns = max(5 * stalls.gap_ns, 40 * 10**9)
    since_ns, least_ns = stalls.clock_ns - window_ns, _ALIKE_SHARE * stalls.size_ns / 2
    count = sum(s.clock_ns > since_ns and s.lost_ns >= least_ns for s in stalls.recent)
    return stalls.onset.clock_ns < since_ns and count * stalls.gap_ns <= window_ns / 4


def forget_run(stalls: Stalls, was_reported: bool) -> None:
    """Stalls that were reported stay out of the history, so that they are found if they return."""
    if stalls.onset and was_reported:
        stalls.clock_ns = stalls.onset.clock_ns
        stalls.recent = [stall for stall in stalls.recent if stall.clock_ns < stalls.clock_ns]
    stalls.onset, stalls.after = None, Sampled()
