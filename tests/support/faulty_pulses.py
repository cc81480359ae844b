"""Simulated pulses of one job for each kind of finding that comes from pulses."""

import time

from msgspec.structs import replace

from kerneltide.demo.pulses import AUGMENT, SAVE_SHARD, PulseJob
from kerneltide.events.pulse import Ending

HEALTHY_S = 240
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate <b>2.00 GiB</b>"


def job(workload, lasts_s, **options):
    """A job whose pulses, if it runs for `lasts_s` after its healthy minutes, end about now."""
    now_ns = time.time_ns() - (HEALTHY_S + lasts_s) * 10**9
    return PulseJob(workload, now_ns=now_ns, labels={"release": "v41"}, **options)


def slower(job, seconds):
    job.labels = {"release": "v42"}
    return job.run(seconds, extra=lambda step: [(AUGMENT, 0.031)])


def stalling(job, seconds):
    return job.run(seconds, extra=lambda step: [(SAVE_SHARD, 3)] * (step % 60 == 0))


def hanging(job, seconds):
    return job.hang(seconds, {job.ranks - 1: SAVE_SHARD})


def crashing(job, seconds):
    name, later_ns = "OutOfMemoryError", job.now_ns + 10**9
    first = Ending(how="exception", time_ns=job.now_ns, name=name, stack=AUGMENT)
    others = Ending(how="signal", time_ns=later_ns, name="SIGTERM")
    endings = dict.fromkeys(range(job.ranks), others) | {3: replace(first, message=OUT_OF_MEMORY)}
    return job.end(endings)


def leaking(job, seconds, bytes_per_s=30 << 20):
    began_ns = job.now_ns

    def grown(rank):
        added = (rank.end_ns - began_ns) // 10**9 * bytes_per_s * (rank.source.rank == 2)
        return replace(rank, host_bytes=rank.host_bytes + added)

    job.edit = grown
    return job.run(seconds)


FAULTS = {
    "step": (slower, 300),
    "stall": (stalling, 300),
    "hang": (hanging, 75),
    "crash": (crashing, 5),
    "memory": (leaking, 600),
}


def pulses_with(kind, workload, **options):
    """The job, which may go on, and its pulses up to a critical finding of this kind."""
    fault, seconds = FAULTS[kind]
    own = job(workload, seconds, **options)
    return own, [*own.run(HEALTHY_S), *fault(own, seconds)]
