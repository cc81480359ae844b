"""Simulated captures: a real one as it would have run with a slower host or slower kernels.

This shares no code with the simulator. Host time is stretched. A GPU event starts once it is
launched and its stream is free, and a call that synchronises returns once the GPU is idle.
"""

import re
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from kerneltide.events.capture import Capture, seal
from kerneltide.events.raw import CpuKind, GpuKind

_SYNCHRONISES = re.compile(r"(Stream|Device|Ctx)Synchronize|Memcpy$|MemcpyWithStream")
_LATENCY_NS, _GAP_NS = 5_000, 1_000


def retimed(
    capture: Capture, host: float = 1.0, kernels: Callable[[str], float] = lambda name: 1.0
) -> Capture:
    """`host` and `kernels(name)` multiply durations. Events without a launch are left out."""
    cpu, gpu = capture.cpu, capture.gpu
    calls = np.flatnonzero(cpu.kind == CpuKind.API)
    gpu = gpu.take(np.isin(gpu.correlation, cpu.correlation[calls]))
    factors = np.array([kernels(name) for name in gpu.strings])[gpu.name]
    dur_ns = (gpu.dur_ns * np.where(gpu.kind == GpuKind.KERNEL, factors, 1)).astype(np.int64)
    launched = defaultdict(list)
    for row, correlation in enumerate(gpu.correlation.tolist()):
        launched[correlation].append(row)
    origin_ns, start_ns = capture.info.start_ns, np.zeros(len(gpu), np.int64)
    # Moments as recorded, and when they are now. Between them, time is stretched evenly.
    old_ns, new_ns, free_ns = [0], [0], defaultdict(int)
    for call in calls.tolist():
        began_ns = int(cpu.start_ns[call]) - origin_ns
        now_ns = new_ns[-1] + round(max(began_ns - old_ns[-1], 0) * host)
        for row in launched.pop(int(cpu.correlation[call]), ()):
            stream = gpu.device[row], gpu.stream[row]
            start_ns[row] = max(now_ns + _LATENCY_NS, free_ns[stream] + _GAP_NS)
            free_ns[stream] = int(start_ns[row] + dur_ns[row])
        if began_ns > old_ns[-1] and _SYNCHRONISES.search(cpu.strings[cpu.name[call]]):
            old_ns += [began_ns, began_ns + max(int(cpu.dur_ns[call]), 1)]
            new_ns += [now_ns, max([now_ns, *free_ns.values()]) + _LATENCY_NS]
    last_ns = capture.info.end_ns - origin_ns + 1
    new_ns.append(new_ns[-1] + round((last_ns - old_ns[-1]) * host))
    starts, ends = (
        np.interp(times_ns - origin_ns, [*old_ns, last_ns], new_ns).astype(np.int64)
        for times_ns in (cpu.start_ns, cpu.end_ns)
    )
    cpu = cpu.replace(start_ns=starts + origin_ns, dur_ns=ends - starts)
    gpu = gpu.replace(start_ns=start_ns + origin_ns, dur_ns=dur_ns)
    return seal(capture.info, cpu, gpu).with_info(simulated=True)
