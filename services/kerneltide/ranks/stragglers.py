"""Says which rank of a job the others waited for in their collectives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_

import msgspec
import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array
from kerneltide.events.summary import Collectives, Summary
from kerneltide.events.words import marked
from kerneltide.ranks.cost import Cost, costs_of
from kerneltide.ranks.matching import (
    POINT_TO_POINT,
    Matched,
    RankCollectives,
    match_collectives,
)
from kerneltide.ranks.skew import Skew, skews_of
from kerneltide.ranks.transfers import Transfer, transfers_of

#: A rank is named when it costs the job this share of its time more than the next rank does,
STRAGGLER_SHARE = 0.02
#: ... and this many times as much.
STRAGGLER_LEAD = 2
#: A cost below this is taken for none: the jitter between equal ranks comes to about as much.
_FELT_SHARE = 0.005
#: Healthy jobs have an earlier and a later half too, so a set of ranks must be this much later.
TOGETHER_SHARE = 0.1
#: The cost is simulated for this many ranks, those that were waited for longest. A rank that only
#: passes a delay on can be waited for as long as its cause.
_SUSPECTS = 8


class Straggler(msgspec.Struct, kw_only=True):
    rank: int
    host: str
    #: Matched collectives that the rank took part in, and those that it reached last.
    collectives: int = 0
    collectives_last: int = 0
    #: Summed over the ranks that waited.
    wait_caused_ns: int = 0
    #: The part of that in a capture's first collective, where profilers' starts differ.
    first_wait_ns: int = 0
    #: What another rank waited for it on average, first collectives apart. Hidden waits count.
    delay_ns: int = 0
    #: The same in first collectives, up to the longest later wait: so much is no profiler's doing.
    first_delay_ns: int = 0
    waited_ns: int = 0
    #: The part of that in first collectives.
    first_waited_ns: int = 0
    #: The fields of its `Cost`; 0 for a rank that was hardly waited for.
    lost_ns: int = 0
    stretch_ns: int = 0
    steps: int = 0

    @property
    def cost(self) -> Cost:
        return Cost(self.lost_ns, self.stretch_ns, self.steps)


class Round(msgspec.Struct, frozen=True, kw_only=True):
    """What the captures that a job's ranks took together say about each other."""

    workload: str
    ranks: tuple[int, ...]
    world_size: int
    #: The median length of the captures, without the waits in first collectives.
    elapsed_ns: int
    matched: int
    #: Collectives, counted per rank, with no certain counterpart on another rank.
    unmatched: int
    #: Waiting between pipeline stages, which is no rank's fault.
    bubble_ns: int
    #: Every rank with a matched collective, worst first.
    stragglers: tuple[Straggler, ...]
    transfers: tuple[Transfer, ...]
    #: Ranks that are about equally late, as those of one host can be, and what they cost.
    late_together: tuple[int, ...] = ()
    together_cost: Cost = Cost()
    #: By capture id.
    skews: dict[str, Skew] = {}

    @property
    def culprit(self) -> Straggler | None:
        """The rank that clearly costs the job most, or else is clearly waited for most."""
        if len(self.stragglers) < 2:
            return None
        waited_for = self._leader(lambda s: s.delay_ns / max(self.elapsed_ns, 1))
        is_felt = waited_for and waited_for.cost.share > _FELT_SHARE
        return self._leader(lambda s: s.cost.share) or (waited_for if is_felt else None)

    def _leader(self, share: Callable[[Straggler], float]) -> Straggler | None:
        worst, second = sorted(self.stragglers, key=share, reverse=True)[:2]
        enough = max(share(second) + STRAGGLER_SHARE, STRAGGLER_LEAD * share(second))
        return worst if share(worst) >= enough else None


def by_rank(summaries: Iterable[Summary]) -> list[RankCollectives]:
    captures: dict[str, list[Summary]] = defaultdict(list)
    for summary in sorted(summaries, key=lambda s: (s.capture.source.rank, s.index)):
        captures[summary.capture.id].append(summary)
    return [
        (windows[0].capture, Collectives.concat([summary.collectives for summary in windows]))
        for windows in captures.values()
    ]


def find_stragglers(summaries: Iterable[Summary]) -> Round:
    """Compare the ranks of one round, given the summaries of all their windows."""
    return compare_ranks(by_rank(summaries))


def compare_ranks(ranks: Sequence[RankCollectives], *, for_report: bool = True) -> Round:
    """Compare one round's captures: at least one, and at most one for each rank.

    Only reports show `transfers` and `skews`, so others can have them left empty.
    """
    matches = match_collectives(ranks)
    stages = _pipeline_stages(ranks, matches)
    infos = [info for info, _ in ranks]
    found = [Straggler(rank=info.source.rank, host=info.source.host) for info in infos]
    bubble_ns = 0
    firsts = _first_meetings(ranks, matches)
    for matched, first in zip(matches, firsts, strict=True):
        if matched.point_to_point or stages.joins_any(matched.ranks):
            bubble_ns += int(matched.wait_ns.sum())
        else:
            _blame(matched, first, found)
    lengths_ns = [
        i.end_ns - i.start_ns - s.first_waited_ns for i, s in zip(infos, found, strict=True)
    ]
    elapsed_ns = sorted(lengths_ns)[len(infos) // 2]
    suspects, together = _suspects(found, elapsed_ns), _late_together(found, elapsed_ns)
    cases = [[index] for index in suspects] + [together] * bool(together)
    costs = costs_of(cases, ranks, matches, firsts) if cases else []
    for index, cost in zip(suspects, costs, strict=False):
        found[index].lost_ns, found[index].stretch_ns, found[index].steps = cost
    if together and costs[-1].share <= STRAGGLER_SHARE:
        together = []
    return Round(
        workload=infos[0].source.workload,
        ranks=tuple(sorted(info.source.rank for info in infos)),
        world_size=max(info.world_size for info in infos),
        elapsed_ns=elapsed_ns,
        matched=sum(len(matched.rows) for matched in matches),
        unmatched=sum(len(table) for _, table in ranks)
        - sum(int((matched.rows >= 0).sum()) for matched in matches),
        bubble_ns=bubble_ns,
        stragglers=tuple(
            sorted((s for s in found if s.collectives), key=lambda s: (-s.wait_caused_ns, s.rank))
        ),
        transfers=transfers_of(ranks, matches) if for_report else (),
        late_together=tuple(sorted(found[index].rank for index in together)),
        together_cost=costs[-1] if together else Cost(),
        skews=skews_of(ranks, matches, firsts) if for_report else {},
    )


def _suspects(found: list[Straggler], elapsed_ns: int) -> list[int]:
    """The ranks whose cost is worth simulating. A rank hardly costs more than the wait for it."""
    worst = sorted(range(len(found)), key=lambda index: -found[index].delay_ns)[:_SUSPECTS]
    if found[worst[0]].delay_ns < STRAGGLER_SHARE / 2 * elapsed_ns:
        return []
    return [i for i in worst if found[i].delay_ns > _FELT_SHARE * elapsed_ns]


def _late_together(found: list[Straggler], elapsed_ns: int) -> list[int]:
    """Ranks that take turns at being last, so that none is the culprit. They alone hardly wait."""
    waits_ns = {i: s.waited_ns - s.first_waited_ns for i, s in enumerate(found) if s.collectives}
    if len(waits_ns) < 4:
        return []
    ranks = sorted(waits_ns, key=waits_ns.__getitem__)
    waited_ns = np.array([waits_ns[index] for index in ranks])
    count = int(np.diff(waited_ns).argmax()) + 1
    gap_ns = int(waited_ns[count] - waited_ns[count - 1])
    spread_ns = int(max(np.ptp(waited_ns[:count]), np.ptp(waited_ns[count:])))
    is_clear = gap_ns > max(TOGETHER_SHARE * elapsed_ns, spread_ns)
    # Ranks can also wait little because they are in other groups than those that wait.
    theirs_ns, others_ns = (
        sum(found[index].delay_ns for index in side) for side in (ranks[:count], ranks[count:])
    )
    is_cause = theirs_ns >= max(STRAGGLER_LEAD * others_ns, gap_ns / 2)
    return ranks[:count] if 2 <= count <= len(ranks) / 2 and is_clear and is_cause else []


class _Components:
    """Ranks joined into sets."""

    def __init__(self, count: int) -> None:
        self._label = np.arange(count)

    def join(self, ranks: Sequence[int]) -> None:
        labels = np.unique(self._label[list(ranks)])
        self._label[np.isin(self._label, labels)] = labels[0]

    def joins_any(self, ranks: Sequence[int]) -> bool:
        return len(np.unique(self._label[list(ranks)])) < len(ranks)


def _pipeline_stages(ranks: Sequence[RankCollectives], matches: list[Matched]) -> _Components:
    """Join the ranks that send to each other: they reach a shared collective in turn."""
    stages = _Components(len(ranks))
    sharing: dict[tuple[str, str], list[int]] = defaultdict(list)
    for matched in matches:
        if matched.point_to_point:
            stages.join(matched.ranks)
    paired = {index for matched in matches if matched.point_to_point for index in matched.ranks}
    for index, (_, table) in enumerate(ranks):
        is_send = marked(table.strings, POINT_TO_POINT.__contains__)
        if index in paired or not is_send.any():
            continue
        sends = table.take(is_send[table.name])
        first = Groups(sends.group, sends.members).first
        for key in zip(
            sends.text(sends.group[first]), sends.text(sends.members[first]), strict=True
        ):
            sharing[key].append(index)
    for indices in sharing.values():
        stages.join(indices)
    return stages


def _first_meetings(ranks: Sequence[RankCollectives], matches: list[Matched]) -> list[Array]:
    """Mark the collectives at which ranks meet that nothing has brought into step before."""
    meetings = []
    for which, matched in enumerate(matches):
        for row in np.unique(matched.met.argmax(0)[matched.met.any(0)]).tolist():
            columns = np.flatnonzero(matched.met[row])
            present = np.array(matched.ranks)[columns].tolist()
            meetings.append((int(matched.rows[row, columns].max()), which, row, present))
    first = [np.zeros(len(matched.rows), np.bool_) for matched in matches]
    # For each rank, a bit for every rank whose start it has waited for, if only through others.
    heard = [1 << index for index in range(len(ranks))]
    for _, which, row, present in sorted(meetings, key=lambda meeting: meeting[:3]):
        known = {heard[index] for index in present}
        first[which][row], everyone = len(known) > 1, reduce(or_, known)
        for index in present:
            heard[index] = everyone
    return first


def _blame(matched: Matched, first: Array, found: list[Straggler]) -> None:
    present, wait_ns = matched.rows >= 0, matched.wait_ns
    caused_ns = wait_ns.sum(1)
    delay_ns = caused_ns // np.maximum(matched.met.sum(1) - 1, 1)
    last = np.where(caused_ns > 0, (matched.met & (wait_ns == 0)).argmax(1), -1)
    for column, index in enumerate(matched.ranks):
        straggler, was_last = found[index], last == column
        straggler.collectives += int(present[:, column].sum())
        straggler.collectives_last += int(was_last.sum())
        straggler.wait_caused_ns += int(caused_ns[was_last].sum())
        straggler.first_wait_ns += int(caused_ns[was_last & first].sum())
        later_ns = delay_ns[was_last & ~first]
        straggler.delay_ns += int(later_ns.sum())
        first_ns = min(delay_ns[was_last & first].sum(), later_ns.max(initial=0))
        straggler.first_delay_ns += int(first_ns)
        straggler.waited_ns += int(wait_ns[:, column].sum())
        straggler.first_waited_ns += int(wait_ns[first, column].sum())
