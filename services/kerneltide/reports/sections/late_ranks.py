"""Says in words which ranks hold a job up, and what that costs."""

from collections import defaultdict
from collections.abc import Iterator

from kerneltide.base.durations import format_duration
from kerneltide.base.plain import shortened
from kerneltide.base.wording import ranges
from kerneltide.measure.simulation import NAME_WIDTH
from kerneltide.measure.timeline import WORTH_SAYING
from kerneltide.ranks.cost import Cost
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
        hosts = {shortened(s.host, NAME_WIDTH) for s in late}
        host = f" on {min(hosts)}" if len(hosts) == 1 and any(hosts) else ""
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
