"""Chooses the ranks of a large job that a round captures.

Ranks take turns in *blocks* of neighbours, so that a node, or a group whose ranks wait for each
other, is captured whole. Rank 0 is in every round: a slower kernel shows there as soon as ever.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

#: A job of up to this many ranks is always captured whole.
SMALL_JOB = 32
#: A node's ranks, and the largest group that is kept whole, which is a rack of linked GPUs.
_NODE, _LARGEST_BLOCK = 8, 72
#: The rank of a request for a sample, as in `events.control`, and how many ranks answer it.
SAMPLE, SAMPLE_RANKS = -2, 128


class Turn(NamedTuple):
    """One round's blocks: `length` of them from `first`, wrapping around."""

    first: int
    length: int
    block: int
    #: About how long it takes for all blocks to have had their turn.
    cycle_ms: int

    def includes(self, rank: int, world_size: int, followed: Iterable[int] = ()) -> bool:
        """The blocks of `followed` ranks are captured out of turn."""
        own = rank // self.block
        is_due = (own - self.first) % math.ceil(world_size / self.block) < self.length
        return rank == 0 or is_due or any(other // self.block == own for other in followed)


def block_size(groups: Iterable[Iterable[int]], world_size: int) -> int:
    """The least multiple of the largest group of neighbours that holds a node's worth of ranks."""
    members = (sorted(ranks) for ranks in groups)
    sizes = [len(m) for m in members if m and m[-1] - m[0] + 1 == len(m) < world_size]
    largest = max((size for size in sizes if size <= _LARGEST_BLOCK), default=1)
    return largest * math.ceil(_NODE / largest)


def next_turn(
    last: Turn | None, world_size: int, block: int, gap_s: float, cycle_s: float
) -> Turn | None:
    """None if all ranks must be captured. `gap_s` is the time from one round to the next."""
    rounds, blocks = int(cycle_s // max(gap_s, 1e-3)), math.ceil(world_size / block)
    if world_size <= SMALL_JOB or rounds < 2 or blocks < 2:
        return None
    first = (last.first + last.length) * last.block // block % blocks if last else 0
    # The blocks are divided evenly among the rounds of a cycle.
    end = (math.ceil(first * rounds / blocks) + 1) * blocks // rounds
    return Turn(first, max(end - first, 1), block, math.ceil(min(blocks, rounds) * gap_s * 1000))
