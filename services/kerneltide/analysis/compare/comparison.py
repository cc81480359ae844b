"""What changed between two runs: the step, the kernels and the operators."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kerneltide.analysis.compare.iterations import length_ratio
from kerneltide.analysis.compare.model import (
    Key,
    Run,
    Samples,
    Unit,
    by_kernel,
    by_operator,
    by_shapes,
)
from kerneltide.analysis.compare.noise import (
    ONE_SIDED,
    Change,
    Pairing,
    common_unit,
    weighted_medians,
)
from kerneltide.base.errors import InputError
from kerneltide.columns.table import Array
from kerneltide.events.vendors import VendorTable, Work
from kerneltide.slowdown.explanation import Explanation, explain

#: With less of their time in kernels that both have, two runs are compared by operator.
_ALIKE_SHARE = 0.5
#: Less than this shows as 0.000.
VISIBLE_MS = 0.0005
_VENDOR_LIBRARY = re.compile(r"^aten::(?:cudnn|miopen)_")


@dataclass(frozen=True)
class Difference:
    key: Key
    change: Change
    baseline_events: float
    test_events: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    baseline: Run
    test: Run
    unit: Unit
    pairing: Pairing
    #: The test's iterations over the baseline's, by which its whole captures were divided. It is
    #: 1 for steps, and None if the captures differ in length by no one factor.
    length_ratio: float | None
    #: These two have one-sided noise, as the gate asks only whether the test is slower.
    length: Change
    computation: Change
    #: Of every step, captured or not. None unless both sides have that.
    wall: Change | None
    #: Why a step takes longer. Its causes add up to the change in `wall`, or else in `length`.
    explanation: Explanation
    #: How the median kernel, weighted by time, changed; as multiples of its baseline.
    typical_kernel: Change | None
    #: Largest change first. Empty if a side does not record them.
    kernels: list[Difference]
    operators: list[Difference]
    shapes: list[Difference]
    #: False where most kernels have other names, as between vendors.
    kernels_alike: bool


def compare(baseline: Run, test: Run) -> Comparison:
    unit = common_unit(baseline, test)
    before, after = baseline.samples[unit], test.samples[unit]
    for run in (baseline, test):
        if not run.ranks and (baseline.ranks or test.ranks or not run.samples[Unit.STEP]):
            raise InputError(f"{run.name}: has no GPU events, and no like steps to compare")
    ratio = length_ratio(before, after) if unit == Unit.CAPTURE else 1.0
    after = after.scaled(1 / ratio) if ratio else after
    pairing = Pairing.of(before, after)
    kernels = _differences(before, after, pairing, by_kernel)
    alike = not kernels or _shared_share(kernels) >= _ALIKE_SHARE
    neutral = (lambda key: key) if alike else _without_vendor
    has_shapes = all(any(key.shapes for key in side.keys) for side in (before, after))
    shapes = _differences(before, after, pairing, lambda key: neutral(by_shapes(key)))
    length = pairing.change(before.length_ms, after.length_ms, ONE_SIDED)
    wall = _wall_change(baseline, test)
    # Causes are per step, and a workbook has nothing to find them in.
    change, why = wall or (length if ratio == 1 else None), Explanation((), (), ())
    if change and baseline.profile and test.profile:
        step_ns = change.baseline_ms * 1e6, change.test_ms * 1e6
        why = explain(baseline.profile, test.profile, step_ns)
    return Comparison(
        baseline=baseline,
        test=test,
        unit=unit,
        pairing=pairing,
        length_ratio=ratio,
        length=length,
        wall=wall,
        explanation=why,
        computation=pairing.change(before.computation_ms, after.computation_ms, ONE_SIDED),
        typical_kernel=_typical_kernel(before, after, pairing),
        kernels=kernels,
        operators=_differences(before, after, pairing, lambda key: neutral(by_operator(key))),
        shapes=shapes if has_shapes else [],
        kernels_alike=alike,
    )


def _wall_change(baseline: Run, test: Run) -> Change | None:
    """Wall times say nothing of a step's load, so they do not serve where that varies."""
    loads = {moment.bucket for run in (baseline, test) for moment in run.samples[Unit.STEP].moments}
    if not (baseline.wall and test.wall) or len(loads) > 1:
        return None
    pairing = Pairing.of(baseline.wall, test.wall)
    return pairing.change(baseline.wall.length_ms, test.wall.length_ms, ONE_SIDED)


def with_steps(run: Run, wanted: Callable[[int], bool], option: str) -> Run:
    steps = run.samples[Unit.STEP]
    rows = [row for row, moment in enumerate(steps.moments) if wanted(moment.number)]
    if not rows and run.wall:
        return replace(run, captures=[])
    if not rows:
        numbers = [moment.number for moment in steps.moments if moment.number >= 0]
        has = f"steps {min(numbers)} to {max(numbers)}" if numbers else "no numbered whole step"
        raise InputError(f"{option}: selects nothing, as {run.name} has {has}")
    return replace(run, samples={**run.samples, Unit.STEP: steps.take(rows)})


def _typical_kernel(before: Samples, after: Samples, pairing: Pairing) -> Change | None:
    """The few kernels that overlap communication make most of a sum's noise; a median has none."""
    work = cache(VendorTable().work)

    def computing(key: Key) -> Key:
        is_computing = key.kernel and work(key.kernel) == Work.COMPUTATION
        return key._replace(shapes="") if is_computing else Key()

    sides = [side.by(computing) for side in (before, after)]
    places = _places(*sides)
    before_ms, after_ms = (_widened(side, places)[0] for side in sides)
    always = before_ms.all(axis=0) & after_ms.all(axis=0)
    usual_ms = before_ms.mean(axis=0)[always]
    if not always.any() or usual_ms.sum() < _ALIKE_SHARE * before.computation_ms.mean():
        return None
    ratios = [weighted_medians(ms[:, always] / usual_ms, usual_ms) for ms in (before_ms, after_ms)]
    return pairing.change(ratios[0], ratios[1], ONE_SIDED)


def _places(before: Samples, after: Samples) -> dict[Key, int]:
    return {key: at for at, key in enumerate(dict.fromkeys([*before.keys, *after.keys]))}


def _without_vendor(key: Key) -> Key:
    return key._replace(operator=_VENDOR_LIBRARY.sub("aten::{cudnn,miopen}_", key.operator))


def _shared_share(kernels: list[Difference]) -> float:
    times_ms = np.array([(found.change.baseline_ms, found.change.test_ms) for found in kernels])
    return float(times_ms[times_ms.all(axis=1)].sum() / times_ms.sum())


def _differences(
    before: Samples, after: Samples, pairing: Pairing, coarser: Callable[[Key], Key]
) -> list[Difference]:
    before, after = before.by(coarser), after.by(coarser)
    if not before.keys or not after.keys:
        return []
    places = _places(before, after)
    (before_ms, before_events), (after_ms, after_events) = (
        _widened(side, places) for side in (before, after)
    )
    changes = pairing.changes(before_ms, after_ms)
    found = map(Difference, places, changes, before_events.tolist(), after_events.tolist())
    return sorted(
        (one for one in found if one.change.baseline_ms or one.change.test_ms),
        key=_largest_first,
    )


def _largest_first(one: Difference) -> tuple[float, float, Key]:
    """What a workbook's rounding changed is no change; among equals, the costliest leads."""
    change_ms = abs(one.change.delta_ms)
    return -round(change_ms, 9) * (change_ms >= VISIBLE_MS), -round(one.change.test_ms, 9), one.key


def _widened(samples: Samples, places: dict[Key, int]) -> tuple[Array, Array]:
    time_ms, events = np.zeros((len(samples), len(places))), np.zeros(len(places))
    columns = [places[key] for key in samples.keys]
    time_ms[:, columns], events[columns] = samples.time_ms, samples.events
    return time_ms, events
