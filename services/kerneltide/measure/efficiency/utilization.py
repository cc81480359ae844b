"""FLOP/s utilisation: the share of the time that the GPU's matrix units would need at their peak.

It counts the GEMMs, attention and convolutions that ran, each against the peak for its type.
Kernels without a figure add time and no FLOPs, so the covered share goes with it everywhere.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import sum_by, where
from kerneltide.columns.table import Float, Int, Rising, Table
from kerneltide.events.summary import Summary
from kerneltide.events.vendors import Work
from kerneltide.events.window import Window
from kerneltide.measure.efficiency.calls import calls_of
from kerneltide.measure.efficiency.cost import MATRIX_FAMILIES
from kerneltide.measure.efficiency.operators import EFFICIENCY, OperatorCosts, computation_ns
from kerneltide.measure.scope import Measure, Scope
from kerneltide.measure.section import Column, Duration, Name, Section, Share, known, share
from kerneltide.measure.steps import step_time_ns, whole_steps
from kerneltide.measure.timeline import TIMELINE
from kerneltide.measure.totals import added, typed_rows

_MATRIX_NAMES = [family.name.lower() for family in MATRIX_FAMILIES]


class StepFlops(Table):
    """One row for each step and GPU that has a call with a formula."""

    device: Int
    host_start_ns: Rising
    #: Of matrix operators: their FLOPs, and the time for those at the peak. Both are whole
    #: numbers, so they add up exactly, held as floats so that no sum overflows.
    flops: Float
    at_peak_ps: Float
    #: The computation whose formula and peaks are known.
    covered_ns: Int


class StepWork(msgspec.Struct, frozen=True):
    host_start_ns: int
    flops: float
    at_peak_ns: float
    covered_ns: int


class Usage(msgspec.Struct, frozen=True):
    """Sums, over any stretch of time and any GPUs."""

    flops: float = 0.0
    at_peak_ns: float = 0.0
    covered_ns: int = 0
    computation_ns: int = 0
    elapsed_ns: int = 0

    @property
    def utilization(self) -> float | None:
        return share(self.at_peak_ns, self.elapsed_ns) if self.covered_ns else None

    @property
    def covered(self) -> float | None:
        return share(self.covered_ns, self.computation_ns)

    @property
    def tflops(self) -> float | None:
        """For one GPU."""
        return share(self.flops / 1000, self.elapsed_ns) if self.flops or self.covered_ns else None


class StepUsage(msgspec.Struct, frozen=True):
    number: int
    bucket: str
    usage: Usage


def compute(window: Window) -> StepFlops:
    calls, gpu, host = calls_of(window), window.gpu, window.host
    step = lookup(host.step, gpu.launch[calls.first_row], -1)
    if not len(ours := where(step >= 0)):
        return StepFlops.of()
    each = [
        (k.cost.flops if k.cost and k.is_matrix else 0, k.peak_flops_per_s) for k in calls.kinds
    ]
    flops, peaks = np.array(each, np.float64).T
    at_peak_ps = np.rint(flops / np.where(peaks > 0, peaks, np.inf) * 1e12)
    rated = np.array([kind.peak_bytes_per_s > 0 for kind in calls.kinds])
    computing_ns = (gpu.dur_ns * (gpu.work == int(Work.COMPUTATION)))[calls.rows]
    covered_ns = sum_by(calls.of_row, computing_ns, len(step)) * rated[calls.kind]
    device, step = gpu.device[calls.first_row[ours]], step[ours]
    same, kind, is_new = Groups(step, device), calls.kind[ours], calls.is_new[ours]
    of_call = same.of_row()
    return StepFlops(
        device=device[same.first],
        host_start_ns=host.start_ns[step[same.first]],
        flops=np.bincount(of_call, flops[kind] * is_new).astype(np.float64),
        at_peak_ps=np.bincount(of_call, at_peak_ps[kind] * is_new).astype(np.float64),
        covered_ns=same.sum(covered_ns[ours]),
    )


def merge(tables: Sequence[StepFlops]) -> list[StepWork]:
    if not len(table := StepFlops.concat(tables)):
        return []
    same = Groups(table.host_start_ns)
    return typed_rows(
        table.take(same.first),
        StepWork,
        flops=np.bincount(same.of_row(), table.flops),
        at_peak_ns=np.bincount(same.of_row(), table.at_peak_ps) / 1000,
        covered_ns=same.sum(table.covered_ns),
    )


def usage(scope: Scope) -> Usage:
    """Over each GPU's whole timeline, from its first event to its last."""
    work = _work(scope.parts(EFFICIENCY.part))
    return Usage(*work, computation_ns(scope), scope[TIMELINE].total_ns)


def usage_in(summary: Summary, table: OperatorCosts) -> Usage:
    """One window's part of `usage`, given its table of `EFFICIENCY`."""
    kernels = summary.kernels
    all_ns = int(kernels.total_ns[kernels.work == int(Work.COMPUTATION)].sum())
    elapsed_ns = sum(gpu.timeline.total_ns for gpu in summary.gpus)
    return Usage(*_work([table]), all_ns, elapsed_ns)


def _work(tables: Iterable[OperatorCosts]) -> tuple[float, float, int]:
    flops, at_peak_ns, covered_ns = 0.0, 0.0, 0
    for table in filter(len, tables):
        is_matrix = np.array([name in _MATRIX_NAMES for name in table.text(table.family)])
        done = table.call_flops.astype(np.float64) * table.calls * (is_matrix & (table.device >= 0))
        peaks = table.peak_flops_per_s
        flops += float(done.sum())
        at_peak_ns += float((done[peaks > 0] / peaks[peaks > 0]).sum()) * 1e9
        covered_ns += int(table.computation_ns[table.peak_bytes_per_s > 0].sum())
    return flops, at_peak_ns, covered_ns


def step_usages(scope: Scope) -> list[StepUsage]:
    """Each GPU's whole steps, over their step time. None are listed for a GPU without figures."""
    found = []
    for gpu in scope.gpus:
        if not (work := {one.host_start_ns: one for one in gpu[STEP_FLOPS]}):
            continue
        steps, kernels = whole_steps(gpu.captures[0], gpu.device)
        computing_ns = kernels.total_ns * (kernels.work == int(Work.COMPUTATION))
        columns = steps.host_start_ns, steps.number, step_time_ns(steps)
        for bucket, start_ns, number, time_ns, all_ns in zip(
            steps.text(steps.bucket),
            *(column.tolist() for column in columns),
            sum_by(kernels.step, computing_ns, len(steps)).tolist(),
            strict=True,
        ):
            one = work.get(start_ns, StepWork(start_ns, 0.0, 0.0, 0))
            used = Usage(one.flops, one.at_peak_ns, one.covered_ns, all_ns, time_ns)
            found.append(StepUsage(number, bucket, used))
    return found


def section(scope: Scope) -> Section:
    alike: dict[str, list[Usage]] = defaultdict(list)
    if scope.gpus and len(scope[EFFICIENCY]):
        alike["all captured time"] = [usage(gpu) for gpu in scope.gpus]
    for step in step_usages(scope):
        number = "" if known(step.number) is None else step.number
        alike[" ".join(f"step {number} {step.bucket}".split())].append(step.usage)
    rows = [
        (u.utilization, u.covered, u.tflops, u.flops / 1e12 / count, u.elapsed_ns / count, name)
        for name, count, u in ((name, len(same), added(*same)) for name, same in alike.items())
    ]
    rates = [Column("TFLOP/s", decimals=1), Column("TFLOP"), Duration("time")]
    return Section(
        "FLOP/s utilisation (GEMMs, attention and convolutions; means for one GPU)",
        [Share("utilisation"), Share("covered"), *rates, Name("over")],
        rows,
        notes=["Covered: the share of the computation whose formula and peak are known."]
        * bool(rows),
        name=STEP_FLOPS.name,
    )


STEP_FLOPS = Measure("step_flops", StepFlops, compute, merge, section)
