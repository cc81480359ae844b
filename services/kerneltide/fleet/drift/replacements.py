"""Finds kernels that have taken the place of others within an operator or a graph."""

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.drift.shifts import MIN_RUN, SPANS
from kerneltide.fleet.drift.signatures import Observation, Signatures
from kerneltide.fleet.names import short_kernel


def floor_parts(signatures: Signatures, seen: Observation, alarmed: list[int]) -> dict[int, float]:
    """By operator with new kernels: the part of the usual floor that it is tested against.

    A replaced kernel is diluted by the rest of its operator, which can be a whole graph.
    """
    parts = {}
    # Series are in order of birth, and most workloads never gain one.
    if signatures.series[-1].born > MIN_RUN and (alarmed or _is_new(signatures, -1)):
        layout = seen.layout
        series_of = layout.series[layout.slots]
        time_ns = (seen.table.median_ns * seen.table.count)[layout.rows]
        late, kernel_of = _latecomers(signatures, seen)
        for series in np.unique(series_of[late]).tolist():
            inside = series_of == series
            if series in alarmed or _is_new(signatures, int(kernel_of[late & inside].max())):
                share = time_ns[late & inside].sum() / max(time_ns[inside].sum(), 1)
                # With a lower floor, the operator's other kernels could be the cause.
                parts[series] = max(float(share), 0.25)
    return parts


def newcomer(signatures: Signatures, seen: Observation, series: int) -> str:
    """Name an operator's costliest new kernel, in the form of a changed label; or ""."""
    layout, table = seen.layout, seen.table
    late, kernel_of = _latecomers(signatures, seen)
    late &= layout.series[layout.slots] == series
    if not late.any():
        return ""
    costliest = int(np.bincount(kernel_of[late], table.total_ns[layout.rows[late]]).argmax())
    name = short_kernel(signatures.series[costliest].name)
    return f"new kernel: {name}" if _is_new(signatures, costliest) else ""


def _is_new(signatures: Signatures, series: int) -> bool:
    """A kernel counts as new for as long as the longest test takes, twice."""
    return signatures.age - signatures.series[series].born <= 2 * SPANS[-1]


def _latecomers(signatures: Signatures, seen: Observation) -> tuple[Array, Array]:
    """By entry: whether it is an operator's and older than its kernel; and that kernel's series."""
    layout = seen.layout
    own = layout.own_time[layout.slots]
    by_row = np.zeros(len(seen.table), np.intp)
    by_row[layout.rows[own]] = layout.series[layout.slots[own]]
    kernel_of = by_row[layout.rows]
    kernel_born = np.array([series.born for series in signatures.series])[kernel_of]
    born = np.array(signatures.born)[layout.signatures[layout.slots]]
    return (layout.op_row[layout.slots] >= 0) & (kernel_born > born + MIN_RUN), kernel_of
