"""A GPU event's own time: its duration, less its wait for the one before it on its stream.

With programmatic dependent launch, a kernel starts before its predecessor ends and waits inside.
Its duration then grows although nothing got slower. So whatever judges speed (`compare` and the
detectors) uses own time, while totals keep the durations that the profiler recorded.
"""

import re

import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.window import Window

#: Kernels that wait cannot end out of order. Where over this share of the overlapping ones do, they
#: ran side by side, as a graph's branches can under one stream's number, or their times are off.
#: A judgement: lower would let one bad timestamp decide, and higher would miss short branches.
_OUT_OF_ORDER_SHARE = 0.03
_HIP_CALL = re.compile(r"hip[A-Z]")


def own_ns(window: Window) -> Array:
    """For each row of `window.gpu`. If nothing waited, it is that table's `dur_ns` itself."""
    gpu, running = window.gpu, window.running
    if not (window.capture.timed and len(gpu)):
        return gpu.dur_ns

    def column(name: str) -> Array:
        ours: Array = getattr(gpu, name)
        return np.concatenate([getattr(running, name), ours]) if len(running) else ours

    start_ns, end_ns = column("start_ns"), column("end_ns")
    if not (start_ns[1:] < end_ns[:-1]).any():
        return gpu.dur_ns
    streams = Groups(column("device"), column("stream"))
    ahead_ns = end_ns.take(streams.order[:-1]) - start_ns.take(streams.order[1:])
    ahead_ns[streams.starts[1:] - 1] = 0
    early = where((ahead_ns > 0) & (streams.order[1:] >= len(running)))
    # Only CUDA has such launches.
    if not len(early) or any(map(_HIP_CALL.match, window.host.strings)):
        return gpu.dur_ns
    rows, ahead_ns = streams.order[early + 1] - len(running), ahead_ns[early]
    waited, in_graph = ahead_ns < gpu.dur_ns[rows], gpu.graph_position[rows] >= 0
    for alike in (in_graph, ~in_graph):
        if np.count_nonzero(alike & ~waited) > _OUT_OF_ORDER_SHARE * np.count_nonzero(alike):
            waited &= ~alike
    own = gpu.dur_ns.copy()
    own[rows[waited]] -= ahead_ns[waited]
    return own
