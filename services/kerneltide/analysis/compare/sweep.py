"""Ranks configurations. A single run is a sweep of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerneltide.analysis.compare.configurations import configurations
from kerneltide.analysis.compare.model import Moment, Piece, Run, Unit
from kerneltide.analysis.compare.noise import Change, Pairing, common_unit
from kerneltide.analysis.compare.runs import mean_over_ranks, merge
from kerneltide.base.errors import InputError


@dataclass(frozen=True)
class Placing:
    run: Run
    #: The mean step, or `total_time` where some run has no whole step.
    length_ms: float
    #: None for the best.
    against_best: Change | None
    #: What the noise was taken over: "steps", "captures", "ranks", or "" if nothing.
    noise_over: str = ""


@dataclass(frozen=True)
class Sweep:
    #: Fastest first.
    placings: list[Placing]
    unit: Unit
    geometric: bool
    #: The configurations without any GPU event.
    left_out: list[str]

    @property
    def runs(self) -> list[Run]:
        return [placing.run for placing in self.placings]


def sweep(
    pieces: Sequence[Piece],
    given: Sequence[Path] = (),
    group_by: Sequence[str] = (),
    geometric: bool = False,
) -> Sweep:
    merged = [merge(group) for group in configurations(pieces, given, group_by)]
    runs = [run for run in merged if run.ranks]
    if not runs:
        raise InputError(f"{pieces[0].path}: has no GPU events, so there is no GPU timeline")
    unit = common_unit(*runs)

    def length_ms(run: Run) -> float:
        if unit == Unit.STEP:
            return float(run.samples[unit].length_ms.mean())
        return mean_over_ranks(list(run.ranks.values()), geometric)["total_time"]

    best, *others = sorted(runs, key=lambda run: (length_ms(run), run.name))
    placings = [Placing(best, length_ms(best), None)]
    for run in others:
        noise_ms, over = _noise_ms(best, run, unit)
        change = Change(length_ms(best), length_ms(run), noise_ms)
        placings.append(Placing(run, length_ms(run), change, over))
    return Sweep(placings, unit, geometric, [run.name for run in merged if not run.ranks])


def _noise_ms(best: Run, other: Run, unit: Unit) -> tuple[float | None, str]:
    # Configurations are ranked on all their steps, so a change of load counts as noise.
    sides = [run.samples[unit] for run in (best, other)]
    pairing = Pairing(*([Moment(moment.round) for moment in side.moments] for side in sides))
    if pairing.degrees:
        over = "captures" if pairing.by_capture else f"{unit}s"
        return pairing.change(sides[0].length_ms, sides[1].length_ms).noise_ms, over
    totals_ms = [np.array([t["total_time"] for t in run.ranks.values()]) for run in (best, other)]
    pairing = Pairing(*([Moment()] * len(side) for side in totals_ms))
    return pairing.change(totals_ms[0], totals_ms[1]).noise_ms, "ranks" if pairing.degrees else ""
