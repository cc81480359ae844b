"""Brings the ranks of a job onto one clock, by the ends of the collectives that they share."""

from collections.abc import Sequence

import numpy as np

from kerneltide.ranks.matching import Matched, RankCollectives, match_collectives
from kerneltide.ranks.rounds import group_rounds


def clock_offsets_ns(
    captures: Sequence[RankCollectives], jobs: Sequence[str] = ()
) -> dict[str, int]:
    """By capture id, what to add to a rank's times to get those of its round's lowest rank.

    A capture that shares no collective with another is left out. `stragglers.by_rank` makes
    `captures` of summaries; `jobs` is as for `group_rounds`.
    """
    offsets_ns = {}
    for members in group_rounds([info for info, _ in captures], jobs):
        ranks = [captures[index] for index in members]
        offsets_ns.update({ranks[i][0].id: ns for i, ns in _round_offsets_ns(ranks).items()})
    return offsets_ns


def _round_offsets_ns(ranks: Sequence[RankCollectives]) -> dict[int, int]:
    # A send can end well before its receive, so those serve only where nothing better does.
    groups = sorted(match_collectives(ranks), key=lambda g: (g.point_to_point, -len(g.rows)))
    offsets_ns: dict[int, int] = {}
    while groups:
        reached = (group for group in groups if any(rank in offsets_ns for rank in group.ranks))
        group = next(reached, None)
        if group is None:
            offsets_ns[min(rank for group in groups for rank in group.ranks)] = 0
            continue
        groups = [other for other in groups if other is not group]
        known = next(rank for rank in group.ranks if rank in offsets_ns)
        for rank in group.ranks:
            if (
                rank not in offsets_ns
                and (ahead := _lead_ns(group, ranks, known, rank)) is not None
            ):
                offsets_ns[rank] = offsets_ns[known] + ahead
    return offsets_ns


def _lead_ns(group: Matched, ranks: Sequence[RankCollectives], one: int, other: int) -> int | None:
    """How far `one`'s clock is ahead: a collective ends on all its ranks at about one time."""
    rows = group.rows[:, [group.ranks.index(one), group.ranks.index(other)]]
    rows = rows[(rows >= 0).all(axis=1)]
    if not len(rows):
        return None
    ours, theirs = ranks[one][1].take(rows[:, 0]), ranks[other][1].take(rows[:, 1])
    apart_ns = np.sort(ours.start_ns + ours.dur_ns - theirs.start_ns - theirs.dur_ns)
    return int(apart_ns[len(apart_ns) // 2])
