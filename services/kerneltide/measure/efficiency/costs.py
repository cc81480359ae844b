"""Each GPU event's part of its call's work, and the least time that the GPU allows for it."""

import numpy as np

from kerneltide.columns.table import Array, Code, Float, Id, Int, Table, Text
from kerneltide.events.window import Window
from kerneltide.measure.efficiency.calls import calls_of, once_per_window
from kerneltide.measure.efficiency.cost import Cost, Family, roofline_ns

_NO_COST = Cost(Family.NONE, "", 0, 0)


class EventCosts(Table):
    """One row for each row of a window's `gpu`."""

    #: A `Family`; 0 where the event's operator has no formula.
    family: Code
    dtype: Text
    #: Those of the call, shared among its events by their durations.
    flops: Float
    bytes: Float
    #: At most the event's duration, and equal to that unless `rated`. The difference is
    #: therefore a gain that the hardware allows.
    roofline_ns: Int
    #: 1 where the formula and the GPU's peaks are known, and the call began in this window.
    rated: Code
    compute_bound: Code
    #: The same for all events of one call.
    call: Id
    gemm_m: Int
    gemm_n: Int
    gemm_k: Int


@once_per_window
def costs_of(window: Window) -> EventCosts:
    gpu, calls = window.gpu, calls_of(window)
    if not len(calls.rows):
        return EventCosts.of(roofline_ns=gpu.dur_ns)
    costs = [kind.cost or _NO_COST for kind in calls.kinds]
    kind, is_new = calls.kind[calls.of_row], calls.is_new[calls.of_row]
    dur_ns = gpu.dur_ns[calls.rows]
    part = dur_ns / np.maximum(calls.time_ns, 1)[calls.of_row] * is_new

    def column(values: Array, missing: Array | int = 0) -> Array:
        whole = np.full(len(gpu), missing, values.dtype)
        whole[calls.rows] = values
        return whole

    compute_ns, memory_ns = np.array(
        [
            roofline_ns(cost.flops, cost.bytes, k.peak_flops_per_s, k.peak_bytes_per_s)
            for cost, k in zip(costs, calls.kinds, strict=True)
        ]
    ).T
    rated = np.array([k.peak_bytes_per_s > 0 for k in calls.kinds])[kind] & is_new
    least_ns = np.minimum(np.ceil(np.maximum(compute_ns, memory_ns)[kind] * part), dur_ns)
    dtypes = ["", *(cost.dtype for cost in costs)]
    m, n, k = np.array([cost.mnk for cost in costs], np.int64).T
    return EventCosts.of(
        dtypes,
        family=column(np.array([cost.family for cost in costs], np.uint8)[kind]),
        dtype=column(kind + 1),
        flops=column(np.array([cost.flops for cost in costs], np.float64)[kind] * part),
        bytes=column(np.array([cost.bytes for cost in costs], np.float64)[kind] * part),
        roofline_ns=column(np.where(rated, least_ns.astype(np.int64), dur_ns), gpu.dur_ns),
        rated=column(rated),
        compute_bound=column((compute_ns > memory_ns)[kind] & rated),
        call=column(calls.of_row, -1),
        gemm_m=column(m[kind]),
        gemm_n=column(n[kind]),
        gemm_k=column(k[kind]),
    )
