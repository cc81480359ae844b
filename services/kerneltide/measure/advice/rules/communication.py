"""The GPU communicates while it computes nothing.

Overlap can hide a transfer only behind computation that hides nothing yet, so the gain is the
smaller of the two. Sending less could gain more, but no trace says how much less would do.
"""

import re
from functools import partial

import numpy as np
from msgspec.structs import replace

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import counted
from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import NEVER, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.summary import Collectives
from kerneltide.events.vendors import Work
from kerneltide.events.words import marked
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Case, Fix, Found, Rule
from kerneltide.measure.collectives import collectives_of
from kerneltide.measure.timeline import timeline

#: DDP reduces a bucket from the hook of whichever gradient fills it.
_HOOK, _GRADIENTS = re.compile("AccumulateGrad$"), "allreduce of gradients"
_SHARDED = "Prefetch the next layer's shards while this one computes, or shard over fewer ranks."
_EXCHANGE = "Split the batch, so that one part is exchanged while another is computed."
_STAGES = "Use more micro-batches or an interleaved schedule, and send and receive asynchronously."
_REMEDIES = {
    _GRADIENTS: (
        "Start it earlier with a smaller bucket_cap_mb, or send less: 16-bit gradients, or"
        " accumulation under no_sync()."
    ),
    "allreduce": (
        "Start it earlier with async_op=True and wait only where the result is needed, or split the"
        " batch so that one part is reduced while another is computed."
    ),
    "broadcast": "If these are DDP's buffers, set broadcast_buffers=False; else use async_op=True.",
    **dict.fromkeys(("allgather", "reducescatter"), _SHARDED),
    **dict.fromkeys(("alltoall", "dispatch", "combine"), _EXCHANGE),
    **dict.fromkeys(("send", "recv"), _STAGES),
}


def find(facts: Facts) -> Fix | None:
    window, gpu = facts.window, facts.gpu
    if not (gpu.work == int(Work.COMM)).any():
        return None
    table = collectives_of(window, stalls=False)
    table = table.take(table.device >= 0)
    transfer_ns, cut_ns = _transfers(table, window.index == 0), np.zeros(len(table), np.int64)
    for span in window.spans:
        own, kernels = (
            where(table.device == span.device),
            facts.computes & (gpu.device == span.device),
        )
        bounds = gpu.start_ns[kernels], gpu.end_ns[kernels]
        start_ns, dur_ns = table.start_ns[own], table.dur_ns[own]
        hidden_ns = _busy_until(*bounds, start_ns + dur_ns) - _busy_until(*bounds, start_ns)
        exposed_ns = np.maximum(transfer_ns[own] - hidden_ns, 0)
        times = timeline(window, span)
        free_ns = times.computation_ns - (times.total_comm_ns - times.exposed_comm_ns)
        hideable_ns = min(free_ns, times.exposed_comm_ns)
        cut_ns[own] = exposed_ns * min(hideable_ns / max(int(exposed_ns.sum()), 1), 1)
    table, cut_ns = table.take(cut_ns > 0), cut_ns[cut_ns > 0]
    if not len(table):
        return None
    return Fix(partial(_cases, facts, table, cut_ns), table.row, cut_ns)


def _cases(facts: Facts, table: Collectives, cut_ns: Array) -> list[Case]:
    names = ["" if name == "other" else name for name in table.strings]
    by_ddp = marked(names, "allreduce".__eq__)[table.name] & facts.eager[table.row]
    by_ddp[by_ddp] = facts.called_in(_HOOK, facts.gpu.launch[table.row[by_ddp]])
    subject = np.where(by_ddp, len(names), table.name)
    return [
        replace(case, owner="DistributedDataParallel", function="")
        if case.subject == _GRADIENTS
        else case
        for case in gpu_cases(
            facts, table.row, table.dur_ns - cut_ns, [*names, _GRADIENTS], subject
        )
    ]


def _transfers(table: Collectives, starts_capture: bool) -> Array:
    """Take off what looks like waiting for other ranks, which overlap does not remove."""
    alike = Groups(table.device, table.name, table.group, table.size_bytes)
    usual_ns = np.minimum(alike.median(table.dur_ns)[alike.of_row()], table.dur_ns)
    transfer_ns = np.where(table.size_bytes > 0, usual_ns, table.dur_ns)
    if starts_capture:
        # The first also waits for the other ranks' profilers to start.
        transfer_ns[0] = min(transfer_ns[0], transfer_ns[1:].max(initial=0))
    return transfer_ns


def _busy_until(start_ns: Array, end_ns: Array, time_ns: Array) -> Array:
    """How much of the union of the intervals, which are in order, lies before each time."""
    reach_ns = np.maximum.accumulate(end_ns)
    busy_ns = (reach_ns - np.maximum(start_ns, shifted(reach_ns, NEVER))).cumsum()
    last = start_ns.searchsorted(time_ns) - 1
    beyond_ns = np.maximum(lookup(reach_ns, last, 0) - time_ns, 0)
    before_ns: Array = lookup(busy_ns, last, 0) - beyond_ns
    return before_ns


def words(found: Found) -> tuple[str, str]:
    hideable = format_duration(found.time_ns - found.after_ns)
    kinds = f" ({found.named()})" * bool(found.named())
    return (
        f"Of the {format_duration(found.time_ns)} in {counted(found.count, 'collective')}"
        f"{kinds} that computation does not cover fully, it could hide {hideable} more."
        " The gain counts that overlap alone.",
        _REMEDIES.get(
            found.subjects[0],
            "Start it earlier with async_op=True, and compute something else before waiting.",
        ),
    )


COMMUNICATION = Rule("exposed_communication", "Exposed communication", find, words)
