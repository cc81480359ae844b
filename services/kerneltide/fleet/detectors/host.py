"""Lets a process that uses no GPU be watched as one is, with its operators for kernels."""

import re

from kerneltide.events.summary import KernelTotals, Summary
from kerneltide.events.words import marked

#: These mostly wait: for other ranks, or for data.
_WAITING = re.compile(r"c10d|gloo|record_param_comms|wait_tensor|DataLoader")


def host_table(summary: Summary) -> KernelTotals:
    ops = summary.host_ops
    waiting = marked(ops.strings, _WAITING.search)
    ops = ops.take(~waiting[ops.op] & (ops.median_ns > 0))
    return KernelTotals.of(
        ops.strings,
        device=-1,
        name=ops.op,
        op=ops.op,
        shapes=ops.shapes,
        count=ops.count,
        total_ns=ops.total_ns,
        median_ns=ops.median_ns,
    )
