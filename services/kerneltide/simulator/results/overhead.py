"""Host time that the profiler or the driver took for itself, as it does to load a module."""

import numpy as np

from kerneltide.columns.scans import NEVER, expand_ranges, shifted, where
from kerneltide.columns.table import Array
from kerneltide.simulator.lanes.threads import Threads


def overhead_within(threads: Threads, begin_ns: Array, end_ns: Array) -> tuple[Array, Array, Array]:
    """Each overlap of a stretch with a record of overhead: the stretch, its name and its length.

    Profilers often give these records no thread, so they go by time alone. Where two overlap,
    the time is the earlier one's.
    """
    rows = threads.overhead
    to_ns = np.maximum.accumulate(threads.end_ns[rows])
    from_ns = np.maximum(threads.start_ns[rows], shifted(to_ns, NEVER))
    firsts = to_ns.searchsorted(begin_ns, "right")
    record, stretch = expand_ranges(firsts, np.maximum(from_ns.searchsorted(end_ns), firsts))
    since_ns = np.maximum(from_ns[record], begin_ns[stretch])
    length_ns = np.minimum(to_ns[record], end_ns[stretch]) - since_ns
    kept = where(length_ns > 0)
    return stretch[kept], threads.events.name[rows[record[kept]]], length_ns[kept]
