"""Makes one side of a comparison: its captures, and what its pulses add to them."""

from collections.abc import Sequence
from dataclasses import replace

from kerneltide.analysis.compare.model import Piece, Run, Samples, Unit
from kerneltide.analysis.compare.runs import refuse_several, side_of
from kerneltide.analysis.compare.wall_times import WallTimes
from kerneltide.analysis.sources import Loader
from kerneltide.base.errors import InputError
from kerneltide.slowdown.explanation import profile_of


def read_side(name: str, pieces: Sequence[Piece], wall: WallTimes, loader: Loader) -> Run:
    """Without `pieces`, as in a short range of the log, the side is its wall times alone."""
    run = side_of(pieces or [Piece(path=name)], loader.paths, name)
    if pieces and not run.captures:
        return run
    workloads = {capture.info.source.workload for capture in run.captures}
    pulses = wall.noting(p for p in loader.pulses() if p.workload in workloads or not pieces)
    profile = profile_of((s for capture in run.captures for s in capture.summaries), pulses)
    if not (workloads := workloads or set(wall.workloads)):
        raise loader.nothing_found()
    refuse_several(name, "workload", workloads)
    (workload,) = workloads
    return replace(
        run,
        wall=wall.stretches(workload),
        wall_steps=wall.count(workload),
        profile=profile,
        simulated=run.simulated or wall.simulated,
    )


def on_equal_terms(baseline: Run, test: Run) -> list[Run]:
    """Where a side has wall times but no capture, neither side's captures are compared."""
    runs = [baseline, test]
    if all(run.captures or not run.wall for run in runs):
        return runs
    if not (baseline.wall and test.wall):
        bare, other = runs if baseline.wall else runs[::-1]
        raise InputError(f"{bare.name}: has no captures, and {other.name} has no wall times")
    return list(map(_by_wall_time, runs))


def _by_wall_time(run: Run) -> Run:
    samples = {Unit.STEP: run.wall, Unit.CAPTURE: Samples()}
    notes = [] if run.captures else ["It has no capture, so only wall times are compared."]
    return replace(
        run,
        samples=samples,
        ranks={},
        models=[],
        world_size=1,
        missing_ranks="",
        captures=[],
        with_stacks=(),
        notes=notes,
    )
