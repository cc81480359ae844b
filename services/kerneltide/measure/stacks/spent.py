"""A window's time by stack, from which every table about ownership is made."""

from collections.abc import Iterable

import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import unique
from kerneltide.columns.table import Id, Int, Row, Table, Text, is_constant
from kerneltide.events.raw import CpuKind
from kerneltide.events.window import Window

#: The columns of time, in `Spent` and in the tables that are made from it.
TIMES = ("gpu_ns", "critical_path_ns", "idle_ns", "host_ns")
AMOUNTS = (*TIMES, "gpu_events")


class Spent(Table):
    #: -1 in a capture without GPU events.
    device: Id
    #: Row of the window's stacks.
    stack: Row
    #: The GPU event at the end of the stack, if the time is its own.
    kernel: Text
    gpu_ns: Int
    critical_path_ns: Int
    idle_ns: Int
    #: Only in a capture without GPU events: the time of the threads that run operators.
    host_ns: Int
    gpu_events: Int


def as_recorded(window: Window) -> Spent:
    """All that needs no simulation."""
    if window.capture.gpu_events:
        gpu = window.gpu
        return Spent.of(
            gpu.strings,
            device=gpu.device,
            stack=window.stacks.gpu,
            kernel=gpu.name,
            gpu_ns=gpu.dur_ns,
            gpu_events=1,
        )
    info, host = window.capture, window.host
    threads = unique(host.thread[host.kind == int(CpuKind.OP)])
    bounds_ns = max(window.t0_ns, info.start_ns), min(window.t1_ns, info.end_ns)
    _, stack, dur_ns = window.stacks.split(threads, *(np.full(len(threads), t) for t in bounds_ns))
    # A thread without Python, such as gloo's, has no stack while it waits for work.
    return Spent.of(stack=stack[stack >= 0], host_ns=dur_ns[stack >= 0])


def summed(parts: Iterable[Spent]) -> Spent:
    """Each part is added up first, since it may have a row for each event."""
    return _summed(Spent.concat([_summed(part) for part in parts]))


def _summed(spent: Spent) -> Spent:
    if not len(spent):
        return spent
    groups = Groups(spent.device, spent.stack, spent.kernel)
    columns = {name: getattr(spent, name) for name in AMOUNTS}
    sums = {n: groups.sum(c) for n, c in columns.items() if c[0] or not is_constant(c)}
    return spent.take(groups.first).replace(**sums)
