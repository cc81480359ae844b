"""What halving each of the largest kernels would save. The simulator computes the table."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from kerneltide.base.durations import format_duration
from kerneltide.events.simulation import Savings
from kerneltide.events.vendors import Work
from kerneltide.measure import kernels
from kerneltide.measure.scope import Released, Scope
from kerneltide.measure.section import VISIBLE, Duration, Kernel, Section, Share, share
from kerneltide.measure.simulation import replay_error, replay_of
from kerneltide.measure.steps import gpu_steps
from kerneltide.measure.timeline import TIMELINE, WORTH_SAYING
from kerneltide.measure.totals import totals

#: Shares of the simulated time: the least saving worth naming, and the most error or unexplained
#: waiting that passes without a word. They trade a short report against a complete one.
WORTH_HALVING, _DOUBTFUL = 0.01, 0.03


class Change(NamedTuple):
    """A mean over the GPUs or steps, simulated without and with a what-if."""

    before_ns: int
    after_ns: int

    @property
    def text(self) -> str:
        before, after = map(format_duration, self)
        return f"{before} becomes {after}, {self.after_ns / max(self.before_ns, 1) - 1:+z.1%}"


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
        f"{format_duration(lone_ns)} of communication was simulated without the other"
        f" ranks{which}, so its waiting counts as work and simulated changes can be far off."
    )


def changes(scope: Scope) -> tuple[Change, Change | None]:
    """What a what-if does to a GPU's whole span, and to that of a whole step if there is one."""
    run, count = replay_of(scope), max(len(scope.gpus), 1)
    steps = [
        (s.baseline_ns, s.simulated_ns) for s in gpu_steps(scope) if not s.partial and s.baseline_ns
    ]
    step = (
        Change(*(sum(side) // len(steps) for side in zip(*steps, strict=True))) if steps else None
    )
    return Change(run.baseline_ns // count, run.simulated_ns // count), step


def doubts(scope: Scope, *, what_if: bool) -> list[str]:
    """Why the simulated figures may be off."""
    run = replay_of(scope)
    texts = [lone_comm_warning(scope)] if what_if else []
    if (error := replay_error(scope)) > _DOUBTFUL:
        texts.append(f"The simulation is off by {error:.0%}, so take its figures with care.")
    unexplained = run.critical_path_ns["unexplained"] / max(run.simulated_ns, 1)
    saves = any(saving.saved_ns >= WORTH_HALVING * run.simulated_ns for saving in scope[SAVINGS])
    if unexplained > _DOUBTFUL:
        texts.append(
            f"{unexplained:.0%} of the critical path is waiting with no recorded cause. The"
            " simulation copies when those waits end, so it understates its error and any saving."
        )
    elif unexplained and run.anchored_by_cause.get("unexplained") and (what_if or not saves):
        texts.append(
            "Work on the critical path started late for no recorded cause. The simulation keeps"
            " that start, so it does not show any time saved before it."
        )
    return [text for text in texts if text]


def section(scope: Scope) -> Section:
    all_ns = replay_of(scope).simulated_ns
    useful = [s for s in scope[SAVINGS] if s.saved_ns >= VISIBLE * all_ns]
    note = f"Halving any {'other ' * bool(useful)}of the largest kernels shows under 0.1%."
    if replay_of(scope).critical_path_ns["unexplained"]:
        note += " Starts with no recorded cause are kept, which can hide a saving."
    return Section(
        "Sensitivity to each kernel (simulated at half its time, which the GPU may not allow)",
        [Duration("saved"), Share("share"), Kernel("kernel")],
        [(s.saved_ns, share(s.saved_ns, all_ns), s.name) for s in useful],
        notes=[note] * (len(useful) < len(scope[SAVINGS])),
        warning=lone_comm_warning(scope) if scope[SAVINGS] else "",
    )


SAVINGS: Released[Savings, list[Saving]] = Released(lambda s: s.simulation.savings, merge, section)
