"""Splits a GPU's time into computation, exposed communication, exposed copies and idle."""

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.summary import Timeline
from kerneltide.events.vendors import Work
from kerneltide.events.window import DeviceSpan, Window


def timeline(window: Window, span: DeviceSpan) -> Timeline:
    running, gpu = window.running, window.gpu
    ours = np.concatenate([running.device, gpu.device]) == span.device
    start_ns = np.maximum(np.concatenate([running.start_ns, gpu.start_ns])[ours], span.from_ns)
    end_ns = np.minimum(np.concatenate([running.end_ns, gpu.end_ns])[ours], span.to_ns)
    work = np.concatenate([running.work, gpu.work])[ours]

    def union_ns(chosen: Array | slice) -> int:
        return int(newly_covered_ns(start_ns[chosen], end_ns[chosen]).sum())

    computation_ns = union_ns(work == int(Work.COMPUTATION))
    with_comm_ns = union_ns(work != int(Work.MEMCPY))
    busy_ns = union_ns(slice(None))
    return Timeline(
        computation_ns=computation_ns,
        exposed_comm_ns=with_comm_ns - computation_ns,
        exposed_memcpy_ns=busy_ns - with_comm_ns,
        busy_ns=busy_ns,
        idle_ns=span.to_ns - span.from_ns - busy_ns,
        total_ns=span.to_ns - span.from_ns,
        total_comm_ns=union_ns(work == int(Work.COMM)),
        total_memcpy_ns=union_ns(work == int(Work.MEMCPY)),
    )


def newly_covered_ns(start_ns: Array, end_ns: Array) -> Array:
    """For intervals in order of start, how much of each no earlier one covers."""
    if not len(start_ns):
        return start_ns
    uncovered_from_ns = start_ns.copy()
    np.maximum(start_ns[1:], np.maximum.accumulate(end_ns[:-1]), out=uncovered_from_ns[1:])
    covered: Array = np.maximum(end_ns - uncovered_from_ns, 0)
    return covered
