"""The host waits for the GPU, and so has nothing queued when the GPU is done."""

from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.columns.scans import among_rows, groups, run_starts, where
from kerneltide.events.vendors import Role
from kerneltide.measure.advice.cases import host_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Fix, Found, Rule
from kerneltide.measure.advice.rules.copies import UPLOAD, pageable, waits_of

#: A wait for an event is left out: whoever records one has thought about what to wait for.
_WAITS = (Role.STREAM_SYNC, Role.DEVICE_SYNC, Role.BLOCKING_COPY, Role.IMPLICIT_SYNC)
_REMEDIES = {
    ("item", "_local_scalar_dense", "is_nonzero", "equal"): (
        "Keep the value on the GPU: add up metrics there and read them every so many steps, and"
        " replace an `if` on a tensor by torch.where."
    ),
    ("to", "_to_copy", "copy_"): (
        "Copy with non_blocking=True to or from pinned memory, and read a result only after the"
        " next work is launched, unless that work depends on it."
    ),
    ("nonzero", "index", "index_put_", "masked_select", "_unique2", "repeat_interleave", "where"): (
        "Avoid results whose size depends on the data: use a mask of fixed size with torch.where."
    ),
}


def find(facts: Facts) -> Fix | None:
    host, gpu, own = facts.host, facts.gpu, facts.window.own_rows
    waits = np.zeros(len(Role), np.bool_)
    waits[list(_WAITS)] = True
    rows = where(waits.take(host.role[own])) + own.start
    # A server that runs graphs waits for each token, and has to.
    if not len(rows) or not facts.eager.any() or facts.mostly_graphs:
        return None
    # Those before the first launch and after the last come with starting and stopping a profiler.
    first = gpu.launch[facts.eager].min() if facts.window.index == 0 else -1
    rows = rows[(rows >= first) & (rows < gpu.launch.max())]
    # The rule on pageable copies speaks of these.
    if among_rows(rows, waits_of(facts, pageable(facts, UPLOAD)), len(host)).all():
        return None
    rows = groups(np.append(rows, gpu.launch[pageable(facts)]))[0]
    called = facts.outermost_op(rows)
    called = called[run_starts(called)]
    return Fix(partial(host_cases, facts, called), unblocked=rows)


def words(found: Found) -> tuple[str, str]:
    op = found.subjects[0].removeprefix("aten::")
    remedy = next((text for ops, text in _REMEDIES.items() if op in ops), "")
    if "Free" in op:
        remedy = "Freeing GPU memory waits for the GPU: reuse buffers, and drop empty_cache()."
    times = "once" if found.count == 1 else f"{found.count:,} times"
    return (
        f"The host stops until the GPU has caught up {times}, for"
        f" {format_duration(found.time_ns)} in all, in {found.named()}. Each time the GPU is left"
        " with nothing queued.",
        remedy or "Remove the waits whose result the host does not need at once.",
    )


SYNCS = Rule("synchronization", "Synchronisations", find, words, host_only=True)
