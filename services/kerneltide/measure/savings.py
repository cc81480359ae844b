"""What halving each of the largest kernels would save. The simulator computes the table."""

from collections.abc import Sequence

import msgspec

from kerneltide.base.durations import format_duration
from kerneltide.events.simulation import Savings
from kerneltide.events.vendors import Work
from kerneltide.measure import kernels
from kerneltide.measure.scope import Released, Scope
from kerneltide.measure.section import Duration, Name, Section, Share, share
from kerneltide.measure.simulation import replay_of
from kerneltide.measure.timeline import TIMELINE, WORTH_SAYING
from kerneltide.measure.totals import totals


class Saving(msgspec.Struct, frozen=True):
    name: str
    saved_ns: int
    gpu_ns: int


def merge(tables: Sequence[Savings]) -> list[Saving]:
    return totals(tables, Saving, by=["name"])


def comm_kernels_ns(scope: Scope) -> dict[str, int]:
    tables = [table.take(table.work == Work.COMM) for table in scope.parts(kernels.KERNELS.part)]
    return {kernel.name: kernel.total_ns for kernel in kernels.merge(tables)}


def lone_comm_warning(scope: Scope) -> str:
    """Say so if much of the simulated time is in collectives whose waiting is unknown."""
    joined_ns = sum(capture.joined_comm_ns for capture in scope.captures)
    lone_ns = sum(comm_kernels_ns(scope).values()) - joined_ns
    if lone_ns <= 0 or lone_ns < WORTH_SAYING * scope[TIMELINE].total_ns:
        return ""
    given = len({gpu.info.source.rank for gpu in scope.gpus})
    size = max(gpu.info.world_size for gpu in scope.gpus)
    which = f" ({given:,} of {size:,} were given)" if 1 < given < size else ""
    return (
        f"{format_duration(lone_ns)} of communication was replayed without the other ranks{which},"
        " so its waiting counts as work and simulated changes can be far off."
    )


def section(scope: Scope) -> Section:
    all_ns = replay_of(scope).simulated_ns
    return Section(
        "What halving a kernel would save (simulated)",
        [Duration("saved"), Share("share"), Name("kernel")],
        [(s.saved_ns, share(s.saved_ns, all_ns), s.name) for s in scope[SAVINGS]],
        warning=lone_comm_warning(scope) if scope[SAVINGS] else "",
    )


SAVINGS: Released[Savings, list[Saving]] = Released(lambda s: s.simulation.savings, merge, section)
