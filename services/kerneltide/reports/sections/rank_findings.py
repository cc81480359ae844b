"""The findings across ranks, in words: who holds the job up, and profilers that started apart."""

from collections import defaultdict
from collections.abc import Iterator

from kerneltide.analysis.result import Result
from kerneltide.base.durations import format_duration
from kerneltide.base.plain import shortened
from kerneltide.base.wording import ranges
from kerneltide.events.summary import Collectives
from kerneltide.measure.simulation import NAME_WIDTH
from kerneltide.measure.timeline import WORTH_SAYING
from kerneltide.ranks.cost import Cost
from kerneltide.ranks.skew import Skew, skew_alone
from kerneltide.ranks.stragglers import Round


def straggler_texts(rounds: list[Round]) -> Iterator[str]:
    named: dict[tuple[str, tuple[int, ...]], list[tuple[Round, Cost]]] = defaultdict(list)
    for one in rounds:
        if culprit := one.culprit:
            named[one.workload, (culprit.rank,)].append((one, culprit.cost))
        elif one.late_together:
            named[one.workload, one.late_together].append((one, one.together_cost))
    for (_, ranks), own in sorted(named.items(), key=lambda item: -len(item[1])):
        late = [s for one, _ in own for s in one.stragglers if s.rank in ranks]
        cost = Cost(*map(sum, zip(*(cost for _, cost in own), strict=True)))
        waited = sum(s.delay_ns for s in late) / max(sum(one.elapsed_ns for one, _ in own), 1)
        # Some rank is a little late in any one round, so a small delay has to recur.
        recurs = len(own) > 1 and 2 * len(own) > len(rounds)
        if max(cost.share, waited) < WORTH_SAYING and not recurs:
            continue
        hosts = {s.host for s in late}
        host = (
            f" on {shortened(late[0].host, NAME_WIDTH)}" if len(hosts) == 1 and any(hosts) else ""
        )
        when = f" in {len(own)} of {len(rounds)} rounds" if len(rounds) > 1 else ""
        who, which = (
            (f"Rank {ranks[0]}{host} keeps", "it")
            if len(ranks) == 1
            else (f"Ranks {ranges(ranks)}{host} keep", "one of them")
        )
        in_steps = all(cost.steps for _, cost in own)
        lost = format_duration(cost.lost_ns / cost.steps if in_steps else cost.lost_ns)
        yield (
            f"{who} the others waiting{when}: {which} is last to"
            f" {sum(s.collectives_last for s in late)} of"
            f" {sum(s.collectives for s in late) // len(ranks)} collectives. The job loses"
            f" {lost} {'a step' if in_steps else 'in all'}, {cost.share:.0%} of the time."
        )


def start_skews(result: Result) -> list[Skew]:
    """Of the captures that waited for a later profiler; none if all that is too little to say."""
    known = {id_: skew for one in result.rounds for id_, skew in one.skews.items()}
    skews = [
        known[c.info.id]
        if c.info.id in known
        else skew_alone(Collectives.concat([summary.collectives for summary in c.summaries]))
        for c in result.captures
    ]
    all_ns = sum(c.info.end_ns - c.info.start_ns for c in result.captures)
    is_much = sum(skew.exposed_ns for skew in skews) >= WORTH_SAYING * all_ns
    return [skew for skew in skews if skew.exposed_ns and is_much]


def skew_text(skews: list[Skew]) -> str:
    longest = format_duration(max(skew.waited_ns for skew in skews))
    waited = (
        f"One rank waited {longest} in its"
        if len(skews) == 1
        else f"{len(skews):,} ranks waited up to {longest} in their"
    )
    return (
        f"{waited} first collective, as happens when profilers start at different times. The"
        " findings above leave that wait out; the tables include it."
    )
