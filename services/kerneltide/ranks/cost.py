"""Works out how much step time a job loses to some of its ranks.

The job is simulated from its collectives alone. Each rank does its own work (`measure.stalls`),
issues each collective when that is ready, and stops where it needs the result. A transfer begins
when the last rank has arrived. The cost of a rank is how much sooner the others get through their
steps if they never wait for it. So a wait costs nothing if computation hides it, or if another
rank would have kept them as long.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import run_ends, run_starts, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.summary import Collectives
from kerneltide.ranks.matching import Matched, RankCollectives, offsets_ns

#: Collectives are simulated one after another, so this bounds the time for a round. The cost is
#: then that of the round's first part.
MAX_SIMULATED = 20_000
#: The ranks of a group lose about the same, so the median of a few stands for all.
_PEERS_ASKED = 7
#: Own times closer than this are one moment: a stream takes some microseconds to move on.
_SAME_MOMENT_NS = 20_000


class Cost(NamedTuple):
    """The time lost in a stretch of the capture: the whole steps after the first.

    Without two numbered steps, `steps` is 0 and the stretch runs from the first collective to the
    last. Either way it leaves out the wait for a profiler that started late.
    """

    lost_ns: int = 0
    stretch_ns: int = 0
    steps: int = 0

    @property
    def share(self) -> float:
        return self.lost_ns / max(self.stretch_ns, 1)


class _Members(NamedTuple):
    """One entry for each rank in each collective. Times count from the rank's first start."""

    #: Equal for the members of one collective, and rising with time.
    turn: Array
    rank: Array
    step: Array
    is_first: Array
    end_ns: Array
    transfer_ns: Array
    #: In the rank's own time.
    ready_ns: Array
    needed_ns: Array
    early_slack_ns: Array
    slack_ns: Array
    synced: Array
    #: Other entries of the same rank, or -1: the one before; the one before on the same stream;
    #: the last one whose result the rank needed before it issued this one.
    previous: Array
    ahead: Array
    awaited: Array


def costs_of(
    suspects: Sequence[Sequence[int]],
    ranks: Sequence[RankCollectives],
    matches: Sequence[Matched],
    firsts: Sequence[Array],
) -> list[Cost]:
    """The cost of each set of ranks. `firsts` marks the collectives in which ranks first meet."""
    members = _members(ranks, matches, firsts)
    # By rank and case. In case 0, nobody is left out.
    absent = np.zeros((len(ranks), len(suspects) + 1), np.bool_)
    for case, each in enumerate(suspects, 1):
        absent[list(each), case] = True
    end_ns, behind_ns = _simulate(members, absent[members.rank])
    by_rank = Groups(members.rank)
    stretches = {}
    for own in np.split(by_rank.order, by_rank.starts[1:]):
        stretches[int(members.rank[own[0]])] = _stretch(members, own)
        # A step is over when all its collectives are, and the last to begin may be the first done.
        end_ns[own] = np.maximum.accumulate(end_ns[own])

    def cost_to(rank: int, case: int) -> Cost:
        marks, steps = stretches[rank]
        sooner_ns, freed_ns = (np.diff(t[marks, 0] - t[marks, case]) for t in (end_ns, behind_ns))
        # A collective that ends sooner is no gain unless the rank also stands still for less.
        # But a lag that grows in every step will outgrow whatever hides it now.
        grows = len(sooner_ns) > 1 and sooner_ns.min() > sooner_ns.mean() / 2
        lost_ns = int(sooner_ns.sum() if grows else min(sooner_ns.sum(), freed_ns.sum()))
        stretch_ns = int(members.end_ns[marks[-1]] - members.end_ns[marks[0]])
        return Cost(min(max(lost_ns, 0), stretch_ns), stretch_ns, steps)

    costs = []
    for case in range(1, len(suspects) + 1):
        by_group = []
        for peers in _peers(absent[:, case], matches):
            found = (cost_to(rank, case) for rank in peers[:_PEERS_ASKED] if rank in stretches)
            if measured := sorted((c for c in found if c.stretch_ns > 0), key=_share):
                by_group.append(measured[len(measured) // 2])
        # The job gains no more than the group that gains least.
        costs.append(min(by_group, key=_share, default=Cost()))
    return costs


def _share(cost: Cost) -> float:
    return cost.share


def _peers(is_suspect: Array, matches: Sequence[Matched]) -> Iterator[list[int]]:
    """For each group of the suspects, the other ranks that met them there more than once."""
    for matched in matches:
        if (theirs := is_suspect[list(matched.ranks)]).any():
            meetings = matched.met[matched.met[:, theirs].any(1)].sum(0)
            yield np.array(matched.ranks)[(meetings > 1) & ~theirs].tolist()


def _simulate(members: _Members, absent: Array) -> tuple[Array, Array]:
    """Return when each member ends, and how far its rank is then behind its own time.

    There is a column for each case, in which nobody waits for the members that are `absent`. The
    members of a collective move by the same time, so that their clocks need not agree.
    """
    # The extra row is what an index of -1 reads.
    end_ns = np.full((len(absent) + 1, absent.shape[1]), -np.inf)
    # A GPU can make up for a stall, but never get ahead of its host.
    behind_ns, host_behind_ns = np.zeros_like(end_ns), np.zeros_like(end_ns)
    m = _Members(*(column[:, None] for column in members))
    began_ns = np.where(absent, np.inf, m.end_ns - m.transfer_ns)
    for first, stop in pairwise([*where(run_starts(members.turn)).tolist(), len(absent)]):
        own = slice(first, stop)
        awaited, previous = members.awaited[own], members.previous[own]
        late_ns = np.maximum(behind_ns[awaited] - m.early_slack_ns[own], host_behind_ns[awaited])
        arrival_ns = np.maximum(m.ready_ns[own] + late_ns, end_ns[members.ahead[own]])
        end_ns[own] = m.end_ns[own] + (arrival_ns - began_ns[own]).max(0)
        host_ns = host_behind_ns[previous]
        late_ns = np.maximum(behind_ns[previous] - m.slack_ns[own], host_ns)
        host_behind_ns[own] = np.where(m.synced[own], late_ns, host_ns)
        behind_ns[own] = np.maximum(late_ns, end_ns[own] - m.needed_ns[own])
    return end_ns, behind_ns


def _stretch(members: _Members, own: Array) -> tuple[Array, int]:
    """Of one rank's entries: those between which the cost is measured, and the steps between."""
    met = int(where(members.is_first[own]).max(initial=0))
    step = np.maximum.accumulate(members.step[own])
    ends = where(run_ends(step) & (step >= 0))
    ends = ends[ends >= met]
    if len(ends) > 2 and ends[-1] - ends[-2] < ends[-2] - ends[-3]:
        ends = ends[:-1]  # The capture's end cut the last step short.
    if len(ends) < 2:
        return own[[met, -1]], 0
    return own[ends], int(step[ends[-1]] - step[ends[0]])


def _members(
    ranks: Sequence[RankCollectives], matches: Sequence[Matched], firsts: Sequence[Array]
) -> _Members:
    """A collective without a counterpart is taken as one that a rank does alone."""
    tables = [table for _, table in ranks]
    at = np.cumsum([0, *map(len, tables)])
    rank = np.arange(len(tables)).repeat(np.diff(at))
    offset_ns = offsets_ns(matches)
    time_ns = np.concatenate(
        [t.start_ns + t.dur_ns + offset_ns.get(index, 0) for index, t in enumerate(tables)]
    )
    transfer_ns = np.concatenate([table.dur_ns for table in tables])
    # A collective goes by the place of one of its members, and takes its time from that one.
    leader, is_first = np.arange(at[-1]), np.zeros(at[-1], np.bool_)
    for matched, first in zip(matches, firsts, strict=True):
        places = np.where(matched.met, matched.rows + at[list(matched.ranks)], -1)
        row, own = matched.met.nonzero()[0], places[matched.met]
        leader[own], transfer_ns[own] = places.max(1)[row], matched.transfer_ns[row]
        is_first[own] = first[row]
    order = np.lexsort((leader, time_ns[leader]))
    turn = run_starts(leader[order]).cumsum()
    entry = order.argsort()
    own_columns = [_of_rank(t, entry[a:b]) for t, (a, b) in zip(tables, pairwise(at), strict=True)]
    step, end_ns, *others = map(np.concatenate, zip(*own_columns, strict=True))
    kept = order[turn <= MAX_SIMULATED]
    columns = (rank, step, is_first, end_ns, transfer_ns, *others)
    return _Members(turn[: len(kept)], *(column[kept] for column in columns))


def _of_rank(table: Collectives, entry: Array) -> tuple[Array, ...]:
    """The columns of `_Members` that one rank's rows decide, given each row's entry."""
    start_ns = table.start_ns - table.start_ns[:1]
    end_ns = start_ns + table.dur_ns
    needed_ns = end_ns - (table.dur_ns - table.hidden_ns).cumsum()
    ready_ns = needed_ns - table.overlap_ns
    order = entry.argsort()
    previous, ahead = np.empty_like(entry), np.empty_like(entry)
    previous[order] = shifted(entry[order], -1)
    queue = np.lexsort((entry, table.stream, table.device))
    is_head = run_starts(table.device[queue], table.stream[queue]) | (table.device[queue] < 0)
    ahead[queue] = np.where(is_head, -1, shifted(entry[queue], -1))
    count = np.maximum.accumulate(needed_ns[order]).searchsorted(ready_ns + _SAME_MOMENT_NS)
    count = np.minimum(count, order.argsort())
    # It cannot have waited for one that ended after it began.
    ended = np.maximum.accumulate(end_ns[order]).searchsorted(start_ns, "right")
    awaited = np.append(-1, entry[order])[np.minimum(count, ended)]
    early_slack_ns = np.where(awaited == previous, table.early_slack_ns, 0)
    slack = (early_slack_ns, table.slack_ns, table.synced)
    return table.step, end_ns, ready_ns, needed_ns, *slack, previous, ahead, awaited
