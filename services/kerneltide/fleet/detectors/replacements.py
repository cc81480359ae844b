"""Finds kernels that have taken the place of others within an operator or a graph."""

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.detectors.evidence import MIN_RUN, SPANS
from kerneltide.fleet.detectors.signatures import Catalog, Observation
from kerneltide.fleet.names import short_kernel

#: For so many captures a kernel counts as new: enough for the longest test, twice.
_NEW_FOR = 2 * SPANS[-1]
#: Below this part of the usual floor, the operator's other kernels could be the cause.
_LEAST_PART = 0.25


def floor_parts(catalog: Catalog, seen: Observation, flagged: list[int]) -> dict[int, float]:
    """By operator with new kernels: the part of the usual floor that it is tested against.

    A replaced kernel is diluted by the rest of its operator, which can be a whole graph.
    """
    parts = {}
    # Series are in order of birth, and most workloads never gain one.
    if catalog.series[-1].born > MIN_RUN and (flagged or _is_new(catalog, -1)):
        layout = seen.layout
        series_of = layout.series[layout.slots]
        time_ns = (seen.table.median_ns * seen.table.count)[layout.rows]
        late, kernel_of = _latecomers(catalog, seen)
        for series in np.unique(series_of[late]).tolist():
            inside = series_of == series
            if series in flagged or _is_new(catalog, int(kernel_of[late & inside].max())):
                share = time_ns[late & inside].sum() / max(time_ns[inside].sum(), 1)
                parts[series] = max(float(share), _LEAST_PART)
    return parts


def newcomer(catalog: Catalog, seen: Observation, series: int) -> str:
    """Name an operator's costliest new kernel, in the form of a changed label; or ""."""
    layout, table = seen.layout, seen.table
    late, kernel_of = _latecomers(catalog, seen)
    late &= layout.series[layout.slots] == series
    if not late.any():
        return ""
    costliest = int(np.bincount(kernel_of[late], table.total_ns[layout.rows[late]]).argmax())
    name = short_kernel(catalog.series[costliest].name)
    return f"new kernel: {name}" if _is_new(catalog, costliest) else ""


def _is_new(catalog: Catalog, series: int) -> bool:
    return catalog.age - catalog.series[series].born <= _NEW_FOR


def _latecomers(catalog: Catalog, seen: Observation) -> tuple[Array, Array]:
    """By entry: whether it is an operator's and older than its kernel; and that kernel's series."""
    layout = seen.layout
    own = layout.own_time[layout.slots]
    by_row = np.zeros(len(seen.table), np.intp)
    by_row[layout.rows[own]] = layout.series[layout.slots[own]]
    kernel_of = by_row[layout.rows]
    kernel_born = np.array([series.born for series in catalog.series])[kernel_of]
    born = np.array(catalog.born)[layout.signatures[layout.slots]]
    return (layout.op_row[layout.slots] >= 0) & (kernel_born > born + MIN_RUN), kernel_of
