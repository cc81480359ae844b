"""Keeps the overhead records that held a job up, such as for loading a module or a buffer."""

import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.scans import sum_by, where
from kerneltide.events.raw import CpuEvents, CpuKind

#: CUPTI files this as overhead, but the host is waiting for the GPU to catch up.
_BACK_PRESSURE = "command buffer full"


def holding_up(overhead: CpuEvents, cpu: CpuEvents) -> CpuEvents:
    """Return the records that held up a thread of `cpu`, each on that thread.

    A record on a thread that does nothing else is the profiler's background work. PyTorch gives
    most records no thread. Those belong to the API call around them if they fill half of it, which
    keeps a buffer flush during a long wait for the GPU from being blamed for the wait.
    """
    if not (len(overhead) and len(cpu)):
        return CpuEvents.of()
    strings, (own, theirs) = merged(overhead.strings, cpu.strings)
    thread = own[overhead.thread]
    if len(calls := where(cpu.kind == int(CpuKind.API))):
        call = calls[(cpu.start_ns[calls].searchsorted(overhead.start_ns, "right") - 1).clip(0)]
        inside = (overhead.start_ns >= cpu.start_ns[call]) & (overhead.end_ns <= cpu.end_ns[call])
        inside &= thread == 0
        filled_ns = sum_by(call, overhead.dur_ns * inside, len(cpu))[call]
        adopted = inside & (2 * filled_ns >= cpu.dur_ns[call])
        thread = np.where(adopted, theirs[cpu.thread[call]], thread)
    is_wait = np.array([_BACK_PRESSURE in text.lower() for text in overhead.strings])
    kept = np.isin(thread, theirs[where(np.bincount(cpu.thread) > 0)]) & ~is_wait[overhead.name]
    kept &= (overhead.start_ns >= cpu.start_ns[0]) & (overhead.end_ns <= cpu.end_ns.max())
    return CpuEvents.of(
        strings,
        start_ns=overhead.start_ns[kept],
        dur_ns=overhead.dur_ns[kept],
        kind=CpuKind.OVERHEAD,
        thread=thread[kept],
        name=own[overhead.name[kept]],
    )
