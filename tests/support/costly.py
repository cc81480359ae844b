"""Made-up captures that are small on the wire and costly to work on."""

import numpy as np

from kerneltide.events.capture import CaptureInfo, Source, seal
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents

START_NS = 1_767_225_600 * 10**9
INFO = CaptureInfo(source=Source("costly", "node", 0, 1), simulated=True)


def launches(count, gpus=1, streams=1, threads=1, waits=0):
    """One call in `waits` is a wait for the whole device."""
    at = np.arange(count)
    words = ("cudaLaunchKernel", "cudaDeviceSynchronize", "k", *map(str, range(threads)))
    rows = {"correlation": at + 1, "dur_ns": np.full(count, 3_000)}
    name = (at % waits == 0).astype(int) if waits else at * 0
    calls = {"kind": np.full(count, CpuKind.API), "thread": 3 + at % threads, "name": name}
    cpu = CpuEvents.of(words, start_ns=START_NS + at * 10_000, **calls, **rows)
    where = {"device": at % gpus, "stream": 7 + at // gpus % streams, "name": at * 0 + 2}
    gpu = GpuEvents.of(words, start_ns=START_NS + at * 10_000 + 6_000, **where, **rows)
    return seal(INFO, cpu, gpu)


def lasting(count, later):
    """Kernels that run for a day, and then short ones a minute apart."""
    start_ns = START_NS + np.append(np.arange(count), np.arange(1, later + 1) * 60 * 10**9)
    dur_ns = np.append(np.full(count, 86_400 * 10**9), np.full(later, 1_000))
    gpu = GpuEvents.of(("k",), start_ns=start_ns, dur_ns=dur_ns, name=start_ns * 0)
    return seal(INFO, CpuEvents.of(), gpu)
