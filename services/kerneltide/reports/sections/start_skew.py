"""Names the wait for a profiler that started late, and keeps it out of the other findings."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from kerneltide.analysis.result import Result
from kerneltide.base.durations import format_duration
from kerneltide.events.summary import Collectives
from kerneltide.events.vendors import HOST_BACKENDS
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.operators import HOST_TIMES
from kerneltide.measure.savings import comm_kernels_ns
from kerneltide.measure.scope import Scope
from kerneltide.measure.timeline import TIMELINE, WORTH_SAYING
from kerneltide.ranks.skew import Skew, skew_alone

_Row = TypeVar("_Row", bound=Any)


class WithoutSkew(Scope):
    """A scope whose timeline, kernels and host times lack the wait in first collectives."""

    def __init__(self, scope: Scope, skews: list[Skew]) -> None:
        super().__init__(scope.captures)
        waited_ns, exposed_ns = map(sum, zip(*skews, strict=True))
        timeline, comm = scope[TIMELINE], comm_kernels_ns(scope)
        exposed_ns = min(exposed_ns, timeline.exposed_comm_ns)
        exposed_comm_ns = timeline.exposed_comm_ns - exposed_ns
        self._merged[TIMELINE] = replace(
            timeline,
            total_ns=timeline.total_ns - exposed_ns,
            busy_ns=timeline.busy_ns - exposed_ns,
            exposed_comm_ns=exposed_comm_ns,
            total_comm_ns=max(timeline.total_comm_ns - waited_ns, exposed_comm_ns),
        )
        self._merged[KERNELS] = _less(scope[KERNELS], "total_ns", waited_ns, comm.__contains__)
        self._merged[HOST_TIMES] = _less(
            scope[HOST_TIMES], "exclusive_ns", waited_ns, lambda n: n.startswith(HOST_BACKENDS)
        )


def _less(
    rows: list[_Row], field: str, waited_ns: int, is_comm: Callable[[str], bool]
) -> list[_Row]:
    """Take the wait off the longest rows of communication, as only those can have held it."""
    kept = []
    for row in sorted(rows, key=lambda row: -getattr(row, field)):
        taken_ns = min(waited_ns, getattr(row, field)) if is_comm(row.name) else 0
        waited_ns -= taken_ns
        kept.append(replace(row, **{field: getattr(row, field) - taken_ns}))
    return sorted(kept, key=lambda row: -getattr(row, field))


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


def skew_text(skews: list[Skew], scope: Scope) -> str:
    longest = format_duration(max(skew.waited_ns for skew in skews))
    timeline, with_it = scope[TIMELINE], ""
    if all_ns := timeline.total_ns:
        comm, idle = timeline.exposed_comm_ns / all_ns, timeline.idle_ns / all_ns
        with_it = f", and so show {comm:.0%} communication and {idle:.0%} idle"
    waited = (
        f"One rank waited {longest} in its"
        if len(skews) == 1
        else f"{len(skews):,} ranks waited up to {longest} in their"
    )
    return (
        f"{waited} first collective, as happens when profilers start at different times. It is"
        f" not counted as communication above; the tables and the simulation include it{with_it}."
    )
