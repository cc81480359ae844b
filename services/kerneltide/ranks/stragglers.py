"""Says which rank of a job the others waited for in their collectives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array
from kerneltide.events.summary import Collectives, Summary
from kerneltide.events.words import marked
from kerneltide.ranks.matching import (
    POINT_TO_POINT,
    Matched,
    RankCollectives,
    match_collectives,
)
from kerneltide.ranks.transfers import Transfer, transfers_of

#: A rank is named when each peer waits for it this share of the elapsed time more than for others.
STRAGGLER_SHARE = 0.02
#: ... and when it causes this many times the wait of the next rank.
STRAGGLER_LEAD = 2
#: Healthy jobs have an earlier and a later half too, so a set of ranks must cost this much.
TOGETHER_SHARE = 0.1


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
    #: What a waiting rank lost on average, first collectives apart. Alerts use this.
    delay_ns: int = 0
    #: The same in first collectives, up to the longest later wait: so much is no profiler's doing.
    first_delay_ns: int = 0
    waited_ns: int = 0
    #: The part of that in first collectives.
    first_waited_ns: int = 0


class Round(msgspec.Struct, frozen=True, kw_only=True):
    """What the captures that a job's ranks took together say about each other."""

    workload: str
    ranks: tuple[int, ...]
    world_size: int
    #: The median length of the captures.
    elapsed_ns: int
    matched: int
    #: Collectives, counted per rank, with no certain counterpart on another rank.
    unmatched: int
    #: Waiting between pipeline stages, which is no rank's fault.
    bubble_ns: int
    #: Every rank with a matched collective, worst first.
    stragglers: tuple[Straggler, ...]
    transfers: tuple[Transfer, ...]

    @property
    def culprit(self) -> Straggler | None:
        """The rank that clearly keeps the others waiting, if there is one."""
        if len(self.stragglers) < 2:
            return None
        worst, second = sorted(self.stragglers, key=lambda s: -s.delay_ns)[:2]
        costly = worst.delay_ns - second.delay_ns > STRAGGLER_SHARE * self.elapsed_ns
        return worst if costly and worst.delay_ns >= STRAGGLER_LEAD * second.delay_ns else None

    def cost_over_delay(self, ranks: Sequence[int]) -> float:
        """Ranks that are late in every step are so in the first too, which `delay_ns` omits."""
        own = [s for s in self.stragglers if s.rank in ranks]
        return 1 + sum(s.first_delay_ns for s in own) / max(sum(s.delay_ns for s in own), 1)

    def late_together(self) -> tuple[list[int], int]:
        """Ranks that are about equally late, as those of one host can be, and the wait for them.

        They take turns at being last, so none is the culprit. But they alone hardly wait.
        """
        if len(self.stragglers) < 4:
            return [], 0
        ranks = sorted(self.stragglers, key=lambda s: s.waited_ns - s.first_waited_ns)
        waited_ns = np.array([s.waited_ns - s.first_waited_ns for s in ranks])
        count = int(np.diff(waited_ns).argmax()) + 1
        gap_ns = int(waited_ns[count] - waited_ns[count - 1])
        spread_ns = int(max(np.ptp(waited_ns[:count]), np.ptp(waited_ns[count:])))
        is_clear = gap_ns > max(TOGETHER_SHARE * self.elapsed_ns, spread_ns)
        # Ranks can also wait little because they are in other groups than those that wait.
        theirs_ns, others_ns = (
            sum(s.delay_ns for s in side) for side in (ranks[:count], ranks[count:])
        )
        is_cause = theirs_ns >= max(STRAGGLER_LEAD * others_ns, gap_ns / 2)
        if 2 <= count <= len(ranks) / 2 and is_clear and is_cause:
            return sorted(s.rank for s in ranks[:count]), gap_ns
        return [], 0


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


def compare_ranks(ranks: Sequence[RankCollectives]) -> Round:
    """Compare one round's captures: at least one, and at most one for each rank."""
    matches = match_collectives(ranks)
    stages = _pipeline_stages(ranks, matches)
    infos = [info for info, _ in ranks]
    found = [Straggler(rank=info.source.rank, host=info.source.host) for info in infos]
    bubble_ns = 0
    for matched, first in zip(matches, _first_meetings(ranks, matches), strict=True):
        if matched.point_to_point or stages.joins_any(matched.ranks):
            bubble_ns += int(matched.wait_ns.sum())
        else:
            _blame(matched, first, found)
    return Round(
        workload=infos[0].source.workload,
        ranks=tuple(sorted(info.source.rank for info in infos)),
        world_size=max(info.world_size for info in infos),
        elapsed_ns=sorted(info.end_ns - info.start_ns for info in infos)[len(infos) // 2],
        matched=sum(len(matched.rows) for matched in matches),
        unmatched=sum(len(table) for _, table in ranks)
        - sum(int((matched.rows >= 0).sum()) for matched in matches),
        bubble_ns=bubble_ns,
        stragglers=tuple(
            sorted((s for s in found if s.collectives), key=lambda s: (-s.wait_caused_ns, s.rank))
        ),
        transfers=transfers_of(ranks, matches),
    )


class _Components:
    """Ranks joined into sets."""

    def __init__(self, count: int) -> None:
        self._label = np.arange(count)

    def join(self, ranks: Sequence[int] | Array) -> bool:
        """Put the ranks in one set, and tell whether they were in several."""
        labels = np.unique(self._label[list(ranks)])
        self._label[np.isin(self._label, labels)] = labels[0]
        return len(labels) > 1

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
        for row in np.unique((matched.rows >= 0).argmax(0)).tolist():
            columns = np.flatnonzero(matched.rows[row] >= 0)
            present = np.array(matched.ranks)[columns]
            meetings.append((int(matched.rows[row, columns].max()), which, row, present))
    first = [np.zeros(len(matched.rows), np.bool_) for matched in matches]
    in_step = _Components(len(ranks))
    for _, which, row, present in sorted(meetings, key=lambda meeting: meeting[:3]):
        first[which][row] = in_step.join(present)
    return first


def _blame(matched: Matched, first: Array, found: list[Straggler]) -> None:
    present, wait_ns = matched.rows >= 0, matched.wait_ns
    caused_ns = wait_ns.sum(1)
    delay_ns = caused_ns // (present.sum(1) - 1)
    last = np.where(caused_ns > 0, (present & (wait_ns == 0)).argmax(1), -1)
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
