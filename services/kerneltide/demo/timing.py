"""When each event of a step happens, on all ranks at once. Arrays are (rank, event)."""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.demo.program import COMM_STREAM, Program

LAUNCH_LATENCY_NS = 4_000
QUEUE_GAP_NS = 1_200
SYNC_LATENCY_NS = 3_000


class StepTiming(NamedTuple):
    boundary_ns: Array
    gpu_start_ns: Array
    gpu_end_ns: Array


def queue_ends(ready_ns: Array, dur_ns: Array) -> Array:
    """Run work in order: each starts when it is ready and a gap after the one before."""
    cost_ns = np.cumsum(dur_ns + QUEUE_GAP_NS, axis=-1)
    ends: Array = np.maximum.accumulate(ready_ns + dur_ns - cost_ns, axis=-1) + cost_ns
    return ends


def time_step(program: Program, begin_ns: Array, tick_ns: Array, dur_ns: Array) -> StepTiming:
    boundary_ns = np.cumsum(np.column_stack([begin_ns, tick_ns]), axis=1)
    ready_ns = boundary_ns[:, program.launch_tick] + LAUNCH_LATENCY_NS
    comm = program.gpu.stream == COMM_STREAM
    compute_ready_ns, compute_dur_ns = ready_ns[:, ~comm], dur_ns[:, ~comm]
    start_ns, end_ns = np.empty_like(dur_ns), np.empty_like(dur_ns)
    if comm.any():
        gradient_ns = queue_ends(compute_ready_ns, compute_dur_ns)[:, program.comm_after - 1]
        arrival_ns = np.maximum(ready_ns[:, comm], gradient_ns + QUEUE_GAP_NS)
        # The transfer begins when the last rank has arrived, and ends on all ranks together.
        reduced_ns = queue_ends(arrival_ns.max(axis=0), dur_ns[0, comm])
        start_ns[:, comm] = np.maximum(arrival_ns, np.append(0, reduced_ns[:-1] + QUEUE_GAP_NS))
        end_ns[:, comm] = reduced_ns
        waiting = compute_ready_ns[:, program.comm_after[-1]]
        np.maximum(waiting, reduced_ns[-1] + QUEUE_GAP_NS, out=waiting)
    end_ns[:, ~comm] = queue_ends(compute_ready_ns, compute_dur_ns)
    start_ns[:, ~comm] = end_ns[:, ~comm] - compute_dur_ns
    after_sync = boundary_ns[:, program.sync_tick + 1 :]
    after_sync += np.maximum(end_ns[:, -1] + SYNC_LATENCY_NS - after_sync[:, 0], 0)[:, None]
    return StepTiming(boundary_ns, start_ns, end_ns)
