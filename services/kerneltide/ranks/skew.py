"""Measures the waiting that comes from the ranks' profilers starting at different times.

The rank whose profiler starts first waits for the others in its first collective. That time is in
the trace, but the job does not lose it in any other step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.summary import Collectives
from kerneltide.ranks.matching import POINT_TO_POINT, Matched, RankCollectives

#: Without other ranks, a first collective must take this many times as long as any later one of
#: its kind. A lower factor would take more of the ordinary variation for skew.
_ALONE_FACTOR = 3


class Skew(NamedTuple):
    """What one rank waited in its first collectives, beyond its longest later wait."""

    waited_ns: int = 0
    #: The part of that for which it stood still.
    exposed_ns: int = 0


def skews_of(
    ranks: Sequence[RankCollectives], matches: Sequence[Matched], firsts: Sequence[Array]
) -> dict[str, Skew]:
    """By the id of each capture with a match. `firsts` marks where ranks first meet."""
    later_ns = np.zeros(len(ranks), np.int64)
    for matched, first in zip(matches, firsts, strict=True):
        np.maximum.at(later_ns, list(matched.ranks), matched.wait_ns[~first].max(0, initial=0))
    skews = {ranks[index][0].id: Skew() for matched in matches for index in matched.ranks}
    for matched, first in zip(matches, firsts, strict=True):
        extra_ns = matched.wait_ns[first] - later_ns[list(matched.ranks)]
        for which, column in np.argwhere(extra_ns > 0).tolist():
            info, table = ranks[matched.ranks[column]]
            row = matched.rows[where(first)[which], column]
            more = _skew(table, row, int(extra_ns[which, column]))
            waited_ns, exposed_ns = skews[info.id]
            skews[info.id] = Skew(waited_ns + more.waited_ns, exposed_ns + more.exposed_ns)
    return skews


def skew_alone(table: Collectives) -> Skew:
    """The same for a capture whose peers are not at hand, judged by its later collectives."""
    if not len(table) or table.strings[table.name[0]] in POINT_TO_POINT:
        return Skew()
    keys = (table.name, table.group, table.size_bytes)
    later_ns = table.dur_ns[np.logical_and.reduce([key == key[0] for key in keys])][1:]
    # Where sizes are unknown, a few later ones may just be smaller.
    enough = 1 if table.size_bytes[0] else 8
    if len(later_ns) < enough or table.dur_ns[0] < _ALONE_FACTOR * later_ns.max():
        return Skew()
    return _skew(table, 0, int(table.dur_ns[0] - later_ns.max()))


def _skew(table: Collectives, row: int, waited_ns: int) -> Skew:
    stalled_ns = int(table.dur_ns[row] - table.hidden_ns[row])
    return Skew(waited_ns, min(waited_ns, max(stalled_ns, 0)))
