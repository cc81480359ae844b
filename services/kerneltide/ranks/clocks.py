"""Relates the ranks' clocks by the ends of the collectives that they share."""

from collections.abc import Iterable

import numpy as np

from kerneltide.columns.table import Array


def clock_offsets_ns(groups: Iterable[tuple[tuple[int, ...], Array]]) -> dict[int, int]:
    """What to add to a rank's times to get those of the lowest rank that it is connected to.

    A group is its ranks and their end times, with a row for each collective and -1 for none.
    Where several groups connect two ranks, the earlier one decides.
    """
    left = list(groups)
    offsets_ns: dict[int, int] = {}
    while left:
        reached = (i for i, (ranks, _) in enumerate(left) if offsets_ns.keys() & ranks)
        if (index := next(reached, None)) is None:
            offsets_ns[min(min(ranks) for ranks, _ in left)] = 0
            continue
        ranks, end_ns = left.pop(index)
        known = next(rank for rank in ranks if rank in offsets_ns)
        ours_ns = end_ns[:, ranks.index(known)]
        for rank, theirs_ns in zip(ranks, end_ns.T, strict=True):
            if rank not in offsets_ns and (both := (ours_ns >= 0) & (theirs_ns >= 0)).any():
                apart_ns = np.sort((ours_ns - theirs_ns)[both])
                offsets_ns[rank] = offsets_ns[known] + int(apart_ns[len(apart_ns) // 2])
    return offsets_ns
