"""Brings the ranks of a job onto one clock, by the ends of the collectives that they share."""

from collections.abc import Sequence

from kerneltide.ranks.matching import RankCollectives, match_collectives, offsets_ns
from kerneltide.ranks.rounds import group_rounds


def clock_offsets_ns(
    captures: Sequence[RankCollectives], jobs: Sequence[str] = ()
) -> dict[str, int]:
    """By capture id, what to add to a rank's times to get those of its round's lowest rank.

    A capture that shares no collective with another is left out. `stragglers.by_rank` makes
    `captures` of summaries; `jobs` is as for `group_rounds`.
    """
    by_id = {}
    for members in group_rounds([info for info, _ in captures], jobs):
        ranks = [captures[index] for index in members]
        by_id.update({ranks[i][0].id: ns for i, ns in offsets_ns(match_collectives(ranks)).items()})
    return by_id
