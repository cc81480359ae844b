"""What changed between two runs by module, by function and by stack."""

from collections import Counter
from itertools import compress
from typing import NamedTuple

import numpy as np

from kerneltide.analysis.compare.comparison import Comparison
from kerneltide.analysis.compare.model import Unit
from kerneltide.analysis.result import CaptureResult
from kerneltide.columns.forests import nearest
from kerneltide.columns.table import Array
from kerneltide.events.words import marked
from kerneltide.measure.scope import Gpu, Measure, Scope
from kerneltide.measure.stacks import tree
from kerneltide.measure.stacks.frames import NO_STACK, without_line
from kerneltide.measure.stacks.spent import AMOUNTS
from kerneltide.measure.stacks.stored import tree_of
from kerneltide.measure.stacks.tables import MODULES, Owner, OwnerTimes
from kerneltide.measure.steps import whole_steps


class OwnerChange(NamedTuple):
    """Own time leaves out the modules or functions inside."""

    name: str
    baseline_own_ms: float
    test_own_ms: float
    baseline_ms: float
    test_ms: float


class Side(NamedTuple):
    """The captures of a run that have stacks."""

    scope: Scope
    #: Turns their sum into the time of one step or capture on one GPU.
    factor: float


class OwnerComparison(NamedTuple):
    baseline: Side
    test: Side
    #: Without GPU events, host time is compared.
    on_gpu: bool
    #: Then the time without a stack is left out, as it was launched before the first step.
    per_step: bool

    @classmethod
    def of(cls, comparison: Comparison) -> "OwnerComparison | None":
        """None unless both sides have stacks."""
        on_gpu, sides = bool(comparison.baseline.ranks), []
        for run, ratio in ((comparison.baseline, 1), (comparison.test, comparison.length_ratio)):
            traced = [c for c in run.with_stacks if bool(c.devices) == on_gpu]
            units = [_units(capture, comparison.unit) for capture in traced]
            if not any(units):
                return None
            scope = Scope(list(compress(traced, units)))
            sides.append(Side(scope, 1 / (sum(units) * (ratio or 1))))
        return cls(sides[0], sides[1], on_gpu, comparison.unit == Unit.STEP)

    def changes(self, measure: Measure[OwnerTimes, list[Owner]]) -> list[OwnerChange]:
        """Largest change of own time first."""
        time = "gpu_ns" if self.on_gpu else "host_ns"
        columns = []
        for field in (f"own_{time}", time):
            for side in (self.baseline, self.test):
                sums: Counter[str] = Counter()
                for owner in side.scope[measure]:
                    sums[without_line(owner.name)] += getattr(owner, field)
                columns.append({name: ns * side.factor / 1e6 for name, ns in sums.items() if ns})
        names = sorted(
            (columns[2].keys() | columns[3].keys()) - ({NO_STACK} if self.per_step else set())
        )
        found = [OwnerChange(name, *(own.get(name, 0.0) for own in columns)) for name in names]
        return sorted(found, key=lambda c: (-abs(c.test_own_ms - c.baseline_own_ms), -c.test_ms))

    def stacks(self) -> tuple[tree.StackTree, Array, Array]:
        """The stacks of both sides, and each node's own time in the baseline and in the test."""
        time, trees = "gpu_ns" if self.on_gpu else "host_ns", []
        # Each side borrows a column, so that the trees add up without mixing.
        for side, column in ((self.baseline, "host_ns"), (self.test, "gpu_ns")):
            own = tree.renamed(tree_of(side.scope), without_line)
            time_ns = np.rint(getattr(own, time) * side.factor).astype(np.int64)
            if self.per_step:
                is_stackless = marked(own.strings, NO_STACK.__eq__)[own.frame]
                time_ns[nearest(own.parent, is_stackless) >= 0] = 0
            trees.append(own.replace(**dict.fromkeys(AMOUNTS, time_ns * 0) | {column: time_ns}))
        both = tree.pruned(tree.merge(trees), tree.MAX_SHOWN)
        return both, both.host_ns, both.gpu_ns


def _units(capture: CaptureResult, unit: Unit) -> float:
    """How many steps or captures on one GPU its time stands for.

    Stacks are not kept by step, so work outside the whole steps counts as parts of further ones.
    """
    if unit == Unit.CAPTURE:
        return len(capture.devices)
    units = 0.0
    for device in capture.devices or [-1]:
        steps, kernels = whole_steps(capture, device)
        if device < 0:
            part_ns, all_ns = steps.host_dur_ns.sum(), capture.info.end_ns - capture.info.start_ns
        else:
            part_ns = kernels.total_ns.sum()
            owners = Gpu(capture, device)[MODULES]
            all_ns = max(sum(o.own_gpu_ns for o in owners if o.name != NO_STACK), part_ns)
        units += len(steps) * all_ns / max(int(part_ns), 1)
    return units
