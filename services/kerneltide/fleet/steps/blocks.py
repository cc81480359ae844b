"""Cuts the step times of pulses into blocks, leaving out the steps that say nothing of speed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.pulse import RankPulse
from kerneltide.fleet.stored_steps import Block, Lead

#: A block has at least this many steps and this much time. Two pulses usually fill one.
_MIN_STEPS, _MIN_NS = 5, 9 * 10**9
#: A limit on state, which steps under half a millisecond reach.
_MAX_WAITING = 20_000
#: A step is long from this many times its block's median.
LONG_RATIO = 3
#: A run's first steps warm caches up.
_WARM_UP_STEPS, _WARM_UP_NS = 10, 20 * 10**9
#: Steps are left out if the compiler took this share of their time.
_COMPILING_SHARE = 0.05


class Cut(NamedTuple):
    block: Block
    #: Its long steps, and how much longer they took than others.
    long_steps: int
    lost_ns: int


def cut_blocks(lead: Lead, own: RankPulse) -> Iterator[Cut]:
    """Add a pulse of the lead, and yield the blocks that it completes."""
    if not own.step_times or not own.step_times.wall_ns:
        return
    times = own.step_times
    compiled_ns, lead.compile_ns = own.compile_ns - lead.compile_ns, own.compile_ns
    # A capture's export may fall in the step after its last.
    around = (lead.after_profiled, *times.profiled)
    pairs = zip(times.wall_ns, times.profiled, around, strict=False)
    plain_ns = [wall_ns for wall_ns, now, before in pairs if wall_ns > 0 and not (now or before)]
    lead.after_profiled = around[-1]
    if not plain_ns or compiled_ns > _COMPILING_SHARE * sum(times.wall_ns):
        return
    earlier = own.steps - len(times.wall_ns)
    if earlier < _WARM_UP_STEPS or earlier * sorted(plain_ns)[len(plain_ns) // 2] < _WARM_UP_NS:
        return
    lead.waiting_ns += plain_ns
    steps, total_ns = len(lead.waiting_ns), sum(lead.waiting_ns)
    if steps < _MIN_STEPS or (total_ns < _MIN_NS and steps < _MAX_WAITING):
        return
    walls_ns, lead.waiting_ns = np.array(lead.waiting_ns, np.float64), []
    count = min(steps // _MIN_STEPS, int(np.sort(walls_ns)[steps // 2]) * steps // _MIN_NS)
    start_ns = (own.last_step_ns or own.end_ns) - total_ns
    for part_ns in np.array_split(walls_ns, count) if count > 1 else [walls_ns]:
        yield _cut(part_ns, start_ns)
        start_ns += int(part_ns.sum())


def _cut(walls_ns: Array, start_ns: int) -> Cut:
    ordered, steps = np.sort(walls_ns), len(walls_ns)
    limit_ns = LONG_RATIO * float(ordered[steps // 2])
    usual = int(ordered.searchsorted(limit_ns))
    usual_ns, total_ns = float(ordered[:usual].sum()), float(ordered.sum())
    means_ns = usual_ns / usual, (usual_ns + (steps - usual) * limit_ns) / steps, total_ns / steps
    block = Block(start_ns, start_ns + int(total_ns), steps, *means_ns)
    return Cut(block, steps - usual, int(total_ns - steps * means_ns[0]) * (usual < steps))
