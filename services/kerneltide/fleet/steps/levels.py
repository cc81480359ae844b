"""Tells whether a load's steps have become slower than its baseline, and learns that baseline.

Assumptions: step times wander slowly, so a mean over many blocks is hardly more exact than one
block. A slowdown must therefore stand clear of the blocks' own spread, and last. The smaller it
is, the longer it must last. A level is a natural logarithm of a ratio, so 0.1 is about 10% slower.
"""

import math
from statistics import median
from typing import NamedTuple

from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.stored_steps import Block, Load, Wander
from kerneltide.slowdown.explanation import StepProfile

_MAX_RECENT = 48
#: Blocks from which a baseline is used: of pulses (100 s), and of captures.
_MIN_BASELINE = {True: 10, False: 6}
#: A baseline from pulses is fixed after about 20 minutes.
_FULL_BASELINE = 120
#: Shares of the least slowdown: from which a block looks slow, and below which it is over.
_LOOKS_SLOW, _RECOVERED = 0.7, 0.6
#: Slowdowns that end within half an hour are remembered for a week, as how this job wanders.
_MAX_WANDERS, _WANDER_NS, _WANDER_AGE_NS = 16, 1_800 * 10**9, 7 * 86_400 * 10**9
#: After two of them, a slowdown is sure only once it is so many times as large or as long.
_BEYOND_LEVEL, _BEYOND_LENGTH = 1.5, 2


class _Test(NamedTuple):
    """The median of the latest `blocks` must be so many standard deviations and least slowdowns."""

    blocks: int
    deviations: float
    floors: float
    #: Three in four of the blocks must have this share of the median's slowdown.
    agreement: float
    sure: bool


_TESTS = {
    True: (
        _Test(10, 3, 1.5, 0.5, True),
        _Test(16, 2, 1.5, 0.5, True),
        _Test(48, 2.5, 1, 0.7, True),
        _Test(6, 3, 1, 0.5, False),
    ),
    False: (
        _Test(3, 5, 1, 0.85, True),
        _Test(5, 3.5, 1, 0.6, True),
        _Test(12, 2.5, 1, 0.5, True),
        _Test(3, 5, 1, 0.5, False),
    ),
}


class Verdict(NamedTuple):
    level: float
    #: Enough to wake someone.
    sure: bool


def is_ready(load: Load) -> bool:
    return len(load.baseline) >= _MIN_BASELINE[load.from_pulses]


def is_learning(load: Load, config: DriftConfig) -> bool:
    return len(load.baseline) < (_FULL_BASELINE if load.from_pulses else config.baseline_captures)


def level_of(load: Load, block: Block) -> float:
    """Stalls move only the second ratio. Steps that are nearly long move only the first."""
    return math.log(min(block.usual_ns / load.usual_ns, block.capped_ns / load.capped_ns))


def _latest(load: Load, count: int) -> list[float]:
    return [level_of(load, block) for block in load.recent[-count:]]


def push(load: Load, block: Block, config: DriftConfig) -> None:
    """Add a block: to the slow stretch that is under way, or else to the baseline."""
    load.recent = [*load.recent[1 - _MAX_RECENT :], block]
    load.fresh, load.absent = load.fresh + 1, 0
    floor = math.log(config.step_ratio)
    # One block of pulses may be fast by chance.
    patience = 1 + (load.from_pulses and load.slow > 0)
    if is_ready(load) and (load.onset_ns or max(_latest(load, patience)) >= _LOOKS_SLOW * floor):
        load.slow, load.after_blocks = load.slow + 1, load.after_blocks + 1
        if load.slow == 1 or _has_moved(load, floor):
            load.after, load.after_blocks = StepProfile(), 1
            load.after_ns = block.end_ns if load.from_pulses else block.start_ns
        return
    if is_learning(load, config):
        # A slow stretch that ends by itself is part of how this job's steps wander.
        _learn(load, load.recent[-1 - load.slow :])
    if load.slow:
        load.slow, load.after = 0, StepProfile()


def _has_moved(load: Load, floor: float) -> bool:
    """Tell whether what was gathered is of another level than the latest three blocks have."""
    since = _latest(load, load.after_blocks)
    if len(since) < 5:
        return False
    earlier = median(since[:-3])
    return min(abs(level - earlier) for level in since[-3:]) > max(floor / 2, earlier / 3)


def _learn(load: Load, blocks: list[Block]) -> None:
    load.baseline += blocks
    count = len(load.baseline)
    load.usual_ns = median(block.usual_ns for block in load.baseline)
    load.capped_ns = median(block.capped_ns for block in load.baseline)
    sizes = sorted(abs(level_of(load, block)) for block in load.baseline)
    # Two estimates for a normal distribution. The second also sees a long tail.
    spread = max(sizes[count // 2] / 0.674, sizes[(count - 1) * 4 // 5] / 1.282)
    load.noise = spread * (1 + 3 / count)


def judge(load: Load, config: DriftConfig) -> Verdict | None:
    """Return the slowdown, if there is one. After a restart it must show again."""
    floor = math.log(config.step_ratio)
    for test in _TESTS[load.from_pulses] if load.fresh >= 3 or not load.from_pulses else ():
        if load.slow < test.blocks - (test.blocks - 1) // 4 or len(load.recent) < test.blocks:
            continue
        levels = _latest(load, test.blocks)
        level, third = median(levels), test.blocks // 3
        is_clear = level >= max(test.floors * floor, test.deviations * load.noise)
        agrees = sorted(levels)[(test.blocks - 1) // 4] >= test.agreement * level
        # Steps that are getting faster are warming up, or recovering.
        is_lasting = median(levels[-third:]) >= 0.75 * max(median(levels[:third]), level)
        if is_clear and agrees and is_lasting:
            return Verdict(level, test.sure and not _is_wander(load, level))
    return None


def _is_wander(load: Load, level: float) -> bool:
    now_ns = load.recent[-1].end_ns
    earlier = [each for each in load.wanders if each.end_ns > now_ns - _WANDER_AGE_NS]
    return (
        len(earlier) >= 2
        and not load.changed
        and level < _BEYOND_LEVEL * max(each.level for each in earlier)
        and now_ns - load.onset_ns < _BEYOND_LENGTH * max(each.length_ns for each in earlier)
    )


def note_recovery(load: Load) -> None:
    end_ns = load.recent[-1].end_ns
    if not load.changed and (length_ns := end_ns - load.onset_ns) <= _WANDER_NS:
        load.wanders = [*load.wanders[1 - _MAX_WANDERS :], Wander(load.peak, length_ns, end_ns)]
    forget_slowdown(load)


def note_onset(load: Load, level: float) -> None:
    """Go back to the first block of the slow stretch that has half of its level."""
    levels, first = _latest(load, load.slow), None
    for at in reversed(range(len(levels))):
        if levels[at] >= level / 2:
            first = at
        elif first is not None and first - at > load.from_pulses:
            break
    load.onset_ns = load.recent[(first or 0) - len(levels)].start_ns


def has_recovered(load: Load, config: DriftConfig) -> bool:
    least = max(math.log(config.step_ratio), 2 * load.noise)
    levels = sorted(_latest(load, 5 if load.from_pulses else 3))
    return levels[-1 - load.from_pulses] < _RECOVERED * least


def forget_slowdown(load: Load) -> None:
    load.slow, load.onset_ns, load.changed, load.after = 0, 0, "", StepProfile()
    load.peak = 0.0


def relearn(load: Load) -> None:
    forget_slowdown(load)
    load.baseline, load.recent, load.usual_ns = [], [], 0.0
    load.before, load.before_rounds = StepProfile(), 0


def present_ns(load: Load) -> float:
    """The time of a slow step, from the blocks whose stacks and captures have been gathered."""
    return median(block.usual_ns for block in load.recent[-min(load.after_blocks, 16) :])
